--- Runs the `ranked` case as the four ranks of a job.
local cases = require "spec.programs.hook.cases"
local dkjson = require "dkjson"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local ranks = {}

--- Each launch as "RANK HOST LABEL OPERAND BYTES", in order of rank.
function ranks.describe(launches)
  local lines = cases.launches { emitted = launches }
  for index, launch in ipairs(launches) do
    lines[index] = ("%s %s %s"):format(launch.rank, launch.host, lines[index])
  end
  table.sort(lines)
  return lines
end

--- What that gives if the ranks are dealt out to `hosts` in turn; by default they are all on this one.
function ranks.four(hosts)
  hosts = hosts or { shell.check({ "uname", "-n" }):match "%S+" }
  local lines = cases.counting(4)
  for index, line in ipairs(lines) do
    lines[index] = ("%d %s %s"):format(index - 1, hosts[(index - 1) % #hosts + 1], line)
  end
  return lines
end

--- `neutrino run -- LAUNCHER PROGRAM`. Gives the launches, described.
function ranks.inside(launcher) return ranks.describe(cases.run("processes", "ranked", { wrapper = launcher }).emitted) end

--- `LAUNCHER neutrino run -o FOLDER -- PROGRAM`. Gives the launches of every report, the status, and stderr.
function ranks.outside(launcher, folder, words, env)
  local argv = { unpack(launcher) }
  for _, more in ipairs {
    { neutrino.path, "run", cases.listing(), "--device", neutrino.device, "-o", folder, unpack(words or {}) },
    { "--", cases.program "processes", "ranked" },
  } do
    table.move(more, 1, #more, #argv + 1, argv)
  end
  env = cases.env(env)
  env.NEUTRINO_CACHE = shell.build .. "/scratch/cache"
  local status, _, stderr = shell.run(argv, { env = env })
  local launches = {}
  for json in stderr:gmatch "@emit ([^\n]*)" do
    launches[#launches + 1] = dkjson.decode(json)[1]
  end
  return ranks.describe(launches), status, stderr
end

return ranks
