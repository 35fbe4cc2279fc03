--- One run for why kernels are slow: what limits each, its times, rates and cache traffic, and findings by their gain.
---
---   $ neutrino run metrics -- ./transpose
---   $ neutrino run metrics --set preset=quick -- ./app      # bytes and FLOPs alone
---
--- Bytes and FLOPs are counted in every launch. The other probes slow a kernel much more, so they see only the first
--- of each set of like launches, and the rest are timed; --set every_launch=true has them see all. Where nothing
--- repeats, times and rates include them and are marked, and the verdict rests on an estimate of the time.
local nt = require "neutrino"

local CURE = "give --set every_launch=true"
local PRESETS = { quick = "", memory = "footprint coalescing banks caches", compute = "divergence mix" }
PRESETS.all = PRESETS.memory .. " " .. PRESETS.compute
local preset =
  nt.param("preset", "all", "all, quick, memory (footprint, coalescing, banks, caches) or compute (divergence, mix)")
local most_probed = nt.param("most_probed", 16, "launches of a kernel that the costly probes see, in each process")
local every_launch = nt.param("every_launch", false, "the costly probes see them all, and so slow them all")
assert(PRESETS[preset], "preset must be all, quick, memory or compute")

local measure_rates = nt.use("rates", { report = false })
local describe_resources = nt.use("resources", { report = false })
local draw_roofline = nt.use("roofline", { report = false })
for name in PRESETS[preset]:gmatch "%S+" do
  nt.use(name, { costly = true, cure = CURE })
end

local judge = preset == "all" and nt.use("advice", { costly = true, cure = CURE, report = false })
local bytes_of, flops_of = nt.use "gmem_bytes", nt.use "flops"

local is_first = nt.first_of_like(most_probed)
nt.on("launch", function(launch)
  if launch.probed and not every_launch then launch.light = not is_first(launch) end
end)

--- The rows of a kernel's table: a title, a unit, a basis and metrics. A time or a rate says what it includes.
local FIGURES = {
  { "Duration: least, mean, greatest", "ns", "timed", "duration.min_ns", "duration.mean_ns", "duration.max_ns" },
  { "Duration without probes", "ns", "estimated", "duration.estimated_ns" },
  { "FLOP/s", "flop/s", "timed", "rate.flops" },
  { "Bandwidth requested", "bytes/s", "timed", "rate.bytes" },
  { "Distinct bytes touched", "bytes/launch", "counted", "gmem.footprint" },
  { "Hit rates: L1, L2", "ratio", "modelled", "l1.hit_rate", "l2.hit_rate" },
  { "L2: read, written", "bytes", "modelled", "l2.read_bytes", "l2.write_bytes" },
  { "DRAM: read, written", "bytes", "modelled", "dram.read_bytes", "dram.write_bytes" },
  { "DRAM utilisation", "ratio", "modelled", "dram.utilisation" },
  {
    "FLOPs per byte: requested, L2, DRAM",
    "count",
    "modelled",
    "flops.per_byte",
    "flops.per_l2_byte",
    "flops.per_dram_byte",
  },
  { "Registers, and bytes spilled", "count", "measured", "resources.registers", "resources.spill_bytes" },
  { "Shared memory", "bytes/block", "counted", "resources.shared_bytes" },
  { "Theoretical occupancy", "ratio", "modelled", "occupancy.theoretical" },
}

---@param run nt.Run
---@param kernel nt.Kernel
---@param times_note string
local function tabulate(run, kernel, times_note)
  local rows, measured = {}, run.device.kind == "cpu" and "modelled" or "measured"
  for _, figure in ipairs(FIGURES) do
    local title, unit, basis = unpack(figure)
    local values, covered = {}, nil
    for index = 4, #figure do
      local value = kernel.metrics[figure[index]]
      values[index - 3], covered = value and nt.format(value, unit) or "-", covered or kernel.covers[figure[index]]
    end
    if covered and basis ~= "timed" then
      basis = ("%s, in %d of %d launches"):format(basis, covered, kernel.launches)
    end
    basis = basis == "timed" and measured .. times_note or basis:gsub("^measured", measured)
    local is_empty = values[1] == "-" or title:find "^FLOP" and kernel.metrics[figure[4]] == 0
    local is_needless = figure[4] == "duration.estimated_ns" and kernel.metrics["duration.probed"] == 0
    if not is_empty and not is_needless then
      table.insert(rows, { title = title, value = table.concat(values, ", "), basis = basis })
    end
  end
  kernel:table("Time, rates and resources", rows, "title as Figure, value, basis", { limit = #FIGURES })
end

--- The bytes and FLOPs of the launches that the costly probes saw.
local function costly_work(run, kernel)
  local bytes, flops = 0, 0
  for launch in run:launches_with_results(kernel) do
    if not launch.light then
      bytes, flops = bytes + bytes_of(launch), flops + flops_of(launch)
    end
  end
  return bytes, flops
end

local function set_intensities(run, kernel)
  local metrics, flops = kernel.metrics, select(2, costly_work(run, kernel))
  for _, level in ipairs(metrics["l2.read_bytes"] and { "l2", "dram" } or {}) do
    local bytes = metrics[level .. ".read_bytes"] + metrics[level .. ".write_bytes"]
    local options = { unit = "flop/byte", basis = "modelled", covers = kernel.covers["l2.read_bytes"], cure = CURE }
    if bytes > 0 then kernel:metric("flops.per_" .. level .. "_byte", flops / bytes, options) end
  end
end

--- The time of so many light launches, if they did about the work of those that the costly probes saw.
local function clean_time(run, kernel, launches)
  local metrics, bytes, flops = kernel.metrics, costly_work(run, kernel)
  if metrics["rate.probed"] ~= 0 then return nil end
  local ns = metrics["duration.mean_ns"] * launches
  local function agrees(rate, work) return math.abs(rate * ns / 1e9 - work) <= work / 10 end
  return agrees(metrics["rate.bytes"], bytes) and agrees(metrics["rate.flops"], flops) and ns or nil
end

nt.on("report", function(run)
  local kernels, notes = {}, {}
  for kernel in run:kernels() do
    if kernel.chosen > 0 then
      table.insert(kernels, kernel)
      notes[kernel] = measure_rates(run, kernel, preset ~= "quick")
      set_intensities(run, kernel)
    end
  end
  describe_resources(run, kernels)
  if judge then judge(run, function(kernel, launches) return clean_time(run, kernel, launches) end) end
  for _, kernel in ipairs(kernels) do
    tabulate(run, kernel, notes[kernel])
  end
  draw_roofline(run, PRESETS[preset]:find "caches" ~= nil)
end)
