--- The distinct bytes of global memory that each launch touches, however often it touches them.
---
---   $ neutrino run footprint -- ./transpose
---   Kernel           Launches  Probed  gmem.distinct_bytes
---   transpose_naive         1       1                2 MiB
---
--- gmem.distinct_bytes is summed over launches, and gmem.footprint is their mean. The marks take an eighth as much of
--- the device's memory as the allocations that the kernel can reach.
local nt = require "neutrino"

local touched = nt.shadow "touched"
local counts = nt.counter("counts", { "bytes:u64" })

nt.probe(
  "global:load global:store global:atomic",
  function(op) counts:add { bytes = touched:mark(op.addr, op.bytes) } end
)

nt.describe_metric("gmem.distinct_bytes", { lines_from = "coalescing" })

nt.on("report:kernel", function(run, kernel)
  local bytes = counts:total(kernel).bytes
  local launches = nt.total(run:launches_with_results(kernel), function() return 1 end)
  kernel:metric("gmem.distinct_bytes", bytes, { unit = "bytes" })
  if run.sample_blocks == 1 then kernel:metric("gmem.footprint", bytes / launches, { unit = "bytes/launch" }) end
end)
