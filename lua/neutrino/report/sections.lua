--- What scripts add to a report: tables, plots and text.
local fs = require "neutrino.fs"
local list = require "neutrino.list"
local mistake = require "neutrino.mistake"
local scripts = require "neutrino.scripts"

local sections = {}

---@class nt.Column
---@field key string|integer
---@field title string?
---@field unit string?

---@class nt.Section
---@field kind "table"|"plot"|"markdown"
---@field title string?
---@field columns nt.Column[]?
---@field rows any[][]?
---@field limit integer? How many rows the terminal shows.
---@field files string[]? From the run's folder.
---@field figure any
---@field text string?

local SHOWN_ROWS, LONGEST_FILE_NAME, PREVIEWED_PLOTS = 20, 120, 4

--- Kernels, sites and launches show as their names.
---@param held any
---@return string|number|nil
local function cell(held)
  if type(held) ~= "table" then
    return (type(held) == "number" or held == nil) and held or held ~= nil and tostring(held) or nil
  end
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
        keys[#keys + 1], numeric[key] = key, type(held) == "number" and key ~= "line"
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

---@param title any
---@param rows any
---@param options any
---@return nt.Section
function sections.table(title, rows, options)
  mistake.need(title, "string", "a table's title")
  if type(rows) ~= "function" then mistake.need(rows, "table", "a table's rows") end
  options, rows = mistake.options(options, "columns limit", "run:table"), list.collect(rows)
  mistake.need(options.limit or SHOWN_ROWS, "number", "a table's limit")
  mistake.need(options.columns or {}, "table", "a table's columns")
  for _, row in ipairs(rows) do
    mistake.need(row, "table", "each row of a table")
  end
  local columns, cells = {}, {}
  for index, given in ipairs(options.columns or keys_of(rows)) do
    local column = type(given) == "table" and mistake.options(given, "key title unit", "a column") or { key = given }
    columns[index] = { key = index, title = column.title or tostring(column.key or index), unit = column.unit }
    for position, row in ipairs(rows) do
      cells[position] = cells[position] or {}
      cells[position][index] = cell(row[column.key or index])
    end
  end
  return { kind = "table", title = title, columns = columns, rows = cells, limit = options.limit or SHOWN_ROWS }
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

---@param run nt.Run
---@param title any
---@param data any
---@param options any
---@return nt.Section
function sections.plot(run, title, data, options)
  local built, figure = pcall(require("neutrino.plot").build, title, data, options)
  if not built then mistake.raise("%s", (tostring(figure):gsub("^.-%.lua:%d+: ", ""))) end
  local stem = "plots/" .. file_name(run, title)
  fs.make_folder(run.folder .. "/plots")
  figure:save(run.folder .. "/" .. stem)
  local earlier = 0
  for _ in pairs(run.plot_names) do
    earlier = earlier + 1
    if earlier > PREVIEWED_PLOTS then break end
  end
  return {
    kind = "plot",
    title = title,
    files = { stem .. ".png", stem .. ".svg" },
    figure = earlier <= PREVIEWED_PLOTS and figure or nil,
  }
end

---@param text any
---@return nt.Section
function sections.markdown(text)
  mistake.need(text, "string", "run:markdown's text")
  return { kind = "markdown", text = text }
end

return sections
