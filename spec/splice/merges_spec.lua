-- The model of merged shared-memory accesses, against ptxas's own output.
local cuda = require "spec.support.cuda"
local merges = require "spec.splice.merges"
local shell = require "spec.support.shell"

---@return integer kernels, string[] disagreeing, integer merging
local function compare(files)
  local count, disagreeing, merging = 0, {}, 0
  for _, file in ipairs(files) do
    for _, kernel in ipairs(merges.compare(file)) do
      count, merging = count + 1, merging + (kernel.written ~= kernel.assembled and 1 or 0)
      disagreeing[#disagreeing + 1] = kernel.modelled ~= kernel.assembled and kernel.name or nil
    end
  end
  return count, disagreeing, merging
end

describe("op.merged", function()
  it("gives the accesses of each width that ptxas does, in everyday patterns", function()
    if not cuda.nvdisasm() then return pending "needs nvdisasm" end
    local count, disagreeing, merging =
      compare { cuda.compile("spec/splice/shared_patterns.cu", { "-ptx", "-arch=sm_80" }, "patterns.ptx") }
    assert.equal(34, count)
    assert.is_true(merging >= 20, merging)
    -- In these two, ptxas makes two 8-byte loads of some that could be one of 16.
    for _, name in ipairs(disagreeing) do
      assert.is_true(name == "register_tiles" or name == "attract", name)
    end
  end)

  it("does so in the corpus", function()
    if not cuda.nvdisasm() then return pending "needs nvdisasm" end
    local count, disagreeing = compare(shell.glob "spec/corpus/*.ptx")
    -- These have more LDS and STS than loads and stores: from a generic access, an mbarrier and a float atomic.
    local others = { "shared_or_global", "staged_reverse", "atomic_histogram", "atomic_histogram" }
    assert.same({ 24, others }, { count, disagreeing })
  end)
end)
