--- Lua's operators over the values that a probe handles: constants of any type, and run-time integers, floats and
--- conditions.
local float = require "neutrino.compiler.float"
local int64 = require "neutrino.compiler.int64"
local integer = require "neutrino.compiler.integer"
local logic = require "neutrino.compiler.logic"

local value = {}

--- Values of different types that met after a run-time branch, as in `ready and 5`.
---@class nt.Choice
---@field [integer] { when: nt.Condition, value: any }
local Choice = {}

local RUN_TIME = {
  [integer.Int] = "an integer",
  [float.Float] = "a float",
  [logic.Bool] = "a boolean",
  [Choice] = "a value whose type depends on a run-time condition",
}

---@param v any
---@return boolean
function value.is_run_time(v) return type(v) == "table" and RUN_TIME[getmetatable(v)] ~= nil end

---@param v any
---@return boolean
function value.is_number(v) return type(v) == "number" or integer.is(v) or getmetatable(v) == float.Float end

---@param v any
---@return boolean
function value.is_condition(v) return type(v) == "boolean" or getmetatable(v) == logic.Bool end

--- For "expected ..., got ...".
---@param v any
---@return string
function value.describe(v)
  if value.is_run_time(v) then return RUN_TIME[getmetatable(v)] end
  if value.is_number(v) then return int64.is(v) and "an integer" or "a float" end
  return v == nil and "nil" or "a " .. type(v)
end

---@param v any
---@param what string
---@return nt.Number
function value.need_number(v, what)
  if not value.is_number(v) then error(("%s needs a number, got %s"):format(what, value.describe(v)), 0) end
  return v
end

---@param v any
---@param what string
---@return nt.Integer
function value.need_integer(v, what)
  if integer.is(v) then return type(v) == "cdata" and int64.unbox(v) or v end
  local cure = value.is_number(v) and "; divide with nt.div, or round with math.floor" or ""
  error(("%s needs an integer, got %s%s"):format(what, value.describe(v), cure), 0)
end

---@param code nt.Code
---@param condition nt.Condition
---@param a any
---@param b any
---@return any
function value.select(code, condition, a, b)
  if condition == true or rawequal(a, b) then return a end
  if condition == false then return b end
  ---@cast condition nt.Bool
  if integer.is(a) and integer.is(b) then return integer.select(code, condition, a, b) end
  if value.is_number(a) and value.is_number(b) then return float.select(code, condition, a, b) end
  if value.is_condition(a) and value.is_condition(b) then return code.logic:choose(condition, a, b) end
  local choice = setmetatable({}, Choice)
  for _, side in ipairs { { when = condition, value = a }, { when = code.logic:opposite(condition), value = b } } do
    local options = side.value
    if getmetatable(options) ~= Choice then options = { { when = true, value = side.value } } end
    for _, option in ipairs(options) do
      local when = code.logic:both(side.when, option.when)
      if when then choice[#choice + 1] = { when = when, value = option.value } end
    end
  end
  return choice
end

--- What `v` can be in the lanes of `path`.
---@param code nt.Code
---@param v any
---@param path nt.Condition
---@return any
function value.on_path(code, v, path)
  if getmetatable(v) ~= Choice then return v end
  local result, found = nil, false
  for _, option in ipairs(v) do
    if code.logic:both(option.when, path) then
      if found then
        result = value.select(code, code.logic:assuming(option.when, path), option.value, result)
      else
        result, found = option.value, true
      end
    end
  end
  return result
end

--- `v`, with 0 in the lanes in which it is nil.
---@param code nt.Code
---@param v any
---@return any
function value.or_zero(code, v)
  if getmetatable(v) ~= Choice then return v == nil and 0 or v end
  local result = 0
  for _, option in ipairs(v) do
    if option.value ~= nil then result = value.select(code, option.when, option.value, result) end
  end
  return result
end

--- Whether Lua takes `v` for true. Any number is.
---@param code nt.Code
---@param v any
---@return nt.Condition
function value.truth(code, v)
  if value.is_condition(v) then return v end
  if getmetatable(v) ~= Choice then return v ~= nil end
  local truth = false ---@type nt.Condition
  for _, option in ipairs(v) do
    truth = code.logic:choose(option.when, value.truth(code, option.value), truth)
  end
  return truth
end

--- Like `truth`, for places where a run-time number can only be a mistake.
---@param code nt.Code
---@param v any
---@return nt.Condition
function value.condition(code, v)
  if value.is_run_time(v) and value.is_number(v) then
    error("a number is used as a condition, but in Lua even 0 is true; compare it, as in x ~= 0", 0)
  end
  return value.truth(code, v)
end

local SYMBOLS = { add = "+", sub = "-", mul = "*", div = "/", mod = "%", pow = "^" }

local FOLD = {
  add = function(a, b) return a + b end,
  sub = function(a, b) return a - b end,
  mul = function(a, b) return a * b end,
  div = function(a, b) return a / b end,
  mod = function(a, b) return a % b end,
  pow = function(a, b) return a ^ b end,
}

---@param code nt.Code
---@param base nt.Number
---@param exponent nt.Number
---@return nt.Number
local function power(code, base, exponent)
  if base == 2 and integer.is(exponent) and exponent.low >= 0 and exponent.high <= 62 then
    return integer.lshift(code, 1, exponent)
  end
  if not int64.is(exponent) or exponent < 0 or exponent > 64 then
    error("'^' needs a constant whole exponent from 0 to 64; for 2 ^ n use bit.lshift(1, n)", 0)
  end
  local result = 1
  for _ = 1, tonumber(exponent) do
    result = value.arithmetic(code, "mul", result, base)
  end
  return result
end

---@param code nt.Code
---@param name "add"|"sub"|"mul"|"div"|"mod"|"pow"
---@param a any
---@param b any
---@return nt.Number
function value.arithmetic(code, name, a, b)
  local what = "'" .. SYMBOLS[name] .. "'"
  a, b = value.need_number(a, what), value.need_number(b, what)
  if integer.is(a) and integer.is(b) and name ~= "div" and name ~= "pow" then
    a, b = value.need_integer(a, what), value.need_integer(b, what)
    if name == "mod" then return (select(2, integer.divide(code, a, b))) end
    return integer[name](code, a, b)
  end
  if not value.is_run_time(a) and not value.is_run_time(b) then return FOLD[name](tonumber(a), tonumber(b)) end
  if name == "pow" then return power(code, a, b) end
  if name == "mod" then return float.mod(code, a, b) end
  return float.arithmetic(code, name, a, b)
end

---@param code nt.Code
---@param a any
---@return nt.Number
function value.negate(code, a)
  value.need_number(a, "'-'")
  if integer.is(a) then return integer.sub(code, 0, a) end
  return value.is_run_time(a) and float.exact(code, "neg", a) or -a
end

---@param code nt.Code
---@param a any
---@param b any
---@return nt.Condition
local function equal(code, a, b)
  if getmetatable(b) == Choice then
    a, b = b, a
  end
  if getmetatable(a) == Choice then
    local result = false ---@type nt.Condition
    for _, option in ipairs(a) do
      result = code.logic:choose(option.when, value.compare(code, "eq", option.value, b), result)
    end
    return result
  end
  if value.is_condition(a) and value.is_condition(b) then return code.logic:choose(a, b, code.logic:opposite(b)) end
  return rawequal(a, b)
end

---@param code nt.Code
---@param relation "lt"|"le"|"eq"
---@param a any
---@param b any
---@return nt.Condition
function value.compare(code, relation, a, b)
  if integer.is(a) and integer.is(b) then return integer.compare(code, relation, a, b) end
  local numbers = value.is_number(a) and value.is_number(b)
  if numbers and (value.is_run_time(a) or value.is_run_time(b)) then return float.compare(code, relation, a, b) end
  if numbers then
    a, b = tonumber(a), tonumber(b)
  end
  if relation == "eq" then return equal(code, a, b) end
  if not numbers and (type(a) ~= "string" or type(b) ~= "string") then
    error(("cannot compare %s with %s"):format(value.describe(a), value.describe(b)), 0)
  end
  return a < b or (relation == "le" and a == b)
end

--- The types of shared registers, fields and hand-written operands.
---@class nt.Type
---@field bits 32|64
---@field kind "u"|"s"|"f"|"b"

---@type table<string, nt.Type>
value.TYPES = {}
for _, name in ipairs { "u32", "s32", "u64", "s64", "f32", "f64", "b64" } do
  value.TYPES[name] = { kind = name:sub(1, 1), bits = name:sub(2) == "32" and 32 or 64 }
end
value.TYPE_NAMES = "u32, s32, u64, s64, f32, f64 or b64"

--- A register that holds a `type`, as a value.
---@param register string
---@param type nt.Type
---@return nt.Number
function value.of_register(register, type)
  if type.kind == "f" then return float.new(register, type.bits) end
  return type.bits == 32 and integer.word(register, type.kind == "s") or integer.new(register, 64)
end

--- What `v` becomes when stored as a `type`: integers wrap, and floats round.
---@param code nt.Code
---@param v any
---@param type nt.Type
---@param what string
---@return nt.Number
function value.convert(code, v, type, what)
  if type.kind == "f" then return float.convert(code, value.need_number(v, what), type.bits) end
  v = value.need_integer(v, what)
  return type.bits == 32 and integer.wrap32(code, v, type.kind == "s") or v
end

--- A register that holds `v` as a `type`.
---@param code nt.Code
---@param v any
---@param type nt.Type
---@param what string
---@return string
function value.register(code, v, type, what)
  v = value.convert(code, v, type, what)
  return type.kind == "f" and v.register or integer.register(code, v, type.bits)
end

return value
