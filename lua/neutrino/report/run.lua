--- A finished run, merged over its processes, as `report` callbacks see it.
local Kernel = require "neutrino.report.kernel"
local Launch = require "neutrino.journal.launch"
local Metrics = require "neutrino.report.metrics"
local Process = require "neutrino.journal.process"
local fs = require "neutrino.fs"
local list = require "neutrino.list"
local mistake = require "neutrino.mistake"
local scripts = require "neutrino.scripts"
local sections = require "neutrino.report.sections"

---@class nt.Run
---@field command string[]
---@field exit_status integer
---@field complete boolean False if a process died before it had saved its results.
---@field device { kind: "cpu"|"gpu", name: string, arch: string?, multiprocessors: integer? }
---@field metrics table<string, number>
---@field folder string
---@field setup nt.Setup
---@field rows nt.Kernel[]
---@field members { process: nt.Process, numbers: integer[]? }[]
---@field row_of table<nt.Process, nt.Kernel[]> By launch.
---@field objects table<nt.Process, table<integer, nt.Launch>>
---@field registry nt.Metrics
---@field sections nt.Section[]
---@field sources nt.Sources
---@field plot_names table<string, true>
---@field notices { message: string, fails_run: boolean }[]
---@field warnings string[] The scripts' own.
---@field checks { message: string, passed: boolean }[]
local Run = {}
Run.__index = Run

local NOT_CHOSEN = "-k, --exclude, --launch, --range or a launch callback left it out"

---@param kernel nt.Kernel
---@param process nt.Process
---@param number integer
local function count_launch(kernel, process, number)
  local frame, result = process:launch(number), process:result(number)
  local members = kernel.members
  if #members == 0 or members[#members].process ~= process then
    members[#members + 1] = { process = process, numbers = {} }
  end
  table.insert(members[#members].numbers, number)
  kernel.launches, kernel.chosen, kernel.probed =
    kernel.launches + 1, kernel.chosen + frame.chosen, kernel.probed + frame.probed
  kernel.unprobed_reason = kernel.unprobed_reason or process.texts[frame.reason]
  if result and result.timed ~= 0 then
    local total = frame.probed ~= 0 and "probed_time_ns" or "time_ns"
    kernel[total] = kernel[total] + tonumber(result.end_ns - result.start_ns)
  else
    kernel.untimed = kernel.untimed + 1
  end
  kernel.in_graphs = kernel.in_graphs + frame.in_graph
  if frame.probed == 0 then return end
  kernel.dropped = kernel.dropped + process:dropped(number)
  if result and result.lost == 0 then
    kernel.unknown_tensor_copies = kernel.unknown_tensor_copies + tonumber(result.unknown_tensor_copies)
  else
    kernel.lost = kernel.lost + 1
    kernel.lost_reason = kernel.lost_reason
      or result and process.texts[result.lost]
      or "the process died before they were saved; --sync saves those that it has waited for"
  end
end

---@param process nt.Process
---@param rows_by_key table<string, nt.Kernel>
function Run:add_launches(process, rows_by_key)
  self.row_of[process], self.objects[process] = {}, setmetatable({}, { __mode = "v" })
  for number = 1, process.launch_count do
    local frame = process:launch(number)
    local code = process.code[frame.kernel]
    local label = process.texts[frame.label] or code.name
    local kernel = rows_by_key[code.id .. label] or Kernel.new(code, label, self)
    if not kernel.first_launch then
      rows_by_key[code.id .. label], self.rows[#self.rows + 1], kernel.blocks_per_sm =
        kernel, kernel, frame.blocks_per_sm
      kernel.first_launch = {
        issued_ns = math.huge,
        range = process.texts[frame.range],
        order = #self.rows,
        block = { frame.block[0], frame.block[1], frame.block[2] },
      }
    end
    kernel.first_launch.issued_ns = math.min(kernel.first_launch.issued_ns, tonumber(frame.issued_ns))
    self.row_of[process][number] = kernel
    count_launch(kernel, process, number)
  end
end

---@param message string
---@param fails_run boolean
function Run:notice(message, fails_run)
  for _, notice in ipairs(self.notices) do
    if notice.message == message then return end
  end
  table.insert(self.notices, { message = message, fails_run = fails_run })
end

---@param path string
---@param known_code table<string, nt.KernelCode>
---@return nt.Process
function Run:read_process(path, known_code)
  local process = Process.open(path, known_code)
  for _, extension in ipairs { "launches", "results" } do
    local ok, problem = pcall(process.catch_up, process, extension)
    if not ok then self:notice(tostring(problem), true) end
  end
  process:close()
  local messages = {}
  for message in pairs(process.notices) do
    messages[#messages + 1] = message
  end
  table.sort(messages)
  for _, message in ipairs(messages) do
    self:notice(message, process.notices[message])
  end
  local _, device = next(process.devices)
  if device and not self.device.arch then
    self.device.name, self.device.arch, self.device.multiprocessors =
      device.name, "sm_" .. device.sm, device.multiprocessors
  end
  self.complete = self.complete and (process.ended or process.launch_count == 0)
  return process
end

--- Different code that shares a label gets the start of its id as a suffix, which is the same in every run.
---@param rows nt.Kernel[]
local function make_labels_unique(rows)
  for digits = 6, math.huge, 6 do
    local users, clash = {}, false
    for _, kernel in ipairs(rows) do
      users[kernel.label] = (users[kernel.label] or 0) + 1
    end
    for _, kernel in ipairs(rows) do
      if users[kernel.label] > 1 then
        kernel.label, clash = kernel.label .. "#" .. kernel.id:sub(1, digits), true
      end
    end
    if not clash then return end
  end
end

---@param folder string
---@param setup nt.Setup
---@param exit_status integer
---@return nt.Run
function Run.load(folder, setup, exit_status)
  local run = setmetatable(
    { folder = folder, setup = setup, command = setup.command, exit_status = exit_status, complete = true },
    Run
  )
  run.device = { kind = setup.device.kind, name = setup.device.name }
  run.registry = Metrics.new(setup.device.kind == "gpu" and "measured" or "modelled")
  for name in ("metrics rows members row_of objects sections plot_names notices warnings checks"):gmatch "%S+" do
    run[name] = {}
  end
  local known_code, rows_by_key = {}, {}
  for _, path in ipairs(fs.list(folder .. "/raw", "*.launches")) do
    local process = run:read_process(path:match "^(.*)%.launches$", known_code)
    table.insert(run.members, { process = process })
    run:add_launches(process, rows_by_key)
  end
  table.sort(run.rows, function(a, b)
    a, b = a.first_launch, b.first_launch
    return a.issued_ns < b.issued_ns or a.issued_ns == b.issued_ns and a.order < b.order
  end)
  make_labels_unique(run.rows)
  for _, kernel in ipairs(run.rows) do
    if kernel.chosen == 0 and #scripts.probes > 0 then kernel.unprobed_reason = NOT_CHOSEN end
  end
  return run
end

---@param members { process: nt.Process, numbers: integer[]? }[]
---@param only_probed boolean
---@return fun(): nt.Launch?
function Run:each_launch(members, only_probed)
  local member, position = 1, 0
  return function()
    while members[member] do
      local process, numbers = members[member].process, members[member].numbers
      position = position + 1
      local number = numbers and numbers[position] or not numbers and position <= process.launch_count and position
      if not number then
        member, position = member + 1, 0
      elseif not only_probed or process:launch(number).probed ~= 0 then
        local launch = self.objects[process][number] or Launch.recorded(process, number, self.row_of[process][number])
        self.objects[process][number] = launch
        return launch
      end
    end
  end
end

---@return fun(): nt.Launch?
function Run:probed_launches() return self:each_launch(self.members, true) end

--- A source file's path from where the program was started.
---@param path string
---@return string
function Run:relative(path) return fs.relative(path, self.setup.folder) end

--- In order of first launch.
---@return nt.Kernel[]|fun(): nt.Kernel
function Run:kernels() return list.of(self.rows) end

--- Every launch, probed or not, or every one of a kernel; process by process, in the order made.
---@param kernel nt.Kernel?
---@return fun(): nt.Launch
function Run:launches(kernel)
  if kernel ~= nil and getmetatable(kernel) ~= Kernel then
    mistake.raise("run:launches takes a kernel or nothing, got %s", mistake.show(kernel))
  end
  return self:each_launch(kernel and kernel.members or self.members, false)
end

--- Sets a metric of the whole run.
---@param name string
---@param value number
---@param options nt.MetricOptions?
function Run:metric(name, value, options)
  self.metrics[name] = self.registry:admit(name, value, mistake.options(options, "unit basis", "run:metric"))
end

--- If `condition` is false, `neutrino` shows the message and exits with 1. Returns the condition.
---@param condition any
---@param message string
---@return boolean
function Run:check(condition, message)
  mistake.need(message, "string", "a check's message")
  table.insert(self.checks, { message = message, passed = not not condition })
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
---@param options { columns: (string|nt.Column)[]?, limit: integer?, kernel: nt.Kernel?, show: boolean? }?
function Run:table(title, rows, options) table.insert(self.sections, sections.table(title, rows, options)) end

--- Draws a plot into the run's plots/ folder. docs/plots.md has the options.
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
---@param options { kernel: nt.Kernel?, site: nt.Site|integer|nil, file: string?, line: integer? }?
function Run:finding(message, options) table.insert(self.sections, sections.finding(self, message, options)) end

--- Shows a kernel's source beside the metrics of its lines.
---@param kernel nt.Kernel
---@param options { metrics: string[]? }?
function Run:source(kernel, options) table.insert(self.sections, sections.source(kernel, options)) end

return Run
