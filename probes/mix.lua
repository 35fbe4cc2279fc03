--- The instruction mix: how many instructions of each class and opcode a kernel's warps run.
---
---   $ neutrino run mix -- ./transpose
---   Class    Warp instructions  Share
---   integer             40,960  37.7%
---   memory              22,528  20.8%
---
--- Each basic block is counted once as a warp enters it, so an instruction counts even where its guard fails. These
--- are PTX instructions: ptxas folds most moves and parameter loads away, and expands divisions and 64-bit
--- arithmetic.
local nt = require "neutrino"

local entered = nt.executions()

local METRICS =
  { ["mix.warp_instructions"] = "warps", ["mix.thread_instructions"] = "lanes", ["mix.{class}"] = "warps" }
local ADVICE = "%.0f%% of its instructions access local memory, which is as slow as global. "
  .. "A thread's array goes there if an index is known only at run time"

--- Adds a table of the warp instructions that share each value of `fact`, the commonest first.
---@return table[]
local function tabulate(kernel, rows, fact, limit)
  local groups = nt.rank(nt.by_key(rows, fact), "warps")
  for _, group in ipairs(groups) do
    group.kernel, group.share = kernel.label, group.warps / kernel.metrics["mix.warp_instructions"]
  end
  local columns = fact .. ", warps as Warp instructions, share:ratio"
  kernel:table("Instructions by " .. fact, groups, columns, { limit = limit })
  return groups
end

--- What the machine code is expected to do: its instructions, by pipe too, and how long warps wait in it.
local function note_work(kernel, rows)
  local work = { fp16 = 0, fp32 = 0, fp64 = 0, integer = 0, special = 0, convert = 0, tensor = 0, memory = 0, none = 0 }
  work.slots, work.delay, work.stalls = 0, 0, 0
  for _, row in ipairs(rows) do
    local site, warps = row.site, row.warps
    if not site.pipe then return end
    work[site.pipe], work.slots = work[site.pipe] + warps * site.passes, work.slots + warps * site.slots
    work.delay, work.stalls = work.delay + warps * site.delay, work.stalls + (site.stalls and warps or 0)
  end
  kernel:note_work(work)
end

local bars = {}
nt.on("report:kernel", function(_, kernel)
  local rows = nt.by_instruction(entered:totals(kernel, "site"))
  for _, row in ipairs(rows) do
    row.to_local = row.site.space == "local" and row.site.class == "memory" and row.warps or 0
  end
  nt.sum_metrics(kernel, rows, METRICS)
  local classes = tabulate(kernel, rows, "class", 8)
  table.move(classes, 1, #classes, #bars + 1, bars)
  tabulate(kernel, rows, "opcode", 0)
  note_work(kernel, rows)
  local count = nt.total(rows, "to_local")
  local share, removes = nt.share(count, nt.total(rows, "warps")), { memory = count, slots = count, delay = 8 * count }
  if share >= 0.1 then kernel:finding(ADVICE:format(100 * share), nt.rank(rows, "to_local")[1].site, removes) end
end)

nt.on("report", function(run)
  if #bars == 0 then return end
  local labels = { y = "PTX instructions, counted once a warp" }
  run:plot("Instruction mix", bars, { kind = "bars", x = "kernel", y = "warps", series = "class", labels = labels })
end)

return entered
