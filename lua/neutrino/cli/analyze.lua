--- neutrino analyze
local Run = require "neutrino.run"
local Sources = require "neutrino.run.sources"
local bind = require "neutrino.analysis.binding"
local checked = require "neutrino.run.checked"
local checksums = require "neutrino.run.checksums"
local device_code = require "neutrino.script.device_code"
local folder = require "neutrino.run.folder"
local fs = require "neutrino.sys.fs"
local in_child = require "neutrino.analysis.child"
local libc = require "neutrino.sys.libc"
local limits = require "neutrino.analysis.limits"
local membrane = require "neutrino.analysis.membrane"
local progress = require "neutrino.text.progress"
local reporting = require "neutrino.cli.reporting"
local rerun_results = require "neutrino.analysis.results"
local sandbox = require "neutrino.analysis.sandbox"
local scripts = require "neutrino.script.scripts"
local setups = require "neutrino.run.setup"
local summary = require "neutrino.run.summary"

--- The saved scripts. Each runs in the sandbox, unless its text is exactly that of a bundled probe.
---@param setup nt.Setup
---@return nt.ScriptSet
local function saved_scripts(setup)
  local compile = sandbox.new(setup.modules)
  local set = { scripts = setup.scripts, sources = {} }
  for index, saved in ipairs(setup.sources) do
    local bundled = scripts.find_bundled(scripts.name_of(saved))
    set.sources[index] = {
      path = saved.path,
      shown = saved.shown,
      text = saved.text,
      uses = saved.uses,
      from_run = true,
    }
    local is_bundled = bundled and bundled.text == saved.text
    if not is_bundled then set.sources[index].compile = compile end
  end
  return set
end

--- The run's own settings, where a script has them and no new one overrides them, and then the new ones.
---@param saved string[]
---@param given string[]
---@return nt.Setting[]
local function settings_of(saved, given)
  local settings, overridden = {}, {}
  for _, text in ipairs(given) do
    local setting = scripts.parse_setting(text)
    overridden[setting.name] = overridden[setting.name] or not setting.script
  end
  for _, text in ipairs(saved) do
    local setting = scripts.parse_setting(text)
    if not overridden[setting.name] then settings[#settings + 1] = setting end
    setting.used = true
  end
  for _, text in ipairs(given) do
    settings[#settings + 1] = scripts.parse_setting(text)
  end
  return settings
end

--- The run's settings. Its secrets were not saved, so those that are given again take their place.
---@param setup nt.Setup
---@param given string[]
---@return string[] saved, nt.Setting[] lacking
local function saved_settings(setup, given)
  local saved, lacking, is_masked = {}, {}, {}
  for _, index in ipairs(setup.masked_settings) do
    is_masked[index] = true
  end
  for index, text in ipairs(setup.settings) do
    local setting, restored = scripts.parse_setting(text), not is_masked[index] and text or nil
    for _, new in ipairs(is_masked[index] and given or {}) do
      if scripts.parse_setting(new).name == setting.name then restored = new end
    end
    table.insert(restored and saved or lacking, restored or setting)
  end
  return saved, lacking
end

--- A script would otherwise report with its default in the secret's place.
---@param lacking nt.Setting[]
local function refuse_lacking_secrets(lacking)
  for _, parameter in ipairs(scripts.parameters) do
    local script, name = parameter:match "^(.*)%.([^.]*)$"
    for _, setting in ipairs(lacking) do
      if setting.name == name and (setting.script or script) == script then
        error(("secrets are not saved in a run; give --set %s= again"):format(name), 0)
      end
    end
  end
end

--- A line for each script that would have code on the device under those settings.
---@param set nt.ScriptSet
---@param settings nt.Setting[]
---@return string
local function device_code_under(set, settings)
  return in_child(function()
    -- What the top levels print is shown when they are loaded for good.
    rawset(io, "stderr", io.open("/dev/null", "w"))
    scripts.load_all(set, settings)
    local lines = {}
    for _, script in ipairs(scripts.loaded) do
      lines[#lines + 1] = device_code.of(script, membrane.behind)
    end
    return table.concat(lines, "\n")
  end)
end

---@param set nt.ScriptSet
---@param saved string[]
---@param given string[]
local function refuse_changes_to_device_code(set, saved, given)
  if #given == 0 then return end
  local after = device_code_under(set, settings_of(saved, given))
  -- A new script may not load at all without its settings, and then it has nothing to change.
  local loads, before = pcall(device_code_under, set, settings_of(saved, {}))
  if not loads or after == before then return end
  local culprit = table.concat(given, " --set ")
  if #given > 1 then
    for _, text in ipairs(given) do
      local alone, changed = pcall(device_code_under, set, settings_of(saved, { text }))
      if alone and changed ~= before then culprit = text end
    end
  end
  error(("--set %s would change what the probes record; run the program again to apply it"):format(culprit), 0)
end

---@param path string The run's.
---@param options table
---@return string output, boolean replaces_another
local function output_folder(path, options)
  if not options.output or fs.absolute(options.output) == fs.absolute(path) then
    if not folder.is_writable(path) then
      error(("%s cannot be written; give a folder for the reports with -o"):format(path), 0)
    end
    return path, false
  end
  local output, holds_run = folder.claim(options.output)
  if holds_run and not options.force then
    error(output .. " holds an earlier run; add --force to replace it, or choose another folder", 0)
  end
  -- Through a link, the records there may be the very ones that are being read.
  return output, holds_run and fs.absolute(output .. "/raw") ~= fs.absolute(path .. "/raw")
end

--- In a run with no checksums, where records have been removed since, the reports are all that is left of them.
---@param run nt.Run
---@param path string
local function refuse_to_lose_launches(run, path)
  local function records_of(kernels)
    local count = 0
    for _, kernel in ipairs(kernels) do
      count = count + kernel.launches + kernel.probed - kernel.lost
    end
    return count
  end
  local readable, earlier = pcall(function() return checked(summary.read(path), path) end)
  if readable and records_of(earlier.kernels) > records_of(run.rows) then
    local message = "%s/raw has lost records that its reports were made from; to keep those, write new ones with -o"
    error(message:format(path), 0)
  end
end

---@param console nt.Console
---@param path string The run's.
---@param options table
---@return integer
local function analyze(console, path, options)
  local setup = setups.read(path)
  local set = #options.paths > 0 and setups.find_scripts(options.paths) or saved_scripts(setup)
  local saved, lacking = saved_settings(setup, options.set)
  refuse_changes_to_device_code(set, saved, options.set)
  scripts.load_all(set, settings_of(saved, options.set))
  refuse_lacking_secrets(lacking)
  local warnings = bind(setup)

  local output, replaces_another = output_folder(path, options)
  progress.start(not options.quiet and console.err or nil)
  local exit_status = folder.exit_status(path)
  local run = Run.load_saved(path, setup, exit_status or -1)
  if run.damage and fs.exists(output .. "/summary.json") then
    error(("%s; the reports in %s are kept, and -o writes what is left to a new folder"):format(run.damage, output), 0)
  end
  if output == path then refuse_to_lose_launches(run, path) end
  if run.is_unchecked and output == path and not run.damage then
    checksums.take(path, checksums.RECORDS, checksums.CODE)
  end
  if not exit_status then run:notice("neutrino did not see the program end, so its exit status is unknown", false) end
  run.sources, run.warnings = Sources.load(path), warnings
  local document = folder.with_staging(output, function(scratch)
    rerun_results(run, scratch)
    return reporting.write(run, output, options.strict or setup.strict, function(message) error(message, 0) end)
  end)
  if replaces_another then folder.remove_raw(output) end
  progress.start(nil)
  if options.json then console.out:write(fs.read(output .. "/summary.json")) end
  local only_findings = options.json or options.quiet
  reporting.print(only_findings and console.err or console.out, run, document, output, only_findings)
  return reporting.verdict(run)
end

--- The whole command is in the limited process, since a saved script can run during any part of it.
---@param console nt.Console
---@param path string The run's.
---@param options table
---@return integer
local function analyze_within_limits(console, path, options)
  local out = console.out.file
  local ok, result = pcall(in_child, function()
    local status = analyze(console, path, options)
    if not out:flush() or libc.ferror(out) ~= 0 then error("cannot write to stdout", 0) end
    return tostring(status)
  end, limits.for_run(path))
  if ok then
    return tonumber(result) --[[@as integer]]
  end
  -- A process that was stopped has left its progress and its staging folders, which making another one sweeps.
  if console.err.interactive then console.err.file:write "\r\27[K" end
  if #fs.list(options.output or path, ".neutrino-new-*") > 0 then
    pcall(folder.with_staging, options.output or path, function() end)
  end
  error(result, 0)
end

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  if #options.paths == 0 then error("expected a run's folder, as in 'neutrino analyze engines RUN'", 0) end
  local path = table.remove(options.paths):gsub("([^/])/+$", "%1")
  return (#options.paths > 0 and analyze or analyze_within_limits)(console, path, options)
end
