--- nt.ordering: whether one access of a block or a cluster is certainly over before another starts. It is written on
--- the probes' own API. docs/internals/probe-methods.md describes the method.
---
--- Each thread has a logical time, which barriers advance. Whatever a block did before its `floor` is over. Lesser
--- barriers pass on rows: for each warp the time before which its accesses are over, then for each mbarrier its
--- finished phases. Each warp has a row of what it knows. A barrier gathers its arrivals in an open row, and the last
--- of a phase copies that to the closed row that waiters read, so they learn nothing from the next phase.
---
--- A barrier for some lanes of a warp passes on a row too, which each thread has for its warp's lanes.
local history = require "neutrino.script.history"
local shared_uses = require "neutrino.script.shared_uses"

local band, bor, lshift, rshift = bit.band, bit.bor, bit.lshift, bit.rshift

---@class nt.Ordering
---@field now fun(op: nt.Op): integer The moment of this access, in 41 bits. The low 10 are its thread, and
---the next 4 its block's rank in the cluster.
---@field precedes fun(moment: integer): boolean Whether that access is over, whatever the schedule.
---@field horizon fun(): integer Every moment below this precedes.
---@field rival fun(op: nt.Op): integer, integer Remembers this access. Gives the site and the moment of one that it
---races with, or zeros.
---@field doubt fun(run: nt.Run, kernel: nt.Kernel): string? On the host: why the kernel's order is not known.

--- A moment has, from the top: how it ends, a time, whether its whole warp made it, a rank and a thread. A copy that
--- ends with a group has the group's number as its time, and one that ends with an mbarrier has a phase and its number.
local AT_ONCE, WITH_GROUP, WITH_BULK_GROUP, WITH_MBARRIER = 0, 1, 2, 3
--- A wgmma's reads end with a group of a third kind. Their moment is WITH_GROUP and by the whole warp, as no copy's is.
local OF_PRODUCTS, GROUP_WARPS = 3, 4
local ENDS_SHIFT, TIME_SHIFT, BY_WARP, TIMES, MOST_MBARRIERS = 39, 15, 2 ^ 14, 2 ^ 24, 64
local LONG_AGO, UNDER_WAY = -1, TIMES

--- The cells: two counts, two floors for each block, each warp's finished groups, and then the rows.
local CELLS, MBARRIERS_MADE, HAS_FENCED, FLOORS, GROUPS = 11552, 0, 1, 2, 34
local RECENT_GROUPS, NAMED_BARRIERS, FLAGS = 8, 16, 13
--- After the columns of an open row.
local PENDING, EXPECTED, SEEN, EXTRA_COLUMNS = 0, 1, 2, 3

local TOO_MANY, TOO_LONG, MISCOUNTED = 1, 2, 3
local REASONS = {
  "it has too many mbarriers, or too many warps in a cluster",
  "one of its blocks passes too many barriers",
  "the arrivals at one of its barriers do not add up to that barrier's count",
}

--- A thread's row has a time for each lane, and then the latest of them.
local LATEST, LANE_COLUMNS, ALL_LANES = 32, 33, 2 ^ 32 - 1

local uses, fence = shared_uses.of_kernel, shared_uses.fence
local rank, blocks, threads = shared_uses.rank, shared_uses.blocks, shared_uses.threads

local function block_warps() return rshift(threads() + 31, 5) end
local function warps() return block_warps() * blocks() end
local function most_mbarriers() return math.min(32 * blocks(), MOST_MBARRIERS) end
local function columns() return warps() + most_mbarriers() end
local function groups_of(number, ends) return GROUPS + (3 * number + ends - WITH_GROUP) * (RECENT_GROUPS + 1) end
local function row(number) return groups_of(warps(), WITH_GROUP) + number * (columns() + EXTRA_COLUMNS) end
local function flag_row(address) return row(warps() + band(rshift(address, 2), 2 ^ 22 - 1) % FLAGS) end
local function cluster_row(parity) return row(warps() + FLAGS + parity) end
local function block_row(parity) return cluster_row(2 + 2 * rank() + parity) end
local function named_row(id) return cluster_row(2 + 2 * blocks() + 2 * (rank() * NAMED_BARRIERS + band(id, 15))) end
local function mbarrier_row(number) return cluster_row(2 + 2 * (1 + NAMED_BARRIERS) * blocks() + 2 * number) end
local function closed(open) return open + columns() + EXTRA_COLUMNS end

---@param nt neutrino
---@return nt.Ordering
return function(nt)
  local cells = nt.shadow("ordering.cells", { space = "block", type = "u32", cells = CELLS })
  local mbarriers = nt.shadow("ordering.mbarriers", { space = "shared", type = "u32", bytes = 8 })
  local lanes = nt.shadow("ordering.lanes", { space = "block", type = "u32", cells = LANE_COLUMNS })
  lanes.scale = "threads"
  local doubts = nt.log("ordering.doubts", { "reason:u32" }, { limit = 1 })
  local time, floor, parity, cluster_parity = nt.reg "u32", nt.reg "u32", nt.reg "u32", nt.reg "u32"
  local synced = nt.reg "u32" -- Where lanes sync apart: the time before which the whole warp's accesses are over.
  local committed = { [WITH_GROUP] = nt.reg "u32", [WITH_BULK_GROUP] = nt.reg "u32", [OF_PRODUCTS] = nt.reg "u32" }

  local function own_warp() return rank() * block_warps() + nt.warp() end
  local function doubt(condition, reason)
    if condition then doubts:save { reason = reason } end
  end

  local function merge_column(column, from, to) cells:max(to + column, cells:get(from + column)) end
  local function merge(from, to) nt.loop(warps() + cells:get(MBARRIERS_MADE), merge_column, from, to) end
  local function merge_once(_, from, to) merge(from, to) end

  --- Like nt.probe, but only in kernels for which `uses()[need]` holds.
  local function follow(need, sites, body, when)
    nt.probe(sites, { when = when }, function(op)
      if uses().has_accesses and uses()[need] then body(op) end
    end)
  end

  --- Ends the present time of the lanes that are here. They stand for their warp, unless they sync apart.
  local function tick(is_apart)
    time = nt.reduce(time, "max") + 1
    if nt.leader() then cells:max(FLOORS + 2 * rank() + parity, time + 1) end
    if nt.leader(nt.ballot(not is_apart)) then cells:max(row(own_warp()) + own_warp(), time) end
    if uses().parts_lanes and not is_apart then synced = time end
    doubt(time >= TIMES - 2, TOO_LONG)
  end

  local function release(to, leads)
    doubt(leads and closed(closed(to)) > CELLS * blocks(), TOO_MANY)
    nt.loop(leads, merge_once, row(own_warp()), to)
  end

  local function acquire(from, leads) nt.loop(leads, merge_once, from, row(own_warp())) end

  local function catch_up()
    local warps_time = cells:get(row(own_warp()) + own_warp())
    time = math.max(time, warps_time)
    if uses().parts_lanes then synced = math.max(synced, warps_time) end
  end

  --- The floor covers a block's own accesses. Only what it learnt of copies and other blocks needs a row.
  local function shares_rows() return uses().parts_warps and (blocks() > 1 or cells:get(MBARRIERS_MADE) > 0) end

  local function is_named(op) return uses().parts_warps and #op.inputs > (op.opcode:find "%.red" and 2 or 1) end

  follow("has_accesses", "barrier:block", function(op)
    local leads, arriving = nt.leader(), nt.popcount(nt.active())
    tick()
    if not is_named(op) then return release(block_row(parity), leads and shares_rows()) end
    local open, count = named_row(op.inputs[1]), op.inputs[2]
    -- A barrier counts whole warps, also where the block ends inside one.
    if nt.ballot(nt.thread() == threads() - 1) ~= 0 then arriving = arriving + 32 * block_warps() - threads() end
    release(open, leads)
    fence()
    if not leads then return end
    local arrived = cells:add(open + columns() + PENDING, arriving) + arriving
    doubt(arrived > count, MISCOUNTED)
    if arrived ~= count then return end
    cells:add(open + columns() + PENDING, -count)
    fence()
    nt.loop(true, merge_once, open, closed(open))
  end)

  follow("has_accesses", "barrier:block", function(op)
    if op.opcode:find "arrive" then return end
    if is_named(op) then
      local from = closed(named_row(op.inputs[1]))
      acquire(from, nt.leader())
      doubt(cells:get(from + own_warp()) < time, MISCOUNTED)
      return catch_up()
    end
    acquire(block_row(parity), nt.leader() and shares_rows())
    floor = cells:get(FLOORS + 2 * rank() + parity)
    time, parity = floor, 1 - parity
    if uses().parts_lanes then synced = floor end
  end, "after")

  local function lane_row(lane) return (rank() * threads() + 32 * nt.warp() + lane) * LANE_COLUMNS end
  local function is_apart(op) return uses().parts_lanes and band(op.inputs[1], ALL_LANES) ~= ALL_LANES end

  follow("has_accesses", "barrier:warp", function(op)
    tick(is_apart(op))
    if not is_apart(op) then return end
    lanes:set(lane_row(nt.lane()) + nt.lane(), time)
    lanes:set(lane_row(nt.lane()) + LATEST, time)
  end)

  local function gather_lane(lane, column, members)
    if band(rshift(members, lane), 1) == 0 or 32 * nt.warp() + lane >= threads() then return end
    lanes:max(lane_row(nt.lane()) + column, lanes:get(lane_row(lane) + column))
  end

  local function tell_lane(lane, column, members, known)
    if band(rshift(members, lane), 1) ~= 0 then lanes:set(lane_row(lane) + column, known) end
  end

  --- The members that are here take the columns in turn.
  local function share_column(turn, members, here)
    local column = turn * nt.popcount(here) + nt.popcount(band(here, lshift(1, nt.lane()) - 1))
    if column >= LANE_COLUMNS then return 1 end
    nt.loop(nt.log2(members) + 1, gather_lane, column, members)
    nt.loop(nt.log2(here) + 1, tell_lane, column, here, lanes:get(lane_row(nt.lane()) + column))
  end

  follow("has_accesses", "barrier:warp", function(op)
    if not uses().parts_lanes then return catch_up() end
    local members = band(op.inputs[1], ALL_LANES)
    nt.loop(is_apart(op) and LANE_COLUMNS or 0, share_column, members, band(members, nt.active()))
    if not is_apart(op) then return catch_up() end
    time = math.max(time, lanes:get(lane_row(nt.lane()) + LATEST))
  end, "after")

  follow("parts_warps", "barrier.cluster.arrive", function()
    tick()
    release(cluster_row(cluster_parity), nt.leader())
    fence()
  end)

  follow("parts_warps", "barrier.cluster.wait", function()
    acquire(cluster_row(cluster_parity), nt.leader())
    catch_up()
    cluster_parity = 1 - cluster_parity
  end, "after")

  local function note_group(index, groups, last) cells:set(groups + 1 + (last - index) % RECENT_GROUPS, time) end

  local function finish_groups(ends, left)
    local groups, finished = groups_of(own_warp(), ends), math.max(committed[ends] - left, 0)
    doubt(finished >= TIMES - 2 ^ 10, TOO_LONG)
    nt.loop(math.min(finished - cells:max(groups, finished), RECENT_GROUPS), note_group, groups, finished - 1)
  end

  follow("has_copies", "cp.commit_group cp.wait_group cp.wait_all wgmma.commit_group wgmma.wait_group", function(op)
    local ends = op.opcode:find "^wgmma" and OF_PRODUCTS or op.opcode:find "bulk" and WITH_BULK_GROUP or WITH_GROUP
    if not op.opcode:find "wait_group" then committed[ends] = committed[ends] + 1 end
    if op.opcode:find "wait" then finish_groups(ends, #op.inputs > 0 and op.inputs[1] or 0) end
  end)

  follow("parts_warps", "mbarrier.init", function(op)
    local number = mbarriers:get(op.mbarrier) - 1
    if number < 0 then number = cells:add(MBARRIERS_MADE, 1) end
    doubt(number >= most_mbarriers(), TOO_MANY)
    mbarriers:set(op.mbarrier, number + 1)
    cells:set(mbarrier_row(number) + columns() + PENDING, op.inputs[1])
    cells:set(mbarrier_row(number) + columns() + EXPECTED, op.inputs[1])
    fence()
  end)

  local function close_phase(_, open, number)
    doubt(cells:add(open + warps() + number, 1) >= TIMES / MOST_MBARRIERS - 2, TOO_LONG)
    merge(open, closed(open))
    cells:add(open + columns() + PENDING, cells:get(open + columns() + EXPECTED))
  end

  follow("parts_warps", "mbarrier.arrive mbarrier.arrive_drop cp.mbarrier.arrive tcgen05.commit", function(op)
    local number = mbarriers:get(op.mbarrier) - 1
    local open, count = mbarrier_row(number), 1
    if op.opcode:find "^cp" then
      committed[WITH_GROUP], count = committed[WITH_GROUP] + 1, op.opcode:find "noinc" and 1 or 0
      finish_groups(WITH_GROUP, 0)
    elseif #op.inputs > 0 and not op.opcode:find "expect_tx" then
      count = op.inputs[1]
    end
    tick()
    release(open, nt.leader(nt.match(number)))
    if op.opcode:find "drop" then cells:add(open + columns() + EXPECTED, -count) end
    fence()
    local pending = cells:add(open + columns() + PENDING, -count)
    doubt(count > 0 and (pending < count or pending >= 2 ^ 31), MISCOUNTED)
    fence()
    nt.loop(count > 0 and pending == count, close_phase, open, number)
    fence()
  end)

  follow("parts_warps", "mbarrier.test_wait mbarrier.try_wait", function(op)
    local number, has_passed = mbarriers:get(op.mbarrier) - 1, op.outputs[1]
    local open, leads = mbarrier_row(number), nt.leader(band(nt.match(number), nt.ballot(has_passed)))
    acquire(closed(open), leads)
    if leads then cells:max(open + columns() + SEEN, cells:get(closed(open) + warps() + number)) end
    if has_passed then catch_up() end
  end, "after")

  -- A lock or a flag: what comes before a fence is over for those who read an atomic or a volatile written after it.
  follow("has_flags", "membar fence atom.release atom.acq_rel red.release st.release", function(op)
    if op.opcode:find "proxy" or op.opcode:find "mbarrier" then return end
    tick()
    cells:set(HAS_FENCED, 1)
    fence()
  end)

  local function leads_at(flag) return nt.leader(nt.match(flag)) and cells:get(HAS_FENCED) ~= 0 end

  follow("has_flags", "atom red st.volatile st.relaxed st.release", function(op)
    if not op.space then return end
    release(flag_row(op.addr), leads_at(flag_row(op.addr)))
    fence()
  end)

  follow("has_flags", "atom ld.volatile ld.relaxed ld.acquire", function(op)
    if not op.space then return end
    fence()
    acquire(flag_row(op.addr), leads_at(flag_row(op.addr)))
    if cells:get(HAS_FENCED) ~= 0 then catch_up() end
  end, "after")

  local function now(op)
    local ends, when, opcode = AT_ONCE, time, op.opcode
    if opcode:find "mbarrier" then
      local number = mbarriers:get(op.mbarrier) - 1
      local phase = cells:get(mbarrier_row(number) + columns() + SEEN) + 1
      ends, when = WITH_MBARRIER, phase * MOST_MBARRIERS + band(number, MOST_MBARRIERS - 1)
    elseif opcode:find "^cp" then
      ends = opcode:find "bulk" and WITH_BULK_GROUP or WITH_GROUP
      when = committed[ends]
    elseif opcode:find "^wgmma" then
      ends, when = WITH_GROUP, committed[OF_PRODUCTS]
    end
    local who = rank() * 1024 + nt.thread() + (opcode:find "%.aligned" and BY_WARP or 0)
    return bor(lshift(ends, ENDS_SHIFT), lshift(band(when, TIMES - 1), TIME_SHIFT), who)
  end

  --- When a copy ended, in its thread's time; or UNDER_WAY or LONG_AGO. Numbers compile to less code than conditions.
  local function end_of_copy(_, ends, when, number, is_product)
    local by_mbarrier, groups = ends == WITH_MBARRIER, groups_of(number, is_product and OF_PRODUCTS or ends)
    local time_then = cells:get(groups + 1 + when % RECENT_GROUPS)
    local finished = cells:get(by_mbarrier and row(own_warp()) + warps() + when % MOST_MBARRIERS or groups)
    local since = by_mbarrier and (finished + 1 - nt.div(when, MOST_MBARRIERS)) * RECENT_GROUPS or finished - when
    if since >= RECENT_GROUPS then time_then = LONG_AGO end
    return since <= 0 and UNDER_WAY or time_then
  end

  local function is_over(moment, is_product)
    local ends = uses().has_copies and band(rshift(moment, ENDS_SHIFT), 3) or AT_ONCE
    local when = band(rshift(moment, TIME_SHIFT), TIMES - 1)
    local thread, block = band(moment, 1023), blocks() > 1 and band(rshift(moment, 10), 15) or 0
    local number = block * block_warps() + rshift(thread, 5)
    if ends ~= AT_ONCE then when = nt.loop(true, end_of_copy, ends, when, number, is_product) end
    local known, known_in_warp = block == rank() and floor or 0, time
    if uses().parts_warps then known = math.max(known, cells:get(row(own_warp()) + number)) end
    if uses().parts_lanes then known_in_warp = math.max(synced, lanes:get(lane_row(nt.lane()) + thread % 32)) end
    if thread == nt.thread() or band(moment, BY_WARP) ~= 0 then known_in_warp = UNDER_WAY end
    return when < (number == own_warp() and known_in_warp or known)
  end

  local function is_over_in_group(index, moment, is_product)
    return is_over(bit.bxor(moment, 32 * index), is_product) and 1 or 0
  end

  --- A wgmma is one operation of four warps, so it is over once any of them has waited for it.
  local function precedes(moment)
    if not uses().has_products then return is_over(moment, false) end
    local is_product = band(rshift(moment, ENDS_SHIFT), 3) == WITH_GROUP and band(moment, BY_WARP) ~= 0
    return nt.loop(is_product and GROUP_WARPS or 1, is_over_in_group, moment, is_product) ~= 0
  end

  local function doubt_about(run, kernel)
    if kernel.code.compiler == "gcc" then return "GCC has the lanes of a warp repeat each other's accesses, in step" end
    for site in kernel:sites() do
      local opcode = site.opcode or ""
      if opcode:find "multicast" then return "it uses " .. opcode end
      if opcode:find "^barrier%.cluster" and run.sample_blocks > 1 then
        return "only some blocks of a cluster were probed"
      end
    end
    local record = doubts:records(kernel)()
    return record and REASONS[record.reason]
  end

  local order = {
    now = now,
    precedes = precedes,
    horizon = function() return blocks() > 1 and 0 or lshift(floor, TIME_SHIFT) end,
    doubt = doubt_about,
  }
  order.rival = history(nt, order)
  return order
end
