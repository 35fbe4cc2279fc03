--- Writes protocol buffers into a growing array of bytes.
local escape = require "neutrino.text.escape"
local ffi = require "ffi"

local floor = math.floor

local VARINT, FIXED64, DELIMITED = 0, 1, 2
--- More than any field's tag and number take.
local SLACK = 32

---@class nt.Protobuf
---@field bytes any
---@field size integer
---@field capacity integer
local Protobuf = {}
Protobuf.__index = Protobuf

---@return nt.Protobuf
function Protobuf.new()
  return setmetatable({ bytes = ffi.new("uint8_t[?]", 4096), size = 0, capacity = 4096 }, Protobuf)
end

---@param more integer
function Protobuf:reserve(more)
  if self.size + more + SLACK <= self.capacity then return end
  local old = self.bytes
  self.capacity = 2 * (self.size + more + SLACK)
  self.bytes = ffi.new("uint8_t[?]", self.capacity)
  ffi.copy(self.bytes, old, self.size)
end

---@param bytes any
---@param at integer
---@param number integer From 0 to 2^63.
---@return integer following
local function put_varint(bytes, at, number)
  while number >= 128 do
    local rest = floor(number / 128)
    bytes[at] = number - rest * 128 + 128
    at = at + 1
    number = rest
  end
  bytes[at] = number
  return at + 1
end

---@param field integer
---@param wire_type integer
function Protobuf:tag(field, wire_type)
  self:reserve(0)
  local tag = field * 8 + wire_type
  if tag < 128 then
    self.bytes[self.size], self.size = tag, self.size + 1
  else
    self.bytes[self.size] = tag % 128 + 128
    self.bytes[self.size + 1] = floor(tag / 128)
    self.size = self.size + 2
  end
end

---@param field integer
---@param number integer One that is out of range, as from a damaged run, is brought into it.
function Protobuf:unsigned(field, number)
  self:tag(field, VARINT)
  self.size = put_varint(self.bytes, self.size, math.min(math.max(number, 0), 2 ^ 62))
end

local eight = ffi.new "union { double real; uint64_t whole; }" ---@type any

---@param field integer
---@param as "real"|"whole" A double or a fixed64.
---@param number number
function Protobuf:fixed(field, as, number)
  self:tag(field, FIXED64)
  eight[as] = number
  ffi.copy(self.bytes + self.size, eight, 8)
  self.size = self.size + 8
end

---@param field integer
---@param text string
function Protobuf:string(field, text)
  text = escape.export(text)
  self:reserve(#text + SLACK)
  self:tag(field, DELIMITED)
  self.size = put_varint(self.bytes, self.size, #text)
  ffi.copy(self.bytes + self.size, text, #text)
  self.size = self.size + #text
end

--- Begins a message, and gives what `close` needs.
---@param field integer
---@return integer
function Protobuf:open(field)
  self:tag(field, DELIMITED)
  self.size = self.size + 1
  return self.size
end

--- One byte was left for its length, so a long message is moved up.
---@param start integer
function Protobuf:close(start)
  local length = self.size - start
  if length < 128 then
    self.bytes[start - 1] = length
    return
  end
  self:reserve(0)
  local body = ffi.string(self.bytes + start, length)
  start = put_varint(self.bytes, start - 1, length)
  ffi.copy(self.bytes + start, body, length)
  self.size = start + length
end

--- Moves the bytes to the end of `pending`.
---@param pending string.buffer
function Protobuf:drain(pending)
  pending:putcdata(self.bytes, self.size)
  self.size = 0
end

return Protobuf
