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

local COLUMNS = {
  { key = "where", title = "Line" },
  { key = "access", title = "Access" },
  { key = "requests", title = "Requests" },
  { key = "sectors", title = "Sectors" },
  { key = "per_request", title = "Sectors/request" },
  { key = "ideal_per_request", title = "Ideal" },
  { key = "efficiency", title = "Efficiency", unit = "ratio" },
}
local ADVICE = "uncoalesced %ss%s take %.3g sectors a request where %.3g would do. "
  .. "Have neighbouring threads touch neighbouring, aligned addresses"

--- Names what a site accesses, if that has a name.
---@param run nt.Run
---@param kernel nt.Kernel
---@param site nt.Site
---@return string
local function of_tensor(run, kernel, site)
  for launch in run:launches(kernel) do
    if launch.probed then
      local origin = launch:origin(site)
      return origin and origin.name and " of " .. origin.name or ""
    end
  end
  return ""
end

---@param run nt.Run
---@param kernel nt.Kernel
local function report(run, kernel)
  local rows, sectors, bytes = counts:totals(kernel, "site"), 0, 0
  for row in rows do
    row[row.site.access .. "_requests"], row[row.site.access .. "_sectors"] = row.requests, row.sectors
    row.excess = row.sectors - row.ideal
    sectors = sectors + row.sectors
    bytes = bytes + row.bytes
  end
  nt.sum_metrics(kernel, rows, {
    ["gmem.load_requests"] = "load_requests",
    ["gmem.load_sectors"] = "load_sectors",
    ["gmem.store_requests"] = "store_requests",
    ["gmem.store_sectors"] = "store_sectors",
    ["gmem.atomic_requests"] = "atomic_requests",
    ["gmem.atomic_sectors"] = "atomic_sectors",
    ["gmem.excess_sectors"] = "excess",
  }, { sparse = true })
  if sectors == 0 then return end
  kernel:metric("gmem.efficiency", bytes / (SECTOR * sectors), { unit = "ratio" })

  local lines = nt.by_line(kernel, rows, { split = "access", rank = "excess" })
  for rank, line in ipairs(lines) do
    line.per_request, line.ideal_per_request = line.sectors / line.requests, line.ideal / line.requests
    line.efficiency = line.bytes / (SECTOR * line.sectors)
    if rank <= 3 and line.excess >= line.ideal / 4 and line.excess >= sectors / 20 then
      local message =
        ADVICE:format(line.access, of_tensor(run, kernel, line.site), line.per_request, line.ideal_per_request)
      run:finding(message, { kernel = kernel, site = line.site })
    end
  end
  run:table("Global memory sectors", lines, { kernel = kernel, columns = COLUMNS, limit = 10 })
  if lines[1].excess > 0 then run:source(kernel, { metrics = { "gmem.excess_sectors" } }) end
end

nt.describe_metric("gmem.efficiency", { headline = 2 })
nt.describe_metric("gmem.excess_sectors", { headline = 6 })

nt.on("report", function(run)
  for kernel in run:probed_kernels() do
    report(run, kernel)
    nt.list_sites(kernel, "Tiled and bulk accesses, outside the counts of sectors", is_outside)
  end
end)
