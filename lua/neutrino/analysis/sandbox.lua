--- Runs Lua that was saved in a run, which may be someone else's, with no way to files, processes, the environment or
--- the FFI. What is not listed here does not exist there.
local membrane = require "neutrino.analysis.membrane"
local mistake = require "neutrino.sys.mistake"
local terminal = require "neutrino.text.terminal"

local sandbox = {}

local SHARED = "_VERSION assert error ipairs next pairs pcall rawequal rawget rawset select setmetatable tonumber "
  .. "tostring type unpack xpcall"
local LIBRARIES = "bit coroutine math string table"

---@param what string
local function refuse(what)
  mistake.raise(
    "%s is not available to a script saved in a run; if you trust the script, name its file: neutrino analyze SCRIPT RUN",
    what
  )
end

---@param name string
---@param members table
---@return table
local function partial_library(name, members)
  return setmetatable(members, { __index = function(_, key) refuse(name .. "." .. tostring(key)) end })
end

---@return table
local function safe_io()
  local stream = {}
  function stream.write(_, ...)
    -- Escape sequences could take over the terminal.
    io.stderr:write((table.concat({ ... }):gsub("[^\t\n]+", terminal.clean)))
    return stream
  end
  function stream.flush() return true end
  return partial_library("io", { stdout = stream, stderr = stream, write = function(...) return stream:write(...) end })
end

--- Never bytecode, which can do anything; and never compiled, so that a fault in the JIT is out of reach too.
---@param text any
---@param name any
---@param environment table
---@return function?, string?
local function load_text(text, name, environment)
  local chunk, problem = load(text, name, "t", environment)
  if chunk then jit.off(chunk, true) end
  return chunk, problem
end

---@param modules table<string, nt.Source> Those that the run saved.
---@return table
local function new_globals(modules)
  local globals = {}
  for name in SHARED:gmatch "%S+" do
    globals[name] = _G[name]
  end
  local loaded = { neutrino = membrane.api(require "neutrino"), io = safe_io() } ---@type table<string, any>
  local write = loaded.io.write
  loaded.os = partial_library("os", { clock = os.clock, date = os.date, difftime = os.difftime, time = os.time })
  for name in LIBRARIES:gmatch "%S+" do
    loaded[name] = {}
    for key, member in pairs(_G[name]) do
      loaded[name][key] = member
    end
  end
  loaded.string.dump = nil
  for name, library in pairs(loaded) do
    if name ~= "neutrino" then globals[name] = library end
  end

  function globals.print(...)
    local words = { ... }
    for index = 1, select("#", ...) do
      words[index] = tostring(words[index])
    end
    write(table.concat(words, "\t"), "\n")
  end
  --- Only tables show theirs: the metatable of strings would give away our own string library.
  function globals.getmetatable(value)
    local class = type(value) == "table" and getmetatable(value) or nil
    return not membrane.is_shared(class) and class or nil
  end
  function globals.load(text, name, _, environment)
    return load_text(text, name, type(environment) == "table" and environment or globals)
  end
  function globals.require(name)
    if loaded[name] == nil then
      local source = modules[name] or refuse(("require %s"):format(mistake.show(name)))
      local result = assert(load_text(source.text, "@" .. source.shown, globals))(name)
      loaded[name] = result == nil or result
    end
    return loaded[name]
  end
  for name in ("dofile loadfile getfenv setfenv module newproxy"):gmatch "%S+" do
    globals[name] = function() refuse(name) end
  end
  for name in ("debug jit package"):gmatch "%S+" do
    globals[name] = partial_library(name, {})
  end
  globals._G, globals.loadstring, globals.collectgarbage = globals, globals.load, function() return 0 end
  return globals
end

--- Gives what `scripts` compiles a saved script's text with. Such scripts share one set of libraries and modules.
---@param modules table<string, nt.Source>
---@return fun(source: nt.Source): function?, string?
function sandbox.new(modules)
  local globals = new_globals(modules)
  return function(source)
    local chunk, problem = load_text(source.text, "@" .. source.shown, setmetatable({}, { __index = globals }))
    return chunk and function() return membrane.lend(chunk()) end, problem
  end
end

return sandbox
