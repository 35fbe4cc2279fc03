--- Reads one process's journal, as core/store/frames.h lays it out. The files may still be growing: inside the
--- program, callbacks see launches and maps through this same reader.
local Allocations = require "neutrino.journal.allocations"
local Code = require "neutrino.journal.code"
local core = require "neutrino.core"
local ffi = require "ffi"

local C = core.C

--- Launches are many, so each is kept as the bytes of its frames, in arrays by its number.
---@class nt.Process
---@field path string
---@field readers table<string, any>
---@field known_code table<string, nt.KernelCode> By id, shared between processes.
---@field keeps fun(frame: any): boolean
---@field host string
---@field pid integer
---@field rank integer?
---@field ended boolean
---@field texts string[]
---@field devices table<integer, { name: string, sm: integer, multiprocessors: integer }>
---@field code nt.KernelCode[]
---@field allocations nt.Allocations
---@field notices table<string, boolean> Whether each fails the run.
---@field launch_count integer
---@field launches table<integer, string>
---@field moments table<integer, integer> How many allocation events came before each.
---@field results table<integer, string>
---@field stored table<integer, integer[]> Four numbers a part: map, offset, count and dropped.
---@field returned table<integer, table<integer, string>> By script.
local Process = {}
Process.__index = Process

---@param path string The files', less their extension.
---@param known_code table<string, nt.KernelCode>
---@param keeps (fun(frame: any): boolean)? Which launches to keep; by default all.
---@return nt.Process
function Process.open(path, known_code, keeps)
  local process = setmetatable(
    { path = path, readers = {}, known_code = known_code, keeps = keeps or function() return true end },
    Process
  )
  process.host, process.pid, process.ended, process.launch_count, process.allocations =
    "", 0, false, 0, Allocations.new()
  for name in ("texts devices code notices launches moments results stored returned"):gmatch "%S+" do
    process[name] = {}
  end
  return process
end

--- A run may have more processes than a process may have open files, so they are opened again as needed.
---@param extension string
---@return any
function Process:reader(extension)
  self.readers[extension] = self.readers[extension]
    or ffi.gc(core.must(core.call.journal_open, self.path .. "." .. extension), core.call.journal_reader_close)
  return self.readers[extension]
end

function Process:close()
  for extension, reader in pairs(self.readers) do
    core.call.journal_reader_close(ffi.gc(reader, nil))
    self.readers[extension] = nil
  end
end

---@param what string
function Process:damaged(what) error(("%s: the journal is damaged: %s"):format(self.path, what), 0) end

--- `tail` gives the bytes after the frame's struct.
---@alias nt.FrameTaker fun(process: nt.Process, head: any, frame: any, tail: fun(): string)
---@alias nt.FrameHandler { pointer: ffi.ctype*, size: integer, take: nt.FrameTaker }

--- By frame type.
---@type table<integer, nt.FrameHandler>
local HANDLERS = {}

---@param type integer
---@param struct string?
---@param take nt.FrameTaker
local function on(type, struct, take)
  HANDLERS[type] = {
    pointer = ffi.typeof(struct and "const struct " .. struct .. " *" or "const char *"),
    size = struct and ffi.sizeof("struct " .. struct) or 0,
    take = take,
  }
end

on(C.FRAME_PROCESS, "frame_process", function(process, head)
  if head.format > C.JOURNAL_FORMAT then
    error(("%s has format %d, which needs a newer Neutrino"):format(process.path, head.format), 0)
  end
  process.host, process.pid = ffi.string(head.host, ffi.sizeof(head.host)):match "^%Z*", head.pid
  process.rank = head.rank >= 0 and head.rank or nil
end)

on(C.FRAME_TEXT, nil, function(process, _, _, tail) table.insert(process.texts, tail()) end)
on(C.FRAME_END, nil, function(process) process.ended = true end)

on(
  C.FRAME_DEVICE,
  "frame_device",
  function(process, head)
    process.devices[head.ordinal] =
      { name = process.texts[head.name], sm = head.sm, multiprocessors = head.multiprocessors }
  end
)

on(C.FRAME_KERNEL, "frame_kernel", function(process, head, _, tail)
  if #tail() < head.param_count * ffi.sizeof "struct frame_param" or not process.texts[head.symbol] then
    process:damaged "a kernel is cut short"
  end
  local id = core.kernel_id(head.id)
  process.known_code[id] = process.known_code[id] or Code.new(head, process.texts[head.symbol])
  table.insert(process.code, process.known_code[id])
end)

on(C.FRAME_SPLICED, "frame_spliced", function(process, head, frame)
  local spliced, code = core.cast("spliced", head + 1), process.code[head.kernel]
  if not code or not core.call.spliced_is_valid(spliced, frame.size - ffi.sizeof "struct frame_spliced") then
    process:damaged "a kernel's sites are not valid"
  end
  if not code.spliced then
    code.spliced, code.from_cache = ffi.string(spliced, spliced.ptx.offset), head.from_cache ~= 0
  end
end)

for _, type in ipairs { C.FRAME_ALLOCATION, C.FRAME_RELEASE } do
  on(type, "frame_allocation", function(process, head)
    local allocation = { base = tonumber(head.base), bytes = tonumber(head.bytes), name = process.texts[head.name] }
    process.allocations:note(allocation, type == C.FRAME_ALLOCATION)
  end)
end

on(C.FRAME_LAUNCH, "frame_launch", function(process, head, frame)
  if not process.code[head.kernel] then process:damaged "a launch names no kernel" end
  local number = process.launch_count + 1
  process.launch_count = number
  if process.keeps(head) then
    process.launches[number], process.moments[number] = ffi.string(frame.bytes, frame.size), process.allocations.count
  end
end)

on(C.FRAME_NOTICE, "frame_notice", function(process, head, _, tail) process.notices[tail()] = head.fails_run ~= 0 end)

on(C.FRAME_RECORDS, "frame_records", function(process, head, frame)
  local number = tonumber(head.launch) --[[@as integer]]
  if not process.launches[number] then return end
  local stored = process.stored[number] or {}
  local at = #stored
  stored[at + 1], stored[at + 2] = head.map, tonumber(frame.offset) + ffi.sizeof "struct frame_records"
  stored[at + 3], stored[at + 4] = head.count, tonumber(head.dropped)
  process.stored[number] = stored
end)

on(C.FRAME_RESULT, "frame_result", function(process, head, frame)
  local number = tonumber(head.launch) --[[@as integer]]
  process.results[number] = process.launches[number] and ffi.string(frame.bytes, frame.size)
end)

on(C.FRAME_RETURNED, "frame_returned", function(process, head, _, tail)
  local number = tonumber(head.launch) --[[@as integer]]
  if not process.launches[number] then return end
  process.returned[number] = process.returned[number] or {}
  process.returned[number][head.script] = tail()
end)

--- Takes in the frames that have been added to one file. Those of unknown types are skipped.
---@param extension "launches"|"results"
function Process:catch_up(extension)
  local reader = self:reader(extension)
  local frame = ffi.new "struct frame" ---@type any
  local handler ---@type nt.FrameHandler
  local function tail() return ffi.string(frame.bytes + handler.size, frame.size - handler.size) end
  while core.call.journal_next(reader, frame) do
    handler = HANDLERS[frame.type]
    if handler and frame.size < handler.size then self:damaged "a frame is cut short" end
    if handler then handler.take(self, ffi.cast(handler.pointer, frame.bytes), frame, tail) end
  end
end

---@param number integer
---@return any frame A `struct frame_launch`.
function Process:launch(number) return ffi.cast("const struct frame_launch *", self.launches[number]) end

---@param number integer
---@return any frame A `struct frame_result`, or nil if the process ended without one.
function Process:result(number)
  return self.results[number] and ffi.cast("const struct frame_result *", self.results[number])
end

--- Where a launch's records of `map` are. A launch whose results were lost has only those of durable logs.
---@param number integer
---@param map nt.Map
---@return { offset: integer, count: integer }[]
function Process:parts(number, map)
  local parts, stored, result = {}, self.stored[number] or {}, self:result(number)
  for at = 1, (map.durable or result and result.lost == 0) and #stored or 0, 4 do
    if stored[at] == map.index and stored[at + 2] > 0 then
      parts[#parts + 1] = { offset = stored[at + 1], count = stored[at + 2] }
    end
  end
  return parts
end

--- How many records a launch dropped, from one map or from all.
---@param number integer
---@param map nt.Map?
---@return integer
function Process:dropped(number, map)
  local dropped, stored = 0, self.stored[number] or {}
  for at = 1, #stored, 4 do
    if not map or stored[at] == map.index then dropped = dropped + stored[at + 3] end
  end
  return dropped
end

--- The process whose results were read last; see `reader`.
---@type nt.Process?
local reading

---@param offset integer
---@param into any
---@param size integer
function Process:read(offset, into, size)
  if reading and reading ~= self then reading:close() end
  reading = self
  if not core.call.journal_read(self:reader "results", offset, into, size) then self:damaged "records are cut short" end
end

--- Lets go of a launch, and of the allocations' history before the launches that are still kept.
---@param number integer?
function Process:forget(number)
  if number then
    self.launches[number], self.moments[number], self.results[number], self.stored[number], self.returned[number] =
      nil, nil, nil, nil, nil
  end
  local allocations = self.allocations
  if allocations.count - allocations.forgotten < 1024 then return end
  local earliest = allocations.count
  for _, moment in pairs(self.moments) do
    earliest = math.min(earliest, moment)
  end
  allocations:forget_before(earliest)
end

return Process
