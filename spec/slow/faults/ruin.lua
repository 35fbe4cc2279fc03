--- Runs whose disk fills up, or whose processes are killed. Each raises unless the program's results were right if it
--- lived, `neutrino analyze` opens what is left, and its counts are exact or explained.
local faults = require "spec.slow.faults.faults"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local ruin = {}

---@class ruin.Outcome
---@field status integer Of `neutrino run`.
---@field stderr string
---@field summary table From `neutrino analyze`.
---@field listing string Of the folder, as `neutrino run` left it.

---@return ruin.Outcome
local function examine(folder, launches, status, stderr)
  local output, listing = shell.scratch "analysis", shell.check { "ls", "-A", folder }
  local _, _, said = neutrino.command { "analyze", faults.script, folder, "-o", output }
  local summary = assert(faults.summary(output), stderr .. said)
  local problem = faults.judge_summary(summary, { kernels = { add = launches }, copies = 2 })
  assert(not problem, ("%s\n%s%s"):format(problem, stderr, said))
  return { status = status, stderr = stderr, summary = summary, listing = listing }
end

--- Runs a script whose "$@" is `neutrino` with `words`.
local function in_shell(wrapper, script, words, env)
  local argv = { unpack(wrapper) }
  table.move({ "sh", "-c", script, "sh", neutrino.path, unpack(words) }, 1, #words + 5, #argv + 1, argv)
  env.NEUTRINO_CACHE = env.NEUTRINO_CACHE or shell.build .. "/scratch/cache"
  return shell.run(argv, { env = env })
end

--- The disk is mounted where only the script sees it, and goes when the script ends.
function ruin.on_small_disk(disk, kibibytes, script, words, env)
  local mount = ("mount -t tmpfs -o size=%dk,mode=700 small %s || exit; "):format(kibibytes, shell.quote(disk))
  return in_shell({ "unshare", "--map-root-user", "--mount" }, mount .. script, words, env)
end

function ruin.can_mount() return ruin.on_small_disk(shell.scratch "disk", 4, "true", {}, {}) == 0 end

local function examine_survivor(...)
  local outcome = examine(...)
  assert(outcome.summary.exit_status == 0, outcome.stderr)
  assert(outcome.status == 2 or outcome.status == 0 and outcome.summary.complete, outcome.stderr)
  return outcome
end

---@param spare integer? If given, the program ends by filling all but this many KiB.
---@return ruin.Outcome
function ruin.fill_disk(kibibytes, launches, spare)
  local disk, copy = shell.scratch "disk", shell.scratch "run" .. "/copy"
  local script = ('"$@"; status=$?; cp -r %s; exit $status'):format(shell.quote { disk .. "/run", copy })
  local env = faults.env { LAUNCHES = launches }
  local fills = ('"$@" && { cat /dev/zero >"$0" 2>&-; truncate -s -%dK "$0"; }'):format(spare or 0)
  local command = { "sh", "-c", spare and fills or '"$@"', disk .. "/filler", faults.program, "repeats" }
  local status, _, stderr = ruin.on_small_disk(disk, kibibytes, script, faults.run_words(disk .. "/run", command), env)
  return examine_survivor(copy, launches, status, stderr)
end

---@return ruin.Outcome
function ruin.limit_files(kibibytes, launches)
  local folder, limit = shell.scratch "run", { "prlimit", "--fsize=" .. 1024 * kibibytes }
  local words = faults.run_words(folder, { faults.program, "repeats" })
  local status, _, stderr = in_shell(limit, 'exec "$@"', words, faults.env { LAUNCHES = launches })
  return examine_survivor(folder, launches, status, stderr)
end

--- SIGKILL comes that long after the program has begun, whatever it or `neutrino` is doing by then.
---@param victim "program"|"neutrino"
---@param seconds number
---@return ruin.Outcome
function ruin.kill(victim, seconds, launches)
  local folder, began = shell.scratch "run", shell.scratch "kill" .. "/began"
  local timer = ("timeout --foreground --preserve-status -s KILL %.4f"):format(seconds)
  local command = { "sh", "-c", timer .. ' "$@"', "sh", faults.program, "repeats" }
  -- The pipe is open until the program has ended, even as an orphan.
  local script = '"$@" | cat'
  if victim == "neutrino" then
    command = { "sh", "-c", 'echo >"$0"; "$@"; echo "status $?"', began, faults.program, "repeats" }
    -- The killer becomes its parent and never reaps it, so its id cannot have passed to another process.
    local killer = 'io.open(%q):read(); os.execute("sleep %.4f; kill -KILL " .. os.getenv "VICTIM")'
    script = ('mkfifo %s; { "$@" & VICTIM=$! exec luajit -e %s; } | cat'):format(
      shell.quote(began),
      shell.quote(killer:format(began, seconds))
    )
  end
  local status, stdout, stderr =
    in_shell({}, script, faults.run_words(folder, command), faults.env { LAUNCHES = launches })
  assert(status == 0 and (victim == "program" or stdout == "status 0\n"), stdout .. stderr)
  local outcome = examine(folder, launches, status, stderr)
  assert(victim == "neutrino" or outcome.summary.exit_status == 0 or outcome.summary.exit_status == 128 + 9, stderr)
  return outcome
end

return ruin
