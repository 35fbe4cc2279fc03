--- When each warp passes each branch: a chart with a row for each warp, coloured by the branch that comes next.
---
---   $ neutrino run warp_times -- ./spmv
---
--- It shows a kernel's most uneven launch: its slowest warps, and others at even steps down to the fastest.
--- Time counts from each warp's own start, less what it spends writing a record at each branch. A warp whose lanes
--- have parted passes a branch once for each group. Past a million branches or warps in a launch, the chart comes from
--- an even sample; --log-size raises that.
local nt = require "neutrino"

local SLOWEST, DRAWN = 5, 24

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

--- Ranks each launch's warps, slowest first, and returns the ranking in which the slowest is furthest from the median.
---@param run nt.Run
---@param kernel nt.Kernel
---@param visit fun(ranked: table)? Sees each ranking, which also has its `launch` and its `median` warp.
---@return table?
local function most_uneven(run, kernel, visit)
  local worst
  for launch in run:launches(kernel) do
    local ranked = { launch = launch } ---@type table<any, any>
    for record in warps:records(launch) do
      ranked[#ranked + 1] = { id = warp_of(record), cycles = record.cycles }
    end
    table.sort(ranked, function(a, b) return a.cycles > b.cycles or a.cycles == b.cycles and a.id < b.id end)
    ranked.median = ranked[math.floor(#ranked / 2) + 1]
    ranked.delay = ranked.median and ranked[1].cycles - ranked.median.cycles
    if visit then visit(ranked) end
    if ranked.delay and (not worst or ranked.delay > worst.delay) then worst = ranked end
  end
  return worst
end

--- The warps to draw, slowest first, with their `median`. Each has a `name`, and `steps` from branch to branch.
---@param ranked table
---@return table
local function trace(ranked)
  local launch, chosen, by_id, lines = ranked.launch, {}, {}, {}
  local stride, thinning = math.ceil(#ranked / (DRAWN - SLOWEST)), passes:thinning(launch)
  for rank, warp in ipairs(ranked) do
    if rank <= SLOWEST or (#ranked - rank) % stride == 0 or warp.id == ranked.median.id then
      local name = ("warp %d of %s"):format(warp.id % 32, launch:thread_name(nt.div(warp.id, 32)))
      by_id[warp.id] = { name = name, cycles = warp.cycles, steps = {} }
      table.insert(chosen, by_id[warp.id])
    end
  end
  for pass in passes:records(launch) do
    local warp = by_id[warp_of(pass)]
    if warp then table.insert(warp.steps, { stop = pass.cycle, took = pass.took, site = pass.site }) end
  end
  for _, warp in ipairs(chosen) do
    table.sort(warp.steps, function(a, b) return a.stop < b.stop end)
    local last = warp.steps[#warp.steps]
    warp.branches = math.floor(#warp.steps * thinning + 0.5)
    table.insert(warp.steps, { stop = math.max(warp.cycles, last and last.stop or 0), took = 0 })
    for index, step in ipairs(warp.steps) do
      if step.site then lines[step.site] = lines[step.site] or nt.where(launch.kernel, step.site) end
      step.start = index > 1 and warp.steps[index - 1].stop or 0
      step.to, step.warp = lines[step.site] or "the end", warp.name
    end
  end
  chosen.median, chosen.launch, chosen.thinning = by_id[ranked.median.id], launch, thinning
  chosen.subject = ("%d warps in launch %d"):format(#ranked, launch.nth)
  if thinning > 1 then chosen.subject = ("%s, from 1 branch in %.3g"):format(chosen.subject, thinning) end
  return chosen
end

---@param traced table
local function draw(traced)
  local kernel, steps = traced.launch.kernel, {}
  for _, warp in ipairs(traced) do
    table.move(warp.steps, 1, #warp.steps, #steps + 1, steps)
  end
  kernel:plot(steps, {
    title = kernel.label .. " by warp",
    kind = "spans",
    x = "start",
    x_end = "stop",
    y = "warp",
    series = "to",
    subtitle = ("%d of %s, by the branch that comes next"):format(#traced, traced.subject),
    labels = { x = "time since the warp began" },
    units = { x = "cycles" },
  })
end

nt.warn_unless_alone "its cycles"

nt.on("report:kernel", function(run, kernel)
  local ranked = most_uneven(run, kernel)
  if ranked then draw(trace(ranked)) end
end)

return { SLOWEST = SLOWEST, counts = counts, warps = warps, most_uneven = most_uneven, trace = trace, draw = draw }
