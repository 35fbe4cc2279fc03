--- What each source line costs: the instructions that it runs, and its share of the warps' cycles.
---
---   $ neutrino run lines -- ./transpose
---   Line             Share      Cycles  At barriers  Warp instructions  Thread instructions
---   transpose.cu:23  68.8%   9,332,366            0            104,448            3,342,336
---   transpose.cu:24  4.56%     618,328      500,736             18,432              589,824
---
--- Executions are exact, in PTX instructions. Cycles are modelled: each warp reads the clock at the ends of basic
--- blocks and round barriers and calls, and the cycles between two readings are shared among the instructions there
--- by kind. No load is made to finish, so the wait for one falls on the stretch that first uses its value. Cycles are
--- summed over warps, and so exceed the kernel's. They leave out this probe's own, but not another script's: run it
--- alone.
local nt = require "neutrino"

local since, before = nt.reg "s64", nt.reg "s64"
local blocks = nt.counter("blocks", { "warps:u64", "lanes:u64", "cycles:u64" }, { per = "site" })
local cuts = nt.counter("cuts", { "cycles:u64", "waiting:u64" }, { per = "site" })

local function elapsed() return nt.clock() - since end

--- Whether a warp can wait at this barrier instruction, as it does not at an arrival.
---@param op nt.Op
local function waits(op) return (op.opcode:find "%.sync" or op.opcode:find "%.red" or op.opcode:find "wait") ~= nil end

nt.probe("basic_block", function() since = nt.clock() end)

nt.probe("barrier", function(op)
  if waits(op) then
    before = elapsed()
    since = nt.clock()
  end
end)

nt.probe("barrier", { when = "after" }, function(op)
  if not waits(op) then return end
  local waiting = elapsed()
  if nt.leader() then cuts:add { cycles = before, waiting = waiting } end
  since = nt.clock()
end)

nt.probe("call", function()
  local cycles = elapsed()
  if nt.leader() then cuts:add { cycles = cycles } end
  since = nt.clock()
end)

nt.probe("basic_block:end", function()
  local cycles, lanes = elapsed(), nt.popcount(nt.active())
  if nt.leader() then blocks:add { warps = 1, lanes = lanes, cycles = cycles } end
  since = nt.clock()
end)

--- Rough ratios of the cycles that instructions hold a warp up for, where a plain one is 1.
local SPACES = { global = 32, generic = 32, ["local"] = 8, shared = 4 }
local CLASSES = { texture = 32, tensor = 8, fence = 8, call = 8, warp = 4 }
local SLOW = { div = 8, rem = 8, sqrt = 8, rsqrt = 4, rcp = 4, sin = 4, cos = 4, ex2 = 4, lg2 = 4, tanh = 4 }

--- Shares `cycles` among the rows from `first` to `last`.
---@param rows table[]
---@param first integer
---@param last integer
---@param cycles number
local function share_out(rows, first, last, cycles)
  local weights, total = {}, 0
  for index = first, last do
    local site = rows[index].site
    weights[index] = SPACES[site.space] or CLASSES[site.class] or SLOW[site.opcode:match "^%w*"] or 1
    total = total + weights[index]
  end
  for index = first, last do
    rows[index].cycles = rows[index].cycles + cycles * weights[index] / total
  end
end

--- A row for each instruction that ran.
---@param kernel nt.Kernel
---@return table[]
local function instructions_of(kernel)
  local rows, cut_at, block_of, current = {}, {}, {}, nil
  for site in kernel:sites() do
    current = site.body and site or current
    block_of[site] = current
  end
  for cut in cuts:totals(kernel, "site") do
    cut_at[block_of[cut.site].body[cut.site.position]] = cut
  end
  for block in blocks:totals(kernel, "site") do
    local first = #rows + 1
    for _, instruction in ipairs(block.site.body) do
      local cut = cut_at[instruction]
      local waiting = cut and cut.waiting or 0
      rows[#rows + 1] =
        { site = instruction, warps = block.warps, lanes = block.lanes, cycles = waiting, waiting = waiting }
      if cut then
        share_out(rows, first, #rows, cut.cycles)
        first = #rows
      end
    end
    share_out(rows, first, #rows, block.cycles)
  end
  return rows
end

local COLUMNS = "where as Line, share:ratio, cycles, waiting as At barriers, warps as Warp instructions, "
  .. "lanes as Thread instructions"
local INSTRUCTION_COLUMNS = { "ptx_line", "opcode", "file", "line", "warps", "lanes", "cycles" }
local ADVICE =
  "warps wait here for %.0f%% of their cycles (modelled). Even out the work before it, or use smaller blocks"

nt.warn_unless_alone "its cycles"

nt.on("report:kernel", function(run, kernel)
  local rows = instructions_of(kernel)
  nt.sum_metrics(kernel, rows, { ["lines.warp_instructions"] = "warps", ["lines.thread_instructions"] = "lanes" })
  local timed = { ["lines.cycles"] = "cycles", ["lines.barrier_cycles"] = "waiting" }
  nt.sum_metrics(kernel, rows, timed, { unit = "cycles", basis = "modelled" })
  local total, waiting = math.max(kernel.metrics["lines.cycles"], 1), kernel.metrics["lines.barrier_cycles"]
  kernel:metric("lines.barrier_share", waiting / total, { unit = "ratio", basis = "modelled" })

  local lines = nt.by_line(kernel, rows, { rank = "cycles" })
  for _, line in ipairs(lines) do
    line.share = line.cycles / total
    if line.waiting > total / 3 then kernel:finding(ADVICE:format(100 * line.waiting / total), line.site) end
  end
  for _, row in ipairs(rows) do
    row.ptx_line, row.opcode, row.file, row.line = row.site.ptx_line, row.site.opcode, row.site.file, row.site.line
  end
  kernel:table("Cost by line (cycles are modelled)", lines, COLUMNS)
  local options = { kernel = kernel, columns = INSTRUCTION_COLUMNS, limit = 0 }
  run:table("Cost by instruction (cycles are modelled)", rows, options)
  run:source(kernel, { metrics = { "lines.cycles", "lines.warp_instructions" } })
end)
