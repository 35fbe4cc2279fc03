--- One file of a journal. It is scanned once, by the core, which decides where its whole frames end; frames before
--- that can then be read again by their offsets, through a small cache.
local core = require "neutrino.sys.core"
local ffi = require "ffi"

local floor, min = math.floor, math.min

local BLOCK, SLOTS, MOST_OPEN = 4096, 256, 8
local HEADER = ffi.sizeof "struct frame_header" --[[@as integer]]
local BYTES = ffi.typeof "char *"

---@class nt.JournalFile
---@field path string
---@field number integer Among all that this Lua state has seen.
---@field size integer Of the frames that have been scanned.
---@field reader any
local File = {}
File.__index = File

--- The pattern of a process's files, less their extension: HOST-PID-N.
File.NAMES = "*-[0-9]*-[0-9]*"

---@type table<integer, { file: nt.JournalFile?, block: integer, size: integer, bytes: any }>
local cache = {}
--- A run may have more files than a process may have open, so the earliest is closed and opened again as needed.
---@type nt.JournalFile[]
local open = {}
local file_count = 0
local header = ffi.new "struct frame_header" ---@type any

---@param path string
---@return nt.JournalFile
function File.new(path)
  file_count = file_count + 1
  return setmetatable({ path = path, number = file_count, size = 0 }, File)
end

---@return any
function File:open()
  if self.reader then return self.reader end
  if #open == MOST_OPEN then
    local earliest = table.remove(open, 1)
    core.call.journal_reader_close(ffi.gc(earliest.reader, nil))
    earliest.reader = nil
  end
  self.reader = ffi.gc(core.must(core.call.journal_open, self.path), core.call.journal_reader_close)
  open[#open + 1] = self
  return self.reader
end

--- Where the whole frames of a file end, padding included.
---@param path string
---@return integer
function File.whole_length(path)
  local reader, frame = core.must(core.call.journal_open, path), ffi.new "struct frame" ---@type any, any
  repeat
    local has_more = core.call.journal_next(reader, frame)
  until not has_more
  core.call.journal_reader_close(reader)
  return floor((tonumber(frame.offset) + frame.size + 7) / 8) * 8
end

---@param what string
function File:damaged(what) error(("%s is damaged: %s"):format(self.path, what), 0) end

--- Fills in a `struct frame` with the next one that has not been scanned, and gives the offset of its header.
---@param frame any
---@return integer?
function File:scan(frame)
  if not core.call.journal_next(self:open(), frame) then return nil end
  local offset = tonumber(frame.offset) --[[@as integer]]
  self.size = offset + frame.size
  return offset - HEADER
end

---@param offset integer
---@param into any
---@param size integer
function File:read_directly(offset, into, size)
  if not core.call.journal_read(self:open(), offset, into, size) then self:damaged "it has been cut short" end
end

--- Copies as much of the bytes as one block holds, and says how much that was.
---@param offset integer
---@param into any
---@param size integer
---@return integer
function File:read_in_block(offset, into, size)
  local block = floor(offset / BLOCK)
  local within, position = offset - block * BLOCK, (block + self.number * 37) % SLOTS
  local slot, taken = cache[position], min(size, BLOCK - within)
  if not slot then
    slot = { block = 0, size = 0, bytes = ffi.new("char[?]", BLOCK) }
    cache[position] = slot
  end
  if slot.file ~= self or slot.block ~= block or slot.size < within + taken then
    slot.file, slot.block, slot.size = nil, block, min(BLOCK, self.size - block * BLOCK)
    self:read_directly(block * BLOCK, slot.bytes, slot.size)
    slot.file = self
  end
  ffi.copy(into, slot.bytes + within, taken)
  return taken
end

---@param offset integer
---@param into any
---@param size integer
function File:read(offset, into, size)
  if offset + size > self.size then self:damaged "a frame reaches past its end" end
  if size > BLOCK then return self:read_directly(offset, into, size) end
  if size == 0 then return end
  local taken = self:read_in_block(offset, into, size)
  if taken < size then self:read_in_block(offset + taken, ffi.cast(BYTES, into) + taken, size - taken) end
end

local scratch = ffi.new("char[?]", BLOCK)

---@param offset integer
---@param size integer
---@return string
function File:string(offset, size)
  if offset + size > self.size then self:damaged "a frame reaches past its end" end
  local bytes = size <= BLOCK and scratch or ffi.new("char[?]", size)
  self:read(offset, bytes, size)
  return ffi.string(bytes, size)
end

--- Reads the struct of the frame at `offset`. Fields that its writer did not have are zero.
---@param offset integer Of its header.
---@param struct any
---@param struct_size integer
---@return integer tail_offset, integer tail_size
function File:head(offset, struct, struct_size)
  self:read(offset, header, HEADER)
  local head_size = min(header.head_size, header.size)
  if head_size < struct_size then ffi.fill(struct, struct_size) end
  self:read(offset + HEADER, struct, min(head_size, struct_size))
  return offset + HEADER + head_size, header.size - head_size
end

--- The first scanned frame from `offset` on whose type is wanted.
---@param offset integer
---@param wanted table<integer, any>
---@return integer? type, integer offset, integer following
function File:find(offset, wanted)
  while offset < self.size do
    self:read(offset, header, HEADER)
    local following = offset + HEADER + floor((header.size + 7) / 8) * 8
    if wanted[header.type] then return header.type, offset, following end
    offset = following
  end
  return nil, offset, offset
end

return File
