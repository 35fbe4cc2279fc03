--- Global accesses outside every live allocation, with line and thread, even when the access then kills the kernel.
---
---   $ neutrino run bounds -- ./saxpy
---   Line        Access  Times  The first                                        In
---   saxpy.cu:5  store      24  is just past the end of argument 4 (4000 bytes)  thread 232 of block 3, launch 1
---
--- The run exits with 1, unless --set fail=none. Allocations are as they were at the launch, and each tensor of PyTorch
--- or CuPy is one. An address that is computed from an argument must stay in that argument's allocation, so an overrun
--- into a neighbour is caught. One that was loaded from memory need only be in some allocation. An access that is far
--- from every allocation and does not fault is in memory that only the driver knows, such as the heap of the device's
--- malloc, and is counted apart as unknown. Shared and local memory are not checked.
local nt = require "neutrino"

local fail = nt.param("fail", "any", "what makes the run exit with 1: any access out of bounds, or none")
-- The third is for nan, which often shares a run and has a parameter of this name.
assert(fail == "any" or fail == "none" or fail == "nan", "fail must be any or none")

local EXAMPLES_PER_THREAD = 8
--- A GPU maps memory in pages, so it may let a stray access pass that far. The heap may begin sooner.
local PAGE, NEAR = 2 ^ 21, 1024
local uses_heap = false

local counts = nt.counter("counts", { "lanes:u32" }, { per = "site" })
-- Only a durable log outlives a fault. It is slow, so a warp writes one record for all its lanes, and few of them.
local examples = nt.log("examples", { "address:addr", "bytes:u32", "lanes:u32" }, { durable = true, limit = 1024 })
local described = nt.reg "u32"

-- This inserts nothing. It lets the report see whether the device's malloc is in use.
nt.probe("call", function() end)

--- The driver gives a cooperative launch some memory for its grid's barrier.
---@param address integer
local function is_grid_barrier(address)
  local text = "{ .reg .b32 high, low; mov.u32 high, %%envreg1; mov.u32 low, %%envreg2; mov.b64 %0, {low, high}; }"
  local workspace = nt.asm(text, { outputs = { "u64" } })
  return workspace ~= 0 and address >= workspace and address < workspace + 64
end

nt.probe("global:load global:store global:atomic", function(op)
  local strays = op.bytes > 0 and not nt.allocated(op.addr, op.bytes, op.pointer) and not is_grid_barrier(op.addr)
  local lanes = nt.ballot(strays)
  local first = nt.leader(lanes)
  if not strays then return end
  counts:add { lanes = 1 }
  if described < EXAMPLES_PER_THREAD then
    if first then examples:save { address = op.addr, bytes = op.bytes, lanes = nt.popcount(lanes) } end
    described = described + 1
  end
end)

---@param allocation nt.Allocation
---@return string
local function name_of(allocation)
  local name = allocation.name or allocation.arg and "argument " .. allocation.arg or "an allocation"
  return ("%s (%d bytes)"):format(name, allocation.bytes)
end

--- Where an access is from an allocation that it is not wholly in, and how far outside.
---@param address number
---@param bytes integer
---@param allocation nt.Allocation
---@return string, number
local function relation(address, bytes, allocation)
  local offset, size, name = address - allocation.base, allocation.bytes, name_of(allocation)
  if allocation.freed then return ("is %d bytes into %s, which has been freed"):format(offset, name), 0 end
  if offset < 0 then return ("is %d bytes before %s"):format(-offset, name), -offset end
  if offset < size then return ("runs %d bytes over the end of %s"):format(offset + bytes - size, name), 0 end
  if offset == size then return "is just past the end of " .. name, 0 end
  return ("is %d bytes past the end of %s"):format(offset - size, name), offset - size
end

--- Where an access is, in words, and whether it is certainly a mistake.
---@param example table
---@return string, boolean
local function locate(example)
  local launch, address = example.launch, tonumber(example.address) --[[@as number]]
  local absolute = "is at 0x" .. bit.tohex(example.address):gsub("^0+(.)", "%1")
  if address < PAGE then return absolute .. ", as through a null pointer", true end
  local origin = launch:origin(example.site)
  local allocation = origin or launch:nearest_allocation(address)
  if not allocation then return absolute .. ", with nothing allocated", launch.lost end
  local place, gap = relation(address, example.bytes, allocation)
  local element = launch:element(address, example.site)
  if origin and element then place = place .. ", at " .. element end
  if not origin and gap >= 2 ^ 32 then return absolute .. ", far from every allocation", launch.lost end
  return place, origin ~= nil or launch.lost or gap < (uses_heap and NEAR or PAGE)
end

local COLUMNS = {
  { key = "where", title = "Line" },
  { key = "access", title = "Access" },
  { key = "lanes", title = "Times" },
  { key = "place", title = "The first" },
  { key = "thread", title = "In" },
}

--- A row for each site that strayed, in the order seen. Its `first` example is a certain one if it has any.
---@param kernel nt.Kernel
---@return table[]
local function stray_sites(kernel)
  local rows, by_site = {}, {}
  local function row_of(site)
    if not by_site[site] then
      by_site[site] = { site = site, lanes = 0 }
      table.insert(rows, by_site[site])
    end
    return by_site[site]
  end
  for example in examples:records(kernel) do
    local row = row_of(example.site)
    -- A fault takes the counters with it.
    row.lanes = row.lanes + (example.launch.lost and example.lanes or 0)
    local reached, origin = example.launch:allocation(example.address), example.launch:origin(example.site)
    if reached and origin and reached.id ~= origin.id then row.neighbour = row.neighbour or reached end
    if not (row.first and row.first.certain) then
      example.place, example.certain = locate(example)
      if example.certain or not row.first then row.first = example end
    end
  end
  for total in counts:totals(kernel, "site") do
    row_of(total.site).lanes = row_of(total.site).lanes + total.lanes
  end
  return rows
end

---@param run nt.Run
---@param kernel nt.Kernel
---@return integer violations
local function report(run, kernel)
  local rows, firsts, neighbours, certain, doubtful = stray_sites(kernel), {}, {}, {}, {}
  for _, row in ipairs(rows) do
    -- A site with no example came after the log was full, and goes with those that filled it.
    local is_certain = #certain > 0
    if row.first then is_certain = row.first.certain end
    table.insert(is_certain and certain or doubtful, row)
    firsts[row.site] = row.first
    local line = row.site.line or row.site
    neighbours[line] = neighbours[line] or row.neighbour
  end
  nt.sum_metrics(kernel, certain, { ["bounds.violations"] = "lanes" })
  nt.sum_metrics(kernel, doubtful, { ["bounds.unknown"] = "lanes" })
  local lines = nt.by_line(kernel, certain, { split = "access" })
  for rank, line in ipairs(lines) do
    local first = firsts[line.site]
    if first then
      local launch = first.launch
      local process = launch.rank and " of rank " .. launch.rank or ""
      line.place = first.place
      line.thread = ("%s, launch %d%s"):format(launch:thread_name(first.block, first.thread), launch.nth, process)
    end
    if first and rank <= 3 then
      local message = "out of bounds: the %s of %d bytes %s, in %s%s"
      local neighbour = neighbours[line.site.line or line.site]
      local spills = neighbour and "; this line reaches into a neighbour, " .. name_of(neighbour) or ""
      run:finding(
        message:format(line.access, first.bytes, line.place, line.thread, spills),
        { kernel = kernel, site = line.site }
      )
    end
  end
  if #lines > 0 then run:table("Accesses out of bounds", lines, { kernel = kernel, columns = COLUMNS, limit = 10 }) end
  if #doubtful > 0 and not uses_heap then
    local message = "%s: %s uses memory that is far from every allocation that Neutrino saw, and does not fault"
    run:warn(message:format(kernel.label, nt.by_line(kernel, doubtful)[1].where))
  end
  return kernel.metrics["bounds.violations"]
end

nt.on("report", function(run)
  for kernel in run:kernels() do
    for site in kernel:sites() do
      uses_heap = uses_heap or site.callee == "malloc"
    end
  end
  local violations = 0
  for kernel in run:kernels() do
    -- A kernel that faulted has lost its counters, but its durable log is still there.
    if kernel.probed > 0 then violations = violations + report(run, kernel) end
  end
  if fail ~= "none" then run:check(violations == 0, ("global accesses out of bounds: %d"):format(violations)) end
end)
