--- How long launches take, and their bandwidth and FLOP/s.
---
---   $ neutrino run rates -- ./transpose
---
--- Bytes and FLOPs are counted in every launch, which adds a little to its time. A rate is the sum of the launches' own
--- counts over the sum of their own times. Bytes are those requested, so caches can take a kernel past the peak.
local nt = require "neutrino"

local bytes_of, flops_of = nt.use "gmem_bytes", nt.use "flops"
local NOTHING = { count = 0, ns = 0, min = math.huge, max = 0, bytes = 0, flops = 0 }

local function plus(a, b)
  local sum = { min = math.min(a.min, b.min), max = math.max(a.max, b.max), count = a.count + b.count }
  sum.ns, sum.bytes, sum.flops = a.ns + b.ns, a.bytes + b.bytes, a.flops + b.flops
  return sum
end

--- Sums each timed launch's own time, bytes and FLOPs; or only times, if none is counted. One that the costly probes
--- slowed is left out, unless it does work that no light launch does, and such work is a tenth of the whole.
---@return table sum, boolean has_slowed, boolean is_whole
local function sum_launches(run, kernel, is_counted, has_costly)
  local light, odd, slowed, is_repeated, launches = NOTHING, NOTHING, {}, {}, 0
  for launch in run:launches(kernel) do
    local counts = launch.probed == is_counted and not launch.lost
    local ns = counts and launch.time_ns
    if counts then launches = launches + 1 end
    if ns then
      local own = { count = 1, ns = ns, min = ns, max = ns, bytes = bytes_of(launch), flops = flops_of(launch) }
      local work, is_slowed = own.bytes .. " " .. own.flops, is_counted and has_costly and not launch.light
      is_repeated[work] = is_repeated[work] or not is_slowed
      if is_slowed then slowed[work] = plus(slowed[work] or NOTHING, own) end
      if not is_slowed then light = plus(light, own) end
    end
  end
  for work, sum in pairs(slowed) do
    if not is_repeated[work] then odd = plus(odd, sum) end
  end
  local adds_much = light.count == 0 or odd.bytes > light.bytes / 9 or odd.flops > light.flops / 9
  local sum = adds_much and plus(light, odd) or light
  return sum, is_counted and (adds_much or #nt.other_scripts() > 0), sum.count == launches
end

--- Sets a kernel's metrics, and returns words for what its times include and which launches they cover.
---@param has_costly boolean Whether costly probes see the launches that are not light.
---@return string
local function measure(run, kernel, has_costly)
  local is_counted, peak = kernel.probed > kernel.lost, run.device.memory_bytes_per_second
  local sum, has_slowed, is_whole = sum_launches(run, kernel, is_counted, has_costly)
  local covers = not is_whole and sum.count or nil
  local cure = kernel.untimed > 0 and kernel.in_graphs > 0 and "give --time-all-nodes" or "give --set preset=quick"
  local function set(name, value, unit, basis)
    kernel:metric(name, value, { unit = unit, basis = basis, additive = false, covers = covers, cure = cure })
  end
  if sum.count > 0 then
    set("duration.min_ns", sum.min, "ns")
    set("duration.mean_ns", sum.ns / sum.count, "ns")
    set("duration.max_ns", sum.max, "ns")
    set("duration.probed", has_slowed and 1 or 0)
  end
  local bytes = is_counted and bytes_of(kernel) or 0
  if bytes > 0 then kernel:metric("flops.per_byte", flops_of(kernel) / bytes, { unit = "flop/byte" }) end
  -- Counts from a sample of blocks are not those of the launch that was timed.
  if is_counted and sum.ns > 0 and run.sample_blocks == 1 then
    set("rate.bytes", sum.bytes / sum.ns * 1e9, "bytes/s")
    if peak then set("rate.peak_share", kernel.metrics["rate.bytes"] / peak, "ratio", "measured") end
    set("rate.flops", sum.flops / sum.ns * 1e9, "flop/s")
    set("rate.probed", has_slowed and 1 or 0)
  end
  local note = has_slowed and ", with probes" or is_counted and ", with counters" or ""
  return sum.count < kernel.launches and ("%s, in %d of %d launches"):format(note, sum.count, kernel.launches) or note
end

nt.on("report", function(run)
  for kernel in run:kernels() do
    if kernel.chosen > 0 then measure(run, kernel, false) end
  end
end)

return measure
