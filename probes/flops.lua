--- Floating-point operations by precision, and those of tensor cores, per source line.
---
---   $ neutrino run flops -- python3 matmul.py
---   Line              tensor
---   matmul.py:63  29,360,128
---
--- In each lane that runs it, an add or a multiply counts 1 and a fused multiply-add 2; packed pairs count double,
--- and fp16 includes bfloat16. A matrix instruction counts 2·M·N·K, be it sparse or on integers. Divisions, roots,
--- other special functions and atomics count nothing.
local nt = require "neutrino"

local executed = nt.counter("executed", { "lanes:u64" }, { per = "site" })

-- A basic block stands for its instructions, but for those whose guard may fail.
nt.probe("basic_block predicated", function(op)
  if op.flops > 0 then executed:add { lanes = 1 } end
end)
-- One whose shape is in a register counts as that many lanes, of one operation each.
nt.probe("tensor", function(op)
  if op.flops == 0 then executed:add { lanes = nt.flops(op) } end
end)

--- The instructions of a basic block's body have no id.
---@param row table
local function flops_of(row) return row.lanes * (row.site.id and math.max(row.site.flops, 1) or row.site.flops) end

nt.describe_metric("flops.fp32", { headline = 5 })
nt.describe_metric("flops.tensor", { headline = 5 })

nt.on("report:kernel", function(_, kernel)
  local rows, columns = {}, "where as Line"
  for _, row in ipairs(nt.by_instruction(executed:totals(kernel, "site"), { skip_predicated = true })) do
    local site, flops = row.site, flops_of(row)
    if flops > 0 then
      local precision = site.class == "tensor" and "tensor" or "fp" .. site.type:match "%d+"
      table.insert(rows, { site = site, [precision] = flops, all = flops })
    end
  end
  for _, precision in ipairs { "fp16", "fp32", "fp64", "tensor" } do
    nt.sum_metrics(kernel, rows, { ["flops." .. precision] = precision }, { sparse = true })
    if nt.total(rows, precision) > 0 then columns = ("%s, %s as %s"):format(columns, precision, precision) end
  end
  kernel:table("Floating-point operations", nt.by_line(kernel, rows, { rank = "all" }), columns)
end)

--- For scripts that use this one: all the operations of a launch, a kernel or the run.
---@param scope nt.Scope
return function(scope) return nt.total(executed:totals(scope, "site"), flops_of) end
