--- Floats on the device. Arithmetic is in doubles, as in Lua; a 32-bit value stays narrow where that is exact.
local ffi = require "ffi"
local integer = require "neutrino.compiler.integer"

local float = {}

---@class nt.Float
---@field register string
---@field bits 32|64
---@field uniform boolean
local Float = {}
float.Float = Float

---@alias nt.Number any An nt.Float, an nt.Integer or a Lua number.

local KINDS = { [32] = "r", [64] = "d" }
local cell = ffi.new "union { float f32; double f64; int32_t b32; int64_t b64; }" --[[@as table]]

---@param register string
---@param bits 32|64
---@param uniform boolean?
---@return nt.Float
function float.new(register, bits, uniform)
  return setmetatable({ register = register, bits = bits, uniform = uniform or false }, Float)
end

---@param value nt.Number
---@return boolean
local function fits_single(value)
  if getmetatable(value) == Float then return value.bits == 32 end
  if type(value) == "table" then return value.low >= -2 ^ 24 and value.high <= 2 ^ 24 end
  cell.f32 = tonumber(value)
  return cell.f32 == tonumber(value) or value ~= value
end

--- The value as an operand of `bits`, rounded to nearest.
---@param code nt.Code
---@param value nt.Number
---@param bits 32|64
---@return string
function float.operand(code, value, bits)
  if type(value) ~= "table" then
    cell["f" .. bits] = type(value) == "number" and value or tonumber(ffi.cast("int64_t", value))
    return (bits == 32 and "0f" or "0d") .. bit.tohex(cell["b" .. bits], -bits / 4)
  end
  if getmetatable(value) ~= Float then
    local from = (value.low < 0 and "s" or "u") .. value.bits
    return code:compute(KINDS[bits], ("cvt.rn.f%d.%s"):format(bits, from), value.register)
  end
  if value.bits == bits then return value.register end
  return code:compute(KINDS[bits], bits == 64 and "cvt.f64.f32" or "cvt.rn.f32.f64", value.register)
end
local operand = float.operand

--- Likewise, as a value in a register.
---@param code nt.Code
---@param value nt.Number
---@param bits 32|64
---@return nt.Float
function float.convert(code, value, bits)
  local text = operand(code, value, bits)
  if type(value) ~= "table" then text = code:compute(KINDS[bits], "mov.f" .. bits, text) end
  return float.new(text, bits, integer.uniform(value))
end

--- With an explicit rounding, so that ptxas fuses nothing.
---@param code nt.Code
---@param name string add, sub, mul, div or sqrt.
---@param a nt.Number
---@param b nt.Number?
---@return nt.Float
function float.arithmetic(code, name, a, b)
  local operands = { operand(code, a, 64), b and operand(code, b, 64) }
  return float.new(code:compute("d", name .. ".rn.f64", unpack(operands)), 64, integer.uniform(a, b))
end

--- An operation that never rounds.
---@param code nt.Code
---@param name "min"|"max"|"neg"|"abs"
---@param a nt.Number
---@param b nt.Number?
---@return nt.Float
function float.exact(code, name, a, b)
  local bits = fits_single(a) and fits_single(b or 0) and 32 or 64
  local operands = { operand(code, a, bits), b and operand(code, b, bits) }
  return float.new(code:compute(KINDS[bits], name .. ".f" .. bits, unpack(operands)), bits, integer.uniform(a, b))
end

---@param code nt.Code
---@param a nt.Number
---@param b nt.Number
---@return nt.Float
function float.mod(code, a, b)
  local ratio = float.arithmetic(code, "div", a, b)
  local whole = float.new(code:compute("d", "cvt.rmi.f64.f64", ratio.register), 64, ratio.uniform)
  return float.arithmetic(code, "sub", a, float.arithmetic(code, "mul", whole, b))
end

--- Saturates at the ends of the integers.
---@param code nt.Code
---@param rounding "rmi"|"rpi"
---@param a nt.Float
---@return nt.Int
function float.to_integer(code, rounding, a)
  return integer.new(
    code:compute("d", ("cvt.%s.s64.f%d"):format(rounding, a.bits), a.register),
    64,
    nil,
    nil,
    a.uniform
  )
end

---@param code nt.Code
---@param relation "lt"|"le"|"eq"
---@param a nt.Number
---@param b nt.Number
---@return nt.Bool
function float.compare(code, relation, a, b)
  local bits = fits_single(a) and fits_single(b) and 32 or 64
  return code:test(
    integer.uniform(a, b),
    ("setp.%s.f%d"):format(relation, bits),
    operand(code, a, bits),
    operand(code, b, bits)
  )
end

---@param code nt.Code
---@param condition nt.Bool
---@param a nt.Number
---@param b nt.Number
---@return nt.Float
function float.select(code, condition, a, b)
  local bits = fits_single(a) and fits_single(b) and 32 or 64
  local register = code:compute(
    KINDS[bits],
    "selp.f" .. bits,
    operand(code, a, bits),
    operand(code, b, bits),
    code:predicate(condition)
  )
  return float.new(register, bits, integer.uniform(a, b, condition))
end

return float
