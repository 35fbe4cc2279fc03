local cases = require "spec.programs.hook.cases"
local neutrino = require "spec.support.neutrino"

describe("--stop-after", function()
  local function stopped(case, count, status)
    return cases.run("stops", case, { words = { "--stop-after", count, "--strict" }, status = status })
  end

  for case, what in pairs { endless = "a program that never ends", deaf = "one that ignores SIGTERM" } do
    it("ends " .. what .. ", with exactly that many launches in a whole report", function()
      local outcome = stopped(case, 4)
      assert.same(cases.counting(4), cases.launches(outcome))
      assert.same(
        { true, 4, 0 },
        { outcome.summary.complete, outcome.summary.stopped_after, outcome.summary.exit_status }
      )
      assert.matches("stopped after 4 probed launches", outcome.stderr)
    end)
  end

  it("counts through all processes, and ends them all", function()
    local outcome = stopped("two_processes", 300)
    assert.same({ 300, 0, true }, { outcome.kernels.add.probed, outcome.kernels.add.lost, outcome.summary.complete })
  end)

  it("counts only the launches that were chosen", function()
    local outcome = cases.run("stops", "endless", { words = { "--stop-after", 1, "--launch", "3-" } })
    assert.same({ "add 1 -", "add 2 -", "add 3 400" }, cases.launches(outcome))
  end)

  it("leaves a program that ends sooner its own status", function()
    local outcome = stopped("twice", 3, 3)
    assert.same(cases.counting(2), cases.launches(outcome))
    assert.is_nil(outcome.summary.stopped_after)
  end)

  it("is refused where nothing would be probed, or the count is none", function()
    local status, _, stderr = neutrino.command { "run", "--stop-after", "1", "--", "true" }
    assert.equal(2, status)
    assert.matches("needs a script that has probes", stderr)
    status, _, stderr = neutrino.command { "run", "dmat", "--stop-after", "0", "--", "true" }
    assert.equal(2, status)
    assert.matches("--stop-after needs a whole number from 1", stderr, 1, true)
  end)
end)

describe("Ctrl-C", function()
  it("ends a program that waits for a kernel, and the report has all that had finished", function()
    local script = neutrino.script [[
      nt.use "gmem_bytes"
      nt.on("finish", function() emit "finished" end)
    ]]
    local outcome = cases.run("stops", "interrupted", { script = script, status = 130 })
    assert.same({ "", { "finished" }, true }, { outcome.stdout, outcome.emitted, outcome.summary.complete })
    assert.equal(3 * cases.BYTES, outcome.kernels.add.metrics["gmem.write_bytes"])
    assert.same({ 0, 1 }, { outcome.kernels.add.lost, outcome.kernels.spin.lost })
  end)
end)

describe("a launch that the driver refuses", function()
  it("is in the summary, and fails --strict", function()
    local outcome = cases.run("stops", "refused")
    assert.same({ { name = "add", error = "CUDA_ERROR_INVALID_VALUE", launches = 1 } }, outcome.summary.refused)
    assert.equal(1, outcome.kernels.add.launches)
    cases.run("stops", "refused", { words = { "--strict" }, status = 1 })
  end)
end)
