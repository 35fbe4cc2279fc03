local client = require "spec.slow.clients.client"
local cuda = require "spec.support.cuda"

describe("tinygrad", function()
  for compiler, ptx in pairs { NVRTC = 0, ["its own PTX"] = 1 } do
    it(("runs a network through %s, to the same bits under dmat"):format(compiler), function()
      local env = { CUDA = 1, CUDA_PTX = ptx, CUDA_PATH = cuda.cpu, NVRTC_PATH = cuda.lib }
      local outcome = client.both(client.python "tinygrad_model.py", { env = env })
      assert.equal(4, select(2, outcome.stdout:gsub("CUDA agrees %x+\n", "")))
      assert.is_true(#outcome.summary.kernels >= 3)
      -- The last two of the four calls replay a graph.
      for _, kernel in ipairs(outcome.summary.kernels) do
        assert.equal(4, kernel.probed, kernel.label)
        assert.is_true(kernel.metrics["dmat.accesses"] > 0, kernel.label)
      end
    end)
  end
end)
