--- Integer constants, with the device's arithmetic: signed, 64 bits wide, wrapping, and dividing downward.
--- One that a Lua number holds exactly is a number, and any other is an int64_t.
local ffi = require "ffi"

local int64 = {}

local int64_t, uint64_t = ffi.typeof "int64_t", ffi.typeof "uint64_t"
local EXACT = 2 ^ 53

---@alias nt.Whole any A whole Lua number, or 64-bit cdata.

---@param value any
---@return boolean
function int64.is(value)
  if type(value) == "number" then return value == math.floor(value) and value >= -2 ^ 63 and value < 2 ^ 63 end
  return type(value) == "cdata" and (ffi.istype(int64_t, value) or ffi.istype(uint64_t, value))
end

---@param value nt.Whole
---@return any
function int64.box(value) return int64_t(value) end

---@param value nt.Whole
---@return nt.Whole
function int64.unbox(value)
  value = int64_t(value)
  return value >= -EXACT and value <= EXACT and tonumber(value) or value
end

--- Division by zero gives zero, since a kernel cannot stop to complain.
---@param a nt.Whole
---@param b nt.Whole
---@return nt.Whole quotient, nt.Whole remainder
function int64.divide(a, b)
  a, b = int64.box(a), int64.box(b)
  if b == 0 then return 0, 0 end
  local quotient, remainder = a / b, a % b
  if remainder ~= 0 and (remainder < 0) ~= (b < 0) then
    quotient, remainder = quotient - 1, remainder + b
  end
  return int64.unbox(quotient), int64.unbox(remainder)
end

---@param value nt.Whole
---@return integer
function int64.popcount(value)
  local count, rest = 0, int64.box(value)
  while rest ~= 0 do
    count, rest = count + 1, bit.band(rest, rest - 1)
  end
  return count
end

--- The N of 2^N, or nil for any other value.
---@param value any
---@return integer?
function int64.log2(value)
  if int64.is(value) and int64.box(value) > 0 and int64.popcount(value) == 1 then
    return int64.popcount(int64.box(value) - 1)
  end
end

--- A PTX literal for the value's lowest `bits`.
---@param value nt.Whole
---@param bits 32|64
---@return string
function int64.literal(value, bits)
  if type(value) == "number" and value >= -2 ^ 31 and value < 2 ^ 31 then return ("%d"):format(value) end
  return "0x" .. bit.tohex(int64.box(value), bits / 4)
end

--- The place of the highest set bit, or -1 for a value that is not above 0.
---@param value nt.Whole
---@return integer
function int64.floor_log2(value)
  local rest, place = int64.box(value), -1
  while rest > 0 do
    rest, place = bit.rshift(rest, 1), place + 1
  end
  return place
end

return int64
