--- Triton's kernels on one core of the CPU device, side by side with Triton's own interpreter.
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local function measure(settings)
  settings.NEUTRINO_CPU_THREADS = 1
  local command, rows = { "spec/slow/clients/python", "spec/bench/cpu_triton.py" }, {}
  local output = shell.check(command, { env = cuda.cpu_env(settings), timeout = 900 })
  for name, seconds, sum in output:gmatch "([^\t\n]+)\t(%S+)\t(%S+)" do
    rows[#rows + 1] = { name = name, ms = seconds * 1e3, sum = tonumber(sum) }
  end
  return rows
end

local interpreter = measure { TRITON_INTERPRET = 1 }
local devices = { measure { NEUTRINO_CPU_ARCH = "sm_80" }, measure { NEUTRINO_CPU_ARCH = "sm_90" } }

print(
  ("%-23s %14s %9s %13s %9s %13s"):format(
    "kernel",
    "interpreter ms",
    "sm_80 ms",
    "times as fast",
    "sm_90 ms",
    "times as fast"
  )
)
for i, reference in ipairs(interpreter) do
  local line = ("%-23s %14.1f"):format(reference.name, reference.ms)
  for _, device in ipairs(devices) do
    assert(math.abs(device[i].sum / reference.sum - 1) < 1e-4, reference.name .. " differs from the interpreter's")
    line = line .. (" %9.1f %13.1f"):format(device[i].ms, reference.ms / device[i].ms)
  end
  print(line)
end
print "Times are the process's CPU time for one launch, the best of five."
