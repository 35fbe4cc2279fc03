--- The device's side of hashes. Lanes with the same key combine their values, and the first of them updates the slot.
local float = require "neutrino.compiler.float"
local integer = require "neutrino.compiler.integer"
local key_table = require "neutrino.compiler.key_table"
local layout = require "neutrino.compiler.map_layout"
local value = require "neutrino.compiler.value"
local warp = require "neutrino.compiler.warp"
local writes = require "neutrino.compiler.map_writes"

local hashes = {}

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

--- The instruction with which a group's first lane updates a field, and its operand.
---@param context nt.Context
---@param method "add"|"min"|"max"|"save"
---@param field nt.Field
---@param amount nt.Number
---@param group nt.Int
---@return fun(): string, string Computes the operand's last steps, so that only that lane takes them.
local function update_of(context, method, field, amount, group)
  local code, type = context.code, layout.total_type(field)
  if method == "min" or method == "max" then
    local key = writes.extreme_key(code, method, field, amount, context.path, group)
    return function() return "red.global.max.u64", key end
  end
  if method == "add" then
    amount = warp.reduce_groups(code, "add", type.kind == "f" and float.convert(code, amount, 64) or amount, group)
  end
  local instruction = method == "save" and "st.volatile.global.b64"
    or "red.global.add." .. (type.kind == "f" and "f64" or "u64")
  return function() return instruction, value.register(code, amount, type, writes.named(field)) end
end

---@param context nt.Context
---@param map nt.Map
---@param method "add"|"min"|"max"|"save"
---@param key any
---@param record any
function hashes.update(context, map, method, key, record)
  if not context.path then return end
  local code, values = context.code, key_values(context, map, key)
  local given, updates, modes = writes.given_fields(context, map, record), {}, 0
  local group = warp.ballot(code, context.path)
  for _, field in ipairs(map.keys) do
    group = warp.match(code, values[field], group)
  end
  for position, field in ipairs(map.fields) do
    if given[field] ~= nil then
      writes.settle_method(map, field, method)
      local amount = value.convert(code, given[field], field.type, writes.named(field))
      updates[field] = update_of(context, method, field, amount, group)
      modes = integer.bor(code, modes, integer.lshift(code, layout.MODES[method], 2 * (position - 1)))
    end
  end
  code:only_where(code.logic:both(context.path, warp.is_first(code, group)), function()
    local index = key_table.find(code, map, key_words(code, map, values), true)
    local guard, address = key_table.slot(code, map, index, true)
    -- The modes go first, so that `get` never meets a value without its mode.
    if modes ~= 0 then
      local known =
        integer.band(code, integer.new(key_table.load(code, guard, address, layout.MODES_OFFSET), 64), modes)
      local is_new = key_table.slot(code, map, index, code.logic:opposite(integer.compare(code, "eq", known, modes)))
      local all = integer.register(code, modes, 64)
      code:line(("@%s red.global.or.b64 [%s+%d], %s;"):format(is_new, address, layout.MODES_OFFSET, all))
      code:line(("@%s membar.gl;"):format(is_new))
    end
    for _, field in ipairs(map.fields) do
      if updates[field] then
        local instruction, operand = updates[field]()
        code:line(("@%s %s [%s+%d], %s;"):format(guard, instruction, address, field.offset, operand))
      end
    end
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
  return writes.read_slot(code, map, guard, address), code.logic:atom(guard, false)
end

return hashes
