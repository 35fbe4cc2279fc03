--- A launch, as callbacks see it. Its fields are read from the journal's frames when they are first asked for.
local buffer = require "string.buffer"
local ffi = require "ffi"
local mistake = require "neutrino.mistake"
local scripts = require "neutrino.scripts"

--- Has both x, y and z, and 1, 2 and 3.
---@alias nt.Extent { x: integer, y: integer, z: integer, [integer]: integer }

---@class nt.Launch
---@field kernel nt.Kernel
---@field nth integer From 1, among this process's launches of the same code.
---@field grid nt.Extent
---@field block nt.Extent
---@field shared integer Dynamic shared memory, in bytes.
---@field args any[] Numbers, or the bytes of a struct as a string.
---@field blocks_per_sm integer Of the unprobed kernel.
---@field device integer
---@field stream integer
---@field range string? The innermost NVTX range.
---@field host string
---@field pid integer
---@field rank integer?
---@field start_ns integer? Since the run began.
---@field end_ns integer?
---@field probed boolean A `launch` callback may clear it.
---@field label string? A `launch` callback may set it.
---@field result any What this script's `result` callback returned.
---@field allocation fun(self: nt.Launch, address: integer): nt.Allocation?
---@field process nt.Process
---@field number integer In the journal; 0 before it is launched.
---@field bytes string Its frame.
---@field choices table? What `launch` callbacks have set.
---@field found table<nt.Allocation, nt.Allocation>
local Launch = {}

---@param launch nt.Launch
---@return any
local function frame_of(launch) return ffi.cast("const struct frame_launch *", launch.bytes) end

---@param launch nt.Launch
---@return string
local function packed_arguments(launch) return launch.bytes:sub(ffi.sizeof "struct frame_launch" + 1) end

---@param sizes any
---@return nt.Extent
local function extent(sizes) return { sizes[0], sizes[1], sizes[2], x = sizes[0], y = sizes[1], z = sizes[2] } end

---@param member string
---@return fun(launch: nt.Launch): integer?
local function time(member)
  return function(launch)
    local result = launch.process:result(launch.number)
    return result and result.timed ~= 0 and tonumber(result[member]) or nil
  end
end

---@param launch nt.Launch
---@param address any
---@return nt.Allocation?
local function allocation(launch, address)
  local process = launch.process
  if not tonumber(address) then mistake.raise("launch:allocation needs an address, got %s", mistake.show(address)) end
  if launch.number == 0 then process:catch_up "launches" end
  local held = process.allocations:find(
    tonumber(address) --[[@as number]],
    process.moments[launch.number] or process.allocations.count
  )
  if held and not launch.found[held] then
    local arg = launch.kernel.code:argument_into(packed_arguments(launch), held.base, held.bytes)
    launch.found[held] = { base = held.base, bytes = held.bytes, name = held.name, arg = arg }
  end
  return held and launch.found[held]
end

--- Kept once read.
---@type table<string, fun(launch: nt.Launch): any>
local STEADY = {
  grid = function(launch) return extent(frame_of(launch).grid) end,
  block = function(launch) return extent(frame_of(launch).block) end,
  args = function(launch) return launch.kernel.code:arguments(packed_arguments(launch)) end,
  found = function() return {} end,
  allocation = function() return allocation end,
  start_ns = time "start_ns",
  end_ns = time "end_ns",
  range = function(launch)
    if launch.number == 0 then launch.process:catch_up "launches" end
    return launch.process.texts[frame_of(launch).range]
  end,
  choices = function() return nil end,
}
for _, name in ipairs { "nth", "shared", "device", "stream", "blocks_per_sm" } do
  STEADY[name] = function(launch) return tonumber(frame_of(launch)[name]) end
end
for _, name in ipairs { "host", "pid", "rank" } do
  STEADY[name] = function(launch) return launch.process[name] end
end

---@type table<string, fun(launch: nt.Launch): any>
local CHANGING = {
  probed = function(launch)
    if launch.choices then return launch.choices.probed end
    return frame_of(launch).probed ~= 0
  end,
  label = function(launch)
    return launch.choices and launch.choices.label or launch.process.texts[frame_of(launch).label]
  end,
  result = function(launch)
    local returned = launch.process.returned[launch.number]
    local encoded = returned and scripts.current and returned[scripts.current.index]
    return encoded and buffer.decode(encoded)
  end,
}

local FIELDS = "kernel, nth, grid, block, shared, args, blocks_per_sm, device, stream, range, host, pid, rank, "
  .. "start_ns, end_ns, probed, label, result and :allocation"

function Launch.__index(launch, key)
  if CHANGING[key] then return CHANGING[key](launch) end
  if not STEADY[key] then mistake.raise("a launch has no field %s; it has %s", mistake.show(key), FIELDS) end
  rawset(launch, key, STEADY[key](launch))
  return rawget(launch, key)
end

function Launch.__newindex(launch, key, value)
  if not launch.choices or (key ~= "probed" and key ~= "label") then
    mistake.raise(
      "cannot set %s of a launch; only probed and label can be set, in a launch callback",
      mistake.show(key)
    )
  end
  if key == "label" and type(value) == "number" then value = tostring(value) end
  if key == "probed" then mistake.need(value or false, "boolean", "launch.probed") end
  if key == "label" and value ~= nil then mistake.need(value, "string", "launch.label") end
  launch.choices[key] = value
end

---@param launch nt.Launch
---@return fun(): nt.Launch?
function Launch.probed_launches(launch)
  if launch.number == 0 then
    mistake.raise "a launch has no records before it runs; read them in a result or report callback"
  end
  local pending = launch ---@type nt.Launch?
  return function()
    local current = pending
    pending = nil
    return current
  end
end

--- One that the journal holds.
---@param process nt.Process
---@param number integer
---@param kernel nt.Kernel
---@return nt.Launch
function Launch.recorded(process, number, kernel)
  return setmetatable({ process = process, number = number, bytes = process.launches[number], kernel = kernel }, Launch)
end

--- One that is about to be made.
---@param process nt.Process
---@param bytes string
---@param kernel nt.Kernel
---@param choices { probed: boolean, label: string? }
---@return nt.Launch
function Launch.pending(process, bytes, kernel, choices)
  return setmetatable({ process = process, number = 0, bytes = bytes, kernel = kernel, choices = choices }, Launch)
end

return Launch
