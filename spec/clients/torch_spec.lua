local environment = require "spec.clients.environment"
local shell = require "spec.support.shell"

describe("PyTorch's CUDA wheel", function()
  if not os.getenv "WITH_TORCH" then
    pending "takes 4.5 GB; set WITH_TORCH=1"
    return
  end

  it("holds the tensors of a Triton kernel, and is told that its own kernels have no PTX", function()
    local env = environment.with { "torch==2.11.0", "triton==3.6.0", "numpy==2.4.6" }
    local stdout, stderr = shell.check({ "python3", "spec/clients/torch_tensors.py" }, { env = env, timeout = 600 })
    assert.matches("^add agrees on Neutrino CPU device.*no kernel image is available", stdout)
    assert.matches("^neutrino: cuLaunchKernel: the CPU device needs PTX for _ZN2at6native", stderr)
  end)
end)
