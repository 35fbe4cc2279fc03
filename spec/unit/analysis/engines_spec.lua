-- probes/engines.lua against hand-made intervals. Each expected figure is worked out beside it.
local dkjson = require "dkjson"
local journal = require "spec.support.journal"
local neutrino = require "spec.support.neutrino"

--- The metrics without their prefix, the findings and warnings as one text, and the summary.
local function analyse(fill, ...)
  local words = { "analyze", "engines", type(fill) == "string" and fill or journal.run(fill), "--json" }
  for _, setting in ipairs { ... } do
    words[#words + 1], words[#words + 2] = "--set", setting
  end
  local status, stdout, stderr = neutrino.command(words)
  assert.equal(0, status, stderr)
  local summary, metrics, said = dkjson.decode(stdout), {}, {}
  for name, value in pairs(summary.metrics) do
    metrics[name:match "^engine%.(.*)"] = value
  end
  for _, list in ipairs { summary.findings, summary.notices } do
    for _, item in ipairs(list) do
      said[#said + 1] = item.message
    end
  end
  return metrics, table.concat(said, "\n"), summary
end

local function figures(metrics, engine)
  local found = {}
  for name in ("count sum_ns busy_ns overlap duty"):gmatch "%S+" do
    found[#found + 1] = metrics[engine .. "." .. name]
  end
  return found
end

local function kernels(...)
  local intervals = { ... }
  return function(process)
    for stream, interval in ipairs(intervals) do
      process:kernel("k", interval[1], interval[2], { stream = stream })
    end
  end
end

local function pipeline(process)
  process:copy("h2d", 0, 100) -- ends as the window opens
  process:copy("h2d", 50, 250) -- 150 of it lie inside
  process:kernel("blur", 100, 300)
  process:kernel("sharpen", 400, 500)
  process:copy("d2h", 300, 600)
  process:copy("d2h", 700, 1100)
  process:copy("h2d", 1000, 1300) -- 100 inside
  process:copy("h2d", 1300, 1400)
end

describe("engines, on kernels that are", function()
  for name, case in pairs {
    nested = { kernels({ 0, 100 }, { 20, 40 }, { 25, 30 }), { 3, 125, 100, 1.25, 1 }, 100 },
    touching = { kernels({ 0, 50 }, { 50, 80 }), { 2, 80, 80, 1, 1 }, 80 },
    overlapping = { kernels({ 10, 70 }, { 50, 110 }, { 160, 210 }), { 3, 170, 150, 170 / 150, 0.75 }, 200 },
    ["long, and end after a later one"] = { kernels({ 0, 1000 }, { 100, 200 }), { 2, 1100, 1000, 1.1, 1 }, 1000 },
    ["launched out of order"] = { kernels({ 300, 400 }, { 0, 100 }, { 50, 150 }), { 3, 300, 250, 1.2, 0.625 }, 400 },
    ["of no length"] = { kernels { 5, 5 }, { 1, 0, 0, 0, 0 }, 0 },
  } do
    it(name, function()
      local metrics = analyse(case[1])
      assert.same({ case[2], case[3] }, { figures(metrics, "kernel"), metrics.window_ns })
      assert.same({ { 0, 0, 0, 0, 0 }, { 0, 0, 0, 0, 0 } }, { figures(metrics, "h2d"), figures(metrics, "d2h") })
    end)
  end
end)

describe("engines", function()
  local folder
  setup(function() folder = journal.run(pipeline) end)

  it("counts only what lies between the first kernel and the last kernel or download", function()
    local metrics, _, summary = analyse(folder)
    assert.same({ 1000, 100, 1250 / 900 }, { metrics.window_ns, metrics.idle_ns, metrics.overlap })
    assert.same({ 2, 300, 300, 1, 0.3 }, figures(metrics, "kernel"))
    assert.same({ 2, 250, 250, 1, 0.25 }, figures(metrics, "h2d"))
    assert.same({ 2, 700, 700, 1, 0.7 }, figures(metrics, "d2h"))
    assert.same({ unit = "ns", basis = "measured" }, summary.metric_info["engine.d2h.busy_ns"])
    assert.same({ "plots/engines-Engine_lanes.png", "plots/engines-Engine_lanes.svg" }, summary.plots)
    assert.is_nil(metrics.max_frame_rate)
  end)

  it("takes the busiest engine for the bottleneck, and not their sum", function()
    local metrics, said = analyse(folder, "frames=2")
    assert.same({ 500, 350, 2e9 / 700 }, { metrics.frame_ns, metrics.bottleneck_frame_ns, metrics.max_frame_rate })
    assert.same({ 150, 125 }, { metrics["kernel.frame_ns"], metrics["h2d.frame_ns"] })
    assert.matches("the bottleneck is the D2H engine, busy for 70% of the window: 350 ns a frame", said, 1, true)
  end)

  it("leaves other engines out of the report, the window and the bottleneck", function()
    local metrics, said = analyse(folder, "engines=kernel,h2d", "frames=1")
    assert.same({ 400, 300 }, { metrics.window_ns, metrics.bottleneck_frame_ns })
    assert.same({ { 1, 150, 150, 1, 0.375 }, {} }, { figures(metrics, "h2d"), figures(metrics, "d2h") })
    assert.matches("the bottleneck is the kernel engine", said, 1, true)
  end)

  it("keeps only matching kernels, which then open the window", function()
    local metrics = analyse(folder, "kernel=sharp")
    assert.same({ 700, 1, 100 }, { metrics.window_ns, metrics["kernel.count"], metrics["h2d.busy_ns"] })
  end)

  it("says so if the uploads before the window would be the bottleneck", function()
    assert.not_matches("uploads took", (select(2, analyse(folder))))
    local metrics, said = analyse(function(process)
      process:copy("h2d", 0, 900)
      process:kernel("k", 900, 950)
      process:copy("d2h", 950, 1050)
    end)
    assert.same({ 150, 0 }, { metrics.window_ns, metrics["h2d.count"] })
    assert.matches("uploads took 900 ns before the window opens", said, 1, true)
  end)

  it("refuses an engine that there is not", function()
    local status, _, stderr = neutrino.command { "analyze", "engines", folder, "--set", "engines=kernel,dma" }
    assert.equal(2, status)
    assert.matches("engines are kernel, h2d and d2h; got 'dma'", stderr, 1, true)
  end)

  it("with no kernels, takes the copies' window and says so", function()
    local metrics, said = analyse(function(process)
      process:copy("h2d", 100, 200)
      process:copy("d2h", 250, 300)
    end)
    assert.same({ 200, 0, 0.5 }, { metrics.window_ns, metrics["kernel.count"], metrics["h2d.duty"] })
    assert.matches("no kernel was timed", said)
  end)

  it("with nothing at all, gives zeros and a warning", function()
    local metrics, said = analyse(function() end)
    assert.same({ 0, { 0, 0, 0, 0, 0 } }, { metrics.window_ns, figures(metrics, "kernel") })
    assert.matches("nothing was timed", said)
  end)

  it("points out long gaps, pageable copies and what was not timed", function()
    local _, said = analyse(function(process)
      process:kernel("k", 0, 1e5)
      process:copy("d2d", 1e5, 3e5)
      process:copy("h2d", 6e5, 7e5, { pageable = true, bytes = 300 })
      process:copy("h2d", 7e5, 8e5, { bytes = 100 })
      process:kernel("k", 8.2e5, 1e6)
      process:kernel "k"
    end)
    assert.matches("idle for 300 µs, from 300 µs into the window", said, 1, true)
    assert.equal(1, select(2, said:gsub("idle for", "")))
    assert.matches("1 of 2 H2D copies, with 75% of the bytes, used pageable memory", said, 1, true)
    assert.matches("1 of the operations had no times", said, 1, true)
  end)

  it("says that engines take turns, though their times are rounded, but not of a copy within the device", function()
    local _, said = analyse(function(process)
      process:kernel("k", 0, 1001)
      process:copy("d2h", 1000, 2000)
    end)
    assert.matches("the engines take turns", said)
    _, said = analyse(function(process)
      process:kernel("k", 0, 100)
      process:copy("d2d", 100, 200)
      process:kernel("k", 200, 300)
    end)
    assert.not_matches("take turns", said)
    assert.not_matches("the host", said)
  end)

  it("blames the host where many short gaps fill most of the window", function()
    local _, said = analyse(function(process)
      for start = 0, 9000, 1000 do
        process:kernel("k", start, start + 91)
      end
    end)
    assert.matches("no engine runs for 90% of the window, so it is the host", said, 1, true)
  end)

  it("is exact for more operations than it draws one by one", function()
    local metrics, _, summary = analyse(function(process)
      for start = 4999 * 100, 0, -100 do
        process:kernel("k", start, start + 60, { stream = start % 300 / 100 + 1 })
        process:kernel("k", start + 50, start + 70)
      end
    end)
    assert.same({ 5000 * 80, 5000 * 70 }, { metrics["kernel.sum_ns"], metrics["kernel.busy_ns"] })
    assert.same({ 4999 * 30, 2 }, { metrics.idle_ns, #summary.plots })
  end)

  it("keeps devices apart, and joins the processes that share one", function()
    local metrics = analyse(journal.run(function(process)
      process:kernel("k", 0, 100)
      process:kernel("k", 50, 450, { device = 1 })
    end, function(process)
      process:kernel("k", 150, 200)
      process:graph(180, 200)
    end))
    assert.same({ 3, 170, 150, 170 / 150, 0.75 }, figures(metrics, "gpu0.kernel"))
    assert.same({ 1, 400, 400, 1, 1 }, figures(metrics, "gpu1.kernel"))
    assert.same({ 4, 550, 600 }, { metrics["kernel.count"], metrics["kernel.busy_ns"], metrics.window_ns })
  end)
end)
