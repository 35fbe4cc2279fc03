--- The data and axes of the kinds that place each row at an x and a y.
local rows = require "neutrino.plot.rows"
local scale = require "neutrino.plot.scale"

---@class neutrino.Points
---@field series { x: neutrino.Values, y: neutrino.Values }[]
---@field count integer
---@field x neutrino.Scale
---@field y neutrino.Scale
---@field legend? { name: string, colour: neutrino.Colour }[]

--- An axis for all series, from 0 if the data comes near it.
---@param series table<"x"|"y", neutrino.Values>[]
---@param axis "x"|"y"
---@param settings neutrino.PlotSettings
---@return neutrino.Scale
local function scale_of(series, axis, settings)
  local low, high, whole, log = math.huge, -math.huge, true, settings.log[axis]
  for _, one in ipairs(series) do
    low = math.min(low, one[axis].low)
    high = math.max(high, one[axis].high)
    whole = whole and one[axis].whole
  end
  if not log and low > 0 and low < high / (axis == "y" and 2 or 8) then low = 0 end
  return scale.new(low, high, { unit = settings.units[axis], log = log, whole = whole }):padded(0.04)
end

---@param data table|function
---@param settings neutrino.PlotSettings
---@return neutrino.Points? points nil if there are none
return function(data, settings)
  local categories, series, count, skipped = rows.categories(settings.series), {}, 0, 0
  rows.each(data, function(row, number)
    local x, y = rows.number(row, settings.x, number), rows.number(row, settings.y, number)
    if rows.drawable(x, settings.log.x) and rows.drawable(y, settings.log.y) then
      local index = categories:of(row, number)
      series[index] = series[index] or { x = rows.values(), y = rows.values() }
      series[index].x:push(x)
      series[index].y:push(y)
      count = count + 1
    else
      skipped = skipped + 1
    end
  end)
  rows.note_left_out(settings, skipped)
  if count == 0 then return nil end
  local x, y = scale_of(series, "x", settings), scale_of(series, "y", settings)
  return { series = series, count = count, x = x, y = y, legend = categories:legend() }
end
