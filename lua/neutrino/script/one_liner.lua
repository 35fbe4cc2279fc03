--- Turns the code of `-e` into an ordinary script, by declaring what it uses. Its lines keep their numbers.
local bytecode = require "neutrino.compiler.bytecode"
local fs = require "neutrino.sys.fs"
local util = require "jit.util"

local one_liner = { NAME = "-e" }

local API = "neutrino"
local AGGREGATES = { count = true, sum = true, min = true, max = true, hist = true }

--- Where the string or the comment that starts at `at` ends, or nil if none starts there.
---@param code string
---@param at integer
---@return integer?
local function end_of_text(code, at)
  local level = code:match("^%[(=*)%[", at) or code:match("^%-%-%[(=*)%[", at)
  if level then return select(2, code:find("]" .. level .. "]", at, true)) end
  if code:find("^%-%-", at) then return code:find("\n", at) or #code end
  local quote = code:match("^['\"]", at)
  while quote do
    at = code:find("[\\" .. quote .. "]", at + 1) --[[@as integer]]
    if code:sub(at, at) == quote then return at end
    at = at + 1
  end
end

--- The text of each argument of the call whose bracket is at `open`.
---@param code string
---@param open integer
---@return string[]
local function arguments_at(code, open)
  local arguments, depth, from, at = {}, 0, open + 1, open
  repeat
    local character, text_end = code:sub(at, at), end_of_text(code, at)
    if not text_end then
      depth = depth + (character:find "[%(%[{]" and 1 or character:find "[%)%]}]" and -1 or 0)
      if depth == 0 or depth == 1 and character == "," then
        local argument = code:sub(from, at - 1):gsub("%s+", " "):match "^ ?(.-) ?$"
        if argument ~= "" then table.insert(arguments, argument) end
        from = at + 1
      end
    end
    at = (text_end or at) + 1
  until depth == 0
  return arguments
end

--- Adds the names of the globals that a function reads and assigns, and then those of the functions inside it.
---@param prototype any
---@param read table<string, true>
---@param assigned table<string, "top"|"inside">
---@param place "top"|"inside"
local function find_globals(prototype, read, assigned, place)
  for name, operation in bytecode.globals(prototype) do
    if operation == "GGET" then read[name] = true end
    if operation == "GSET" then assigned[name] = assigned[name] or place end
  end
  for index = 1, util.funcinfo(prototype).gcconsts do
    local constant = util.funck(prototype, -index)
    if type(constant) == "proto" then find_globals(constant, read, assigned, "inside") end
  end
end

--- Gives each call of count and the like an aggregate of its own.
---@param code string
---@param is_aggregate fun(name: string): boolean
---@param declarations string[]
---@return string
local function with_aggregates(code, is_aggregate, declarations)
  local pieces, from, at, known = {}, 1, 1, {}
  while at <= #code do
    local word = code:match("^[%a_][%w_]*", at)
    local open = word and is_aggregate(word) and code:match("^%s*()%(", at + #word)
    if open and not code:sub(1, at - 1):find "[^.][.:]%s*$" then
      local arguments = arguments_at(code, open)
      local name, keys = ("%s(%s)"):format(word, table.concat(arguments, ", ")), {}
      if word ~= "count" and #arguments == 0 then error(("%s: %s needs a value"):format(one_liner.NAME, name), 0) end
      for index = word == "count" and 1 or 2, #arguments do
        table.insert(keys, ("%q"):format(arguments[index]))
      end
      if not known[name] then
        known[name] = "nt_aggregate_" .. #declarations
        local declaration = "%s = nt.aggregate(%q, %q, { keys = { %s } })"
        table.insert(declarations, declaration:format(known[name], name, word, table.concat(keys, ", ")))
      end
      table.insert(pieces, code:sub(from, at - 1) .. known[name] .. ":add")
      from = at + #word
    end
    at = word and at + #word or (end_of_text(code, at) or at) + 1
  end
  return table.concat(pieces) .. code:sub(from)
end

--- A global that only functions assign becomes a register.
---@param code string
---@return nt.Source
function one_liner.source(code)
  local chunk, problem = load(code, "=" .. one_liner.NAME, "t")
  if not chunk then error(problem, 0) end
  local read, assigned, declarations = {}, {}, {}
  find_globals(chunk, read, assigned, "top")
  for name in pairs(read) do
    if name ~= "nt" and not assigned[name] and not AGGREGATES[name] and _G[name] == nil then
      table.insert(declarations, ("%s = nt.%s"):format(name, name))
    end
  end
  for name, place in pairs(assigned) do
    if place == "inside" then table.insert(declarations, ('%s = nt.reg "s64"'):format(name)) end
  end
  table.sort(declarations)
  local function is_aggregate(name) return AGGREGATES[name] and read[name] and not assigned[name] or false end
  code = with_aggregates(code, is_aggregate, declarations)
  table.insert(declarations, 1, ("nt = require %q"):format(API))
  local text = table.concat(declarations, "; ") .. "; " .. code
  return { path = fs.absolute "." .. "/one-liner", shown = one_liner.NAME, text = text, uses = {} }
end

return one_liner
