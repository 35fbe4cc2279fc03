--- Mistakes in a script's use of the API, reported at the script's own line.
local core = require "neutrino.sys.core"

local mistake = {}

--- "FILE:LINE: " of the innermost caller that is not Neutrino's own.
---@return string
local function users_line()
  local own = "@" .. core.prefix .. "/share/neutrino/lua/"
  for level = 3, math.huge do
    local caller = debug.getinfo(level, "Sl")
    if not caller then break end
    if caller.currentline > 0 and caller.source:sub(1, #own) ~= own then
      return ("%s:%d: "):format(caller.source:sub(2), caller.currentline)
    end
  end
  return ""
end

---@param format string
---@param ... any
---@return any never
function mistake.raise(format, ...) error(users_line() .. format:format(...), 0) end

--- A value as a message shows it.
---@param value any
---@return string
function mistake.show(value)
  if type(value) == "string" then return "'" .. value .. "'" end
  return (type(value) == "table" or type(value) == "function") and "a " .. type(value) or tostring(value)
end

---@param value any
---@param wanted type
---@param what string
function mistake.need(value, wanted, what)
  if type(value) ~= wanted then mistake.raise("%s must be a %s, got %s", what, wanted, mistake.show(value)) end
end

---@param value any
---@param choices string Separated by spaces.
---@param what string
function mistake.need_one_of(value, choices, what)
  for choice in choices:gmatch "%S+" do
    if value == choice then return end
  end
  mistake.raise(
    "%s must be %s, got %s",
    what,
    (choices:gsub(" (%S+)$", "\1%1"):gsub(" ", ", "):gsub("\1", " or ")),
    mistake.show(value)
  )
end

--- Checks a table of options, which may be nil.
---@param options any
---@param names string The known ones, separated by spaces.
---@param what string
---@return table
function mistake.options(options, names, what)
  if options == nil then return {} end
  mistake.need(options, "table", "the options of " .. what)
  for name in pairs(options) do
    mistake.need_one_of(name, names, "an option of " .. what)
  end
  return options
end

return mistake
