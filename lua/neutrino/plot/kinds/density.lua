--- The density plot: x across, a band for each range of y, and counts as shade.
local axes = require "neutrino.plot.axes"
local canvas = require "neutrino.plot.canvas"
local colour = require "neutrino.plot.colour"
local densities = require "neutrino.plot.density"
local mosaic = require "neutrino.plot.mosaic"
local preview = require "neutrino.plot.preview"
local rows = require "neutrino.plot.rows"
local scale = require "neutrino.plot.scale"
local shading = require "neutrino.plot.shading"
local units = require "neutrino.text.units"

local USUAL_HEIGHT, KEY_HEIGHT = 340, 36
local MOST_COLUMNS, THINNEST_ROW = 384, 1.2
local BAND_GAP, PIECE_GAP = 4, 5
local LINE = 13
--- With more bands than this, they stand closer and go without ticks.
local MANY_BANDS = 16

local NAME, DETAIL = { size = 11, bold = true }, { size = 10.5, colour = colour.MUTED }
local KEY = { size = 10.5, colour = colour.MUTED, align = "right" }
local KEY_TICKS = { size = 9.5, colour = colour.MUTED, align = "centre" }

---@class neutrino.DensityPicture
---@field density neutrino.Density
---@field settings neutrino.PlotSettings
---@field strips neutrino.Strip[]
---@field columns neutrino.MosaicColumns
---@field shades neutrino.Scale
---@field height number of the bands together
---@field bottoms table<neutrino.Piece, number> above the x axis
local Picture = {}
Picture.__index = Picture

--- Sizes and places the pieces, and fills them with cells.
function Picture:arrange()
  local strips, pieces = self.strips, 0
  for _, strip in ipairs(strips) do
    pieces = pieces + #strip.pieces
  end
  local least, band_gap = pieces <= 8 and 2 * LINE + 2 or LINE - 1, #strips <= MANY_BANDS and BAND_GAP or 2
  local gaps = (#strips - 1) * band_gap + (pieces - #strips) * PIECE_GAP
  local sizes = mosaic.strip_sizes(strips, math.max(USUAL_HEIGHT - gaps, pieces * (least + 2)), least)
  local level = 0
  for i, strip in ipairs(strips) do
    local extents, minimums = {}, {}
    for j, piece in ipairs(strip.pieces) do
      extents[j] = piece.high - piece.low
      minimums[j] = least
    end
    for j, size in ipairs(mosaic.share(sizes[i], extents, minimums)) do
      local piece = strip.pieces[j]
      piece.size, self.bottoms[piece] = math.floor(size + 0.5), level
      self.height = level + piece.size
      level = self.height + (j < #strip.pieces and PIECE_GAP or band_gap)
    end
    mosaic.fill(self.density, strip, self.columns, sizes[i] / THINNEST_ROW)
  end
end

---@param area neutrino.Box
---@param piece neutrino.Piece
---@return neutrino.Box
function Picture:box_of(area, piece)
  local bottom = area.bottom - self.bottoms[piece]
  return { left = area.left, right = area.right, top = bottom - piece.size, bottom = bottom }
end

--- A piece's ticks, with `value` as a height above its bottom. In a band they are offsets from its base.
---@param strip neutrino.Strip
---@param piece neutrino.Piece
---@return neutrino.Tick[]
function Picture:piece_ticks(strip, piece)
  local unit, base = self.settings.units.y, strip.band.base
  if strip.band.rest and self.density.locate and unit == "bytes" then return {} end
  local range = scale.new(piece.low - base, piece.high - base, { unit = unit, whole = strip.step >= 1 })
  if #self.strips > MANY_BANDS and range.low == 0 then return {} end
  local topmost, ticks = self.bottoms[piece] + piece.size == self.height, {}
  for _, tick in ipairs(range:marks(math.max(1, piece.size / 30), true).ticks) do
    local level = range:fraction(tick.value) * piece.size
    local crowded = (not topmost and level > piece.size - LINE + 3)
    if not crowded then ticks[#ticks + 1] = { value = level, text = tick.text } end
  end
  -- A piece that starts part of the way into its band must say where.
  if #ticks == 0 and range.low ~= 0 then ticks[1] = { value = 0, text = units.exact(range.low, unit) } end
  return ticks
end

--- The lines of a band's label, each a list of words in their styles. They share one line if the band is thin.
---@param strip neutrino.Strip
---@param room number its height
---@return { text: string, style: neutrino.TextStyle, x: number }[][] lines
---@return number width
function Picture:label_of(strip, room)
  local about = shading.describe(self.density, strip, self.settings.units.y)
  local lines, x, width = {}, 0, 0
  for _, part in ipairs { "name", "type", "size", "shown" } do
    if about[part] then
      local style = part == "name" and NAME or DETAIL
      local word = canvas.fit(about[part], style, 150)
      if #lines == 0 or (#lines + 1) * LINE <= room then
        lines[#lines + 1] = {}
        x = 0
      elseif part == "shown" then
        word = "(" .. word .. ")"
      end
      table.insert(lines[#lines], { text = word, style = style, x = x })
      x = x + canvas.measure(word, style) + 5
      width = math.max(width, x - 5)
    end
  end
  return lines, width
end

---@param target neutrino.Canvas
---@param box neutrino.Box
---@param strip neutrino.Strip
---@param piece neutrino.Piece
---@param ramp neutrino.Colour[]
function Picture:draw_cells(target, box, strip, piece, ramp)
  local columns, y = self.columns, scale.new(0, piece.high - piece.low)
  target:fill(box, ramp[0])
  local function paint(pixels)
    for row = 0, piece.rows - 1 do
      local from, to = row * columns.count, (piece.rows - 1 - row) * columns.count
      for column = 0, columns.count - 1 do
        pixels[to + column] = 0xff000000 + ramp[shading.level(self.shades, piece.cells[from + column], colour.LEVELS)]
      end
    end
  end
  target:image(columns.count, piece.rows, paint, {
    left = axes.x(box, columns.axis, columns.low),
    right = axes.x(box, columns.axis, columns.low + columns.count * columns.width),
    bottom = axes.y(box, y, piece.origin - piece.low),
    top = axes.y(box, y, piece.origin - piece.low + piece.rows * strip.cell_height),
  }, box)
end

--- Marks a gap that was closed, under a piece.
---@param target neutrino.Canvas
---@param box neutrino.Box
local function draw_break(target, box)
  local y = box.bottom + PIECE_GAP / 2
  target:line({ box.left, y, box.right, y }, { colour = colour.AXIS, width = 0.5, dashed = true })
end

--- The size of a bin, as text.
---@return string
function Picture:bin_size()
  local low, high, given = math.huge, 0, self.settings.units
  for _, strip in ipairs(self.strips) do
    low, high = math.min(low, strip.cell_height), math.max(high, strip.cell_height)
  end
  local height = units.format(low, given.y) .. (high > low and " to " .. units.format(high, given.y) or "")
  return ("bin: %s × %s"):format(units.format(self.columns.width, given.x), height)
end

--- The legend for shade, over the area. With several hues it is grey, as they all darken alike.
---@param target neutrino.Canvas
---@param area neutrino.Box
function Picture:draw_key(target, area)
  local top = area.top - KEY_HEIGHT + 3
  local bar = { left = area.right - 170, right = area.right, top = top, bottom = top + 9 }
  local ramp = colour.ramp(#self.strips == 1 and 1 or nil)
  target:image(colour.LEVELS, 1, function(pixels)
    for level = 1, colour.LEVELS do
      pixels[level - 1] = 0xff000000 + ramp[level]
    end
  end, bar)
  local marks = self.shades:marks(4, true)
  for _, tick in ipairs(marks.ticks) do
    local x = canvas.snap(axes.x(bar, self.shades, tick.value))
    target:line({ x, bar.bottom, x, bar.bottom + 3 }, { colour = colour.AXIS })
    target:text(tick.text, x, bar.bottom + 10, KEY_TICKS)
  end
  local caption = canvas.fit(self.settings.labels.count .. " per bin", KEY, 150)
  target:text(caption, bar.left - 8, top + 4.5, KEY)
  local room = bar.left - area.left - canvas.measure(caption, KEY) - 24
  target:text(canvas.fit(self:bin_size(), DETAIL, room), area.left, top + 4.5, DETAIL)
end

---@param target neutrino.Canvas
---@param area neutrino.Box
---@param index integer
---@param label { text: string, style: neutrino.TextStyle, x: number }[][]
---@param ticks table<neutrino.Piece, neutrino.Tick[]>
function Picture:draw_strip(target, area, index, label, ticks)
  local strip = self.strips[index]
  local ramp = colour.ramp(shading.hue(self.strips, index))
  local side = { left = area.right + 4, right = area.right + 8, bottom = self:box_of(area, strip.pieces[1]).bottom }
  for j, piece in ipairs(strip.pieces) do
    local box = self:box_of(area, piece)
    self:draw_cells(target, box, strip, piece, ramp)
    target:line({ box.left - 0.5, box.top, box.left - 0.5, box.bottom }, { colour = colour.AXIS })
    if j > 1 then draw_break(target, box) end
    for _, tick in ipairs(ticks[piece]) do
      axes.draw_y_tick(target, area, box.bottom - tick.value, tick.text)
    end
    side.top = box.top
  end
  if #label > 0 then target:fill(side, ramp[colour.LEVELS * 5 / 8]) end
  for number, line in ipairs(label) do
    local y = (side.top + side.bottom) / 2 + (number - (#label + 1) / 2) * LINE
    for _, word in ipairs(line) do
      target:text(word.text, side.right + 6 + word.x, y, word.style)
    end
  end
end

---@param target neutrino.Canvas
---@param box neutrino.Box
function Picture:draw(target, box)
  local ticks, labels, left, right = {}, {}, 0, 0
  for i, strip in ipairs(self.strips) do
    local room = 0
    for _, piece in ipairs(strip.pieces) do
      ticks[piece] = self:piece_ticks(strip, piece)
      room = room + piece.size
      left = math.max(left, axes.widest(ticks[piece], axes.Y_TICKS))
    end
    local label, width = self:label_of(strip, room)
    labels[i] = label
    right = math.max(right, width)
  end
  local area = {
    left = math.ceil(box.left + axes.BESIDE + left + 7),
    right = math.floor(box.right - 14 - right),
    top = box.top + KEY_HEIGHT,
    bottom = box.bottom - axes.BELOW,
  }
  for i = 1, #self.strips do
    self:draw_strip(target, area, i, labels[i], ticks)
  end
  local unit = scale.new(0, 1, { unit = self.settings.units.y }):marks(1, true).unit
  axes.draw_y_title(target, box, area, axes.title(self.settings.labels.y, { ticks = {}, unit = unit }))
  axes.draw_x(target, area, self.columns.axis, self.settings.labels.x)
  self:draw_key(target, area)
end

---@param data table|function
---@param settings neutrino.PlotSettings
---@return neutrino.Density
local function count_rows(data, settings)
  local density = densities.new { y_step = settings.y_step }
  rows.each(data, function(row, number)
    local x, y = rows.number(row, settings.x, number), rows.number(row, settings.y, number)
    density:add(x, y, rows.weight(row, settings, number))
  end)
  return density
end

---@param data table|function
---@param settings neutrino.PlotSettings
---@return neutrino.Chart?
local function chart(data, settings)
  local density = densities.is(data) and data or count_rows(data, settings) --[[@as neutrino.Density]]
  local strips = mosaic.strips(density)
  rows.note_left_out(settings, density.skipped)
  if #strips == 0 then return nil end

  local columns = mosaic.columns(density, MOST_COLUMNS, settings.units.x, settings.relative_x)
  local picture = setmetatable({ density = density, settings = settings, strips = strips, bottoms = {} }, Picture)
  picture.columns = columns
  picture:arrange()
  picture.shades = shading.scale(strips, columns)
  return {
    height = KEY_HEIGHT + picture.height + axes.BELOW,
    draw = function(target, box) picture:draw(target, box) end,
    preview = function(width, coloured) return preview.density(density, settings, width, coloured) end,
  }
end

return { options = { "x", "y", "weight", "y_step", "relative_x" }, chart = chart }
