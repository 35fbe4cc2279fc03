-- Counts that pass 2^32 in one thread.
local kernels = require "spec.support.kernels"
local shell = require "spec.support.shell"

if shell.sanitized then return pending "would take minutes" end

describe("gmem_bytes", function()
  it("counts over 4 GiB in one thread", function()
    local TURNS, LOADS = 2 ^ 21 + 8, 128
    local loads = ("ld.global.v4.u32 {%r4, %r5, %r6, %r7}, [%a]; "):rep(LOADS)
    local file = kernels.write(
      "mov.u32 %r2, 0; AGAIN: " .. loads .. "add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, %n; @%p0 bra AGAIN; ret;"
    )
    local outcome = kernels.probe("gmem_bytes", file, { block = 1, n = TURNS })
    assert.equal(16 * LOADS * TURNS, outcome.kernel.metrics["gmem.read_bytes"])
  end)
end)
