--- What scripts add to a report: tables, plots, text, findings and annotated source.
local Rows = require "neutrino.run.rows"
local fs = require "neutrino.sys.fs"
local list = require "neutrino.sys.list"
local mistake = require "neutrino.sys.mistake"
local progress = require "neutrino.text.progress"
local read = require "neutrino.script.map_reader"
local scripts = require "neutrino.script.scripts"

local sections = {}

---@class nt.Column
---@field key string|integer
---@field name string? Its key in the script's rows.
---@field title string?
---@field unit string?

---@class nt.Section
---@field kind "table"|"plot"|"markdown"|"finding"|"source"
---@field script string The name of the one that added it.
---@field indirect boolean Whether `nt.use` loaded that.
---@field kernel string? The label of the kernel that it is about.
---@field title string?
---@field coverage string? Words for what it lacks, if it was made of only some of the data.
---@field columns nt.Column[]?
---@field rows nt.Rows?
---@field shown boolean? False for a table that is only data.
---@field limit integer? How many rows the terminal shows.
---@field files string[]? From the run's folder.
---@field figure any
---@field text string?
---@field file string? Of a finding, as is `line`.
---@field line integer?
---@field cure [nt.Kernel, table|function]? Of a finding that can be ranked: its kernel, and what its cure removes.
---@field saves number? The share of the run's time, once it is ranked.
---@field metrics string[]? Those that annotate the source; by default all that have lines.

local LEAST_SAVING = 0.02
local SHOWN_ROWS, LONGEST_FILE_NAME, PREVIEWED_PLOTS = 20, 120, 4

--- The title for a reader.
---@param section nt.Section
---@return string
function sections.heading(section) return section.title .. (section.coverage and ", " .. section.coverage or "") end

--- Kernels, sites and launches show as their names, and 64-bit values that a number would round, in hexadecimal.
---@param held any
---@return string|number|nil
local function cell(held)
  local kind = type(held)
  if kind == "number" or kind == "string" or held == nil then return held end
  local number = kind == "cdata" and tonumber(held)
  if number then return math.abs(number) < 2 ^ 53 and number or "0x" .. bit.tohex(held, 16) end
  if kind ~= "table" then return tostring(held) end
  if rawget(held, "symbol") then return held.label end
  if rawget(held, "kernel") then return ("%s, launch %d"):format(held.kernel.label, held.nth) end
  if rawget(held, "ptx_line") then return ("%s at PTX line %d"):format(held.opcode or held.kind, held.ptx_line) end
  return table.concat(held, " x ")
end

--- Every key of the rows: names before numbers, and each group sorted.
---@param rows table[]
---@return (string|integer)[]
local function keys_of(rows)
  local keys, numeric = {}, {}
  for _, row in ipairs(rows) do
    for key, held in pairs(row) do
      if numeric[key] == nil then
        keys[#keys + 1] = key
        numeric[key] = type(held) == "number" and key ~= "line"
      end
    end
  end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then return type(a) == "number" end
    if type(a) == "string" and numeric[a] ~= numeric[b] then return numeric[b] end
    return a < b
  end)
  return keys
end

---@param script nt.Script
---@return boolean
local function is_used_by_another(script)
  if script.is_named then return false end
  for _, other in ipairs(scripts.loaded) do
    for _, path in pairs(other.source.uses or {}) do
      if path == script.source.path then return true end
    end
  end
  return false
end

---@param kind string
---@param kernel any
---@param what string
---@return nt.Section
local function new_section(kind, kernel, what)
  if kernel ~= nil and not (type(kernel) == "table" and rawget(kernel, "symbol")) then
    mistake.raise("the kernel of %s must be one of run:kernels(), got %s", what, mistake.show(kernel))
  end
  local script = assert(scripts.current)
  return { kind = kind, script = script.name, indirect = is_used_by_another(script), kernel = kernel and kernel.label }
end

--- Scripts make the same table for each of thousands of kernels.
---@type table<string, nt.Column[]>
local known_columns = {}

---@param columns nt.Column[]
---@return nt.Column[]
local function shared(columns)
  local parts = {}
  for index, column in ipairs(columns) do
    parts[index] = ("%q%q%s"):format(column.name, column.title, column.unit and ("%q"):format(column.unit) or "-")
  end
  local key = table.concat(parts)
  known_columns[key] = known_columns[key] or columns
  return known_columns[key]
end

--- Columns from text such as "where as Line, share:ratio".
---@param text string
---@return nt.Column[]
local function parse_columns(text)
  local columns = {}
  for column in (text .. ","):gmatch "%s*(.-)%s*," do
    local spelling, title = column:match "^(%S+)%s+as%s+(.+)$"
    local key, unit = (spelling or column):match "^([%w_]+):(%S+)$"
    key = key or (spelling or column):match "^[%w_]+$"
    if not key then mistake.raise('a column must be written "KEY[:UNIT] [as TITLE]", got %s', mistake.show(column)) end
    table.insert(columns, { key = key, unit = unit, title = title or key:gsub("^%l", string.upper):gsub("_", " ") })
  end
  return columns
end

---@param title any
---@param rows any
---@param options any
---@return nt.Section
function sections.table(title, rows, options)
  mistake.need(title, "string", "a table's title")
  if type(rows) ~= "function" then mistake.need(rows, "table", "a table's rows") end
  options = mistake.options(options, "columns limit kernel show", "run:table")
  mistake.need(options.limit or SHOWN_ROWS, "number", "a table's limit")
  local listed = type(options.columns) == "string" and parse_columns(options.columns) or options.columns
  mistake.need(listed or {}, "table", "a table's columns")
  mistake.need(options.show or false, "boolean", "a table's show")
  local section = new_section("table", options.kernel, "a table")
  section.title = title
  section.limit = options.limit or SHOWN_ROWS
  section.shown = options.show ~= false
  if not listed then rows = list.collect(rows) end
  if type(rows) == "table" then
    for _, row in ipairs(rows) do
      mistake.need(row, "table", "each row of a table")
    end
  end

  local columns, keys, cells = {}, {}, {}
  for index, given in ipairs(listed or keys_of(rows)) do
    local column = type(given) == "table" and mistake.options(given, "key title unit", "a column") or { key = given }
    if column.unit ~= nil then mistake.need(column.unit, "string", "a column's unit") end
    keys[index] = column.key or index
    local heading = tostring(column.title or keys[index])
    local name = type(column.key) == "string" and column.key or heading
    columns[index] = { key = index, name = name, title = heading, unit = column.unit }
  end
  section.columns, section.rows = shared(columns), Rows.new()
  local function add(row)
    mistake.need(row, "table", "each row of a table")
    for index = 1, #keys do
      cells[index] = cell(row[keys[index]])
    end
    section.rows:add(cells, #keys)
  end
  if type(rows) == "function" then
    for row in rows do
      add(row)
    end
  else
    for _, row in ipairs(rows) do
      add(row)
    end
  end
  section.rows:finish()
  return section
end

--- SCRIPT-TITLE, in characters that need no quoting, with a number if that is taken.
---@param run nt.Run
---@param title string
---@return string
local function file_name(run, title)
  local stem = (scripts.current.name .. "-" .. title)
    :gsub("[^%w_.-]+", "_")
    :gsub("^[.-]", "_")
    :gsub("_+$", "")
    :sub(1, LONGEST_FILE_NAME)
  local name, copies = stem, 1
  while run.plot_names[name:lower()] do
    copies = copies + 1
    name = stem .. "-" .. copies
  end
  run.plot_names[name:lower()] = true
  return name
end

---@param scope nt.Kernel|nt.Run
---@return integer
local function dropped_by_script(scope)
  local dropped = 0
  for _, kernel in ipairs(scope.rows or { scope }) do
    for _, map in ipairs(kernel.dropped > 0 and scripts.current.maps or {}) do
      dropped = dropped + read.dropped(map, kernel)
    end
  end
  return dropped
end

---@param run nt.Run
---@param title any
---@param data any
---@param options any
---@return nt.Section
function sections.plot(run, title, data, options)
  local section, drawing = new_section("plot", type(options) == "table" and options.kernel or nil, "a plot"), options
  if type(options) == "table" then
    drawing = {}
    for name, value in pairs(options) do
      drawing[name] = value
    end
    drawing.kernel, drawing.dropped = nil, options.dropped or dropped_by_script(options.kernel or run)
  end
  local built, figure = pcall(require("neutrino.plot").build, title, data, drawing)
  if not built then mistake.raise("%s", (tostring(figure):gsub("^.-%.lua:%d+: ", ""))) end
  progress.step("drawing %s", title)
  local stem = "plots/" .. file_name(run, title)
  fs.make_folder(run.folder .. "/plots")
  figure:save(run.folder .. "/" .. stem)
  local earlier = 0
  for _ in pairs(run.plot_names) do
    earlier = earlier + 1
    if earlier > PREVIEWED_PLOTS then break end
  end
  section.title, section.files = title, { stem .. ".png", stem .. ".svg" }
  section.figure = earlier <= PREVIEWED_PLOTS and figure or nil
  return section
end

---@param text any
---@param options any
---@return nt.Section
function sections.markdown(text, options)
  mistake.need(text, "string", "run:markdown's text")
  local section = new_section("markdown", mistake.options(options, "kernel", "run:markdown").kernel, "run:markdown")
  section.text = text
  return section
end

---@param run nt.Run
---@param message any
---@param options any
---@return nt.Section
function sections.finding(run, message, options)
  mistake.need(message, "string", "a finding")
  options = mistake.options(options, "kernel site file line removes", "run:finding")
  if options.removes ~= nil then
    mistake.need_one_of(type(options.removes), "table function", "what a finding removes")
  end
  local section, place = new_section("finding", options.kernel, "a finding"), options
  if options.site ~= nil then
    place = type(options.site) == "table" and options.site
      or options.kernel and options.kernel.code:sites()[options.site]
      or mistake.raise("a finding's site must be one of kernel:sites(), got %s", mistake.show(options.site))
  end
  if place.file ~= nil then mistake.need(place.file, "string", "a finding's file") end
  if place.line ~= nil then mistake.need(place.line, "number", "a finding's line") end
  section.text, section.cure = message, options.removes and options.kernel and { options.kernel, options.removes }
  section.file = place.file and run:relative(place.file)
  section.line = place.file and place.line
  if place.ptx_line and not section.line then section.text = cell(place) .. ": " .. message end
  return section
end

--- Gives each finding that says what its cure removes the share of `all_ns` that this saves, and drops the slight.
---@param all nt.Section[]
---@param all_ns any
---@param saving any
---@return nt.Section[]
function sections.rank_findings(all, all_ns, saving)
  mistake.need(all_ns, "number", "the time of run:rank_findings")
  mistake.need(saving, "function", "the saving of run:rank_findings")
  local kept, ranked, order = {}, {}, {}
  for index, section in ipairs(all) do
    local ns = section.cure and saving(unpack(section.cure))
    if ns then mistake.need(ns, "number", "what a finding saves") end
    if not ns then
      table.insert(kept, section)
    elseif ns >= LEAST_SAVING * all_ns and ns > 0 then
      section.saves, section.cure, order[section] = math.min(ns / all_ns, 1), nil, index
      table.insert(ranked, section)
    end
  end
  table.sort(ranked, function(a, b) return a.saves > b.saves or a.saves == b.saves and order[a] < order[b] end)
  return table.move(ranked, 1, #ranked, #kept + 1, kept)
end

---@param kernel any
---@param text any
---@param ns any
function sections.verdict(kernel, text, ns)
  new_section("markdown", kernel or false, "run:verdict")
  mistake.need(text, "string", "a verdict")
  mistake.need(ns or 0, "number", "the time of a verdict")
  kernel.verdict, kernel.verdict_ns = text, ns and math.floor(ns + 0.5)
end

--- The lines are looked up when the report is written, so their metrics may be set later, and by any script.
---@param kernel any
---@param options any
---@return nt.Section
function sections.source(kernel, options)
  local section = new_section("source", kernel or false, "run:source")
  section.metrics = mistake.options(options, "metrics", "run:source").metrics
  mistake.need(section.metrics or {}, "table", "the metrics of run:source")
  for _, name in ipairs(section.metrics or {}) do
    mistake.need(name, "string", "each metric of run:source")
  end
  return section
end

return sections
