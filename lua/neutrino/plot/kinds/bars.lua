--- A bar for each name in x, as long as the sum of its y. Bars lie flat, as names are long. Series are stacked.
local axes = require "neutrino.plot.axes"
local colour = require "neutrino.plot.colour"
local preview = require "neutrino.plot.preview"
local rows = require "neutrino.plot.rows"
local scale = require "neutrino.plot.scale"
local text = require "neutrino.text"
local units = require "neutrino.text.units"

local MOST_BARS, MOST_PREVIEWED = 40, 12
local VALUE = { size = 10.5, colour = colour.MUTED }
local EIGHTHS = { [0] = "", "▏", "▎", "▍", "▌", "▋", "▊", "▉" }

---@class neutrino.Bar
---@field name string
---@field order integer
---@field parts table<integer, number> by series
---@field low number the sum of the parts below 0
---@field high number the sum of the others
---@field text string the total

--- The longest bars, in their order.
---@param bars neutrino.Bar[]
---@param most integer
---@return neutrino.Bar[]
local function longest(bars, most)
  local sorted = {}
  for i, bar in ipairs(bars) do
    sorted[i] = bar
  end
  table.sort(sorted, function(a, b)
    if a.high - a.low == b.high - b.low then return a.order < b.order end
    return a.high - a.low > b.high - b.low
  end)
  local kept = { unpack(sorted, 1, math.min(most, #sorted)) }
  table.sort(kept, function(a, b) return a.order < b.order end)
  return kept
end

---@param data table|function
---@param settings neutrino.PlotSettings
---@param categories neutrino.Categories
---@return neutrino.Bar[]
local function read(data, settings, categories)
  local names, bars, skipped = rows.categories(settings.x), {}, 0
  rows.each(data, function(row, number)
    local value = rows.number(row, settings.y, number)
    if rows.drawable(value) then
      local index, series = names:of(row, number), rows.slot(categories:of(row, number))
      bars[index] = bars[index] or { name = names.names[index], order = index, parts = {}, low = 0, high = 0 }
      bars[index].parts[series] = (bars[index].parts[series] or 0) + value
    else
      skipped = skipped + 1
    end
  end)
  rows.note_left_out(settings, skipped)
  for _, bar in ipairs(bars) do
    for _, value in pairs(bar.parts) do
      bar.low, bar.high = bar.low + math.min(0, value), bar.high + math.max(0, value)
    end
    bar.text = units.format(bar.low + bar.high, settings.units.y)
  end
  rows.note_left_out(settings, math.max(0, #bars - MOST_BARS), "of the shortest bars")
  return longest(bars, MOST_BARS)
end

---@param target neutrino.Canvas
---@param lane neutrino.Box
---@param range neutrino.Scale
---@param bar neutrino.Bar
local function draw_bar(target, lane, range, bar)
  local ends, inset = { [true] = 0, [false] = 0 }, (lane.bottom - lane.top) * 0.17
  for series = 1, colour.COUNT + 1 do
    local value = bar.parts[series] or 0
    if value ~= 0 then
      local from, to = axes.x(lane, range, ends[value > 0]), axes.x(lane, range, ends[value > 0] + value)
      local left, right = math.min(from, to), math.max(from + (value > 0 and 0.5 or 0), to)
      local box = { left = left, right = right, top = lane.top + inset, bottom = lane.bottom - inset }
      target:fill(box, colour.solid(rows.hue(series)))
      ends[value > 0] = ends[value > 0] + value
    end
  end
  target:text(bar.text, axes.x(lane, range, bar.high) + 6, (lane.top + lane.bottom) / 2, VALUE)
end

--- A bar of a negative total is drawn by its size, in lighter blocks.
---@param all neutrino.Bar[]
---@param columns integer
---@param coloured boolean
---@return string[]
local function preview_bars(all, columns, coloured)
  local bars, name_width, value_width, greatest, lines = longest(all, MOST_PREVIEWED), 0, 0, 0, {}
  for _, bar in ipairs(bars) do
    name_width = math.min(math.floor(columns / 3), math.max(name_width, text.width(bar.name)))
    value_width = math.min(math.floor(columns / 3), math.max(value_width, text.width(bar.text)))
    greatest = math.max(greatest, math.abs(bar.low + bar.high))
  end
  for i, bar in ipairs(bars) do
    local total = bar.low + bar.high
    local eighths = total == 0 and 0
      or math.ceil(math.abs(total) / greatest * (columns - name_width - value_width - 3) * 8)
    local blocks = total < 0 and ("░"):rep(math.ceil(eighths / 8)) or ("█"):rep(eighths / 8) .. EIGHTHS[eighths % 8]
    lines[i] = ("%s  %s %s"):format(
      text.pad(text.truncate(bar.name, name_width), name_width),
      text.pad(text.truncate(bar.text, value_width), value_width, "right"),
      preview.paint(blocks, coloured and colour.terminal(1, 1))
    )
  end
  if #all > #bars then lines[#lines + 1] = "(shorter bars are left out)" end
  return lines
end

---@param data table|function
---@param settings neutrino.PlotSettings
---@return neutrino.Chart?
local function chart(data, settings)
  local categories = rows.categories(settings.series)
  local bars, names, low, high, whole = read(data, settings, categories), {}, 0, 0, true
  if #bars == 0 then return nil end
  for i, bar in ipairs(bars) do
    names[i] = bar.name
    low = math.min(low, bar.low)
    high = math.max(high, bar.high)
    whole = whole and (bar.low + bar.high) % 1 == 0
  end
  local range, lane = scale.new(low, high, { unit = settings.units.y, whole = whole }), #bars <= 12 and 28 or 19
  local function draw(target, box)
    local labels = { across = settings.labels.y, down = settings.given_labels.x }
    local area = axes.draw_lanes(target, box, names, range, labels, axes.widest(bars, VALUE) + 8)
    for i, bar in ipairs(bars) do
      local top = area.top + (i - 1) * lane
      draw_bar(target, { left = area.left, right = area.right, top = top, bottom = top + lane }, range, bar)
    end
    local zero = axes.x(area, range, 0)
    target:line({ zero, area.top, zero, area.bottom }, { colour = colour.AXIS })
  end
  return {
    height = #bars * lane + axes.BELOW,
    legend = categories:legend(),
    draw = draw,
    preview = function(columns, coloured) return preview_bars(bars, columns, coloured) end,
  }
end

return { options = { "x", "y", "series" }, chart = chart }
