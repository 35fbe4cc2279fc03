--- A run as a Perfetto trace. Each process has its threads' calls and ranges, and for each device its engines, its
--- streams and, where block_sched ran, its SMs.
local Trace = require "neutrino.export.trace"
local maps = require "neutrino.script.maps"
local operations = require "neutrino.run.journal.operations"
local progress = require "neutrino.text.progress"
local read = require "neutrino.script.map_reader"
local scripts = require "neutrino.script.scripts"
local write_file = require "neutrino.export.output"

local ENGINES = {
  kernel = { name = "Kernel engine", rank = 1 },
  h2d = { name = "H2D engine", rank = 2 },
  d2h = { name = "D2H engine", rank = 3 },
  other = { name = "Other copies and memsets", rank = 4 },
}
local STREAMS_RANK, SMS_RANK = 10, 2 ^ 30
--- A graph's nodes share one call, and come close together.
local CALLS_REMEMBERED = 4096

--- Writes one process.
---@class nt.PerfettoWriter
---@field trace nt.Trace
---@field run nt.Run
---@field process nt.Process
---@field is_modelled boolean
---@field pid integer
---@field root integer
---@field counters nt.Map[]
---@field blocks nt.Map?
---@field means table<string, nt.TraceArguments> By label.
---@field threads table<integer, { track: integer, calls: nt.Track, stacks: table<string, integer> }>
---@field devices table<integer, { track: integer, streams: table, sms: table, sm_group: integer? }>
---@field started table<string, nt.Track> For ranges that need not nest, by domain.
---@field recent_calls table<integer, integer>
local Writer = {}
Writer.__index = Writer

---@param id integer
function Writer:thread(id)
  if not self.threads[id] then
    local track = self.trace:thread(self.pid, id, self.process.threads[id] or "thread")
    self.threads[id] = { track = track, calls = Trace.track(track, "CUDA calls", 1), stacks = {} }
  end
  return self.threads[id]
end

---@param ordinal integer
function Writer:device(ordinal)
  if not self.devices[ordinal] then
    local described = self.process.devices[ordinal]
    local name = ("Device %d%s: %s"):format(
      ordinal,
      self.is_modelled and " (modelled)" or "",
      described and described.name or "unknown"
    )
    self.devices[ordinal] = { track = self.trace:group(self.root, name, ordinal), streams = {}, sms = {} }
  end
  return self.devices[ordinal]
end

--- Gives the flow that leads from the call to its first operation, the first time that it is met.
---@param call nt.Call
---@return integer? flow
function Writer:call(call)
  local slot = call.number % CALLS_REMEMBERED
  if self.recent_calls[slot] == call.number then return nil end
  self.recent_calls[slot] = call.number
  if slot == 0 then progress.step("exporting: call %d", call.number) end
  -- A modelled clock does not keep pace with the host's, so arrows could point backwards.
  local flow = not self.is_modelled and self.process.number * 2 ^ 36 + call.number % 2 ^ 36 or nil
  local end_ns = math.max(call.start_ns, call.end_ns)
  local lane = self.trace:lane(self:thread(call.thread).calls, call.start_ns, end_ns)
  self.trace:slice(lane, call.name, call.start_ns, end_ns, nil, flow)
  return flow
end

--- Draws it on its stream and on its engine.
---@param operation nt.Operation|nt.Launch
---@param engine string
---@param name string
---@param arguments nt.TraceArguments
function Writer:operation(operation, engine, name, arguments)
  local trace, flow, start_ns, end_ns = self.trace, self:call(operation.call), operation.start_ns, operation.end_ns
  if not start_ns or not end_ns then return end
  local device, number = self:device(operation.device), operation.stream
  local stream = device.streams[number]
  if not stream then
    local title = number == 0 and "Default stream" or "Stream " .. number
    stream = { own = Trace.track(device.track, title, STREAMS_RANK + number) }
    device.streams[number] = stream
  end
  -- Streams run far ahead of each other, so each has its own lanes on an engine.
  stream[engine] = stream[engine] or Trace.track(device.track, ENGINES[engine].name, ENGINES[engine].rank)
  trace:slice(trace:lane(stream.own, start_ns, end_ns), name, start_ns, end_ns, arguments, flow)
  trace:slice(
    trace:lane(stream[engine], start_ns, end_ns),
    name,
    start_ns,
    end_ns,
    operation.probed and arguments or nil
  )
end

---@param arguments nt.TraceArguments
---@param name string
---@param value any
local function add(arguments, name, value)
  arguments[arguments.count + 1] = name
  arguments[arguments.count + 2] = value
  arguments.count = arguments.count + 2
end

--- The kernel's metrics, and this launch's own sums of each counter.
---@param arguments nt.TraceArguments
---@param launch nt.Launch
function Writer:add_metrics(arguments, launch)
  local means = self.means[launch.kernel.label] or { count = 0 }
  for index = 1, means.count, 2 do
    add(arguments, means[index], means[index + 1])
  end
  for _, counter in ipairs(self.counters) do
    -- A sum too large for a number is left out, and does not stop the export.
    local summed, total = pcall(read.total, counter, launch)
    if summed then
      for _, field in ipairs(counter.fields) do
        local name = ("%s.%s.%s"):format(scripts.reporter_of(maps.owners[counter]), counter.name, field.name)
        add(arguments, name, tonumber(total[field.name]))
      end
    end
  end
end

---@param launch nt.Launch
function Writer:add_blocks(launch)
  local device, trace = self:device(launch.device), self.trace
  for records, count in read.batches(self.blocks, launch) do
    for index = 0, count - 1 do
      local block = records[index]
      local sm, start_ns, end_ns = tonumber(block.sm) or 0, tonumber(block.start_ns) or 0, tonumber(block.end_ns) or 0
      device.sm_group = device.sm_group or trace:group(device.track, "Blocks on SMs", SMS_RANK)
      device.sms[sm] = device.sms[sm] or Trace.track(device.sm_group, "SM " .. sm, sm)
      local has_ended = end_ns >= start_ns and end_ns ~= 0
      local lane = trace:lane(device.sms[sm], start_ns, has_ended and end_ns or start_ns)
      trace:slice(lane, launch.kernel.label, start_ns, has_ended and end_ns or nil, { count = 2, "block", block.block })
    end
  end
end

---@param sizes nt.Dim3
---@return string
local function spelled(sizes) return ("%d x %d x %d"):format(sizes[1], sizes[2], sizes[3]) end

---@param launch nt.Launch
function Writer:launch(launch)
  local arguments = { count = 4, "grid", spelled(launch.grid), "block", spelled(launch.block) }
  add(arguments, "nth", launch.nth)
  add(arguments, "probed", launch.probed)
  add(arguments, "shared", launch.shared > 0 and launch.shared or nil)
  add(arguments, "graph", launch.graph)
  add(arguments, "range", launch.range)
  if launch.probed and not launch.lost then
    self:add_metrics(arguments, launch)
    if self.blocks then self:add_blocks(launch) end
  end
  self:operation(launch, "kernel", launch.kernel.label, arguments)
end

local COPY_NAMES = setmetatable({ memset = "memset" }, { __index = function(_, kind) return "copy " .. kind end })

---@param copy nt.Copy
function Writer:copy(copy)
  local arguments = { count = 6, "bytes", copy.bytes, "from", copy.from, "to", copy.to }
  add(arguments, "value", copy.value)
  add(arguments, "graph", copy.graph)
  add(arguments, "range", copy.range)
  self:operation(copy, ENGINES[copy.kind] and copy.kind or "other", COPY_NAMES[copy.kind], arguments)
end

---@param range nt.Range
function Writer:range(range)
  local trace, title = self.trace, range.domain and "NVTX: " .. range.domain or "NVTX"
  local arguments = { count = 4, "category", range.category, "unfinished", range.unfinished or nil }
  local lane
  if range.kind == "start" then
    self.started[title] = self.started[title] or Trace.track(self.root, title, 0)
    lane = trace:lane(self.started[title], range.start_ns, range.end_ns)
  else
    local thread = self:thread(range.thread)
    thread.stacks[title] = thread.stacks[title] or trace:group(thread.track, title, 0)
    lane = thread.stacks[title]
  end
  trace:slice(lane, range.name, range.start_ns, range.kind ~= "mark" and range.end_ns or nil, arguments)
end

--- Launches, copies and waits are each nearly in order, and taking them in turn by their calls keeps lanes few.
function Writer:add_all()
  local alone = { self.process }
  local launches, copies, calls = self.run:launches_in(self.process), operations.copies(alone), operations.calls(alone)
  local launch, copy, call = launches(), copies(), calls()
  while launch or copy or call do
    local of_launch, of_copy = launch and launch.call.number or math.huge, copy and copy.call.number or math.huge
    if call and call.number < math.min(of_launch, of_copy) then
      self:call(call)
      call = calls()
    elseif copy and of_copy < of_launch then
      self:copy(copy)
      copy = copies()
    else
      self:launch(launch --[[@as nt.Launch]])
      launch = launches()
    end
  end
  for graph in operations.graphs(alone) do
    self:operation(graph, "kernel", ("graph %d"):format(graph.graph or 0), { count = 2, "timed whole", graph.reason })
  end
  for range in operations.ranges(alone) do
    self:range(range)
  end
end

--- Each launch shows its kernel's metrics. If several launches were probed, the names say that they cover them all.
---@param summary table?
---@return table<string, nt.TraceArguments>
local function metrics_by_label(summary)
  local by_label = {}
  for _, kernel in ipairs(summary and summary.kernels or {}) do
    local names, arguments = {}, { count = 0 }
    for name in pairs(kernel.metrics) do
      names[#names + 1] = name
    end
    table.sort(names)
    for _, name in ipairs(names) do
      add(arguments, kernel.probed > 1 and name .. " (all probed launches)" or name, kernel.metrics[name])
    end
    by_label[kernel.label] = arguments
  end
  return by_label
end

---@param recorded nt.Map[]
---@return nt.Map[] counters, nt.Map? blocks
local function maps_to_show(recorded)
  local counters, blocks = {}, nil
  for _, map in ipairs(recorded) do
    local fields = map.fields_by_name
    if map.kind == "counter" then table.insert(counters, map) end
    if map.per == "block" and map.kind == "array" and fields.sm and fields.start_ns and fields.end_ns then
      blocks = blocks or map
    end
  end
  return counters, blocks
end

---@param run nt.Run
---@param path string
---@param name string For messages.
---@param summary table? Has the metrics.
return function(run, path, name, summary)
  local counters, blocks = maps_to_show(maps.recorded(run.setup))
  local means, taken = metrics_by_label(summary), {}
  write_file(path, name, function(output)
    local trace = Trace.new(output)
    for _, process in ipairs(run.processes) do
      -- Two hosts may each have a process of one id.
      local pid = taken[process.pid] and 2 ^ 22 + process.number or process.pid
      taken[pid] = true
      local title = ("%s on %s%s"):format(
        run.command[1],
        process.host,
        process.rank and ", rank " .. process.rank or ""
      )
      local writer = { trace = trace, run = run, process = process, pid = pid, root = trace:process(pid, title) }
      writer.counters, writer.blocks, writer.means = counters, blocks, means
      writer.is_modelled = run.registry.time_basis == "modelled"
      writer.threads, writer.devices, writer.started, writer.recent_calls = {}, {}, {}, {}
      setmetatable(writer, Writer):add_all()
    end
  end)
end
