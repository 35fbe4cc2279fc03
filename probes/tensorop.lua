--- Tensor-core instructions that each kernel runs: mma, wmma, wgmma and tcgen05.mma.
---
---   $ neutrino run tensorop -- ./matmul
---
--- An instruction counts once for each warp that runs it, so a wgmma counts four times in its warp group.
local nt = require "neutrino"

-- Only a warp's first lane counts, and 32 bits last it for billions of instructions.
local executed = nt.counter("executed", { "ops:u32" })

nt.probe("tensor", function()
  if nt.leader() then executed:add { ops = 1 } end
end)

nt.on("report", function(run)
  for kernel in run:kernels() do
    if kernel.probed > kernel.lost then kernel:metric("tensor.ops", executed:total(kernel).ops) end
  end
end)
