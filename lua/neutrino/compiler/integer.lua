--- Integers on the device. They behave as signed 64-bit values; each carries bounds, and lives in a 32-bit register
--- when those show that it fits. Every function also takes constants, and folds them.
local int64 = require "neutrino.compiler.int64"

local integer = {}

---@class nt.Int
---@field register string
---@field bits 32|64
---@field low number
---@field high number
---@field uniform boolean The same in every lane in which the probe fires.
---@field holds_lane boolean? A mask that includes each firing lane itself.
local Int = {}
integer.Int = Int

---@alias nt.Integer any An nt.Int or an nt.Whole.

local LOWEST, HIGHEST = -2 ^ 63, 2 ^ 63
local KINDS = { [32] = "r", [64] = "d" }

---@param value any
---@return boolean
local function is_constant(value) return getmetatable(value) ~= Int end

---@param value any
---@return boolean
function integer.is(value) return getmetatable(value) == Int or int64.is(value) end

---@param ... any Numbers of either kind.
---@return boolean
function integer.uniform(...)
  for index = 1, select("#", ...) do
    local value = select(index, ...)
    if type(value) == "table" and not value.uniform then return false end
  end
  return true
end

--- Makes bounds safe to rely on. Those beyond 2^53 may have been rounded, so they are widened. If the value may have
--- wrapped, it could be anything.
---@param low number
---@param high number
---@return number, number
local function safe_bounds(low, high)
  if math.abs(low) >= 2 ^ 53 then low = low - math.abs(low) * 2 ^ -40 end
  if math.abs(high) >= 2 ^ 53 then high = high + math.abs(high) * 2 ^ -40 end
  if low <= LOWEST or high >= HIGHEST then return LOWEST, HIGHEST end
  return low, high
end

---@param value nt.Integer
---@return number low, number high
function integer.bounds(value)
  if not is_constant(value) then return value.low, value.high end
  local number = tonumber(int64.box(value)) --[[@as number]]
  return safe_bounds(number, number)
end
local bounds = integer.bounds

---@param low number
---@param high number
---@return 32|64
local function width(low, high) return (low >= 0 and high < 2 ^ 32 or low >= -2 ^ 31 and high < 2 ^ 31) and 32 or 64 end

---@param register string
---@param bits 32|64
---@param low number?
---@param high number?
---@param uniform boolean?
---@return nt.Int
function integer.new(register, bits, low, high, uniform)
  low, high = safe_bounds(low or LOWEST, high or HIGHEST)
  return setmetatable({ register = register, bits = bits, low = low, high = high, uniform = uniform or false }, Int)
end

--- A 32-bit register with nothing known about it but its signedness.
---@param register string
---@param signed boolean?
---@param uniform boolean?
---@return nt.Int
function integer.word(register, signed, uniform)
  return integer.new(register, 32, signed and -2 ^ 31 or 0, signed and 2 ^ 31 - 1 or 2 ^ 32 - 1, uniform)
end

--- The value as an operand of `bits`, extended or cut.
---@param code nt.Code
---@param value nt.Integer
---@param bits 32|64
---@return string
function integer.operand(code, value, bits)
  if is_constant(value) then return int64.literal(value, bits) end
  if value.bits == bits then return value.register end
  if bits == 32 then return code:compute("r", "cvt.u32.u64", value.register) end
  return code:compute("d", value.low < 0 and "cvt.s64.s32" or "cvt.u64.u32", value.register)
end
local operand = integer.operand

--- Likewise, but never a literal.
---@param code nt.Code
---@param value nt.Integer
---@param bits 32|64
---@return string
function integer.register(code, value, bits)
  local text = operand(code, value, bits)
  return is_constant(value) and code:compute(KINDS[bits], "mov.b" .. bits, text) or text
end

--- For operations whose low bits depend only on the low bits of their operands.
---@param code nt.Code
---@param opcode string Without its width.
---@param a nt.Integer
---@param b nt.Integer
---@param low number
---@param high number
---@return nt.Int
local function wrapping(code, opcode, a, b, low, high)
  local bits = width(safe_bounds(low, high))
  local register = code:compute(KINDS[bits], opcode .. bits, operand(code, a, bits), operand(code, b, bits))
  return integer.new(register, bits, low, high, integer.uniform(a, b))
end

--- The narrowest PTX type that holds both values.
---@param a nt.Integer
---@param b nt.Integer
---@return string type, 32|64 bits
local function common_type(a, b)
  local a_low, a_high = bounds(a)
  local b_low, b_high = bounds(b)
  local low = math.min(a_low, b_low)
  local bits = width(low, math.max(a_high, b_high))
  return (low < 0 and "s" or "u") .. bits, bits
end

--- Wraps a result of `bits`, narrowing it if it can be.
---@param code nt.Code
---@param register string
---@param bits 32|64
---@param low number
---@param high number
---@param uniform boolean
---@return nt.Int
local function narrowed(code, register, bits, low, high, uniform)
  if bits == 64 and width(low, high) == 32 then
    register, bits = code:compute("r", "cvt.u32.u64", register), 32
  end
  return integer.new(register, bits, low, high, uniform)
end

---@alias nt.IntegerOperator fun(code: nt.Code, a: nt.Integer, b: nt.Integer): nt.Integer

---@type nt.IntegerOperator
function integer.add(code, a, b)
  if is_constant(a) and is_constant(b) then return int64.unbox(int64.box(a) + int64.box(b)) end
  if a == 0 then return b end
  if b == 0 then return a end
  local a_low, a_high = bounds(a)
  local b_low, b_high = bounds(b)
  return wrapping(code, "add.s", a, b, a_low + b_low, a_high + b_high)
end

---@type nt.IntegerOperator
function integer.sub(code, a, b)
  if is_constant(b) then return integer.add(code, a, int64.unbox(-int64.box(b))) end
  local a_low, a_high = bounds(a)
  return wrapping(code, "sub.s", a, b, a_low - b.high, a_high - b.low)
end

---@type nt.IntegerOperator
function integer.mul(code, a, b)
  if is_constant(a) and is_constant(b) then return int64.unbox(int64.box(a) * int64.box(b)) end
  if is_constant(a) then
    a, b = b, a
  end
  if b == 0 then return 0 end
  if b == 1 then return a end
  local b_low, b_high = bounds(b)
  local corners = { a.low * b_low, a.low * b_high, a.high * b_low, a.high * b_high }
  local low, high = safe_bounds(math.min(unpack(corners)), math.max(unpack(corners)))
  local type, bits = common_type(a, b)
  if bits == 64 or width(low, high) == 32 then return wrapping(code, "mul.lo.s", a, b, low, high) end
  local register = code:compute("d", "mul.wide." .. type, operand(code, a, 32), operand(code, b, 32))
  return integer.new(register, 64, low, high, integer.uniform(a, b))
end

---@param code nt.Code
---@param relation "lt"|"le"|"eq"
---@param a nt.Integer
---@param b nt.Integer
---@return nt.Condition
function integer.compare(code, relation, a, b)
  if is_constant(a) and is_constant(b) then
    a, b = int64.box(a), int64.box(b)
    if relation == "eq" then return a == b end
    if relation == "lt" then return a < b end
    return a <= b
  end
  local a_low, a_high = bounds(a)
  local b_low, b_high = bounds(b)
  if a_high < b_low then return relation ~= "eq" end
  if a_low > b_high or (relation == "lt" and a_low >= b_high and math.abs(a_low) < 2 ^ 53) then return false end
  local type, bits = common_type(a, b)
  return code:test(
    integer.uniform(a, b),
    "setp." .. relation .. "." .. type,
    operand(code, a, bits),
    operand(code, b, bits)
  )
end

---@param code nt.Code
---@param condition nt.Condition
---@param a nt.Integer
---@param b nt.Integer
---@return nt.Integer
function integer.select(code, condition, a, b)
  if type(condition) == "boolean" then return condition and a or b end
  local a_low, a_high = bounds(a)
  local b_low, b_high = bounds(b)
  local _, bits = common_type(a, b)
  local register = code:compute(
    KINDS[bits],
    "selp.b" .. bits,
    operand(code, a, bits),
    operand(code, b, bits),
    code:predicate(condition)
  )
  return integer.new(register, bits, math.min(a_low, b_low), math.max(a_high, b_high), integer.uniform(a, b, condition))
end

---@param name "min"|"max"
---@return nt.IntegerOperator
local function extreme(name)
  return function(code, a, b)
    local a_low, a_high = bounds(a)
    local b_low, b_high = bounds(b)
    if is_constant(a) and is_constant(b) then
      local a_is_less = integer.compare(code, "lt", a, b)
      if name == "min" then return a_is_less and a or b end
      return a_is_less and b or a
    end
    local type, bits = common_type(a, b)
    local register = code:compute(KINDS[bits], name .. "." .. type, operand(code, a, bits), operand(code, b, bits))
    return narrowed(code, register, bits, math[name](a_low, b_low), math[name](a_high, b_high), integer.uniform(a, b))
  end
end
integer.min, integer.max = extreme "min", extreme "max"

--- Bounds for any bitwise operation on two values: the result needs no more bits than the wider of them.
---@param a nt.Integer
---@param b nt.Integer
---@return number, number
local function bitwise_bounds(a, b)
  local a_low, a_high = bounds(a)
  local b_low, b_high = bounds(b)
  local low = math.min(a_low, b_low)
  local _, exponent = math.frexp(math.max(a_high, b_high, -low - 1, 0))
  return low < 0 and -2 ^ exponent or 0, 2 ^ exponent - 1
end

---@type nt.IntegerOperator
function integer.band(code, a, b)
  if is_constant(a) and is_constant(b) then return int64.unbox(bit.band(int64.box(a), int64.box(b))) end
  if a == 0 or b == 0 then return 0 end
  local a_low, a_high = bounds(a)
  local b_low, b_high = bounds(b)
  if a_low < 0 and b_low < 0 then return wrapping(code, "and.b", a, b, bitwise_bounds(a, b)) end
  return wrapping(code, "and.b", a, b, 0, math.min(a_low >= 0 and a_high or HIGHEST, b_low >= 0 and b_high or HIGHEST))
end

---@param name "bor"|"bxor"
---@return nt.IntegerOperator
local function bitwise(name)
  return function(code, a, b)
    if is_constant(a) and is_constant(b) then return int64.unbox(bit[name](int64.box(a), int64.box(b))) end
    if a == 0 then return b end
    if b == 0 then return a end
    return wrapping(code, name:sub(2) .. ".b", a, b, bitwise_bounds(a, b))
  end
end
integer.bor, integer.bxor = bitwise "bor", bitwise "bxor"

--- As in LuaJIT, only the low six bits of a shift's count matter.
---@param code nt.Code
---@param count nt.Integer
---@return nt.Integer count, number least, number most
local function shift_count(code, count)
  local least, most = bounds(count)
  if least < 0 or most > 63 then count = integer.band(code, count, 63) end
  return count, bounds(count)
end

---@type nt.IntegerOperator
function integer.lshift(code, a, b)
  local count, least, most = shift_count(code, b)
  if is_constant(count) then return integer.mul(code, a, int64.unbox(bit.lshift(int64.box(1), least))) end
  local low, high = bounds(a)
  low, high = safe_bounds(math.min(low * 2 ^ least, low * 2 ^ most), math.max(high * 2 ^ least, high * 2 ^ most))
  local bits = width(low, high)
  local register = code:compute(KINDS[bits], "shl.b" .. bits, operand(code, a, bits), operand(code, count, 32))
  return integer.new(register, bits, low, high, integer.uniform(a, count))
end

---@type nt.IntegerOperator
function integer.arshift(code, a, b)
  local count, least, most = shift_count(code, b)
  if most == 0 then return a end
  if is_constant(a) and is_constant(count) then return int64.unbox(bit.arshift(int64.box(a), least)) end
  local low, high = bounds(a)
  local type, bits = common_type(a, a)
  local register = code:compute(KINDS[bits], "shr." .. type, operand(code, a, bits), operand(code, count, 32))
  low, high = math.min(low / 2 ^ least, low / 2 ^ most), math.max(high / 2 ^ least, high / 2 ^ most)
  return narrowed(code, register, bits, math.floor(low), math.floor(high), integer.uniform(a, count))
end

---@type nt.IntegerOperator
function integer.rshift(code, a, b)
  local count, least, most = shift_count(code, b)
  if most == 0 or bounds(a) >= 0 then return integer.arshift(code, a, count) end
  if is_constant(a) and is_constant(count) then return int64.unbox(bit.rshift(int64.box(a), least)) end
  local register = code:compute("d", "shr.u64", operand(code, a, 64), operand(code, count, 32))
  return narrowed(code, register, 64, least > 0 and 0 or LOWEST, 2 ^ (64 - least) - 1, integer.uniform(a, count))
end

--- Rounds downward, as Lua's % does, and gives zeros for a divisor of zero.
---@param code nt.Code
---@param a nt.Integer
---@param b nt.Integer
---@return nt.Integer quotient, nt.Integer remainder
function integer.divide(code, a, b)
  if is_constant(b) and (is_constant(a) or b == 0) then return int64.divide(is_constant(a) and a or 0, b) end
  local shift = int64.log2(b)
  if shift then return integer.arshift(code, a, shift), integer.band(code, a, integer.sub(code, b, 1)) end
  local by_zero = integer.compare(code, "eq", b, 0)
  a, b = integer.select(code, by_zero, 0, a), integer.select(code, by_zero, 1, b)
  local a_low, a_high = bounds(a)
  local b_low, b_high = bounds(b)
  local uniform, natural = integer.uniform(a, b), a_low >= 0 and b_low >= 0
  local bits = natural and select(2, common_type(a, b)) or 64
  local suffix, left, right = (natural and ".u" or ".s") .. bits, operand(code, a, bits), operand(code, b, bits)
  local quotient = code:compute(KINDS[bits], "div" .. suffix, left, right)
  local remainder = code:compute(KINDS[bits], "rem" .. suffix, left, right)
  if natural then
    return narrowed(code, quotient, bits, 0, math.floor(a_high / math.max(b_low, 1)), uniform),
      narrowed(code, remainder, bits, 0, math.min(a_high, math.max(b_high - 1, 0)), uniform)
  end
  local largest = math.max(-a_low, a_high)
  local rest = integer.new(remainder, 64, nil, nil, uniform)
  local signs_differ = integer.compare(code, "lt", integer.bxor(code, rest, b), 0)
  local too_high = code.logic:both(signs_differ, code.logic:opposite(integer.compare(code, "eq", rest, 0)))
  local floored =
    integer.sub(code, integer.new(quotient, 64, -largest, largest, uniform), integer.select(code, too_high, 1, 0))
  rest = integer.add(code, rest, integer.select(code, too_high, b, 0))
  return floored, narrowed(code, rest.register, 64, math.min(b_low, 0), math.max(b_high, 0), uniform)
end

---@param code nt.Code
---@param a nt.Integer
---@return nt.Integer
function integer.popcount(code, a)
  if is_constant(a) then return int64.popcount(a) end
  local bits = a.low >= 0 and a.bits or 64
  return integer.new(code:compute("r", "popc.b" .. bits, operand(code, a, bits)), 32, 0, bits, a.uniform)
end

--- The low 32 bits, as a number with or without a sign.
---@param code nt.Code
---@param a nt.Integer
---@param signed boolean
---@return nt.Integer
function integer.wrap32(code, a, signed)
  local low, high = bounds(a)
  if low >= (signed and -2 ^ 31 or 0) and high < (signed and 2 ^ 31 or 2 ^ 32) then return a end
  if not is_constant(a) then return integer.word(operand(code, a, 32), signed, a.uniform) end
  local word = integer.band(code, a, 2 ^ 32 - 1)
  return signed and word >= 2 ^ 31 and word - 2 ^ 32 or word
end

return integer
