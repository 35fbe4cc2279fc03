--- Accesses outside their allocation or shared variable, with line and thread, even when that kills the kernel.
---
---   $ neutrino run bounds -- ./saxpy
---   Line        Access  Times  The first                                        In
---   saxpy.cu:5  store      24  is just past the end of argument 4 (4000 bytes)  thread 232 of block 3, launch 1
---
--- The run exits with 1, unless --set fail=none. Allocations are as they were at the launch, and each tensor of PyTorch
--- or CuPy is one. An address that is computed from an argument or a shared variable must stay in it, so an overrun
--- into a neighbour is caught. One that was loaded from memory need only be in some allocation. An access that is far
--- from every allocation and does not fault is counted apart as unknown. It passes only in a program that uses the
--- device's malloc, whose heap only the driver knows. Local memory is not checked.
local nt = require "neutrino"

local gate = nt.gate "any access out of bounds, or none"

local EXAMPLES_PER_THREAD = 8
--- A GPU maps memory in pages, so it may let a stray access pass that far. The heap may begin sooner.
local PAGE, NEAR = 2 ^ 21, 1024
local uses_heap = false

local counts = nt.counter("counts", { "lanes:u32" }, { per = "site" })
-- Only a durable log outlives a fault. It is slow, so a warp writes one record for all its lanes, and few of them.
local FIELDS = { "address:addr", "offset:s32", "bytes:u32", "lanes:u32" }
local examples = nt.log("examples", FIELDS, { durable = true, limit = 1024 })
local described = nt.reg "u32"

-- This inserts nothing. It lets the report see whether the device's malloc is in use.
nt.probe("call", function() end)

--- The driver gives a cooperative launch some memory for its grid's barrier.
local function is_grid_barrier(address)
  local text = "{ .reg .b32 high, low; mov.u32 high, %%envreg1; mov.u32 low, %%envreg2; mov.b64 %0, {low, high}; }"
  local workspace = nt.asm(text, { outputs = { "u64" } })
  return workspace ~= 0 and address >= workspace and address < workspace + 64
end

local function note(op, strays)
  local lanes = nt.ballot(strays)
  local first = nt.leader(lanes)
  if not strays then return end
  counts:add { lanes = 1 }
  if described >= EXAMPLES_PER_THREAD then return end
  described = described + 1
  if not first then return end
  examples:save { address = op.addr, offset = op.offset or 0, bytes = op.bytes, lanes = nt.popcount(lanes) }
end

nt.probe("global:load global:store global:atomic", function(op)
  local is_allocated = nt.allocated(op.addr, op.needed or op.bytes, op.pointer)
  note(op, op.bytes > 0 and not is_allocated and not is_grid_barrier(op.addr))
end)

nt.probe("shared:load shared:store shared:atomic", function(op)
  if op.offset == nil then return end
  note(op, op.bytes > 0 and (op.offset < 0 or op.offset + (op.needed or op.bytes) > op.extent))
end)

--- A row for each site that strayed, in the order seen. Its `first` example is a certain one if it has any.
local function stray_sites(kernel)
  local rows, by_site = {}, {}
  local function row_of(site)
    by_site[site] = by_site[site] or { site = site, lanes = 0 }
    if by_site[site].lanes == 0 and not by_site[site].first then table.insert(rows, by_site[site]) end
    return by_site[site]
  end
  for example in examples:records(kernel) do
    local row, launch = row_of(example.site), example.launch
    -- A fault takes the counters with it.
    row.lanes = row.lanes + (launch.lost and example.lanes or 0)
    local reached, origin = launch:allocation(example.address), launch:origin(example.site)
    if reached and origin and reached.id ~= origin.id then row.neighbour = row.neighbour or reached end
    if not row.certain then
      local _, gap = nt.place_of(example)
      local is_near = gap < (uses_heap and NEAR or PAGE)
      row.certain = origin ~= nil or example.site.variable ~= nil or is_near or launch.lost and not uses_heap
      if row.certain or not row.first then row.first = example end
    end
  end
  for total in counts:totals(kernel, "site") do
    local row = row_of(total.site)
    row.lanes = row.lanes + total.lanes
  end
  return rows
end

local FAR = "%s: %s uses memory that is far from every allocation that Neutrino saw, so it cannot be checked"

---@return integer violations
local function report(run, kernel)
  local neighbours, certain, doubtful = {}, {}, {}
  for _, row in ipairs(stray_sites(kernel)) do
    -- A site with no example came after the log was full, and goes with those that filled it.
    local is_certain = row.certain or row.site.variable or not row.first and #certain > 0
    table.insert(is_certain and certain or doubtful, row)
    local line = row.site.line or row.site
    neighbours[line] = neighbours[line] or row.neighbour
  end
  -- Only if nothing else explains a fault is it put down to what may be the heap.
  if #certain == 0 and kernel.lost > 0 then
    certain, doubtful = doubtful, certain
  end
  nt.sum_metrics(kernel, certain, { ["bounds.violations"] = "lanes" })
  nt.sum_metrics(kernel, doubtful, { ["bounds.unknown"] = "lanes" })
  nt.list_finds(kernel, "Accesses out of bounds", nt.by_line(kernel, certain, { split = "access" }), function(line)
    local neighbour = neighbours[line.site.line or line.site]
    return ("out of bounds: the %s of %d bytes %s"):format(line.access, line.first.bytes, line.place),
      neighbour and "this line reaches into a neighbour, " .. nt.name_of(neighbour)
  end, "access, lanes as Times")
  if #doubtful > 0 and not uses_heap then
    gate.doubt(run, FAR:format(kernel.label, nt.by_line(kernel, doubtful)[1].where))
  end
  return kernel.metrics["bounds.violations"]
end

nt.on("report", function(run)
  local function mallocs(kernel)
    return nt.total(kernel:sites(), function(site) return site.callee == "malloc" end)
  end
  -- The device runtime has memory of its own too, for the arguments of the kernels that it launches.
  uses_heap = nt.total(run:kernels(), mallocs) + nt.total(run:kernels(), "has_children") > 0
  -- A kernel that faulted has lost its counters, but its durable log is still there.
  local violations = nt.total(run:kernels(), function(kernel) return kernel.probed > 0 and report(run, kernel) end)
  gate.check(run, violations == 0, ("accesses out of bounds: %d"):format(violations))
end)
