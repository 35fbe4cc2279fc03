--- nt.asm: hand-written PTX with typed operands.
local core = require "neutrino.sys.core"
local value = require "neutrino.compiler.value"
local warp = require "neutrino.compiler.warp"

local assembly = {}

local PREDICATE = { kind = "p", bits = 1 }

---@param signature any
---@param side "outputs"|"inputs"
---@return nt.Type[]
local function types_of(signature, side)
  local types = {}
  if signature[side] ~= nil and type(signature[side]) ~= "table" then
    error(("nt.asm's %s must be a list of types"):format(side), 0)
  end
  for index, name in ipairs(signature[side] or {}) do
    types[index] = name == "pred" and PREDICATE or value.TYPES[name]
    if not types[index] then
      error(("nt.asm needs types from pred, %s, got '%s'"):format(value.TYPE_NAMES, tostring(name)), 0)
    end
  end
  return types
end

---@param type nt.Type
---@return string, nt.RegisterKind
local function spelling(type)
  if type == PREDICATE then return "pred", "p" end
  return "b" .. type.bits, type.bits == 32 and "r" or "d"
end

--- Gives the operands names of their own, so that the text can touch nothing else, and verifies it.
---@param text string
---@param operands nt.Type[]
---@return string declarations, string text, boolean pure
local function verify(text, operands)
  local declarations = {}
  for index, type in ipairs(operands) do
    declarations[index] = (".reg .%s %%nt_operand%d;"):format(spelling(type), index - 1)
  end
  if text:find "[%%$]nt_" then error("nt.asm: names that start with %nt_ or $nt_ are reserved", 0) end
  local named = text:gsub("%%(%%?)(%d*)", function(escape, index)
    if escape ~= "" or index == "" then return "%" .. index end
    if tonumber(index) >= #operands then error(("nt.asm: there is no operand %%%s"):format(index), 0) end
    return "%nt_operand" .. index
  end)
  local pure, why = core.verify_assembly(table.concat(declarations, " "), named)
  if why then error("nt.asm: " .. why:gsub("%%nt_operand", "%%"), 0) end
  return table.concat(declarations, " "), named, pure
end

---@param context nt.Context
---@param text any
---@param signature any
---@param ... any
---@return any ...
function assembly.compile(context, text, signature, ...)
  local code = context.code
  signature = signature or {}
  if type(text) ~= "string" or type(signature) ~= "table" or value.is_run_time(signature) then
    error('expected nt.asm(text, { outputs = { "u32" }, inputs = { "u32" } }, ...)', 0)
  end
  for key in pairs(signature) do
    if key ~= "outputs" and key ~= "inputs" then
      error(("nt.asm has no option '%s'; expected outputs or inputs"):format(tostring(key)), 0)
    end
  end
  local outputs, inputs = types_of(signature, "outputs"), types_of(signature, "inputs")
  if select("#", ...) ~= #inputs then
    error(("nt.asm declares %d inputs, and got %d"):format(#inputs, select("#", ...)), 0)
  end
  local operands = { unpack(outputs) }
  for index, type in ipairs(inputs) do
    operands[#outputs + index] = type
  end
  local declarations, named, pure = verify(text, operands)

  local before, after, results = { "{ " .. declarations }, {}, {}
  for index, type in ipairs(inputs) do
    local given = select(index, ...)
    local register = type == PREDICATE and code:predicate(value.condition(code, given))
      or value.register(code, given, type, "nt.asm's input " .. index)
    before[#before + 1] = ("mov.%s %%nt_operand%d, %s;"):format(spelling(type), #outputs + index - 1, register)
  end
  for index, type in ipairs(outputs) do
    local name, kind = spelling(type)
    local register = code:register(kind)
    before[#before + 1] = ("mov.%s %%nt_operand%d, 0;"):format(name, index - 1)
    after[#after + 1] = ("mov.%s %s, %%nt_operand%d;"):format(name, register, index - 1)
    results[index] = type == PREDICATE and code.logic:atom(register, false) or value.of_register(register, type)
  end
  if not pure then
    -- Loads must not run in lanes that are not on this path, and the warp must come back together.
    table.insert(after, 1, ("$nt_skip: bar.warp.sync %s;"):format(warp.everyone(code)))
    if context.path ~= true then before[#before + 1] = ("@!%s bra $nt_skip;"):format(code:predicate(context.path)) end
  end
  code:line(("%s\n\t{ %s\n\t} %s }"):format(table.concat(before, " "), named, table.concat(after, " ")))
  return unpack(results)
end

return assembly
