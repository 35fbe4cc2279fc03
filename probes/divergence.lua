--- Branches on which a warp's lanes part, and the share of lanes that are active, per source line.
---
---   $ neutrino run divergence -- ./spmv
---   Line       Branches  Divergent  Lanes active
---   spmv.cu:7       114         85         54.8%
---
--- Conditional branches count once a warp. Warp execution efficiency is thread instructions over 32 times warp
--- instructions; the predicated efficiency also leaves out lanes whose guard fails, as under Triton's masks. These
--- are the branches of the PTX: ptxas turns the shortest into guards, which idle the same lanes.
local nt = require "neutrino"

local branches = nt.counter("branches", { "executed:u64", "divergent:u64" }, { per = "site" })
local guards = nt.counter("guards", { "held:u64" })

nt.probe("branch:conditional", function(op)
  local taken = nt.ballot(op.taken)
  local parts = taken ~= 0 and taken ~= nt.active()
  if op.opcode:find "^brx" then parts = nt.distinct(op.taken and op.inputs[1] or -1) > 1 end
  if nt.leader() then branches:add { executed = 1, divergent = parts and 1 or 0 } end
end)

local entered = nt.executions()

nt.probe("predicated", function() guards:add { held = 1 } end)

local METRICS = { ["branch.executed"] = "executed", ["branch.divergent"] = "divergent", ["warp.idle_lanes"] = "idle" }
local COLUMNS = "where as Line, executed as Branches, divergent, efficiency:ratio as Lanes active"
local ADVICE = "warps part at %.0f%% of these branches, and the kernel's lanes are idle for %.0f%% of its instructions. "
  .. "Give the threads of a warp the same path, and loops of the same length"
local PARTIAL = "its blocks fill only %.0f%% of their warps' lanes. Make a block's threads a multiple of 32"

--- The share of lanes that hold a thread at all, and whether any launch has several blocks.
---@return number, boolean
local function filling(run, kernel)
  if kernel.has_children then return 1, false end -- Their blocks are unknown.
  local function total(of) return nt.total(run:launches_with_results(kernel), of) end
  local threads = total(function(launch) return launch.blocks * launch.threads_per_block end)
  local warps = total(function(launch) return launch.blocks * math.ceil(launch.threads_per_block / 32) end)
  return threads / (32 * warps), total(function(launch) return launch.blocks > 1 end) > 0
end

--- The line whose branches idle most lanes. In the order of the code, a branch holds the lanes that are missing after
--- it, until as many run as before it. Those that none holds have left a loop, whose branch is the next to diverge.
---@param kernel nt.Kernel
---@param full number The lanes of a warp that hold a thread.
local function costliest(kernel, full)
  local rows = entered:totals(kernel, "site") --[[@as table[] ]]
  local parting, open, level, unheld = {}, {}, full, 0
  for row in branches:totals(kernel, "site") do
    table.insert(rows, row)
  end
  table.sort(rows, function(a, b) return a.site.id < b.site.id end)
  for _, row in ipairs(rows) do
    if row.warps then
      level = row.lanes / row.warps
      while #open > 0 and level >= open[#open].before do
        table.remove(open)
      end
      local work = row.warps * row.site.instructions
      for depth, branch in ipairs(open) do
        branch.cost = branch.cost + work * (branch.before - (open[depth + 1] and open[depth + 1].before or level))
      end
      unheld = unheld + work * math.max(full - (open[1] and open[1].before or level), 0)
    elseif row.divergent > 0 then
      row.before, row.cost, unheld, parting[#parting + 1], open[#open + 1] = level, unheld, 0, row, row
    else
      table.insert(parting, row)
    end
  end
  return nt.by_line(kernel, parting, { rank = "cost", inlined = true })[1]
end

nt.describe_metric("branch.divergent", { headline = 4 })

nt.on("report:kernel", function(run, kernel)
  local rows = branches:totals(kernel, "site") --[[@as table[] ]]
  for _, row in ipairs(nt.by_instruction(entered:totals(kernel, "site"))) do
    row.idle, row.unguarded = 32 * row.warps - row.lanes, row.site.predicated and 0 or row.lanes
    table.insert(rows, row)
  end
  nt.sum_metrics(kernel, rows, METRICS, { sparse = true })
  local warps, executed, divergent = nt.total(rows, "warps"), nt.total(rows, "executed"), nt.total(rows, "divergent")
  if warps == 0 then return end
  local efficiency = nt.total(rows, "lanes") / (32 * warps)
  local enabled = nt.total(rows, "unguarded") + guards:total(kernel).held
  kernel:metric("branch.efficiency", 1 - nt.share(divergent, executed), { unit = "ratio" })
  kernel:metric("warp.efficiency", efficiency, { unit = "ratio" })
  kernel:metric("warp.predicated_efficiency", enabled / (32 * warps), { unit = "ratio" })
  local filled, has_blocks = filling(run, kernel)
  if filled < 0.8 and has_blocks then kernel:finding(PARTIAL:format(100 * filled), nil, { share = 1 - filled }) end
  if executed == 0 then return end

  local lines = {}
  for _, line in ipairs(nt.by_line(kernel, rows, { rank = "divergent" })) do
    line.efficiency = 1 - line.idle / (32 * line.warps)
    if line.executed > 0 then table.insert(lines, line) end
  end
  kernel:table("Divergence", lines, COLUMNS)
  if divergent > 0 then run:source(kernel, { metrics = { "branch.divergent", "warp.idle_lanes" } }) end
  if divergent > 0 and efficiency < 0.8 * filled then
    local worst = costliest(kernel, 32 * filled)
    local message = ADVICE:format(100 * worst.divergent / worst.executed, 100 * (1 - efficiency))
    kernel:finding(message, worst.site, { share = 1 - efficiency / filled })
  end
end)
