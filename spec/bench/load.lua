--- How time and memory grow from a usual size to ten times it, in the program and in the report. Each run's counts are
--- checked too.
local load = require "spec.slow.faults.load"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local SIZES = {
  { "launches", 100000 },
  { "threads", 6250 },
  { "processes", 782 },
  { "kernels_together", 1000 },
  { "kernels_apart", 1000 },
  { "kernels_together", 1000, "metrics" },
  { "kernels_apart", 1000, "metrics" },
  { "modules", 1000 },
  { "graphs", 1000 },
}

local figures = shell.scratch "time" .. "/figures"
local TIME = { "/usr/bin/time", "-o", figures, "-f", "%U %S %M" }

local function measured()
  local user, system, kibibytes = shell.read(figures):match "(%S+) (%S+) (%d+)"
  return ("%7.2f s %5.0f MB"):format(user + system, kibibytes / 1024)
end

print(("%-24s %8s %18s %18s"):format("CPU time, peak", "size", "program", "report"))
for _, entry in ipairs(SIZES) do
  for _, size in ipairs((not arg[1] or arg[1] == entry[1]) and { entry[2], 10 * entry[2] } or {}) do
    local folder = load.run(entry[1], size, { wrapper = TIME, script = entry[3] }).folder
    local program = measured()
    shell.check(table.move({ neutrino.path, "analyze", folder }, 1, 3, #TIME + 1, { unpack(TIME) }), { timeout = 800 })
    print(("%-24s %8d %s %s"):format(entry[1] .. " " .. (entry[3] or ""), size, program, measured()))
    shell.check { "rm", "-r", folder }
  end
end
