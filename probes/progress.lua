--- When each warp passes each branch, and which warps straggle behind the rest.
---
---   $ neutrino run progress -- ./spmv
---   Straggler          Cycles  Of the median  Branches  Lost most on the way to
---   warp 2 of block 5  41,200           910%     1,002  spmv.cu:12
---
--- A straggler lasts `slow` times as long as its launch's median warp, and at least 1,000 cycles longer. The charts
--- show a kernel's most uneven launch: its slowest warps, and others at even steps down to the fastest.
--- Time counts from each warp's own start, less what it spends writing a record at each branch. A warp whose lanes
--- have parted passes a branch once for each group. Warps that wait at a barrier last as long as their straggler.
--- Past a million branches or warps in a launch, the charts come from an even sample; --log-size raises that.
local nt = require "neutrino"

local slow = nt.param("slow", 2, "how many times the median warp's cycles make a straggler")
assert(slow > 1, "slow must be above 1")
local LEAST_DELAY, NAMED, DRAWN = 1000, 5, 24

local start, previous = nt.reg "s64", nt.reg "s64"
local passes = nt.log("passes", { "cycle:s64", "took:s64" }, { sample = true })
local warps = nt.array("warps", { "cycles:s64" }, { per = "warp", sample = true })
local counts = nt.counter("counts", { "branches:u64" })

nt.probe("kernel:entry", function() start = nt.clock() end)

--- A lane that has waited for others has not seen what their records cost, so the latest start holds for all.
---@return integer
local function elapsed() return nt.clock() - nt.reduce(start, "max") end

nt.probe("branch", function()
  local now = elapsed()
  local took = now - nt.reduce(previous, "max")
  if nt.leader() then
    passes:save { cycle = now, took = took }
    counts:add { branches = 1 }
  end
  start, previous = nt.clock() - now, now
end)

nt.probe("kernel:exit", function()
  local cycles = elapsed()
  if nt.leader() then warps:max { cycles = cycles } end
end)

---@param record any
---@return integer
local function warp_of(record) return record.block * 32 + nt.div(record.thread, 32) end

--- A launch's warps, slowest first, with its `median` warp and its number of `stragglers`.
---@param launch nt.Launch
---@return table
local function rank_warps(launch)
  local ranked = { launch = launch, stragglers = 0 } ---@type table<any, any>
  for records, count in warps:batches(launch) do
    for i = 0, count - 1 do
      ranked[#ranked + 1] = { id = warp_of(records[i]), cycles = tonumber(records[i].cycles) }
    end
  end
  table.sort(ranked, function(a, b) return a.cycles > b.cycles or a.cycles == b.cycles and a.id < b.id end)
  ranked.median = ranked[math.floor(#ranked / 2) + 1]
  for _, warp in ipairs(ranked) do
    warp.ratio = warp.cycles / math.max(ranked.median.cycles, 1)
    if warp.ratio < slow or warp.cycles - ranked.median.cycles < LEAST_DELAY then break end
    ranked.stragglers = ranked.stragglers + 1
  end
  return ranked
end

--- Gives each warp its `name`, its `steps` from branch to branch, and the cycles `spent` on the way to each line.
---@param launch nt.Launch
---@param chosen table[]
local function trace(launch, chosen)
  local by_id, sites, lines, thinning = {}, {}, {}, passes:thinning(launch)
  for _, warp in ipairs(chosen) do
    by_id[warp.id] = warp
    warp.steps = {}
    warp.spent = {}
    warp.name = ("warp %d of %s"):format(warp.id % 32, launch:thread_name(nt.div(warp.id, 32)))
  end
  for site in launch.kernel:sites() do
    sites[site.id] = site
  end
  for records, count in passes:batches(launch) do
    for i = 0, count - 1 do
      local warp = by_id[warp_of(records[i])]
      if warp then
        local record = records[i]
        table.insert(
          warp.steps,
          { stop = tonumber(record.cycle), took = tonumber(record.took), site = sites[record.site] }
        )
      end
    end
  end
  for _, warp in ipairs(chosen) do
    table.sort(warp.steps, function(a, b) return a.stop < b.stop end)
    local last = warp.steps[#warp.steps]
    warp.branches = math.floor(#warp.steps * thinning + 0.5)
    table.insert(warp.steps, { stop = math.max(warp.cycles, last and last.stop or 0), took = 0 })
    for index, step in ipairs(warp.steps) do
      if step.site then
        lines[step.site] = lines[step.site] or nt.by_line(launch.kernel, { { site = step.site } })[1].where
      end
      step.start = index > 1 and warp.steps[index - 1].stop or 0
      step.to = lines[step.site] or "the end"
      step.warp = warp.name
      -- In a sample, the step before is seldom the warp's previous one.
      warp.spent[step.to] = (warp.spent[step.to] or 0)
        + (thinning > 1 and step.took * thinning or step.stop - step.start)
    end
  end
end

local COLUMNS = {
  { key = "name", title = "Straggler" },
  { key = "cycles", title = "Cycles" },
  { key = "ratio", title = "Of the median", unit = "ratio" },
  { key = "branches", title = "Branches" },
  { key = "to", title = "Lost most on the way to" },
}

---@param run nt.Run
---@param ranked table
local function name_stragglers(run, ranked)
  local kernel, median, named =
    ranked.launch.kernel, ranked.median, { unpack(ranked, 1, math.min(ranked.stragglers, NAMED)) }
  local complete = passes:thinning(ranked.launch) == 1
  for _, warp in ipairs(named) do
    local most = -math.huge
    for _, step in ipairs(warp.steps) do
      local lost = warp.spent[step.to] - (median.spent[step.to] or 0)
      if lost > most and (complete or step.site) then
        most = lost
        warp.to = step.to
        warp.site = step.site
      end
    end
  end
  local message = "%d of %d warps straggle. The slowest, %s, lasts %.1f times as long as the median, and passes %s%d "
    .. "branches to its %d. Even out the work of warps"
  local worst = named[1]
  message = message:format(
    ranked.stragglers,
    #ranked,
    worst.name,
    worst.ratio,
    complete and "" or "about ",
    worst.branches,
    median.branches
  )
  run:finding(message, { kernel = kernel, site = worst.site })
  run:table("Stragglers", named, { kernel = kernel, columns = COLUMNS })
end

---@param run nt.Run
---@param ranked table
local function show(run, ranked)
  local launch, chosen, steps, curves = ranked.launch, {}, {}, {}
  local thinning = passes:thinning(launch)
  local kernel, stride = launch.kernel, math.ceil(#ranked / (DRAWN - NAMED))
  for rank, warp in ipairs(ranked) do
    if rank <= NAMED or (#ranked - rank) % stride == 0 or warp == ranked.median then chosen[#chosen + 1] = warp end
  end
  trace(launch, chosen)
  if ranked.stragglers > 0 then name_stragglers(run, ranked) end
  for rank, warp in ipairs(chosen) do
    table.move(warp.steps, 1, #warp.steps, #steps + 1, steps)
    local role
    if rank <= math.min(ranked.stragglers, NAMED) then
      role = "straggler"
    elseif warp == ranked.median then
      role = "median"
    elseif rank == 1 then
      role = "slowest"
    elseif rank == #chosen then
      role = "fastest"
    end
    if role then
      for index = 0, #warp.steps do
        local cycle = index > 0 and warp.steps[index].stop or 0
        curves[#curves + 1] =
          { x = cycle, y = math.min(index * thinning, warp.branches), warp = role .. ": " .. warp.name }
      end
    end
  end
  local basis = run:describe_times()
  local function plot(title, rows, options)
    options.kernel, options.units = kernel, { x = "cycles" }
    options.labels.x, options.subtitle = "time since the warp began", options.subtitle .. "; time is " .. basis
    run:plot(title, rows, options)
  end
  local of_launch = ("%d warps in launch %d"):format(#ranked, launch.nth)
  if thinning > 1 then of_launch = ("%s, from 1 branch in %.3g"):format(of_launch, thinning) end
  plot(
    kernel.label,
    curves,
    { kind = "lines", series = "warp", labels = { y = "branches passed" }, subtitle = "Of " .. of_launch }
  )
  local subtitle = ("%d of %s, by the branch that comes next"):format(#chosen, of_launch)
  plot(
    kernel.label .. " by warp",
    steps,
    { kind = "spans", x = "start", x_end = "stop", y = "warp", series = "to", labels = {}, subtitle = subtitle }
  )
end

---@param run nt.Run
---@param kernel nt.Kernel
local function report(run, kernel)
  local branches, stragglers, worst = counts:total(kernel).branches, 0, nil
  for launch in run:launches(kernel) do
    local ranked = rank_warps(launch)
    stragglers = stragglers + ranked.stragglers
    if
      #ranked > 0 and (not worst or ranked[1].cycles - ranked.median.cycles > worst[1].cycles - worst.median.cycles)
    then
      worst = ranked
    end
  end
  kernel:metric("progress.branches", branches)
  local thinning = warps:thinning(kernel)
  if thinning == 1 then
    kernel:metric("progress.stragglers", stragglers, { basis = "measured" })
  else
    run:warn(
      ("%s: progress kept 1 warp in %.3g; to find all stragglers, raise --log-size"):format(kernel.label, thinning)
    )
  end
  if worst and (branches > 0 or worst.stragglers > 0) then show(run, worst) end
end

nt.on("report", function(run)
  local others = table.concat(nt.other_scripts(), ", ")
  if others ~= "" then run:warn(("progress: its cycles include the probes of %s; run it alone"):format(others)) end
  for kernel in run:probed_kernels() do
    report(run, kernel)
  end
end)
