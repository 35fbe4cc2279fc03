--- Lends each running block a seat: its part of a shadow's table, which has only as many as can run at once. The
--- blocks of a cluster share one. No lane ever waits for another.
---
--- Warps agree on their block's seat through a directory. Each visits entries from the block's home on, until one is
--- the block's. An entry can be taken only while it counts no visitors, and they stay counted until their block ends.
--- So an entry that one warp has passed over cannot become the block's for another warp.
---
--- The last threads to leave clear what the block wrote, and give back the seat and the entries.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local integer = require "neutrino.compiler.integer"
local layout = require "neutrino.compiler.map_layout"
local warp = require "neutrino.compiler.warp"
local writes = require "neutrino.compiler.map_writes"

local seats = {}

local NONE = 2 ^ 31

---@param code nt.Code
---@param register string
---@return nt.Integer
local function word(code, register) return integer.word(code:snapshot(register)) end

---@param code nt.Code
---@param a nt.Integer
---@return string
local function narrow(code, a) return integer.register(code, a, 32) end

--- The slots of a seat.
---@param code nt.Code
---@param map nt.Map
---@return string
function seats.size(code, map)
  local span = "%nt_span" .. select(2, layout.regions(map))
  return code:compute("r", "mul.lo.u32", span, narrow(code, warp.cluster_blocks(code)))
end

---@param code nt.Code
---@param map nt.Map
---@return string
local function seat_count(code, map)
  local slots = "%nt_limit" .. select(2, layout.regions(map))
  return code:compute("r", "div.u32", slots, code:compute("r", "max.u32", seats.size(code, map), 1))
end

---@param code nt.Code
---@return string
local function own_number(code) return code:compute("r", "add.u32", warp.cluster(code).register, 1) end

--- The map's first region has its census, then the seats, then the directory.
---@param code nt.Code
---@param map nt.Map
---@param struct string
---@param index string
---@return fun(condition: nt.Condition, opcode: string, field: string, ...: string|integer): string
local function record(code, map, struct, index)
  return function(condition, opcode, field, ...)
    local guard, address = writes.slot(code, layout.regions(map), layout.CENSUS_STRIDE, index, condition)
    local place = ("[%s+%d]"):format(address, ffi.offsetof(struct, field))
    return code:guarded(opcode:match "64$" and "d" or "r", guard, opcode, place, ...)
  end
end

---@param code nt.Code
---@param map nt.Map
---@param seat string
local function seat_at(code, map, seat)
  return record(code, map, "struct shadow_seat", code:compute("r", "add.u32", seat, 1))
end

---@param code nt.Code
---@param map nt.Map
---@param step string How far from the block's home.
local function entry_at(code, map, step)
  local count = code:compute("r", "max.u32", "%nt_span" .. layout.regions(map), 1)
  local entries = code:compute("r", "mul.lo.u32", count, core.C.SHADOW_ENTRIES_PER_SEAT)
  local place = code:compute("r", "rem.u32", code:compute("r", "mad.lo.u32", own_number(code), 3, step), entries)
  local index = code:compute("r", "add.u32", place, code:compute("r", "add.u32", count, 1))
  return record(code, map, "struct shadow_entry", index)
end

--- How far from its home the block's entry is, or NONE.
---@param code nt.Code
---@param map nt.Map
---@param visitors nt.Integer
---@return string
local function find_entry(code, map, visitors)
  local me, found = own_number(code), code:variable("r", NONE)
  local taken = code:compute("d", "mov.b64", ("{%s, %s}"):format(narrow(code, visitors), me))
  code:loop("%nt_limit" .. layout.regions(map), function(step)
    local entry = entry_at(code, map, step)
    local is_new = code:test(false, "setp.eq.u64", entry(true, "atom.global.cas.b64", "visits", 0, taken), 0)
    local held =
      entry(code.logic:opposite(is_new), "atom.global.add.u64", "visits", integer.operand(code, visitors, 64))
    local owner = code:compute("r", "cvt.u32.u64", code:compute("d", "shr.u64", held, 32))
    local is_ours = code.logic:either(is_new, code:test(false, "setp.eq.u32", owner, me))
    code:assign(found, code:compute("r", "selp.b32", step, NONE, code:predicate(is_ours)))
    return code.logic:opposite(is_ours)
  end)
  return code:snapshot(found)
end

--- Warps that come at once look in the same order, so they mostly take the same seat. The entry settles it.
---@param code nt.Code
---@param map nt.Map
---@param steps string
---@return string seat From 1, or 0 if there is none.
local function find_seat(code, map, steps)
  local logic, entry, me, count = code.logic, entry_at(code, map, steps), own_number(code), seat_count(code, map)
  local agreed = code:variable("r", entry(true, "ld.volatile.global.b32", "seat"))
  local has_none = integer.compare(code, "eq", word(code, agreed), 0)
  code:only_where(logic:both(has_none, code:test(true, "setp.ne.u32", count, 0)), function()
    code:loop(code:compute("r", "mul.lo.u32", count, 4), function(turn)
      local index = code:compute("r", "rem.u32", code:compute("r", "add.u32", me, turn), count)
      local seat, number = seat_at(code, map, index), code:compute("r", "add.u32", index, 1)
      local owner = seat(true, "atom.global.cas.b32", "owner", 0, me)
      local got = logic:either(code:test(false, "setp.eq.u32", owner, 0), code:test(false, "setp.eq.u32", owner, me))
      local offer = code:compute("r", "selp.b32", number, 0, code:predicate(got))
      local earlier = entry(true, "atom.global.cas.b32", "seat", 0, offer)
      local chosen = code:compute("r", "selp.b32", offer, earlier, code:compute("p", "setp.eq.u32", earlier, 0))
      seat(logic:both(got, code:test(false, "setp.ne.u32", chosen, number)), "atom.global.cas.b32", "owner", me, 0)
      code:assign(agreed, chosen)
      return code:test(false, "setp.eq.u32", chosen, 0)
    end)
  end)
  return code:snapshot(agreed)
end

--- At the kernel's entry: sets the thread's register to the first slot of its seat, or past the table's end.
---@param code nt.Code
---@param map nt.Map
function seats.take(code, map)
  local lanes, first = warp.ballot(code, true), code:variable("r", NONE)
  code:only_where(warp.is_first(code, lanes), function()
    local steps = find_entry(code, map, integer.popcount(code, lanes))
    code:only_where(code:test(false, "setp.ne.u32", steps, NONE), function()
      local number = find_seat(code, map, steps)
      local index, has_seat = code:compute("r", "sub.u32", number, 1), code:test(false, "setp.ne.u32", number, 0)
      local start = code:compute("r", "mul.lo.u32", index, seats.size(code, map))
      seat_at(code, map, index)(has_seat, "atom.global.exch.b32", "steps", steps)
      code:assign(first, code:compute("r", "selp.b32", start, NONE, code:predicate(has_seat)))
    end)
    local census = record(code, map, "struct table_census", narrow(code, 0))
    census(integer.compare(code, "eq", word(code, first), NONE), "atom.global.add.u64", "dropped", 1)
  end)
  local shared = warp.shuffle(code, word(code, first), warp.first_lane(code, lanes))
  code:line(("mov.b32 %s, %s;"):format(map.first_slot, shared.register))
  code:line "membar.gl;"
end

---@param code nt.Code
---@param map nt.Map
---@param lanes nt.Integer Those that share the work.
---@param first string
---@param last string
local function clear(code, map, lanes, first, last)
  local rank = integer.popcount(code, integer.band(code, lanes, warp.lanes(code, "lt")))
  local start, step = code:compute("r", "add.u32", first, rank.register), integer.popcount(code, lanes).register
  local bits = map.stride % 8 == 0 and 64 or 32
  code:loop(NONE, function(turn)
    local index = code:compute("r", "mad.lo.u32", turn, step, start)
    local is_used = code:test(false, "setp.le.u32", index, last)
    local guard, address = writes.slot(code, select(2, layout.regions(map)), map.stride, index, is_used)
    for offset = 0, map.stride - 1, bits / 8 do
      code:line(("@%s st.global.b%d [%s+%d], 0;"):format(guard, bits, address, offset))
    end
    return is_used
  end)
  code:line "membar.gl;"
end

--- Where threads end.
---@param code nt.Code
---@param map nt.Map
function seats.give_back(code, map)
  local logic, first = code.logic, code:compute("r", "mov.b32", map.first_slot)
  local written = code:compute("r", "mov.b32", map.last_written)
  local leaves = logic:both(logic:atom("%nt_fire", false), code:test(false, "setp.ne.u32", first, NONE))
  local index = code:compute("r", "div.u32", first, code:compute("r", "max.u32", seats.size(code, map), 1))
  local threads = integer.mul(code, warp.block_threads(code), warp.cluster_blocks(code))
  local seat = seat_at(code, map, index)
  seat(logic:both(leaves, code:test(false, "setp.ne.u32", written, 0)), "atom.global.max.u32", "last_written", written)
  code:line "membar.gl;"
  code:line(("bar.warp.sync %s;"):format(warp.everyone(code)))
  local lanes = warp.ballot(code, leaves)
  local count, leads = integer.popcount(code, lanes), logic:both(leaves, warp.is_first(code, lanes))
  local gone = integer.word(seat(leads, "atom.global.add.u32", "gone", count.register))
  gone = integer.add(code, warp.shuffle(code, gone, warp.first_lane(code, lanes)), count)
  local is_last = logic:both(leaves, integer.compare(code, "eq", gone, threads))
  code:only_where(is_last, function()
    code:line "membar.gl;"
    local last = seat(true, "ld.volatile.global.b32", "last_written")
    clear(code, map, lanes, first, code:compute("r", "max.u32", last, first))
  end)
  code:only_where(logic:both(is_last, leads), function()
    local steps = seat(true, "ld.volatile.global.b32", "steps")
    seat(true, "atom.global.exch.b32", "gone", 0)
    seat(true, "atom.global.exch.b32", "last_written", 0)
    entry_at(code, map, steps)(true, "atom.global.exch.b32", "seat", 0)
    code:line "membar.gl;"
    seat(true, "atom.global.exch.b32", "owner", 0)
    code:loop(NONE, function(step)
      local is_ours = code:test(false, "setp.eq.u32", step, steps)
      local owner = code:compute("r", "selp.b32", own_number(code), 0, code:predicate(is_ours))
      local visits = code:compute("d", "mov.b64", ("{%s, %s}"):format(narrow(code, threads), owner))
      entry_at(code, map, step)(true, "atom.global.add.u64", "visits", code:compute("d", "neg.s64", visits))
      return logic:opposite(is_ours)
    end)
  end)
end

return seats
