--- The fast way from a y to its row: a binary search for the band, then a direct-mapped cache of that band's rows.
--- This keeps the tables, and core/plot/bins.c reads them. A miss is safe: the row is then found the slow way.
local bins = require "neutrino.plot.bins"
local ffi = require "ffi"

local max = math.max

local POSITIONS, LINES, HINTS = 64, 1024, 16384
--- The bands together are cut into about this many stretches, each with a hint.
local STRETCHES = 256
--- As a double, this byte repeated is above every y, so a line filled with it matches nothing.
local EMPTY = 0x7F

local Positions = ffi.typeof("struct bins_position[$]", POSITIONS)
local Lines = ffi.typeof "struct bins_line[?]"
local LINE_BYTES = ffi.sizeof(Lines, 1)

local row_cache = { MOST_BANDS = POSITIONS - 1 }

---@class neutrino.RowCache
---@field private bands neutrino.Band[] by base; at 0, the band for a y below them all
---@field private positions ffi.cdata* the same, for the search
---@field private lines ffi.cdata* LINES for each band that there ever was
---@field private hints ffi.cdata*
---@field private hint_scale number
---@field private numbers integer how many that is
local RowCache = {}
RowCache.__index = RowCache

---@param band neutrino.Band
---@return integer
local function first_line(band) return (band.number - 1) * LINES end

---@private
function RowCache:describe_bands()
  local extent = 0
  for _, band in ipairs(self.bands) do
    extent = extent + (band.limit - band.base)
  end
  self.hint_scale = extent > 0 and 2 ^ select(2, math.frexp(STRETCHES / extent)) or 0
  for i = 0, POSITIONS - 1 do
    local band, position = self.bands[i], self.positions[i]
    position.base = band and band.base or math.huge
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
  ffi.fill(self.hints, HINTS)
  self:forget(fallback)
end

--- Adds a band to the search.
---@param band neutrino.Band
function RowCache:insert(band)
  local position = 1
  while self.bands[position] and self.bands[position].base <= band.base do
    if self.bands[position] == band then return end
    position = position + 1
  end
  table.insert(self.bands, position, band)
  ffi.fill(self.hints, HINTS)
  if band.number > self.numbers then
    self.numbers = band.number * 2
    self.lines = Lines(self.numbers * LINES)
    ffi.fill(self.lines, self.numbers * LINES * LINE_BYTES, EMPTY)
  end
  self:describe_bands()
end

--- Notes that every y from `low` up to `limit` belongs to a row.
---@param band neutrino.Band
---@param y number the one that missed
---@param low number
---@param limit number
---@param row integer
function RowCache:remember(band, y, low, limit, row)
  local line = self.lines[first_line(band) + bins().bins_line_of(y, 1 / band.height, LINES - 1)]
  line.low, line.high, line.row = low, limit - max(math.abs(limit), band.height) * 2 ^ -52, row
  line.high = max(line.high, y)
end

--- The band at a point's position, if it holds the point.
---@param position integer where the search ended
---@param y number
---@return neutrino.Band?
function RowCache:band(position, y)
  local band = self.bands[position]
  return band and y >= band.base and y < band.limit and band or nil
end

--- Points a `struct bins` at the tables as they are now.
---@param counting any
function RowCache:describe(counting)
  counting.positions, counting.lines, counting.line_mask = self.positions, self.lines, LINES - 1
  counting.hints, counting.hint_scale, counting.hint_mask = self.hints, self.hint_scale, HINTS - 1
  counting.widest_step = #self.bands > 0 and 2 ^ (select(2, math.frexp(#self.bands)) - 1) or 0
end

---@param fallback neutrino.Band
---@return neutrino.RowCache
function row_cache.new(fallback)
  local hints = ffi.new("uint8_t[?]", HINTS)
  local self = setmetatable({ positions = Positions(), lines = Lines(LINES), hints = hints, numbers = 1 }, RowCache)
  self:reset(fallback)
  return self
end

return row_cache
