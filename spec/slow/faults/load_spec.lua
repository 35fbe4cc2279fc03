--- spec/slow/vendor/faults_spec.lua runs these at full size, and spec/bench/load.lua times them.
local cuda = require "spec.support.cuda"
local load = require "spec.slow.faults.load"
local shell = require "spec.support.shell"

describe("every count is exact", function()
  it("with 16 threads on 16 streams in each of 8 processes", function() load.run("processes", 20) end)
  it("with many kernels in one module", function() load.run("kernels_together", 200) end)
  it("with many modules", function() load.run("kernels_apart", 200) end)
end)

describe("the CPU device", function()
  it("decodes again the kernels that it had no room for, which keep their variables", function()
    local status, _, stderr = shell.run({ load.program, "long_kernels_twice" }, { env = cuda.cpu_env {} })
    assert.equal(0, status, stderr)
  end)
end)

describe("the hook keeps no descriptor, and no memory, for each of many", function()
  if shell.sanitized then return pending "needs the C library's allocator" end

  for _, case in ipairs(load.CYCLES) do
    it((case:gsub("_", " ")), function() load.assert_nothing_kept(case, 400) end)
  end
end)
