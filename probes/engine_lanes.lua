--- A chart of what each engine ran, and when: kernels, uploads and downloads, coloured by stream.
---
---   $ neutrino run engine_lanes -- ./pipeline
---
--- It is the chart of `engines`, whose help explains the window. It adds no probe.
local nt = require "neutrino"

local engine_times = nt.use("engine_times", { report = false })

local TITLES = { kernel = "kernel", h2d = "H2D", d2h = "D2H", other = "other copies" }
local LANE_ORDER = { "h2d", "kernel", "d2h", "other" }
--- A lane with more operations than this is drawn from that many equal cells of the window, each finer than a pixel.
local CELLS = 4096

--- Notes that an operation starts (+1) or ends (-1) at a time, and gives that time's cell.
---@param cells table
---@param device table
---@param time number
---@param sign 1|-1
---@return integer
local function mark(cells, device, time, sign)
  local place = (time - device.from) / math.max(device.window_ns, 1) * CELLS
  local cell = math.min(math.floor(place), CELLS - 1)
  cells.opened[cell] = (cells.opened[cell] or 0) + sign
  cells.partial[cell] = (cells.partial[cell] or 0) - sign * (place - cell)
  return cell
end

--- A span for each cell, as long as the operations in it together.
---@param cells table
---@param device table
---@return { from: number, to: number, stream: integer }[]
local function spans_of_cells(cells, device)
  local spans, open, stream, width = {}, 0, 0, device.window_ns / CELLS
  for cell = 0, CELLS - 1 do
    open, stream = open + (cells.opened[cell] or 0), cells.streams[cell] or stream
    local cover, from = math.min(1, open + (cells.partial[cell] or 0)), device.from + cell * width
    if cover > 0 or cells.streams[cell] then
      table.insert(spans, { from = from, to = from + math.max(0, cover) * width, stream = stream })
    end
  end
  return spans
end

---@param run nt.Run
---@param devices table[]
---@param lanes table<integer, table<string, table>> By device and engine.
local function draw(run, devices, lanes)
  local origin = math.huge
  for _, device in ipairs(devices) do
    origin = math.min(origin, device.from)
  end
  local each_span = coroutine.wrap(function()
    for _, device in ipairs(devices) do
      for _, engine in ipairs(LANE_ORDER) do
        local title = (#devices > 1 and ("device %d "):format(device.gpu) or "") .. TITLES[engine]
        local lane = (lanes[device.gpu] or {})[engine] or { count = 0, spans = {} }
        for _, span in ipairs(lane.count <= CELLS and lane.spans or spans_of_cells(lane.cells, device)) do
          local stream = span.stream == 0 and "default stream" or "stream " .. span.stream
          coroutine.yield { x = span.from - origin, x_end = span.to - origin, y = title, stream = stream }
        end
      end
    end
  end)
  run:plot("Engine lanes", each_span, {
    kind = "spans",
    series = "stream",
    labels = { x = "time in the window" },
    units = { x = "ns" },
    subtitle = "What each engine ran; time is " .. run:describe_times(),
  })
end

--- As `measure` of engine_times, and draws what it saw.
---@param run nt.Run
---@param choice engine_times.Choice
---@return table[] devices, integer untimed
local function measure_and_draw(run, choice)
  local lanes = {}
  local devices, untimed = engine_times.measure(run, choice, function(device, engine, from, to, stream)
    lanes[device.gpu] = lanes[device.gpu] or {}
    local lane = lanes[device.gpu][engine]
      or { count = 0, spans = {}, cells = { opened = {}, partial = {}, streams = {} } }
    lanes[device.gpu][engine], lane.count = lane, lane.count + 1
    if lane.count <= CELLS then lane.spans[lane.count] = { from = from, to = to, stream = stream } end
    lane.cells.streams[mark(lane.cells, device, from, 1)] = stream
    mark(lane.cells, device, to, -1)
  end)
  if #devices > 0 then draw(run, devices, lanes) end
  return devices, untimed
end

nt.on("report", function(run) measure_and_draw(run, engine_times.ALL) end)

return measure_and_draw
