--- Declares logs, arrays and counters. The compiler implements their writing methods, and map_reader.lua the rest.
local core = require "neutrino.sys.core"
local counters = require "neutrino.compiler.counters"
local ffi = require "ffi"
local freeze = require "neutrino.compiler.freeze"
local interpreter = require "neutrino.compiler.interpreter"
local layout = require "neutrino.compiler.map_layout"
local mistake = require "neutrino.sys.mistake"
local read = require "neutrino.script.map_reader"
local scripts = require "neutrino.script.scripts"
local value = require "neutrino.compiler.value"
local writes = require "neutrino.compiler.map_writes"

local maps = {
  --- Each map's script. A map is an upvalue of its probes, so a field of the map would become part of the cache's key.
  ---@type table<nt.Map, nt.Source>
  owners = {},
}

---@class nt.Field
---@field name string
---@field type_name nt.TypeName
---@field type nt.Type
---@field offset integer
---@field is_address boolean Declared as addr: a b64 that exports also give as an allocation and an offset.
---@field state string? The register that holds a counter's field until the thread ends.
---@field method string? How an array's field is written.

---@class nt.Map
---@field kind "log"|"array"|"counter"
---@field name string
---@field index integer From 0.
---@field per string?
---@field durable boolean
---@field limit integer Of a log: how many records of a launch it keeps, or 0 for all.
---@field fields nt.Field[]
---@field fields_by_name table<string, nt.Field>
---@field field_names string
---@field stride integer
---@field record ffi.ctype*

---@alias nt.Scope nt.Launch|nt.Kernel|nt.Run

---@class nt.Records: nt.Map
---@field save fun(self: nt.Records, fields: table<string, number>) On the device.
---@field records fun(self: nt.Records, scope: nt.Scope): fun(): table With launch, site, block and thread.
---@field batches fun(self: nt.Records, scope: nt.Scope): fun(): any, integer, nt.Launch FFI arrays, from 0.
---@field dropped fun(self: nt.Records, scope: nt.Scope): integer

---@class nt.Log: nt.Records

---@class nt.Array: nt.Records
---@field min fun(self: nt.Array, fields: table<string, number>) On the device.
---@field max fun(self: nt.Array, fields: table<string, number>) On the device.

---@class nt.Counter: nt.Map
---@field add fun(self: nt.Counter, fields: table<string, number>) On the device.
---@field total fun(self: nt.Counter, scope: nt.Scope): table<string, number>
---@field totals fun(self: nt.Counter, scope: nt.Scope, by: "kernel"|"line"|"site"|"process"): table[]|fun(): table

--- Names that rows use for themselves.
local RESERVED = {
  log = "launch site block thread",
  array = "launch site block thread",
  counter = "kernel site file line host pid rank",
}

---@param kind string
---@param on_device table<string, fun(context: nt.Context, map: nt.Map, record: any)>
---@param on_host table<string, function>
---@return table metatable
local function class(kind, on_device, on_host)
  local methods, names = {}, {}
  local metatable = { __index = methods }
  local function misuse(name) return ("expected %s:%s, with a colon"):format(kind, name) end
  for name, compile in pairs(on_device) do
    methods[name] = function() mistake.raise("%s:%s works only inside a probe's body", kind, name) end
    interpreter.intrinsics[methods[name]] = function(context, map, record)
      if getmetatable(map) ~= metatable then error(misuse(name), 0) end
      compile(context, map, record)
    end
  end
  for name, method in pairs(on_host) do
    methods[name] = function(map, ...)
      if getmetatable(map) ~= metatable then mistake.raise("%s", misuse(name)) end
      return method(map, ...)
    end
  end
  for name, method in pairs(methods) do
    freeze.opaque[method] = kind .. ":" .. name
    names[#names + 1] = name
  end
  table.sort(names)
  freeze.opaque[metatable] = kind
  setmetatable(methods, {
    __index = function(_, name)
      if name ~= "per" then
        mistake.raise("this %s has no method %s; it has %s", kind, mistake.show(name), table.concat(names, ", "))
      end
    end,
  })
  return metatable
end

---@param method "save"|"min"|"max"
---@return fun(context: nt.Context, map: nt.Map, record: any)
local function updating(method)
  return function(context, map, record) writes.update(context, map, method, record) end
end

local READERS = { records = read.records, batches = read.batches, dropped = read.dropped }

local CLASSES = {
  log = class("log", { save = writes.append }, READERS),
  array = class("array", { save = updating "save", min = updating "min", max = updating "max" }, READERS),
  counter = class("counter", { add = counters.add }, { total = read.total, totals = read.totals }),
}

---@param kind string
---@param spelling any
---@return nt.Field
local function parse_field(kind, spelling)
  local name, type_name = tostring(spelling):match "^%s*([%a_][%w_]*)%s*:%s*(%w+)%s*$"
  if not name then mistake.raise('a field must be written "NAME:TYPE", got %s', mistake.show(spelling)) end
  local is_address = type_name == "addr"
  if is_address and kind == "counter" then
    mistake.raise("field '%s' is an address, which a counter cannot sum", name)
  end
  if is_address then type_name = "b64" end
  if not value.TYPES[type_name] then
    mistake.raise("the type of field '%s' must be %s, got '%s'", name, value.TYPE_NAMES, type_name)
  end
  if (" " .. RESERVED[kind] .. " "):find(" " .. name .. " ", 1, true) then
    mistake.raise("a field cannot be called '%s': the rows of a %s have that already", name, kind)
  end
  return { name = name, type_name = type_name, type = value.TYPES[type_name], offset = 0, is_address = is_address }
end

--- A map's description, and the layout of its records.
---@param kind "log"|"array"|"counter"
---@param name string
---@param spellings any[]
---@param per string?
---@param durable boolean?
---@return nt.Map
local function lay_out(kind, name, spellings, per, durable)
  if #spellings == 0 or #spellings > layout.MOST_FIELDS then
    mistake.raise('a map needs a list of 1 to %d fields, such as { "bytes:u64" }', layout.MOST_FIELDS)
  end
  local map = { kind = kind, name = name, per = per, durable = durable or false, limit = 0 }
  local names = {}
  map.fields, map.fields_by_name = {}, {}
  for index, spelling in ipairs(spellings) do
    local field = parse_field(kind, spelling)
    if map.fields_by_name[field.name] then mistake.raise("field '%s' is declared twice", field.name) end
    map.fields[index] = field
    map.fields_by_name[field.name] = field
    names[index] = field.name
  end
  map.field_names, map.record = table.concat(names, ", "), layout.record_type(kind, map.fields)
  map.stride = ffi.sizeof(map.record)
  freeze.opaque[map.record] = "record"
  return setmetatable(map, CLASSES[kind])
end

---@param kind "log"|"array"|"counter"
---@param name any
---@param spellings any
---@param per string?
---@param durable boolean?
---@return any
local function declare(kind, name, spellings, per, durable)
  local script = scripts.declaring("nt." .. kind)
  mistake.need(name, "string", "a map's name")
  mistake.need(spellings, "table", "a map's list of fields")
  if script.names[name] then mistake.raise("this script already has a map called '%s'", name) end
  if #scripts.maps == core.C.SPLICE_MAX_MAPS then mistake.raise("a run may have at most %d maps", #scripts.maps) end
  local map = lay_out(kind, name, spellings, per, durable)
  map.index = #scripts.maps
  if per == "kernel" then
    for _, field in ipairs(map.fields) do
      field.state = scripts.new_state(layout.state_bits(field))
    end
  end
  local first, second = layout.regions(map)
  core.call.probes_set_stride(scripts.probe_set, first, kind == "log" and layout.CURSOR_STRIDE or map.stride)
  core.call.probes_set_stride(scripts.probe_set, second, kind == "log" and map.stride or 0)
  script.names[name] = true
  scripts.maps[map.index + 1] = map
  maps.owners[map] = script.source
  return map
end

---@param name any
---@param fields any
---@param options any
---@return nt.Log
function maps.log(name, fields, options)
  options = mistake.options(options, "durable limit", "nt.log")
  local durable, limit = options.durable or false, options.limit
  mistake.need(durable, "boolean", "durable")
  if limit ~= nil and not (type(limit) == "number" and limit >= 1 and limit < 2 ^ 31 and limit % 1 == 0) then
    mistake.raise("a log's limit must be a whole number of records from 1 to 2147483647, got %s", mistake.show(limit))
  end
  local log = declare("log", name, fields, nil, durable)
  log.limit = limit or 0
  return log
end

---@param name any
---@param fields any
---@param options any
---@return nt.Array
function maps.array(name, fields, options)
  local per = mistake.options(options, "per", "nt.array").per or "thread"
  mistake.need_one_of(per, "thread warp block", "an array's per")
  return declare("array", name, fields, per)
end

---@param name any
---@param fields any
---@param options any
---@return nt.Counter
function maps.counter(name, fields, options)
  local per = mistake.options(options, "per", "nt.counter").per or "kernel"
  mistake.need_one_of(per, "kernel site", "a counter's per")
  return declare("counter", name, fields, per)
end

--- Fills in a `struct map_info`.
---@param map nt.Map
---@param info any
function maps.describe(map, info)
  info.kind, info.per = core.C["MAP_" .. map.kind:upper()], core.C["PER_" .. (map.per or "kernel"):upper()]
  info.stride, info.durable, info.limit = map.stride, map.durable, map.limit
  for _, field in ipairs(map.fields) do
    if field.type.kind == "f" then info.float_fields = info.float_fields + 2 ^ (field.offset / 8) end
  end
end

---@param map nt.Map
---@return string[]
local function spellings_of(map)
  local fields = {}
  for index, field in ipairs(map.fields) do
    fields[index] = field.name .. ":" .. (field.is_address and "addr" or field.type_name)
  end
  return fields
end

---@param map nt.Map|nt.MapOutline
---@param spellings string[]
---@return string
local function signature(map, spellings)
  return ("%s %s%s (%s)"):format(
    map.kind,
    map.name,
    map.per and " per " .. map.per or "",
    table.concat(spellings, ", ")
  )
end

--- What a reader of the map's records must agree with their writer on.
---@param map nt.Map
---@return string
function maps.signature(map) return signature(map, spellings_of(map)) end

---@param object table
---@return boolean
function maps.is(object) return CLASSES[freeze.opaque[debug.getmetatable(object) or false]] ~= nil end

--- A map as a run saves it, which is enough to read its records with no script.
---@class nt.MapOutline
---@field script integer
---@field kind "log"|"array"|"counter"
---@field name string
---@field per string?
---@field durable boolean
---@field fields string[]

---@param map nt.Map
---@return nt.MapOutline
function maps.outline(map)
  local fields, script = spellings_of(map), maps.owners[map].index --[[@as integer]]
  return { script = script, kind = map.kind, name = map.name, per = map.per, durable = map.durable, fields = fields }
end

--- The maps that a saved run holds.
---@param setup nt.Setup
---@return nt.Map[]
function maps.recorded(setup)
  local recorded, sources = {}, {}
  for _, source in ipairs(setup.sources) do
    sources[source.index] = source
  end
  for index, saved in ipairs(setup.maps) do
    if not CLASSES[saved.kind] or not sources[saved.script] or index > core.C.SPLICE_MAX_MAPS then
      error(("the run's setup is damaged: map %d cannot be read"):format(index), 0)
    end
    local map = lay_out(saved.kind, saved.name, saved.fields, saved.per, saved.durable == true)
    map.index = index - 1
    maps.owners[map] = sources[saved.script]
    recorded[index] = map
  end
  return recorded
end

--- Makes `map` read the records of another, which has all its fields.
---@param map nt.Map
---@param recorded nt.Map
function maps.read_as(map, recorded)
  for key in ("index durable fields fields_by_name record stride"):gmatch "%S+" do
    map[key] = recorded[key]
  end
end

--- The report will read a process's records with the maps that were declared before the program began.
---@param earlier nt.MapOutline[]?
function maps.check_same(earlier)
  if not earlier then return end
  for index = 1, math.max(#earlier, #scripts.maps) do
    local here = scripts.maps[index] and maps.signature(scripts.maps[index])
    local before = earlier[index] and signature(earlier[index], earlier[index].fields)
    if here ~= before then
      error(
        ("the scripts declare %s inside the program, but %s before it; they must declare the same maps each time"):format(
          here or "nothing",
          before or "nothing"
        ),
        0
      )
    end
  end
end

return maps
