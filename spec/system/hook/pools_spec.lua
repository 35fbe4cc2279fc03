local cases = require "spec.programs.hook.cases"
local neutrino = require "spec.support.neutrino"

describe("a pool that uses NVTX's memory API", function()
  local function under_bounds(case, status) return cases.run("pools", case, { script = "bounds", status = status }) end

  it("has its regions as the allocations, by their names and as they are resized", function()
    local script = neutrino.script [[
      nt.probe("kernel:entry", function() end)
      nt.on("report", function(run)
        for launch in run:launches() do
          local allocation = launch:allocation(launch.args[1])
          emit { allocation.name or "", allocation.bytes }
        end
      end)
    ]]
    local expected = { { "first", 400 }, { "second", 400 }, { "", 800 }, { "second", 800 }, { "", 3200 } }
    assert.same(expected, cases.run("pools", "sound", { script = script }).emitted)
    assert.equal(0, under_bounds("sound", 0).kernels.add.metrics["bounds.violations"])
  end)

  it("has an overrun into the next region caught", function()
    local outcome = under_bounds("overrun", 1)
    -- Three threads each load and store.
    assert.equal(2 * 3, outcome.kernels.add.metrics["bounds.violations"])
    local message = outcome.summary.findings[1].message
    assert.matches("just past the end of first (400 bytes)", message, 1, true)
    assert.matches("a neighbour, second (400 bytes)", message, 1, true)
  end)

  it("has the use of a region caught once it is unregistered, or its heap is reset", function()
    local outcome = under_bounds("given_back", 1)
    assert.equal(2 * (10 + 20), outcome.kernels.add.metrics["bounds.violations"])
    assert.matches("first (400 bytes), which has been freed", outcome.summary.findings[1].message, 1, true)
  end)
end)
