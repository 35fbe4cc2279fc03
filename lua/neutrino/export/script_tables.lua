--- Every `run:table`, whole, in run.sqlite. A script's tables that share a title are one, with a column for the kernel.
local json = require "neutrino.sys.json"
local names = require "neutrino.export.names"
local progress = require "neutrino.text.progress"
local sqlite = require "neutrino.export.sqlite"

---@class nt.TableGroup
---@field sections nt.Section[]
---@field columns nt.Column[] Of any of them.
---@field positions table<string, integer> Of those, by `key_of`.

--- A table may have several columns of one name.
---@param columns nt.Column[]
---@return string[]
local function keys_of(columns)
  local keys, seen = {}, {}
  for index, column in ipairs(columns) do
    seen[column.name] = (seen[column.name] or 0) + 1
    keys[index] = seen[column.name] .. " " .. column.name
  end
  return keys
end

---@param group nt.TableGroup
---@param key string
---@param column nt.Column
local function include(group, key, column)
  if group.positions[key] then return end
  table.insert(group.columns, column)
  group.positions[key] = #group.columns
end

local KERNEL = "1 kernel"

---@param sections nt.Section[]
---@return nt.TableGroup[]
local function grouped(sections)
  local groups, by_title = {}, {}
  for _, section in ipairs(sections) do
    if section.kind == "table" then
      local title = section.script .. "/" .. section.title
      local group = by_title[title] or { sections = {}, columns = {}, positions = {} }
      if not by_title[title] then groups[#groups + 1] = group end
      by_title[title] = group
      table.insert(group.sections, section)
      if section.kernel then include(group, KERNEL, { key = 0, name = "kernel", title = "Kernel" }) end
      for index, key in ipairs(keys_of(section.columns)) do
        include(group, key, section.columns[index])
      end
    end
  end
  return groups
end

---@param group nt.TableGroup
---@param insert fun(row: any[])
local function add_rows(group, insert)
  for _, section in ipairs(group.sections) do
    progress.step("run.sqlite: %s", section.title)
    local places, row = {}, {}
    for index, key in ipairs(keys_of(section.columns)) do
      places[index] = group.positions[key]
    end
    if section.kernel then row[group.positions[KERNEL]] = section.kernel end
    for cells in section.rows:each() do
      for index = 1, #places do
        row[places[index]] = cells[index]
      end
      insert(row)
    end
  end
end

---@param db nt.Database
---@param run nt.Run
return function(db, run)
  local add_table = db:table("script_tables", "name!:TEXT script!:TEXT title!:TEXT")
  local add_column = db:table("script_columns", "name!:TEXT column!:TEXT title:TEXT unit:TEXT")
  local table_name = names.unique()
  for row in (db:query "SELECT name FROM sqlite_master") do
    table_name(row[1])
  end
  for _, group in ipairs(grouped(run.sections)) do
    local first, width = group.sections[1], math.min(#group.columns, sqlite.MOST_COLUMNS)
    if width < #group.columns then
      run:warn(("run.sqlite has only the first %d columns of the table '%s'"):format(width, first.title))
    end
    if width > 0 then
      local title = first.title:gsub("(%S) %b()$", "%1")
      local name, column_name, quoted = table_name(names.plain(first.script .. "_" .. title)), names.unique(), {}
      add_table { name, first.script, first.title }
      for index = 1, width do
        local column = group.columns[index]
        local unique = column_name((json.unicode(column.name):gsub("%z", " ")))
        quoted[index] = sqlite.quote(unique)
        add_column { name, unique, column.title, column.unit }
      end
      db:execute(("CREATE TABLE %s (%s)"):format(sqlite.quote(name), table.concat(quoted, ", ")))
      add_rows(group, db:inserter(name, width))
    end
  end
end
