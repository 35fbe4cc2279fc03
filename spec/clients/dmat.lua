--- Runs a client under the dmat probe.
local assert = require "luassert"
local shell = require "spec.support.shell"

--- `env` is one for the CPU device. Every launch must be probed.
--- Returns the program's output and the number of kernels that recorded accesses.
return function(argv, env)
  local folder, settings = shell.scratch "dmat" .. "/run", {}
  for name, value in pairs(env) do
    settings[name] = name ~= "LD_PRELOAD" and value
  end
  local device = "cpu:" .. (env.NEUTRINO_CPU_ARCH or "sm_80")
  local command = { shell.neutrino, "run", "dmat", "--strict", "--device", device, "-o", folder, "--", unpack(argv) }
  local stdout = shell.check(command, { env = settings, timeout = 600 })
  local _, kernels = shell.read(folder .. "/summary.json"):gsub('"dmat%.accesses":%s*[1-9]', "")
  assert.is_true(kernels > 0)
  return stdout, kernels
end
