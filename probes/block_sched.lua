--- How blocks are scheduled on SMs: the cycles that they run for, and the cycles between them.
---
---   $ neutrino run block_sched -- ./app
---
--- Running cycles add up each block's time from its first thread's start to its last thread's end. Scheduling cycles
--- add up the gaps between a block's end and the start of the block that takes its place. Both are averaged over the
--- SMs that a launch used, and summed over launches. A thread that traps records no end.
local nt = require "neutrino"

local blocks = nt.array("blocks", { "first:s64", "last:s64", "sm:u32" }, { per = "block" })

nt.probe("kernel:entry", function()
  if nt.leader() then blocks:min { first = nt.clock() } end
end)

nt.probe("kernel:exit", function()
  if nt.leader() then
    blocks:max { last = nt.clock() }
    blocks:save { sm = nt.sm() }
  end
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
    if ends[freed] <= start then
      total, freed = total + start - ends[freed], freed + 1
    end
  end
  return total
end

---@param launch nt.Launch
---@return integer blocks, number running, number scheduling
local function measure(launch)
  local sms, sm_count, count, running, scheduling = {}, 0, 0, 0, 0
  for records, length in blocks:batches(launch) do
    for i = 0, length - 1 do
      local block = records[i]
      if not sms[block.sm] then
        -- A clock may be beyond 2^53, so each SM's times count from one of its own.
        sms[block.sm], sm_count = { origin = block.first, starts = {}, ends = {} }, sm_count + 1
      end
      local sm = sms[block.sm]
      table.insert(sm.starts, tonumber(block.first - sm.origin))
      table.insert(sm.ends, tonumber(block.last - sm.origin))
      count, running = count + 1, running + tonumber(block.last - block.first)
    end
  end
  for _, sm in pairs(sms) do
    scheduling = scheduling + gaps(sm.starts, sm.ends)
  end
  return count, running / math.max(sm_count, 1), scheduling / math.max(sm_count, 1)
end

nt.on("report", function(run)
  for kernel in run:kernels() do
    if kernel.probed > kernel.lost then
      local count, running, scheduling = 0, 0, 0
      for launch in run:launches(kernel) do
        local more_blocks, more_running, more_scheduling = measure(launch)
        count, running, scheduling = count + more_blocks, running + more_running, scheduling + more_scheduling
      end
      kernel:metric("sched.blocks", count)
      kernel:metric("sched.running_cycles", running, { unit = "cycles", basis = "measured" })
      kernel:metric("sched.scheduling_cycles", scheduling, { unit = "cycles", basis = "measured" })
    end
  end
end)
