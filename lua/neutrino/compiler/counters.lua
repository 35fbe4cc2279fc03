--- The device's side of counters. A counter per site adds to memory at once, with one atomic for each warp. A counter
--- per kernel adds in registers, and lanes add their sums to memory as they exit.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local float = require "neutrino.compiler.float"
local integer = require "neutrino.compiler.integer"
local layout = require "neutrino.compiler.map_layout"
local value = require "neutrino.compiler.value"
local warp = require "neutrino.compiler.warp"
local writes = require "neutrino.compiler.map_writes"

local counters = {}

local HAS_DOUBLE_ATOMICS = 60

--- A warp can sum amounts of this many bits in 32.
local SMALL_BITS = 27

--- A 32-bit register stops counting here. Adding less than 2^16 to this cannot make it wrap.
local FULL = 2 ^ 32 - 2 ^ 16

---@alias nt.Amounts table<nt.Field, nt.Number>

--- The slot of this SM's shard.
---@param code nt.Code
---@param map nt.Map
---@return string
local function shard_index(code, map)
  local shards = "%nt_span" .. layout.regions(map)
  local index = code:compute("r", "and.b32", warp.sm(code).register, code:compute("r", "sub.u32", shards, 1))
  if map.per ~= "site" then return index end
  return code:compute("r", "mad.lo.u32", code:compute("r", "sub.u32", "%nt_site", 1), shards, index)
end

--- Has each lane add `amounts` to this SM's shard.
---@param code nt.Code
---@param map nt.Map
---@param amounts nt.Amounts
---@param overflowed nt.Condition
local function add_to_shard(code, map, amounts, overflowed)
  local region, index = layout.regions(map), shard_index(code, map)
  local guard, address = writes.slot(code, region, map.stride, index, true)
  for _, field in ipairs(map.fields) do
    local amount, is_float = amounts[field], field.type.kind == "f"
    if amount ~= nil and amount ~= 0 then
      if is_float and code.sm < HAS_DOUBLE_ATOMICS then
        error("counters of floats need code compiled for sm_60 or later", 0)
      end
      local register = is_float and float.convert(code, amount, 64).register or integer.register(code, amount, 64)
      code:line(
        ("@%s red.global.add.%s [%s+%d], %s;"):format(
          guard,
          is_float and "f64" or "u64",
          address,
          field.offset,
          register
        )
      )
    end
  end
  if overflowed then
    guard = writes.slot(code, region, map.stride, index, overflowed)
    code:line(("@%s st.global.b32 [%s], %s;"):format(guard, address, code:compute("r", "mov.b32", 1)))
  end
end

--- The first lane adds the warp's sums. Lanes seldom hold a large amount, so one that does adds its own instead of
--- making every sum 64 bits wide.
---@param context nt.Context
---@param map nt.Map
---@param amounts nt.Amounts
---@param overflowed nt.Condition Only in lanes with a large amount.
local function add_to_memory(context, map, amounts, overflowed)
  local code, logic, adding = context.code, context.code.logic, context.path
  local may_be_large, all_bits, sums = {}, 0, {}
  for _, field in ipairs(map.fields) do
    local amount = amounts[field]
    may_be_large[field] = field.type.kind == "u"
      and not integer.uniform(amount)
      and (amount.low < 0 or amount.high >= 2 ^ SMALL_BITS)
    if may_be_large[field] then all_bits = integer.bor(code, all_bits, amount) end
  end
  local large = logic:opposite(integer.compare(code, "eq", integer.rshift(code, all_bits, SMALL_BITS), 0))
  local first = warp.is_first(code, warp.ballot(code, adding))
  for _, field in ipairs(map.fields) do
    local amount = amounts[field]
    if may_be_large[field] then
      amount = integer.new(
        code:compute("r", "selp.b32", 0, integer.operand(code, amount, 32), code:predicate(large)),
        32,
        0,
        2 ^ SMALL_BITS - 1
      )
    end
    sums[field] = amount and warp.reduce(code, "add", amount, adding)
    if amount and large then sums[field] = value.select(code, first, sums[field], 0) end
    if may_be_large[field] then
      sums[field] = integer.add(code, sums[field], integer.select(code, large, amounts[field], 0))
    end
  end
  code:only_where(
    logic:both(adding, logic:either(first, large)),
    function() add_to_shard(code, map, sums, overflowed) end
  )
end

--- Adds one lane's integers with a single atomic instruction, in which the Nth firing lane carries the Nth field. If
--- there are fewer lanes than fields, the first one makes up the rest.
---@param context nt.Context
---@param map nt.Map
---@param fields nt.Field[] In order of offset.
---@param amounts nt.Amounts Of the first firing lane, which is the only one that can be on the path.
local function add_across_lanes(context, map, fields, amounts)
  local code, logic = context.code, context.code.logic
  local firing = warp.ballot(code, context.fire)
  local rank = integer.popcount(code, integer.band(code, firing, warp.lanes(code, "lt")))
  local carries = logic:both(context.fire, integer.compare(code, "lt", rank, #fields))
  if context.path ~= logic:both(context.fire, context.leader) then
    carries = logic:both(carries, logic:opposite(integer.compare(code, "eq", warp.ballot(code, context.path), 0)))
  end
  local shared = {}
  for index, field in ipairs(fields) do
    local amount = amounts[field]
    shared[index] = (index == 1 or integer.uniform(amount)) and amount
      or warp.shuffle(code, amount, warp.first_lane(code, firing))
  end
  code:only_where(carries, function()
    local carried, word, last_word = shared[1], 0, 0
    for index = 2, #fields do
      local is_mine = integer.compare(code, "eq", rank, index - 1)
      last_word = (fields[index].offset - fields[1].offset) / 8
      carried = integer.select(code, is_mine, shared[index], carried)
      word = last_word == index - 1 and rank or integer.select(code, is_mine, last_word, word)
    end
    local region, slot = layout.regions(map), shard_index(code, map)
    local guard, address = writes.slot(code, region, map.stride, slot, true)
    local picked = code:compute("r", "min.u32", integer.register(code, word, 32), last_word)
    local ADD = "@%s red.global.add.u64 [%s+%d], %s;"
    local own = code:compute("d", "mad.wide.u32", picked, 8, address)
    code:line(ADD:format(guard, own, fields[1].offset, integer.register(code, carried, 64)))
    local lanes = integer.popcount(code, firing)
    local too_few = logic:both(integer.compare(code, "eq", rank, 0), integer.compare(code, "lt", lanes, #fields))
    code:only_where(too_few, function()
      for index = 2, #fields do
        guard, address = writes.slot(code, region, map.stride, slot, integer.compare(code, "lt", lanes, index))
        code:line(ADD:format(guard, address, fields[index].offset, integer.register(code, shared[index], 64)))
      end
    end)
  end)
end

---@param context nt.Context
---@param map nt.Map
---@param amounts nt.Amounts
local function add_to_site(context, map, amounts)
  local code, logic, fields, has_floats = context.code, context.code.logic, {}, false
  if not context.leader or logic:both(context.path, logic:opposite(context.leader)) then
    return add_to_memory(context, map, amounts, false)
  end
  for _, field in ipairs(map.fields) do
    if amounts[field] then
      fields[#fields + 1] = field
      has_floats = has_floats or field.type.kind == "f"
    end
  end
  if #fields > 1 and not has_floats then return add_across_lanes(context, map, fields, amounts) end
  code:only_where(context.path, function() add_to_shard(code, map, amounts, false) end)
end

---@param context nt.Context
---@param field nt.Field
---@param amount nt.Number
local function add_to_register(context, field, amount)
  local code, state = context.code, field.state
  if field.type.kind == "f" then
    return code:effect(context.path, ("add.rn.f64 %s, %s, %s;"):format(state, state, float.operand(code, amount, 64)))
  end
  local bits = layout.state_bits(field)
  if bits == 32 and select(2, integer.bounds(amount)) >= 2 ^ 32 - FULL then
    amount = integer.min(code, amount, integer.word(code:sample("r", "sub.u32", FULL, state)))
  end
  code:effect(context.path, ("add.u%d %s, %s, %s;"):format(bits, state, state, integer.operand(code, amount, bits)))
  if bits == 32 then code:line(("min.u32 %s, %s, %d;"):format(state, state, FULL)) end
end

---@param context nt.Context
---@param map nt.Map
---@param record any
function counters.add(context, map, record)
  local given, amounts = writes.given_fields(context, map, record), {}
  for _, field in ipairs(map.fields) do
    if given[field] ~= nil and given[field] ~= 0 then
      writes.settle_method(map, field, "add")
      amounts[field] = value.convert(context.code, given[field], field.type, writes.named(field))
      if field.state then add_to_register(context, field, amounts[field]) end
    end
  end
  if map.per == "site" and next(amounts) then add_to_site(context, map, amounts) end
end

--- The warp's least or greatest values go to memory at once, whatever the counter is per.
---@param context nt.Context
---@param map nt.Map
---@param method "min"|"max"
---@param record any
function counters.keep_extremes(context, map, method, record)
  local code, given, keys, modes = context.code, writes.given_fields(context, map, record), {}, 0
  for position, field in ipairs(map.fields) do
    if given[field] ~= nil then
      if position > core.C.COUNTER_EXTREMES then
        error(("only a counter's first %d fields can be written with min or max"):format(core.C.COUNTER_EXTREMES), 0)
      end
      writes.settle_method(map, field, method)
      local amount = value.convert(code, given[field], field.type, writes.named(field))
      keys[field] = writes.extreme_key(code, method, field, amount, context.path)
      modes = modes + layout.MODES[method] * 4 ^ (position - 1)
    end
  end
  code:only_where(code.logic:both(context.path, warp.is_first(code, warp.ballot(code, context.path))), function()
    local guard, address = writes.slot(code, layout.regions(map), map.stride, shard_index(code, map), true)
    for _, field in ipairs(map.fields) do
      if keys[field] then
        code:line(("@%s red.global.max.u64 [%s+%d], %s;"):format(guard, address, field.offset, keys[field]))
      end
    end
    local offset = ffi.offsetof(map.record, "neutrino_modes")
    code:line(("@%s red.global.or.b32 [%s+%d], %s;"):format(guard, address, offset, integer.register(code, modes, 32)))
  end)
end

--- Saves the counters that the leaving lanes have kept in registers.
---@param context nt.Context
---@param map nt.Map
---@param is_used fun(state: string): boolean
function counters.flush(context, map, is_used)
  local code, amounts = context.code, {}
  local overflowed = false ---@type nt.Condition
  for _, field in ipairs(map.fields) do
    if field.state and is_used(field.state) then
      local bits = layout.state_bits(field)
      amounts[field] = value.of_register(field.state, { kind = field.type.kind, bits = bits })
      if bits == 32 then
        overflowed = code.logic:either(overflowed, integer.compare(code, "eq", amounts[field], FULL))
      end
    end
  end
  if next(amounts) then add_to_memory(context, map, amounts, overflowed) end
end

counters.shard_index = shard_index

return counters
