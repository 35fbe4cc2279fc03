--- Global-memory bytes that each kernel reads, writes and updates atomically.
---
---   $ neutrino run gmem_bytes -- ./saxpy
---
--- It counts what is requested, including what a cache serves. An atomic counts only as atomic.
--- To spare registers, a thread counts all but its bulk copies in 32 bits. If one moves 4 GiB in a launch, the report
--- fails and says so; then use --set type=u64.
local nt = require "neutrino"

local type = nt.param("type", "u32", "what each thread counts in: u32 or u64")
local lane = nt.counter("lane", { "load:" .. type, "store:" .. type, "atomic:" .. type })
local bulk = nt.counter("bulk", { "load:u64", "store:u64", "atomic:u64" })

nt.probe("global:load global:store global:atomic", function(op)
  local counter = op.opcode:find "bulk" and bulk or lane
  counter:add { [op.access] = op.bytes }
end)

nt.describe_metric("gmem.read_bytes", { headline = 1, lines_from = "coalescing" })
nt.describe_metric("gmem.write_bytes", { headline = 1, lines_from = "coalescing" })
nt.describe_metric("gmem.atomic_bytes", { lines_from = "coalescing" })

nt.on("report", function(run)
  for kernel in run:probed_kernels() do
    local small, large = lane:total(kernel), bulk:total(kernel)
    kernel:metric("gmem.read_bytes", small.load + large.load, { unit = "bytes" })
    kernel:metric("gmem.write_bytes", small.store + large.store, { unit = "bytes" })
    kernel:metric("gmem.atomic_bytes", small.atomic + large.atomic, { unit = "bytes" })
  end
end)

--- For scripts that use this one: all the bytes of a launch, a kernel or the run.
---@param scope nt.Scope
return function(scope)
  local small, large = lane:total(scope), bulk:total(scope)
  return small.load + small.store + small.atomic + large.load + large.store + large.atomic
end
