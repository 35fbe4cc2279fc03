--- nt.cache_trace: records which lines of memory warps use, and runs them through a model of the device's caches.
--- A long trace keeps every use of some of the lines, and the caches are scaled down to match.
local ffi = require "ffi"
local gpus = require "neutrino.model.gpus"
local groups = require "neutrino.script.groups"
local library = require "neutrino.model.library"
local mistake = require "neutrino.sys.mistake"

---@class nt.CacheTrace
---@field save fun(op: nt.Op, line: integer, sectors: integer) On the device. `sectors` is a mask of four bits.
---@field replay fun(kernel: nt.Kernel, counts: nt.Counter): nt.CacheRow[], number And the most thinning of a launch.

--- What became of the sectors of one site and tensor. The last five are in bytes.
---@class nt.CacheRow
---@field site nt.Site
---@field tensor string
---@field sectors number
---@field l1_hits number
---@field l2 number What L1 passed on, which is also `l2_read` or `l2_written`.
---@field l2_read number?
---@field l2_written number?
---@field dram_read number
---@field dram_written number

--- The same for a launch's records, which may be a sample. The last four are shares of the sectors.
---@class nt.CacheShares
---@field site nt.Site
---@field tensor string
---@field sectors number
---@field l1_hits number
---@field passed number On to L2.
---@field dram_read number
---@field dram_written number

local SECTOR_BYTES, LINE_BYTES, RESERVED_SHARED_BYTES = 32, 128, 1024
local GOLDEN = 0x9E3779B9
--- An L1 is too small to scale down far, so one SM in this many records that many times the lines.
local FAVOUR = 32
local TOUCHES, PAST_L1 = { load = 0, store = 1, atomic = 2 }, 4
local BYPASSES = { "%.cg", "%.cv%.", "%.volatile", "%.relaxed", "%.acquire", "%.release", "%.mmio", "%.bulk" }
local MOST_OWNERS, MOST_ROWS = 2 ^ 16, 10000

--- As enum touch.
---@param op nt.Op
---@return integer
local function touch_of(op)
  local is_past = false
  for index = 1, #BYPASSES do
    is_past = is_past or op.opcode:find(BYPASSES[index]) ~= nil and not op.opcode:find "%.cta%."
  end
  return TOUCHES[op.access] + (is_past and PAST_L1 or 0)
end

--- Numbers each pair of a site and a tensor, from 0.
---@param launch nt.Launch
---@param rows table[] Gets one for each.
---@return fun(site: integer, address: number): integer
local function owners_in(launch, rows)
  local sites, last_of_site, numbers = launch.kernel.code:sites(), {}, {}
  return function(site, address)
    local last = last_of_site[site]
    if last and address >= last.base and address < last.stop then return last.owner end
    local base, bytes, label = launch:band(address)
    local tensor = #rows < MOST_OWNERS - #sites and label or "elsewhere"
    local key = site .. " " .. tensor
    if not numbers[key] then
      numbers[key] = #rows
      table.insert(rows, { site = sites[site], tensor = tensor })
    end
    last_of_site[site] = { base = base or address, stop = (base or address) + (bytes or 1), owner = numbers[key] }
    return numbers[key]
  end
end

---@param log nt.Log
---@param launch nt.Launch
---@param rows table[]
---@param share number
---@return any requests, integer count
local function read_requests(log, launch, rows, share)
  local total, count, owner_of = 0, 0, owners_in(launch, rows)
  for _, length in log:batches(launch) do
    total = total + length
  end
  local requests = ffi.new("struct trace_request[?]", total + 1)
  for records, length in log:batches(launch) do
    for index = 0, length - 1 do
      local record, request = records[index], requests[count + index]
      local sectors, sm, line = bit.band(record.facts, 15), bit.rshift(record.facts, 8), tonumber(record.line)
      local first = bit.band(sectors, -sectors)
      local address = line * LINE_BYTES + (first == 8 and 96 or first == 4 and 64 or first == 2 and 32 or 0)
      request.time, request.line, request.site, request.sm = record.time, record.line, record.site, sm
      request.warp = (record.block * 32 + bit.rshift(record.thread, 5) + 1) % 2 ^ 32
      request.sectors, request.touch = sectors, bit.band(bit.rshift(record.facts, 4), 7)
      request.owner, request.is_favoured = owner_of(record.site, address), sm % FAVOUR == 0
      request.is_common = not request.is_favoured or tonumber(record.line * GOLDEN % 2 ^ 32) <= share * 2 ^ 32
    end
    count = count + length
  end
  return requests, count
end

---@param log nt.Log
---@param launch nt.Launch
---@param device table
---@return nt.CacheShares[], number
local function replay_launch(log, launch, device)
  local model, rows, thinning = library(), {}, log:thinning(launch)
  local requests, count = read_requests(log, launch, rows, 1 / thinning)
  local counts, gpu = ffi.new("struct trace_counts[?]", #rows + 1), gpus.text(gpus.like(device))
  local shared = launch.kernel.shared_bytes
    + launch.shared
    + (device.reserved_shared_per_block and RESERVED_SHARED_BYTES or 0)
  local problem = model.trace_replay(ffi.new("struct trace", {
    gpu,
    shared * math.max(launch.blocks_per_sm, 1),
    1 / thinning,
    math.min(FAVOUR / thinning, 1),
    requests,
    count,
    counts,
  }))
  if problem ~= nil then mistake.raise("the model of %s cannot run: %s", gpu:match "name=(.*)", ffi.string(problem)) end
  for index, row in ipairs(rows) do
    local own = counts[index - 1]
    row.l1_hits, row.passed = own.l1_hits / own.weighted, own.passed / own.weighted
    row.sectors = own.common * thinning
    row.dram_read, row.dram_written =
      own.dram_read / math.max(own.common, 1), own.dram_written / math.max(own.common, 1)
  end
  -- The requests must outlive the call, which has only their address.
  return requests and rows, thinning
end

--- Stands in for a site that the sample missed. Many sectors escape only by being the same few again and again.
---@param site nt.Site
---@param sectors number
---@param thinning number
---@return nt.CacheShares
local function unsampled(site, sectors, thinning)
  local hits, is_load = sectors > 8 * 4 * thinning and 1 or 0, site.access == "load"
  local shares = { site = site, tensor = "not in the sample", sectors = 1, l1_hits = hits, dram_written = 0 }
  shares.passed, shares.dram_read = is_load and 1 - hits or 1, is_load and 1 - hits or 0
  return shares
end

--- Shares out a site's exact count of sectors as the sample of them went.
---@param rows nt.CacheRow[]
---@param exact { site: nt.Site, sectors: number }
---@param sampled nt.CacheShares[]
---@param thinning number
local function add_site(rows, exact, sampled, thinning)
  local site, seen = exact.site, groups.total(sampled, "sectors")
  if seen == 0 then
    sampled, seen = { unsampled(site, exact.sectors, thinning) }, 1
  end
  for _, part in ipairs(sampled) do
    local own = exact.sectors * part.sectors / seen
    local row = { site = site, tensor = part.tensor, sectors = own, l1_hits = own * part.l1_hits }
    row.l2 = SECTOR_BYTES * own * part.passed
    row.dram_read = math.min(SECTOR_BYTES * own * part.dram_read, row.l2)
    row.dram_written = SECTOR_BYTES * own * part.dram_written
    row[site.access == "load" and "l2_read" or "l2_written"] = row.l2
    table.insert(rows, row)
  end
end

---@param log nt.Log
---@param kernel nt.Kernel
---@param counts nt.Counter
---@return nt.CacheRow[], number
local function replay(log, kernel, counts)
  local is_counter = type(counts) == "table" and counts.kind == "counter" and counts.fields_by_name.sectors
  if type(kernel) ~= "table" or not rawget(kernel, "symbol") or not is_counter then
    mistake.raise "a trace's replay takes a kernel, and a counter per site with a field called sectors"
  end
  local run, rows, most_thinning = kernel:need_run "a trace's replay", {}, 1
  for launch in run:launches_with_results(kernel) do
    local of_site, parts, thinning = {}, replay_launch(log, launch, run.device)
    for _, part in ipairs(parts) do
      of_site[part.site.id] = of_site[part.site.id] or {}
      table.insert(of_site[part.site.id], part)
    end
    for exact in counts:totals(launch, "site") do
      if exact.sectors > 0 then add_site(rows, exact, of_site[exact.site.id] or {}, thinning) end
    end
    most_thinning = math.max(most_thinning, thinning)
    -- A row for each launch would grow with the run.
    if #rows > MOST_ROWS then rows = groups.by_key(rows, function(row) return row.site.id .. " " .. row.tensor end) end
  end
  return rows, most_thinning
end

---@param nt table
---@return nt.CacheTrace
return function(nt)
  local log = nt.log("cache_trace", { "time:s64", "line:u64", "facts:u32" }, { sample = "ranks" })
  local function save(op, line, sectors)
    local rank = bit.band(bit.band(line, 0xFFFFFFFF) * GOLDEN, 0xFFFFFFFF)
    local record = { time = nt.time(), line = line, facts = nt.sm() * 256 + touch_of(op) * 16 + sectors }
    log:save(record, nt.sm() % FAVOUR == 0 and nt.div(rank, FAVOUR) or rank)
  end
  return { save = save, replay = function(kernel, counts) return replay(log, kernel, counts) end }
end
