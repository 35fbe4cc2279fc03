--- Races in shared memory: two accesses to a byte, one of them a write, with nothing that orders them.
---
---   $ neutrino run races -- ./reverse
---   Variable  Access                In                              Races with             Of
---   tile      load at reverse.cu:9  thread 32 of block 0, launch 1  store at reverse.cu:7  thread 31 of block 0
---
--- The run exits with 1, unless --set fail=none. It goes by the barriers, and not by what happened to come first.
--- Two atomic or volatile accesses do not race, and neither do two stores of the same value.
local nt = require "neutrino"
local band, bor, lshift, rshift = bit.band, bit.bor, bit.lshift, bit.rshift

local fail = nt.param("fail", "any", "what makes the run exit with 1: any race, or none")
assert(fail == "any" or fail == "none" or fail == "nan", "fail must be any or none") -- The third is for nan.

--- A word remembers its last write and read, and one more of each by another thread. VALUE is the last write again.
local WRITE, OTHER_WRITE, READ, OTHER_READ, VALUE = 1, 2, 3, 4, 5
--- A stamp is a moment, a site (or in VALUE a hash), whether the access is atomic, and a bit for each byte.
local MOMENT_SHIFT, SITE_SHIFT, SITES, ATOMIC, BYTES = 22, 5, 2 ^ 17, 16, 15
local LANE, UNLIKE = 31 * 2 ^ MOMENT_SHIFT, (2 ^ 14 - 32) * 2 ^ MOMENT_SHIFT + ATOMIC

local order = nt.ordering()
local words = nt.shadow("words", { space = "shared", type = "u64", cells = 5 })
local counts = nt.counter("counts", { "races:u32" })
local examples = nt.log("examples", { "own:b64", "other:b64" }, { limit = 2 ^ 16 })
local described = nt.reg "u32"

local function site_of(stamp) return band(rshift(stamp, SITE_SHIFT), SITES - 1) end
local function with_site(stamp, site) return stamp + lshift(band(site, SITES - 1) - site_of(stamp), SITE_SHIFT) end
local function thread_of(stamp) return band(rshift(stamp, MOMENT_SHIFT), 2 ^ 14 - 1) end

--- Gives the stamp that this one displaces. That is kept if it may still race, and above all if it is unlike this one:
--- another warp's, or plain where this is atomic.
local function remember(at, stamp, cell, horizon)
  local last = words:swap(at, stamp, cell)
  local other = last >= horizon and words:get(at, cell + 1) or 0
  local change, is_stale = bit.bxor(last, stamp), other < horizon
  local is_kept = last >= horizon and (is_stale or band(stamp, last, bit.bnot(other), ATOMIC) == 0)
  local has_room = is_stale or band(bit.bxor(other, stamp), UNLIKE) == 0
  if is_kept and has_room and band(change, LANE + BYTES) ~= 0 then words:set(at, last, cell + 1) end
  if is_kept and band(change, UNLIKE) ~= 0 then words:set(at, last, cell + 1) end
  return last
end

local function conflict(index, stamp, ...)
  local other = 0
  for place, candidate in ipairs { ... } do
    if index == place - 1 then other = candidate end
  end
  local both, is_over = band(stamp, other), order.precedes(rshift(other, MOMENT_SHIFT))
  if band(both, BYTES) ~= 0 and band(both, ATOMIC) == 0 and not is_over then return other end
end

local function first_conflict(horizon, stamp, ...)
  return nt.loop(math.max(...) >= horizon and select("#", ...) or 0, conflict, stamp, ...)
end

local function check_word(index, op, stamp, hash, horizon)
  local at = band(op.addr, 2 ^ 30 - 1) + 4 * band(index, 2 ^ 16 - 1)
  if op.access == "load" then
    remember(at, stamp, READ, horizon)
    local write = words:get(at, WRITE)
    return first_conflict(horizon, stamp, write, write >= horizon and words:get(at, OTHER_WRITE) or 0)
  end
  local valued = with_site(stamp, hash)
  local rival, write = words:swap(at, valued, VALUE), remember(at, stamp, WRITE, horizon)
  rival = band(bit.bxor(rival, valued), 2 ^ MOMENT_SHIFT - 1) ~= 0 and with_site(rival, site_of(write)) or 0
  local other_write = words:get(at, OTHER_WRITE)
  -- The last write was compared with this one, and may have had its value.
  if band(other_write, ATOMIC + BYTES) == band(stamp, ATOMIC + BYTES) then other_write = 0 end
  return first_conflict(horizon, stamp, rival, other_write, words:get(at, READ), words:get(at, OTHER_READ))
end

--- Of what a store writes. The values of a copy or a matrix are not known, so its site stands for them.
local function hash_of(op)
  local hash = 0
  for _, input in ipairs(op.opcode:find "^st%." and op.inputs or { nt.site() }) do
    hash = (bit.rol(hash, 29) + nt.bits(input)) * 0x61C8864680B583EBLL
  end
  return rshift(hash, 47)
end

nt.probe("shared:load shared:store shared:atomic", function(op)
  local is_atomic = op.access == "atomic"
    or op.opcode:find "%.volatile"
    or op.opcode:find "%.rel"
    or op.opcode:find "%.acq"
  local bytes = op.bytes >= 4 and BYTES or lshift(lshift(1, op.bytes) - 1, op.addr % 4)
  local stamp =
    bor(lshift(order.now(op), MOMENT_SHIFT), lshift(nt.site() % SITES, SITE_SHIFT), is_atomic and ATOMIC or 0, bytes)
  local horizon = math.max(lshift(order.horizon(), MOMENT_SHIFT), 1)
  local other = nt.loop(rshift(op.bytes + 3, 2), check_word, op, stamp, op.access ~= "load" and hash_of(op), horizon)
  local is_new = other ~= 0 and described ~= nt.site()
  if nt.leader(nt.ballot(is_new)) then examples:save { own = stamp, other = other } end
  if other == 0 then return end
  described = nt.site()
  counts:add { races = 1 }
end)

local COLUMNS = { "Variable", "Access", "In", "Races with", "Of" }

local function describe(site)
  local place = site.line and site.file:match "[^/]*$" .. ":" .. site.line or "PTX line " .. site.ptx_line
  return ("%s at %s"):format(site.access, place)
end

--- A row for each pair of lines.
local function report(run, kernel)
  local sites, rows, is_listed = {}, {}, {}
  for site in kernel:sites() do
    if site.access then sites[site.id % SITES] = site end
  end
  for example in examples:records(kernel) do
    local site, other = example.site, sites[tonumber(site_of(example.other))] or example.site
    local first, second, thread = describe(site), describe(other), tonumber(thread_of(example.other)) or 0
    if not is_listed[first .. second] then
      is_listed[first .. second], is_listed[second .. first] = true, true
      local who, rank = example.launch:thread_name(example.block, thread % 1024), nt.div(thread, 1024)
      if rank ~= rshift(thread_of(example.own), 10) then
        who = who:gsub(" of .*", " of the cluster's block " .. rank)
      end
      local variable, own = site.variable or other.variable or "shared memory", nt.thread_of(example)
      table.insert(rows, { Variable = variable, Access = first, In = own, ["Races with"] = second, Of = who })
      local message = ("a race in %s: nothing orders the %s, in %s, and the %s, in %s"):format(
        variable,
        first,
        own,
        second,
        who
      )
      if #rows <= 3 then run:finding(message, { kernel = kernel, site = site }) end
    end
  end
  if #rows > 0 then run:table("Races in shared memory", rows, { kernel = kernel, columns = COLUMNS, limit = 10 }) end
  kernel:metric("races.accesses", counts:total(kernel).races)
  return kernel.metrics["races.accesses"]
end

nt.on("report", function(run)
  local races = 0
  for kernel in run:probed_kernels() do
    local doubt = order.doubt(run, kernel)
    local message = doubt and ("%s was not checked for races, as %s"):format(kernel.label, doubt)
    if message and fail == "none" then run:warn(message) end
    if message and fail ~= "none" then run:check(false, message) end
    races = races + (doubt and 0 or report(run, kernel))
  end
  if fail ~= "none" then run:check(races == 0, ("shared-memory accesses that race: %d"):format(races)) end
end)
