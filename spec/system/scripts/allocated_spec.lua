-- nt.allocated, however many allocations there are.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"

describe("nt.allocated", function()
  local SCRIPT = neutrino.script [[
    local counts = nt.counter("counts", { "allocated:u64" })
    nt.probe("brev", function(op) counts:add { allocated = nt.allocated(op.inputs[1]) and 1 or 0 } end)
    nt.on("report", function(run)
      for launch in run:launches() do emit(counts:total(launch).allocated) end
    end)]]

  for _, allocations in ipairs { 100, 3000, 70000 } do
    it(("agrees with the program's own list of %d, as they are freed and made"):format(allocations), function()
      local outcome = neutrino.check({ SCRIPT, "--strict" }, { cuda.compile "spec/programs/churn.cu", allocations, 24 })
      local expected = {}
      for count in outcome.stdout:gmatch "%d+" do
        table.insert(expected, tonumber(count))
      end
      assert.equal(24, #expected)
      assert.same(expected, outcome.emitted)
    end)
  end
end)
