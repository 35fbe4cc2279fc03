--- The values that `--set` can change: nt.param, and the `fail` that checks share.
local mistake = require "neutrino.sys.mistake"
local scripts = require "neutrino.script.scripts"

local parameters = {}

local BOOLEANS =
  { ["true"] = true, yes = true, on = true, ["1"] = true, ["false"] = false, no = false, off = false, ["0"] = false }

---@param setting nt.Setting
---@param default any
---@return any
local function typed_as(setting, default)
  local typed = setting.value ---@type any
  if type(default) == "number" then typed = tonumber(typed) end
  if type(default) == "boolean" then typed = BOOLEANS[typed:lower()] end
  if typed == nil or typed ~= typed then
    local expected = type(default) == "number" and "a number" or "true or false"
    error(("--set %s: expected %s, got '%s'"):format(setting.name, expected, setting.value), 0)
  end
  return typed
end

---@param name any
---@param default any
---@param description any
---@return any
function parameters.declare(name, default, description)
  local script = scripts.declaring "nt.param"
  mistake.need(name, "string", "a parameter's name")
  if not name:match "^[%a_][%w_-]*$" then mistake.raise("a parameter's name must be one word, got '%s'", name) end
  mistake.need_one_of(type(default), "number string boolean", "the type of a parameter's default")
  if description ~= nil then mistake.need(description, "string", "a parameter's description") end
  table.insert(scripts.parameters, script.name .. "." .. name)
  local chosen, specific = default, false
  for _, setting in ipairs(scripts.settings) do
    if setting.name == name and (setting.script or script.name) == script.name then
      setting.used = true
      if setting.script or not specific then chosen = typed_as(setting, default) end
      specific = specific or setting.script ~= nil
    end
  end
  return chosen
end

---@class nt.Gate
---@field fail "any"|"nan"|"none"
---@field check fun(run: nt.Run, condition: any, message: string) As `run:check`, unless `fail` is none.
---@field doubt fun(run: nt.Run, message: string) For what could not be checked. It fails the run, or else warns.

---@param choices any
---@return nt.Gate
function parameters.gate(choices)
  mistake.need(choices, "string", "the choices of nt.gate")
  local fail = parameters.declare("fail", "any", "what makes the run exit with 1: " .. choices)
  if fail ~= "any" and fail ~= "nan" and fail ~= "none" then error("fail must be " .. choices, 0) end
  local function check(run, condition, message)
    if fail ~= "none" then run:check(condition, message) end
  end
  local function doubt(run, message)
    if fail == "none" then run:warn(message) end
    check(run, false, message)
  end
  return { fail = fail, check = check, doubt = doubt }
end

return parameters
