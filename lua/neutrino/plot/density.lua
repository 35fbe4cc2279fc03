--- Counts a stream of points into bins, in one pass and in bounded memory.
---
--- Bins start as fine as the data allows, and double when they no longer fit, so merging them is exact. Columns are a
--- ring that all bands share. Rows come from a pool and exist only where a point fell, so that a few small pieces of
--- a huge range keep their detail.
local bins = require "neutrino.plot.bins"
local ffi = require "ffi"
local row_cache = require "neutrino.plot.row_cache"

local abs, floor, min, max, band_of = math.abs, math.floor, math.min, math.max, bit.band

local tonumber = tonumber

local COLUMNS = 512
local ROWS, ROWS_PER_BAND, FIRST_ROWS = 1024, 512, 16
local BLOCK = 512
local FINEST = 2 ^ -60
local LARGEST = 1e280
local MOST_LABELS = 3
--- Rows a power of two apart would put each column in a single set of the processor's cache.
local STRIDE = COLUMNS + 8
local ROW_BYTES = STRIDE * ffi.sizeof "double"

local Doubles = ffi.typeof "double[?]"
local Points = ffi.typeof("struct bins_point[$]", BLOCK)

---@class neutrino.Band
---@field base number
---@field limit number the first y past it
---@field labels string[]
---@field rest? boolean true for the band of all points that have no other
---@field height number of a row, in y; row `key` starts at key * height
---@field rows table<number, integer> by key, where the row starts in the cells
---@field count integer of rows
---@field number integer from 1, in order of appearance

---@alias neutrino.Locate fun(y: number): base: number?, size: number?, label: string?

---@class neutrino.Density
---@field y_step? number
---@field skipped integer points that were not finite
---@field list neutrino.Band[]
---@field width number of a column, in x; column `key` starts at key * width
---@field first number the least key in use
---@field last number the greatest
---@field origin number the key at the ring's start
---@field least ffi.cdata* each column's least x
---@field greatest ffi.cdata*
---@field counts ffi.cdata*
---@field package capacity integer rows allocated
---@field package used integer rows ever handed out
---@field package free integer[] rows that were given back
---@field package counting any a `struct bins`
---@field package points ffi.cdata* added, and not yet counted
---@field package waiting integer how many
---@field package cache neutrino.RowCache
---@field package named table<number, table<number, neutrino.Band>> by base and size
---@field package rest neutrino.Band
---@field locate? neutrino.Locate
local Density = {}
Density.__index = Density

---@param value number
---@return ffi.cdata*
local function filled_columns(value)
  local columns = Doubles(COLUMNS)
  for i = 0, COLUMNS - 1 do
    columns[i] = value
  end
  return columns
end

---@package
---@param base number
---@param limit number
---@return neutrino.Band
function Density:new_band(base, limit)
  local band = { base = base, limit = limit, labels = {}, height = self.y_step or FINEST, rows = {}, count = 0 }
  band.number = #self.list + 1
  self.list[#self.list + 1] = band
  return band
end

--- Where a column is in each row, and in `least` and `greatest`.
---@param key number
---@return integer
function Density:slot(key) return band_of(key - self.origin, COLUMNS - 1) end

--- Merges every `factor` columns into one.
---@package
---@param factor number
function Density:merge_columns(factor)
  local origin, span = floor(self.first / factor), self.last - self.first
  local least, greatest = filled_columns(math.huge), filled_columns(-math.huge)
  local targets = ffi.new("int32_t[?]", COLUMNS)
  for offset = 0, span do
    local from, to = self:slot(self.first + offset), floor((self.first + offset) / factor) - origin
    least[to] = min(least[to], self.least[from])
    greatest[to] = max(greatest[to], self.greatest[from])
    targets[from] = to
  end
  local counts, old = self.counts, Doubles(STRIDE)
  for row = 0, (self.used - 1) * STRIDE, STRIDE do
    ffi.copy(old, counts + row, ROW_BYTES)
    ffi.fill(counts + row, ROW_BYTES)
    for from = 0, COLUMNS - 1 do
      counts[row + targets[from]] = counts[row + targets[from]] + old[from]
    end
  end
  self.least, self.greatest, self.width = least, greatest, self.width * factor
  self.origin, self.first, self.last = origin, origin, floor(self.last / factor)
end

--- Makes the columns reach from one key to another.
---@package
---@param low number
---@param high number
function Density:reach(low, high)
  local first, last, factor = min(self.first, low), max(self.last, high), 1
  while floor(last / factor) - floor(first / factor) >= COLUMNS do
    factor = factor * 2
  end
  if self.first > self.last then
    self.width, self.origin = self.width * factor, floor(first / factor)
  elseif factor > 1 then
    self:merge_columns(factor)
  end
  self.first, self.last = floor(first / factor), floor(last / factor)
end

--- Doubles the height of a band's rows.
---@package
---@param band neutrino.Band
function Density:merge_rows(band)
  local counts, rows = self.counts, {}
  for old_key, row in pairs(band.rows) do
    local key = floor(old_key / 2)
    local kept = rows[key]
    if kept then
      for slot = 0, COLUMNS - 1 do
        counts[kept + slot] = counts[kept + slot] + counts[row + slot]
      end
      ffi.fill(counts + row, ROW_BYTES)
      self.free[#self.free + 1] = row
      band.count = band.count - 1
    else
      rows[key] = row
    end
  end
  band.rows, band.height = rows, band.height * 2
  self.cache:forget(band)
end

--- An empty row from the pool, which must have one.
---@package
---@return integer
function Density:take_row()
  if #self.free > 0 then return table.remove(self.free) end
  if self.used == self.capacity then
    local counts = Doubles(self.capacity * 2 * STRIDE)
    ffi.copy(counts, self.counts, self.capacity * ROW_BYTES)
    self.counts, self.capacity = counts, self.capacity * 2
  end
  self.used = self.used + 1
  return (self.used - 1) * STRIDE
end

---@package
---@param favoured? neutrino.Band the one to give if none has more rows
---@return neutrino.Band
function Density:fullest_band(favoured)
  local fullest = favoured or self.rest
  for _, band in ipairs(self.list) do
    if band.count > fullest.count then fullest = band end
  end
  return fullest
end

--- The row for a y that has none. Room is made at the expense of the band with the most rows.
---@package
---@param band neutrino.Band
---@param y number
---@return integer
function Density:new_row(band, y)
  while band.count >= ROWS_PER_BAND or (self.used == ROWS and #self.free == 0) do
    self:merge_rows(self:fullest_band(band))
  end
  local key = floor(y / band.height)
  if not band.rows[key] then
    band.rows[key], band.count = self:take_row(), band.count + 1
  end
  return band.rows[key]
end

---@param band neutrino.Band
---@param label? string
local function add_label(band, label)
  for _, known in ipairs(band.labels) do
    if known == label then return end
  end
  if #band.labels < MOST_LABELS then band.labels[#band.labels + 1] = label end
end

--- The band for a y that no known band holds.
---@package
---@param y number
---@return neutrino.Band
function Density:ask_for_band(y)
  local given_base, given_size, label = self.locate(y)
  if given_base == nil then return self.rest end
  local base, size = tonumber(given_base), tonumber(given_size)
  if not (base and size and y >= base and y < base + size) then
    local message = "density: the band for %.17g must contain it, got base %s and size %s"
    error(message:format(y, tostring(given_base), tostring(given_size)), 0)
  end
  local sizes = self.named[base]
  local band = sizes and sizes[size]
  if not band then
    if #self.list > row_cache.MOST_BANDS then return self.rest end
    band = self:new_band(base, base + size)
    self.named[base] = sizes or {}
    self.named[base][size] = band
  end
  add_label(band, label and tostring(label))
  self.cache:insert(band)
  return band
end

--- The row for a y that the cache missed.
---@package
---@param position integer where the cache's search ended
---@param y number
---@return integer
function Density:find_row(position, y)
  local band = self.locate and (self.cache:band(position, y) or self:ask_for_band(y)) or self.rest
  local row = band.rows[floor(y / band.height)] or self:new_row(band, y)
  local low = floor(y / band.height) * band.height
  if not band.rest then
    self.cache:remember(band, y, max(low, band.base), min(low + band.height, band.limit), row)
  elseif not self.locate then
    self.cache:remember(band, y, low, low + band.height, row)
  end
  return row
end

--- Counts a point that needs a new column, or whose row the cache lacks.
---@package
---@param point any
---@param position integer where the cache's search ended
function Density:count_slowly(point, position)
  local x, y, weight = point.x, point.y, point.weight
  local is_finite = abs(x) + abs(y) + abs(weight) < LARGEST
  if not is_finite then
    self.skipped = self.skipped + 1
    return
  end
  local row, key = self:find_row(position, y), floor(x / self.width)
  if key < self.first or key > self.last then self:reach(key, key) end
  local slot = self:slot(floor(x / self.width))
  self.least[slot], self.greatest[slot] = min(self.least[slot], x), max(self.greatest[slot], x)
  self.counts[row + slot] = self.counts[row + slot] + weight
end

--- Counts the waiting points. If `locate` raises, those that are left are given up.
function Density:flush()
  local points, count, counting, counted = self.points, self.waiting, self.counting, 0
  self.waiting = 0
  while counted < count do
    self.cache:describe(counting)
    counting.counts, counting.least, counting.greatest = self.counts, self.least, self.greatest
    counting.column_scale, counting.first, counting.last, counting.origin =
      1 / self.width, self.first, self.last, self.origin
    counted = bins().bins_count(counting, points, counted, count)
    if counted < count then
      self:count_slowly(points[counted], counting.missed_position)
      counted = counted + 1
    end
  end
end

--- Divides later points among bands. `locate` is given a y, and returns the base, size and label of the extent that
--- holds it, or nothing. It is asked once for each extent; one that an earlier function gave keeps its band.
---@param locate neutrino.Locate
function Density:bands(locate)
  if type(locate) ~= "function" then error("density: bands needs a function, got " .. type(locate), 2) end
  self:flush()
  self.locate = locate
  self.cache:reset(self.rest)
end

--- Counts a point.
---@param x number|ffi.cdata*
---@param y number|ffi.cdata*
---@param weight? number|ffi.cdata* 1 by default
function Density:add(x, y, weight)
  local across, up, amount = tonumber(x), tonumber(y), tonumber(weight or 1)
  if not (across and up and amount) then
    error(("density: add needs numbers, got %s, %s and %s"):format(type(x), type(y), type(weight)), 2)
  end
  local point = self.points[self.waiting]
  point.x, point.y, point.weight = across, up, amount
  self.waiting = self.waiting + 1
  if self.waiting == BLOCK then self:flush() end
end

--- Counts a batch of a map's records, as `add` would, but faster.
---@param records ffi.cdata* an array from 0
---@param count integer
---@param fields { x: string, y: string, weight: string?, scale: number? } `scale` multiplies each weight.
---@return number total of the weights
function Density:add_batch(records, count, fields)
  local points, x, y, weight, total = self.points, fields.x, fields.y, fields.weight, 0
  if not (x and y) then error("density: add_batch needs the names of the fields x and y", 2) end
  if type(count) ~= "number" or count % 1 ~= 0 then error("density: add_batch needs a whole number of records", 2) end
  local scale = fields.scale or 1
  if type(scale) ~= "number" then error("density: the scale of add_batch must be a number", 2) end
  self:flush()
  for first = 0, count - 1, BLOCK do
    local size, sum = min(BLOCK, count - first), 0
    for i = 0, size - 1 do
      local record, point = records[first + i], points[i]
      ---@type any, any, any
      local across, up, amount = tonumber(record[x]), tonumber(record[y]), weight and tonumber(record[weight]) or 1
      amount = amount * scale
      point.x, point.y, point.weight = across, up, amount
      sum = sum + amount
    end
    total = total + sum
    self.waiting = size
    self:flush()
  end
  return total
end

--- The bands that hold points, from the lowest, and the rest last.
---@return neutrino.Band[]
function Density:filled_bands()
  self:flush()
  local bands = {}
  for _, band in ipairs(self.list) do
    if band.count > 0 then bands[#bands + 1] = band end
  end
  table.sort(bands, function(a, b)
    if a.rest or b.rest then return not a.rest end
    return a.base < b.base or (a.base == b.base and a.limit < b.limit)
  end)
  return bands
end

--- The keys of a band's rows, in order.
---@param band neutrino.Band
---@return number[]
function Density:keys(band)
  local keys = {}
  for key in pairs(band.rows) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

--- Merges bins until there are at most this many columns, and this many rows or two in each band.
---@param most integer
function Density:shrink(most)
  if type(most) ~= "number" or most < 2 then error("density: shrink needs a number from 2", 2) end
  self:flush()
  while self.last - self.first >= most do
    self:merge_columns(2)
  end
  while self.used - #self.free > most and self:fullest_band().count > 2 do
    self:merge_rows(self:fullest_band())
  end
end

---@class neutrino.Bin
---@field label? string the band's
---@field base? number the band's
---@field size? number the band's
---@field x_min number the least x in the bin's column
---@field x_max number the greatest
---@field y number where the row starts, which may be before the band does
---@field height number
---@field count number

--- Iterates the bins that are not empty, at the finest resolution kept.
---@return fun(): neutrino.Bin?
function Density:bins()
  local rows, span = {}, 0
  for _, band in ipairs(self:filled_bands()) do
    for _, key in ipairs(self:keys(band)) do
      rows[#rows + 1] = { band = band, key = key, label = band.labels[1] and table.concat(band.labels, ", ") }
    end
    span = self.last - self.first
  end
  local position, offset = 1, -1
  return function()
    while rows[position] do
      offset = offset + 1
      local row, slot = rows[position], self:slot(self.first + offset)
      local band = row.band
      if offset > span then
        position, offset = position + 1, -1
      elseif self.counts[band.rows[row.key] + slot] ~= 0 then
        return {
          label = row.label,
          base = not band.rest and band.base or nil,
          size = not band.rest and band.limit - band.base or nil,
          x_min = self.least[slot],
          x_max = self.greatest[slot],
          y = row.key * band.height,
          height = band.height,
          count = self.counts[band.rows[row.key] + slot],
        }
      end
    end
  end
end

local density = {}

---@param options? { y_step?: number } `y_step` is how finely y is known, such as a page: no row is lower
---@return neutrino.Density
function density.new(options)
  if type(options or {}) ~= "table" then error("density: the options must be a table, got " .. type(options), 2) end
  for name, value in pairs(options or {}) do
    if name ~= "y_step" then error(("density: unknown option '%s'; expected y_step"):format(name), 2) end
    if not (type(value) == "number" and value >= FINEST and value < LARGEST) then
      error("density: y_step must be a positive number, got " .. tostring(value), 2)
    end
  end
  local self = setmetatable({
    y_step = options and options.y_step,
    skipped = 0,
    list = {},
    named = {},
    width = FINEST,
    first = math.huge,
    last = -math.huge,
    origin = 0,
    least = filled_columns(math.huge),
    greatest = filled_columns(-math.huge),
    counts = Doubles(FIRST_ROWS * STRIDE),
    capacity = FIRST_ROWS,
    used = 0,
    free = {},
    counting = ffi.new("struct bins", { largest = LARGEST, column_mask = COLUMNS - 1 }),
    points = Points(),
    waiting = 0,
  }, Density)
  self.rest = self:new_band(0, 0)
  self.rest.rest, self.cache = true, row_cache.new(self.rest)
  return self
end

---@param value any
---@return boolean
function density.is(value) return getmetatable(value) == Density end

return density
