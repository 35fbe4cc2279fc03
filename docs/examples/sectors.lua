local nt = require "neutrino"
local stores = nt.counter("stores", { "requests:u64", "sectors:u64" })
nt.probe("global:store", function(op) -- runs on the device, in every lane
  local first_in_sector = nt.leader(nt.match(nt.div(op.addr, 32)))
  stores:add { requests = nt.leader() and 1 or 0, sectors = first_in_sector and 1 or 0 }
end)
nt.on("report", function(run) -- runs on the host, at the end
  for row in stores:totals(run, "kernel") do
    if row.requests > 0 then row.kernel:metric("sectors_per_store", row.sectors / row.requests) end
  end
end)
