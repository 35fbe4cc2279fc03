--- Copies the upvalues and globals of probes' bodies, as they are once the scripts have loaded.
--- Kernels are compiled later, at their first launch. Freezing keeps host callbacks from changing device code in
--- between, and gives a description of everything that the code depends on, which keys the cache.
local bytecode = require "neutrino.compiler.bytecode"

local freeze = {}

--- Values that are described by name, and not looked into.
---@type table<any, string>
freeze.opaque = setmetatable({}, { __mode = "k" })

for _, name in ipairs { "bit", "math", "string", "table", "io", "os", "debug", "jit", "package", "coroutine" } do
  freeze.opaque[_G[name]] = name
  for key, value in pairs(_G[name]) do
    if type(value) == "function" then freeze.opaque[value] = name .. "." .. key end
  end
end
for name, value in pairs(_G) do
  if type(value) == "function" then freeze.opaque[value] = name end
end

---@class nt.Closure: nt.Prototype
---@field upvalues table<integer, any> From 0.
---@field upvalue_names table<integer, string>
---@field globals table<string, any>

---@class nt.Freezer
---@field closures table<function, nt.Closure>
---@field copies table<table, table>
---@field order table<any, integer> When each table and function was first met.
---@field description string[]
local Freezer = {}
Freezer.__index = Freezer

---@return nt.Freezer
function freeze.new() return setmetatable({ closures = {}, copies = {}, order = {}, description = {} }, Freezer) end

---@param text string
function Freezer:describe(text) self.description[#self.description + 1] = #text .. ":" .. text end

---@param value any
---@return string
local function spelling(value)
  return type(value) .. (type(value) == "number" and ("%a"):format(value) or tostring(value))
end

---@param original table
---@return table
function Freezer:table(original)
  -- Maps and registers keep their identity.
  local metatable = debug.getmetatable(original)
  local copy = metatable and freeze.opaque[metatable] and original or {}
  self.copies[original] = copy
  local keys = {}
  for key in next, original do
    keys[#keys + 1] = { key = key, spelling = spelling(key) }
  end
  table.sort(keys, function(a, b) return a.spelling < b.spelling end)
  self:describe("table" .. #keys)
  for _, entry in ipairs(keys) do
    self:describe(entry.spelling)
    local value = self:value(rawget(original, entry.key))
    if copy ~= original then copy[entry.key] = value end
  end
  debug.setmetatable(copy, self:value(metatable))
  return copy
end

---@param fn function
---@return nt.Closure
function Freezer:closure(fn)
  if self.closures[fn] then return self.closures[fn] end
  local closure = bytecode.decode(fn) --[[@as nt.Closure]]
  closure.upvalues, closure.upvalue_names, closure.globals = {}, {}, {}
  self.closures[fn] = closure
  for _, instruction in ipairs(closure.code) do
    local constant = instruction.constant
    self:describe(("%s %d %d %d"):format(instruction.op, instruction.a, instruction.b, instruction.d))
    self:value(constant)
    if instruction.op == "GGET" or instruction.op == "GSET" then
      local value = rawget(getfenv(fn), constant)
      if value == nil then value = rawget(_G, constant) end
      closure.globals[constant] = self:value(value)
    end
  end
  for index = 1, debug.getinfo(fn, "u").nups do
    local name, value = debug.getupvalue(fn, index)
    closure.upvalue_names[index - 1] = name
    closure.upvalues[index - 1] = self:value(value)
  end
  return closure
end

--- Returns what compiled code sees in place of `value`.
---@param value any
---@return any
function Freezer:value(value)
  local kind = type(value)
  if value ~= nil and freeze.opaque[value] then
    self:describe("@" .. freeze.opaque[value])
  elseif value == _G or (kind ~= "table" and not (kind == "function" and bytecode.is_lua(value))) then
    self:describe(spelling(value))
  elseif self.order[value] then
    self:describe("#" .. self.order[value])
    return self.copies[value] or value
  else
    self.order[value] = #self.description
    if kind == "table" then return self:table(value) end
    self:closure(value)
  end
  return value
end

return freeze
