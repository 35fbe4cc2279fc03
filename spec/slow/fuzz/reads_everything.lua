-- A script that asks a run for all that it can tell.
local nt = require "neutrino"

local stores = nt.log("stores", { "address:u64", "value:f32" })
nt.probe("global:store", function(op) stores:save { address = op.addr, value = op.inputs[1] } end)

nt.on("result", function(launch) return { launch.nth, name = launch.kernel.name } end)

local FIELDS = "nth grid block cluster shared args blocks_per_sm cooperative programmatic device gpu context stream "
  .. "graph node call range host pid rank start_ns end_ns untimed probed lost label result"

nt.on("report", function(run)
  local seen = {}
  for launch in run:launches() do
    for field in FIELDS:gmatch "%S+" do
      seen[field] = launch[field]
    end
    seen.thread = launch:thread_name(5, 7)
    for record in stores:records(launch) do
      seen.held, seen.nearest = launch:allocation(record.address), launch:nearest_allocation(record.address)
    end
  end
  for _, rows in ipairs { "kernels", "copies", "graphs", "ranges", "waits", "allocations", "devices" } do
    for row in run[rows](run) do
      seen[rows] = row
    end
  end
  return seen
end)
