--- Reads a plot's data, once. No row is kept, as an iterator may reuse its table.
local ffi = require "ffi"
local colour = require "neutrino.plot.colour"
local options = require "neutrino.plot.options"
local text = require "neutrino.text"
local units = require "neutrino.text.units"

local Doubles = ffi.typeof "double[?]"

local rows = {}

--- Calls `visit` on each row.
---@param data table|function
---@param visit fun(row: table, number: integer)
function rows.each(data, visit)
  local number = 0
  while true do
    number = number + 1
    local row
    if type(data) == "function" then
      row = data()
    else
      row = data[number]
    end
    if row == nil then return end
    if type(row) ~= "table" and type(row) ~= "cdata" then
      options.fail("row %d is a %s, not a table", number, type(row))
    end
    visit(row, number)
  end
end

---@param row table
---@param field neutrino.Field
---@param number integer
---@param expected string
local function refuse(row, field, number, expected)
  if row[field] ~= nil then
    options.fail("row %d: field '%s' needs %s, got a %s", number, field, expected, type(row[field]))
  end
  options.fail("row %d has no field '%s'; it has %s", number, field, next(row) and options.list(row) or "none")
end

---@param row table
---@param field neutrino.Field
---@param number integer the row's
---@return number
function rows.number(row, field, number)
  local value = row[field]
  if type(value) == "cdata" then value = tonumber(value) or value end
  if type(value) ~= "number" then refuse(row, field, number, "a number") end
  return value
end

---@param row table
---@param settings neutrino.PlotSettings
---@param number integer the row's
---@return number
function rows.weight(row, settings, number)
  local weight = settings.weight and rows.number(row, settings.weight, number) or 1
  if weight < 0 then
    options.fail("row %d: field '%s' is a weight, and cannot be %g", number, settings.weight, weight)
  end
  return weight
end

--- Whether an axis has a place for a value.
---@param value number
---@param log? boolean
---@return boolean
function rows.drawable(value, log) return math.abs(value) < 1e280 and (value > 1e-280 or not log) end

--- Adds a note of how many things were not drawn, if any.
---@param settings neutrino.PlotSettings
---@param count number
---@param what? string by default, rows whose values have no place
function rows.note_left_out(settings, count, what)
  if count == 0 then return end
  local logarithmic = (settings.log.x or settings.log.y) and ", or not positive on a logarithmic axis" or ""
  what = what or ((count == 1 and "row" or "rows") .. " with a value that is not finite" .. logarithmic)
  table.insert(settings.notes, ("Not shown: %s %s."):format(units.fixed(count), what))
end

--- The distinct values of a field, numbered from 1 as they first appear.
---@class neutrino.Categories
---@field names string[] cleaned
---@field private field? neutrino.Field with none, all rows are in category 1
---@field private numbers table<any, integer>
local Categories = {}
Categories.__index = Categories

---@param field? neutrino.Field
---@return neutrino.Categories
function rows.categories(field) return setmetatable({ field = field, names = {}, numbers = {} }, Categories) end

---@param row table
---@param number integer the row's
---@return integer
function Categories:of(row, number)
  if not self.field then return 1 end
  local value = row[self.field]
  if type(value) == "cdata" or value ~= value then value = tostring(value):gsub("U?LL$", "") end
  if not self.numbers[value] then
    if value == nil or type(value) == "table" then refuse(row, self.field, number, "a name") end
    table.insert(self.names, text.clean(value))
    self.numbers[value] = #self.names
  end
  return self.numbers[value]
end

--- Series past the palette's end share the number after it, and grey.
---@param series integer
---@return integer
function rows.slot(series) return math.min(series, colour.COUNT + 1) end

--- The series to give `colour`'s functions.
---@param series integer
---@return integer?
function rows.hue(series) return series <= colour.COUNT and series or nil end

--- The legend, where the categories are series.
---@return { name: string, colour: neutrino.Colour }[]?
function Categories:legend()
  local entries = {}
  for series = 1, rows.slot(#self.names) do
    local shared = series > colour.COUNT and #self.names > series
    local name = shared and units.fixed(#self.names - colour.COUNT) .. " others" or self.names[series]
    entries[series] = { name = name, colour = colour.solid(rows.hue(series)) }
  end
  return entries[1] and entries
end

--- A growing array of numbers that knows its range.
---@class neutrino.Values
---@field at ffi.cdata* from 0
---@field count integer
---@field low number
---@field high number
---@field whole boolean whether all are integers
---@field private capacity integer
local Values = {}
Values.__index = Values

---@return neutrino.Values
function rows.values()
  local empty = { at = Doubles(16), capacity = 16, count = 0, low = math.huge, high = -math.huge, whole = true }
  return setmetatable(empty, Values)
end

---@param value number
function Values:push(value)
  if self.count == self.capacity then
    local grown = Doubles(self.capacity * 2)
    ffi.copy(grown, self.at, self.count * ffi.sizeof "double")
    self.at, self.capacity = grown, self.capacity * 2
  end
  self.at[self.count], self.count = value, self.count + 1
  self.low, self.high = math.min(self.low, value), math.max(self.high, value)
  self.whole = self.whole and value == math.floor(value)
end

return rows
