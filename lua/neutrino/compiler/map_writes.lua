--- The device's side of maps: save, add, min and max. maps/layout.lua describes the memory that they write.
local float = require "neutrino.compiler.float"
local integer = require "neutrino.compiler.integer"
local layout = require "neutrino.maps.layout"
local value = require "neutrino.compiler.value"
local warp = require "neutrino.compiler.warp"

local writes = {}

local HAS_DOUBLE_ATOMICS = 60

--- The fields of `record` that are given, checked against the map's.
---@param context nt.Context
---@param map nt.Map
---@param record any
---@return table<nt.Field, any>
local function given_fields(context, map, record)
  if type(record) ~= "table" or value.is_run_time(record) then
    error(("map '%s' needs a table of fields, as in %s:%s { %s = 1 }"):format(map.name, map.name, map.kind == "counter" and "add" or "save", map.fields[1].name), 0)
  end
  local given = {}
  for name, held in pairs(record) do
    local field = map.fields_by_name[name]
    if not field then error(("map '%s' has no field '%s'; it has %s"):format(map.name, tostring(name), map.field_names), 0) end
    given[field] = value.on_path(context.code, context:read(held), context.path)
  end
  return given
end

---@param field nt.Field
---@return string
local function named(field) return ("field '%s'"):format(field.name) end

--- The guard and address of a region's slot, in the one form that the verifier accepts.
---@param code nt.Code
---@param region integer
---@param stride integer
---@param index string
---@param condition nt.Condition
---@return string guard, string address
local function slot(code, region, stride, index, condition)
  local guard = code:compute("p", "setp.lt.and.u32", index, "%nt_limit" .. region, code:predicate(condition))
  return guard, code:compute("d", "mad.wide.u32", index, stride, "%nt_base" .. region)
end

---@param code nt.Code
---@param low string
---@param high string
---@return string
local function pair(code, low, high) return code:compute("d", "mov.b64", ("{%s, %s}"):format(low, high)) end

--- The word that says which block, thread and site wrote a record.
---@param code nt.Code
---@param thread nt.Integer
---@return string
local function origin(code, thread)
  local place = code:compute("r", "mad.lo.u32", "%nt_site", layout.THREADS, integer.operand(code, thread, 32))
  return pair(code, warp.block(code).register, place)
end

--- A whole record, as 64-bit words.
---@param code nt.Code
---@param map nt.Map
---@param given table<nt.Field, any>
---@return string[]
local function record_words(code, map, given)
  local words, halves = { origin(code, warp.thread(code)) }, {}
  for _, field in ipairs(map.fields) do
    if given[field] == nil then error(("%s of log '%s' needs a number, got nil"):format(named(field), map.name), 0) end
    local register = value.register(code, given[field], field.type, named(field))
    if field.type.bits == 64 then words[field.offset / 8 + 1] = register end
    halves[field.offset] = register
  end
  for index = 2, map.stride / 8 do
    local offset = (index - 1) * 8
    words[index] = words[index] or pair(code, halves[offset], halves[offset + 4] or integer.register(code, 0, 32))
  end
  return words
end

--- The lanes that save take consecutive slots of their block's shard, with one atomic between them. The cursor
--- counts on past the end of a full shard, which is how dropped records are counted.
---@param context nt.Context
---@param map nt.Map
---@param record any
function writes.append(context, map, record)
  local code, logic = context.code, context.code.logic
  local given = given_fields(context, map, record)
  local cursors, records = layout.regions(map)
  local savers = warp.ballot(code, context.path)
  local last = warp.last_lane(code, savers)
  local is_last = logic:both(context.path, integer.compare(code, "eq", last, warp.lane(code)))
  local shard = code:compute("r", "and.b32", warp.block(code).register, code:compute("r", "sub.u32", "%nt_limit" .. cursors, 1))
  local guard, cursor = slot(code, cursors, layout.CURSOR_STRIDE, shard, is_last)
  local count = integer.operand(code, integer.popcount(code, savers), 64)
  local reserved = integer.new(code:guarded("d", guard, "atom.global.add.u64", "[" .. cursor .. "]", count), 64, 0, 2 ^ 62)

  local capacity = integer.new("%nt_span" .. records, 32, 0, 2 ^ 31, true)
  local first = warp.shuffle(code, integer.min(code, reserved, capacity), last)
  local position = integer.add(code, first, integer.popcount(code, integer.band(code, savers, warp.lanes(code, "lt"))))
  local fits = logic:both(context.path, integer.compare(code, "lt", position, capacity))
  local index = code:compute("r", "mad.lo.u32", shard, capacity.register, position.register)
  local words = record_words(code, map, given)
  local saves, address = slot(code, records, map.stride, index, fits)
  for word = 1, #words do
    code:line(("@%s st.global.b64 [%s+%d], %s;"):format(saves, address, (word - 1) * 8, words[word]))
  end
  if map.durable then code:line(("@%s membar.sys;"):format(saves)) end
end

--- Bits that order as the value does, so that an atomic maximum on zeroed memory serves for min and max of any type.
---@param code nt.Code
---@param register string
---@param type nt.Type
---@param reversed boolean
---@return string
local function ordered_bits(code, register, type, reversed)
  local bits, kind = type.bits, type.bits == 32 and "r" or "d"
  local sign = bits == 32 and "0x80000000" or "0x8000000000000000"
  if type.kind == "f" then sign = code:compute(kind, "or.b" .. bits, code:compute(kind, "shr.s" .. bits, register, bits - 1), sign) end
  if type.kind == "f" or type.kind == "s" then register = code:compute(kind, "xor.b" .. bits, register, sign) end
  return reversed and code:compute(kind, "not.b" .. bits, register) or register
end

--- The index of this thread's slot, and the first thread that shares it.
---@param code nt.Code
---@param per string
---@return string index, nt.Integer thread
local function array_slot(code, per)
  local block = warp.block(code).register
  if per == "block" then return block, 0 end
  local threads = warp.block_threads(code)
  if per == "thread" then return code:compute("r", "mad.lo.u32", block, threads.register, warp.thread(code).register), warp.thread(code) end
  local warps = integer.rshift(code, integer.add(code, threads, 31), 5)
  return code:compute("r", "mad.lo.u32", block, warps.register, warp.warp(code).register), integer.mul(code, warp.warp(code), 32)
end

---@param context nt.Context
---@param map nt.Map
---@param method "save"|"min"|"max"
---@param record any
function writes.update(context, map, method, record)
  local code, given = context.code, given_fields(context, map, record)
  local index, thread = array_slot(code, map.per)
  local first = context.path
  if map.per ~= "thread" then first = code.logic:both(first, warp.is_first(code, warp.ballot(code, first))) end
  local saves, address = slot(code, layout.regions(map), map.stride, index, first)
  code:line(("@%s st.global.b64 [%s], %s;"):format(saves, address, origin(code, thread)))
  local modes = 0
  for position, field in ipairs(map.fields) do
    if given[field] ~= nil then
      if (field.method or method) ~= method then
        error(("%s of array '%s' is written with both %s and %s; use one field for each"):format(named(field), map.name, field.method, method), 0)
      end
      field.method = method
      local register, bits = value.register(code, given[field], field.type, named(field)), field.type.bits
      if method == "save" then
        code:line(("@%s st.global.b%d [%s+%d], %s;"):format(saves, bits, address, field.offset, register))
      else
        local guard = slot(code, layout.regions(map), map.stride, index, context.path)
        local key = ordered_bits(code, register, field.type, method == "min")
        code:line(("@%s red.global.max.u%d [%s+%d], %s;"):format(guard, bits, address, field.offset, key))
        modes = integer.bor(code, modes, integer.lshift(code, layout.MODES[method], 2 * (position - 1)))
      end
    end
  end
  if modes ~= 0 then
    code:line(("@%s red.global.or.b64 [%s+%d], %s;"):format(saves, address, layout.MODES_OFFSET, integer.register(code, modes, 64)))
  end
end

--- Adds up `amounts` over the lanes of `condition`, and has one of them add the sums to this SM's shard.
---@param code nt.Code
---@param map nt.Map
---@param amounts table<nt.Field, nt.Number>
---@param condition nt.Condition
local function add_to_memory(code, map, amounts, condition)
  local region = layout.regions(map)
  local shards = "%nt_span" .. region
  local index = code:compute("r", "and.b32", warp.sm(code).register, code:compute("r", "sub.u32", shards, 1))
  if map.per == "site" then index = code:compute("r", "mad.lo.u32", code:compute("r", "sub.u32", "%nt_site", 1), shards, index) end
  local first = code.logic:both(condition, warp.is_first(code, warp.ballot(code, condition)))
  for _, field in ipairs(map.fields) do
    if amounts[field] ~= nil and amounts[field] ~= 0 then
      local is_float = field.type.kind == "f"
      if is_float and code.sm < HAS_DOUBLE_ATOMICS then error("counters of floats need code compiled for sm_60 or later", 0) end
      local sum = warp.reduce(code, "add", amounts[field], condition)
      sum = is_float and float.convert(code, sum, 64).register or integer.register(code, sum, 64)
      local guard, address = slot(code, region, map.stride, index, first)
      code:line(("@%s red.global.add.%s [%s+%d], %s;"):format(guard, is_float and "f64" or "u64", address, field.offset, sum))
    end
  end
end

---@param context nt.Context
---@param map nt.Map
---@param record any
function writes.add(context, map, record)
  local code, amounts = context.code, given_fields(context, map, record)
  for _, field in ipairs(map.fields) do
    local amount = amounts[field]
    if amount ~= nil and amount ~= 0 then
      amount = value.convert(code, amount, field.type, named(field))
      amounts[field] = amount
      if field.state then
        local is_float, bits = field.type.kind == "f", field.type.bits
        local operand = is_float and amount.register or integer.operand(code, amount, bits)
        code:effect(context.path, ("add.%s%d %s, %s, %s;"):format(is_float and "rn.f" or "u", bits, field.state, field.state, operand))
      end
    end
  end
  if map.per == "site" then add_to_memory(code, map, amounts, context.path) end
end

--- Saves the counters that the leaving lanes have kept in registers.
---@param context nt.Context
---@param map nt.Map
---@param is_used fun(state: string): boolean
function writes.flush(context, map, is_used)
  local amounts = {}
  for _, field in ipairs(map.fields) do
    if field.state and is_used(field.state) then amounts[field] = value.of_register(field.state, field.type) end
  end
  add_to_memory(context.code, map, amounts, context.fire)
end

return writes
