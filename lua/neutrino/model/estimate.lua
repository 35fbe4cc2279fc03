--- A kernel's time from sums of its work. docs/internals/model.md has the method, the sums and the error.
local mistake = require "neutrino.sys.mistake"

local estimate = {}

---@alias nt.Work table<string, number>

local SUMS = "launches warps sms resident share slots delay stalls memory fp16 fp32 fp64 integer special convert "
  .. "tensor shared_replays global_replays sectors loaded_sectors excess l2_read l2_written dram_read dram_written"

local LAUNCH_NS, BLOCK_START_CYCLES, ISSUE_CYCLES = 2000, 280, 1.2 / 4

---@param part number
---@param whole number
---@return number
local function share(part, whole) return whole ~= 0 and part / whole or 0 end

--- In nanoseconds: the estimate, how long each part of the GPU is busy, and how long the warps take if none is.
---@param gpu nt.Gpu
---@param work nt.Work
---@return number ns, table<string, number> busy, number waiting
local function time_of(gpu, work)
  local per_sm, busy = 1000 / gpu.mhz / work.sms, {}
  for _, pipe in ipairs { "fp16", "fp32", "fp64", "integer", "special", "convert", "tensor" } do
    local lanes = pipe == "tensor" and gpu.tensor_fmas or gpu[pipe .. "_lanes"] / (pipe == "fp16" and 2 or 1)
    busy[pipe] = work[pipe] * work.share * 32 / lanes * per_sm
  end
  local l1_cycles = work.memory * 32 / gpu.memory_lanes + work.shared_replays + work.global_replays
  busy.issue = work.slots * work.share * ISSUE_CYCLES * per_sm
  busy.l1 = (l1_cycles + work.l2_read / gpu.l1_bytes) * per_sm
  busy.l2 = (work.l2_read + work.l2_written) / math.min(gpu.l2_gb_s, 64 / per_sm)
  busy.dram = (work.dram_read + work.dram_written) / gpu.dram_gb_s
  -- A warp waits for the slowest of its loads, so a few misses weigh much.
  local function reaches(bytes) return 1 - (1 - math.min(share(bytes, 32 * work.loaded_sectors), 1)) ^ 4 end
  local latency = gpu.l1_cycles + reaches(work.l2_read) * (gpu.l2_cycles - gpu.l1_cycles)
  latency = latency + reaches(work.dram_read) * (gpu.dram_cycles - gpu.l2_cycles)
  local cycles = work.delay * work.share + work.stalls * latency + work.warps * BLOCK_START_CYCLES
  local least = work.launches * (BLOCK_START_CYCLES + (work.sectors > 0 and latency or 0))
  local waiting, sum = math.max(cycles / work.resident, least) * 1000 / gpu.mhz, 0
  for _, ns in pairs(busy) do
    sum = sum + ns ^ 8
  end
  busy.launch = work.launches * LAUNCH_NS
  return busy.launch + (sum ^ (3 / 8) + waiting ^ 3) ^ (1 / 3), busy, waiting
end

--- `removes` has amounts to take from the work. Fewer sectors also mean fewer bytes beyond L1.
---@param work nt.Work
---@param removes nt.Work
---@return nt.Work
local function without(work, removes)
  local rest = {}
  for name, amount in pairs(work) do
    rest[name] = math.max(amount - (removes[name] or 0), 0)
  end
  local stored = math.max(rest.sectors - rest.loaded_sectors, 0)
  rest.global_replays = rest.global_replays * math.max(1 - share(work.sectors - rest.sectors, work.excess), 0)
  rest.l2_read, rest.l2_written =
    math.min(rest.l2_read, 32 * rest.loaded_sectors), math.min(rest.l2_written, 32 * stored)
  rest.dram_read, rest.dram_written =
    math.min(rest.dram_read, rest.l2_read), math.min(rest.dram_written, rest.l2_written)
  return rest
end

---@param gpu any
---@param work any
---@param removes any
---@return number ns, table<string, number> busy, number waiting, nt.Work rest
function estimate.of(gpu, work, removes)
  if type(gpu) ~= "table" or not gpu.mhz then mistake.raise "nt.estimate takes what nt.gpu gives first" end
  mistake.need(work, "table", "the work of nt.estimate")
  for name in SUMS:gmatch "%S+" do
    mistake.need(work[name], "number", "the work's " .. name)
  end
  if type(removes) == "function" then removes = removes(work, gpu) end
  mistake.need(removes or {}, "table", "what nt.estimate removes")
  local rest = removes and without(work, removes) or work
  local ns, busy, waiting = time_of(gpu, rest)
  return ns, busy, waiting, rest
end

---@param gpu any
---@param requests any
---@param wavefronts any
---@return number
function estimate.replays(gpu, requests, wavefronts)
  if type(gpu) ~= "table" or not gpu.mhz then mistake.raise "nt.replays takes what nt.gpu gives first" end
  mistake.need(requests, "number", "the requests of nt.replays")
  mistake.need(wavefronts, "number", "the wavefronts of nt.replays")
  return math.max(wavefronts * 128 / gpu.l1_bytes - requests * 32 / gpu.memory_lanes, 0)
end

return estimate
