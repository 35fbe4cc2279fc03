--- Hit rates in L1 and L2, and the bytes that reach L2 and DRAM, by kernel, source line and tensor.
---
---   $ neutrino run caches -- ./transpose
---   Line             Access  Sectors  L1 hits  L2 bytes  L2 hits  DRAM read  DRAM written
---   transpose.cu:19  load     32,768       0%     1 MiB       0%      1 MiB           0 B
---
--- The sectors are counted, and the rest is modelled from them, on a GPU too. As in Nsight Compute, each launch starts
--- with empty caches, every store hits in L2, and what L2 still holds at the end is not written to DRAM.
--- Past about 250,000 lines touched, a launch is judged by a sample of its addresses; --log-size raises that.
local nt = require "neutrino"

local SECTOR = 32
local trace = nt.cache_trace()
local counts = nt.counter("counts", { "requests:u64", "sectors:u64", "crowded:u64" }, { per = "site" })

local function save_line(index, op, first, stop)
  local line = nt.div(first, 4) + index
  local from, to = math.max(first - 4 * line, 0), math.min(stop - 4 * line, 4)
  trace.save(op, line, bit.lshift(1, to) - bit.lshift(1, from))
end

nt.probe("global:load global:store global:atomic", function(op)
  local touches, sector = op.bytes > 0, nt.div(op.addr, SECTOR)
  if op.tiled or op.bulk then
    local stop = nt.div(op.addr + op.bytes + SECTOR - 1, SECTOR)
    nt.loop(touches and nt.div(stop + 3, 4) - nt.div(sector, 4) or 0, save_line, op, sector, stop)
    return counts:add { sectors = touches and stop - sector or 0 }
  end
  local group, sectors = nt.match(touches and nt.div(sector, 4) or -1), 0
  for place = 0, 3 do
    sectors = sectors + (bit.band(nt.ballot(sector % 4 == place), group) ~= 0 and bit.lshift(1, place) or 0)
  end
  -- Lines that start in one bank of L1 take turns.
  local leads = nt.leader(group) and touches
  local crowded = nt.popcount(bit.band(nt.match(nt.div(op.addr, 4) % 32), nt.ballot(leads)))
  local all = nt.distinct(sector, touches)
  if nt.leader() then counts:add { requests = 1, sectors = all, crowded = crowded } end
  if leads then trace.save(op, nt.div(sector, 4), sectors) end
end)

local BYTES = { ["l2.read_bytes"] = "l2_read", ["l2.write_bytes"] = "l2_written", ["dram.read_bytes"] = "dram_read" }
BYTES["dram.write_bytes"] = "dram_written"
local COLUMNS = "sectors, l1_rate:ratio as L1 hits, l2:bytes as L2 bytes, l2_rate:ratio as L2 hits, "
  .. "dram_read:bytes as DRAM read, dram_written:bytes as DRAM written"

local function with_rates(rows)
  for _, row in ipairs(rows) do
    row.l1_rate, row.l2_rate = nt.share(row.l1_hits, row.sectors), row.l2 > 0 and 1 - row.dram_read / row.l2 or nil
    row.sectors = math.floor(row.sectors + 0.5)
  end
  return rows
end

nt.describe_metric("dram.read_bytes", { headline = 3 })

nt.on("report:kernel", function(run, kernel)
  local rows, thinning = trace.replay(kernel, counts)
  nt.sum_metrics(kernel, rows, BYTES, { unit = "bytes", basis = "modelled", sparse = true })
  local all = with_rates(nt.by_key(rows, function() return "all" end))[1] or {}
  if all.l1_rate then kernel:metric("l1.hit_rate", all.l1_rate, { unit = "ratio", basis = "modelled" }) end
  if all.l2_rate then kernel:metric("l2.hit_rate", all.l2_rate, { unit = "ratio", basis = "modelled" }) end
  if thinning > 1 then kernel:metric("caches.thinning", thinning, { unit = "lines per sample" }) end

  local lines = with_rates(nt.by_line(kernel, rows, { split = "access", rank = "l2" }))
  kernel:table("Caches by line (modelled)", lines, "where as Line, access, " .. COLUMNS)
  kernel:table("Caches by tensor (modelled)", with_rates(nt.by_key(rows, "tensor")), "tensor, " .. COLUMNS)

  local gpu, sites = nt.gpu(run.device), counts:totals(kernel, "site")
  local function replays(row) return nt.replays(gpu, row.requests, math.max(row.sectors / 4, row.crowded)) end
  local loaded = nt.total(sites, function(row) return row.site.access == "load" and row.sectors end)
  kernel:note_work { global_replays = nt.total(sites, replays), loaded_sectors = loaded, sectors = all.sectors or 0 }
end)
