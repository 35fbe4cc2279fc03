--- Counts each store into every kind of map, and fails the run if a launch that was not lost has another count
--- than 100 in any.
local nt = require "neutrino"

local stored = nt.counter("stored", { "stores:u64", "allocated:u64" })
local log = nt.log("log", { "address:addr", "time:u64" })
local durable = nt.log("durable", { "address:addr" }, { durable = true })
local slots = nt.array("slots", { "bytes:u32" }, { per = "thread" })

nt.probe("global:store", function(op)
  stored:add { stores = 1 }
  if nt.allocated(op.addr, op.bytes) then stored:add { allocated = 1 } end
  log:save { address = op.addr, time = nt.time() }
  durable:save { address = op.addr }
  slots:save { bytes = op.bytes }
end)

local function count(iterator)
  local items = 0
  for _ in iterator do
    items = items + 1
  end
  return items
end

nt.on("result", function(launch) return stored:total(launch).stores end)

nt.on("report", function(run)
  for kernel in run:kernels() do
    local whole = 0
    for launch in run:launches(kernel) do
      local total = stored:total(launch)
      local counts = { total.stores, count(log:records(launch)), count(slots:records(launch)) }
      if total.stores > 0 then table.move({ count(durable:records(launch)), launch.result or 100 }, 1, 2, 4, counts) end
      local shown = table.concat(counts, " ")
      run:check(shown == "0 0 0" or shown == "100 100 100 100 100", kernel.label .. " counted " .. shown)
      whole = whole + (total.stores > 0 and 1 or 0)
    end
    kernel:metric("whole", whole)
    kernel:metric("unallocated", stored:total(kernel).stores - stored:total(kernel).allocated)
  end
  run:metric("copies", count(run:copies()))
end)
