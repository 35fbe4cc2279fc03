--- What crosses between Neutrino and a confined script. The script never holds one of our tables, functions or
--- pointers: it gets a copy of plain data, and for an object of the API, a stand-in with its public members alone.
--- We likewise get copies of its tables, without their metatables, so it cannot forge an object.
local Kernel = require "neutrino.run.kernel"
local Launch = require "neutrino.run.journal.launch"
local Run = require "neutrino.run"
local ffi = require "ffi"
local freeze = require "neutrino.compiler.freeze"
local list = require "neutrino.sys.list"
local mistake = require "neutrino.sys.mistake"

local membrane = {}

---@param mode string
---@return table
local function weak(mode) return setmetatable({}, { __mode = mode }) end

--- Ours, by the stand-in or wrapper that the script holds; and the other way round.
local ours_behind, shown_for = weak "k", weak "v"
--- The script's own, by the wrapper or copy that we hold.
local theirs_behind = weak "k"
--- So that a site or an allocation is the same table each time.
local copies = weak "k"

--- In case a function of ours is ever made to look one of these up by a name that the script chose.
local INTERNAL = {}
for _, class in ipairs { Run, Kernel, Launch } do
  for _, member in pairs(class) do
    if type(member) == "function" then INTERNAL[member] = true end
  end
end

local LIST = getmetatable(list.of {})
local INT64, UINT64 = ffi.typeof "int64_t", ffi.typeof "uint64_t"

--- A pointer or a struct would reach any memory.
---@param value any
---@return boolean
local function is_plain(value)
  local kind = type(value)
  if kind == "cdata" then return ffi.istype(INT64, value) or ffi.istype(UINT64, value) end
  return kind == "number" or kind == "string" or kind == "boolean" or kind == "nil"
end

---@param convert fun(value: any): any
---@param ... any
---@return any ...
local function convert_all(convert, ...)
  local count, values = select("#", ...), { ... }
  for index = 1, count do
    if type(values[index]) ~= "number" then values[index] = convert(values[index]) end
  end
  return unpack(values, 1, count)
end

---@param fn function
---@return function
local function outward(fn)
  local function wrapper(...) return convert_all(membrane.to_script, fn(convert_all(membrane.to_host, ...))) end
  ours_behind[wrapper] = fn
  return wrapper
end

---@param map nt.Records
---@param scope nt.Scope
---@return fun(): table[]?, integer?, nt.Launch?
local function copied_batches(map, scope)
  local batches = map:batches(scope)
  return function()
    local array, count, launch = batches()
    if not array then return nil end
    local rows = {}
    for index = 0, count - 1 do
      local record = array[index]
      local row = { block = record.block, thread = record.thread, site = record.site }
      for _, field in ipairs(map.fields) do
        row[field.name] = record[field.name]
      end
      rows[index] = row
    end
    return rows, count, membrane.to_script(launch)
  end
end

--- A density calls `locate` while its buffers are half counted, and must not be used from there.
local locating = false

---@param density neutrino.Density
---@param locate any
local function guarded_bands(density, locate)
  local function leave(ok, ...)
    locating = false
    if not ok then error(..., 0) end
    return ...
  end
  mistake.need(locate, "function", "what finds a density's bands")
  density:bands(function(y)
    locating = true
    return leave(pcall(locate, y))
  end)
end

---@class nt.PublicMembers
---@field name string
---@field fields string
---@field methods string

---@type table<any, nt.PublicMembers>
local PUBLIC = {
  [Run] = { name = "run", fields = Run.FIELDS, methods = Run.METHODS },
  [Kernel] = { name = "kernel", fields = Kernel.FIELDS, methods = Kernel.METHODS },
  [Launch] = { name = "launch", fields = Launch.FIELDS, methods = Launch.METHODS },
  log = { name = "log", fields = "name", methods = "records batches dropped thinning" },
  array = { name = "array", fields = "name per", methods = "records batches dropped thinning" },
  hash = { name = "hash", fields = "name per", methods = "entries" },
  aggregate = { name = "aggregate", fields = "name", methods = "rows" },
  shadow = { name = "shadow", fields = "name", methods = "" },
  counter = { name = "counter", fields = "name per", methods = "total totals" },
  density = { name = "density", fields = "", methods = "add add_batch bands bins shrink" },
  other = { name = "value", fields = "", methods = "" },
}

---@param object table
---@return nt.PublicMembers
local function public_members(object)
  local class, density = getmetatable(object), package.loaded["neutrino.plot.density"]
  return PUBLIC[class]
    or PUBLIC[freeze.opaque[class]]
    or density and density.is(object) and PUBLIC.density
    or PUBLIC.other
end

---@param public nt.PublicMembers
---@param name string
---@return function
local function method_of(public, name)
  return function(stand_in, ...)
    local object = ours_behind[stand_in]
    if type(object) ~= "table" or public_members(object) ~= public then
      mistake.raise("expected %s:%s, with a colon", public.name, name)
    end
    if locating and (public.name == "density" or name == "plot") then
      mistake.raise("%s:%s cannot be used while a density is finding its bands", public.name, name)
    end
    if name == "batches" then return copied_batches(object, membrane.to_host((...))) end
    local method = name == "bands" and guarded_bands or object[name]
    return convert_all(membrane.to_script, method(object, convert_all(membrane.to_host, ...)))
  end
end

--- Each class's stand-ins share a metatable, which the script cannot get at.
---@type table<nt.PublicMembers, table>
local STAND_INS = {}
for _, public in pairs(PUBLIC) do
  local methods, is_field = {}, {}
  for name in public.methods:gmatch "%S+" do
    methods[name] = method_of(public, name)
  end
  for name in public.fields:gmatch "%S+" do
    is_field[name] = true
  end
  STAND_INS[public] = {
    __metatable = public.name,
    __index = function(stand_in, key)
      if is_field[key] then return membrane.to_script(ours_behind[stand_in][key]) end
      return methods[key]
    end,
  }
end

--- Tables inside others are copied once, and the outermost afresh, since iterators reuse rows and metrics change.
---@param value any
---@param is_inner boolean?
---@return any
function membrane.to_script(value, is_inner)
  if is_plain(value) then return value end
  local known = theirs_behind[value] or shown_for[value] or is_inner and copies[value]
  if known then return known end
  if INTERNAL[value] then return nil end
  if type(value) == "function" then
    local wrapper = outward(value)
    shown_for[value] = wrapper
    return wrapper
  end
  if type(value) ~= "table" or value == _G then return nil end
  local class = getmetatable(value)
  if class and class ~= LIST then
    local stand_in = setmetatable({}, STAND_INS[public_members(value)])
    shown_for[value] = stand_in
    ours_behind[stand_in] = value
    return stand_in
  end
  local copy = copies[value] or {}
  copies[value] = copy
  for key in next, copy do
    if rawget(value, key) == nil then rawset(copy, key, nil) end
  end
  for key, held in next, value do
    local shown_key = membrane.to_script(key, true)
    if shown_key ~= nil then rawset(copy, shown_key, membrane.to_script(held, true)) end
  end
  return class and list.of(copy) or copy
end

---@param value any
---@param seen table<table, table>?
---@return any
function membrane.to_host(value, seen)
  if is_plain(value) then return value end
  local known = ours_behind[value] or seen and seen[value]
  if known then return known end
  if type(value) == "function" then
    local function wrapper(...) return convert_all(membrane.to_host, value(convert_all(membrane.to_script, ...))) end
    theirs_behind[wrapper] = value
    return wrapper
  end
  if type(value) ~= "table" then return nil end
  local copy = {}
  seen = seen or {}
  seen[value] = copy
  for key, held in next, value do
    local our_key = membrane.to_host(key, seen)
    if our_key ~= nil then copy[our_key] = membrane.to_host(held, seen) end
  end
  return copy
end

--- Like `to_host`, for what a script's top level returns: another confined script gets it back as it was.
---@param value any
---@return any
function membrane.lend(value)
  local lent = membrane.to_host(value)
  if type(value) == "table" and not ours_behind[value] then theirs_behind[lent] = value end
  return lent
end

--- `require "neutrino"`, as a confined script sees it.
---@param nt table
---@return table
function membrane.api(nt)
  local shown = setmetatable(
    {},
    { __metatable = "nt", __index = function(_, name) return membrane.to_script(nt[name]) end }
  )
  shown_for[nt] = shown
  ours_behind[shown] = nt
  return shown
end

--- What a wrapper or a stand-in is for, on either side; anything else is itself.
---@param value any
---@return any
function membrane.behind(value)
  if is_plain(value) then return value end
  return ours_behind[value] or theirs_behind[value] or value
end

--- Whether the metatable is one that a script must not change.
---@param class any
---@return boolean
function membrane.is_shared(class) return class == LIST end

return membrane
