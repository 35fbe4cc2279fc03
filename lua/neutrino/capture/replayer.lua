--- Calls the replayer, the only reader of a capture's manifest and memory. It is a process of its own: core/replay,
--- with capture/replayer_main.lua in charge.
local buffer = require "string.buffer"
local core = require "neutrino.sys.core"
local environment = require "neutrino.run.environment"
local ffi = require "ffi"
local folder = require "neutrino.run.folder"
local fs = require "neutrino.sys.fs"
local libc = require "neutrino.sys.libc"

local replayer = {}

--- Calls `work` with a temporary folder.
---@generic T
---@param work fun(scratch: string): T
---@return T
function replayer.with_scratch(work)
  local parent = os.getenv "TMPDIR" or ""
  -- It gets a parent of its own, since staging folders that look abandoned are swept from theirs.
  local pattern = (fs.is_folder(parent) and parent ~= "" and parent or "/tmp") .. "/neutrino-replay-XXXXXX"
  local name = ffi.new("char[?]", #pattern + 1, pattern)
  if libc.mkdtemp(name) == nil then
    error(("cannot make a folder in %s; set TMPDIR"):format(pattern:match "^(.*)/"), 0)
  end
  local ok, result = pcall(folder.with_staging, ffi.string(name), work)
  os.remove(ffi.string(name))
  if not ok then error(result, 0) end
  return result
end

---@param action "describe"|"prune"|"validate"|"replay"|"once"
---@param scratch string
---@param settings table<string, string|number|boolean|string[]>
---@return string[]
function replayer.command(action, scratch, settings)
  local names, words = {}, { core.prefix .. "/lib/neutrino/replayer", action, scratch }
  for name, value in pairs(settings) do
    if value then table.insert(names, name) end
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local values = settings[name]
    for _, value in ipairs(type(values) == "table" and values or { values }) do
      words[#words + 1] = name .. "=" .. (type(value) == "number" and ("%.17g"):format(value) or tostring(value))
    end
  end
  return words
end

--- Its results. Raises if it fails.
---@param console nt.Console
---@param command string[] From `replayer.command`.
---@param scratch string
---@return table
function replayer.run(console, command, scratch)
  local path = scratch .. "/results"
  local status = environment.execute(console.host, command)
  if status > 128 then error(("the replay was ended by signal %d"):format(status - 128), 0) end
  if status ~= 0 then error("the replayer failed", 0) end
  local results = buffer.decode(fs.read(path)) --[[@as table]]
  os.remove(path)
  if results.error then replayer.fail(console, results.error) end
  return results
end

--- Raises a message's first line, after printing the others, which are a compiler's.
---@param console nt.Console
---@param message string
function replayer.fail(console, message)
  local first, rest = message:match "^([^\n]-):?\n(.*)$"
  for line in (rest or ""):gmatch "[^\n]+" do
    console.err:line(console.err:style(line))
  end
  error(first or message, 0)
end

---@param console nt.Console
---@param path string
---@param scratch string
---@return table capture As capture.json has it.
function replayer.describe(console, path, scratch)
  return replayer.run(console, replayer.command("describe", scratch, { capture = path }), scratch).capture
end

--- The setting `driver`: nil for NVIDIA's.
---@param device nt.DeviceChoice
---@return string?
function replayer.driver(device) return device.kind == "cpu" and core.prefix .. "/lib/neutrino/cpu/libcuda.so.1" or nil end

--- The settings for a command's tolerances and types. `--type '1 -> +16=f32'` becomes "f32=arg 1 → +16".
---@param options table
---@return table
function replayer.comparing(options)
  local types = {}
  for index, choice in ipairs(options.type) do
    local array, name = choice:match "^(.+)=([^=]*)$"
    if array then
      types[index] = name .. "=" .. array:gsub("%s*%->%s*", " → "):gsub("^%d", "arg %0")
    else
      types[index] = choice
    end
  end
  return { atol = options.atol, rtol = options.rtol, ulps = options.ulps, equal_nan = options.equal_nan, type = types }
end

return replayer
