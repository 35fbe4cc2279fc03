--- The device's side of hashes. Lanes with the same key combine their values, and the first of them updates the slot.
local float = require "neutrino.compiler.float"
local integer = require "neutrino.compiler.integer"
local key_table = require "neutrino.compiler.key_table"
local layout = require "neutrino.compiler.map_layout"
local value = require "neutrino.compiler.value"
local warp = require "neutrino.compiler.warp"
local writes = require "neutrino.compiler.map_writes"

local hashes = {}

local SIGN = "0x8000000000000000"

--- The keys as they are stored, each in a register of its type.
---@param context nt.Context
---@param map nt.Map
---@param key any
---@return table<nt.Field, nt.Number>
local function key_values(context, map, key)
  local given, values = writes.given_fields(context, map, key, true), {}
  for _, field in ipairs(map.keys) do
    local held, name = given[field], ("key '%s'"):format(field.name)
    if value.is_condition(held) then held = integer.select(context.code, held, 1, 0) end
    values[field] = value.convert(context.code, held, field.type, name)
  end
  return values
end

--- The origin, and then the keys two by two where they are narrow.
---@param code nt.Code
---@param map nt.Map
---@param values table<nt.Field, nt.Number>
---@return nt.KeyWord[]
local function key_words(code, map, values)
  local at = {}
  for _, field in ipairs(map.keys) do
    at[field.offset] = { bits = field.type.bits, register = value.register(code, values[field], field.type, "a key") }
  end
  local words, zeros = { false }, 0 ---@type any[], nt.Integer
  for offset = layout.KEYS_OFFSET, math.huge, 8 do
    local low, high = at[offset], at[offset + 4]
    if not low then break end
    local register = low.register
    if low.bits == 32 then
      local upper = high and high.register or integer.register(code, 0, 32)
      register = code:compute("d", "mov.b64", ("{%s, %s}"):format(register, upper))
    end
    -- A word that is 0 cannot be told from one that is not set yet, so the origin says which are.
    zeros =
      integer.bor(code, zeros, integer.select(code, code:test(false, "setp.eq.u64", register, 0), 2 ^ (#words - 1), 0))
    table.insert(words, { register = register, offset = offset })
  end
  local site = code:compute("r", "mul.lo.u32", map.per == "site" and "%nt_site" or 1, layout.THREADS)
  local origin = code:compute("d", "mov.b64", ("{%s, %s}"):format(integer.register(code, zeros, 32), site))
  words[1] = { register = origin, offset = 0 }
  return words
end

--- Turns a stored minimum or maximum back into its value, as `writes.ordered_bits` is undone on the host.
---@param code nt.Code
---@param stored string
---@param kind string Of the field's type.
---@param mode nt.Integer
---@return string
local function unordered(code, stored, kind, mode)
  local function is(name) return integer.compare(code, "eq", mode, layout.MODES[name]) end
  local function choose(condition, a, b) return code:compute("d", "selp.b64", a, b, code:predicate(condition)) end
  local key = choose(is "min", code:compute("d", "not.b64", stored), stored)
  if kind == "s" or kind == "f" then
    local unsigned = code:compute("d", "xor.b64", key, SIGN)
    key = kind == "s" and unsigned
      or choose(code:test(false, "setp.ge.s64", key, 0), code:compute("d", "not.b64", key), unsigned)
  end
  return choose(code.logic:either(is "min", is "max"), key, stored)
end

---@param code nt.Code
---@param method string
---@param field nt.Field
---@param amount nt.Number
---@return string instruction, string operand
local function update_of(code, method, field, amount)
  local type = layout.total_type(field)
  local register = value.register(code, amount, type, writes.named(field))
  if method == "save" then return "st.volatile.global.b64", register end
  if method == "add" then return type.kind == "f" and "red.global.add.f64" or "red.global.add.u64", register end
  return "red.global.max.u64", writes.ordered_bits(code, register, type, method == "min")
end

--- Unsigned 64-bit values compare as signed ones in a probe, so they are shifted for the time of the comparison.
---@param code nt.Code
---@param method string
---@param field nt.Field
---@param amount nt.Number
---@param group nt.Int
---@return nt.Number
local function combined(code, method, field, amount, group)
  if method == "save" then return amount end
  if field.type.kind == "f" and method == "add" then amount = float.convert(code, amount, 64) end
  local is_unsigned = field.type.kind == "u" or field.type.kind == "b"
  local shift = method ~= "add" and is_unsigned and integer.bounds(amount) < 0 and -2 ^ 63 or 0
  if shift == 0 then return warp.reduce_groups(code, method, amount, group) end
  return integer.bxor(code, warp.reduce_groups(code, method, integer.bxor(code, amount, shift), group), shift)
end

---@param context nt.Context
---@param map nt.Map
---@param method "add"|"min"|"max"|"save"
---@param key any
---@param record any
function hashes.update(context, map, method, key, record)
  local code, values = context.code, key_values(context, map, key)
  local given, amounts, modes = writes.given_fields(context, map, record), {}, 0
  local group = warp.ballot(code, context.path)
  for _, field in ipairs(map.keys) do
    group = warp.match(code, values[field], group)
  end
  for position, field in ipairs(map.fields) do
    if given[field] ~= nil then
      writes.settle_method(map, field, method)
      local amount = value.convert(code, given[field], field.type, writes.named(field))
      amounts[field] = combined(code, method, field, amount, group)
      modes = integer.bor(code, modes, integer.lshift(code, layout.MODES[method], 2 * (position - 1)))
    end
  end
  code:only_where(code.logic:both(context.path, warp.is_first(code, group)), function()
    local index = key_table.find(code, map, key_words(code, map, values), true)
    local guard, address = key_table.slot(code, map, index, true)
    for _, field in ipairs(map.fields) do
      if amounts[field] then
        local instruction, operand = update_of(code, method, field, amounts[field])
        code:line(("@%s %s [%s+%d], %s;"):format(guard, instruction, address, field.offset, operand))
      end
    end
    if modes == 0 then return end
    local known = integer.band(code, integer.new(key_table.load(code, guard, address, layout.MODES_OFFSET), 64), modes)
    guard = key_table.slot(code, map, index, code.logic:opposite(integer.compare(code, "eq", known, modes)))
    local all = integer.register(code, modes, 64)
    code:line(("@%s red.global.or.b64 [%s+%d], %s;"):format(guard, address, layout.MODES_OFFSET, all))
  end)
end

--- A key's fields as they are now, which are 0 where nothing has been written, and whether the key is there.
---@param context nt.Context
---@param map nt.Map
---@param key any
---@return table<string, nt.Number>, nt.Condition
function hashes.get(context, map, key)
  local code, values, slot = context.code, key_values(context, map, key), context.code:variable("r", -1)
  code:only_where(
    context.path,
    function() code:assign(slot, key_table.find(code, map, key_words(code, map, values), false)) end
  )
  local guard, address = key_table.slot(code, map, code:snapshot(slot), true)
  local modes, fields = integer.new(key_table.load(code, guard, address, layout.MODES_OFFSET), 64), {}
  for position, field in ipairs(map.fields) do
    local mode = integer.band(code, integer.rshift(code, modes, 2 * (position - 1)), 3)
    local held = unordered(code, key_table.load(code, guard, address, field.offset), field.type.kind, mode)
    fields[field.name] = value.of_register(held, layout.total_type(field))
  end
  return fields, code.logic:atom(guard, false)
end

return hashes
