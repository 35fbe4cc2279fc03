--- A finished run, merged over its processes, as `report` callbacks see it.
local Kernel = require "neutrino.run.kernel"
local Launch = require "neutrino.run.journal.launch"
local Metrics = require "neutrino.run.metrics"
local checksums = require "neutrino.run.checksums"
local engines = require "neutrino.run.engines"
local fs = require "neutrino.sys.fs"
local gpus = require "neutrino.model.gpus"
local indexes = require "neutrino.run.journal.index"
local list = require "neutrino.sys.list"
local merge = require "neutrino.run.merge"
local mistake = require "neutrino.sys.mistake"
local operations = require "neutrino.run.journal.operations"
local scripts = require "neutrino.script.scripts"
local secrets = require "neutrino.text.secrets"
local sections = require "neutrino.run.sections"

---@class nt.Run
---@field command string[]
---@field exit_status integer -1 if `neutrino` did not live to see the program end.
---@field complete boolean False if a process did not save all its results.
---@field device { kind: "cpu"|"gpu", name: string, [string]: any } With the attributes of the first device used.
---@field sample_blocks integer One block in this many was probed.
---@field stopped_after integer? The N of --stop-after, if that ended the program.
---@field refused { name: string, error: string, launches: integer }[] By process, kernel and error.
---@field chosen_refusals integer How many of those were to be probed.
---@field host_operators string[] PyTorch's operators that ran on the host.
---@field damage string? The first that was found in its records.
---@field is_unchecked boolean? Some of its records had no checksum yet.
---@field metrics table<string, number>
---@field partial_metrics table<string, number> Those taken out of `metrics`, because a map was full.
---@field folder string
---@field setup nt.Setup
---@field rows nt.Kernel[]
---@field rows_as_found nt.Kernel[] As the index numbers them.
---@field processes nt.Process[]
---@field device_list nt.Device[]
---@field index nt.Index
---@field objects table<integer, nt.Launch> Those in use, so that a launch is one table however it is reached.
---@field registry nt.Metrics
---@field sections nt.Section[]
---@field sources nt.Sources
---@field plot_names table<string, true>
---@field notices { message: string, fails_run: boolean }[]
---@field noticed table<string, true>
---@field warnings string[] The scripts' own, and the hook's remarks.
---@field checks { message: string, passed: boolean }[]
---@field checkers table<nt.Script, true> The scripts that made them.
local Run = {}
Run.__index = Run

local COLLECTIONS = "metrics partial_metrics rows rows_as_found processes device_list sections plot_names notices "
  .. "noticed warnings checks checkers refused"

--- What a script may use.
Run.FIELDS = "command exit_status complete device sample_blocks stopped_after host_operators metrics"
Run.METHODS = "kernels probed_kernels launches copies graphs ranges waits allocations devices describe_times "
  .. "engine_times launches_with_results metric table plot markdown finding rank_findings verdict source warn check"

---@param folder string
---@param setup nt.Setup
---@param exit_status integer
---@param forgets_results boolean? Leaves out what `result` callbacks returned inside the program.
---@return nt.Run
function Run.load(folder, setup, exit_status, forgets_results)
  -- By default, garbage may grow as large as all that is kept of the run.
  collectgarbage("setpause", 120)
  collectgarbage("setstepmul", 300)
  local run = setmetatable({ folder = folder, setup = setup, exit_status = exit_status, complete = true }, Run)
  run.command = secrets.mask(setup.command)
  run.sample_blocks, run.chosen_refusals = setup.sample_blocks or 1, 0
  run.device = { kind = setup.device.kind, name = setup.device.name, model = setup.device.model }
  run.registry = Metrics.new(setup.device.kind == "gpu" and "measured" or "modelled")
  for name in COLLECTIONS:gmatch "%S+" do
    run[name] = {} --[[@as any]]
  end
  run.index, run.objects = indexes.new(true), setmetatable({}, { __mode = "v" })
  merge(run, not forgets_results)
  return run
end

--- A run that was made earlier. Its records are checked, and what its `result` callbacks returned is left out.
---@param folder string
---@param setup nt.Setup
---@param exit_status integer
---@return nt.Run
function Run.load_saved(folder, setup, exit_status)
  local damage = checksums.damage(folder, checksums.RECORDS)
  local was_loaded, run = pcall(Run.load, folder, setup, exit_status, true)
  if not was_loaded then error(damage[1] or run, 0) end
  for _, message in ipairs(damage) do
    run:note_damage(message)
  end
  run.damage = damage[1] or run.damage
  run.is_unchecked = setup.has_checksums and not checksums.cover_records(folder)
  if run.is_unchecked then
    run:notice("some records had no checksum yet, because neutrino was killed or a process outlived it", false)
  end
  return run
end

---@param message string
function Run:note_damage(message)
  self:notice(message, true)
  self.complete, self.damage = false, self.damage or message
end

---@param message string
---@param fails_run boolean
function Run:notice(message, fails_run)
  if not self.noticed[message] then table.insert(self.notices, { message = message, fails_run = fails_run }) end
  self.noticed[message] = true
end

--- Where a launch is in its journal, and its row.
---@param position integer From 1 in the run: process by process, in the order made.
---@return nt.Process, integer number, nt.Kernel, integer following The position of that row's next launch, or 0.
function Run:locate(position)
  local entry = self.index.launches:get(position)
  local process = self.processes[entry.process]
  return process, position - process.launches_before, self.rows_as_found[entry.row], entry.next
end

--- Those of one process, for a reader that keeps none of them.
---@param process nt.Process
---@return fun(): nt.Launch?
function Run:launches_in(process)
  local number = 0
  return function()
    if number == process.launch_count then return nil end
    number = number + 1
    local _, _, kernel = self:locate(process.launches_before + number)
    return Launch.recorded(process, number, kernel)
  end
end

---@param only nt.Kernel?
---@param only_probed boolean
---@return fun(): nt.Launch?
function Run:each_launch(only, only_probed)
  local upcoming, count = only and only.first_entry or 1, self.index.launches.count
  if only_probed and only and only.probed == 0 then upcoming = 0 end
  return function()
    while upcoming ~= 0 and upcoming <= count do
      local position = upcoming
      local process, number, kernel, following = self:locate(position)
      upcoming = only and following or position + 1
      if not only_probed or kernel.probed > 0 and process:launch(number).probed ~= 0 then
        local launch = self.objects[position] or Launch.recorded(process, number, kernel)
        self.objects[position] = launch
        return launch
      end
    end
  end
end

---@return fun(): nt.Launch?
function Run:probed_launches() return self:each_launch(nil, true) end

--- A source file's path from where the program was started.
---@param path string
---@return string
function Run:relative(path) return fs.relative(path, self.setup.folder) end

--- In order of first launch.
---@return nt.Kernel[]|fun(): nt.Kernel
function Run:kernels() return list.of(self.rows) end

--- The kernels that have results: at least one of their launches was probed, and not lost.
---@return nt.Kernel[]|fun(): nt.Kernel
function Run:probed_kernels()
  local kernels = {}
  for _, kernel in ipairs(self.rows) do
    local counted = scripts.current and scripts.current.costly and kernel.fully_counted or kernel.probed - kernel.lost
    if counted > 0 then table.insert(kernels, kernel) end
  end
  return list.of(kernels)
end

--- Every launch, probed or not, or every one of a kernel; process by process, in the order made.
---@param kernel nt.Kernel?
---@return fun(): nt.Launch
function Run:launches(kernel)
  if kernel ~= nil and getmetatable(kernel) ~= Kernel then
    mistake.raise("run:launches takes a kernel or nothing, got %s", mistake.show(kernel))
  end
  return self:each_launch(kernel, false)
end

--- Those that were probed and not lost.
---@param kernel nt.Kernel?
---@return fun(): nt.Launch
function Run:launches_with_results(kernel)
  if kernel ~= nil and getmetatable(kernel) ~= Kernel then
    mistake.raise("run:launches_with_results takes a kernel or nothing, got %s", mistake.show(kernel))
  end
  local probed = self:each_launch(kernel, true)
  return function()
    for launch in probed do
      if launch.probed and not launch.lost then return launch end
    end ---@diagnostic disable-line: missing-return
  end
end

--- Every copy and memset; process by process, in the order in which they ended.
---@return fun(): nt.Copy
function Run:copies() return operations.copies(self.processes) end

--- The launches of graphs that could be timed only as a whole.
---@return fun(): nt.GraphLaunch
function Run:graphs() return operations.graphs(self.processes) end

--- Every NVTX range and mark; process by process, in the order in which they ended.
---@return fun(): nt.Range
function Run:ranges() return operations.ranges(self.processes) end

--- Every call in which the host waited for a context, a stream or an event.
---@return fun(): nt.Wait
function Run:waits() return operations.waits(self.processes) end

--- Every allocation; process by process, in the order made.
---@return fun(): nt.AllocationRow
function Run:allocations() return operations.allocations(self.processes) end

--- The devices that any process used.
---@return nt.Device[]|fun(): nt.Device
function Run:devices() return list.of(self.device_list) end

--- How long each device's engines were busy, how many operations had no times, and an iterator over the others.
---@param options nt.EngineChoice?
---@return nt.DeviceTimes[] devices, integer untimed, fun(): nt.EngineSpan? spans
function Run:engine_times(options) return engines(self, options) end

--- Where the run's times come from, in words that can follow "times are".
---@return string
function Run:describe_times()
  if self.device.kind == "cpu" then return "modelled " .. gpus.for_device(self.device) end
  return "measured on " .. self.device.name
end

--- Sets a metric of the whole run.
---@param name string
---@param value number
---@param options nt.MetricOptions?
function Run:metric(name, value, options)
  self.metrics[name] = self.registry:admit(name, value, mistake.options(options, "unit basis", "run:metric"))
end

--- If `condition` is false, `neutrino` shows the message and exits with 1. Returns the condition. A run that has
--- probes and a check also fails if a chosen launch could not be looked at, or if none was.
---@param condition any
---@param message string
---@return boolean
function Run:check(condition, message)
  mistake.need(message, "string", "a check's message")
  table.insert(self.checks, { message = message, passed = not not condition })
  if scripts.current then self.checkers[scripts.current] = true end
  return not not condition
end

--- Adds a warning to the report. It does not change the exit status.
---@param message string
function Run:warn(message)
  mistake.need(message, "string", "a warning")
  table.insert(self.warnings, message)
end

--- Shows rows, from an array or an iterator, in the terminal and in report.md.
---@param title string
---@param rows table[]|fun(): table?
---@param options { columns: string|(string|nt.Column)[]?, limit: integer?, kernel: nt.Kernel?, show: boolean? }?
function Run:table(title, rows, options) table.insert(self.sections, sections.table(title, rows, options)) end

--- Draws a plot into the run's plots/ folder. docs/lua-api.md has the options.
---@param title string
---@param data any
---@param options table?
function Run:plot(title, data, options) table.insert(self.sections, sections.plot(self, title, data, options)) end

--- Adds text to report.md and the terminal.
---@param text string
---@param options { kernel: nt.Kernel? }?
function Run:markdown(text, options) table.insert(self.sections, sections.markdown(text, options)) end

--- Says in plain words what a user should look at. It does not change the exit status.
---@param message string
---@param options { kernel: nt.Kernel?, site: nt.Site|integer|nil, file: string?, line: integer?, removes: any }?
function Run:finding(message, options) table.insert(self.sections, sections.finding(self, message, options)) end

--- Orders the findings so far that have `removes` by the time they would save, and drops those under 2% of `all_ns`.
---@param all_ns number
---@param saving fun(kernel: nt.Kernel, removes: any): number? In nanoseconds. Nil leaves a finding as it is.
function Run:rank_findings(all_ns, saving) self.sections = sections.rank_findings(self.sections, all_ns, saving) end

--- Sums a kernel up. Reports open with this, and the terminal then leaves most details to report.html.
---@param kernel nt.Kernel
---@param text string
---@param ns number? The time of all its launches without probes, by which reports then rank it.
function Run:verdict(kernel, text, ns) sections.verdict(kernel, text, ns) end -- luacheck: no unused args

--- Shows a kernel's source beside the metrics of its lines.
---@param kernel nt.Kernel
---@param options { metrics: string[]? }?
function Run:source(kernel, options) table.insert(self.sections, sections.source(kernel, options)) end

return Run
