local cases = require "spec.programs.hook.cases"
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local SOURCE = cases.folder .. "kernels.cu"

describe("code is probed", function()
  for _, route in ipairs {
    { "linked_by_the_driver" },
    { "compiled_by_nvrtc", "libnvrtc.so.13" },
    { "linked_by_nvjitlink", "libnvJitLink.so.13" },
  } do
    it(("that is %s, with line information"):format(route[1]:gsub("_", " ")), function()
      local library = route[2] and cuda.lib .. "/" .. route[2]
      if library and not shell.exists(library) then return pending("needs " .. route[2]) end
      local env = { SOURCE = SOURCE, PTX = cuda.compile(SOURCE, { "-ptx" }, "kernels.ptx"), LIBRARY = library }
      assert.same(cases.counting(1), cases.launches(cases.run("code", route[1], { env = env })))
    end)
  end
end)

describe("an NVRTC cubin with no PTX in it", function()
  local library = cuda.lib .. "/libnvrtc.so.13"
  if not shell.exists(library) then
    pending "needs libnvrtc.so.13"
    return
  end

  it("is probed, also in a later run that only loads it", function()
    local folder = shell.scratch "nvrtc"
    local env = { SOURCE = SOURCE, LIBRARY = library, CUBIN = folder .. "/cubin", NEUTRINO_CACHE = folder .. "/cache" }
    assert.same(cases.counting(1), cases.launches(cases.run("code", "compiled_with_no_ptx", { env = env })))
    assert.is_nil(shell.read(env.CUBIN):find "nv_debug_ptx_txt")
    env.KERNELS = env.CUBIN
    assert.same(cases.counting(1), cases.launches(cases.run("processes", "once", { env = env })))
  end)

  it("is probed when NVRTC is bound at link time", function()
    local env = { SOURCE = SOURCE, LIBRARY = library, NEUTRINO_CACHE = shell.scratch "nvrtc" .. "/cache" }
    local outcome = cases.run("code", "compiled_with_no_ptx_by_a_bound_call", { env = env })
    assert.same(cases.counting(1), cases.launches(outcome))
  end)
end)

describe("PTX that is newer than the driver", function()
  if neutrino.device ~= "cpu" then
    pending "needs the CPU device"
    return
  end

  local function run(path)
    local cubin = cuda.compile(SOURCE, { "-cubin", "-lineinfo", "-arch=sm_80" }, "kernels.cubin")
    local env = { KERNELS = cubin, NEUTRINO_CPU_PTX_VERSION = 80, PATH = path .. ":" .. os.getenv "PATH" }
    return cases.run("processes", "once", { env = env })
  end

  it("is assembled by a ptxas", function() assert.same(cases.counting(1), cases.launches(run(cuda.home .. "/bin"))) end)

  it("runs unprobed, with what ptxas said, if that is too old as well", function()
    local folder = shell.scratch "ptxas"
    shell.check { "chmod", "+x", shell.write(folder .. "/ptxas", "#!/bin/sh\necho Unsupported .version >&2\n") }
    assert.matches("newer than the driver.*Unsupported .version", run(folder).kernels.add.unprobed_reason)
  end)
end)

describe("neutrino doctor", function()
  it("describes the device and probes a launch", function()
    local status, stdout, stderr = neutrino.command { "doctor", "--device", neutrino.device }
    assert.equal(0, status, stdout .. stderr)
    assert.matches("ptxas: .*driver: CUDA %d+%.%d.*device 0: .*sm_%d+\nok +probed launch", stdout)
  end)

  it("fails, with the cure, if it is asked for a GPU and finds none", function()
    local status, stdout = neutrino.command({ "doctor", "--device", "gpu" }, { env = { CUDA_VISIBLE_DEVICES = "" } })
    assert.equal(1, status)
    assert.matches("^failed +no GPU: .*CUDA_VISIBLE_DEVICES", stdout)
  end)

  it("fails if the launch does", function()
    local status, stdout, stderr = neutrino.command(
      { "doctor", "--device", "cpu" },
      { env = { NEUTRINO_CPU_DEVICES = 0 } }
    )
    assert.equal(1, status)
    assert.matches("failed +probed launch", stdout)
    assert.matches("cuInit failed with error 100", stderr)
  end)
end)
