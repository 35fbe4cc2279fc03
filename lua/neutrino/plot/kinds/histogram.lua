--- How many rows fall in each range of x. Series are stacked.
local axes = require "neutrino.plot.axes"
local colour = require "neutrino.plot.colour"
local mosaic = require "neutrino.plot.mosaic"
local options = require "neutrino.plot.options"
local preview = require "neutrino.plot.preview"
local rows = require "neutrino.plot.rows"
local scale = require "neutrino.plot.scale"

local HEIGHT = 320
local FEWEST_BINS, MOST_BINS = 16, 80
local SAMPLED = 1000
local EIGHTHS = { [0] = " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" }
local PREVIEW_LINES = 4

---@class neutrino.Histogram
---@field edges number[] bin `i` holds from `edges[i]` up to, but not including, `edges[i + 1]`
---@field counts number[][] by bin, then series
---@field totals number[] by bin
---@field highest number of the totals

--- The step that integers keep to, such as a timer's tick, judged by some of them.
---@param values neutrino.Values
---@return number
local function step_of(values)
  local sample = { values.low, values.high }
  for i = 0, values.count - 1, math.ceil(values.count / SAMPLED) do
    sample[#sample + 1] = values.at[i]
  end
  table.sort(sample)
  return mosaic.common_step(sample)
end

--- Round edges where possible. Each bin holds equally many of the values that can occur.
---@param values neutrino.Values
---@param wanted number
---@param settings neutrino.PlotSettings
---@return number[]
local function edges_for(values, wanted, settings)
  local low, high, edges = values.low, values.high, {}
  if settings.log.x then
    low, high = math.log10(low), math.log10(high)
  end
  local span = high > low and high - low or (low ~= 0 and math.abs(low) or 1)
  local width =
    scale.round_step(math.max(span / wanted, math.abs(high) * 1e-14), not settings.log.x and settings.units.x or nil)
  if values.whole and not settings.log.x then
    local step = step_of(values)
    if width < step * 16 then width = math.ceil(width / step) * step end
  end
  local multiple = math.floor(low / width) - 1
  repeat
    multiple = multiple + 1
    -- Through text, so that 3 * 0.1 is the same number as a value of 0.3.
    local edge = width >= 1 and multiple * width or tonumber(("%.15g"):format(multiple * width))
    edges[#edges + 1] = settings.log.x and 10 ^ edge or edge
    if edges[2] and edges[2] <= values.low then table.remove(edges, 1) end
  until edges[2] and edges[#edges] > values.high
  return edges
end

---@param edges number[]
---@param value number
---@return integer
local function bin_of(edges, value)
  local first, last = 1, #edges - 1
  while first < last do
    local middle = math.ceil((first + last) / 2)
    if edges[middle] <= value then
      first = middle
    else
      last = middle - 1
    end
  end
  return first
end

---@param data table|function
---@param settings neutrino.PlotSettings
---@param categories neutrino.Categories
---@return neutrino.Histogram?
local function count(data, settings, categories)
  local values, weights, series, skipped = rows.values(), rows.values(), rows.values(), 0
  rows.each(data, function(row, number)
    local value, weight = rows.number(row, settings.x, number), rows.weight(row, settings, number)
    if rows.drawable(value, settings.log.x) and rows.drawable(weight) then
      values:push(value)
      weights:push(weight)
      series:push(rows.slot(categories:of(row, number)))
    else
      skipped = skipped + 1
    end
  end)
  rows.note_left_out(settings, skipped)
  if values.count == 0 then return nil end

  local wanted = settings.bins or math.max(FEWEST_BINS, math.min(MOST_BINS, 2 * math.sqrt(values.count)))
  local result = { edges = edges_for(values, wanted, settings), counts = {}, totals = {}, highest = 0 }
  for bin = 1, #result.edges - 1 do
    result.counts[bin], result.totals[bin] = {}, 0
  end
  for i = 0, values.count - 1 do
    local bin = bin_of(result.edges, values.at[i])
    result.counts[bin][series.at[i]] = (result.counts[bin][series.at[i]] or 0) + weights.at[i]
    result.totals[bin] = result.totals[bin] + weights.at[i]
    result.highest = math.max(result.highest, result.totals[bin])
  end
  return result
end

---@param target neutrino.Canvas
---@param area neutrino.Box
---@param histogram neutrino.Histogram
---@param x neutrino.Scale
---@param y neutrino.Scale
local function draw_bins(target, area, histogram, x, y)
  local edges = histogram.edges
  for bin, counts in ipairs(histogram.counts) do
    local left, right = axes.x(area, x, edges[bin]), axes.x(area, x, edges[bin + 1])
    local gap, total, bottom = right - left > 4 and 0.5 or 0, 0, area.bottom
    for series = 1, colour.COUNT + 1 do
      if (counts[series] or 0) > 0 then
        total = total + counts[series]
        -- A rare value is often the one that matters, so no bin is too low to see.
        local top = math.min(axes.y(area, y, total), area.bottom - 1)
        target:fill(
          { left = left + gap, right = right - gap, top = top, bottom = bottom },
          colour.solid(rows.hue(series))
        )
        bottom = top
      end
    end
  end
end

---@param histogram neutrino.Histogram
---@param y neutrino.Scale
---@param columns integer
---@param coloured boolean
---@return string[] lines
---@return integer width
local function preview_bins(histogram, y, columns, coloured)
  local totals, lines = histogram.totals, {}
  local width = #totals <= columns and #totals * math.floor(columns / #totals) or columns
  for line = 1, PREVIEW_LINES do
    local characters = {}
    for column = 1, width do
      local first = math.floor((column - 1) * #totals / width) + 1
      local total = math.max(unpack(totals, first, math.max(first, math.floor(column * #totals / width))))
      local eighths = total > 0 and math.ceil(y:fraction(total) / y:fraction(histogram.highest) * PREVIEW_LINES * 8)
        or 0
      characters[column] = EIGHTHS[math.max(0, math.min(8, eighths - (PREVIEW_LINES - line) * 8))]
    end
    lines[line] = preview.paint(table.concat(characters), coloured and colour.terminal(1, 1))
  end
  return lines, width
end

---@param histogram neutrino.Histogram
---@param log? boolean
---@return neutrino.Scale
local function count_scale(histogram, log)
  local lowest, highest = histogram.highest, histogram.highest
  for _, total in ipairs(histogram.totals) do
    lowest = total > 0 and math.min(lowest, total) or lowest
  end
  if log and highest > 0 then return scale.new(lowest / 2, highest * 1.2, { log = true }) end
  return scale.new(0, highest * 1.04, { whole = highest == math.floor(highest) })
end

---@param data table|function
---@param settings neutrino.PlotSettings
---@return neutrino.Chart?
local function chart(data, settings)
  if settings.log.y and settings.series then options.fail "stacked series cannot be drawn with 'log.y'" end
  local categories = rows.categories(settings.series)
  local histogram = count(data, settings, categories)
  if not histogram then return nil end
  local edges, y = histogram.edges, count_scale(histogram, settings.log.y)
  local whole = (edges[2] - edges[1]) % 1 == 0
  local x = scale.new(edges[1], edges[#edges], { unit = settings.units.x, log = settings.log.x, whole = whole })
  local labels = { x = settings.labels.x, y = settings.given_labels.y or settings.labels.count }
  local roomy = x:padded(#edges < FEWEST_BINS / 4 and 2 or 0.02)
  return {
    height = HEIGHT,
    legend = categories:legend(),
    draw = function(target, box) draw_bins(target, axes.draw(target, box, roomy, y, labels), histogram, roomy, y) end,
    preview = function(columns, coloured)
      local lines, width = preview_bins(histogram, y, columns, coloured)
      lines[#lines + 1] = preview.axis(x, labels.x, width)
      return lines
    end,
  }
end

return { options = { "x", "weight", "series", "bins", "log" }, chart = chart }
