--- When each warp passes each branch, and which warps straggle behind the rest.
---
---   $ neutrino run progress -- ./spmv
---   Straggler          Cycles  Of the median  Branches  Lost most on the way to
---   warp 2 of block 5  41,200           910%     1,002  spmv.cu:12
---
--- A straggler lasts `slow` times as long as its launch's median warp, and at least 1,000 cycles longer. Warps that
--- wait at a barrier last as long as their straggler. The charts show a kernel's most uneven launch. The times and the
--- second chart are those of `warp_times`.
local nt = require "neutrino"

local slow = nt.param("slow", 2, "how many times the median warp's cycles make a straggler")
assert(slow > 1, "slow must be above 1")
local LEAST_DELAY = 1000

local warp_times = nt.use("warp_times", { report = false })

---@param ranked table A launch's warps, slowest first.
---@return integer
local function count_stragglers(ranked)
  local count, median = 0, ranked.median
  for _, warp in ipairs(ranked) do
    if warp.cycles / math.max(median.cycles, 1) < slow or warp.cycles - median.cycles < LEAST_DELAY then break end
    count = count + 1
  end
  return count
end

--- The cycles that a warp spent on the way to each line.
---@param warp table
---@param thinning number
---@return table<string, number>
local function spent_by(warp, thinning)
  local spent = {}
  for _, step in ipairs(warp.steps) do
    -- In a sample, the step before is seldom the warp's previous one.
    spent[step.to] = (spent[step.to] or 0) + (thinning > 1 and step.took * thinning or step.stop - step.start)
  end
  return spent
end

local COLUMNS = "name as Straggler, cycles, ratio:ratio as Of the median, branches, to as Lost most on the way to"
local ADVICE = "%d of %d warps straggle. The slowest, %s, lasts %.1f times as long as the median, and passes %s%d "
  .. "branches to its %d. Even out the work of warps"

---@param traced table
---@param stragglers integer
---@param warps integer
local function name_stragglers(traced, stragglers, warps)
  local kernel, median, complete = traced.launch.kernel, traced.median, traced.thinning == 1
  local named, usual =
    { unpack(traced, 1, math.min(stragglers, warp_times.SLOWEST)) }, spent_by(median, traced.thinning)
  for _, warp in ipairs(named) do
    local spent, most = spent_by(warp, traced.thinning), -math.huge
    warp.ratio = warp.cycles / math.max(median.cycles, 1)
    for _, step in ipairs(warp.steps) do
      local lost = spent[step.to] - (usual[step.to] or 0)
      if lost > most and (complete or step.site) then
        most, warp.to, warp.site = lost, step.to, step.site
      end
    end
  end
  local worst, about = named[1], complete and "" or "about "
  local message = ADVICE:format(stragglers, warps, worst.name, worst.ratio, about, worst.branches, median.branches)
  kernel:finding(message, worst.site)
  kernel:table("Stragglers", named, COLUMNS)
end

--- Branches passed against time.
---@param traced table
---@param stragglers integer
local function draw_curves(traced, stragglers)
  local kernel, curves = traced.launch.kernel, {}
  for rank, warp in ipairs(traced) do
    local role = rank <= math.min(stragglers, warp_times.SLOWEST) and "straggler"
      or warp == traced.median and "median"
      or rank == 1 and "slowest"
      or rank == #traced and "fastest"
    if role then
      for index = 0, #warp.steps do
        local cycle = index > 0 and warp.steps[index].stop or 0
        local branches = math.min(index * traced.thinning, warp.branches)
        table.insert(curves, { x = cycle, y = branches, warp = role .. ": " .. warp.name })
      end
    end
  end
  kernel:plot(curves, {
    kind = "lines",
    series = "warp",
    subtitle = "Of " .. traced.subject,
    labels = { x = "time since the warp began", y = "branches passed" },
    units = { x = "cycles" },
  })
end

nt.warn_unless_alone "its cycles"

nt.on("report:kernel", function(run, kernel)
  local branches, in_all = warp_times.counts:total(kernel).branches, 0
  local worst = warp_times.most_uneven(run, kernel, function(ranked) in_all = in_all + count_stragglers(ranked) end)
  kernel:metric("progress.branches", branches)
  local thinning = warp_times.warps:thinning(kernel)
  if thinning == 1 then
    kernel:metric("progress.stragglers", in_all, { basis = "measured" })
  else
    local message = "%s: progress kept 1 warp in %.3g; to find all stragglers, raise --log-size"
    run:warn(message:format(kernel.label, thinning))
  end
  local stragglers = worst and count_stragglers(worst) or 0
  if not worst or branches == 0 and stragglers == 0 then return end
  local traced = warp_times.trace(worst)
  if stragglers > 0 then name_stragglers(traced, stragglers, #worst) end
  draw_curves(traced, stragglers)
  warp_times.draw(traced)
end)
