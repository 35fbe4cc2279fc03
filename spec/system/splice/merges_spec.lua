-- The model of merged shared-memory accesses, against ptxas's output. spec/slow/vendor does the same for the corpus.
local cuda = require "spec.support.cuda"
local merges = require "spec.system.splice.merges"

describe("op.merged", function()
  it("gives the accesses of each width that ptxas does, in everyday patterns", function()
    if not cuda.nvdisasm() then return pending "needs nvdisasm" end
    local file = cuda.compile("spec/system/splice/shared_patterns.cu", { "-ptx", "-arch=sm_80" }, "patterns.ptx")
    local kernels, merging = merges.compare(file), 0
    -- In these, ptxas makes two 8-byte loads of some that could be one of 16.
    local SPLIT = { register_tiles = true, attract = true }
    for _, kernel in ipairs(kernels) do
      merging = merging + (kernel.written ~= kernel.assembled and 1 or 0)
      if not SPLIT[kernel.name] then assert.equal(kernel.assembled, kernel.modelled, kernel.name) end
    end
    assert.equal(34, #kernels)
    assert.is_true(merging >= 20, merging)
  end)
end)
