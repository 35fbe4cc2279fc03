--- Races in shared memory: two accesses to a byte, one of them a write, with nothing that orders them.
---
---   $ neutrino run races -- ./reverse
---   Variable  Access                In                              Races with             Of
---   tile      load at reverse.cu:9  thread 32 of block 0, launch 1  store at reverse.cu:7  thread 31 of block 0
---
--- The run exits with 1, unless --set fail=none. It goes by the barriers, and not by what happened to come first.
--- Two atomic or volatile accesses do not race, and neither do two stores of the same value.
local nt = require "neutrino"

local gate = nt.gate "any race, or none"

--- A rival's site comes without its high bits. A moment ends with a block's rank in its cluster, and a thread.
local SITES, RANKS, THREADS = 2 ^ 16, 16, 1024

local order = nt.ordering()
local counts = nt.counter("counts", { "races:u32" })
local FIELDS = { "own:u32", "other:u32", "other_site:u32" }
local examples = nt.log("examples", FIELDS, { limit = 2 ^ 16 })
-- A race may end in a fault, which only a durable log outlives. That is slow, so it has a thread's first race alone.
local firsts = nt.log("firsts", FIELDS, { durable = true, limit = 1024 })
local described = nt.reg "u32"

local function save(_, op, site, moment)
  local example = { own = order.now(op), other = moment, other_site = site }
  examples:save(example)
  if described == 0 then firsts:save(example) end
end

nt.probe("shared:load shared:store shared:atomic barrier:mbarrier", function(op)
  local site, moment = order.rival(op)
  local is_new = site ~= 0 and described ~= nt.site()
  nt.loop(nt.leader(nt.ballot(is_new)), save, op, site, moment)
  if site == 0 then return end
  described = nt.site()
  counts:add { races = 1 }
end)

local COLUMNS = "variable, access, thread as In, rival as Races with, rivals_thread as Of"
local RACE = "a race in %s: nothing orders the %s, in %s, and the %s, in %s"

local function rank_of(moment) return nt.div(moment, THREADS) % RANKS end

local function describe(site)
  local place = site.line and site.file:match "[^/]*$" .. ":" .. site.line or "PTX line " .. site.ptx_line
  return ("%s at %s"):format(site.access or site.opcode:match "^mbarrier%.[%w_]+", place)
end

--- Adds a row for each pair of lines, and returns how many accesses race.
local function report(run, kernel)
  local doubt = order.doubt(run, kernel)
  if doubt then return gate.doubt(run, ("%s was not checked for races, as %s"):format(kernel.label, doubt)) end
  local sites, rows, is_listed = {}, {}, {}
  for site in kernel:sites() do
    if site.access or site.class == "barrier" then sites[site.id % SITES] = site end
  end
  for example in (kernel.lost > 0 and firsts or examples):records(kernel) do
    local site, other = example.site, sites[example.other_site] or example.site
    local first, second = describe(site), describe(other)
    if not is_listed[first .. second] then
      is_listed[first .. second], is_listed[second .. first] = true, true
      local who, rank = example.launch:thread_name(example.block, example.other % THREADS), rank_of(example.other)
      if rank ~= rank_of(example.own) then who = who:gsub(" of .*", " of the cluster's block " .. rank) end
      local variable, own = site.variable or other.variable or "shared memory", nt.thread_of(example)
      table.insert(rows, { variable = variable, access = first, thread = own, rival = second, rivals_thread = who })
      if #rows <= 3 then kernel:finding(RACE:format(variable, first, own, second, who), site) end
    end
  end
  kernel:table("Races in shared memory", rows, COLUMNS)
  kernel:metric("races.accesses", math.max(counts:total(kernel).races, #rows))
  return kernel.metrics["races.accesses"]
end

nt.on("report", function(run)
  local races = nt.total(run:kernels(), function(kernel) return kernel.probed > 0 and report(run, kernel) end)
  gate.check(run, races == 0, ("shared-memory accesses that race: %d"):format(races))
end)
