--- One run for why kernels are slow: time, bandwidth, FLOP/s, resources, occupancy, a roofline plot and findings.
---
---   $ neutrino run metrics -- ./transpose
---   finding: tiled, transpose.cu:26: 32-way bank conflicts on every load. Pad each row of the array, or ...
---   $ neutrino run metrics --set preset=quick -- ./app      # bytes and FLOPs alone
---   $ neutrino run metrics --set preset=memory -- ./app     # with footprint, coalescing and banks
---   $ neutrino run metrics --set preset=compute -- ./app    # with divergence and mix
---
--- Probes slow a kernel, so it probes the first of each set of like launches and times the others. Launches are alike
--- if they differ only in pointers and floats, so work that depends on the data is taken to repeat. Where nothing
--- repeats, times and rates include the probes and are marked. Bytes are those requested: cache hit rates and DRAM
--- traffic need hardware counters, and a kernel that the caches serve can pass the peak bandwidth.
local nt = require "neutrino"

local PRESETS = {
  all = "footprint coalescing banks divergence mix",
  quick = "",
  memory = "footprint coalescing banks",
  compute = "divergence mix",
}
local preset = nt.param("preset", "all", "all, quick, memory or compute")
local most_probed = nt.param("most_probed", 16, "launches of a kernel to probe at most, in each process")
assert(PRESETS[preset], "preset must be all, quick, memory or compute")

local bytes_of, flops_of = nt.use "gmem_bytes", nt.use "flops"
for name in PRESETS[preset]:gmatch "%S+" do
  nt.use(name)
end

--- A launch's shape, and its shape with the arguments that may be sizes. Pointers lie above 2^32.
---@param launch nt.Launch
---@return string shape, string likeness
local function describe(launch)
  local sizes = {}
  for _, arg in ipairs(launch.args) do
    if type(arg) == "string" or type(arg) == "number" and arg % 1 == 0 and arg < 2 ^ 32 then
      table.insert(sizes, arg)
    end
  end
  local shape = ("%s %s %d"):format(table.concat(launch.grid, "x"), table.concat(launch.block, "x"), launch.shared)
  return shape, shape .. " " .. table.concat(sizes, " ")
end

-- An argument such as a step number makes every launch unlike, so no shape is probed twice in a row.
local histories = {}
nt.on("launch", function(launch)
  local id = launch.kernel.id .. (launch.label or "")
  local history = histories[id] or { probed = 0, seen = {}, just_probed = {} }
  histories[id] = history
  if not launch.probed or history.probed >= most_probed then
    launch.probed = false
    return
  end
  local shape, likeness = describe(launch)
  launch.probed = not history.seen[likeness] and not history.just_probed[shape]
  history.just_probed[shape] = launch.probed
  if launch.probed then
    history.probed, history.seen[likeness] = history.probed + 1, true
  end
end)

--- Returns a function that gives the bytes and FLOPs of a launch: its own, a like one's, or else those of its shape, if
--- that was probed more than once and they never changed.
---@param run nt.Run
---@param kernel nt.Kernel
---@return fun(launch: nt.Launch): { bytes: number, flops: number }?
local function learn_work(run, kernel)
  local own, by_likeness, by_shape = {}, {}, {}
  for launch in run:launches(kernel) do
    if launch.probed and not launch.lost then
      local shape, likeness = describe(launch)
      local work = { bytes = bytes_of(launch), flops = flops_of(launch) }
      local first = by_shape[shape] or work
      first.repeats = first ~= work
      first.varies = first.varies or first.bytes ~= work.bytes or first.flops ~= work.flops
      own[launch], by_likeness[likeness], by_shape[shape] = work, work, first
    end
  end
  return function(launch)
    if launch.probed then return own[launch] end
    local shape, likeness = describe(launch)
    local first = by_shape[shape]
    return by_likeness[likeness] or first and first.repeats and not first.varies and first or nil
  end
end

--- Sums up the timed launches that were probed, or those that were not.
---@param run nt.Run
---@param kernel nt.Kernel
---@param probed boolean
---@param work_of fun(launch: nt.Launch): table?
local function sum_launches(run, kernel, probed, work_of)
  local sum = { probed = probed, count = 0, ns = 0, min = math.huge, max = 0, bytes = 0, flops = 0, work_ns = 0 }
  for launch in run:launches(kernel) do
    if launch.probed == probed and launch.end_ns then
      local ns, work = launch.end_ns - launch.start_ns, work_of(launch)
      sum.count, sum.ns, sum.min, sum.max = sum.count + 1, sum.ns + ns, math.min(sum.min, ns), math.max(sum.max, ns)
      if work then
        sum.bytes, sum.flops, sum.work_ns = sum.bytes + work.bytes, sum.flops + work.flops, sum.work_ns + ns
      end
    end
  end
  return sum
end

---@param run nt.Run
---@param kernel nt.Kernel
---@param set fun(title: string, name: string, value: number, unit: string, basis: string?, with_probes: boolean?)
local function measure(run, kernel, set)
  local work_of = learn_work(run, kernel)
  local unprobed, probed = sum_launches(run, kernel, false, work_of), sum_launches(run, kernel, true, work_of)
  local times = unprobed.count > 0 and unprobed or probed
  if times.count > 0 then
    set("Least duration", "duration.min_ns", times.min, "ns/launch", "measured", times.probed)
    set("Mean duration", "duration.mean_ns", times.ns / times.count, "ns/launch", "measured", times.probed)
    set("Greatest duration", "duration.max_ns", times.max, "ns/launch", "measured", times.probed)
    kernel:metric("duration.probed", times.probed and 1 or 0, { unit = "ratio" })
  end
  if kernel.probed == kernel.lost then return end
  local rates, peak = unprobed.work_ns > 0 and unprobed or probed, run.device.memory_bytes_per_second
  -- Counts from a sample of blocks are not those of the launch that was timed.
  local has_rates = rates.work_ns > 0 and run.sample_blocks == 1
  local work = has_rates and rates or { bytes = bytes_of(kernel), flops = flops_of(kernel) }
  if work.bytes > 0 then set("Arithmetic intensity", "flops.per_byte", work.flops / work.bytes, "flop/byte") end
  if not has_rates then return end
  local bandwidth = rates.bytes / rates.work_ns * 1e9
  set("Bandwidth requested", "rate.bytes", bandwidth, "bytes/s", "measured", rates.probed)
  if peak then
    set("Share of peak bandwidth", "rate.peak_share", bandwidth / peak, "ratio", "measured", rates.probed)
  end
  set("FLOP/s", "rate.flops", rates.flops / rates.work_ns * 1e9, "flop/s", "measured", rates.probed)
  kernel:metric("rate.probed", rates.probed and 1 or 0, { unit = "ratio" })
end

--- What a kernel takes of an SM, at the launch with the most threads.
---@param run nt.Run
---@param kernel nt.Kernel
---@param set function
local function describe_resources(run, kernel, set)
  local device, largest, blocks, threads = run.device, nil, 0, 0
  for launch in run:launches(kernel) do
    local grid, block = launch.grid.x * launch.grid.y * launch.grid.z, launch.block.x * launch.block.y * launch.block.z
    if grid * block > blocks * threads then
      largest, blocks, threads = launch, grid, block
    end
  end
  if not largest then return end
  local shared = kernel.shared_bytes + largest.shared
  set("Registers", "resources.registers", kernel.registers, "registers/thread", "measured")
  set("Spills", "resources.spill_bytes", kernel.spill_bytes, "bytes/thread", "measured")
  set("Shared memory", "resources.shared_bytes", shared, "bytes/block")
  local function find(message, ...) run:finding(message:format(...), { kernel = kernel }) end
  if kernel.spill_bytes > 0 then
    find(
      "each thread spills %d bytes to local memory. Allow more registers, or keep fewer values live",
      kernel.spill_bytes
    )
  end
  if blocks < device.multiprocessors / 2 then
    find("its grid reaches only %d of %d SMs. Split the work among more blocks", blocks, device.multiprocessors)
  end
  if not device.threads_per_sm or largest.blocks_per_sm == 0 then return end
  local occupancy = largest.blocks_per_sm * math.ceil(threads / 32) * 32 / device.threads_per_sm
  set("Theoretical occupancy", "occupancy.theoretical", occupancy, "ratio", "modelled")
  if occupancy < 0.25 and blocks > largest.blocks_per_sm * device.multiprocessors then
    local message = "occupancy is at most %.0f%%, which hides little latency: a block takes %d threads, %d registers "
      .. "for each, and %d bytes of shared memory"
    find(message, 100 * occupancy, threads, kernel.registers, shared)
  end
end

--- The longest-running kernels under the device's peaks.
---@param run nt.Run
---@param points table[]
local function draw_roofline(run, points)
  local device, ROOF = run.device, "peak bandwidth and FP32"
  if not device.memory_bytes_per_second or not device.clock_khz then return end
  local lanes = ({ sm_60 = 64, sm_70 = 64, sm_72 = 64, sm_75 = 64, sm_80 = 64 })[device.arch] or 128
  local peak = 2 * lanes * device.multiprocessors * device.clock_khz * 1e3
  local ridge, rows = peak / device.memory_bytes_per_second, {}
  local least, most = ridge / 100, ridge * 10
  table.sort(points, function(a, b) return a.ns > b.ns or a.ns == b.ns and a.name < b.name end)
  for index = 1, math.min(#points, 7) do
    rows[index + 3], least, most =
      points[index], math.min(least, points[index].x / 2), math.max(most, points[index].x * 2)
  end
  for index, x in ipairs { least, ridge, most } do
    rows[index] = { name = ROOF, x = x, y = math.min(peak, x * device.memory_bytes_per_second) }
  end
  local basis = device.kind == "cpu" and "modelled on the CPU device" or "measured on " .. device.name
  run:plot("Roofline", rows, {
    kind = "lines",
    series = "name",
    log = { x = true, y = true },
    labels = { x = "FLOPs per requested byte", y = "rate" },
    units = { y = "flop/s" },
    subtitle = #points == 0 and "No kernel has both FLOPs and global accesses"
      or ("Times are %s. Caches and tensor cores can lift a kernel above the roof"):format(basis),
  })
end

local COLUMNS =
  { { key = "title", title = "Figure" }, { key = "value", title = "Value" }, { key = "basis", title = "Basis" } }

nt.on("report", function(run)
  local points = {}
  for kernel in run:kernels() do
    local rows, metrics =
      { { title = "Launches", value = nt.format(kernel.launches), basis = "counted" } }, kernel.metrics
    local function set(title, name, value, unit, basis, with_probes)
      kernel:metric(name, value, { unit = unit, basis = basis })
      basis = basis and run.device.kind == "cpu" and "modelled" or basis or "counted"
      table.insert(
        rows,
        { title = title, value = nt.format(value, unit), basis = basis .. (with_probes and ", with probes" or "") }
      )
    end
    measure(run, kernel, set)
    local distinct = metrics["gmem.distinct_bytes"]
    if distinct then
      set("Distinct bytes touched", "gmem.footprint", distinct / (kernel.probed - kernel.lost), "bytes/launch")
    end
    if metrics["gmem.distinct_bytes_at_least"] then
      table.insert(rows, { title = "Distinct bytes touched", value = "unknown", basis = "raise --log-size" })
    end
    describe_resources(run, kernel, set)
    run:table("Metrics", rows, { kernel = kernel, columns = COLUMNS })
    if (metrics["rate.flops"] or 0) > 0 and metrics["flops.per_byte"] then
      local name = kernel.label .. (metrics["rate.probed"] == 1 and " (with probes)" or "")
      local ns = metrics["duration.mean_ns"] * kernel.launches
      table.insert(points, { name = name, x = metrics["flops.per_byte"], y = metrics["rate.flops"], ns = ns })
    end
  end
  draw_roofline(run, points)
  run:markdown "Bytes are those that kernels request. Cache hit rates and DRAM traffic need hardware counters, and are not given."
end)
