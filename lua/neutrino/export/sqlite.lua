--- SQLite, through the FFI. Values are always bound, and names always quoted.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local fs = require "neutrino.sys.fs"
local json = require "neutrino.sys.json"

ffi.cdef [[
  typedef struct sqlite3 sqlite3;
  typedef struct sqlite3_stmt sqlite3_stmt;
  int sqlite3_open_v2(const char *path, sqlite3 **database, int flags, const char *vfs);
  int sqlite3_close_v2(sqlite3 *database);
  const char *sqlite3_errmsg(sqlite3 *database);
  int sqlite3_exec(sqlite3 *database, const char *sql, void *callback, void *argument, char **message);
  int sqlite3_prepare_v2(sqlite3 *database, const char *sql, int size, sqlite3_stmt **statement, const char **rest);
  int sqlite3_step(sqlite3_stmt *statement);
  int sqlite3_reset(sqlite3_stmt *statement);
  int sqlite3_finalize(sqlite3_stmt *statement);
  int sqlite3_bind_null(sqlite3_stmt *statement, int position);
  int sqlite3_bind_int64(sqlite3_stmt *statement, int position, int64_t value);
  int sqlite3_bind_double(sqlite3_stmt *statement, int position, double value);
  int sqlite3_bind_text(sqlite3_stmt *statement, int position, const char *text, int size, intptr_t destructor);
  int sqlite3_column_count(sqlite3_stmt *statement);
  const char *sqlite3_column_name(sqlite3_stmt *statement, int position);
  int sqlite3_column_type(sqlite3_stmt *statement, int position);
  double sqlite3_column_double(sqlite3_stmt *statement, int position);
  const char *sqlite3_column_text(sqlite3_stmt *statement, int position);
  int sqlite3_column_bytes(sqlite3_stmt *statement, int position);
]]

local C = core.library("libsqlite3.so.0", "libsqlite3-0")

local READ_ONLY, READ_WRITE, CREATE, URI, NO_MUTEX = 0x1, 0x2, 0x4, 0x40, 0x8000
local ROW, DONE, TRANSIENT = 100, 101, -1
local INTEGER, FLOAT, NULL = 1, 2, 5

local sqlite = { MOST_COLUMNS = 2000 }

---@class nt.Database
---@field handle any
---@field name string For messages.
---@field action "read"|"write"
---@field clean fun(text: string): string Is applied to each text that is inserted.
---@field statements table<any, true>
local Database = {}
Database.__index = Database

---@param name string
---@return string
function sqlite.quote(name) return '"' .. json.unicode(name):gsub("%z", " "):gsub('"', '""') .. '"' end

function Database:fail()
  error(("cannot %s %s: %s"):format(self.action, self.name, ffi.string(C.sqlite3_errmsg(self.handle))), 0)
end

---@param sql string
function Database:execute(sql)
  if C.sqlite3_exec(self.handle, sql, nil, nil, nil) ~= 0 then self:fail() end
end

---@param sql string
---@return any
function Database:prepare(sql)
  local made = ffi.new "sqlite3_stmt *[1]"
  if C.sqlite3_prepare_v2(self.handle, sql, #sql, made, nil) ~= 0 then self:fail() end
  local statement = made[0]
  self.statements[statement] = true
  return statement
end

---@param statement any
---@param position integer
---@param value any
---@param clean fun(text: string): string
local function bind(statement, position, value, clean)
  local kind = type(value)
  if kind == "number" then
    if value == math.floor(value) and math.abs(value) < 2 ^ 63 then
      C.sqlite3_bind_int64(statement, position, value)
    else
      C.sqlite3_bind_double(statement, position, value)
    end
  elseif kind == "string" then
    local text = clean(value)
    C.sqlite3_bind_text(statement, position, text, #text, TRANSIENT)
  elseif value == nil then
    C.sqlite3_bind_null(statement, position)
  elseif kind == "boolean" then
    C.sqlite3_bind_int64(statement, position, value and 1 or 0)
  else
    C.sqlite3_bind_int64(statement, position, value)
  end
end

--- Gives a function that adds a row: an array of numbers, 64-bit integers, booleans, strings and nils.
---@param name string
---@param width integer
---@param verb string? In place of INSERT.
---@return fun(row: any[])
function Database:inserter(name, width, verb)
  local statement =
    self:prepare(("%s INTO %s VALUES (%s)"):format(verb or "INSERT", sqlite.quote(name), ("?"):rep(width, ",")))
  -- A value stays bound, and most are the same from row to row.
  local bound = {}
  return function(row)
    for position = 1, width do
      local value = row[position]
      if not rawequal(value, bound[position]) then
        bound[position] = value
        bind(statement, position, value, self.clean)
      end
    end
    if C.sqlite3_step(statement) ~= DONE then self:fail() end
    C.sqlite3_reset(statement)
  end
end

--- Makes a table of Neutrino's own design, and gives its inserter.
---@param name string
---@param columns string Such as "id! value:TEXT". They are integers unless marked; ! is NOT NULL and * the key.
---@param verb string?
---@return fun(row: any[])
function Database:table(name, columns, verb)
  local declared = {}
  for column, mark, kind in columns:gmatch "([%w_]+)([!*]?):?(%u*)" do
    local constraint = mark == "!" and " NOT NULL" or mark == "*" and " NOT NULL PRIMARY KEY" or ""
    declared[#declared + 1] = ("%s %s%s"):format(sqlite.quote(column), kind == "" and "INTEGER" or kind, constraint)
  end
  self:execute(("CREATE TABLE %s (%s)"):format(sqlite.quote(name), table.concat(declared, ", ")))
  return self:inserter(name, #declared, verb)
end

--- Iterates a query's rows, in one array that is reused.
---@param sql string
---@return (fun(): any[]?) rows
---@return string[] columns
function Database:query(sql)
  local statement, row, names = self:prepare(sql), {}, {}
  for position = 1, C.sqlite3_column_count(statement) do
    names[position] = ffi.string(C.sqlite3_column_name(statement, position - 1))
  end
  local function next_row()
    local status = C.sqlite3_step(statement)
    if status == DONE then return nil end
    if status ~= ROW then self:fail() end
    for position = 0, #names - 1 do
      local kind = C.sqlite3_column_type(statement, position)
      if kind == NULL then
        row[position + 1] = nil
      elseif kind == INTEGER or kind == FLOAT then
        row[position + 1] = C.sqlite3_column_double(statement, position)
      else
        local text = C.sqlite3_column_text(statement, position)
        row[position + 1] = text ~= nil and ffi.string(text, C.sqlite3_column_bytes(statement, position)) or ""
      end
    end
    return row
  end
  return next_row, names
end

---@param path string
---@param name string
---@param action "read"|"write"
---@param work fun(database: nt.Database)
local function with_database(path, name, action, work)
  -- Immutable, so that reading leaves no journal or lock file beside it.
  local uri = "file:" .. path:gsub("[^%w._-]", function(byte) return ("%%%02x"):format(byte:byte()) end)
  local flags = URI + NO_MUTEX + (action == "read" and READ_ONLY or READ_WRITE + CREATE)
  local handle = ffi.new "sqlite3 *[1]"
  local status = C.sqlite3_open_v2(action == "read" and uri .. "?immutable=1" or uri, handle, flags, nil)
  local database = setmetatable({ handle = handle[0], name = name, action = action, statements = {} }, Database)
  database.clean = json.unicode
  local ok, problem = pcall(status == 0 and work or database.fail, database)
  for statement in pairs(database.statements) do
    C.sqlite3_finalize(statement)
  end
  C.sqlite3_close_v2(database.handle)
  if not ok then error(problem, 0) end
end

--- Has `fill` make a new database. It has no journal, so it belongs in a place that is discarded on failure.
---@param path string
---@param name string For messages.
---@param fill fun(database: nt.Database)
function sqlite.write(path, name, fill)
  with_database(path, name, "write", function(database)
    database:execute "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN"
    fill(database)
    database:execute "COMMIT"
  end)
end

--- The file may be someone else's, so its schema is not trusted.
---@param path string
---@param work fun(database: nt.Database)
function sqlite.read(path, work)
  -- SQLite would wait for ever on a pipe, also in its journal's place.
  for _, file in ipairs { path, path .. "-journal", path .. "-wal" } do
    if fs.exists(file) and not fs.ordinary_size(file) then error(file .. " is not an ordinary file", 0) end
  end
  with_database(path, path, "read", function(database)
    database:execute "PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON"
    work(database)
  end)
end

return sqlite
