--- A run as Nsight Systems exports its own to SQLite, so that `nsys stats` and people's queries read it.
local core = require "neutrino.sys.core"
local escape = require "neutrino.text.escape"
local ffi = require "ffi"
local operations = require "neutrino.run.journal.operations"
local progress = require "neutrino.text.progress"
local schema = require "neutrino.export.nsys_schema"
local sqlite = require "neutrino.export.sqlite"

--- Nsight Systems calls the legacy default stream 7, and its reports take 0 for none.
local FIRST_STREAM = 7
local DRIVER_API, REGULAR, COOPERATIVE, DOMAIN_CREATED = 1, 1, 2, 75
local RANGE_TYPES = { mark = 34, push = 59, start = 60 }
local MEMORY_KINDS = { unknown = 7 }
for number, name in pairs(operations.MEMORY_KINDS) do
  MEMORY_KINDS[name] = number
end
local COPY_KINDS = { unknown = 0, h2d = 1, d2h = 2, d2d = 8, h2h = 9, p2p = 10 }
--- By whether the source and the destination are arrays.
local ARRAY_COPY_KINDS = { h2d = { to = 3 }, d2h = { from = 4 }, d2d = { both = 5, from = 6, to = 7 } }

--- What is written for the whole run, and then the process in hand.
---@class nt.NsysWriter
---@field add table<string, fun(row: any[])> By table.
---@field strings table<string, integer>
---@field string_count integer
---@field hosts table<string, integer>
---@field host_count integer
---@field correlations integer The largest so far.
---@field process nt.Process
---@field global_pid any
---@field earlier_correlations integer
---@field threads table<integer, any> Their global ids.
local Writer = {}
Writer.__index = Writer

---@param text string
---@return integer
function Writer:string(text)
  if not self.strings[text] then
    self.string_count = self.string_count + 1
    self.strings[text] = self.string_count
    self.add.StringIds { self.string_count, text }
  end
  return self.strings[text]
end

--- The bits above a process id tell hosts apart.
---@param host string
---@return integer
function Writer:machine(host)
  if not self.hosts[host] then
    self.host_count = self.host_count + 1
    self.hosts[host] = self.host_count
  end
  return self.hosts[host]
end

---@param id integer
---@return any
function Writer:thread(id)
  if not self.threads[id] then
    self.threads[id] = self.global_pid + id % 2 ^ 24
    self.add.ThreadNames { self:string(self.process.threads[id] or ("thread " .. id)), nil, self.threads[id] }
  end
  return self.threads[id]
end

--- Gives its correlation id. The nodes of a graph's launch share one call, of which the table keeps one row.
---@param call nt.Call
---@return integer
function Writer:call(call)
  local correlation = self.earlier_correlations + call.number
  self.correlations = math.max(self.correlations, correlation)
  local thread, name = self:thread(call.thread), self:string(call.name)
  self.add.CUPTI_ACTIVITY_KIND_RUNTIME { call.start_ns, call.end_ns, DRIVER_API, thread, correlation, name, 0 }
  return correlation
end

--- Begins a row with what every operation on a device has. Nil if it was not timed.
---@param operation nt.Operation|nt.Launch
---@return any[]?
function Writer:operation(operation)
  local correlation, start_ns = self:call(operation.call), operation.start_ns
  if correlation % 4096 == 0 then progress.step("exporting: call %d", correlation) end
  local stream = FIRST_STREAM + operation.stream
  return start_ns
    and { start_ns, operation.end_ns, operation.gpu, operation.context, nil, stream, correlation, self.global_pid }
end

---@param operation nt.Operation|nt.Launch
---@return any
local function node_id(operation)
  return operation.node and ffi.new("int64_t", operation.graph or 0) * 2 ^ 32 + operation.node
end

---@param launch nt.Launch
function Writer:launch(launch)
  local row, kernel = self:operation(launch), launch.kernel
  if not row then return end
  local label, grid, block, cluster = self:string(kernel.label), launch.grid, launch.block, launch.cluster or {}
  row[9], row[10], row[11] = label, label, self:string(kernel.symbol)
  row[12], row[13], row[14] = launch.cooperative and COOPERATIVE or REGULAR, nil, kernel.registers
  row[15], row[16], row[17], row[18], row[19], row[20] = grid[1], grid[2], grid[3], block[1], block[2], block[3]
  row[21], row[22], row[23], row[24] = kernel.shared_bytes, launch.shared, kernel.code.local_bytes, 0
  row[25], row[26], row[27], row[28], row[29] = launch.number, nil, node_id(launch), nil, launch.graph
  row[30], row[31], row[32] = cluster[1], cluster[2], cluster[3]
  self.add.CUPTI_ACTIVITY_KIND_KERNEL(row)
end

---@param copy nt.Copy
---@return integer
local function copy_kind(copy)
  local from, to = copy.from == "array", copy.to == "array"
  local kinds, kind = ARRAY_COPY_KINDS[copy.kind] or {}, nil
  if from and to then
    kind = kinds.both
  elseif from then
    kind = kinds.from
  elseif to then
    kind = kinds.to
  end
  return kind or COPY_KINDS[copy.kind]
end

---@param copy nt.Copy
function Writer:copy(copy)
  local row = self:operation(copy)
  if not row then return end
  if copy.kind == "memset" then
    row[9], row[10], row[11], row[12] = copy.value, copy.bytes, node_id(copy), MEMORY_KINDS[copy.to]
    return self.add.CUPTI_ACTIVITY_KIND_MEMSET(row)
  end
  row[9], row[10], row[12], row[13] = copy.bytes, copy_kind(copy), MEMORY_KINDS[copy.from], MEMORY_KINDS[copy.to]
  if copy.kind == "p2p" then
    row[14] = copy.from_device and operations.gpu(self.process, copy.from_device)
    row[16] = copy.to_device and operations.gpu(self.process, copy.to_device)
  end
  row[19], row[21] = node_id(copy), copy.count
  self.add.CUPTI_ACTIVITY_KIND_MEMCPY(row)
end

function Writer:ranges()
  local domains, domain_count, range_count = {}, 0, 0
  for range in operations.ranges { self.process } do
    local thread, domain = self:thread(range.thread), range.domain
    if domain and not domains[domain] then
      domain_count = domain_count + 1
      domains[domain] = domain_count
      self.add.NVTX_EVENTS { range.start_ns, nil, DOMAIN_CREATED, nil, nil, nil, domain, thread, nil, nil, domain_count }
    end
    local is_started = range.kind == "start"
    range_count = range_count + (is_started and 1 or 0)
    self.add.NVTX_EVENTS {
      range.start_ns,
      range.kind ~= "mark" and range.end_ns or nil,
      RANGE_TYPES[range.kind],
      is_started and range_count or nil,
      range.category,
      range.color,
      range.name,
      thread,
      is_started and self:thread(range.end_thread) or nil,
      nil,
      domains[domain] or 0,
    }
  end
end

---@param run nt.Run
---@param process nt.Process
function Writer:add_process(run, process)
  self.process, self.threads, self.earlier_correlations = process, {}, self.correlations
  self.global_pid = (ffi.new("int64_t", self:machine(process.host)) * 2 ^ 24 + process.pid % 2 ^ 24) * 2 ^ 24
  self.add.PROCESSES { self.global_pid, process.pid, run.command[1] }
  for ordinal, device in pairs(process.devices) do
    self.add.TARGET_INFO_CUDA_DEVICE { device.gpu, ordinal, process.pid, device.uuid, device.multiprocessors }
  end
  for launch in run:launches_in(process) do
    self:launch(launch)
  end
  for copy in operations.copies { process } do
    self:copy(copy)
  end
  for graph in operations.graphs { process } do
    local row = self:operation(graph)
    if row then
      row[9], row[10] = graph.graph or 0, graph.graph or 0
      self.add.CUPTI_ACTIVITY_KIND_GRAPH_TRACE(row)
    end
  end
  for call in operations.calls { process } do
    self:call(call)
  end
  self:ranges()
end

---@param run nt.Run
---@param path string
---@param name string For messages.
return function(run, path, name)
  sqlite.write(path, name, function(db)
    db.clean = escape.export
    local writer =
      { add = schema.create(db), strings = {}, string_count = 0, hosts = {}, host_count = 0, correlations = 0 }
    setmetatable(writer, Writer)
    writer.add.META_DATA_EXPORT { "EXPORT_PRODUCT_NAME", "Neutrino" }
    writer.add.META_DATA_EXPORT { "EXPORT_PRODUCT_VERSION", core.VERSION }
    writer.add.META_DATA_EXPORT { "NEUTRINO_TIME_BASIS", run.registry.time_basis }
    writer.add.TARGET_INFO_SESSION_START_TIME { ffi.new("int64_t", run.setup.started_us) * 1000 }
    for _, device in ipairs(run.device_list) do
      writer.add.TARGET_INFO_GPU(schema.gpu_row(device, writer:machine(device.host)))
    end
    for _, process in ipairs(run.processes) do
      writer:add_process(run, process)
    end
    schema.finish(db)
  end)
end
