--- Ranges of values, and the round numbers that mark them.
local units = require "neutrino.text.units"

local floor, ceil, abs, log10 = math.floor, math.ceil, math.abs, math.log10

--- Forgives rounding when a value is tested for being a multiple of a step.
local SLACK = 1e-9
local LARGE_COUNTS = { factor = 1000, names = { "", "k", "M", "G", "T", "P", "E" } }

---@class neutrino.Tick
---@field value number
---@field text string

---@class neutrino.Scale
---@field low number
---@field high number
---@field unit? string
---@field log? boolean
---@field whole? boolean the values are integers, so ticks must be
local Scale = {}
Scale.__index = Scale

local scale = {}

--- The least of 1, 2 or 5 times a power of ten, or for bytes the least power of two, that is at least `least`.
---@param least number
---@param unit? string
---@return number
function scale.round_step(least, unit)
  if unit == "bytes" then return 2 ^ ceil(math.log(least) / math.log(2) - SLACK) end
  local power = 10 ^ floor(log10(least) + SLACK)
  for _, digit in ipairs { 1, 2, 5 } do
    if digit * power >= least * (1 - SLACK) then return digit * power end
  end
  return 10 * power
end

--- A range with no extent is given one.
---@param low number
---@param high number
---@param options? { unit?: string, log?: boolean, whole?: boolean }
---@return neutrino.Scale
function scale.new(low, high, options)
  options = options or {}
  if high - low <= abs(high) * 1e-14 then
    if options.log then
      low, high = low / 2, high * 2
    else
      low, high = math.min(0, 2 * low), low == 0 and 1 or math.max(0, 2 * high)
    end
  end
  return setmetatable({ low = low, high = high, unit = options.unit, log = options.log, whole = options.whole }, Scale)
end

--- Where a value lies, from 0 at the low end to 1 at the high end.
---@param value number
---@return number
function Scale:fraction(value)
  if self.log then return math.log(value / self.low) / math.log(self.high / self.low) end
  return (value - self.low) / (self.high - self.low)
end

--- Widens the range by a part of itself at each end, but not past 0.
---@param part number
---@return neutrino.Scale
function Scale:padded(part)
  local low, high = self.low, self.high
  if self.log then return scale.new(low / (high / low) ^ part, high * (high / low) ^ part, self) end
  local margin = (high - low) * part
  return scale.new(low >= 0 and math.max(0, low - margin) or low - margin, high == 0 and 0 or high + margin, self)
end

--- The fewest decimals that write a number exactly.
---@param value number
---@return integer
local function decimals_of(value)
  local decimals = math.max(0, -floor(log10(value) + SLACK))
  while abs(value * 10 ^ decimals - floor(value * 10 ^ decimals + 0.5)) > 1e-6 do
    decimals = decimals + 1
  end
  return decimals
end

---@param number string
---@return string
local function with_minus_sign(number) return (number:gsub("^%-", "−")) end

--- Ticks at powers of ten, or of two for bytes, thinned or filled in to about `count`.
---@param self neutrino.Scale
---@param count number
---@return neutrino.Tick[]
local function log_ticks(self, count)
  local base = self.unit == "bytes" and 2 or 10
  local first, last = math.log(self.low) / math.log(base), math.log(self.high) / math.log(base)
  local digits = base == 10 and (last - first) * 3 <= count and { 1, 2, 5 } or { 1 }
  local stride, ticks = math.max(1, ceil((last - first) / count)), {}
  for power = floor(first / stride) * stride, last + SLACK, stride do
    for _, digit in ipairs(digits) do
      local value = tonumber(("%.15g"):format(digit * base ^ power)) --[[@as number]]
      if value >= self.low * (1 - SLACK) and value <= self.high * (1 + SLACK) then
        local named = units.ladders[self.unit] or self.unit == "ratio"
        ticks[#ticks + 1] = { value = value, text = named and units.format(value, self.unit) or units.brief(value) }
      end
    end
  end
  return ticks
end

--- How values are divided before they are written, and the name of the result.
---@param self neutrino.Scale
---@return number divisor
---@return string? unit for the axis's title
---@return string suffix for each tick
local function multiple_of(self)
  local span = self.high - self.low
  if self.unit == "ratio" then return 0.01, nil, "%" end
  if units.ladders[self.unit] then
    local divisor, name = units.multiple(span, units.ladders[self.unit])
    return divisor, name, ""
  end
  local unit = self.unit ~= "count" and self.unit ~= "" and self.unit or nil
  if span < 1e5 then return 1, unit, "" end
  local divisor, name = units.multiple(span, LARGE_COUNTS)
  return divisor, unit, " " .. name
end

---@class neutrino.Marks
---@field ticks neutrino.Tick[]
---@field unit? string what the ticks are in, where they do not say
---@field offset? string what was subtracted from each tick, where they would otherwise differ only in late digits

--- At most `count` + 1 ticks.
---@param count number
---@param standalone? boolean each tick must be read without a title, so it is whole and names its unit
---@return neutrino.Marks
function Scale:marks(count, standalone)
  local divisor, unit, suffix = multiple_of(self)
  local ticks = self.log and log_ticks(self, count) or {}
  if #ticks >= 2 then return { ticks = ticks, unit = not units.ladders[self.unit] and unit or nil } end

  local span = self.high - self.low
  local least = (self.whole or self.unit == "bytes") and 1 or 0
  local step = scale.round_step(math.max(least, span / count, abs(self.high) * 1e-15), self.unit)
  local decimals = decimals_of(step / divisor)
  local function write(value, trimmed)
    if abs(step / divisor) < 1e-6 or abs(value / divisor) >= 1e18 then return ("%.14g"):format(value / divisor) end
    local number = with_minus_sign(units.fixed(value / divisor, decimals))
    return trimmed and decimals > 0 and number:gsub("%.?0*$", "") or number
  end

  local marks, offset = { ticks = {}, unit = unit }, 0
  local named = standalone and units.ladders[self.unit]
  if named then
    marks.unit = nil
  elseif not standalone and self.low > span * 1e3 then
    offset = floor(self.low / (10 * step)) * 10 * step
    marks.offset = write(offset, true) .. suffix
  end
  for multiple = math.max(ceil(self.low / step - SLACK), self.log and 1 or -math.huge), floor(self.high / step + SLACK) do
    local value = multiple * step
    local written = named and units.exact(value, self.unit) or write(value - offset, suffix ~= "") .. suffix
    table.insert(marks.ticks, { value = value, text = value == offset and "0" or written })
  end
  return marks
end

return scale
