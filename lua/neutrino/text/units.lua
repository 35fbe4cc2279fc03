--- Numbers as people read them, for tables and plots alike.
local units = {}

---@class neutrino.Ladder
---@field factor number between one name and the next
---@field names string[] from the smallest

--- The units that have multiples.
---@type table<string, neutrino.Ladder>
units.ladders = {
  bytes = { factor = 1024, names = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" } },
  ns = { factor = 1000, names = { "ns", "µs", "ms", "s" } },
  ["bytes/s"] = { factor = 1000, names = { "B/s", "kB/s", "MB/s", "GB/s", "TB/s" } },
  ["flop/s"] = { factor = 1000, names = { "FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s" } },
}

--- A rate such as "bytes/thread" has the multiples of its first part: "1.5 KiB/thread".
setmetatable(units.ladders, {
  __index = function(ladders, unit)
    local base, rest = tostring(unit):match "^(%a+)(/.+)$"
    if not rawget(ladders, base or "") then return nil end
    local ladder = { factor = ladders[base].factor, names = {} }
    for rung, name in ipairs(ladders[base].names) do
      ladder.names[rung] = name .. rest
    end
    ladders[unit] = ladder
    return ladder
  end,
})

local COUNTS = { factor = 1000, names = { "", "k", "M", "G", "T", "P", "E" } }
local LARGEST_EXACT_COUNT = 1e9 - 1

--- A number with a fixed count of decimals, and commas between thousands.
---@param value number
---@param decimals? integer
---@return string
function units.fixed(value, decimals)
  local whole, fraction = ("%%.%df"):format(decimals or 0):format(math.abs(value)):match "^(%d+)(.*)"
  local digits = whole:reverse():gsub("%d%d%d", "%0,"):gsub(",$", ""):reverse() .. fraction
  return (value < 0 and digits:find "[1-9]" and "-" or "") .. digits
end

--- Three significant digits. Zeros at the end are kept only where they stand for rounding: 1.5, but 1.50 for 1.501.
---@param value number
---@return string
local function significant(value)
  local size = math.abs(value)
  if size ~= 0 and (size < 1e-3 or size >= 1e21) then return ("%.3g"):format(value) end
  local exponent = tonumber(("%.2e"):format(size):match "e(.*)")
  local digits = units.fixed(value, math.max(0, 2 - exponent))
  if digits:find "%." and tonumber(digits) == value then digits = digits:gsub("%.?0*$", "") end
  return digits
end

--- The multiple in which to show a quantity.
---@param value number
---@param ladder neutrino.Ladder
---@return number divisor
---@return string name
function units.multiple(value, ladder)
  local rung = 1
  while ladder.names[rung + 1] and math.abs(value) / ladder.factor ^ (rung - 1) >= ladder.factor - 0.5 do
    rung = rung + 1
  end
  return ladder.factor ^ (rung - 1), ladder.names[rung]
end

--- A count in three digits and a letter, such as "12.3 M".
---@param value number
---@return string
function units.brief(value)
  local divisor, name = units.multiple(value, COUNTS)
  return significant(value / divisor) .. (name == "" and "" or " " .. name)
end

--- "bytes", "ns" and "bytes/s" are scaled, "ratio" becomes a percentage, and "count" or nil is a bare number.
--- "whole" is one that is never shortened. Any other unit is written after the number.
---@param value number
---@param unit? string
---@return string
function units.format(value, unit)
  if value ~= value then return "nan" end
  if math.abs(value) == math.huge then return value > 0 and "inf" or "-inf" end
  if unit == "ratio" then return significant(value * 100) .. "%" end
  if unit == "whole" then
    return value % 1 == 0 and math.abs(value) < 2 ^ 64 and units.fixed(value) or significant(value)
  end
  local ladder = units.ladders[unit]
  if ladder then
    local divisor, name = units.multiple(value, ladder)
    return significant(value / divisor) .. " " .. name
  end
  local number = math.abs(value) > LARGEST_EXACT_COUNT and units.brief(value) or significant(value)
  if number == "1" and unit == "cycles" then return "1 cycle" end
  return (unit == nil or unit == "count" or unit == "") and number or number .. " " .. unit
end

--- As `format`, but bytes and times are never rounded: "1.25 MiB", or else "1,281 KiB".
---@param value number
---@param unit? string
---@return string
function units.exact(value, unit)
  if math.abs(value) >= 2 ^ 64 then return units.format(value, unit) end
  local ladder = units.ladders[unit]
  if ladder then
    for rung = #ladder.names, 1, -1 do
      local scaled = value / ladder.factor ^ (rung - 1)
      local digits = units.fixed(scaled, 2):gsub("%.?0*$", "")
      if math.abs(scaled) >= 1 and tonumber((digits:gsub(",", ""))) == scaled then
        return digits .. " " .. ladder.names[rung]
      end
    end
  end
  return value == math.floor(value) and not ladder and unit ~= "ratio" and units.fixed(value)
    or units.format(value, unit)
end

return units
