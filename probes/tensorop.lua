--- Tensor-core instructions that each kernel runs: mma, wmma, wgmma and tcgen05.mma.
---
---   $ neutrino run tensorop -- ./matmul
---
--- An instruction counts once for each warp that runs it, so a wgmma counts four times in its warp group.
local nt = require "neutrino"

local executed = nt.counter("executed", { "lanes:u32", "single:u32" })

-- One thread issues a tcgen05.mma. All 32 lanes run the others, so there is no need to pick one on the device.
nt.probe("tensor", function(op) executed:add { [op.opcode:find "^tcgen05" and "single" or "lanes"] = 1 } end)

nt.on("report", function(run)
  for kernel in run:kernels() do
    if kernel.probed > kernel.lost then
      local total = executed:total(kernel)
      kernel:metric("tensor.ops", total.lanes / 32 + total.single)
    end
  end
end)
