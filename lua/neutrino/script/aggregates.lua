--- Declares and reads histograms, and what one-liners count. compiler/aggregates.lua has the device's side.
local device = require "neutrino.compiler.aggregates"
local ffi = require "ffi"
local hash_reader = require "neutrino.script.hash_reader"
local list = require "neutrino.sys.list"
local maps = require "neutrino.script.maps"
local mistake = require "neutrino.sys.mistake"
local scripts = require "neutrino.script.scripts"

local aggregates = {}

---@class nt.Aggregate
---@field name string
---@field method "count"|"sum"|"min"|"max"|"hist"
---@field key_titles string[]
---@field step number|false Of a linear histogram.
---@field hash nt.Map
---@field texts nt.Map|false Shared by a script's aggregates.
---@field add fun(self: nt.Aggregate, ...: any) On the device.
---@field rows fun(self: nt.Aggregate, scope: nt.Scope): nt.AggregateRow[]|fun(): nt.AggregateRow

--- Its keys are at 1, 2 and so on. Per site, it also has `kernel`, `site`, `file` and `line`.
---@class nt.AggregateRow
---@field value number? Unless it is a histogram's.
---@field from number? A bucket's end that is nearer to 0 on a logarithmic scale, and its lower end on a linear one.
---@field to number? Its other end, which it does not include.
---@field count integer?
---@field [any] any

local MOST_KEYS, HISTOGRAM_KEYS, MOST_TEXTS = 8, 2 ^ 16, 2 ^ 14

local cell = ffi.new "union { double real; int64_t whole; }" --[[@as table]]

--- A number, unless that would round it.
---@param whole any
---@return any
local function exact(whole)
  local number = tonumber(ffi.cast("int64_t", whole))
  return math.abs(number or 0) < 2 ^ 53 and number or whole
end

---@param aggregate nt.Aggregate
---@param scope nt.Scope
---@return table<string, string> By the id, as `tostring` gives it.
local function texts_of(aggregate, scope)
  local texts, words = {}, ffi.new("uint64_t[?]", device.TEXT_WORDS + 1)
  for _, entry in ipairs(aggregate.texts and hash_reader.entries(aggregate.texts, scope) or {}) do
    for index = 1, device.TEXT_WORDS do
      words[index - 1] = entry["word" .. index]
    end
    texts[tostring(entry.id)] = ffi.string(ffi.cast("const char *", words))
  end
  return texts
end

---@param bits any
---@param kind integer
---@param texts table<string, string>
---@return any
local function decode(bits, kind, texts)
  if kind == device.KINDS.integer then return exact(bits) end
  if kind == device.KINDS.boolean then return bits ~= 0 end
  if kind == device.KINDS.text then return texts[tostring(bits)] end
  if kind ~= device.KINDS.float then return nil end
  cell.whole = bits
  -- LuaJIT keeps its other values in the payloads of NaNs.
  return bit.band(bits, 0x7fffffffffffffffULL) > 0x7ff0000000000000ULL and 0 / 0 or cell.real
end

---@param bucket number
---@param step number|false
---@return number from, number to
local function ends_of(bucket, step)
  if bucket == device.NAN_BUCKET then return 0 / 0, 0 / 0 end
  if step then return bucket * step, (bucket + 1) * step end
  local exponent, sign = bucket % 2048, bucket >= 2048 and -1 or 1
  if exponent == 0 then return 0, 0 end
  return sign * 2 ^ (exponent - 1023), sign * 2 ^ (exponent - 1022)
end

local RANKS = { number = 1, cdata = 2, boolean = 3, string = 4, ["nil"] = 5 }

--- Below 0 if `a` comes first, and 0 if neither does. A NaN follows other numbers.
---@param a any
---@param b any
---@return integer
local function compare(a, b)
  if type(a) ~= type(b) then return RANKS[type(a)] - RANKS[type(b)] end
  if a ~= a or b ~= b then return (a ~= a and 1 or 0) - (b ~= b and 1 or 0) end
  if a == b then return 0 end
  if type(a) == "boolean" then return a and 1 or -1 end
  return a < b and -1 or 1
end

---@param aggregate nt.Aggregate
---@return fun(a: table, b: table): boolean
local function order_of(aggregate)
  return function(a, b)
    if a.kernel ~= b.kernel then return a.kernel.number < b.kernel.number end
    if a.site ~= b.site then return a.site.id < b.site.id end
    for index = 1, #aggregate.key_titles do
      local order = compare(a[index], b[index])
      if order ~= 0 then return order < 0 end
    end
    return compare(a.from, b.from) < 0
  end
end

local COMBINE = { min = math.min, max = math.max }

--- A row for each key, or each of its buckets, in order. A key's integers and floats are stored apart, and meet here.
---@param aggregate nt.Aggregate
---@param scope nt.Scope
---@return nt.AggregateRow[]|fun(): nt.AggregateRow
local function rows_of(aggregate, scope)
  local rows, by_key, texts = {}, {}, texts_of(aggregate, scope)
  local field = aggregate.method == "hist" and "count" or "value"
  for _, entry in ipairs(hash_reader.entries(aggregate.hash, scope, true)) do
    local row, kinds =
      { kernel = entry.kernel, site = entry.site, file = entry.file, line = entry.line }, entry.kinds or 0
    local name = { tostring(entry.site or "") }
    if entry.bucket then
      row.from, row.to = ends_of(tonumber(entry.bucket) --[[@as number]], aggregate.step)
      name[2] = ("%a"):format(row.from)
    end
    for index = 1, #aggregate.key_titles do
      row[index] = decode(entry["key" .. index], bit.band(bit.rshift(kinds, device.KIND_BITS * index), 7), texts)
      name[#name + 1] = type(row[index]) == "number" and ("%a"):format(row[index])
        or ("%q"):format(tostring(row[index]))
    end
    row[field] = bit.band(kinds, 7) == device.KINDS.float and entry.real or exact(entry.whole)
    local key = table.concat(name, " ")
    local earlier = by_key[key]
    if earlier then
      local old, new, combine = tonumber(earlier[field]) or 0, tonumber(row[field]) or 0, COMBINE[aggregate.method]
      if combine and (old ~= old or new ~= new) then combine = function() return old == old and old or new end end
      earlier[field] = combine and combine(old, new) or old + new
    else
      by_key[key], rows[#rows + 1] = row, row
    end
  end
  table.sort(rows, order_of(aggregate))
  return list.of(rows)
end

local Aggregate = maps.class("aggregate", { add = device.add }, { rows = rows_of })

---@param script nt.Script
---@return nt.Map
local function texts_for(script)
  for _, other in ipairs(script.aggregates) do
    local texts = other.texts
    if texts then return texts end
  end
  local fields = {}
  for index = 1, device.TEXT_WORDS do
    fields[index] = ("word%d:b64"):format(index)
  end
  return maps.hash("the texts of keys", { "id:b64" }, fields, { capacity = MOST_TEXTS })
end

---@param name any
---@param method any
---@param options any
---@return nt.Aggregate
function aggregates.declare(name, method, options)
  local script = scripts.declaring "nt.aggregate"
  mistake.need_one_of(method, "count sum min max hist", "an aggregate's method")
  options = mistake.options(options, "keys per step capacity", "nt.aggregate")
  local titles, step = options.keys or {}, options.step
  mistake.need(titles, "table", "the titles of an aggregate's keys")
  if #titles > MOST_KEYS then mistake.raise("%s may have at most %d keys", method, MOST_KEYS) end
  if step ~= nil and not (method == "hist" and type(step) == "number" and step > 0 and step < math.huge) then
    mistake.raise("a step must be the width of a histogram's buckets, above 0, got %s", mistake.show(step))
  end
  local aggregate = { name = name, method = method, step = step or false, key_titles = {} }
  local only_counts = method == "count" or method == "hist"
  local keys, fields =
    { method == "hist" and "bucket:s64" or nil }, { "whole:s64", not only_counts and "real:f64" or nil }
  for index, title in ipairs(titles) do
    mistake.need(title, "string", "the title of a key")
    aggregate.key_titles[index], keys[#keys + 1] = title, ("key%d:b64"):format(index)
  end
  if #titles > 0 or not only_counts then keys[#keys + 1] = "kinds:u32" end
  local capacity = options.capacity or #titles == 0 and HISTOGRAM_KEYS or nil
  aggregate.hash = maps.hash(name, keys, fields, { per = options.per, capacity = capacity })
  aggregate.hash.has_integer_buckets = method == "hist" and #titles == 0 and not step or nil
  aggregate.texts = #titles > 0 and texts_for(script)
  table.insert(script.aggregates, aggregate)
  return setmetatable(aggregate, Aggregate)
end

return aggregates
