--- How blocks are scheduled on SMs: where and when each ran, the waves that they make, and the tail at the end.
---
---   $ neutrino run block_sched -- ./app
---   finding: spin: some SMs are idle for the last 48% of its time. Its 36 blocks make 1.12 waves of 32: ...
---
--- Running cycles add up each block's time from its first warp's start to its last thread's end. Scheduling cycles
--- add up the gaps between a block's end and the start of the block that takes its place. Both are averaged over the
--- SMs that a launch used, and summed over launches. A wave is as many blocks as the device holds at once. The tail is
--- the share of a launch after its first SM has run out of work. Achieved occupancy is the share of an SM's places for
--- warps that are filled, from its first block's start to its last one's end.
---
--- The chart and the table are those of `block_times`. Under --sample-blocks only the blocks' own times mean anything.
--- Of a launch with over 700,000 blocks, the only metric is its waves; --log-size raises that.
local nt = require "neutrino"

local block_times = nt.use("block_times", { report = false })
local warps = nt.array("warps", { "last:u64" }, { per = "warp", sample = true })

nt.probe("kernel:exit", function()
  if nt.leader() then warps:save { last = nt.clock() } end
end)

--- A block takes the place that has been free for longest, or a new place if none is.
---@param starts number[]
---@param ends number[]
---@return number
local function gaps(starts, ends)
  table.sort(starts)
  table.sort(ends)
  local total, freed = 0, 1
  for _, start in ipairs(starts) do
    if ends[freed] and ends[freed] <= start then
      total, freed = total + start - ends[freed], freed + 1
    end
  end
  return total
end

--- The cycles of a launch's warps, for each cycle of its blocks. Those of a very large launch are a sample, of whole
--- blocks.
---@param launch nt.Launch
---@param lives table<integer, number> Each block's cycles.
---@param ends table<integer, any> The clock at each block's end.
---@return number
local function warps_per_block(launch, lives, ends)
  local warp_cycles, their_blocks_cycles, previous = 0, 0, nil
  for records, length in warps:batches(launch) do
    for i = 0, length - 1 do
      local block, life = records[i].block, lives[records[i].block]
      if life then
        local early = records[i].last < ends[block] and tonumber(ends[block] - records[i].last) or 0
        warp_cycles = warp_cycles + math.max(life - early, 0)
        if block ~= previous then their_blocks_cycles = their_blocks_cycles + life end
        previous = block
      end
    end
  end
  return warp_cycles / math.max(their_blocks_cycles, 1)
end

--- Adds a launch to `sum`. Returns the cycles that it lasted, and how many times the mean block's its slowest took.
---@param launch nt.Launch
---@param sum table<string, number>
---@return number cycles, number spread
local function measure(launch, sum)
  local sms, by_id, lives, ends = {}, {}, {}, {}
  local running, count, slowest = 0, 0, 0
  block_times.each_block(launch, function(block)
    local sm, life = by_id[block.sm] or { starts = {}, ends = {} }, block.end_cycle - block.start_cycle
    if not by_id[block.sm] then sms[#sms + 1] = sm end
    by_id[block.sm], lives[block.block], ends[block.block] = sm, life, block.last
    table.insert(sm.starts, block.start_cycle)
    table.insert(sm.ends, block.end_cycle)
    running, count, slowest = running + life, count + 1, math.max(slowest, life)
  end)
  if count == 0 then return 0, 0 end
  local earliest, latest = math.huge, 0
  for _, sm in ipairs(sms) do
    sum.scheduling = sum.scheduling + gaps(sm.starts, sm.ends) / #sms
    local last = sm.ends[#sm.ends]
    earliest, latest = math.min(earliest, last), math.max(latest, last)
    sum.sm_cycles = sum.sm_cycles + last
  end
  sum.blocks = sum.blocks + count
  sum.running = sum.running + running / #sms
  sum.warp_cycles = sum.warp_cycles + running * warps_per_block(launch, lives, ends)
  sum.cycles = sum.cycles + latest
  sum.tail = sum.tail + latest - earliest
  return latest, slowest * count / math.max(running, 1)
end

local SMALL_GRID = "its grid has work for only %d of %d SMs. Use more and smaller blocks"
local TAIL = "some SMs are idle for the last %.0f%% of its time. "
local UNEVEN = "Its slowest block takes %.1f times as long as the mean: even out their work"
local LAST_WAVE = "Its %d blocks make %.2f waves of %d: fill the last wave, or use smaller blocks"

---@param run nt.Run
---@param launch nt.Launch
---@param tail number
---@param spread number
local function advise(run, launch, tail, spread)
  local count, places, sms = launch.blocks, block_times.wave_size(run, launch), run.device.multiprocessors
  if count < sms then
    launch.kernel:finding(SMALL_GRID:format(count, sms))
  elseif tail >= 0.2 then
    local is_uneven = spread >= 2 or count % sms == 0
    local cause = is_uneven and UNEVEN:format(spread) or LAST_WAVE:format(count, count / places, places)
    launch.kernel:finding(TAIL:format(100 * tail) .. cause)
  end
end

nt.warn_unless_alone "its cycles"

nt.on("report:kernel", function(run, kernel)
  local sum = { blocks = 0, running = 0, scheduling = 0, cycles = 0, tail = 0, sm_cycles = 0, warp_cycles = 0 }
  local longest, waves, launched = { cycles = 0 }, 0, 0
  for launch in run:launches_with_results(kernel) do
    local cycles, spread = measure(launch, sum)
    waves, launched = waves + launch.blocks / block_times.wave_size(run, launch), launched + launch.blocks
    if cycles > longest.cycles then longest = { cycles = cycles, launch = launch, spread = spread } end
  end
  local thinning = block_times.map:thinning(kernel)
  if thinning == 1 then
    kernel:metric("sched.blocks", sum.blocks)
    kernel:metric("sched.running_cycles", sum.running, { unit = "cycles", basis = "measured" })
    kernel:metric("sched.scheduling_cycles", sum.scheduling, { unit = "cycles", basis = "measured" })
  else
    run:warn(("%s: block_sched kept 1 block in %.3g; for its metrics, raise --log-size"):format(kernel.label, thinning))
  end
  kernel:metric("sched.waves", waves / (kernel.probed - kernel.lost), { unit = "waves", additive = false })
  if not longest.launch then return end
  block_times.show(run, longest.launch)
  if sum.blocks < launched then return end
  kernel:metric("sched.tail", sum.tail / sum.cycles, { unit = "ratio", basis = "measured" })
  if run.device.threads_per_sm then
    local occupancy = sum.warp_cycles / sum.sm_cycles / (run.device.threads_per_sm / 32)
    kernel:metric("sched.achieved_occupancy", occupancy, { unit = "ratio", basis = "measured" })
  end
  advise(run, longest.launch, sum.tail / sum.cycles, longest.spread)
end)
