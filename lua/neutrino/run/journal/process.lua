--- Reads one process's journal, as core/store/frames.h lays it out. The files may still be growing: inside the
--- program, callbacks see launches and maps through this same reader.
local Allocations = require "neutrino.run.journal.allocations"
local Code = require "neutrino.run.journal.code"
local File = require "neutrino.run.journal.file"
local core = require "neutrino.sys.core"
local device = require "neutrino.run.journal.device"
local ffi = require "ffi"
local indexes = require "neutrino.run.journal.index"
local libc = require "neutrino.sys.libc"
local returned = require "neutrino.run.journal.returned"

local C = core.C

--- Later texts, such as ranges named for each frame of a video, are read from the file when asked for.
local TEXTS_IN_MEMORY = 20000

--- Launches are many, so their frames stay in the files, and the index says where.
---@class nt.Process
---@field path string
---@field files { launches: nt.JournalFile, results: nt.JournalFile, returned: nt.JournalFile }
---@field index nt.Index
---@field known_code table<string, nt.KernelCode> By id, shared between processes.
---@field keeps (fun(frame: any): boolean)?
---@field number integer From 1, in a report.
---@field host string
---@field pid integer
---@field rank integer?
---@field ended boolean
---@field is_settled boolean? Its last result is whole.
---@field operations_due integer Copies, memsets and graphs that it was to write once they ended.
---@field write_error string? Why it could not write the rest of its journal.
---@field texts string[]
---@field text_count integer
---@field threads table<integer, string> Their names, by id.
---@field devices table<integer, nt.Device> By ordinal.
---@field code nt.KernelCode[]
---@field allocations nt.Allocations
---@field notices table<string, boolean> Whether each fails the run.
---@field remarks table<string, true> Notices that tell of no gap.
---@field host_operators table<string, true>
---@field refusals { name: string, error: string, launches: integer }[] Launches that the driver would not take.
---@field chosen_refusals integer
---@field launch_count integer
---@field launches_before integer Other processes', in the index.
---@field operation_counts table<integer, integer> Of the frames that are left in the files, by type.
local Process = {}
Process.__index = Process

---@param process nt.Process
---@return string[]
local function new_texts(process)
  local before = process.index.texts.count - TEXTS_IN_MEMORY
  return setmetatable({}, {
    __index = function(_, number)
      if number < 1 or number > process.text_count then return nil end
      local place = process.index.texts:get(before + number)
      return process.files.launches:string(place.offset, place.bytes)
    end,
  })
end

---@param path string The files', less their extension.
---@param known_code table<string, nt.KernelCode>
---@param keeps (fun(frame: any): boolean)? Inside the program, which launches to keep until `forget`.
---@param index nt.Index? In a report, the run's.
---@return nt.Process
function Process.open(path, known_code, keeps, index)
  index = index or indexes.new(false)
  local process = setmetatable({ path = path, known_code = known_code, keeps = keeps, index = index }, Process)
  local results = File.new(path .. ".results")
  process.files = { launches = File.new(path .. ".launches"), results = results, returned = results }
  process.number, process.host, process.pid, process.ended = 0, "", 0, false
  process.launch_count, process.launches_before, process.text_count = 0, index.launches.count, 0
  process.texts, process.allocations = new_texts(process), Allocations.new(index)
  process.threads, process.devices, process.code, process.notices, process.operation_counts = {}, {}, {}, {}, {}
  process.operations_due, process.chosen_refusals = 0, 0
  process.remarks, process.host_operators, process.refusals = {}, {}, {}
  return process
end

--- A launch's entry in the index, or nil if there is none.
---@param number integer
---@param will_change boolean?
---@return any
function Process:entry(number, will_change)
  if number < 1 or number > self.launch_count then return nil end
  local launches = self.index.launches
  if will_change then return launches:edit(self.launches_before + number) end
  return launches:get(self.launches_before + number)
end

--- Notes a frame's tail as part of a launch.
---@param process nt.Process
---@param head any
---@param owner integer
---@param frame any
---@return any part
local function add_part(process, head, owner, frame)
  local entry, parts = process:entry(tonumber(head.launch) --[[@as integer]], true), process.index.parts
  if not entry then return nil end
  if entry.last_part == 0 then
    entry.first_part = parts.count + 1
  else
    parts:edit(entry.last_part).next = parts.count + 1
  end
  local part = parts:push()
  entry.last_part = parts.count
  part.owner = owner
  part.checksum = head.checksum
  part.offset, part.bytes = tonumber(frame.offset) + frame.head_size, frame.size - frame.head_size
  return part
end

---@param frame any
---@return string
local function tail_of(frame) return ffi.string(frame.bytes + frame.head_size, frame.size - frame.head_size) end

---@alias nt.FrameTaker fun(process: nt.Process, head: any, frame: any, offset: integer, file: nt.JournalFile)

--- By frame type.
---@type table<integer, { head: any, size: integer, take: nt.FrameTaker }>
local HANDLERS = {}

---@param type integer
---@param struct string?
---@param take nt.FrameTaker
local function on(type, struct, take)
  local head = ffi.new("struct " .. (struct or "frame_header"))
  HANDLERS[type] = { head = head, size = struct and ffi.sizeof(head) or 0, take = take }
end

on(C.FRAME_PROCESS, "frame_process", function(process, head, _, offset, file)
  if offset > 0 then file:damaged "it begins a second time" end
  if head.format > C.JOURNAL_FORMAT then
    error(("%s has format %d, which needs a newer Neutrino"):format(process.path, head.format), 0)
  end
  process.host, process.pid = ffi.string(head.host, ffi.sizeof(head.host)):match "^%Z*", head.pid
  process.rank = head.rank >= 0 and head.rank or nil
  process.write_error = head.write_error ~= 0 and libc.cause(head.write_error) or nil
end)

on(C.FRAME_TEXT, nil, function(process, _, frame)
  process.text_count = process.text_count + 1
  if process.text_count <= TEXTS_IN_MEMORY or not process.index.is_whole then
    process.texts[process.text_count] = tail_of(frame)
  else
    local place = process.index.texts:push()
    place.offset, place.bytes = tonumber(frame.offset) + frame.head_size, frame.size - frame.head_size
  end
end)

on(C.FRAME_END, "frame_end", function(process, head)
  local launches = process.files.launches
  -- The last frame's padding is not part of what has been scanned.
  if process.index.is_whole and launches.size + 8 <= head.launches_bytes then
    launches:damaged "it has been cut short"
  end
  process.ended = true
end)

on(C.FRAME_SETTLED, nil, function(process) process.is_settled = true end)

on(
  C.FRAME_UNDER_WAY,
  "frame_under_way",
  function(process, head) process.operations_due = process.operations_due + tonumber(head.operations) end
)

on(C.FRAME_THREAD, "frame_thread", function(process, head)
  if process.index.is_whole then process.threads[head.id] = process.texts[head.name] end
end)

on(C.FRAME_DEVICE, "frame_device", function(process, head, _, _, file)
  if head.multiprocessors == 0 then file:damaged "a device has no multiprocessors" end
  process.devices[head.ordinal] = process.devices[head.ordinal] or device.read(head, process.texts)
end)

on(C.FRAME_KERNEL, "frame_kernel", function(process, head, frame, _, file)
  local params, symbol = tail_of(frame), process.texts[head.symbol]
  if #params < head.param_count * ffi.sizeof "struct frame_param" or not symbol then
    file:damaged "a kernel is cut short"
  end
  local id = core.kernel_id(head.id)
  process.known_code[id] = process.known_code[id] or Code.new(head, params, symbol)
  table.insert(process.code, process.known_code[id])
end)

on(C.FRAME_SPLICED, "frame_spliced", function(process, head, frame, _, file)
  local spliced, code = core.cast("spliced", frame.bytes + frame.head_size), process.code[head.kernel]
  if not code or frame.head_size % 8 ~= 0 or not core.call.spliced_is_valid(spliced, frame.size - frame.head_size) then
    file:damaged "a kernel's sites are not valid"
  end
  if not code.spliced then
    code.spliced, code.from_cache = ffi.string(spliced, spliced.ptx.offset), head.from_cache ~= 0
  end
end)

on(C.FRAME_ALLOCATION, "frame_allocation", function(process, head) process.allocations:add(head) end)
on(C.FRAME_RELEASE, "frame_allocation", function(process, head) process.allocations:release(head) end)

on(C.FRAME_LAUNCH, "frame_launch", function(process, head, _, offset, file)
  if not process.code[head.kernel] then file:damaged "a launch names no kernel" end
  if head.probed ~= 0 and not process.devices[head.place.device] then file:damaged "a probed launch names no device" end
  local launches = process.index.launches
  process.launch_count, process.allocations.last_launched = process.launch_count + 1, process.allocations.last
  if process.keeps and not process.keeps(head) then
    launches.count = launches.count + 1
    return
  end
  local entry = launches:push()
  entry.frame, entry.result, entry.moment, entry.process = offset, -1, process.allocations.last, process.number
end)

on(C.FRAME_NOTICE, "frame_notice", function(process, head, frame)
  if head.is_remark ~= 0 then
    process.remarks[tail_of(frame)] = true
  else
    process.notices[tail_of(frame)] = head.fails_run ~= 0
  end
end)

on(C.FRAME_HOST_OPERATOR, nil, function(process, _, frame) process.host_operators[tail_of(frame)] = true end)

on(C.FRAME_REFUSAL, "frame_refusal", function(process, head, _, _, file)
  local code, cause = process.code[head.kernel], process.texts[head.error]
  if not code or not cause then return file:damaged "a refused launch names no kernel" end
  if head.is_passed_over == 0 then process.chosen_refusals = process.chosen_refusals + 1 end
  for _, refusal in ipairs(process.refusals) do
    if refusal.name == code.name and refusal.error == cause then
      refusal.launches = refusal.launches + 1
      return
    end
  end
  table.insert(process.refusals, { name = code.name, error = cause, launches = 1 })
end)

on(C.FRAME_RECORDS, "frame_records", function(process, head, frame)
  if head.map >= C.SPLICE_MAX_MAPS then return end
  local part = add_part(process, head, head.map, frame)
  if part then
    part.count, part.dropped, part.thinned = head.count, tonumber(head.dropped), tonumber(head.thinned)
  end
end)

on(C.FRAME_RESULT, "frame_result", function(process, head, _, offset)
  local entry = process:entry(tonumber(head.launch) --[[@as integer]], true)
  if entry then entry.result = offset end
  process.is_settled = false
end)

on(C.FRAME_RETURNED, "frame_returned", function(process, head, frame, _, file)
  if file == process.files.returned and head.script < C.SPLICE_MAX_SCRIPTS then
    add_part(process, head, -1 - head.script, frame)
  end
end)

for _, type in ipairs { C.FRAME_RANGE, C.FRAME_CALL, C.FRAME_COPY, C.FRAME_MEMSET, C.FRAME_GRAPH } do
  on(type, nil, function(process) process.operation_counts[type] = (process.operation_counts[type] or 0) + 1 end)
end

local scanned = ffi.new "struct frame" ---@type any

--- Takes in the frames that have been added to one file. Those of unknown types, or in the wrong file, are skipped.
---@param name "launches"|"results"|"returned"
function Process:catch_up(name)
  local file, frame, place = self.files[name], scanned, name == "launches" and 0 or C.FRAME_IN_RESULTS
  while true do
    local offset = file:scan(frame)
    if not offset then return end
    local handler = bit.band(frame.type, C.FRAME_IN_RESULTS) == place and HANDLERS[frame.type]
    if handler then
      if frame.head_size < handler.size then ffi.fill(handler.head, handler.size) end
      ffi.copy(handler.head, frame.bytes, math.min(frame.head_size, handler.size))
      handler.take(self, handler.head, frame, offset, file)
    end
  end
end

local launch_frame, result_frame = ffi.new "struct frame_launch", ffi.new "struct frame_result"
local LAUNCH_SIZE, RESULT_SIZE = ffi.sizeof(launch_frame) or 0, ffi.sizeof(result_frame) or 0

---@param number integer
---@return any frame A `struct frame_launch`, until the next call.
function Process:launch(number)
  self.files.launches:head(self:entry(number).frame, launch_frame, LAUNCH_SIZE)
  return launch_frame
end

--- A whole `struct frame_launch`, and the kernel's packed arguments.
---@param number integer
---@return string
function Process:launch_bytes(number)
  local file = self.files.launches
  local offset, size = file:head(self:entry(number).frame, launch_frame, LAUNCH_SIZE)
  return ffi.string(launch_frame, LAUNCH_SIZE) .. file:string(offset, size)
end

---@param number integer
---@return any frame A `struct frame_result`, until the next call; or nil if the launch has none.
function Process:result(number)
  local entry = self:entry(number)
  if not entry or entry.result < 0 then return nil end
  self.files.results:head(entry.result, result_frame, RESULT_SIZE)
  return result_frame
end

--- Whether all the work that the process listed has its results.
---@return boolean
function Process:has_nothing_in_flight()
  local operations = 0
  for _, type in ipairs { C.FRAME_COPY, C.FRAME_MEMSET, C.FRAME_GRAPH } do
    operations = operations + (self.operation_counts[type] or 0)
  end
  if not self.is_settled or operations ~= self.operations_due then return false end
  for number = 1, self.launch_count do
    local frame = self:launch(number)
    if (frame.probed ~= 0 or frame.untimed == 0) and self:entry(number).result < 0 then return false end
  end
  return true
end

--- The first of a launch's parts, or 0.
---@param number integer
---@return integer
function Process:first_part(number)
  local entry = self:entry(number)
  return entry and entry.first_part or 0
end

---@alias nt.Part { offset: integer, count: integer, checksum: integer }

--- Where a launch's records of `map` are. A launch whose results were lost has only those of durable logs.
---@param number integer
---@param map nt.Map
---@return nt.Part[]
function Process:parts(number, map)
  local parts, result = {}, self:result(number)
  local at = (map.durable or result and result.lost == 0) and self:first_part(number) or 0
  while at ~= 0 do
    local part = self.index.parts:get(at)
    if part.owner == map.index and part.count > 0 then
      if part.count * map.stride > part.bytes then self.files.results:damaged "records are cut short" end
      parts[#parts + 1] = { offset = part.offset, count = part.count, checksum = part.checksum }
    end
    at = part.next
  end
  return parts
end

--- Raises unless each record that was written is of a site that the launch's kernel has.
---@param file nt.JournalFile
---@param code nt.KernelCode
---@param map nt.Map
---@param records any
---@param count integer
local function check_sites(file, code, map, records, count)
  local lowest, highest = 1, map.kind == "counter" and map.per == "site" and count or 0
  if map.kind ~= "counter" then
    for index = 0, count - 1 do
      local site = records[index].site
      lowest, highest = math.min(lowest, site), math.max(highest, site)
    end
  end
  local has_empty_slots = map.kind ~= "log" or map.durable
  if highest > (code.spliced and code:header().sites.count or 0) or lowest == 0 and not has_empty_slots then
    file:damaged "a record is of a site that its kernel does not have"
  end
end

---@param launch nt.Launch
---@param map nt.Map
---@param part nt.Part
---@param records any Room for all of them.
function Process:read_records(launch, map, part, records)
  local file, size = self.files.results, part.count * map.stride
  file:read(part.offset, records, size)
  if part.checksum ~= 0 and part.checksum ~= core.call.journal_checksum(launch.number, map.index, records, size) then
    file:damaged "records do not match their checksum"
  end
  check_sites(file, launch.kernel.code, map, records, part.count)
end

--- How many records a launch dropped, from one map or from all, and how many its samples leave out.
---@param number integer
---@param map nt.Map?
---@return integer dropped, integer thinned
function Process:dropped(number, map)
  local dropped, thinned, at = 0, 0, self:first_part(number)
  while at ~= 0 do
    local part = self.index.parts:get(at)
    if not map or part.owner == map.index then
      dropped, thinned = dropped + part.dropped, thinned + part.thinned
    end
    at = part.next
  end
  return dropped, thinned
end

--- What a script's last `result` callback returned for a launch.
---@param number integer
---@param script integer
---@return any
function Process:returned(number, script)
  local at, offset, size, checksum = self:first_part(number), nil, 0, 0
  while at ~= 0 do
    local part = self.index.parts:get(at)
    if part.owner == -1 - script then
      offset, size, checksum = part.offset, part.bytes, part.checksum
    end
    at = part.next
  end
  if not offset then return nil end
  local file = self.files.returned
  local is_whole, value = returned.decode(number, script, file:string(offset, size), checksum)
  if not is_whole then file:damaged "what a result callback returned cannot be decoded" end
  return value
end

--- Inside the program, lets go of a launch, and of the allocations' history before the launches that are still kept.
---@param number integer?
function Process:forget(number)
  local launches, parts = self.index.launches, self.index.parts
  ---@cast launches nt.Shelf
  ---@cast parts nt.Shelf
  local at = number and self:first_part(number) or 0
  while at ~= 0 do
    local following = parts.items[at].next
    parts.items[at] = nil
    at = following
  end
  if number then launches.items[number] = nil end
  local allocations = self.allocations
  if allocations.last - allocations.first < 1024 then return end
  local earliest = allocations.last
  for _, entry in pairs(launches.items) do
    earliest = math.min(earliest, entry.moment)
  end
  allocations:forget_before(earliest)
end

return Process
