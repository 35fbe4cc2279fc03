--- Shared-memory bank conflicts: the wavefronts that each warp's request takes, per source line.
---
---   $ neutrino run banks -- ./transpose
---   Line             Access  Requests  Wavefronts  Conflicts  Ways
---   transpose.cu:26  load       8,192     262,144    253,952    32
---
--- A wavefront serves one word from each of 32 banks, and conflicts are wavefronts beyond the ideal. Lanes that load
--- or store one word share it; atomics take turns. The figures are modelled: they count adjacent accesses as the one
--- wide access that ptxas is expected to make of them, and serve wide ones as compute capability 7.x is known to.
--- Tiled and bulk accesses (wmma, TMA) are listed, and not counted.
local nt = require "neutrino"

local BY_SITE, ROW = { per = "site", by_pattern = true }, 128 -- the bytes of all banks
local counts = nt.counter("counts", { "requests:u64", "wavefronts:u64", "ideal:u64" }, BY_SITE)
local strides = nt.counter("strides", { "uneven:u64", "even:u64", "least:u32", "most:u32" }, BY_SITE)

nt.probe("shared:load shared:store shared:atomic", function(op)
  local wavefronts, ideal, is_counted = nt.wavefronts(op)
  local stride, is_even = nt.stride(op.addr)
  if not is_counted then return end
  counts:add { requests = 1, wavefronts = wavefronts, ideal = ideal }
  if wavefronts == ideal then return end
  strides:add { even = is_even and 1 or 0, uneven = is_even and 0 or 1 }
  strides:min { least = stride }
  strides:max { most = stride }
end)

local ADVICE = "%.3g-way bank conflicts on %s %s. %s"
local CURES = {
  atomic = "Combine values within the warp first, or give each warp a copy",
  scattered = "The indices follow no stride: give groups of lanes their own copies of the table, or reorder the data",
  columns = "Threads go down a column, %d bytes apart. Pad each row of the array, or swizzle its indices",
  rows = "A warp spans rows that start in the same banks. Keep each warp within a row, or shift the rows apart",
  spaced = "Neighbouring threads are %s bytes apart. Change the indexing so that they touch neighbouring %s",
}

---@return string
local function cure_for(kernel, site)
  local pattern = select(2, nt.by_key(strides:totals(kernel, "site"), "id"))[site.id]
  local width, least, most = math.max(site.merged or site.unrolled or site.bytes or 4, 4), pattern.least, pattern.most
  if site.access == "atomic" then return CURES.atomic end
  if pattern.uneven > pattern.even then return CURES.scattered end
  if least == most and least / width % 2 ~= 0 then return CURES.rows end
  if least == most and least >= ROW / 2 and least >= 8 * width then return CURES.columns:format(least) end
  local pieces = width > 4 and ("pieces of %d bytes"):format(width) or "words"
  return CURES.spaced:format(least == most and least or ("%d to %d"):format(least, most), pieces)
end

local METRICS =
  { ["smem.requests"] = "requests", ["smem.wavefronts"] = "wavefronts", ["smem.bank_conflicts"] = "conflicts" }
local COLUMNS = "where as Line, access, requests, wavefronts, conflicts, ways"

nt.describe_metric("smem.bank_conflicts", { headline = 3 })

nt.on("report:kernel", function(run, kernel)
  local rows, gpu = counts:totals(kernel, "site"), nt.gpu(run.device)
  for row in rows do
    row.conflicts, row.replays = row.wavefronts - row.ideal, nt.replays(gpu, row.requests, row.wavefronts)
    row.needless = row.replays - nt.replays(gpu, row.requests, row.ideal)
  end
  kernel:note_work { shared_replays = nt.total(rows, "replays") }
  nt.sum_metrics(kernel, rows, METRICS, { basis = "modelled" })

  -- A line has its first site, which is then its worst.
  local lines = nt.by_line(kernel, nt.rank(rows, "conflicts"), { split = "access", rank = "conflicts", inlined = true })
  for rank, line in ipairs(lines) do
    line.ways = line.wavefronts / line.ideal
    if rank <= 3 and line.ways >= 1.5 and line.conflicts >= kernel.metrics["smem.wavefronts"] / 50 then
      -- No request can do worse than one wavefront for each lane.
      local how_often = line.wavefronts == 32 * line.requests and "every" or "the average"
      local message = ADVICE:format(line.ways, how_often, line.access, cure_for(kernel, line.site))
      kernel:finding(message, line.site, { shared_replays = line.needless })
    end
  end
  kernel:table("Shared memory wavefronts (modelled)", lines, COLUMNS)
  if nt.total(rows, "conflicts") > 0 then run:source(kernel, { metrics = { "smem.bank_conflicts" } }) end
  local function is_outside(site) return site.tiled or site.bulk end
  nt.list_sites(kernel, "Tiled and bulk accesses, outside the counts of wavefronts", is_outside)
end)
