local client = require "spec.clients.client"

describe("PyTorch's CUDA wheel", function()
  if os.getenv "WITH_TORCH" ~= "1" then
    pending "takes 4.5 GB; set WITH_TORCH=1"
    return
  end
  local options = { env = { CLIENTS = "torch" } }

  for _, arch in ipairs { "sm_80", "sm_90" } do
    it(("holds the tensors of Triton's kernels as %s, to the same bits under dmat"):format(arch), function()
      local outcome = client.both(client.python("torch_tensors.py", "triton"), { env = options.env, arch = arch })
      for _, name in ipairs { "add", "softmax", "layer_norm", "matmul", "attention" } do
        assert.matches("%f[%w]" .. name .. " agrees %x+\n", outcome.stdout)
      end
      assert.equal(3 * 5000, outcome.kernels.add.metrics["dmat.accesses"])
    end)
  end

  it("is told that its own kernels have no PTX", function()
    local stdout, stderr = client.unprobed(client.python("torch_tensors.py", "own"), options)
    assert.matches("no kernel image is available", stdout)
    assert.matches("^neutrino: cuLaunchKernel: the CPU device needs PTX for _ZN2at6native", stderr)
  end)
end)
