--- How well global accesses coalesce: the 32-byte sectors that each warp's request touches, per source line.
---
---   $ neutrino run coalescing -- ./transpose
---   Line             Access  Requests  Sectors  Sectors/request  Ideal  Efficiency
---   transpose.cu:19  store      8,192  262,144               32      4       12.5%
---
--- A request is one warp running one access, or a bulk copy, or a row of a TMA copy. Its ideal is the fewest sectors
--- that could hold its distinct bytes, and its efficiency those bytes over its sectors'. These are not DRAM traffic.
local nt = require "neutrino"

local SECTOR = 32
-- `near` and `far` count the requests whose lanes keep a stride, which is short or long.
local FIELDS = { "requests:u64", "sectors:u64", "ideal:u64", "bytes:u64", "near:u64", "far:u64" }
local counts = nt.counter("counts", FIELDS, { per = "site", by_pattern = true })

nt.probe("global:load global:store global:atomic", function(op)
  local sectors, bytes, is_counted = nt.sectors(op)
  local stride, is_even = nt.stride(op.addr)
  is_even = is_even and not op.tiled and not op.bulk
  local is_near = stride <= 2 * SECTOR and stride > op.bytes
  local near, far = is_even and is_near and 1 or 0, is_even and not is_near and 1 or 0
  if not is_counted then return end
  local ideal = nt.div(bytes + SECTOR - 1, SECTOR)
  counts:add { requests = 1, sectors = sectors, ideal = ideal, bytes = bytes, near = near, far = far }
end)

local ADVICE = "uncoalesced %ss%s take %.3g sectors a request where %.3g would do. %s"
local FOR_THREADS = "Have neighbouring threads touch neighbouring, aligned addresses"
local FOR_NEAR = "Each thread's elements lie together: move them in one wider access, such as a float4, "
  .. "or give each field an array of its own"
local FOR_SCATTERED = "Its addresses follow no stride: sort or group the indices, so that a warp's lie close together"
local FOR_ROWS = "Align its rows to 32 bytes, and make them a multiple of that"

---@return string
local function cure_for(line)
  if line.site.tiled or line.site.bulk then return FOR_ROWS end
  if line.near > line.requests / 2 then return FOR_NEAR end
  return line.near + line.far < line.requests / 2 and FOR_SCATTERED or FOR_THREADS
end

local METRICS = { ["gmem.{access}_requests"] = "requests", ["gmem.{access}_sectors"] = "sectors" }
METRICS["gmem.excess_sectors"] = "excess"
local COLUMNS = "where as Line, access, requests, sectors, per_request as Sectors/request, ideal_per_request as Ideal, "
  .. "efficiency:ratio"

nt.describe_metric("gmem.efficiency", { headline = 2 })
nt.describe_metric("gmem.excess_sectors", { headline = 6 })

nt.on("report:kernel", function(run, kernel)
  local rows = counts:totals(kernel, "site")
  for row in rows do
    row.excess, row.loaded = row.sectors - row.ideal, row.site.access == "load" and row.bytes or 0
  end
  nt.sum_metrics(kernel, rows, METRICS)
  local sectors, bytes = nt.total(rows, "sectors"), nt.total(rows, "bytes")
  if sectors > 0 then kernel:metric("gmem.efficiency", bytes / (SECTOR * sectors), { unit = "ratio" }) end

  local work = { excess = nt.total(rows, "excess"), loaded_bytes = nt.total(rows, "loaded"), near = 0, near_loaded = 0 }
  local lines = nt.by_line(kernel, rows, { split = "access", rank = "excess", inlined = true })
  for rank, line in ipairs(lines) do
    line.per_request, line.ideal_per_request = line.sectors / line.requests, line.ideal / line.requests
    line.efficiency = line.bytes / (SECTOR * line.sectors)
    local cure, loaded = cure_for(line), line.access == "load" and line.excess or 0
    if cure == FOR_NEAR then
      work.near, work.near_loaded = work.near + line.excess, work.near_loaded + loaded
    end
    if rank <= 3 and line.excess >= line.ideal / 4 and line.excess >= sectors / 20 then
      local origin = run:launches_with_results(kernel)():origin(line.site)
      local of_tensor = origin and origin.name and " of " .. origin.name or ""
      local message = ADVICE:format(line.access, of_tensor, line.per_request, line.ideal_per_request, cure)
      kernel:finding(message, line.site, { sectors = line.excess, loaded_sectors = loaded })
    end
  end
  kernel:note_work(work)
  kernel:table("Global memory sectors", lines, COLUMNS)
  if work.excess > 0 then run:source(kernel, { metrics = { "gmem.excess_sectors" } }) end
end)
