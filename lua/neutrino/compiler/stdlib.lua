--- The parts of Lua's own library that work on run-time values.
local float = require "neutrino.compiler.float"
local integer = require "neutrino.compiler.integer"
local interpreter = require "neutrino.compiler.interpreter"
local value = require "neutrino.compiler.value"

local intrinsics = interpreter.intrinsics

for _, name in ipairs { "band", "bor", "bxor" } do
  intrinsics[bit[name]] = function(context, ...)
    local result = value.need_integer(..., "bit." .. name)
    for index = 2, select("#", ...) do
      result = integer[name](context.code, result, value.need_integer(select(index, ...), "bit." .. name))
    end
    return result
  end
end

---@param name string
---@param operator nt.IntegerOperator
local function binary_bit_function(name, operator)
  intrinsics[bit[name]] = function(context, a, b)
    return operator(context.code, value.need_integer(a, "bit." .. name), value.need_integer(b, "bit." .. name))
  end
end

---@type nt.IntegerOperator
local function rotate_left(code, a, count)
  return integer.bor(code, integer.lshift(code, a, count), integer.rshift(code, a, integer.sub(code, 64, count)))
end

binary_bit_function("lshift", integer.lshift)
binary_bit_function("rshift", integer.rshift)
binary_bit_function("arshift", integer.arshift)
binary_bit_function("rol", rotate_left)
binary_bit_function("ror", function(code, a, count) return rotate_left(code, a, integer.sub(code, 64, count)) end)

intrinsics[bit.bnot] = function(context, a) return integer.sub(context.code, -1, value.need_integer(a, "bit.bnot")) end
intrinsics[bit.tobit] = function(context, a)
  return integer.wrap32(context.code, value.need_integer(a, "bit.tobit"), true)
end

intrinsics[bit.bswap] = function(context, a)
  local code, result = context.code, 0
  for shift = 0, 56, 8 do
    local byte = integer.band(code, integer.rshift(code, value.need_integer(a, "bit.bswap"), shift), 0xff)
    result = integer.bor(code, result, integer.lshift(code, byte, 56 - shift))
  end
  return result
end

for _, name in ipairs { "min", "max" } do
  intrinsics[math[name]] = function(context, ...)
    local result = value.need_number(..., "math." .. name)
    for index = 2, select("#", ...) do
      local other = value.need_number(select(index, ...), "math." .. name)
      if integer.is(result) and integer.is(other) then
        result = integer[name](context.code, result, other)
      elseif value.is_run_time(result) or value.is_run_time(other) then
        result = float.exact(context.code, name, result, other)
      else
        result = math[name](tonumber(result), tonumber(other))
      end
    end
    return result
  end
end

intrinsics[math.abs] = function(context, a)
  value.need_number(a, "math.abs")
  if integer.is(a) then return integer.max(context.code, a, value.negate(context.code, a)) end
  return value.is_run_time(a) and float.exact(context.code, "abs", a) or math.abs(a)
end

for name, rounding in pairs { floor = "rmi", ceil = "rpi" } do
  intrinsics[math[name]] = function(context, a)
    value.need_number(a, "math." .. name)
    if integer.is(a) then return a end
    return value.is_run_time(a) and float.to_integer(context.code, rounding, a) or math[name](a)
  end
end

intrinsics[math.sqrt] = function(context, a)
  value.need_number(a, "math.sqrt")
  if value.is_run_time(a) then return float.arithmetic(context.code, "sqrt", a) end
  return math.sqrt(tonumber(a) --[[@as number]])
end

intrinsics[type] = function(_, a)
  if value.is_number(a) then return "number" end
  if value.is_condition(a) then return "boolean" end
  if value.is_run_time(a) then error("type() needs a value of one type, got " .. value.describe(a), 0) end
  return type(a)
end

intrinsics[select] = function(_, index, ...) return select(index, ...) end

--- Tables may hold shared registers, which are read on the way out.
---@param context nt.Context
---@param list table
---@param index integer
---@return integer?, any
local function next_element(context, list, index)
  if list[index + 1] ~= nil then return index + 1, context:read(list[index + 1]) end
end
intrinsics[ipairs {}] = next_element

intrinsics[ipairs] = function(_, list)
  if type(list) ~= "table" or value.is_run_time(list) then
    error("ipairs needs a table, got " .. value.describe(list), 0)
  end
  return ipairs(list)
end

intrinsics[unpack] = function(context, list, first, last)
  local values = {}
  first = first or 1
  last = last or #list
  for index = first, last do
    values[index] = context:read(list[index])
  end
  return unpack(values, first, last)
end

--- `error` and `assert` check something at compile time, such as the kind of site.
intrinsics[error] = function(_, message) error(tostring(message), 0) end

intrinsics[assert] = function(context, condition, ...)
  local truth = value.truth(context.code, condition)
  if type(truth) ~= "boolean" then
    error("assert needs a constant in a probe; count the failures in a map instead", 0)
  end
  if not truth then error(tostring(... or "assertion failed"), 0) end
  return condition, ...
end
