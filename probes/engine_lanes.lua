--- A chart of what each engine ran, and when: kernels, uploads and downloads, coloured by stream.
---
---   $ neutrino run engine_lanes -- ./pipeline
---
--- It is the chart of `engines`, whose help explains the window. It adds no probe.
local nt = require "neutrino"

local TITLES = { kernel = "kernel", h2d = "H2D", d2h = "D2H", other = "other copies" }

---@param run nt.Run
---@param devices nt.DeviceTimes[]
---@param spans fun(): nt.EngineSpan?
local function draw(run, devices, spans)
  local origin, lanes, titles = math.huge, {}, {}
  for _, device in ipairs(devices) do
    origin, titles[device.gpu] = math.min(origin, device.from), {}
    for _, engine in ipairs { "h2d", "kernel", "d2h", "other" } do
      titles[device.gpu][engine] = (#devices > 1 and ("device %d "):format(device.gpu) or "") .. TITLES[engine]
      table.insert(lanes, titles[device.gpu][engine])
    end
  end
  local function next_row()
    local span = spans()
    if not span then return nil end
    local stream = span.stream == 0 and "default stream" or "stream " .. span.stream
    return { x = span.from - origin, x_end = span.to - origin, y = titles[span.gpu][span.engine], stream = stream }
  end
  if #devices == 0 then return end
  run:plot("Engine lanes", next_row, {
    kind = "spans",
    series = "stream",
    order = lanes,
    labels = { x = "time in the window" },
    units = { x = "ns" },
    subtitle = "What each engine ran; time is " .. run:describe_times(),
  })
end

nt.on("report", function(run)
  local devices, _, spans = run:engine_times()
  draw(run, devices, spans)
end)

return draw
