--- Where a thread is, and operations across its warp.
--- Every warp instruction is unguarded and names all the active lanes, which are together already. Lanes in which the
--- probe does not fire take part, and are then masked out of the result.
local float = require "neutrino.compiler.float"
local int64 = require "neutrino.compiler.int64"
local integer = require "neutrino.compiler.integer"
local value = require "neutrino.compiler.value"

local warp = {}

local HAS_MATCH, HAS_REDUX, HAS_CLUSTERS = 70, 80, 90

---@param code nt.Code
---@param name string
---@return string
local function special(code, name) return code:compute("r", "mov.u32", "%" .. name) end

---@param code nt.Code
---@param index string
---@param size string
---@return string
local function linear(code, index, size)
  local row = code:compute(
    "r",
    "mad.lo.u32",
    special(code, index .. ".z"),
    special(code, size .. ".y"),
    special(code, index .. ".y")
  )
  return code:compute("r", "mad.lo.u32", row, special(code, size .. ".x"), special(code, index .. ".x"))
end

---@alias nt.ReadIndex fun(code: nt.Code): nt.Int

---@type nt.ReadIndex
function warp.lane(code) return integer.new(special(code, "laneid"), 32, 0, 31) end

---@type nt.ReadIndex
function warp.thread(code) return integer.new(linear(code, "tid", "ntid"), 32, 0, 1023) end

---@type nt.ReadIndex
function warp.warp(code)
  return integer.new(code:compute("r", "shr.u32", warp.thread(code).register, 5), 32, 0, 31, true)
end

--- The hook probes no launch of 2^32 blocks or more.
---@type nt.ReadIndex
function warp.block(code) return integer.word(linear(code, "ctaid", "nctaid"), false, true) end

---@type nt.ReadIndex
function warp.sm(code) return integer.new(special(code, "smid"), 32, 0, 2 ^ 16, true) end

---@type nt.ReadIndex
function warp.block_threads(code)
  local plane = code:compute("r", "mul.lo.u32", special(code, "ntid.x"), special(code, "ntid.y"))
  return integer.new(code:compute("r", "mul.lo.u32", plane, special(code, "ntid.z")), 32, 1, 1024, true)
end

--- Without clusters, each block counts as one.
---@type nt.ReadIndex
function warp.cluster(code)
  if code.sm < HAS_CLUSTERS then return warp.block(code) end
  return integer.word(linear(code, "clusterid", "nclusterid"), false, true)
end

---@param code nt.Code
---@return nt.Integer
function warp.cluster_blocks(code)
  return code.sm < HAS_CLUSTERS and 1 or integer.new(special(code, "cluster_nctarank"), 32, 1, 16, true)
end

--- This block's place in its cluster.
---@param code nt.Code
---@return nt.Integer
function warp.rank(code)
  return code.sm < HAS_CLUSTERS and 0 or integer.new(special(code, "cluster_ctarank"), 32, 0, 15, true)
end

--- The rank of the block that a shared address is in.
---@param code nt.Code
---@param address nt.Integer
---@return nt.Integer
function warp.owner(code, address)
  if code.sm < HAS_CLUSTERS then return 0 end
  local rank = code:compute("r", "getctarank.shared::cluster.u32", integer.register(code, address, 32))
  local last = code:compute("r", "sub.u32", special(code, "cluster_nctarank"), 1)
  return integer.new(code:compute("r", "min.u32", rank, last), 32, 0, 15)
end

---@param code nt.Code
---@param relation "lt"|"le"|"eq"|"gt"
---@return nt.Int
function warp.lanes(code, relation) return integer.word(special(code, "lanemask_" .. relation)) end

---@param code nt.Code
---@return string
function warp.everyone(code) return code:compute("r", "activemask.b32") end

--- The active lanes in which `condition` holds.
---@param code nt.Code
---@param condition nt.Condition
---@return nt.Integer
function warp.ballot(code, condition)
  if condition == false then return 0 end
  local mask = warp.everyone(code)
  if condition ~= true then mask = code:compute("r", "vote.sync.ballot.b32", code:predicate(condition), mask) end
  return integer.word(mask, false, true)
end

--- Whether this lane, which is known to be in `mask`, is its first.
---@param code nt.Code
---@param mask nt.Integer
---@return nt.Condition
function warp.is_first(code, mask)
  return integer.compare(code, "eq", integer.band(code, mask, warp.lanes(code, "lt")), 0)
end

--- The first lane of a mask, or this lane if it is empty.
---@param code nt.Code
---@param mask nt.Int
---@return nt.Int
function warp.first_lane(code, mask)
  local first = integer.new(code:compute("r", "clz.b32", code:compute("r", "brev.b32", mask.register)), 32, 0, 31)
  return integer.select(code, integer.compare(code, "eq", mask, 0), warp.lane(code), first)
end

--- The lanes of `among` that hold the same bits as this one.
---@param code nt.Code
---@param key nt.Number
---@param among nt.Integer
---@return nt.Integer
function warp.match(code, key, among)
  if integer.uniform(key) then return among end
  if code.sm >= HAS_MATCH then
    local same = code:compute("r", "match.any.sync.b" .. key.bits, key.register, warp.everyone(code))
    return among.register == warp.everyone(code) and integer.word(same) or integer.band(code, integer.word(same), among)
  end
  local bits = integer.new(key.register, key.bits, key.bits == 32 and 0 or nil, key.bits == 32 and 2 ^ 32 - 1 or nil)
  for position = 0, key.bits - 1 do
    local clear = integer.compare(code, "eq", integer.band(code, integer.rshift(code, bits, position), 1), 0)
    local others = integer.select(code, clear, 0, 2 ^ 32 - 1)
    among = integer.band(code, among, integer.bxor(code, warp.ballot(code, clear), others))
  end
  return among
end

--- `held` as lane `source` has it. That lane must be active.
---@param code nt.Code
---@param held nt.Number
---@param source nt.Integer
---@return nt.Number
function warp.shuffle(code, held, source)
  if not value.is_run_time(held) then return held end
  local function shuffle(word)
    return code:compute("r", "shfl.sync.idx.b32", word, integer.operand(code, source, 32), 31, warp.everyone(code))
  end
  local register
  if held.bits == 32 then
    register = shuffle(held.register)
  else
    local low = shuffle(code:compute("r", "cvt.u32.u64", held.register))
    local high = shuffle(code:compute("r", "cvt.u32.u64", code:compute("d", "shr.u64", held.register, 32)))
    register = code:compute("d", "mov.b64", ("{%s, %s}"):format(low, high))
  end
  if not integer.is(held) then return float.new(register, held.bits, integer.uniform(source)) end
  return integer.new(register, held.bits, held.low, held.high, integer.uniform(source))
end

---@type table<string, { integer: string, neutral: fun(low: number, high: number): nt.Whole, float_neutral: number? }>
local REDUCTIONS = {
  add = { integer = "add", neutral = function() return 0 end, float_neutral = 0 },
  min = {
    integer = "min",
    neutral = function(_, high) return high < 2 ^ 53 and high or 0x7fffffffffffffffLL end,
    float_neutral = math.huge,
  },
  max = {
    integer = "max",
    neutral = function(low) return low > -2 ^ 53 and low or int64.box(-2 ^ 63) end,
    float_neutral = -math.huge,
  },
  ["and"] = { integer = "band", neutral = function() return -1 end },
  ["or"] = { integer = "bor", neutral = function() return 0 end },
  xor = { integer = "bxor", neutral = function() return 0 end },
}
warp.REDUCTIONS = REDUCTIONS

--- For any groups of active lanes, on any target. Each lane points at the one below it in its group, and doubles the
--- reach of that pointer five times, so that the last lane ends up with everything.
---@param code nt.Code
---@param held nt.Number
---@param combine fun(a: nt.Number, b: nt.Number): nt.Number
---@param group nt.Int? The lanes that this one is combined with, by default all the active ones.
---@return nt.Number
local function reduce_by_shuffles(code, held, combine, group)
  local lane, everyone = warp.lane(code), group or warp.ballot(code, true)
  local below = integer.band(code, everyone, warp.lanes(code, "lt"))
  local nearest = integer.new(code:compute("r", "bfind.u32", below.register), 32, 0, 31)
  local source = integer.select(code, integer.compare(code, "eq", below, 0), lane, nearest)
  for _ = 1, 5 do
    held = value.select(
      code,
      integer.compare(code, "eq", source, lane),
      held,
      combine(held, warp.shuffle(code, held, source))
    )
    local further = warp.shuffle(code, source, source)
    source = integer.select(code, integer.compare(code, "eq", further, source), lane, further)
  end
  local last = code:compute("r", "bfind.u32", everyone.register)
  return warp.shuffle(code, held, integer.new(last, 32, 0, 31, everyone.uniform))
end

--- redux works on 32 bits, so a sum is taken in pieces that 32 lanes cannot overflow.
---@param code nt.Code
---@param held nt.Int
---@return nt.Integer
local function sum_by_redux(code, held)
  local PIECE = 27
  local total, rest = 0, held
  for shift = 0, 63, PIECE do
    local last = rest.low >= -2 ^ (PIECE - 1) and rest.high < 2 ^ (rest.low < 0 and PIECE - 1 or PIECE)
    local piece = last and rest or integer.band(code, rest, 2 ^ PIECE - 1)
    local sum = code:compute("r", "redux.sync.add.u32", integer.operand(code, piece, 32), warp.everyone(code))
    local low, high = math.min(piece.low * 32, 0), math.max(piece.high * 32, 0)
    total = integer.add(code, total, integer.lshift(code, integer.new(sum, 32, low, high, true), shift))
    if last then break end
    rest = integer.arshift(code, rest, PIECE)
  end
  return total
end

---@param code nt.Code
---@param name string
---@param held nt.Integer
---@param condition nt.Condition
---@return nt.Integer
local function reduce_integer(code, name, held, condition)
  local reduction = REDUCTIONS[name]
  if integer.uniform(held) then
    local count = integer.popcount(code, warp.ballot(code, condition))
    if name == "xor" then count = integer.band(code, count, 1) end
    return (name == "add" or name == "xor") and integer.mul(code, count, held) or held
  end
  held = integer.select(code, condition, held, reduction.neutral(held.low, held.high))
  if code.sm >= HAS_REDUX and name == "add" then return sum_by_redux(code, held) end
  if code.sm >= HAS_REDUX and held.bits == 32 then
    local ordered = name == "min" or name == "max"
    local type = not ordered and "b32" or held.low < 0 and "s32" or "u32"
    return integer.word(
      code:compute("r", ("redux.sync.%s.%s"):format(name, type), held.register, warp.everyone(code)),
      held.low < 0,
      true
    )
  end
  return reduce_by_shuffles(code, held, function(a, b) return integer[reduction.integer](code, a, b) end)
end

--- How many different values `key` has in the lanes in which `condition` holds.
---@param code nt.Code
---@param key nt.Number
---@param condition nt.Condition
---@return nt.Integer
function warp.distinct(code, key, condition)
  local among = warp.ballot(code, condition)
  if among == 0 or integer.uniform(key) then
    return integer.select(code, integer.compare(code, "eq", among, 0), 0, 1)
  end
  -- A match takes longer the more values there are, and redux does not.
  if code.sm >= HAS_REDUX and integer.is(key) and key.low >= 0 and key.high < 32 then
    return integer.popcount(code, reduce_integer(code, "or", integer.lshift(code, 1, key), condition))
  end
  local first = warp.is_first(code, warp.match(code, key, among))
  return integer.popcount(code, warp.ballot(code, code.logic:both(condition, first)))
end

--- Combines `held` over the lanes in which `condition` holds. Those lanes get the result.
---@param code nt.Code
---@param name string
---@param held nt.Number
---@param condition nt.Condition
---@return nt.Number
function warp.reduce(code, name, held, condition)
  if integer.is(held) then return reduce_integer(code, name, held, condition) end
  -- A sum rounds, so it is taken in doubles. A minimum or a maximum is exact at any width.
  local bits, combine = 64, float.arithmetic
  if name ~= "add" then
    combine = float.exact
    if value.is_run_time(held) then bits = held.bits end
  end
  held = float.convert(code, held, bits)
  return reduce_by_shuffles(
    code,
    value.select(code, condition, held, REDUCTIONS[name].float_neutral),
    function(a, b) return combine(code, name, a, b) end
  )
end

--- Combines `held` within each group, for that group's lanes. The sum of floats is taken in doubles.
---@param code nt.Code
---@param name "add"|"min"|"max"
---@param held nt.Number
---@param group nt.Int As from `warp.match`.
---@return nt.Number
function warp.reduce_groups(code, name, held, group)
  if integer.uniform(held) and name ~= "add" then return held end
  if integer.uniform(held) then return value.arithmetic(code, "mul", held, integer.popcount(code, group)) end
  local combine = integer.is(held) and integer[name]
  return reduce_by_shuffles(code, held, function(a, b)
    if combine then return combine(code, a, b) end
    return (name == "add" and float.arithmetic or float.exact)(code, name, a, b)
  end, group)
end

return warp
