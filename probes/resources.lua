--- What each kernel takes of an SM: registers, spills and shared memory, and the occupancy that they allow.
---
---   $ neutrino run resources -- ./app
---   finding: scan: its grid reaches only 1 of 108 SMs. Split the work among more blocks
---
--- The figures are those of a kernel's launch with the most threads. It adds no probe, so kernels run at full speed.
local nt = require "neutrino"

local SPILLS = "each thread spills %d bytes to local memory. Allow more registers, or keep fewer values live"
local SMALL_GRID = "its grid reaches only %d of %d SMs. Split the work among more blocks"
local LOW_OCCUPANCY = "occupancy is at most %.0f%%, which hides little latency: a block takes %d threads, %d registers "
  .. "for each, and %d bytes of shared memory"

-- What the cures change in the work of `limits`.
local function all_sms(work, gpu)
  return { sms = work.sms - gpu.sms, resident = work.resident * (1 - gpu.sms / work.sms) }
end
local function twice_the_warps(work) return { resident = -work.resident } end

---@param kernel nt.Kernel
---@return number
local function time_of(kernel) return kernel.time_ns + kernel.probed_time_ns end

---@param run nt.Run
---@param kernel nt.Kernel
---@param matters boolean Whether it takes enough of the run's time for its grid to be worth a finding.
local function describe(run, kernel, matters)
  local function set(name, value, unit, basis)
    kernel:metric(name, value, { unit = unit, basis = basis, additive = false })
  end
  local function find(removes, message, ...) kernel:finding(message:format(...), nil, removes) end
  local sms, largest, blocks, threads = run.device.multiprocessors, nil, 0, 0
  local small_blocks, small_ns = 0, 0
  for launch in run:launches(kernel) do
    if launch.blocks * launch.threads_per_block > blocks * threads then
      largest, blocks, threads = launch, launch.blocks, launch.threads_per_block
    end
    if launch.blocks < sms / 2 then
      small_blocks, small_ns = math.max(small_blocks, launch.blocks), small_ns + (launch.time_ns or 0)
    end
  end
  if not largest then return end
  local shared = kernel.shared_bytes + largest.shared
  set("resources.registers", kernel.registers, "registers/thread", "measured")
  if not kernel.has_children then set("resources.spill_bytes", kernel.spill_bytes, "bytes/thread", "measured") end
  set("resources.shared_bytes", shared, "bytes/block")
  local function no_spills(work) return { memory = kernel.spill_bytes / 2 * work.warps } end
  if kernel.spill_bytes > 0 then find(no_spills, SPILLS, kernel.spill_bytes) end
  if kernel.has_children then return end -- Its spills are unknown, and its own grid says little of its work.
  if small_blocks > 0 and small_ns >= time_of(kernel) / 2 and matters then
    find(all_sms, SMALL_GRID, small_blocks, sms)
  end
  if not run.device.threads_per_sm or largest.blocks_per_sm == 0 then return end
  local occupancy = largest.blocks_per_sm * math.ceil(threads / 32) * 32 / run.device.threads_per_sm
  set("occupancy.theoretical", occupancy, "ratio", "modelled")
  if occupancy < 0.25 and blocks > largest.blocks_per_sm * sms then
    find(twice_the_warps, LOW_OCCUPANCY, 100 * occupancy, threads, kernel.registers, shared)
  end
end

--- Sets the kernels' metrics, and makes their findings.
---@param run nt.Run
---@param kernels nt.Kernel[]
local function report(run, kernels)
  local all_ns = nt.total(kernels, time_of)
  for _, kernel in ipairs(kernels) do
    describe(run, kernel, time_of(kernel) >= all_ns / 20)
  end
end

nt.on("report", function(run)
  report(run, run:kernels() --[[@as nt.Kernel[] ]])
end)

return report
