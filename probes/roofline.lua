--- The roofline plot: each kernel's FLOP/s against its FLOPs per byte, under the device's peaks.
---
---   $ neutrino run roofline -- ./app
---
--- It shows the longest-running kernels that have both FLOPs and global accesses, with the figures of `rates`. Peaks
--- are nominal. Under `metrics` the bytes are DRAM's. Alone it has those requested, so caches can put a kernel
--- above the slope.
local nt = require "neutrino"

nt.use "rates"

--- The device's peak in FP32, and in whatever else the kernels compute in, highest first.
---@param run nt.Run
---@return { name: string, peak: number }[]
local function roofs_of(run)
  local peaks, roofs = nt.peaks(run.device), {}
  local function add(name, peak, metric)
    if peak and (not metric or nt.total(run:kernels(), function(kernel) return kernel.metrics[metric] end) > 0) then
      table.insert(roofs, { name = ("%s peak, %s"):format(name, nt.format(peak, "flop/s")), peak = peak })
    end
  end
  add("FP16 tensor", peaks.tensor, "flops.tensor")
  add("FP32", peaks.fp32)
  add("FP64", peaks.fp64, "flops.fp64")
  return roofs
end

--- The kernels that have a place on the plot, the longest-running first.
---@param run nt.Run
---@param intensity string
---@return { name: string, x: number, y: number, ns: number }[]
local function points_of(run, intensity)
  local points = {}
  for kernel in run:kernels() do
    local metrics = kernel.metrics
    if (metrics["rate.flops"] or 0) > 0 and metrics[intensity] then
      local name = kernel.label .. (metrics["rate.probed"] == 1 and " (with probes)" or "")
      local ns = metrics["duration.mean_ns"] * kernel.launches
      table.insert(points, { name = name, x = metrics[intensity], y = metrics["rate.flops"], ns = ns })
    end
  end
  return nt.rank(points, "ns")
end

---@param run nt.Run
---@param has_dram boolean? Whether kernels have the metric flops.per_dram_byte.
local function draw(run, has_dram)
  local bandwidth, rows = run.device.memory_bytes_per_second, {}
  if not bandwidth or not run.device.clock_khz then return end
  local roofs = roofs_of(run)
  local points = { unpack(points_of(run, has_dram and "flops.per_dram_byte" or "flops.per_byte"), 1, 8 - #roofs) }
  local least, most = roofs[#roofs].peak / bandwidth / 30, roofs[1].peak / bandwidth * 10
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
  local slope = ("Times are %s. The slope is %s"):format(run:describe_times(), nt.format(bandwidth, "bytes/s"))
  if not has_dram then slope = slope .. ", which caches can beat" end
  run:plot("Roofline", table.move(points, 1, #points, #rows + 1, rows), {
    kind = "lines",
    series = "name",
    log = { x = true, y = true },
    labels = { x = has_dram and "FLOPs per byte of DRAM (modelled)" or "FLOPs per requested byte", y = "rate" },
    units = { y = "flop/s" },
    subtitle = #points > 0 and slope or "No kernel has both FLOPs and global accesses",
  })
end

nt.on("report", function(run) draw(run) end)

return draw
