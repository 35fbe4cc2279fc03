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

---@param opcode string
---@return string family, string? shape, string types
local function describe(opcode)
  local family, types = opcode:match "^%w+" .. ((opcode .. "."):find "%.sp[.:]" and ".sp" or ""), {}
  for part in opcode:gmatch "[^.]+" do
    types[#types + 1] = part:match "^kind::(.*)" or part:match "^[bt]?[fsub]%d+$" or part:match "^e%dm%d$"
  end
  return family, opcode:match "m%d+n%d+k%d+", table.concat(types, ".")
end

nt.on("report:kernel", function(_, kernel)
  local rows = {}
  for _, row in ipairs(nt.by_instruction(executed:totals(kernel, "site"), { skip_predicated = true })) do
    -- One thread issues a tcgen05.mma, and all 32 lanes run the others.
    row.ops = row.lanes / (row.site.opcode:find "^tcgen05" and 1 or 32)
    if row.site.class == "tensor" then table.insert(rows, row) end
  end
  nt.sum_metrics(kernel, rows, { ["tensor.ops"] = "ops" })
  local lines = nt.by_line(kernel, rows, { split = "opcode", rank = "ops" })
  for _, line in ipairs(lines) do
    line.family, line.shape, line.types = describe(line.opcode)
  end
  kernel:table("Tensor-core instructions", lines, "where as Line, family, shape, types, ops as Executed")
end)
