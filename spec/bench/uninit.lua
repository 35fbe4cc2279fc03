--- What uninit costs on the CPU device: the program's CPU time, the least of two runs. The target is 10 times.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local program, figures = cuda.compile("spec/bench/uninit.cu", { "-lineinfo" }), shell.scratch "time" .. "/figures"

local function measure(words, ...)
  local seconds = math.huge
  for _ = 1, 2 do
    neutrino.check(
      { "--cpu-threads", 1, unpack(words) },
      { "/usr/bin/time", "-o", figures, "-f", "%U %S", program, ... }
    )
    local user, system = shell.read(figures):match "(%S+) (%S+)"
    seconds = math.min(seconds, user + system)
  end
  return seconds
end

for _, row in ipairs { { "saxpy", 2 ^ 23 }, { "sgemm", 320 }, { "tiled", 320 } } do
  for _, filler in ipairs { "memset", "kernel" } do
    local plain, probed = measure({}, row[1], row[2], filler), measure({ "uninit" }, row[1], row[2], filler)
    local line = "%-6s filled by a %s: %5.2f s, then %5.2f s: %.1f times, which %s the target of 10"
    print(line:format(row[1], filler, plain, probed, probed / plain, probed <= 10 * plain and "meets" or "MISSES"))
  end
end
