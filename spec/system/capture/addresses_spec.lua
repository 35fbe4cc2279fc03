local captures = require "spec.programs.capture.captures"
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

describe("the CPU device", function()
  it("follows a reservation's hint only where the pages are free, and then keeps allocations out", function()
    local env = cuda.cpu_env { KERNELS = captures.kernels() }
    local status, _, stderr = shell.run({ captures.program(), "address_hints" }, { env = env })
    assert.equal(0, status, stderr)
  end)
end)
