--- The fast way from a y to its row: a binary search for the band, then a direct-mapped cache of that band's rows.
--- It has no branch that depends on the data. Scattered points would mispredict each one, and make the JIT compile a
--- trace for every path. A miss is always safe, as the caller then finds the row the slow way.
local ffi = require "ffi"

local max, band_of, arshift, rshift = math.max, bit.band, bit.arshift, bit.rshift
local int64 = ffi.typeof "int64_t"

local POSITIONS, LINES = 64, 1024
--- As a double, this byte repeated is above every y, so a line filled with it matches nothing.
local EMPTY = 0x7F

local Positions = ffi.typeof("struct { int64_t below, first_line; double scale; int64_t unused; }[$]", POSITIONS)
local Lines = ffi.typeof "struct { double low, high; int32_t row; }[?]"
local LINE_BYTES = ffi.sizeof(Lines, 1)

local row_cache = { MOST_BANDS = POSITIONS - 1 }

---@class neutrino.RowCache
---@field private bands neutrino.Band[] by base; at 0, the band for a y below them all
---@field private positions ffi.cdata* the same, for the search
---@field private lines ffi.cdata* LINES for each band that there ever was
---@field private numbers integer how many that is
local RowCache = {}
RowCache.__index = RowCache

---@param band neutrino.Band
---@return integer
local function first_line(band) return (band.number - 1) * LINES end

--- Neighbouring rows get different lines, and so do most rows a power of two apart.
---@param y number
---@param scale number 1 over the rows' height
---@return integer
local function line_of(y, scale)
  local key = int64(y * scale) --[[@as integer]]
  return band_of(key + rshift(key, 10) + rshift(key, 20), LINES - 1)
end

---@private
function RowCache:describe_bands()
  for i = 0, POSITIONS - 1 do
    local band, position = self.bands[i], self.positions[i]
    position.below = band and math.ceil(band.base) - 1 or 2 ^ 62
    position.first_line, position.scale = first_line(band or self.bands[0]), 1 / (band or self.bands[0]).height
  end
end

--- Empties a band's lines, when its rows have moved.
---@param band neutrino.Band
function RowCache:forget(band)
  ffi.fill(self.lines + first_line(band), LINES * LINE_BYTES, EMPTY)
  self:describe_bands()
end

--- Empties the search.
---@param fallback neutrino.Band
function RowCache:reset(fallback)
  self.bands = { [0] = fallback }
  self:forget(fallback)
end

--- Adds a band to the search.
---@param band neutrino.Band
---@return boolean added false if it was there
function RowCache:insert(band)
  local position = 1
  while self.bands[position] and self.bands[position].base <= band.base do
    if self.bands[position] == band then return false end
    position = position + 1
  end
  table.insert(self.bands, position, band)
  if band.number > self.numbers then
    self.numbers = band.number * 2
    self.lines = Lines(self.numbers * LINES)
    ffi.fill(self.lines, self.numbers * LINES * LINE_BYTES, EMPTY)
  end
  self:describe_bands()
  return true
end

--- Notes that every y from `low` up to `limit` belongs to a row.
---@param band neutrino.Band
---@param y number the one that missed
---@param low number
---@param limit number
---@param row integer
function RowCache:remember(band, y, low, limit, row)
  local line = self.lines[first_line(band) + line_of(y, 1 / band.height)]
  line.low, line.high, line.row = low, limit - max(math.abs(limit), band.height) * 2 ^ -52, row
  line.high = max(line.high, y)
end

--- The band at a point's position, if it holds the point.
---@param position integer from `look_up`
---@param y number
---@return neutrino.Band?
function RowCache:band(position, y)
  local band = self.bands[position]
  return band and y >= band.base and y < band.limit and band or nil
end

--- Sets each point's `position`, that of the last band to start at or below it, its `row`, and its `miss`, which is
--- above 0 if that row is wrong. The search takes one step for all points at a time, so that their loads overlap.
---@param points ffi.cdata*
---@param count integer
---@return boolean missed whether any is
function RowCache:look_up(points, count)
  local positions, bands, lines, worst = self.positions, #self.bands, self.lines, 0
  for i = 0, count - 1 do
    points[i].position, points[i].whole_y = 0, int64(points[i].y)
  end
  for power = select(2, math.frexp(bands)) - 1, 0, -1 do
    local stride = bit.lshift(1, power)
    for i = 0, count - 1 do
      local position = points[i].position
      points[i].position = position
        + band_of(arshift(positions[position + stride].below - points[i].whole_y, 63), stride)
    end
  end
  for i = 0, count - 1 do
    local position = positions[points[i].position]
    points[i].row = position.first_line + line_of(points[i].y, position.scale)
  end
  for i = 0, count - 1 do
    local y, line = points[i].y, lines[points[i].row]
    local miss = max(line.low - y, y - line.high)
    points[i].row, points[i].miss, worst = line.row, miss, max(worst, miss)
  end
  return worst > 0
end

---@param fallback neutrino.Band
---@return neutrino.RowCache
function row_cache.new(fallback)
  local self = setmetatable({ positions = Positions(), lines = Lines(LINES), numbers = 1 }, RowCache)
  self:reset(fallback)
  return self
end

return row_cache
