--- A chart with what surrounds it: title, subtitle, warning, legend and notes.
local canvas = require "neutrino.plot.canvas"
local colour = require "neutrino.plot.colour"
local style = require "neutrino.text.style"
local text = require "neutrino.text"
local units = require "neutrino.text.units"

local WIDTH, MARGIN = 760, 18
local INSIDE = WIDTH - 2 * MARGIN
local NARROWEST_PREVIEW, WIDEST_PREVIEW = 40, 100

local TITLE = { size = 15, bold = true }
local SUBTITLE = { size = 11, colour = colour.MUTED }
local WARNING = { size = 11, colour = colour.ALARM, bold = true }
local LEGEND = { size = 11 }
local ABSENCE = { size = 13, colour = colour.MUTED, align = "centre" }
local NOTE = { size = 10, colour = colour.MUTED }

--- What a kind of plot makes of its data.
---@class neutrino.Chart
---@field height integer
---@field draw fun(target: neutrino.Canvas, box: neutrino.Box)
---@field legend? { name: string, colour: neutrino.Colour }[]
---@field preview? fun(columns: integer, coloured: boolean): string[] lines

---@type neutrino.Chart
local NO_DATA = {
  height = 120,
  draw = function(target, box)
    target:fill(box, colour.PANEL)
    target:text("No data", (box.left + box.right) / 2, (box.top + box.bottom) / 2, ABSENCE)
  end,
}

---@class neutrino.Figure
---@field title string cleaned
---@field subtitle? string
---@field warning? string
---@field notes string[] what the picture leaves out
---@field private chart neutrino.Chart
local Figure = {}
Figure.__index = Figure

---@param line string
---@param font neutrino.TextStyle
---@param height integer
---@return neutrino.Chart
local function text_block(line, font, height)
  return {
    height = height,
    draw = function(target, box) target:text(canvas.fit(line, font, INSIDE), box.left, box.top + height / 2, font) end,
  }
end

---@param line string
---@return neutrino.Chart
local function warning_block(line)
  return {
    height = 30,
    draw = function(target, box)
      local banner = { left = box.left, top = box.top + 6, right = box.right, bottom = box.bottom }
      target:fill(banner, colour.ALARM_PANEL)
      banner.right = banner.left + 4
      target:fill(banner, colour.ALARM)
      target:text(line, box.left + 12, (banner.top + banner.bottom) / 2, WARNING)
    end,
  }
end

--- Entries flow across, and on to further lines.
---@param entries { name: string, colour: neutrino.Colour }[]
---@return neutrino.Chart
local function legend_block(entries)
  local placed, x, y = {}, 0, 9
  for i, entry in ipairs(entries) do
    local name = canvas.fit(entry.name, LEGEND, INSIDE / 2 - 40)
    local width = 15 + canvas.measure(name, LEGEND)
    if x + width > INSIDE then
      x, y = 0, y + 18
    end
    placed[i] = { name = name, x = x, y = y }
    x = x + width + 18
  end
  return {
    height = y + 17,
    draw = function(target, box)
      for i, entry in ipairs(placed) do
        local left, middle = box.left + entry.x, box.top + entry.y
        target:fill({ left = left, top = middle - 5, right = left + 10, bottom = middle + 5 }, entries[i].colour)
        target:text(entry.name, left + 15, middle, LEGEND)
      end
    end,
  }
end

--- The parts of the figure, from the top.
---@private
---@return neutrino.Chart[]
function Figure:blocks()
  local blocks = { text_block(self.title, TITLE, 20) }
  blocks[#blocks + 1] = self.subtitle and text_block(self.subtitle, SUBTITLE, 18)
  blocks[#blocks + 1] = self.warning and warning_block(self.warning)
  blocks[#blocks + 1] = { height = 10, draw = function() end }
  blocks[#blocks + 1] = self.chart.legend and legend_block(self.chart.legend)
  blocks[#blocks + 1] = self.chart
  for _, note in ipairs(self.notes) do
    blocks[#blocks + 1] = text_block(note, NOTE, 16)
  end
  return blocks
end

--- Writes a PNG and an SVG file, and raises an error if it cannot.
---@param path string without an extension, in a folder that exists
---@return string png
---@return string svg
function Figure:save(path)
  local blocks, height = self:blocks(), 2 * MARGIN - 8
  for _, block in ipairs(blocks) do
    height = height + block.height
  end
  local function draw(target)
    local top = MARGIN - 4
    for _, block in ipairs(blocks) do
      block.draw(target, { left = MARGIN, top = top, right = WIDTH - MARGIN, bottom = top + block.height })
      top = top + block.height
    end
  end
  local page = { title = self.title, width = WIDTH, height = height, draw = draw }
  canvas.save_png(path .. ".png", page)
  canvas.save_svg(path .. ".svg", page)
  return path .. ".png", path .. ".svg"
end

--- A small picture in text, under the title and any warning. Needs no cairo.
---@param columns? integer the most that a line may take; 80 by default
---@param coloured? boolean
---@return string? lines each with its line end; nil if there is no data, no room, or the kind has no preview
function Figure:preview(columns, coloured)
  columns = math.min(columns or 80, WIDEST_PREVIEW)
  if not self.chart.preview or columns < NARROWEST_PREVIEW then return nil end
  local lines = { style(text.truncate(self.title, columns), coloured and "bold" or nil) }
  if self.warning then
    for _, line in ipairs(text.wrap(self.warning, columns)) do
      lines[#lines + 1] = style(line, coloured and "red" or nil)
    end
  end
  return table.concat(lines, "\n") .. "\n" .. table.concat(self.chart.preview(columns, coloured or false), "\n") .. "\n"
end

---@param title string
---@param chart? neutrino.Chart nil for no data
---@param settings neutrino.PlotSettings
---@return neutrino.Figure
return function(title, chart, settings)
  local dropped = settings.dropped or 0
  local warning = ("Incomplete: the log overflowed, and dropped %s record%s"):format(
    units.fixed(dropped),
    dropped == 1 and "" or "s"
  )
  return setmetatable({
    title = text.clean(title),
    subtitle = settings.subtitle and text.clean(settings.subtitle),
    warning = dropped > 0 and warning or nil,
    notes = settings.notes,
    chart = chart or NO_DATA,
  }, Figure)
end
