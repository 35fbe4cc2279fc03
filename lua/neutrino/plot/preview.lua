--- Small pictures made of characters.
local colour = require "neutrino.plot.colour"
local mosaic = require "neutrino.plot.mosaic"
local shading = require "neutrino.plot.shading"
local text = require "neutrino.text"
local units = require "neutrino.text.units"

local SHADES = { [0] = " ", "░", "▒", "▓", "█" }
local COLOUR_LEVELS = 8
local USUAL_LINES, MOST_BANDS = 10, 16

local preview = { SHADES = SHADES }

---@param characters string
---@param entry integer|false|nil of the terminal's 256 colours
---@return string
function preview.paint(characters, entry)
  return entry and ("\27[38;5;%dm%s\27[0m"):format(entry, characters) or characters
end

--- The line under a picture: the range's ends, and between them its label.
---@param range neutrino.Scale
---@param label string
---@param width integer
---@return string
function preview.axis(range, label, width)
  local left = range.low == 0 and "0" or units.format(range.low, range.unit)
  local span = range.high - range.low
  local right = range.low > span * 10 and "+" .. units.format(span, range.unit) or units.format(range.high, range.unit)
  local room = width - text.width(left) - text.width(right) - 2
  if room < 0 then return text.truncate(left .. " " .. right, width) end
  label = room >= 8 and " " .. text.truncate(label, room - 4) .. " " or ""
  local rule = room - text.width(label)
  return left .. " " .. ("─"):rep(math.floor(rule / 2)) .. label .. ("─"):rep(math.ceil(rule / 2)) .. " " .. right
end

--- Two cells, one above the other, in one character.
---@param upper? integer a terminal colour, or nil for empty
---@param lower? integer
---@return string
local function half_blocks(upper, lower)
  if upper and lower then return ("\27[38;5;%d;48;5;%dm▀\27[0m"):format(upper, lower) end
  return preview.paint(upper and "▀" or lower and "▄" or " ", upper or lower)
end

--- Samples a strip's cells into a grid, by the greatest count under each place so that no mark is lost.
---@param strip neutrino.Strip filled
---@param columns neutrino.MosaicColumns
---@param width integer
---@param height integer
---@return number[][] by rows from the top, from 0
local function sample(strip, columns, width, height)
  local grid, below, x = {}, 0, columns.axis
  for row = 0, height - 1 do
    grid[row] = {}
  end
  local function places(from, to, count)
    local first = math.max(0, math.min(count - 1, math.floor(from * count + 0.5)))
    return first, math.max(first, math.min(count, math.floor(to * count + 0.5)) - 1)
  end
  for _, piece in ipairs(strip.pieces) do
    for cell = 0, piece.rows * columns.count - 1 do
      if piece.cells[cell] > 0 then
        local start = columns.low + cell % columns.count * columns.width
        local y = piece.origin - piece.low + math.floor(cell / columns.count) * strip.cell_height
        local top = math.min(y + strip.cell_height, piece.high - piece.low)
        local left, right = places(x:fraction(start), x:fraction(start + columns.width), width)
        local lowest, highest = places((below + y) / strip.extent, (below + top) / strip.extent, height)
        for row = height - 1 - highest, height - 1 - lowest do
          for column = left, right do
            grid[row][column] = math.max(grid[row][column] or 0, piece.cells[cell])
          end
        end
      end
    end
    below = below + piece.high - piece.low
  end
  return grid
end

--- The lines of a grid, in half blocks of a hue or else in shade characters.
---@param grid number[][]
---@param width integer
---@param shades neutrino.Scale
---@param palette? integer[] by level
---@return string[]
local function grid_lines(grid, width, shades, palette)
  local lines = {}
  for row = 0, #grid, palette and 2 or 1 do
    local characters = {}
    for column = 0, width - 1 do
      local upper = shading.level(shades, grid[row][column] or 0, palette and COLOUR_LEVELS or #SHADES)
      local lower = palette and shading.level(shades, grid[row + 1][column] or 0, COLOUR_LEVELS)
      characters[column + 1] = palette and half_blocks(palette[upper], palette[lower]) or SHADES[upper]
    end
    lines[#lines + 1] = table.concat(characters)
  end
  return lines
end

---@param hue? integer
---@return integer[]
local function palette_of(hue)
  local palette = {}
  for level = 1, COLOUR_LEVELS do
    palette[level] = colour.terminal(hue, (level - 1) / (COLOUR_LEVELS - 1))
  end
  return palette
end

---@param density neutrino.Density
---@param settings neutrino.PlotSettings
---@param columns integer
---@param coloured boolean
---@return string[]
function preview.density(density, settings, columns, coloured)
  local all, strips, labels, label_width = mosaic.strips(density), {}, {}, 0
  for i = 1, math.min(#all, MOST_BANDS) do
    local about = shading.describe(density, all[i], settings.units.y)
    local detail = about.type or about.size
    local size = detail and (about.name and ": " or "") .. detail or ""
    strips[i] = all[i]
    labels[i] = text.truncate((about.name or "") .. size, math.floor(columns / 3))
    label_width = math.max(label_width, text.width(labels[i]))
  end
  local width, per_line = columns - label_width - 3, coloured and 2 or 1
  local across = mosaic.columns(density, width, settings.units.x, settings.relative_x)
  local sizes = mosaic.strip_sizes(strips, math.max(USUAL_LINES, #strips), 1)
  for i, strip in ipairs(strips) do
    sizes[i] = math.floor(sizes[i] + 0.5) * per_line
    mosaic.fill(density, strip, across, sizes[i] * 2)
  end

  local shades, lines = shading.scale(strips, across), {}
  if #all > #strips then lines[1] = ("(%d more above)"):format(#all - #strips) end
  for i = #strips, 1, -1 do
    local palette = coloured and palette_of(shading.hue(all, i)) or nil
    local picture = grid_lines(sample(strips[i], across, width, sizes[i]), width, shades, palette)
    for number, line in ipairs(picture) do
      local edge = #picture == 1 and "╴" or number == 1 and "┐" or number == #picture and "┘" or "│"
      local label = number == math.ceil(#picture / 2) and labels[i] ~= "" and " " .. labels[i] or ""
      lines[#lines + 1] = "│" .. line .. preview.paint(edge .. label, palette and palette[COLOUR_LEVELS])
    end
  end
  lines[#lines + 1] = preview.axis(across.axis, settings.labels.x, width + 2)
  return lines
end

return preview
