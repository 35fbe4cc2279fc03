--- What probes cost on the CPU device: the program's CPU time, the least of three runs, and the size of the run.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local program, figures = cuda.compile("spec/bench/probe_costs.cu", { "-lineinfo" }), shell.scratch "time" .. "/figures"

local HISTOGRAM = neutrino.script [[
  local sizes = nt.histogram "sizes"
  nt.probe("global:load", function(op) sizes:add(op.addr % 4096) end)]]

local function measure(words, case, size)
  local seconds, bytes = math.huge, 0
  for _ = 1, 3 do
    local timed = { "/usr/bin/time", "-o", figures, "-f", "%U %S", program, case, size }
    local outcome = neutrino.check({ "--cpu-threads", 1, unpack(words) }, timed)
    local user, system = shell.read(figures):match "(%S+) (%S+)"
    seconds, bytes =
      math.min(seconds, user + system), tonumber(shell.check({ "du", "-sb", outcome.folder }):match "%d+")
    shell.check { "rm", "-r", outcome.folder }
  end
  return seconds, bytes
end

local function verdict(ratio, target)
  return target and (", which %s the target of %g"):format(ratio <= target and "meets" or "MISSES", target) or ""
end

for _, row in ipairs {
  { "metrics", "sgemm", 256 },
  { "footprint", "sgemm", 256 },
  { "dmat", "gather", 16384 },
  { HISTOGRAM, "sgemm", 512, 3 },
  { HISTOGRAM, "saxpy", 2 ^ 25, 3 },
} do
  local script, case, size, target = unpack(row)
  local plain = measure({}, case, size)
  local probed, bytes = measure({ script }, case, size)
  local name, line =
    script == HISTOGRAM and "a histogram" or script, "%-12s %-6s %5.2f s, then %5.2f s and %5.1f MB: %.1f times%s"
  print(line:format(name, case, plain, probed, bytes / 1e6, probed / plain, verdict(probed / plain, target)))
end

local few, many = measure({ "bounds" }, "allocating", 6000), measure({ "bounds" }, "allocating", 60000)
local line = "bounds, with an allocation for each launch: %.2f s for 6,000 and %.2f s for 60,000, or %.2f times each%s"
print(line:format(few, many, many / few / 10, verdict(many / few / 10, 1.2)))
