--- Floating-point operations by precision, and those of tensor cores, per source line.
---
---   $ neutrino run flops -- python3 matmul.py
---   Line              tensor
---   matmul.py:63  29,360,128
---
--- In each lane that runs it, an add or a multiply counts 1 and a fused multiply-add 2; packed pairs count double,
--- and fp16 includes bfloat16. A matrix instruction counts 2·M·N·K, be it sparse or on integers. Divisions, roots,
--- other special functions and atomics count nothing. tcgen05.mma has its shape in a register, so it is listed, not
--- counted.
local nt = require "neutrino"

local executed = nt.counter("executed", { "lanes:u64" }, { per = "site" })

-- A basic block stands for its instructions, but for those whose guard may fail.
nt.probe("basic_block predicated", function(op)
  if op.flops > 0 then executed:add { lanes = 1 } end
end)
nt.probe("tensor", function() end)

--- A row for each instruction that computed something.
---@param scope nt.Scope
---@return table[] rows, number total
local function count(scope)
  local rows, total = {}, 0
  for row in executed:totals(scope, "site") do
    for _, instruction in ipairs(row.site.body or { row.site }) do
      if instruction.flops > 0 and instruction.predicated == row.site.predicated then
        local precision = instruction.class == "tensor" and "tensor" or "fp" .. instruction.type:match "%d+"
        local flops = row.lanes * instruction.flops
        rows[#rows + 1] = { site = instruction, [precision] = flops, all = flops }
        total = total + flops
      end
    end
  end
  return rows, total
end

nt.describe_metric("flops.fp32", { headline = 5 })
nt.describe_metric("flops.tensor", { headline = 5 })

nt.on("report", function(run)
  for kernel in run:probed_kernels() do
    local rows, columns = count(kernel), { { key = "where", title = "Line" } }
    for _, precision in ipairs { "fp16", "fp32", "fp64", "tensor" } do
      nt.sum_metrics(kernel, rows, { ["flops." .. precision] = precision }, { sparse = true })
      if kernel.metrics["flops." .. precision] > 0 then table.insert(columns, precision) end
    end
    if #rows > 0 then
      local lines = nt.by_line(kernel, rows, { rank = "all" })
      run:table("Floating-point operations", lines, { kernel = kernel, columns = columns, limit = 10 })
    end
    nt.list_sites(
      kernel,
      "Matrix instructions outside the counts of FLOPs",
      function(site) return site.class == "tensor" and site.flops == 0 end
    )
  end
end)

--- For scripts that use this one: all the operations of a launch, a kernel or the run.
---@param scope nt.Scope
return function(scope) return (select(2, count(scope))) end
