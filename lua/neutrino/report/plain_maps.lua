--- The report of a script that has no report callback: its maps, kernel by kernel.
local json = require "neutrino.sys.json"
local read = require "neutrino.script.map_reader"
local scripts = require "neutrino.script.scripts"
local sums = require "neutrino.script.sums"
local text = require "neutrino.text"
local units = require "neutrino.text.units"

local ROWS_IN_SUMMARY, RECORDS_IN_TABLE, HISTOGRAMS_SHOWN, BUCKETS_SHOWN, BAR_WIDTH = 1000, 100000, 12, 40, 40

---@param address any
---@return string
local function hexadecimal(address) return "0x" .. bit.tohex(address + 0ULL, 16):gsub("^0+(.)", "%1") end

---@param held any
---@return any
local function plain(held)
  if type(held) == "cdata" then return hexadecimal(held) end
  return held
end

--- Adds a table to the reports, and its first rows to the summary.
---@param run nt.Run
---@param kernel nt.Kernel
---@param name string
---@param columns nt.Column[]
---@param rows table[]
---@param is_shown boolean
local function add_table(run, kernel, name, columns, rows, is_shown)
  local titles, kept = {}, {}
  for position, column in ipairs(columns) do
    titles[position] = column.title
    if type(rows[1][column.key]) == "number" then column.unit = "whole" end
  end
  run:table(name, rows, { kernel = kernel, columns = columns, show = is_shown })
  for index = 1, math.min(#rows, ROWS_IN_SUMMARY) do
    kept[index] = {}
    for position, column in ipairs(columns) do
      local held = plain(rows[index][column.key])
      kept[index][position] = held == nil and json.null or held
    end
  end
  local described = { script = scripts.current.name, name = name, columns = titles, count = #rows, rows = kept }
  table.insert(kernel.maps, json.object(described, "script name columns count rows"))
end

---@param site nt.Site
---@return string
local function where(site) return (select(2, sums.place_of(site))) end

---@param row nt.AggregateRow
---@return string
local function interval_of(row)
  local from, to = assert(row.from), assert(row.to)
  if from ~= from then return "NaN" end
  if from == to then return units.format(from) end
  if to < from then return ("(%s, %s]"):format(units.format(to), units.format(from)) end
  return ("[%s, %s)"):format(units.format(from), units.format(to))
end

--- One histogram, as lines of an indented block of code.
---@param title string
---@param buckets nt.AggregateRow[]
---@param lines string[]
local function draw_histogram(title, buckets, lines)
  local most, labels, label_width = 0, {}, 0
  for index = 1, math.min(#buckets, BUCKETS_SHOWN) do
    labels[index] = interval_of(buckets[index])
    most, label_width = math.max(most, buckets[index].count), math.max(label_width, #labels[index])
  end
  local count_width = #units.format(most)
  table.insert(lines, "    " .. text.clean(title))
  for index, label in ipairs(labels) do
    local count = buckets[index].count --[[@as integer]]
    local bar, figure = ("█"):rep(math.ceil(BAR_WIDTH * count / most)), units.format(count)
    table.insert(
      lines,
      ("      %s%s  %s%s %s"):format(
        label,
        (" "):rep(label_width - #label),
        (" "):rep(count_width - #figure),
        figure,
        bar
      )
    )
  end
  if #buckets > #labels then table.insert(lines, ("      ... and %d more in run.sqlite"):format(#buckets - #labels)) end
  table.insert(lines, "")
end

--- A histogram for each line, or each key.
---@param run nt.Run
---@param kernel nt.Kernel
---@param aggregate nt.Aggregate
---@param rows nt.AggregateRow[]
local function draw_histograms(run, kernel, aggregate, rows)
  local titles, groups, lines = {}, {}, {}
  for _, row in ipairs(rows) do
    local parts = { row.where }
    for index, title in ipairs(aggregate.key_titles) do
      table.insert(parts, ("%s = %s"):format(title, tostring(plain(row[index]))))
    end
    local title = ("%s: %s%s%s"):format(
      kernel.label,
      aggregate.name,
      #parts > 0 and " at " or "",
      table.concat(parts, ", ")
    )
    if not groups[title] then table.insert(titles, title) end
    groups[title] = groups[title] or {}
    table.insert(groups[title], row)
  end
  for index = 1, math.min(#titles, HISTOGRAMS_SHOWN) do
    draw_histogram(titles[index], groups[titles[index]], lines)
  end
  if #titles > HISTOGRAMS_SHOWN then
    table.insert(lines, ("    ... and %d more in run.sqlite"):format(#titles - HISTOGRAMS_SHOWN))
  end
  run:markdown(table.concat(lines, "\n"), { kernel = kernel })
end

--- The buckets of a histogram per site, added up for each line.
---@param rows nt.AggregateRow[]
---@return nt.AggregateRow[]
local function buckets_by_line(rows)
  local merged, by_key, order = {}, {}, {}
  for index, row in ipairs(rows) do
    row.where = where(row.site)
    local key = ("%s %a"):format(row.where, row.from)
    if by_key[key] then
      by_key[key].count = by_key[key].count + row.count
    else
      by_key[key], merged[#merged + 1], order[row.where] = row, row, order[row.where] or index
    end
  end
  table.sort(merged, function(a, b)
    if a.where ~= b.where then return order[a.where] < order[b.where] end
    return a.from < b.from or a.from == a.from and b.from ~= b.from
  end)
  return merged
end

--- The largest values first, or for `min` the least.
---@param rows nt.AggregateRow[]
---@param method string
local function rank(rows, method)
  local order, sizes = {}, {}
  for index, row in ipairs(rows) do
    local size = (tonumber(row.value) or 0) * (method == "min" and -1 or 1)
    order[row], sizes[row] = index, size == size and size or math.huge
  end
  table.sort(rows, function(a, b) return sizes[a] > sizes[b] or sizes[a] == sizes[b] and order[a] < order[b] end)
end

---@param run nt.Run
---@param kernel nt.Kernel
---@param aggregate nt.Aggregate
local function show_aggregate(run, kernel, aggregate)
  local rows, is_histogram, columns = aggregate:rows(kernel), aggregate.method == "hist", {}
  ---@cast rows nt.AggregateRow[]
  if #rows == 0 then return end
  if rows[1].site then
    columns[1] = { key = "where", title = "line" }
    if is_histogram and #aggregate.key_titles == 0 then rows = buckets_by_line(rows) end
  end
  for index, title in ipairs(aggregate.key_titles) do
    table.insert(columns, { key = index, title = title })
  end
  for _, row in ipairs(rows) do
    row.where = row.site and where(row.site)
    for index, title in ipairs(aggregate.key_titles) do
      if title == "op.addr" and row[index] then row[index] = hexadecimal(row[index]) end
    end
  end
  for _, key in ipairs(is_histogram and { "from", "to", "count" } or { "value" }) do
    table.insert(columns, { key = key, title = key == "value" and aggregate.method or key })
  end
  if is_histogram then
    draw_histograms(run, kernel, aggregate, rows)
  else
    rank(rows, aggregate.method)
  end
  add_table(run, kernel, aggregate.name, columns, rows, not is_histogram)
end

--- A map's rows for one kernel. A log's are cut short, since it may have billions.
---@param run nt.Run
---@param kernel nt.Kernel
---@param map any
---@return table[] rows, string[] leading The keys that come before the map's own.
local function rows_of(run, kernel, map)
  if map.kind == "hash" then return map:entries(kernel), { map.per == "site" and "where" or nil } end
  if map.kind == "counter" and map.per == "site" then return map:totals(kernel, "line"), { "where" } end
  if map.kind == "counter" then return { map:total(kernel) }, {} end
  local rows = {}
  for record in map:records(kernel) do
    if #rows == RECORDS_IN_TABLE then
      local message = "The table has the first %s records. `neutrino export RUN --format csv` gives all."
      run:markdown(message:format(units.format(#rows)), { kernel = kernel })
      break
    end
    record.launch = record.launch.nth
    table.insert(rows, record)
  end
  return rows, { "launch", "where", "block", "thread" }
end

---@param run nt.Run
---@param kernel nt.Kernel
---@param map nt.Map
local function show_map(run, kernel, map)
  local rows, keys = rows_of(run, kernel, map)
  local columns = {}
  for index, key in ipairs(keys) do
    columns[index] = { key = key == "where" and "@where" or key, title = key == "where" and "line" or key }
  end
  for _, fields in ipairs { map.keys, map.fields } do
    for _, field in ipairs(fields) do
      table.insert(columns, { key = field.name, title = field.name })
      for _, row in ipairs(field.is_address and rows or {}) do
        row[field.name] = hexadecimal(row[field.name])
      end
    end
  end
  for _, row in ipairs(keys[1] and rows or {}) do
    row["@where"] = row.site and where(row.site) or row.file and where(row) or "unknown"
  end
  if #rows > 0 then add_table(run, kernel, map.name, columns, rows, true) end
end

---@param run nt.Run
local function report(run)
  local script, hidden = assert(scripts.current), {}
  for _, aggregate in ipairs(script.aggregates) do
    hidden[aggregate.hash], hidden[aggregate.texts] = aggregate, true
  end
  for kernel in run:probed_kernels() do
    for _, map in ipairs(script.maps) do
      if type(hidden[map]) == "table" then
        show_aggregate(run, kernel, hidden[map])
      elseif not hidden[map] and map.kind ~= "shadow" then
        read.leniently(show_map, run, kernel, map)
      end
    end
  end
end

--- Gives that callback to the scripts that have none, unless another script uses them and so reads their maps.
return function()
  local is_used = {}
  for _, script in ipairs(scripts.loaded) do
    for _, path in pairs(script.source.uses) do
      is_used[path] = true
    end
  end
  for _, script in ipairs(scripts.loaded) do
    if not script.callbacks.report and not is_used[script.source.path] then script.callbacks.report = { report } end
  end
end
