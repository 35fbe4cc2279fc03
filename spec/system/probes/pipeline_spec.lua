-- docs/examples/pipeline.cu under engines.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"

-- A GPU copies a frame of 256 KiB in less time than the host takes to ask for it. One of 16 MiB takes far longer.
local FRAMES, SIDE = 8, neutrino.device == "cpu" and 256 or 2048

local function pipeline(streams)
  local outcome = neutrino.check(
    { "engines", "--set", "frames=" .. FRAMES },
    { cuda.compile "docs/examples/pipeline.cu", streams, FRAMES, SIDE }
  )
  assert.matches("correct", outcome.stdout)
  local metrics = outcome.summary.metrics
  assert.same({ FRAMES, FRAMES }, { metrics["engine.kernel.count"], metrics["engine.d2h.count"] })
  assert.equal(outcome.kernels.brighten.time_ns, metrics["engine.kernel.sum_ns"])
  assert.equal(
    neutrino.device == "cpu" and "modelled" or "measured",
    outcome.summary.metric_info["engine.window_ns"].basis
  )
  return metrics
end

describe("a pipeline", function()
  it("on one stream overlaps nothing, and its first upload is before the window", function()
    local metrics = pipeline(1)
    -- Times come from floats, so neighbours may overlap by their rounding.
    assert.near(1, metrics["engine.overlap"], 0.01)
    assert.is_true(metrics["engine.h2d.count"] >= FRAMES - 1 and metrics["engine.h2d.count"] <= FRAMES)
  end)

  it("on two streams overlaps its engines", function()
    local metrics = pipeline(2)
    -- A GPU may have one engine for both directions, which leaves only the short kernels to overlap.
    assert.is_true(metrics["engine.overlap"] > (neutrino.device == "cpu" and 1.5 or 1))
  end)
end)
