--- The host's side of hashes: merging the entries of launches.
local ffi = require "ffi"
local layout = require "neutrino.compiler.map_layout"
local read = require "neutrino.script.map_reader"

local hash_reader = {}

--- By kernel and site, and then by each key. A NaN goes last.
---@param map nt.Map
---@return fun(a: table, b: table): boolean
local function order_of(map)
  return function(a, b)
    if a.kernel ~= b.kernel then return a.kernel.number < b.kernel.number end
    if a.site ~= b.site then return a.site.id < b.site.id end
    for _, key in ipairs(map.keys) do
      local left, right = a[key.name], b[key.name]
      if left == left and left ~= right then return right ~= right or left < right end
      if left ~= left and right == right then return false end
    end
    return false
  end
end

--- A row for each key, in order.
---@param map nt.Map
---@param scope nt.Scope
---@param is_raw boolean? Leaves 64-bit fields as cdata, and the rows in any order.
---@return table[]
function hash_reader.entries(map, scope, is_raw)
  local key_bytes, by_place = 0, map.per == "site"
  for _, key in ipairs(map.keys) do
    key_bytes = key_bytes + key.stored_bits / 8
  end
  local rows, records, by_key = {}, {}, {}
  for array, count, launch in read.batches(map, scope) do
    local sites, place = by_place and launch.kernel.code:sites() or {}, by_place and tostring(launch.kernel) or ""
    for index = 0, count - 1 do
      local record = array[index]
      local key = ffi.string(ffi.cast("const char *", array + index) + layout.KEYS_OFFSET, key_bytes)
      if by_place then key = place .. " " .. record.site .. " " .. key end
      if by_key[key] then
        read.merge(map, by_key[key], record)
      else
        local site = sites[record.site]
        by_key[key] = map.record(record)
        records[#rows + 1] = by_key[key]
        rows[#rows + 1] = site and { kernel = launch.kernel, site = site, file = site.file, line = site.line } or {}
      end
    end
  end
  for index, row in ipairs(rows) do
    for name, field in pairs(map.fields_by_name) do
      row[name] = is_raw and records[index][name] or read.to_lua(map, field, records[index][name])
    end
  end
  if not is_raw then table.sort(rows, order_of(map)) end
  return rows
end

return hash_reader
