--- run:engine_times: how long each device ran kernels, uploads and downloads. The operations are read in several
--- passes and never kept, as a run may have millions.
local intervals = require "neutrino.script.intervals"
local mistake = require "neutrino.sys.mistake"

---@class nt.EngineChoice
---@field engines string[]? Those that count, of kernel, h2d and d2h.
---@field kernel string? Only kernels with this in their name or label count.
---@field least_gap (fun(window_ns: number): number)? Shorter idle gaps are not listed. By default none is.

---@class nt.EngineTimes
---@field gpu integer
---@field engine string
---@field count integer
---@field bytes integer? Of copies, as are the next two.
---@field pageable integer
---@field pageable_bytes integer
---@field sum_ns number
---@field busy_ns number
---@field window_ns number
---@field overlap number
---@field duty number

---@class nt.DeviceTimes
---@field gpu integer
---@field from number The window's start, as `to` is its end.
---@field to number
---@field window_ns number
---@field busy_ns number Summed over its engines.
---@field idle_ns number
---@field early_ns number How long uploads took before the window.
---@field gaps { from: number, length: number }[]
---@field kernels integer Timed launches, of which `probed` were.
---@field probed integer
---@field lanes table<string, nt.EngineTimes> By engine. Memsets and other copies are "other".

--- The part of an operation that lies in its device's window.
---@alias nt.EngineSpan { gpu: integer, engine: string, stream: integer, from: number, to: number }

local LANES = { h2d = 1, kernel = 2, d2h = 3, other = 4 }

--- Calls `visit` on each timed operation that was chosen, and returns how many others had no times.
---@param run nt.Run
---@param choice nt.EngineChoice
---@param visit fun(operation: any, engine: string)
---@return integer
local function each_operation(run, choice, visit)
  local untimed, text, matches, chosen = 0, choice.kernel or "", {}, { other = true }
  for _, engine in ipairs(choice.engines or { "kernel", "h2d", "d2h" }) do
    mistake.need_one_of(engine, "kernel h2d d2h", "an engine")
    chosen[engine] = true
  end
  local function offer(operation, engine)
    if not chosen[engine] then return end
    if operation.start_ns then return visit(operation, engine) end
    untimed = untimed + 1
  end
  for kernel in run:kernels() do
    matches[kernel] = (kernel.label .. "\n" .. kernel.name):find(text, 1, true) ~= nil
  end
  for launch in run:launches() do
    if matches[launch.kernel] then offer(launch, "kernel") end
  end
  for graph in run:graphs() do
    if text == "" then offer(graph, "kernel") end
  end
  for copy in run:copies() do
    offer(copy, LANES[copy.kind] and copy.kind or "other")
  end
  return untimed
end

--- Each device that did any of the work, with its window. With no kernel to open it, that is the window of the copies.
---@param run nt.Run
---@param choice nt.EngineChoice
---@return table<integer, nt.DeviceTimes> by_gpu, integer untimed
local function find_windows(run, choice)
  local by_gpu, firsts, lasts = {}, {}, {}
  local untimed = each_operation(run, choice, function(operation, engine)
    local gpu = operation.gpu
    if engine == "other" then return end
    if not by_gpu[gpu] then
      by_gpu[gpu], firsts[gpu], lasts[gpu] = { gpu = gpu, kernels = 0, probed = 0, early_ns = 0, lanes = {} }, {}, {}
    end
    firsts[gpu][engine] = math.min(firsts[gpu][engine] or math.huge, operation.start_ns)
    lasts[gpu][engine] = math.max(lasts[gpu][engine] or -math.huge, operation.end_ns)
    if engine ~= "kernel" then return end
    by_gpu[gpu].kernels = by_gpu[gpu].kernels + 1
    if operation.probed then by_gpu[gpu].probed = by_gpu[gpu].probed + 1 end
  end)
  for gpu, device in pairs(by_gpu) do
    local first, last = firsts[gpu], lasts[gpu]
    device.from = first.kernel or math.min(first.h2d or math.huge, first.d2h or math.huge)
    device.to = math.max(last.kernel or last.h2d or -math.huge, last.d2h or -math.huge)
    device.window_ns = device.to - device.from
    for engine in pairs(LANES) do
      local lane = { gpu = gpu, engine = engine, count = 0, sum_ns = 0, pageable = 0, pageable_bytes = 0 }
      lane.window_ns, lane.bytes = device.window_ns, engine ~= "kernel" and 0 or nil
      device.lanes[engine] = lane
    end
  end
  return by_gpu, untimed
end

--- Calls `visit` on each operation of those devices, with the part of it that lies in the window if there is one.
---@param run nt.Run
---@param choice nt.EngineChoice
---@param by_gpu table<integer, nt.DeviceTimes>
---@param visit fun(device: nt.DeviceTimes, engine: string, operation: any, from: number?, to: number)
local function each_part(run, choice, by_gpu, visit)
  each_operation(run, choice, function(operation, engine)
    local device = by_gpu[operation.gpu]
    if not device then return end
    local from, to = math.max(operation.start_ns, device.from), math.min(operation.end_ns, device.to)
    local is_inside = from < to or from == to and operation.start_ns == operation.end_ns
    visit(device, engine, operation, is_inside and from or nil, to)
  end)
end

---@param lane nt.EngineTimes
---@param operation any
---@param ns number
local function count(lane, operation, ns)
  lane.count, lane.sum_ns = lane.count + 1, lane.sum_ns + ns
  if not lane.bytes then return end
  lane.bytes = lane.bytes + operation.bytes
  if operation.pageable then
    lane.pageable, lane.pageable_bytes = lane.pageable + 1, lane.pageable_bytes + operation.bytes
  end
end

---@param device nt.DeviceTimes
---@param times nt.BusyTimes
local function settle(device, times)
  device.gaps, device.idle_ns, device.busy_ns = times.gaps, times.idle, 0
  for engine, lane in pairs(device.lanes) do
    lane.busy_ns = times.busy[LANES[engine]]
    lane.overlap = lane.busy_ns > 0 and lane.sum_ns / lane.busy_ns or 0
    lane.duty = device.window_ns > 0 and lane.busy_ns / device.window_ns or 0
    device.busy_ns = device.busy_ns + lane.busy_ns
  end
end

---@param run nt.Run
---@param options any
---@return nt.DeviceTimes[], integer, fun(): nt.EngineSpan?
return function(run, options)
  local choice = mistake.options(options, "engines kernel least_gap", "run:engine_times")
  mistake.need(choice.engines or {}, "table", "the engines of run:engine_times")
  mistake.need(choice.kernel or "", "string", "the kernel of run:engine_times")
  if choice.least_gap ~= nil then mistake.need(choice.least_gap, "function", "the least_gap of run:engine_times") end
  local devices, meters, by_gpu, untimed = {}, {}, find_windows(run, choice)
  for _, device in pairs(by_gpu) do
    local least_gap = choice.least_gap and choice.least_gap(device.window_ns) or math.huge
    local add, finish = intervals.busy_meter(4, { from = device.from, to = device.to, least_gap = least_gap })
    meters[device] = { add = add, finish = finish }
    table.insert(devices, device)
  end
  table.sort(devices, function(a, b) return a.gpu < b.gpu end)
  each_part(run, choice, by_gpu, function(device, engine, operation, from, to)
    local early_ns = math.min(operation.end_ns, device.from) - operation.start_ns
    if engine == "h2d" then device.early_ns = device.early_ns + math.max(early_ns, 0) end
    if not from then return end
    count(device.lanes[engine], operation, to - from)
    meters[device].add(LANES[engine], from, to)
  end)
  for _, device in ipairs(devices) do
    settle(device, meters[device].finish())
  end
  local function offer(device, engine, operation, from, to)
    if from then
      coroutine.yield { gpu = device.gpu, engine = engine, stream = operation.stream, from = from, to = to }
    end
  end
  return devices, untimed, coroutine.wrap(function() each_part(run, choice, by_gpu, offer) end)
end
