local cases = require "spec.system.cpu.driver.cases"
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

--- Linked against NVIDIA's libraries.
local function compile(name, ...)
  return cuda.compile(
    "spec/system/cpu/blas/" .. name .. ".c",
    { "-L" .. cuda.lib, "-lcublas", "-lcublasLt", "-lcudart", ... }
  )
end

describe("cuBLAS on the CPU device", function()
  cases(it, compile "products", {
    cannot_capture_a_result_for_the_host = { stderr = "^neutrino: cublasSnrm2: cudaErrorStreamCaptureUnsupported\n$" },
    multiplies_operands_of_the_host_through_xt = {
      stderr = "^neutrino: cublasXtSgemm: call cublasXtDeviceSelect first\n"
        .. "neutrino: cublasXtDeviceSelect: there is no device 99\n$",
    },
    names_a_bad_argument = {
      stderr = "^neutrino: cublasSgemm: expected lda >= [^\n]*\n"
        .. "neutrino: cublasSgemm: alpha is in device memory, but the pointer mode is that of the host\n"
        .. "neutrino: cublasGemmEx: [^\n]* no product of CUDA_R_16F and CUDA_R_32F into CUDA_R_32F[^\n]*\n$",
    },
    faults_on_a_matrix_that_is_too_small = {
      stderr = "^neutrino: cublasSgemm: the 64 bytes of B, at 0x%x+, run past the end of their allocation\n$",
    },
    names_a_call_that_it_lacks = {
      stderr = "^neutrino: cublasSrotg_v2: the CPU device does not implement this call\n$",
    },
  })
  cases(it, compile "routines", {})
end)

describe(
  "cuBLASLt on the CPU device",
  function()
    cases(it, compile "light", {
      names_what_is_wrong_with_a_descriptor = {
        stderr = "^neutrino: cublasLtMatmulDescSetAttribute: attribute 3 takes 4 bytes, not 8\n"
          .. "neutrino: cublasLtMatmul: the shapes do not fit: op%(A%) is 7 by 5, op%(B%) 7 by 3[^\n]*\n$",
      },
    })
  end
)

describe("a run that calls cuBLAS", function()
  -- As PyTorch's does, its search path prefers NVIDIA's libraries. Those win where our path has a space.
  local search = not cuda.cpu:find "%s" and "-Wl,--disable-new-dtags,-rpath," .. cuda.lib or nil
  local command = { compile("checked", search), "run" }

  it("lists the calls with a roofline's time and no counts, and passes --strict", function()
    local outcome = neutrino.check({ "gmem_bytes", "--strict" }, command, { arch = "sm_80" })
    local product, scaling = outcome.kernels.cublasSgemm, outcome.kernels.cublasSscal
    assert.same({ 1, 0, 0, {} }, { product.launches, product.chosen, product.probed, product.metrics })
    assert.same({ 2, 2 }, { scaling.launches, outcome.kernels.first.probed })
    -- An A100's SM does 64 multiply-adds of floats in a cycle. A launch adds a few microseconds.
    local device = outcome.summary.device
    local computing = 1024 ^ 3 / (64 * device.multiprocessors) / device.clock_khz * 1e6
    assert.near(computing + 3000, product.time_ns, 3000)
    local moving = 8 * 1024 ^ 2 / (2 * device.memory_clock_khz * device.memory_bus_bits / 8) * 1e6
    assert.near(moving + 3000, scaling.time_ns / 2, 3000)
    local said = (outcome.stdout .. outcome.stderr):gsub("%s+", " ")
    assert.matches("have a roofline's time and no counts: cublasSgemm, cublasSscal.", said, 1, true)
    assert.not_matches("warning", said)
  end)

  it("says why one cannot be captured", function()
    local folder = shell.scratch "capture"
    local status, _, stderr =
      neutrino.command { "capture", "-k", "cublasSgemm", "--device", "cpu", "-o", folder, "--", unpack(command) }
    assert.equal(2, status)
    assert.matches("cublasSgemm cannot be captured: it is a call of the CPU device's cuBLAS", stderr, 1, true)
  end)

  it(
    "counts what they wrote as written",
    function() assert.equal(2, neutrino.check({ "uninit" }, command).kernels.first.probed) end
  )
end)
