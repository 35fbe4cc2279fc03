--- One run for why kernels are slow: time, bandwidth, FLOP/s, resources, occupancy, a roofline plot and findings.
---
---   $ neutrino run metrics -- ./transpose
---   finding: tiled, transpose.cu:26: 32-way bank conflicts on every load. Pad each row of the array, or ...
---   $ neutrino run metrics --set preset=quick -- ./app      # bytes and FLOPs alone
---   $ neutrino run metrics --set preset=memory -- ./app     # with footprint, coalescing and banks
---   $ neutrino run metrics --set preset=compute -- ./app    # with divergence and mix
---
--- Bytes and FLOPs are counted in every launch. The other probes slow a kernel much more, so they see only the first
--- of each set of like launches, and the rest are timed; --set every_launch=true has them see all. Where nothing
--- repeats, times and rates include them and are marked. Bytes are those requested: cache hit rates and DRAM traffic
--- need hardware counters, and a kernel that the caches serve can pass the peak bandwidth.
local nt = require "neutrino"

local PRESETS = {
  all = "footprint coalescing banks divergence mix",
  quick = "",
  memory = "footprint coalescing banks",
  compute = "divergence mix",
}
local preset = nt.param("preset", "all", "all, quick, memory or compute")
local most_probed = nt.param("most_probed", 16, "launches of a kernel that the costly probes see, in each process")
local every_launch = nt.param("every_launch", false, "the costly probes see them all, and so slow them all")
assert(PRESETS[preset], "preset must be all, quick, memory or compute")

local bytes_of, flops_of = nt.use "gmem_bytes", nt.use "flops"
for name in PRESETS[preset]:gmatch "%S+" do
  nt.use(name, { costly = true, cure = "give --set every_launch=true" })
end

--- A launch's shape, and its shape with the arguments that may be sizes. Pointers lie above 2^32.
---@param launch nt.Launch
---@return string shape, string signature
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

-- If an integer argument changes each time, no two launches count as the same. So that some are still timed, the
-- costly probes never see a shape twice in a row.
local histories = {}
nt.on("launch", function(launch)
  if every_launch or not launch.probed then return end
  local id = launch.kernel.id .. (launch.label or "")
  local history = histories[id] or { probed = 0, seen = {}, just_probed = {} }
  histories[id] = history
  local shape, signature = describe(launch)
  launch.light = history.probed >= most_probed or history.seen[signature] or history.just_probed[shape] or false
  history.just_probed[shape] = not launch.light
  if not launch.light then
    history.probed, history.seen[signature] = history.probed + 1, true
  end
end)

---@class metrics.Sum
---@field count integer
---@field ns number
---@field min number
---@field max number
---@field bytes number
---@field flops number

---@return metrics.Sum
local function new_sum() return { count = 0, ns = 0, min = math.huge, max = 0, bytes = 0, flops = 0 } end

---@param sum metrics.Sum
---@param more metrics.Sum
local function add_to(sum, more)
  sum.min, sum.max = math.min(sum.min, more.min), math.max(sum.max, more.max)
  for _, key in ipairs { "count", "ns", "bytes", "flops" } do
    sum[key] = sum[key] + more[key]
  end
end

--- Sums each timed launch's own time, bytes and FLOPs. One that the costly probes slowed is left out, unless it does
--- work that no light launch does, and such work is a tenth of the whole.
---@param run nt.Run
---@param kernel nt.Kernel
---@return metrics.Sum, boolean has_slowed
local function sum_launches(run, kernel)
  local light, odd, slowed, is_repeated = new_sum(), new_sum(), {}, {}
  for launch in run:launches(kernel) do
    if launch.end_ns and launch.probed and not launch.lost then
      local ns = launch.end_ns - launch.start_ns
      local own = { count = 1, ns = ns, min = ns, max = ns, bytes = bytes_of(launch), flops = flops_of(launch) }
      local work = own.bytes .. " " .. own.flops
      if launch.light or preset == "quick" then
        add_to(light, own)
        is_repeated[work] = true
      else
        slowed[work] = slowed[work] or new_sum()
        add_to(slowed[work], own)
      end
    end
  end
  for work, sum in pairs(slowed) do
    if not is_repeated[work] then add_to(odd, sum) end
  end
  local adds_much = light.count == 0 or odd.bytes > light.bytes / 9 or odd.flops > light.flops / 9
  if adds_much then add_to(light, odd) end
  return light, adds_much
end

--- The times of a kernel that could not be probed.
---@param run nt.Run
---@param kernel nt.Kernel
---@return metrics.Sum
local function sum_unprobed(run, kernel)
  local sum = new_sum()
  for launch in run:launches(kernel) do
    local ns = launch.end_ns and not launch.probed and launch.end_ns - launch.start_ns
    if ns then add_to(sum, { count = 1, ns = ns, min = ns, max = ns, bytes = 0, flops = 0 }) end
  end
  return sum
end

---@param run nt.Run
---@param kernel nt.Kernel
---@param set fun(title: string, name: string, value: number, unit: string, basis: string?, note: string?)
local function measure(run, kernel, set)
  local is_counted, sum, has_slowed = kernel.probed > kernel.lost, sum_launches(run, kernel)
  has_slowed = is_counted and (has_slowed or #nt.other_scripts() > 0)
  if not is_counted then sum = sum_unprobed(run, kernel) end
  local note = has_slowed and ", with probes" or is_counted and ", with counters" or ""
  if sum.count < kernel.launches then note = ("%s, in %d of %d launches"):format(note, sum.count, kernel.launches) end
  if sum.count > 0 then
    set("Least duration", "duration.min_ns", sum.min, "ns", "measured", note)
    set("Mean duration", "duration.mean_ns", sum.ns / sum.count, "ns", "measured", note)
    set("Greatest duration", "duration.max_ns", sum.max, "ns", "measured", note)
    kernel:metric("duration.probed", has_slowed and 1 or 0, { additive = false })
  end
  if not is_counted then return end
  local bytes, peak = bytes_of(kernel), run.device.memory_bytes_per_second
  if bytes > 0 then set("Arithmetic intensity", "flops.per_byte", flops_of(kernel) / bytes, "flop/byte") end
  -- Counts from a sample of blocks are not those of the launch that was timed.
  if sum.ns == 0 or run.sample_blocks > 1 then return end
  local bandwidth = sum.bytes / sum.ns * 1e9
  set("Bandwidth requested", "rate.bytes", bandwidth, "bytes/s", "measured", note)
  if peak then set("Share of peak bandwidth", "rate.peak_share", bandwidth / peak, "ratio", "measured", note) end
  set("FLOP/s", "rate.flops", sum.flops / sum.ns * 1e9, "flop/s", "measured", note)
  kernel:metric("rate.probed", has_slowed and 1 or 0, { additive = false })
end

--- What a kernel takes of an SM, at the launch with the most threads.
---@param run nt.Run
---@param kernel nt.Kernel
---@param set function
---@param matters boolean Whether it takes enough of the run's time for its grid to be worth a finding.
local function describe_resources(run, kernel, set, matters)
  local device, largest, blocks, threads = run.device, nil, 0, 0
  local small_blocks, small_ns = 0, 0
  for launch in run:launches(kernel) do
    local grid, block = launch.grid.x * launch.grid.y * launch.grid.z, launch.block.x * launch.block.y * launch.block.z
    if grid * block > blocks * threads then
      largest, blocks, threads = launch, grid, block
    end
    if grid < device.multiprocessors / 2 then
      small_blocks = math.max(small_blocks, grid)
      small_ns = small_ns + (launch.end_ns and launch.end_ns - launch.start_ns or 0)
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
  if small_blocks > 0 and small_ns >= (kernel.time_ns + kernel.probed_time_ns) / 2 and matters then
    find("its grid reaches only %d of %d SMs. Split the work among more blocks", small_blocks, device.multiprocessors)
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

--- Nominal FLOPs of an SM in a cycle: in FP32, which is otherwise 256, and on tensor cores in dense FP16.
local FP32 = { sm_60 = 128, sm_70 = 128, sm_72 = 128, sm_75 = 128, sm_80 = 128 }
local TENSOR = { sm_70 = 1024, sm_72 = 1024, sm_75 = 1024, sm_80 = 2048, sm_86 = 1024, sm_87 = 2048, sm_89 = 1024 }
TENSOR.sm_90, TENSOR.sm_100, TENSOR.sm_103, TENSOR.sm_120 = 4096, 8192, 8192, 1024

--- The device's peak in FP32, and in whatever else the kernels compute in, highest first.
---@param run nt.Run
---@return { name: string, peak: number }[]
local function roofs_of(run)
  local device, roofs, tensor, fp64 = run.device, {}, 0, 0
  for kernel in run:kernels() do
    tensor, fp64 = tensor + (kernel.metrics["flops.tensor"] or 0), fp64 + (kernel.metrics["flops.fp64"] or 0)
  end
  local function add(name, per_cycle)
    local peak = per_cycle * device.multiprocessors * device.clock_khz * 1e3
    table.insert(roofs, { name = ("%s peak, %s"):format(name, nt.format(peak, "flop/s")), peak = peak })
  end
  if tensor > 0 and TENSOR[device.arch] then add("FP16 tensor", TENSOR[device.arch]) end
  add("FP32", FP32[device.arch] or 256)
  if fp64 > 0 and device.fp32_per_fp64 then add("FP64", (FP32[device.arch] or 256) / device.fp32_per_fp64) end
  return roofs
end

--- The longest-running kernels under the device's peaks.
---@param run nt.Run
---@param points table[]
local function draw_roofline(run, points)
  local device, bandwidth, rows = run.device, run.device.memory_bytes_per_second, {}
  if not bandwidth or not device.clock_khz then return end
  local roofs = roofs_of(run)
  local least, most = roofs[#roofs].peak / bandwidth / 30, roofs[1].peak / bandwidth * 10
  table.sort(points, function(a, b) return a.ns > b.ns or a.ns == b.ns and a.name < b.name end)
  points = { unpack(points, 1, math.min(#points, 8 - #roofs)) }
  for _, point in ipairs(points) do
    least, most = math.min(least, point.x / 2), math.max(most, point.x * 2)
  end
  -- A line of many points is drawn without markers, which leaves those to the kernels.
  for _, roof in ipairs(roofs) do
    for step = 0, 200 do
      local x = least * (most / least) ^ (step / 200)
      table.insert(rows, { name = roof.name, x = x, y = math.min(roof.peak, x * bandwidth) })
    end
  end
  local basis = run:describe_times()
  run:plot("Roofline", table.move(points, 1, #points, #rows + 1, rows), {
    kind = "lines",
    series = "name",
    log = { x = true, y = true },
    labels = { x = "FLOPs per requested byte", y = "rate" },
    units = { y = "flop/s" },
    subtitle = #points == 0 and "No kernel has both FLOPs and global accesses"
      or ("Times are %s. The slope is %s, which caches can beat"):format(basis, nt.format(bandwidth, "bytes/s")),
  })
end

local COLUMNS =
  { { key = "title", title = "Figure" }, { key = "value", title = "Value" }, { key = "basis", title = "Basis" } }

--- Returns the kernel's point on the roofline, if it has one.
---@param run nt.Run
---@param kernel nt.Kernel
---@param matters boolean
---@return table?
local function report(run, kernel, matters)
  local rows, metrics =
    { { title = "Launches", value = nt.format(kernel.launches), basis = "counted" } }, kernel.metrics
  local function set(title, name, value, unit, basis, note)
    kernel:metric(name, value, { unit = unit, basis = basis, additive = false })
    if not basis then
      basis = "counted"
    elseif run.device.kind == "cpu" then
      basis = "modelled"
    end
    table.insert(rows, { title = title, value = nt.format(value, unit), basis = basis .. (note or "") })
  end
  measure(run, kernel, set)
  if metrics["gmem.footprint"] then
    local covered = kernel.covers["gmem.footprint"]
    local basis = covered and ("counted, in %d of %d launches"):format(covered, kernel.launches) or "counted"
    local value = nt.format(metrics["gmem.footprint"], "bytes/launch")
    table.insert(rows, { title = "Distinct bytes touched", value = value, basis = basis })
  end
  describe_resources(run, kernel, set, matters)
  run:table("Time, rates and resources", rows, { kernel = kernel, columns = COLUMNS })
  if (metrics["rate.flops"] or 0) == 0 or not metrics["flops.per_byte"] then return nil end
  local name = kernel.label .. (metrics["rate.probed"] == 1 and " (with probes)" or "")
  local ns = metrics["duration.mean_ns"] * kernel.launches
  return { name = name, x = metrics["flops.per_byte"], y = metrics["rate.flops"], ns = ns }
end

nt.on("report", function(run)
  local points, all_ns = {}, 0
  for kernel in run:kernels() do
    all_ns = all_ns + (kernel.chosen > 0 and kernel.time_ns + kernel.probed_time_ns or 0)
  end
  for kernel in run:kernels() do
    local matters = kernel.time_ns + kernel.probed_time_ns >= all_ns / 20
    if kernel.chosen > 0 then
      local point = report(run, kernel, matters)
      if point then table.insert(points, point) end
    end
  end
  draw_roofline(run, points)
  run:markdown "Bytes are those that kernels request. Cache hit rates and DRAM traffic need hardware counters, and are not given."
end)
