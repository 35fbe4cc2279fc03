--- How well global accesses coalesce: the 32-byte sectors that each warp's request touches, per source line.
---
---   $ neutrino run coalescing -- ./transpose
---   Line             Access  Requests  Sectors  Sectors/request  Ideal  Efficiency
---   transpose.cu:19  store      8,192  262,144               32      4       12.5%
---
--- A request is one warp running one access. Its ideal is the fewest sectors that could hold the distinct bytes it
--- asks for, and its efficiency those bytes over the bytes of its sectors. A cache may serve a sector that an earlier
--- request brought in, so these are not DRAM traffic. Tiled and bulk accesses (wmma, TMA) are listed, and not
--- counted.
local nt = require "neutrino"

local SECTOR = 32
local counts = nt.counter("counts", { "requests:u64", "sectors:u64", "ideal:u64", "bytes:u64" }, { per = "site" })

---@param site nt.Site
local function is_outside(site) return site.tiled or site.opcode:find "bulk" ~= nil end

nt.probe("global:load global:store global:atomic", function(op)
  if is_outside(op) then return end
  -- An access is aligned, so it lies in one sector. An asynchronous copy may read less than its size, or nothing.
  local touches = op.bytes > 0
  local sectors, bytes = nt.distinct(nt.div(op.addr, SECTOR), touches), nt.distinct(op.addr) * op.bytes
  if op.opcode:find "^cp" then
    local is_first = nt.leader(nt.match(touches and op.addr or -1))
    bytes = nt.reduce(is_first and math.min(op.bytes, 16) or 0)
  end
  if nt.leader() and sectors > 0 then
    counts:add { requests = 1, sectors = sectors, ideal = nt.div(bytes + SECTOR - 1, SECTOR), bytes = bytes }
  end
end)

local METRICS = { ["gmem.excess_sectors"] = "excess" }
for _, access in ipairs { "load", "store", "atomic" } do
  METRICS["gmem." .. access .. "_requests"] = access .. "_requests"
  METRICS["gmem." .. access .. "_sectors"] = access .. "_sectors"
end
local COLUMNS = {
  "access",
  "requests",
  "sectors",
  { key = "per_request", title = "Sectors/request" },
  { key = "ideal_per_request", title = "Ideal" },
  { key = "efficiency", unit = "ratio" },
}
local ADVICE = "uncoalesced %ss%s take %.3g sectors a request where %.3g would do. "
  .. "Have neighbouring threads touch neighbouring, aligned addresses"

nt.describe_metric("gmem.efficiency", { headline = 2 })
nt.describe_metric("gmem.excess_sectors", { headline = 6 })

nt.on("report:kernel", function(run, kernel)
  local rows = counts:totals(kernel, "site")
  for row in rows do
    row[row.site.access .. "_requests"], row[row.site.access .. "_sectors"] = row.requests, row.sectors
    row.excess = row.sectors - row.ideal
  end
  nt.sum_metrics(kernel, rows, METRICS, { sparse = true })
  local sectors, bytes = nt.total(rows, "sectors"), nt.total(rows, "bytes")
  if sectors > 0 then kernel:metric("gmem.efficiency", bytes / (SECTOR * sectors), { unit = "ratio" }) end

  local first_launch = run:launches_with_results(kernel)()
  local lines = nt.by_line(kernel, rows, { split = "access", rank = "excess" })
  for rank, line in ipairs(lines) do
    line.per_request, line.ideal_per_request = line.sectors / line.requests, line.ideal / line.requests
    line.efficiency = line.bytes / (SECTOR * line.sectors)
    if rank <= 3 and line.excess >= line.ideal / 4 and line.excess >= sectors / 20 then
      local origin = first_launch and first_launch:origin(line.site)
      local of_tensor = origin and origin.name and " of " .. origin.name or ""
      local message = ADVICE:format(line.access, of_tensor, line.per_request, line.ideal_per_request)
      run:finding(message, { kernel = kernel, site = line.site })
    end
  end
  nt.line_table(kernel, "Global memory sectors", lines, COLUMNS)
  if nt.total(rows, "excess") > 0 then run:source(kernel, { metrics = { "gmem.excess_sectors" } }) end
  nt.list_sites(kernel, "Tiled and bulk accesses, outside the counts of sectors", is_outside)
end)
