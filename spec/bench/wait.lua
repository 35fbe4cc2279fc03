--- What it adds to a wait that the launch before it is saved first. Each figure is a median by the clock, and the best
--- of five runs.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local program = cuda.compile "spec/bench/wait.c"
local TARGET_US = 50

local function best(run)
  local busy, idle = math.huge, math.huge
  for _ = 1, 5 do
    local after_launch, after_nothing = run():match "(%d+) (%d+)"
    busy, idle = math.min(busy, after_launch / 1000), math.min(idle, after_nothing / 1000)
  end
  return busy, idle
end

print(("%-12s %8s %16s %16s"):format("added, in µs", "pause", "after a launch", "after nothing"))
for _, pause in ipairs { 0, 500 } do
  local alone, alone_idle = best(function() return (shell.check({ program, pause }, { env = cuda.cpu_env() })) end)
  for _, words in ipairs { {}, { "gmem_bytes" }, { "bounds" }, { "nan" } } do
    local busy, idle = best(function() return neutrino.check(words, { program, pause }).stdout end)
    local verdict = busy - alone <= TARGET_US and "meets" or "MISSES"
    local row = "%-12s %8d %16.1f %16.1f   %s the target of %d"
    print(row:format(words[1] or "timed", pause, busy - alone, idle - alone_idle, verdict, TARGET_US))
  end
end
