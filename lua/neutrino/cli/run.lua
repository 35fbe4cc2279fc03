--- neutrino run
local Rank = require "neutrino.cli.ranks"
local Run = require "neutrino.report.run"
local environment = require "neutrino.cli.environment"
local ffi = require "ffi"
local folder = require "neutrino.cli.folder"
local fs = require "neutrino.fs"
local json = require "neutrino.json"
local markdown = require "neutrino.report.markdown"
local overview = require "neutrino.report.overview"
local scripts = require "neutrino.scripts"
local setups = require "neutrino.cli.setup"
local summary = require "neutrino.report.summary"
local text = require "neutrino.report.text"
local warn_of_unmatched_probes = require "neutrino.report.unmatched"

ffi.cdef [[ int neutrino_gettimeofday(int64_t *now, void *zone) __asm__("gettimeofday"); ]]

local DEFAULT_MAX_MEMORY, DEFAULT_MAX_WAIT = 2 * 2 ^ 30, 10
local FAILED_CHECK, OWN_FAILURE = 1, 2

--- Before anything is written, so that --force does not cost a run for a mistyped command.
---@param program string
local function check_program(program)
  if program:find "/" then
    local why = not fs.exists(program) and "there is no such file"
      or not fs.is_program(program) and "it is not an executable file"
    return why and error(("cannot run %s: %s"):format(program, why), 0)
  end
  for place in ((os.getenv "PATH" or "/usr/bin:/bin") .. ":"):gmatch "([^:]*):" do
    if fs.is_program((place == "" and "." or place) .. "/" .. program) then return end
  end
  error(
    ("cannot run %s: it is not on PATH%s"):format(
      program,
      fs.is_program(program) and "; did you mean ./" .. program .. "?" or ""
    ),
    0
  )
end

---@param options table
---@param device nt.DeviceChoice
---@param setup nt.Setup
local function complete_setup(setup, options, device)
  local now = ffi.new "int64_t[2]"
  ffi.C.neutrino_gettimeofday(now, nil)
  setup.started_us = tonumber(now[0] * 1000000 + now[1]) --[[@as integer]]
  setup.command, setup.device = options.command, { kind = device.kind, name = device.name }
  setup.first_launch, setup.last_launch =
    options.launch and options.launch.first or 1, options.launch and options.launch.last
  setup.log_bytes, setup.max_memory = options.log_size, options.max_memory or DEFAULT_MAX_MEMORY
  setup.max_wait, setup.range, setup.sync = options.max_wait or DEFAULT_MAX_WAIT, options.range, options.sync
end

--- Every rank's program follows the setup of the first rank, and any rank may be the one to report.
---@param path string
---@param setup nt.Setup
local function check_same_scripts(path, setup)
  ---@param made nt.Setup
  local function outline(made)
    local texts = {}
    for index, source in ipairs(made.sources) do
      texts[index] = source.text
    end
    return table.concat(texts, "\0") .. table.concat(made.settings, "\0")
  end
  if outline(json.decode(fs.read(path .. "/raw/setup.json"), "the run's setup")) ~= outline(setup) then
    error(("all the ranks that write to %s must have the same scripts and --set options"):format(path), 0)
  end
end

---@param run nt.Run
---@param strict boolean?
local function check_coverage(run, strict)
  local chosen, missing = 0, 0
  for _, kernel in ipairs(run.rows) do
    chosen, missing = chosen + kernel.chosen, missing + kernel.chosen - kernel.probed + kernel.dropped + kernel.lost
  end
  if strict then
    run:check(chosen > 0, "--strict: at least one launch must be chosen for probing")
    run:check(
      missing == 0 and run.complete and #run.notices == 0,
      "--strict: every chosen launch must be probed, with nothing dropped or lost"
    )
  elseif chosen == 0 and #run.rows > 0 and #scripts.probes > 0 then
    run:notice("no launch was chosen for probing; see -k, --exclude, --launch and --range", false)
  end
end

---@param run nt.Run
---@return integer
local function exit_status(run)
  if run.exit_status ~= 0 then return run.exit_status end
  for _, notice in ipairs(run.notices) do
    if notice.fails_run then return OWN_FAILURE end
  end
  for _, check in ipairs(run.checks) do
    if not check.passed then return FAILED_CHECK end
  end
  return 0
end

---@param console nt.Console
---@param run nt.Run
---@param options table
local function report(console, run, options)
  console.err:status(not options.quiet and "neutrino: analysing" or nil)
  scripts.notify("report", run, function(message) run:notice(message, true) end)
  warn_of_unmatched_probes(run)
  check_coverage(run, options.strict)
  local encoded = summary.encode(run)
  local document = json.decode(encoded, "the summary")
  fs.write(run.folder .. "/summary.json", encoded)
  fs.write(run.folder .. "/report.md", markdown.render(document, run.sections))
  if not options.quiet then return text.print(console.err, document, run.sections, run.folder) end
  for _, finding in ipairs(overview.findings(document)) do
    text.finding(console.err, finding.level, finding.message)
  end
end

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  if not options.command or #options.command == 0 then
    error("expected -- and then the command, as in 'neutrino run dmat -- ./app'", 0)
  end
  local setup = setups.load_scripts(options.scripts, options)
  check_program(options.command[1])
  local device = environment.choose_device(console.host, options.device or "auto")
  complete_setup(setup, options, device)
  local rank = options.output and Rank.of_this_process()
  local path = folder.prepare(options.output, options.force, json.encode(setup, true), rank)
  if rank then check_same_scripts(path, setup) end
  environment.export(device, fs.absolute(path), options.range ~= nil)
  if device.why_no_gpu and not options.quiet and (not rank or rank.number == 0) then
    console.err:line(
      console.err:style(("neutrino: using the CPU device, as there is no GPU (%s)"):format(device.why_no_gpu), "dim")
    )
  end

  local status = environment.execute(console.host, options.command)
  if rank then
    local of_all = rank:leave(status)
    if not of_all then return status end
    status = of_all
  end
  local reported, result = pcall(function()
    local run = Run.load(path, setup, status)
    report(console, run, options)
    return exit_status(run)
  end)
  if rank then rank:note_reported() end
  console.host.cache_prune()
  if reported then return result end
  console.err:line("neutrino: ", console.err:style(result))
  return status ~= 0 and status or OWN_FAILURE
end
