--- Loads a run's scripts, and holds what they declare. There is one such set in a Lua state.
local Compiler = require "neutrino.compiler"
local core = require "neutrino.core"
local ffi = require "ffi"
local freeze = require "neutrino.compiler.freeze"
local fs = require "neutrino.fs"
local mistake = require "neutrino.mistake"
local textfile = require "neutrino.textfile"

--- A script's file, as a run keeps it.
---@class nt.Source
---@field path string Absolute.
---@field shown string As the user wrote it, for messages.
---@field text string

---@class nt.Script
---@field index integer From 0.
---@field name string
---@field source nt.Source
---@field callbacks table<string, function[]>
---@field names table<string, true> Of its maps.
---@field returned any What its top level returned, for nt.use.

---@class nt.Setting
---@field script string?
---@field name string
---@field value string
---@field used boolean?

local scripts = {
  --- In the order in which their callbacks run.
  ---@type nt.Script[]
  loaded = {},
  --- The one that is loading, or whose callback is running.
  ---@type nt.Script?
  current = nil,
  loading = false,
  ---@type nt.Probe[]
  probes = {},
  ---@type nt.Map[]
  maps = {},
  ---@type nt.Setting[]
  settings = {},
  --- The names of every nt.param.
  ---@type string[]
  parameters = {},
  --- A `struct probe_set`.
  ---@type any
  probe_set = nil,
  ---@type nt.Compiler
  compiler = nil,
}

---@type table<string, nt.Source>
local saved_sources = {}
---@type table<string, nt.Script>
local by_path = {}
local script_count = 0
local state_counts = { [32] = 0, [64] = 0 }

---@return string
function scripts.bundled_folder() return core.prefix .. "/share/neutrino/probes" end

--- The names of the bundled probes.
---@return string[]
function scripts.bundled()
  local names = {}
  for index, path in ipairs(fs.list(scripts.bundled_folder(), "*.lua")) do
    names[index] = path:match "([^/]*)%.lua$"
  end
  return names
end

--- A path, or else a bundled probe's name, with or without .lua.
---@param name string
---@param folder string? What a relative path starts from, if not the current folder.
---@return nt.Source?
function scripts.find(name, folder)
  local path = folder and name:sub(1, 1) ~= "/" and folder .. "/" .. name or name
  local candidates = { name:match "%.lua$" and path or path .. ".lua" }
  if not name:find "/" then candidates[2] = scripts.bundled_folder() .. "/" .. name:gsub("%.lua$", "") .. ".lua" end
  -- A program often has its probe's name, so a file without the extension must at least not be one.
  if not fs.is_program(path) or name:find "/" then table.insert(candidates, 1, path) end
  for _, candidate in ipairs(candidates) do
    local absolute = fs.absolute(candidate)
    if saved_sources[absolute] then return saved_sources[absolute] end
    if fs.is_file(candidate) then
      local shown = candidate:sub(1, #path) == path and name .. candidate:sub(#path + 1) or candidate:match "[^/]*$"
      return { path = absolute, shown = shown, text = textfile.read(candidate) }
    end
  end
end

--- Scripts run inside other people's programs, whose stdout and exit are their own.
local function confine()
  rawset(io, "stdout", io.stderr)
  io.output(io.stderr)
  rawset(_G, "print", function(...)
    local words = { ... }
    for index = 1, select("#", ...) do
      words[index] = tostring(words[index])
    end
    io.stderr:write(table.concat(words, "\t") .. "\n")
  end)
  rawset(
    os,
    "exit",
    function() mistake.raise "a script cannot exit; to fail a run, use run:check in a report callback" end
  )
  freeze.opaque[print], freeze.opaque[os.exit] = "print", "os.exit"
end

--- Lua shortens a long path in its messages.
---@param message any
---@param source nt.Source
---@return string
local function with_whole_path(message, source)
  return (
    tostring(message):gsub(
      "^%.%.%.(.-)(:%d+:)",
      function(tail, line) return source.shown:sub(-#tail) == tail and source.shown .. line or nil end
    )
  )
end

---@param source nt.Source
---@return function
local function parse(source)
  if source.text:find "%z" then
    error(source.shown .. ": expected a Lua script, got a binary file; the command goes after --", 0)
  end
  local chunk, problem = load(source.text, "@" .. source.shown, "t", setmetatable({}, { __index = _G }))
  return chunk or error(with_whole_path(problem, source), 0)
end

--- Runs a script's top level, unless that has been done, and gives what it returned.
---@param source nt.Source
---@return any
function scripts.load(source)
  if by_path[source.path] then return by_path[source.path].returned end
  if script_count == core.C.SPLICE_MAX_SCRIPTS then mistake.raise("a run may have at most %d scripts", script_count) end
  local script = {
    index = script_count,
    name = source.path:match "[^/]*$":gsub("%.lua$", ""),
    source = source,
    callbacks = {},
    names = {},
  }
  script_count, by_path[source.path] = script_count + 1, script
  package.path = package.path .. ";" .. source.path:gsub("[^/]*$", "", 1) .. "?.lua"
  local user = scripts.current
  scripts.current = script
  local ok, result = pcall(parse(source))
  scripts.current = user
  if not ok then error(with_whole_path(result, source), 0) end
  scripts.loaded[#scripts.loaded + 1], script.returned = script, result
  return result
end

---@param text string
---@return nt.Setting
local function parse_setting(text)
  local name, value = text:match "^([^=]+)=(.*)$"
  if not name then error(("--set needs NAME=VALUE, got '%s'"):format(text), 0) end
  local script, bare = name:match "^(.+)%.([^.]+)$"
  return { script = script and script:gsub("%.lua$", ""), name = bare or name, value = value }
end

local function check_settings()
  for _, setting in ipairs(scripts.settings) do
    if not setting.used then
      local known = #scripts.parameters > 0 and "there are " .. table.concat(scripts.parameters, ", ")
        or "these scripts have none"
      error(
        ("--set %s%s: no script has that parameter; %s"):format(
          setting.script and setting.script .. "." or "",
          setting.name,
          known
        ),
        0
      )
    end
  end
end

--- Loads the scripts of a run, and readies the compiler.
---@param setup nt.Setup
function scripts.start(setup)
  confine()
  scripts.probe_set = ffi.gc(core.call.probes_new(), core.call.probes_delete)
  assert(scripts.probe_set ~= nil, "out of memory")
  for index, text in ipairs(setup.settings) do
    scripts.settings[index] = parse_setting(text)
  end
  for _, source in ipairs(setup.sources) do
    saved_sources[source.path] = source
  end
  scripts.loading = true
  for _, path in ipairs(setup.scripts) do
    scripts.load(saved_sources[path])
  end
  scripts.loading = false
  check_settings()
  scripts.compiler = Compiler.new(
    scripts.probes,
    scripts.maps,
    function(text) return core.must(core.call.fragment_verify, scripts.probe_set, text) end
  )
  scripts.compiler.sample_blocks = setup.sample_blocks
end

--- The script that is making a declaration.
---@param what string
---@return nt.Script
function scripts.declaring(what)
  if not scripts.loading then mistake.raise("%s belongs at the top level of a script, not in a callback", what) end
  return scripts.current
end

--- A PTX register that keeps its value for a whole thread.
---@param bits 32|64
---@return string
function scripts.new_state(bits)
  local index = state_counts[bits]
  if index == core.C.SPLICE_MAX_STATES then
    mistake.raise("a run may have at most %d registers and counter fields of %d bits", index, bits)
  end
  state_counts[bits] = index + 1
  return ("%%nt_state%d_%d"):format(bits, index)
end

---@param event string
---@return boolean
function scripts.listen_to(event)
  for _, script in ipairs(scripts.loaded) do
    if script.callbacks[event] then return true end
  end
  return false
end

--- The stack, less Neutrino's own frames.
---@param message any
---@return string
local function traceback(message)
  local lines = { with_whole_path(message, scripts.current.source) }
  local own = "@" .. core.prefix .. "/share/neutrino/lua/"
  for level = 2, 40 do
    local frame = debug.getinfo(level, "Sln")
    if not frame then break end
    if frame.currentline > 0 and frame.source:sub(1, #own) ~= own then
      lines[#lines + 1] = ("  at %s:%d%s"):format(
        frame.source:sub(2),
        frame.currentline,
        frame.name and ", in " .. frame.name or ""
      )
    end
  end
  return table.concat(lines, "\n")
end

--- Runs every callback for `event`. One that raises is reported to `on_failure`, and is not run again.
---@param event string
---@param argument any
---@param on_failure fun(message: string)
---@param on_return fun(script: nt.Script, returned: any)? May raise too.
function scripts.notify(event, argument, on_failure, on_return)
  for _, script in ipairs(scripts.loaded) do
    local callbacks = script.callbacks[event] or {}
    scripts.current = script
    for index, callback in ipairs(callbacks) do
      local ok, result = xpcall(callback, traceback, argument)
      if ok and result ~= nil and on_return then
        ok, result = pcall(on_return, script, result)
      end
      if not ok then
        callbacks[index] = function() end
        on_failure(("the %s callback of %s failed: %s"):format(event, script.source.shown, result))
      end
    end
  end
  scripts.current = nil
end

return scripts
