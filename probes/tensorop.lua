--- Tensor-core instructions of every family, by shape and source line: mma, mma.sp, wmma, wgmma and tcgen05.mma.
---
---   $ neutrino run tensorop -- ./matmul
---   Line          Family  Shape     Types            Executed
---   matmul.py:31  mma     m16n8k16  f32.f16.f16.f32    16,384
---
--- An instruction counts once for each warp that runs it, so a wgmma counts four times in its warp group. The shape
--- of a tcgen05.mma is known only at run time, and is not shown. One wmma becomes several machine instructions.
local nt = require "neutrino"

local executed = nt.counter("executed", { "lanes:u32" }, { per = "site" })

-- A basic block stands for its instructions, which keeps probes out from between them, unless they have a guard.
nt.probe("basic_block tensor", function(op)
  if op.has_tensor or op.kind == "instruction" and op.predicated then executed:add { lanes = 1 } end
end)

local COLUMNS = {
  { key = "where", title = "Line" },
  { key = "family", title = "Family" },
  { key = "shape", title = "Shape" },
  { key = "types", title = "Types" },
  { key = "ops", title = "Executed" },
}

---@param opcode string
---@return string family, string? shape, string types
local function describe(opcode)
  local family, types = opcode:match "^%w+" .. ((opcode .. "."):find "%.sp[.:]" and ".sp" or ""), {}
  for part in opcode:gmatch "[^.]+" do
    types[#types + 1] = part:match "^kind::(.*)" or part:match "^[bt]?[fsub]%d+$" or part:match "^e%dm%d$"
  end
  return family, opcode:match "m%d+n%d+k%d+", table.concat(types, ".")
end

---@param run nt.Run
---@param kernel nt.Kernel
local function report(run, kernel)
  local rows = {}
  for total in executed:totals(kernel, "site") do
    for _, instruction in ipairs(total.site.body or { total.site }) do
      if instruction.class == "tensor" and instruction.predicated == total.site.predicated then
        -- One thread issues a tcgen05.mma, and all 32 lanes run the others.
        rows[#rows + 1] = { site = instruction, ops = total.lanes / (instruction.opcode:find "^tcgen05" and 1 or 32) }
      end
    end
  end
  nt.sum_metrics(kernel, rows, { ["tensor.ops"] = "ops" })
  local lines = nt.by_line(kernel, rows, { split = "opcode", rank = "ops" })
  for _, line in ipairs(lines) do
    line.family, line.shape, line.types = describe(line.opcode)
  end
  if #lines > 0 then
    run:table("Tensor-core instructions", lines, { kernel = kernel, columns = COLUMNS, limit = 10 })
  end
end

nt.on("report", function(run)
  for kernel in run:probed_kernels() do
    report(run, kernel)
  end
end)
