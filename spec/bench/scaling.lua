--- Whether a launch costs the same from many threads as from one, and in a long run as in a short one. Figures are the
--- program's CPU time under gmem_bytes, the least of three runs, whose counts are checked too.
local load = require "spec.slow.faults.load"
local shell = require "spec.support.shell"

local TARGET = 1.2

--- A title, then two of a case, its size and its launches in all.
local PAIRS = {
  { "1 thread, then 100", { "one_thread", 200000, 200000 }, { "hundred_threads", 2000, 200000 } },
  { "100 threads, ten times the launches", { "hundred_threads", 1000, 100000 }, { "hundred_threads", 10000, 1000000 } },
  { "8 processes of 16 threads, likewise", { "processes", 782, 100096 }, { "processes", 7820, 1000960 } },
}

local figures = shell.scratch "time" .. "/figures"

local function microseconds_each(case, size, launches)
  local outcome = load.run(case, size, { wrapper = { "/usr/bin/time", "-o", figures, "-f", "%U %S" } })
  shell.check { "rm", "-r", outcome.folder }
  local user, system = shell.read(figures):match "(%S+) (%S+)"
  return (user + system) / launches * 1e6
end

for _, pair in ipairs(PAIRS) do
  local first, second = math.huge, math.huge
  for _ = 1, 3 do
    first = math.min(first, microseconds_each(unpack(pair[2])))
    second = math.min(second, microseconds_each(unpack(pair[3])))
  end
  local row, ratio = "%-36s %5.1f and %5.1f µs a launch: %.2f times, which %s the target of %.1f", second / first
  print(row:format(pair[1], first, second, ratio, ratio <= TARGET and "meets" or "MISSES", TARGET))
end
