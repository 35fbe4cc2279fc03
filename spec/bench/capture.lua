--- What capturing 2 GiB of device memory costs, beside a plain copy of it to the same disk. Neither syncs the disk.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local MIB, MOST_ADDED_MB = 2048, 256
local program, scratch = cuda.compile "spec/bench/capture_memory.c", shell.scratch "capture"

---@return { wall: number, cpu: number } seconds, number peak_mb
local function figures(stdout)
  local wall, cpu, peak_kib = stdout:match "^(%S+) (%S+) (%d+)"
  return { wall = tonumber(wall), cpu = tonumber(cpu) }, peak_kib * 1024 / 1e6
end

local function row(what, seconds, added, stored)
  print(
    ("%-24s %9.0f %12.1f %16s %14.1f"):format(what, MIB * 2 ^ 20 / 1e6 / seconds.wall, seconds.cpu, added, stored / 1e6)
  )
end

print(("%-24s %9s %12s %16s %14s"):format("2 GiB", "MB/s", "CPU seconds", "Added peak (MB)", "On disk (MB)"))
local env = neutrino.device == "cpu" and cuda.cpu_env() or nil
local seconds, alone =
  figures(shell.check({ program, MIB, "random", scratch .. "/copy" }, { env = env, timeout = 600 }))
os.remove(scratch .. "/copy")
row("plain copy", seconds, "-", MIB * 2 ^ 20)

local passed = true
for _, case in ipairs { { "random", "capture, random floats" }, { "zeros", "capture, an unused pool" } } do
  local folder = scratch .. "/" .. case[1]
  local words = { "capture", "--device", neutrino.device, "-k", "touch", "-o", folder, "--", program, MIB, case[1] }
  local status, stdout, stderr = neutrino.command(words, { timeout = 600 })
  assert(status == 0, stderr)
  local taken, peak = figures(stdout)
  row(case[2], taken, ("%.0f"):format(peak - alone), tonumber((shell.check { "du", "-sb", folder }):match "%d+"))
  shell.check { "rm", "-r", folder }
  passed = passed and peak - alone < MOST_ADDED_MB
end
assert(passed, ("a capture must add under %d MB to the process"):format(MOST_ADDED_MB))
