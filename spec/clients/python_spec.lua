local cuda = require "spec.support.cuda"
local dmat = require "spec.clients.dmat"
local environment = require "spec.clients.environment"
local shell = require "spec.support.shell"

local packages = { "numpy==2.4.6", "setuptools==80.9.0", "triton==3.6.0", "cuda-bindings==13.0.3", "tinygrad==0.12.0" }

local function python(settings, script, ...)
  local options = { env = environment.with(packages, settings), timeout = 600 }
  return { shell.check({ "python3", "spec/clients/" .. script, ... }, options) }
end

local function probed(settings, script, ...)
  return dmat({ "python3", "spec/clients/" .. script, ... }, environment.with(packages, settings))
end

local kernels = { "add", "softmax", "layer_norm", "matmul", "attention", "tensor_maps" }

for _, arch in ipairs { "sm_80", "sm_90" } do
  describe("Triton as " .. arch, function()
    for _, kernel in ipairs(kernels) do
      it(
        "computes " .. kernel,
        function()
          assert.same({ kernel .. " agrees\n", "" }, python({ NEUTRINO_CPU_ARCH = arch }, "triton_kernels.py", kernel))
        end
      )
    end

    it("computes them all under dmat, with each of matmul's four variants as its own kernel", function()
      local result = { probed({ NEUTRINO_CPU_ARCH = arch }, "triton_kernels.py", unpack(kernels)) }
      assert.same({ table.concat(kernels, " agrees\n") .. " agrees\n", #kernels + 3 }, result)
    end)
  end)
end

describe("cuda-python", function()
  it("runs a kernel from NVRTC", function() assert.same({ "saxpy agrees\n", "" }, python({}, "bindings.py")) end)
end)

describe("tinygrad", function()
  for compiler, ptx in pairs { NVRTC = 0, ["its own PTX"] = 1 } do
    it("runs a network through " .. compiler, function()
      local settings = { CUDA = 1, CUDA_PTX = ptx, CUDA_PATH = cuda.cpu, NVRTC_PATH = cuda.lib }
      assert.same({ "CUDA agrees\n", "" }, python(settings, "tinygrad_model.py"))
    end)
  end
end)
