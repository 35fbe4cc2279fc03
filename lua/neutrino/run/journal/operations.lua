--- Copies, ranges, calls and allocations, as plain rows. They are read from the journals each time that they are asked
--- for, process by process, and so cost no memory.
local core = require "neutrino.sys.core"
local ffi = require "ffi"

local C = core.C
local operations = {}

--- A call of the program's to the driver.
---@class nt.Call
---@field name string
---@field number integer From 1 in its process. A graph's nodes share that of its launch.
---@field thread integer
---@field start_ns integer
---@field end_ns integer

---@class nt.InProcess
---@field process integer From 1 in the run.
---@field host string
---@field pid integer
---@field rank integer?

---@class nt.Operation: nt.InProcess
---@field call nt.Call
---@field device integer The process's ordinal.
---@field gpu integer As in `run:devices()`.
---@field context integer
---@field stream integer
---@field graph integer?
---@field node integer?
---@field range string? The innermost NVTX range.
---@field start_ns integer? Nil if it was not timed.
---@field end_ns integer?
---@field untimed string? Why not.

---@class nt.Copy: nt.Operation
---@field kind "h2d"|"d2h"|"d2d"|"h2h"|"p2p"|"memset"|"unknown"
---@field bytes integer
---@field pageable boolean
---@field from string? The kind of memory: pageable, pinned, device, array, managed or unknown.
---@field to string
---@field from_device integer? Nil for the host's memory.
---@field to_device integer?
---@field count integer Of copies, in a batch.
---@field blocking boolean? The call was not an ...Async one.
---@field value integer? Of a memset.

---@class nt.GraphLaunch: nt.Operation
---@field reason string Why its nodes were not timed one by one.

---@class nt.Range: nt.InProcess
---@field name string
---@field kind "mark"|"push"|"start"
---@field domain string?
---@field thread integer
---@field end_thread integer
---@field depth integer
---@field category integer?
---@field color integer?
---@field unfinished boolean
---@field start_ns integer
---@field end_ns integer

---@class nt.Wait: nt.Call, nt.InProcess
---@field kind "context"|"stream"|"event"|"allocate"|"free"
---@field device integer?
---@field gpu integer?
---@field stream integer?

---@class nt.AllocationRow: nt.InProcess
---@field id integer Unique in the run.
---@field base integer
---@field bytes integer
---@field kind string
---@field name string? Of a module's variable.
---@field device integer? Nil for the host's memory.
---@field start_ns integer
---@field end_ns integer? Nil if it was never freed.

operations.MEMORY_KINDS = { [0] = "pageable", "pinned", "device", "array", "managed" }
local MEMORY_KINDS = operations.MEMORY_KINDS
--- An array is the device's memory.
local COPY_KINDS = { "h2d", "d2h", "h2d", "d2h", "d2d", "d2d", "d2d", "d2d", "h2h", "p2p" }
local RANGE_KINDS = { [0] = "mark", "push", "start" }
local PURPOSES = { [0] = "context", "stream", "event", "allocate", "free" }

---@param process nt.Process
---@param call any A `struct host_call`.
---@return nt.Call
function operations.call(process, call)
  return {
    name = process.texts[call.name] or "unknown",
    number = tonumber(call.number),
    thread = call.thread,
    start_ns = tonumber(call.start_ns),
    end_ns = tonumber(call.end_ns),
  }
end

--- Its start and end, or nothing. A damaged one that runs backwards took no time.
---@param span any A `struct device_span`.
---@return integer?, integer?
function operations.times(span)
  if span.timed == 0 then return nil, nil end
  local start_ns = tonumber(span.start_ns) --[[@as integer]]
  return start_ns, math.max(start_ns, tonumber(span.end_ns) --[[@as integer]])
end

---@param process nt.Process
---@param ordinal integer
---@return integer
function operations.gpu(process, ordinal)
  local device = process.devices[ordinal]
  return device and device.gpu or ordinal
end

---@param process nt.Process
---@param head any A `struct frame_operation`.
---@param kind string
---@return table
local function operation(process, head, kind)
  local place, start_ns, end_ns = head.place, operations.times(head.span)
  return {
    kind = kind,
    process = process.number,
    host = process.host,
    pid = process.pid,
    rank = process.rank,
    call = operations.call(process, head.call),
    device = place.device,
    gpu = operations.gpu(process, place.device),
    context = place.context,
    stream = place.stream,
    graph = place.graph ~= 0 and place.graph or nil,
    node = place.node ~= 0 and place.node or nil,
    range = process.texts[head.range],
    start_ns = start_ns,
    end_ns = end_ns,
    untimed = not start_ns and (process.texts[head.span.untimed] or "unknown") or nil,
  }
end

---@type table<integer, { head: any, size: integer, row: fun(process: nt.Process, head: any): table? }>
local READERS = {}

---@param type integer
---@param struct string
---@param row fun(process: nt.Process, head: any): table?
local function reader(type, struct, row)
  local head = ffi.new("struct " .. struct)
  READERS[type] = { head = head, size = ffi.sizeof(head) or 0, row = row }
end

reader(C.FRAME_COPY, "frame_copy", function(process, head)
  local copy = operation(process, head.operation, COPY_KINDS[head.kind] or "unknown")
  copy.bytes, copy.count, copy.blocking = tonumber(head.bytes), math.max(head.count, 1), head.blocking ~= 0
  copy.from = MEMORY_KINDS[head.from_kind] or "unknown"
  copy.to = MEMORY_KINDS[head.to_kind] or "unknown"
  copy.pageable = copy.from == "pageable" or copy.to == "pageable"
  copy.from_device = head.from_device >= 0 and head.from_device or nil
  copy.to_device = head.to_device >= 0 and head.to_device or nil
  return copy
end)

reader(C.FRAME_MEMSET, "frame_memset", function(process, head)
  local copy = operation(process, head.operation, "memset")
  copy.bytes, copy.count, copy.value, copy.pageable = tonumber(head.bytes), 1, head.value, false
  copy.to = MEMORY_KINDS[head.memory_kind] or "unknown"
  return copy
end)

reader(C.FRAME_GRAPH, "frame_graph", function(process, head)
  local graph = operation(process, head.operation, "graph")
  graph.reason = process.texts[head.reason] or "unknown"
  return graph
end)

reader(C.FRAME_RANGE, "frame_range", function(process, head)
  local start_ns = tonumber(head.start_ns) --[[@as integer]]
  return {
    name = process.texts[head.text] or "",
    kind = RANGE_KINDS[head.kind] or "start",
    process = process.number,
    host = process.host,
    pid = process.pid,
    rank = process.rank,
    domain = process.texts[head.domain],
    thread = head.thread,
    end_thread = head.end_thread ~= 0 and head.end_thread or head.thread,
    depth = head.depth,
    category = head.category ~= 0 and head.category or nil,
    color = head.color ~= 0 and head.color or nil,
    unfinished = head.unfinished ~= 0,
    start_ns = start_ns,
    end_ns = math.max(start_ns, tonumber(head.end_ns) --[[@as integer]]),
  }
end)

reader(C.FRAME_CALL, "frame_call", function(process, head)
  local call, place = operations.call(process, head.call), head.place ---@type any, any
  call.kind = PURPOSES[head.purpose] or "unknown"
  call.process = process.number
  call.host, call.pid, call.rank = process.host, process.pid, process.rank
  if place.context ~= 0 then
    call.device, call.gpu = place.device, operations.gpu(process, place.device)
  end
  call.stream = call.kind == "stream" and place.stream or nil
  return call
end)

---@param processes nt.Process[]
---@param ... integer Types of frames, of one file.
---@return fun(): any
local function rows_of(processes, ...)
  local wanted, name = {}, bit.band(..., C.FRAME_IN_RESULTS) ~= 0 and "results" or "launches"
  local holders = {}
  for _, type in ipairs { ... } do
    wanted[type] = READERS[type]
  end
  for _, process in ipairs(processes) do
    local count = 0
    for _, type in ipairs { ... } do
      count = count + (process.operation_counts[type] or 0)
    end
    if count > 0 then holders[#holders + 1] = process end
  end
  local position, cursor = 1, 0
  return function()
    while holders[position] do
      local file = holders[position].files[name]
      local type, offset, following = file:find(cursor, wanted)
      if type then
        local found = wanted[type]
        cursor = following
        file:head(offset, found.head, found.size)
        return found.row(holders[position], found.head)
      end
      position, cursor = position + 1, 0
    end
  end
end

---@param processes nt.Process[]
---@return fun(): nt.Copy?
function operations.copies(processes) return rows_of(processes, C.FRAME_COPY, C.FRAME_MEMSET) end

---@param processes nt.Process[]
---@return fun(): nt.GraphLaunch?
function operations.graphs(processes) return rows_of(processes, C.FRAME_GRAPH) end

---@param processes nt.Process[]
---@return fun(): nt.Range?
function operations.ranges(processes) return rows_of(processes, C.FRAME_RANGE) end

--- The calls that gave the device no work: waits, allocations and frees.
---@param processes nt.Process[]
---@return fun(): nt.Wait?
function operations.calls(processes) return rows_of(processes, C.FRAME_CALL) end

---@param processes nt.Process[]
---@return fun(): nt.Wait?
function operations.waits(processes)
  local calls = operations.calls(processes)
  return function()
    for call in calls do
      if call.kind == "context" or call.kind == "stream" or call.kind == "event" then return call end
    end
  end
end

---@param processes nt.Process[]
---@return fun(): nt.AllocationRow?
function operations.allocations(processes)
  local position, number = 1, 0
  return function()
    while processes[position] do
      local process = processes[position]
      number = math.max(number, process.allocations.first) + 1
      local event = number <= process.allocations.last and process.index.events:get(number)
      if not event then
        position, number = position + 1, 0
      elseif event.id == number and not event.was_unused then
        return {
          id = number,
          process = process.number,
          host = process.host,
          pid = process.pid,
          rank = process.rank,
          base = event.base,
          bytes = event.bytes,
          kind = MEMORY_KINDS[event.kind] or "unknown",
          device = event.device >= 0 and event.device or nil,
          start_ns = event.start_ns,
          end_ns = event.freed and event.end_ns or nil,
          name = process.texts[event.name],
        }
      end
    end
  end
end

return operations
