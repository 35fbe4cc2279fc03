--- A mark for each row.
local axes = require "neutrino.plot.axes"
local colour = require "neutrino.plot.colour"
local read_points = require "neutrino.plot.points"
local rows = require "neutrino.plot.rows"

local HEIGHT = 380
--- More marks than this become one image, which keeps the SVG small.
local MOST_DOTS = 3000
local PIXEL, PIXEL_OPACITY = 1.5, 0.4

---@param target neutrino.Canvas
---@param area neutrino.Box
---@param points neutrino.Points
local function draw_dots(target, area, points)
  local few = points.count <= 200
  for index = #points.series, 1, -1 do
    local series, ink = points.series[index], colour.solid(rows.hue(index))
    for i = 0, series.x.count - 1 do
      local x, y = axes.x(area, points.x, series.x.at[i]), axes.y(area, points.y, series.y.at[i])
      target:dot(x, y, few and 3.5 or 2.25, ink, few and 0.85 or 0.55)
    end
  end
end

--- Lays translucent ink over a premultiplied pixel.
---@param pixel integer
---@param ink neutrino.Colour
---@return number
local function blend(pixel, ink)
  local result = 0
  for shift = 24, 0, -8 do
    local under, over = bit.band(bit.rshift(pixel, shift), 255), bit.band(bit.rshift(0xff000000 + ink, shift), 255)
    result = result * 256 + math.floor(under + (over - under) * PIXEL_OPACITY + 0.5)
  end
  return result
end

---@param target neutrino.Canvas
---@param area neutrino.Box
---@param points neutrino.Points
local function draw_cloud(target, area, points)
  local width, height = math.floor((area.right - area.left) / PIXEL), math.floor((area.bottom - area.top) / PIXEL)
  target:image(width, height, function(pixels)
    for index = #points.series, 1, -1 do
      local series, ink = points.series[index], colour.solid(rows.hue(index))
      for i = 0, series.x.count - 1 do
        local column = math.min(width - 1, math.floor(points.x:fraction(series.x.at[i]) * width))
        local row = math.min(height - 1, math.floor((1 - points.y:fraction(series.y.at[i])) * height))
        local at = math.max(0, row) * width + math.max(0, column)
        pixels[at] = blend(pixels[at], ink)
      end
    end
  end, area)
end

---@param data table|function
---@param settings neutrino.PlotSettings
---@return neutrino.Chart?
local function chart(data, settings)
  local points = read_points(data, settings)
  if not points then return nil end
  local draw_marks = points.count <= MOST_DOTS and draw_dots or draw_cloud
  local function draw(target, box)
    draw_marks(target, axes.draw(target, box, points.x, points.y, settings.labels, true), points)
  end
  return { height = HEIGHT, draw = draw, legend = points.legend }
end

return { options = { "x", "y", "series", "log" }, chart = chart }
