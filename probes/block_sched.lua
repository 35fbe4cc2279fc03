--- How blocks are scheduled on SMs: where and when each ran, the waves that they make, and the tail at the end.
---
---   $ neutrino run block_sched -- ./app
---   finding: spin: some SMs are idle for the last 48% of its time. Its 36 blocks make 1.12 waves of 32: ...
---
--- Running cycles add up each block's time from its first thread's start to its last thread's end. Scheduling cycles
--- add up the gaps between a block's end and the start of the block that takes its place. Both are averaged over the
--- SMs that a launch used, and summed over launches. A wave is as many blocks as the device holds at once. The tail is
--- the share of a launch after its first SM has run out of work. Achieved occupancy is the share of an SM's places for
--- warps that are filled, from its first block's start to its last one's end.
---
--- The chart and the table show a kernel's longest launch, on each SM's own clock. Above 2,048 blocks the table is only
--- in run.sqlite, which takes 65,536; `neutrino export` has them all. A block that traps is left out.
--- Under --sample-blocks only the blocks' own times mean anything. Of a launch with over 700,000 blocks, an even sample
--- is drawn, and its only metric is its waves; --log-size raises that.
local nt = require "neutrino"

-- `first` and `last` are cycles. The GPU-wide timer is coarser, but puts blocks on an exported timeline.
local blocks = nt.array(
  "blocks",
  { "first:s64", "last:s64", "start_ns:s64", "end_ns:s64", "sm:u32" },
  { per = "block", sample = true }
)
local warps = nt.array("warps", { "last:s64" }, { per = "warp", sample = true })

-- One value at a time takes the fewest registers.
nt.probe("kernel:entry", function()
  if not nt.leader() then return end
  blocks:min { first = nt.clock() }
  blocks:min { start_ns = nt.time() }
end)

nt.probe("kernel:exit", function()
  if nt.leader() then blocks:max { last = nt.clock() } end
  blocks:save { sm = nt.sm(), end_ns = nt.time() }
  warps:save { last = nt.clock() }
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

--- Calls `visit` on each block that ended.
---@param launch nt.Launch
---@param visit fun(block: any)
local function each_block(launch, visit)
  for records, count in blocks:batches(launch) do
    for i = 0, count - 1 do
      if records[i].last ~= 0 and records[i].last >= records[i].first then visit(records[i]) end
    end
  end
end

--- Adds a launch to `sum`. Returns the cycles that it lasted, each SM's clock at its first block, and how many times
--- the mean block's cycles its slowest took.
---@param launch nt.Launch
---@param sum table<string, number>
---@return number, table<integer, any>, number
local function measure(launch, sum)
  local origins, sms, by_id, lives, ends = {}, {}, {}, {}, {}
  local running, count, slowest = 0, 0, 0
  -- A clock may be beyond 2^53, so times count from their SM's origin.
  each_block(launch, function(block)
    if not origins[block.sm] or block.first < origins[block.sm] then origins[block.sm] = block.first end
  end)
  each_block(launch, function(block)
    local sm = by_id[block.sm] or { starts = {}, ends = {} }
    if not by_id[block.sm] then sms[#sms + 1] = sm end
    by_id[block.sm] = sm
    table.insert(sm.starts, tonumber(block.first - origins[block.sm]))
    table.insert(sm.ends, tonumber(block.last - origins[block.sm]))
    lives[block.block] = tonumber(block.last - block.first)
    ends[block.block] = block.last
    running = running + lives[block.block]
    count = count + 1
    slowest = math.max(slowest, lives[block.block])
  end)
  sum.blocks = sum.blocks + count
  local warp_cycles, their_blocks_cycles, previous = 0, 0, nil
  for records, length in warps:batches(launch) do
    for i = 0, length - 1 do
      local block, life = records[i].block, lives[records[i].block]
      if life then
        local early = tonumber(ends[block] - records[i].last) --[[@as number]]
        warp_cycles = warp_cycles + math.max(life - math.max(early, 0), 0)
        if block ~= previous then their_blocks_cycles = their_blocks_cycles + life end
        previous = block
      end
    end
  end
  -- The warps of a very large launch are a sample, of whole blocks.
  sum.warp_cycles = sum.warp_cycles + warp_cycles * (running / math.max(their_blocks_cycles, 1))
  local earliest, latest = math.huge, 0
  for _, sm in ipairs(sms) do
    sum.scheduling = sum.scheduling + gaps(sm.starts, sm.ends) / #sms
    local last = sm.ends[#sm.ends]
    earliest = math.min(earliest, last)
    latest = math.max(latest, last)
    sum.sm_cycles = sum.sm_cycles + last
  end
  if #sms > 0 then
    sum.running = sum.running + running / #sms
    sum.cycles = sum.cycles + latest
    sum.tail = sum.tail + latest - earliest
  end
  return latest, origins, slowest * count / math.max(running, 1)
end

---@param run nt.Run
---@param launch nt.Launch
---@return integer blocks, integer places
local function wave_of(run, launch)
  return launch.grid.x * launch.grid.y * launch.grid.z, math.max(launch.blocks_per_sm, 1) * run.device.multiprocessors
end

local COLUMNS = {
  { key = "block", title = "Block" },
  { key = "sm", title = "SM" },
  { key = "start_cycle", title = "Start (cycles)" },
  { key = "end_cycle", title = "End (cycles)" },
  { key = "start_ns", title = "Start in the run (ns)" },
  { key = "end_ns", title = "End in the run (ns)" },
}
local MOST_SHOWN, MOST_LISTED = 2048, 65536

--- The chart and the table of one launch.
---@param run nt.Run
---@param launch nt.Launch
---@param origins table<integer, any>
local function show_blocks(run, launch, origins)
  local kernel, rows, count, places = launch.kernel, {}, wave_of(run, launch)
  local last_wave = nt.div(count - 1, places)
  local each_row = coroutine.wrap(function()
    each_block(launch, function(block)
      local origin, wave = origins[block.sm], nt.div(block.block, places)
      local row = { block = block.block, sm = block.sm, start_cycle = tonumber(block.first - origin) }
      row.end_cycle = tonumber(block.last - origin)
      row.start_ns = tonumber(block.start_ns)
      row.end_ns = tonumber(block.end_ns)
      row.wave = wave == 0 and "first wave" or wave == last_wave and "last wave" or "between"
      if #rows < MOST_LISTED then rows[#rows + 1] = row end
      coroutine.yield(row)
    end)
  end)
  local basis = run:describe_times()
  run:plot(kernel.label, each_row, {
    kernel = kernel,
    kind = "spans",
    x = "start_cycle",
    x_end = "end_cycle",
    y = "sm",
    series = "wave",
    subtitle = ("%d blocks of launch %d, up to %d on an SM; time is %s"):format(
      count,
      launch.nth,
      launch.blocks_per_sm,
      basis
    ),
    labels = { x = "time since the SM's first block", y = "SM" },
    units = { x = "cycles" },
  })
  run:table("Blocks", rows, { kernel = kernel, columns = COLUMNS, limit = 5, show = count <= MOST_SHOWN })
end

---@param run nt.Run
---@param launch nt.Launch
---@param tail number
---@param spread number
local function advise(run, launch, tail, spread)
  local count, places = wave_of(run, launch)
  local sms, message = run.device.multiprocessors, nil
  if count < sms then
    message = ("its grid has work for only %d of %d SMs. Use more and smaller blocks"):format(count, sms)
  elseif tail >= 0.2 then
    local uneven = (spread >= 2 or count % sms == 0)
        and ("Its slowest block takes %.1f times as long as the mean: even out their work"):format(spread)
      or ("Its %d blocks make %.2f waves of %d: fill the last wave, or use smaller blocks"):format(
        count,
        count / places,
        places
      )
    message = ("some SMs are idle for the last %.0f%% of its time. %s"):format(100 * tail, uneven)
  end
  if message then run:finding(message, { kernel = launch.kernel }) end
end

---@param run nt.Run
---@param kernel nt.Kernel
local function report(run, kernel)
  local sum = { blocks = 0, running = 0, scheduling = 0, cycles = 0, tail = 0, sm_cycles = 0, warp_cycles = 0 }
  local longest, waves, launched = { cycles = 0 }, 0, 0
  for launch in run:launches(kernel) do
    if launch.probed and not launch.lost then
      local count, places = wave_of(run, launch)
      local cycles, origins, spread = measure(launch, sum)
      waves, launched = waves + count / places, launched + count
      if cycles > longest.cycles then
        longest = { cycles = cycles, launch = launch, origins = origins, spread = spread }
      end
    end
  end
  local thinning = blocks:thinning(kernel)
  if thinning == 1 then
    kernel:metric("sched.blocks", sum.blocks)
    kernel:metric("sched.running_cycles", sum.running, { unit = "cycles", basis = "measured" })
    kernel:metric("sched.scheduling_cycles", sum.scheduling, { unit = "cycles", basis = "measured" })
  else
    run:warn(("%s: block_sched kept 1 block in %.3g; for its metrics, raise --log-size"):format(kernel.label, thinning))
  end
  kernel:metric("sched.waves", waves / (kernel.probed - kernel.lost), { unit = "waves", additive = false })
  if not longest.launch then return end
  show_blocks(run, longest.launch, longest.origins)
  if sum.blocks < launched then return end
  kernel:metric("sched.tail", sum.tail / sum.cycles, { unit = "ratio", basis = "measured" })
  if run.device.threads_per_sm then
    local occupancy = sum.warp_cycles / sum.sm_cycles / (run.device.threads_per_sm / 32)
    kernel:metric("sched.achieved_occupancy", occupancy, { unit = "ratio", basis = "measured" })
  end
  advise(run, longest.launch, sum.tail / sum.cycles, longest.spread)
end

nt.on("report", function(run)
  local others = table.concat(nt.other_scripts(), ", ")
  if others ~= "" then run:warn(("block_sched: its cycles include the probes of %s; run it alone"):format(others)) end
  for kernel in run:probed_kernels() do
    report(run, kernel)
  end
end)
