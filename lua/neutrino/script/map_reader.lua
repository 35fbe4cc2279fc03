--- The host's side of maps. Records stay in the journal, and are read a few megabytes at a time.
local ffi = require "ffi"
local int64 = require "neutrino.compiler.int64"
local layout = require "neutrino.compiler.map_layout"
local list = require "neutrino.sys.list"
local mistake = require "neutrino.sys.mistake"
local progress = require "neutrino.text.progress"

local read = {}

local EXACT = 2 ^ 53
local is_lenient = false

--- By the type of a record.
local array_types = setmetatable({}, {
  __index = function(known, record)
    known[record] = ffi.typeof("$[?]", record)
    return known[record]
  end,
})

---@param scope any
---@return fun(): nt.Launch?
local function launches_of(scope)
  local each = type(scope) == "table" and getmetatable(scope) and getmetatable(scope).probed_launches
  if not each then
    return mistake.raise("a map's scope must be a launch, a kernel or the run, got %s", mistake.show(scope))
  end
  return each(scope)
end

--- LuaJIT keeps its other values in the payloads of negative NaNs, and would take such a float for one of them, or a
--- positive one once it is negated.
---@param map nt.Map
---@param array any
---@param count integer
local function clear_nan_payloads(map, array, count)
  for _, field in pairs(map.fields_by_name) do
    local single = field.stored_bits == 32
    local words = ffi.cast("uint32_t *", ffi.cast("char *", array) + field.offset + (single and 0 or 4))
    local infinity, step = single and 0x7f800000 or 0x7ff00000, map.stride / 4
    if field.type.kind == "f" then
      for at = 0, (count - 1) * step, step do
        if bit.band(words[at], 0x7fffffff) > infinity then words[at] = single and 0x7fc00000 or 0x7ff80000 end
      end
    end
  end
end

--- How a field of a record was written, as one of `layout.MODES`.
---@param record any
---@param position integer
---@return integer
function read.mode(record, position)
  return tonumber(bit.band(bit.rshift(record.neutrino_modes + 0ULL, 2 * (position - 1)), 3)) --[[@as integer]]
end

--- Undoes the encoding with which min and max share one atomic instruction.
---@param record any
---@param fields nt.Field[]
local function decode_extremes(record, fields)
  for position, field in ipairs(fields) do
    local mode = read.mode(record, position)
    if mode == layout.MODES.min or mode == layout.MODES.max then
      local bits = field.stored_bits
      local cell = ffi.cast(bits == 32 and "int32_t *" or "int64_t *", ffi.cast("char *", record) + field.offset)
      local key = mode == layout.MODES.min and bit.bnot(cell[0]) or cell[0]
      local sign = bits == 32 and -2 ^ 31 or int64.box(-2 ^ 63)
      if field.type.kind == "f" and key >= 0 then
        key = bit.bnot(key)
      elseif field.type.kind == "f" or field.type.kind == "s" then
        key = bit.bxor(key, sign)
      end
      cell[0] = key
    end
  end
end

--- Whether `compact` decodes its minima and maxima. Until then, a float's bits are not its own.
---@param map nt.Map
---@return boolean
local function has_modes(map) return map.kind == "array" or map.kind == "hash" end

--- Iterates the stored pieces of a map as (array, count, launch).
---@param map nt.Map
---@param scope nt.Scope
---@return fun(): any, integer, nt.Launch
local function pieces(map, scope)
  local launches, array_type = launches_of(scope), array_types[map.record]
  local launch, parts, next_part, array, capacity = nil, {}, 1, nil, 0
  return function()
    while next_part > #parts do
      launch = launches()
      if not launch then return nil end ---@diagnostic disable-line: missing-return-value
      parts, next_part = launch.process:parts(launch.number, map), 1
    end
    ---@cast launch -?
    local part = parts[next_part]
    next_part = next_part + 1
    progress.step("reading %s of %s, launch %d", map.name, launch.kernel.label, launch.nth)
    if part.count > capacity then
      array, capacity = array_type(part.count), part.count
    end
    ---@cast array -?
    launch.process:read_records(launch, map, part, array)
    for index = 0, map.kind == "counter" and part.count - 1 or -1 do
      if array[index].neutrino_modes ~= 0 then decode_extremes(array + index, map.fields) end
    end
    if not has_modes(map) then clear_nan_payloads(map, array, part.count) end
    return array, part.count, launch
  end
end

--- Closes up the slots that nothing wrote.
---@param map nt.Map
---@param array any
---@param count integer
---@return integer
local function compact(map, array, count)
  local kept = 0
  for index = 0, count - 1 do
    if array[index].site ~= 0 then
      array[kept] = array[index]
      if has_modes(map) and array[kept].neutrino_modes ~= 0 then decode_extremes(array + kept, map.fields) end
      kept = kept + 1
    end
  end
  if has_modes(map) then clear_nan_payloads(map, array, kept) end
  return kept
end

---@param map nt.Map
---@param scope nt.Scope
---@return fun(): any, integer, nt.Launch
function read.batches(map, scope)
  local next_piece = pieces(map, scope)
  if map.kind == "log" and not map.durable then return next_piece end
  return function()
    for array, count, launch in next_piece do
      local kept = compact(map, array, count)
      if kept > 0 then return array, kept, launch end
    end ---@diagnostic disable-line: missing-return
  end
end

---@param map nt.Map
---@param field nt.Field
---@param held any
---@return any
local function to_lua(map, field, held)
  if type(held) == "number" or field.type.kind == "b" then return held end
  if held > EXACT or (field.type.kind == "s" and held < -EXACT) then
    if is_lenient then return held end
    mistake.raise(
      "field '%s' of map '%s' holds %s, which a Lua number would round; declare it as b64",
      field.name,
      map.name,
      tostring(held):match "^-?%d+"
    )
  end
  return tonumber(held)
end
read.to_lua = to_lua

--- Calls `reader`, for which an integer that a Lua number would round is no error, and stays cdata.
---@param reader function
---@param ... any
function read.leniently(reader, ...)
  is_lenient = true
  local ok, problem = pcall(reader, ...)
  is_lenient = false
  if not ok then error(problem, 0) end
end

---@param map nt.Map
---@param scope nt.Scope
---@return fun(): table?
function read.records(map, scope)
  local batches, index, array, count, launch = read.batches(map, scope), 0, nil, 0, nil
  local sites
  return function()
    if index == count then
      array, count, launch = batches()
      if not array then
        count = index
        return nil
      end
      index, sites = 0, launch.kernel.code:sites()
    end
    ---@cast array -?
    local record = array[index]
    local row = { launch = launch, site = sites[record.site], block = record.block, thread = record.thread }
    for _, field in ipairs(map.fields) do
      row[field.name] = to_lua(map, field, record[field.name])
    end
    index = index + 1
    return row
  end
end

---@param map nt.Map
---@param scope nt.Scope
---@return integer
function read.dropped(map, scope)
  local dropped = 0
  for launch in launches_of(scope) do
    dropped = dropped + launch.process:dropped(launch.number, map)
  end
  return dropped
end

--- How many records each kept one stands for. It is 1 unless a sample had to be taken.
---@param map nt.Map
---@param scope nt.Scope
---@return number
function read.thinning(map, scope)
  local kept, thinned = 0, 0
  for launch in launches_of(scope) do
    for _, part in ipairs(launch.process:parts(launch.number, map)) do
      kept = kept + part.count
    end
    thinned = thinned + select(2, launch.process:dropped(launch.number, map))
  end
  return 1 + thinned / math.max(kept, 1)
end

--- Takes a later record into an earlier one, each field in the way that it was written.
---@param map nt.Map
---@param held any
---@param record any
function read.merge(map, held, record)
  if held.neutrino_modes == 0 and record.neutrino_modes == 0 then
    for _, field in ipairs(map.fields) do
      held[field.name] = held[field.name] + record[field.name]
    end
    return
  end
  local MODES = layout.MODES
  for position, field in ipairs(map.fields) do
    local mode, earlier, old, new =
      read.mode(record, position), read.mode(held, position), held[field.name], record[field.name]
    if mode == MODES.add then
      new = earlier == MODES.add and old + new or old
    elseif earlier == mode and mode ~= MODES.save then
      local is_better = mode == MODES.min and new < old or mode == MODES.max and new > old
      if not is_better and old == old then new = old end
    end
    held[field.name] = new
  end
  held.neutrino_modes = bit.bor(held.neutrino_modes, record.neutrino_modes)
end

--- Sums stay in 64 bits until the end.
---@param map nt.Map
---@param sum any
---@param record any
local function accumulate(map, sum, record)
  if record.neutrino_overflowed ~= 0 then
    mistake.raise("one thread added nearly 2^32 to a u32 field of counter '%s'; it needs to be u64", map.name)
  end
  read.merge(map, sum, record)
end

---@param map nt.Map
---@param sum any
---@param row table
---@return table
local function finished(map, sum, row)
  for _, field in ipairs(map.fields) do
    row[field.name] = to_lua(map, field, sum[field.name])
  end
  return row
end

---@param map nt.Map
---@param scope nt.Scope
---@return table<string, number>
function read.total(map, scope)
  local sum = map.record()
  for array, count in pieces(map, scope) do
    for index = 0, count - 1 do
      accumulate(map, sum, array[index])
    end
  end
  return finished(map, sum, {})
end

--- Each gives a group's key, and the row that names it.
---@type table<string, fun(launch: nt.Launch, site: nt.Site): any, table>
local GROUPS = {
  kernel = function(launch) return launch.kernel, { kernel = launch.kernel } end,
  process = function(launch) return launch.process, { host = launch.host, pid = launch.pid, rank = launch.rank } end,
  site = function(launch, site)
    return tostring(launch.kernel) .. site.id,
      { kernel = launch.kernel, site = site, file = site.file, line = site.line }
  end,
  line = function(_, site) return (site.line or "") .. ":" .. (site.file or ""), { file = site.file, line = site.line } end,
}

---@param map nt.Map
---@param record any
---@return boolean
local function is_zero(map, record)
  if record.neutrino_modes ~= 0 then return false end
  for _, field in ipairs(map.fields) do
    if record[field.name] ~= 0 then return false end
  end
  return true
end

--- Like `batches`, for a counter: a launch's sums, or those of each of its sites that has any, with `site` as an id.
---@param map nt.Map
---@param scope nt.Scope
---@return fun(): any, integer, nt.Launch
function read.counter_batches(map, scope)
  local launches = launches_of(scope)
  return function()
    local launch, rows, count = launches(), {}, 0
    if not launch then return nil end ---@diagnostic disable-line: missing-return-value
    for array, length in pieces(map, launch) do
      for index = 0, length - 1 do
        if map.per ~= "site" or not is_zero(map, array[index]) then
          local row = { site = index + 1 }
          for _, field in ipairs(map.fields) do
            row[field.name] = array[index].neutrino_overflowed == 0 and array[index][field.name] or 0 / 0
          end
          rows[count] = row
          count = count + 1
        end
      end
    end
    return rows, count, launch
  end
end

---@param map nt.Map
---@param scope nt.Scope
---@param by string
---@return table[]|fun(): table
function read.totals(map, scope, by)
  mistake.need_one_of(by, "kernel line site process", "what totals are grouped by")
  local by_place = by == "site" or by == "line"
  if by_place and map.per ~= "site" then
    mistake.raise('totals by %s need a counter declared with { per = "site" }', by)
  end
  local rows, sums, by_key = {}, {}, {}
  for array, count, launch in pieces(map, scope) do
    local sites = by_place and launch.kernel.code:sites() or {}
    for index = 0, count - 1 do
      if not by_place or not is_zero(map, array[index]) then
        local key, row = GROUPS[by](launch, sites[index + 1])
        if not by_key[key] then
          by_key[key] = map.record()
          table.insert(rows, row)
          table.insert(sums, by_key[key])
        end
        accumulate(map, by_key[key], array[index])
      end
    end
  end
  for index, row in ipairs(rows) do
    finished(map, sums[index], row)
  end
  return list.of(rows)
end

return read
