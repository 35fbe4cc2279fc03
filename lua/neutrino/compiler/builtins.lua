--- The `nt` functions that run on the device. Each takes the context, then the call's arguments.
local allocated = require "neutrino.compiler.allocated"
local arguments = require "neutrino.compiler.arguments"
local assembly = require "neutrino.compiler.assembly"
local core = require "neutrino.sys.core"
local float = require "neutrino.compiler.float"
local int64 = require "neutrino.compiler.int64"
local integer = require "neutrino.compiler.integer"
local interpreter = require "neutrino.compiler.interpreter"
local value = require "neutrino.compiler.value"
local warp = require "neutrino.compiler.warp"

---@type table<string, fun(context: nt.Context, ...: any): any>
local builtins =
  { allocated = allocated.compile, allocation = allocated.extent, arg = arguments.compile, asm = assembly.compile }

for _, name in ipairs { "sm", "block", "warp", "thread", "lane" } do
  builtins[name] = function(context) return warp[name](context.code) end
end

function builtins.clock(context, awaited)
  local code = context.code
  local clock = code:sample("d", "mov.u64", "%clock64")
  if value.is_run_time(awaited) then
    -- A read does not wait for loads in flight, but its guard does. The guard fails for one value in 2^32, which
    -- keeps ptxas from dropping it; that value gets the earlier reading.
    local arrived
    if value.is_condition(awaited) then
      arrived = code:predicate(awaited)
      code:line(("@!%s mov.u64 %s, %%clock64;"):format(arrived, clock), clock)
    else
      value.need_number(awaited, "nt.clock")
      arrived = code:compute("p", "setp.ne.b" .. awaited.bits, awaited.register, "0x7FF5A5A5")
    end
    code:line(("@%s mov.u64 %s, %%clock64;"):format(arrived, clock), clock)
  end
  return integer.new(clock, 64)
end

function builtins.time(context)
  local now = integer.new(context.code:sample("d", "mov.u64", "%globaltimer"), 64)
  return integer.sub(context.code, now, integer.new("%nt_base" .. core.C.REGION_CLOCK, 64))
end

---@param context nt.Context
---@param name string
---@return nt.Integer
local function firing_lanes(context, name)
  context:need_uniform_path(name)
  return warp.ballot(context.code, context.fire)
end

---@param mask nt.Int
---@return nt.Int
local function with_own_lane(mask)
  mask.holds_lane = true
  return mask
end

function builtins.active(context) return with_own_lane(firing_lanes(context, "nt.active")) end

function builtins.ballot(context, condition)
  local code = context.code
  context:need_uniform_path "nt.ballot"
  return warp.ballot(code, code.logic:both(context.fire, value.condition(code, condition)))
end

function builtins.match(context, key)
  local among = firing_lanes(context, "nt.match")
  if value.is_condition(key) then key = integer.select(context.code, key, 1, 0) end
  return with_own_lane(warp.match(context.code, value.need_number(key, "nt.match"), among))
end

function builtins.leader(context, mask)
  local code, active = context.code, firing_lanes(context, "nt.leader")
  if mask == nil then
    context.leader = warp.is_first(code, active)
    return context.leader
  end
  value.need_integer(mask, "nt.leader")
  if value.is_run_time(mask) and mask.holds_lane then return warp.is_first(code, mask) end
  local up_to_here = integer.band(code, integer.band(code, mask, active), warp.lanes(code, "le"))
  return integer.compare(code, "eq", up_to_here, warp.lanes(code, "eq"))
end

function builtins.distinct(context, key, condition)
  local code = context.code
  context:need_uniform_path "nt.distinct"
  if value.is_condition(key) then key = integer.select(code, key, 1, 0) end
  local counted = code.logic:both(context.fire, condition == nil or value.condition(code, condition))
  return warp.distinct(code, value.need_number(key, "nt.distinct"), counted)
end

function builtins.shuffle(context, held, lane)
  local code, active = context.code, firing_lanes(context, "nt.shuffle")
  value.need_number(held, "nt.shuffle")
  local source = integer.band(code, value.need_integer(lane, "nt.shuffle's lane"), 31)
  local absent = integer.compare(code, "eq", integer.band(code, integer.rshift(code, active, source), 1), 0)
  return warp.shuffle(code, held, integer.select(code, absent, warp.lane(code), source))
end

function builtins.reduce(context, held, name)
  context:need_uniform_path "nt.reduce"
  name = name or "add"
  local reduction = warp.REDUCTIONS[name]
  if not reduction then error('expected nt.reduce(value, "add"|"min"|"max"|"and"|"or"|"xor")', 0) end
  if reduction.float_neutral then
    held = value.need_number(held, "nt.reduce")
  else
    held = value.need_integer(held, "nt.reduce")
  end
  return warp.reduce(context.code, name, held, context.fire)
end

--- A real loop, and so also a real branch. Nothing but its result may leave it.
function builtins.loop(context, count, body, ...)
  local code, passed = context.code, { n = select("#", ...) + 1, false, ... }
  local path, tables, was_looping = context.path, context.tables, context.looping
  count = value.is_condition(count) and integer.select(code, count, 1, 0) or value.need_integer(count, "nt.loop")
  count = integer.min(code, count, 2 ^ 32 - 1)
  local result, most = code:variable("d", 0), select(2, integer.bounds(count))
  local function turn(index)
    context.path, context.tables, context.looping, passed[1] = true, {}, true, index
    local given = value.or_zero(code, interpreter.call(context, body, passed)[1])
    code:assign(result, integer.operand(code, value.need_integer(given, "the result of nt.loop's function"), 64))
    return integer.compare(code, "eq", given, 0)
  end
  code:only_where(code.logic:both(path, integer.compare(code, "lt", 0, count)), function()
    if most == 1 then
      return code:apart(function() turn(0) end, true)
    end
    code:loop(integer.operand(code, count, 32), function(index) return turn(integer.new(index, 32, 0, most - 1)) end)
  end)
  context.path, context.tables, context.looping = path, tables, was_looping
  return integer.new(code:snapshot(result), 64)
end

function builtins.tag(context, output, tag)
  local code, MOST_OUTPUTS = context.code, 256
  if not context.is_after then error('nt.tag needs a probe with { when = "after" }', 0) end
  if type(output) ~= "number" or output < 1 or output > MOST_OUTPUTS or output % 1 ~= 0 then
    error("the first argument of nt.tag must be a constant index into op.outputs", 0)
  end
  tag = integer.operand(code, value.need_integer(tag, "a tag"), 64)
  code:effect(context.path, ("mov.b64 %%nt_out_tag%d, %s;"):format(output - 1, tag))
end

function builtins.site(context) return integer.new(context.code:compute("r", "mov.b32", "%nt_site"), 32, 1, 2 ^ 22) end

function builtins.bits(context, a)
  if integer.is(value.need_number(a, "nt.bits")) then return a end
  local bits = value.is_run_time(a) and a.bits or 64
  local register = value.register(context.code, a, value.TYPES["f" .. bits], "nt.bits")
  return value.of_register(register, value.TYPES["u" .. bits])
end

function builtins.div(context, a, b)
  return (integer.divide(context.code, value.need_integer(a, "nt.div"), value.need_integer(b, "nt.div")))
end

function builtins.popcount(context, a) return integer.popcount(context.code, value.need_integer(a, "nt.popcount")) end

function builtins.log2(context, a)
  local code = context.code
  a = value.need_integer(a, "nt.log2")
  if not value.is_run_time(a) then return int64.floor_log2(a) end
  a = integer.max(code, a, 0)
  return integer.new(code:compute("r", "bfind.u" .. a.bits, a.register), 32, -1, a.bits - 1, a.uniform)
end

function builtins.finite(context, a)
  if value.is_condition(a) then return true end
  value.need_number(a, "nt.finite")
  if integer.is(a) then return true end
  if not value.is_run_time(a) then return math.abs(a) < math.huge end
  return float.compare(context.code, "lt", float.exact(context.code, "abs", a), math.huge)
end

return builtins
