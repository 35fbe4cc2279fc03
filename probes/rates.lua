--- How long launches take, and their bandwidth and FLOP/s.
---
---   $ neutrino run rates -- ./transpose
---
--- Bytes and FLOPs are counted in every launch, which adds a little to its time. A rate is the sum of the launches' own
--- counts over the sum of their own times. Bytes are those requested, so a kernel that the caches serve can pass the
--- peak bandwidth.
local nt = require "neutrino"

local bytes_of, flops_of = nt.use "gmem_bytes", nt.use "flops"

---@class rates.Sum
---@field count integer
---@field ns number
---@field min number
---@field max number
---@field bytes number
---@field flops number

---@return rates.Sum
local function new_sum() return { count = 0, ns = 0, min = math.huge, max = 0, bytes = 0, flops = 0 } end

---@param sum rates.Sum
---@param more rates.Sum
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
---@param has_costly boolean
---@return rates.Sum, boolean has_slowed, boolean is_whole
local function sum_launches(run, kernel, has_costly)
  local light, odd, slowed, is_repeated, timed = new_sum(), new_sum(), {}, {}, 0
  for launch in run:launches_with_results(kernel) do
    local ns = launch.time_ns
    if ns then
      local own = { count = 1, ns = ns, min = ns, max = ns, bytes = bytes_of(launch), flops = flops_of(launch) }
      timed = timed + 1
      local work = own.bytes .. " " .. own.flops
      if launch.light or not has_costly then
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
  return light, adds_much, light.count == timed
end

--- The times of a kernel that could not be probed.
---@param run nt.Run
---@param kernel nt.Kernel
---@return rates.Sum
local function sum_unprobed(run, kernel)
  local sum = new_sum()
  for launch in run:launches(kernel) do
    local ns = not launch.probed and launch.time_ns
    if ns then add_to(sum, { count = 1, ns = ns, min = ns, max = ns, bytes = 0, flops = 0 }) end
  end
  return sum
end

--- Sets a kernel's metrics, and returns words for what its times include and which launches they cover.
---@param run nt.Run
---@param kernel nt.Kernel
---@param has_costly boolean Whether costly probes see the launches that are not light.
---@return string
local function measure(run, kernel, has_costly)
  local is_counted, sum, has_slowed, is_whole = kernel.probed > kernel.lost, sum_launches(run, kernel, has_costly)
  local function set(name, value, unit, basis)
    local covers, cure = not is_whole and sum.count or nil, "give --set preset=quick"
    kernel:metric(name, value, { unit = unit, basis = basis, additive = false, covers = covers, cure = cure })
  end
  has_slowed = is_counted and (has_slowed or #nt.other_scripts() > 0)
  if not is_counted then sum = sum_unprobed(run, kernel) end
  if sum.count > 0 then
    set("duration.min_ns", sum.min, "ns")
    set("duration.mean_ns", sum.ns / sum.count, "ns")
    set("duration.max_ns", sum.max, "ns")
    set("duration.probed", has_slowed and 1 or 0)
  end
  local bytes, peak = is_counted and bytes_of(kernel) or 0, run.device.memory_bytes_per_second
  if bytes > 0 then kernel:metric("flops.per_byte", flops_of(kernel) / bytes, { unit = "flop/byte" }) end
  -- Counts from a sample of blocks are not those of the launch that was timed.
  if is_counted and sum.ns > 0 and run.sample_blocks == 1 then
    local bandwidth = sum.bytes / sum.ns * 1e9
    set("rate.bytes", bandwidth, "bytes/s")
    if peak then set("rate.peak_share", bandwidth / peak, "ratio", "measured") end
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
