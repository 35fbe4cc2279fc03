--- Where the replayer's process starts. capture/replayer.lua is its only caller, and has checked the values.
---   replayer describe|prune|validate|replay|once SCRATCH NAME=VALUE...
--- Each action but `once` leaves a table in SCRATCH/results, in the format of LuaJIT's string.buffer. JSON would take
--- longer than the comparison, for a capture with thousands of arrays.
local Elements = require "neutrino.capture.elements"
local buffer = require "string.buffer"
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local fs = require "neutrino.sys.fs"
local libc = require "neutrino.sys.libc"
local results = require "neutrino.capture.results"
local trials = require "neutrino.capture.trials"

local C = core.C

local STDOUT, O_WRONLY = 1, 1

--- Each NAME=VALUE, as text. A flag that is off is left out.
---@class nt.ReplayerSettings
---@field scratch string
---@field type string[] Each is TYPE or TYPE=ARRAY.
---@field [string] string?

---@param host any A `struct replayer`.
---@return nt.ReplayerSettings
local function read_settings(host)
  local settings = { scratch = ffi.string(host.arguments[1]), type = {} }
  for index = 2, host.argument_count - 1 do
    local name, value = ffi.string(host.arguments[index]):match "^([^=]*)=?(.*)$"
    if name == "type" then
      table.insert(settings.type, value)
    else
      settings[name] = value
    end
  end
  return settings
end

---@param host any
---@param side integer
---@param path string?
---@return any view A `struct capture_view`.
local function open_capture(host, side, path) return core.must(host.capture_open, side, path or "") end

---@type table<string, fun(host: any, settings: nt.ReplayerSettings): table>
local actions = {}

function actions.describe(host, settings)
  return { capture = results.capture(open_capture(host, C.REFERENCE, settings.capture)) }
end

--- Takes out of a new capture the allocations that its kernel is not given and does not touch. Where that cannot be
--- told, they stay, and `doubt` says why.
function actions.prune(host, settings)
  local view = open_capture(host, C.REFERENCE, settings.capture)
  local kept = ffi.new("bool[?]", view.tables[C.TABLE_REGIONS].length / ffi.sizeof "struct capture_region" + 1)
  if not host.prune_keep_given(view.capture, kept) then return {} end
  if host.prune_may_follow(view.capture, kept) then
    -- The program has shown what the kernel prints.
    libc.dup2(libc.open("/dev/null", O_WRONLY), STDOUT)
    local is_known, doubt = pcall(trials.find_touched, host, view, settings, kept)
    if not is_known then return { doubt = doubt } end
  end
  if host.prune_keep_given(view.capture, kept) then
    core.must(host.prune_write, view.capture, kept, settings.capture)
  end
  return {}
end

function actions.validate(host, settings)
  local elements = Elements.new(host, settings)
  local reference = open_capture(host, C.REFERENCE, settings.capture)
  local other = open_capture(host, C.OTHER, settings.other)
  local traces = { host.trace_capture(reference.capture), host.trace_capture(other.capture) }
  local comparison = results.compare(elements, reference, { reference.outcome, other.outcome }, traces)
  host.trace_free(traces[1])
  host.trace_free(traces[2])
  return { capture = results.capture(reference), other = results.capture(other), comparison = comparison }
end

function actions.replay(host, settings)
  local elements = Elements.new(host, settings)
  local capture = open_capture(host, C.REFERENCE, settings.capture)
  local all = trials.run_all(host, elements, capture, settings)
  all.capture = results.capture(capture)
  return all
end

---@param pointer lightuserdata
local function main(pointer)
  local host = core.cast("replayer", pointer)
  local action = host.argument_count >= 2 and ffi.string(host.arguments[0])
  if not actions[action] and action ~= "once" then
    error("this is a part of 'neutrino replay', and is not run by hand", 0)
  end
  local settings = read_settings(host)
  -- The hook is in this process, and saves its last results when the process exits in the ordinary way.
  if action == "once" then
    trials.run_once(host, open_capture(host, C.REFERENCE, settings.capture), settings)
    return
  end
  host.exits_at_once = true
  local ok, result = pcall(actions[action], host, settings)
  fs.write(settings.scratch .. "/results", buffer.encode(ok and result or { error = result }))
end

return { main = main }
