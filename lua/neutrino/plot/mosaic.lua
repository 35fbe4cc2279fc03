--- Turns a density's bins into the cells of a picture. It closes large gaps, shares the height among bands, and picks
--- cells that are whole numbers of the data's own steps, since any other size would draw stripes that are not there.
local ffi = require "ffi"
local scale = require "neutrino.plot.scale"

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

--- With fewer distinct values than this, even spacing may be chance.
local EVIDENCE = 8
--- A few values get this many cells each, within these bounds, so that they show as marks rather than hairlines.
local CELLS_PER_VALUE, FEWEST_CELLS = 6, 64
local MOST_PIECES, PIECES_IN_ALL = 8, 40

local mosaic = {}

--- The greatest step between sorted values of which all their distances are multiples, or 0.
---@param values number[]
---@return number
function mosaic.common_step(values)
  local whole, distinct, step = true, 1, 0
  for i, value in ipairs(values) do
    whole = whole and value == floor(value)
    if i > 1 and value > values[i - 1] then distinct = distinct + 1 end
  end
  if distinct < EVIDENCE then return (whole or distinct == 1) and 1 or 0 end
  local tolerance = whole and 0 or (values[#values] - values[1]) * 1e-7
  for i = 2, #values do
    local other = values[i] - values[i - 1]
    while other > tolerance do
      step, other = other, math.abs(step - other * floor(step / other + 0.5))
    end
  end
  return step
end

---@param used integer how many values or bins there are
---@param room number the most cells that can be drawn
---@return number
local function cells_for(used, room) return min(room, max(FEWEST_CELLS, CELLS_PER_VALUE * used)) end

---@class neutrino.MosaicColumns
---@field axis neutrino.Scale from 0, if the data starts near it
---@field low number where the first starts
---@field width number
---@field count integer
---@field shares { slot: integer, column: integer, part: number }[] how the density's columns divide among them

--- The slots in use, and their least and greatest values in order.
---@param density neutrino.Density
---@return integer[], number[]
local function used_columns(density)
  local slots, values = {}, {}
  for offset = 0, density.last - density.first do
    local slot = density:slot(density.first + offset)
    if density.least[slot] <= density.greatest[slot] then
      slots[#slots + 1] = slot
      table.insert(values, density.least[slot])
      table.insert(values, density.greatest[slot])
    end
  end
  return slots, values
end

---@param density neutrino.Density flushed, and not empty
---@param room integer the most columns
---@param unit? string
---@param relative? boolean the axis counts from the first column
---@return neutrino.MosaicColumns
function mosaic.columns(density, room, unit, relative)
  local slots, values = used_columns(density)
  local step, first, last = mosaic.common_step(values), values[1], values[#values]
  local starts_near_zero = first >= 0 and (first <= last - first or first == last)
  local axis_low = first
  if starts_near_zero and not relative then axis_low = 0 end
  -- The density's columns serve as they are if each holds about as many steps as the next.
  local even = step * 16 < density.width or density.width % step == 0
  local grain = even and density.width or step
  local width = grain * max(1, ceil((last - axis_low) / cells_for(#slots, room) / grain))
  local low = even and floor(first / width) * width or first

  local columns = { low = low, width = width, count = 0, shares = {} }
  for _, slot in ipairs(slots) do
    local from, to = (density.least[slot] - low) / width, (density.greatest[slot] + step - low) / width
    local start = floor(from + (even and 0 or 1e-4))
    local stop = even and start or max(start, ceil(to - 1e-4) - 1)
    for column = start, stop do
      local part = start == stop and 1 or (min(to, column + 1) - max(from, column)) / (to - from)
      table.insert(columns.shares, { slot = slot, column = column, part = part })
    end
    columns.count = stop + 1
  end
  -- A mark that stands alone is kept clear of the edge.
  local high = low + (columns.count + (#slots < FEWEST_CELLS / 2 and columns.count > #slots and 1 or 0)) * width
  local shift = relative and low or 0
  columns.low = low - shift
  columns.axis = scale.new(min(axis_low, low) - shift, high - shift, { unit = unit, whole = step >= 1 })
  return columns
end

--- A stretch of a band that is drawn without a break.
---@class neutrino.Piece
---@field low number
---@field high number
---@field first integer of the strip's keys
---@field last integer
---@field size number its height in the picture
---@field origin number the y where its lowest cells start
---@field rows integer
---@field cells ffi.cdata* by rows from the lowest

--- A band in the picture.
---@class neutrino.Strip
---@field band neutrino.Band
---@field keys number[]
---@field step number how much y each of the band's rows stands for
---@field pieces neutrino.Piece[] from the lowest
---@field extent number the y that they cover together
---@field cell_height number in y

--- The positions after which a gap is closed. The widest gaps are closed, down to the last one that is at least half
--- as large as what remains, and four times as large as the next gap.
---@param starts number[]
---@param step number
---@param most integer
---@return table<integer, true>
local function breaks_in(starts, step, most)
  local gaps = {}
  for i = 1, #starts - 1 do
    gaps[i] = { after = i, size = starts[i + 1] - starts[i] - step }
  end
  table.sort(gaps, function(a, b) return a.size > b.size or (a.size == b.size and a.after < b.after) end)
  local left, chosen = starts[#starts] + step - starts[1], 0
  for i = 1, min(most, #gaps) do
    local size = gaps[i].size
    left = left - size
    if size >= left / 2 and size >= 16 * step and size >= 4 * (gaps[i + 1] and gaps[i + 1].size or 0) then
      chosen = i
    end
  end
  local breaks = {}
  for i = 1, chosen do
    breaks[gaps[i].after] = true
  end
  return breaks
end

---@param density neutrino.Density
---@param band neutrino.Band
---@param most_pieces integer
---@return neutrino.Strip
local function new_strip(density, band, most_pieces)
  local keys, starts = density:keys(band), {}
  for i, key in ipairs(keys) do
    starts[i] = key * band.height
  end
  local step = density.y_step and band.height or max(band.height, mosaic.common_step(starts))
  if #starts > 1 and not density.y_step then step = max(step, (starts[#starts] - starts[1]) * 1e-9) end
  -- A double must be able to tell a row's top from its bottom.
  while step < max(-starts[1], starts[#starts]) * 2 ^ -50 do
    step = step * 2
  end
  local breaks = breaks_in(starts, step, (density.y_step or #starts >= EVIDENCE) and most_pieces - 1 or 0)
  local pieces, first = {}, 1
  for last = 1, #keys do
    if breaks[last] or last == #keys then
      pieces[#pieces + 1] = { low = starts[first], high = starts[last] + step, first = first, last = last }
      first = last + 1
    end
  end

  local lowest, highest, extent = pieces[1], pieces[#pieces], 0
  if not band.rest then
    local mostly_used = #pieces == 1 and highest.high - lowest.low >= (band.limit - band.base) / 2
    lowest.low = mostly_used and band.base or max(lowest.low, band.base)
    highest.high = mostly_used and band.limit or min(highest.high, band.limit)
  end
  for _, piece in ipairs(pieces) do
    extent = extent + piece.high - piece.low
  end
  return { band = band, keys = keys, step = step, pieces = pieces, extent = extent }
end

--- The bands that hold points, cut into pieces.
---@param density neutrino.Density
---@param most_pieces? integer in each
---@return neutrino.Strip[]
function mosaic.strips(density, most_pieces)
  local bands, strips = density:filled_bands(), {}
  for i, band in ipairs(bands) do
    strips[i] = new_strip(density, band, most_pieces or max(2, min(MOST_PIECES, floor(PIECES_IN_ALL / #bands))))
  end
  return strips
end

--- Divides a total in proportion to weights, except that nothing gets less than its minimum.
---@param total number
---@param weights number[]
---@param minimums number[]
---@return number[]
function mosaic.share(total, weights, minimums)
  local sizes, pinned = {}, {}
  repeat
    local left, weight, settled = total, 0, true
    for i = 1, #weights do
      left, weight = left - (pinned[i] or 0), weight + (pinned[i] and 0 or weights[i])
    end
    for i = 1, #weights do
      sizes[i] = pinned[i] or left * weights[i] / weight
      if sizes[i] < minimums[i] then
        pinned[i] = minimums[i]
        settled = false
      end
    end
  until settled
  return sizes
end

--- Each band's part of a height. It goes by the fourth root of their extents, so that a small one can still be read.
---@param strips neutrino.Strip[]
---@param total number
---@param least number for each piece
---@return number[]
function mosaic.strip_sizes(strips, total, least)
  local weights, minimums = {}, {}
  for i, strip in ipairs(strips) do
    weights[i] = strip.extent ^ 0.25
    minimums[i] = least * #strip.pieces
  end
  return mosaic.share(total, weights, minimums)
end

--- Gives a strip its cells.
---@param density neutrino.Density
---@param strip neutrino.Strip
---@param columns neutrino.MosaicColumns
---@param room number the most rows
function mosaic.fill(density, strip, columns, room)
  local band, counts, height = strip.band, density.counts, strip.step
  while strip.extent / height > cells_for(#strip.keys, room) do
    height = height * 2
  end
  strip.cell_height = height
  for _, piece in ipairs(strip.pieces) do
    local lowest = strip.keys[piece.first] * band.height
    piece.origin = lowest - ceil((lowest - piece.low) / strip.step) * strip.step
    piece.rows = max(1, ceil((piece.high - piece.origin) / height - 1e-12))
    local cells = ffi.new("double[?]", piece.rows * columns.count)
    for i = piece.first, piece.last do
      local from = band.rows[strip.keys[i]]
      local row = floor((strip.keys[i] * band.height - piece.origin + strip.step / 2) / height)
      local to = min(row, piece.rows - 1) * columns.count
      for _, share in ipairs(columns.shares) do
        cells[to + share.column] = cells[to + share.column] + counts[from + share.slot] * share.part
      end
    end
    piece.cells = cells
  end
end

--- The least count above 0 in any cell, and the greatest.
---@param strips neutrino.Strip[] filled
---@param columns neutrino.MosaicColumns
---@return number, number
function mosaic.count_range(strips, columns)
  local low, high = math.huge, 0
  for _, strip in ipairs(strips) do
    for _, piece in ipairs(strip.pieces) do
      for i = 0, piece.rows * columns.count - 1 do
        local count = piece.cells[i]
        low, high = min(low, count > 0 and count or low), max(high, count)
      end
    end
  end
  return min(low, high), high
end

return mosaic
