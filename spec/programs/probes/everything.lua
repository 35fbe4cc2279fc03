-- Fires at every kind of site, before and after, and reads all that `op` has there.
local nt = require "neutrino"

local sum, real = nt.reg "u64", nt.reg "f64"
local totals = nt.counter("totals", { "sum:u64" })

local function take(values)
  for _, value in ipairs(values) do
    if type(value) == "boolean" then value = value and 1 or 0 end
    real = real + value
  end
end

nt.probe("any", function(op)
  if op.space then sum = sum + op.addr + op.bytes end
  if op.taken ~= nil then sum = sum + (op.taken and 1 or 0) end
end)

nt.probe("any", { when = "after" }, function(op)
  take(op.inputs)
  take(op.outputs)
end)

nt.probe("basic_block kernel:entry", function(op) sum = sum + op.instructions end)

nt.probe(
  "global:load global:store global:atomic shared:load shared:store shared:atomic local:load local:store",
  function(op) sum = sum + op.addr + op.bytes end
)

nt.probe("kernel:exit", function() totals:add { sum = bit.band(sum + math.floor(real), 0xff) } end)
