--- A line for each series, through its points in order of x.
local axes = require "neutrino.plot.axes"
local colour = require "neutrino.plot.colour"
local read_points = require "neutrino.plot.points"
local rows = require "neutrino.plot.rows"

local HEIGHT = 360
local MOST_MARKED = 40
--- Points closer than this across are drawn as one upright stroke.
local GRAIN = 0.5

--- The corners of a line. Of the points in one grain it keeps the first, least, greatest and last, which draw the
--- same as all of them would, and need no sorting.
---@param series { x: neutrino.Values, y: neutrino.Values }
---@param points neutrino.Points
---@param area neutrino.Box
---@return number[]
local function corners(series, points, area)
  local grains = {}
  for i = 0, series.x.count - 1 do
    local x, y = axes.x(area, points.x, series.x.at[i]), axes.y(area, points.y, series.y.at[i])
    local index = math.floor(x / GRAIN)
    local grain = grains[index] or { left = x, first = y, right = x, last = y, low = y, high = y }
    grains[index] = grain
    grain.low = math.min(grain.low, y)
    grain.high = math.max(grain.high, y)
    if x < grain.left then
      grain.left, grain.first = x, y
    elseif x >= grain.right then
      grain.right, grain.last = x, y
    end
  end
  local path = {}
  local function add(x, y)
    local count = #path
    if path[count - 1] == x and path[count] == y then return end
    path[count + 1], path[count + 2] = x, y
  end
  for index = math.floor(area.left / GRAIN) - 1, area.right / GRAIN + 1 do
    local grain = grains[index]
    if grain then
      add(grain.left, grain.first)
      add(grain.left, grain.low)
      add(grain.right, grain.high)
      add(grain.right, grain.last)
    end
  end
  return path
end

---@param data table|function
---@param settings neutrino.PlotSettings
---@return neutrino.Chart?
local function chart(data, settings)
  local points = read_points(data, settings)
  if not points then return nil end
  local function draw(target, box)
    local area = axes.draw(target, box, points.x, points.y, settings.labels)
    for index = #points.series, 1, -1 do
      local series, ink = points.series[index], colour.solid(rows.hue(index))
      local path = corners(series, points, area)
      target:line(path, { colour = ink, width = series.x.count > 1000 and 1 or 1.75 })
      if series.x.count <= MOST_MARKED or #path == 2 then
        for i = 1, #path, 2 do
          target:dot(path[i], path[i + 1], 3.75, colour.PAPER)
          target:dot(path[i], path[i + 1], 2.75, ink)
        end
      end
    end
  end
  return { height = HEIGHT, draw = draw, legend = points.legend }
end

return { options = { "x", "y", "series", "log" }, chart = chart }
