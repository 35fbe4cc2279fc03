--- Axes: their ticks, grid lines and titles.
local canvas = require "neutrino.plot.canvas"
local colour = require "neutrino.plot.colour"

local TICK = 4
local AXIS, GRID = { colour = colour.AXIS }, { colour = colour.GRID }

local axes = {
  --- The room under a plot for its x axis, and at its left for a title.
  BELOW = 40,
  BESIDE = 22,
  --- The style of ticks' text, and of names on an axis.
  X_TICKS = { size = 10.5, colour = colour.MUTED, align = "centre" },
  Y_TICKS = { size = 10.5, colour = colour.MUTED, align = "right" },
  NAMES = { size = 11, align = "right" },
}

local X_TITLE, Y_TITLE = { size = 11.5, align = "centre" }, { size = 11.5, align = "centre", upright = true }

---@param items { text: string }[]
---@param style neutrino.TextStyle
---@return number
function axes.widest(items, style)
  local width = 0
  for _, item in ipairs(items) do
    width = math.max(width, canvas.measure(item.text, style))
  end
  return width
end

---@param label string
---@param marks neutrino.Marks
---@return string
function axes.title(label, marks)
  return label .. (marks.offset and " − " .. marks.offset or "") .. (marks.unit and " (" .. marks.unit .. ")" or "")
end

---@param area neutrino.Box
---@param range neutrino.Scale
---@param value number
---@return number
function axes.x(area, range, value) return area.left + (area.right - area.left) * range:fraction(value) end

---@param area neutrino.Box
---@param range neutrino.Scale
---@param value number
---@return number
function axes.y(area, range, value) return area.bottom - (area.bottom - area.top) * range:fraction(value) end

--- As many ticks as fit side by side in a width.
---@param range neutrino.Scale
---@param width number
---@return neutrino.Marks
function axes.marks_across(range, width)
  local count = math.max(2, math.floor(width / 60))
  local marks = range:marks(count)
  while count > 2 and (axes.widest(marks.ticks, axes.X_TICKS) + 14) * (#marks.ticks - 1) > width do
    count = count - 1
    marks = range:marks(count)
  end
  return marks
end

--- Draws the x axis under an area. It comes before the data if it has a grid.
---@param target neutrino.Canvas
---@param area neutrino.Box
---@param range neutrino.Scale
---@param label string
---@param grid? boolean
function axes.draw_x(target, area, range, label, grid)
  local marks, y = axes.marks_across(range, area.right - area.left), area.bottom + 0.5
  for _, tick in ipairs(marks.ticks) do
    local x = canvas.snap(axes.x(area, range, tick.value))
    if grid then target:line({ x, area.top, x, area.bottom }, GRID) end
    target:line({ x, y, x, y + TICK }, AXIS)
    target:text(tick.text, x, y + TICK + 9, axes.X_TICKS)
  end
  target:line({ area.left, y, area.right, y }, AXIS)
  local title = canvas.fit(axes.title(label, marks), X_TITLE, area.right - area.left)
  target:text(title, (area.left + area.right) / 2, area.bottom + axes.BELOW - 7, X_TITLE)
end

---@param target neutrino.Canvas
---@param area neutrino.Box
---@param y number
---@param text string
function axes.draw_y_tick(target, area, y, text)
  y = canvas.snap(y)
  target:line({ area.left - TICK, y, area.left, y }, AXIS)
  target:text(text, area.left - TICK - 3, y, axes.Y_TICKS)
end

---@param target neutrino.Canvas
---@param box neutrino.Box the chart's
---@param area neutrino.Box
---@param title string
function axes.draw_y_title(target, box, area, title)
  target:text(
    canvas.fit(title, Y_TITLE, area.bottom - area.top + 30),
    box.left + 6,
    (area.top + area.bottom) / 2,
    Y_TITLE
  )
end

--- Draws two numeric axes with a grid, and returns the area left for the data.
---@param target neutrino.Canvas
---@param box neutrino.Box
---@param x neutrino.Scale
---@param y neutrino.Scale
---@param labels { x: string, y: string }
---@param upright_grid? boolean
---@return neutrino.Box
function axes.draw(target, box, x, y, labels, upright_grid)
  local area = { top = box.top + 4, right = box.right - 12, bottom = box.bottom - axes.BELOW }
  local marks = y:marks(math.floor((area.bottom - area.top) / 38))
  area.left = math.ceil(box.left + axes.BESIDE + axes.widest(marks.ticks, axes.Y_TICKS) + TICK + 3)
  for _, tick in ipairs(marks.ticks) do
    local level = canvas.snap(axes.y(area, y, tick.value))
    target:line({ area.left, level, area.right, level }, GRID)
    target:text(tick.text, area.left - TICK - 3, level, axes.Y_TICKS)
  end
  axes.draw_y_title(target, box, area, axes.title(labels.y, marks))
  axes.draw_x(target, area, x, labels.x, upright_grid)
  return area
end

--- Draws names down the left in equal lanes and a numeric x axis, and returns the area left for the data.
---@param target neutrino.Canvas
---@param box neutrino.Box
---@param names string[] from the top
---@param x neutrino.Scale
---@param labels { across: string, down?: string }
---@param spare number room to leave at the right
---@return neutrino.Box
function axes.draw_lanes(target, box, names, x, labels, spare)
  local fitted = {}
  for i, name in ipairs(names) do
    fitted[i] = { text = canvas.fit(name, axes.NAMES, (box.right - box.left) * 0.36) }
  end
  local left = math.ceil(box.left + (labels.down and axes.BESIDE or 0) + axes.widest(fitted, axes.NAMES) + 10)
  local area = { left = left, top = box.top, right = box.right - spare, bottom = box.bottom - axes.BELOW }
  for i, name in ipairs(fitted) do
    target:text(name.text, left - 10, area.top + (area.bottom - area.top) * (i - 0.5) / #names, axes.NAMES)
  end
  if labels.down then axes.draw_y_title(target, box, area, labels.down) end
  axes.draw_x(target, area, x, labels.across, true)
  return area
end

return axes
