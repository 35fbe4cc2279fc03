local shell = require "spec.support.shell"

describe("the lists of allocated addresses", function()
  it("join and split neighbours as an array of cells does, across many rebuilds", function()
    local program = shell.scratch "allocated" .. "/allocated"
    local sources = { "spec/unit/hook/allocated.c", "core/hook/device/allocated.c", "core/base/buffer.c" }
    shell.check { "cc", "-O1", "-D_GNU_SOURCE", "-Icore", "-o", program, unpack(sources) }
    local agreed, rebuilds = shell.check({ program }):match "(%d+) (%d+)"
    assert.equal(60000 / 200 * 100, tonumber(agreed))
    assert.is_true(tonumber(rebuilds) > 10)
  end)
end)
