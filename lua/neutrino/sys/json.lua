--- JSON through dkjson, with keys in a steady order and numbers that survive the trip.
local dkjson = require "dkjson"
local utf8 = require "neutrino.sys.utf8"

local json = {}

json.null = dkjson.null

local Number = { __tojson = function(number) return number.text end }

--- Marks a table as an object even when empty. Its keys are written in `order`, and the rest sorted.
---@generic T: table
---@param fields T
---@param order string? Keys, separated by spaces.
---@return T
function json.object(fields, order) return setmetatable(fields, { __jsontype = "object", order = order }) end

---@param number number
---@return any
local function exact(number)
  if number ~= number or math.abs(number) == math.huge then return json.null end
  local whole = number == math.floor(number) and math.abs(number) < 2 ^ 63
  local short = (whole and "%.0f" or "%.15g"):format(number)
  return setmetatable({ text = tonumber(short) == number and short or ("%.17g"):format(number) }, Number)
end

--- JSON holds only Unicode, so a byte that is not part of a character becomes U+FFFD.
---@param text string
---@return string
function json.unicode(text)
  if not text:find "[\128-\255]" or utf8.is_valid(text) then return text end
  local pieces = {}
  for character, code in utf8.characters(text) do
    table.insert(pieces, code and character or "\u{FFFD}")
  end
  return table.concat(pieces)
end

---@param value any
---@param clean fun(text: string): string
---@return any
local function prepare(value, clean)
  if type(value) == "number" then return exact(value) end
  if type(value) == "string" then return clean(value) end
  if type(value) ~= "table" or value == json.null then return value end
  local marked = getmetatable(value) or {}
  local copy, order, rest = {}, {}, {}
  for key, held in pairs(value) do
    copy[type(key) == "string" and clean(key) or key] = prepare(held, clean)
  end
  for key in (marked.order or ""):gmatch "%S+" do
    table.insert(order, key)
    order[key] = true
  end
  for key in pairs(copy) do
    if type(key) == "string" and not order[key] then rest[#rest + 1] = key end
  end
  if #rest + #order == 0 and marked.__jsontype ~= "object" then return copy end
  table.sort(rest)
  for _, key in ipairs(rest) do
    order[#order + 1] = key
  end
  return setmetatable(copy, { __jsontype = "object", __jsonorder = order })
end

---@param value any
---@param keep_bytes boolean? For files that only Neutrino reads, whose paths and sources need not be Unicode.
---@return string
function json.encode(value, keep_bytes)
  return dkjson.encode(prepare(value, keep_bytes and tostring or json.unicode), { indent = true }) .. "\n"
end

--- Nulls become nil.
---@param text string
---@param name string For the error.
---@return any
function json.decode(text, name)
  local ended, value, stop, problem = pcall(dkjson.decode, text)
  if not ended then problem = "it is nested too deeply" end
  local extra = not problem and text:find("[^%s%z]", stop)
  if extra then
    problem = ("more follows its end, on line %d"):format(select(2, text:sub(1, extra):gsub("\n", "")) + 1)
  end
  if problem or value == nil then error(("%s is not JSON: %s"):format(name, problem or "it holds only null"), 0) end
  return value
end

return json
