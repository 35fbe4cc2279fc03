--- What a journal says of a device.
local ffi = require "ffi"

--- An attribute that the driver would not tell is nil.
---@class nt.Device
---@field gpu integer From 0 in the run. Processes may know one device by different ordinals.
---@field host string
---@field name string
---@field arch string Such as "sm_90".
---@field multiprocessors integer
---@field uuid string?
---@field bus string?
---@field integrated boolean
---@field memory_bytes integer?
---@field memory_bytes_per_second number? The peak.
---@field [string] any The rest of `struct frame_device`.

local device = {
  NUMBERS = "multiprocessors memory_bytes clock_khz memory_clock_khz memory_bus_bits l2_bytes constant_bytes "
    .. "async_engines fp32_per_fp64 warp_size threads_per_sm blocks_per_sm registers_per_sm shared_per_sm "
    .. "threads_per_block registers_per_block shared_per_block shared_per_block_optin reserved_shared_per_block",
}

---@param bytes string
---@return string?
local function spell_uuid(bytes)
  if not bytes:find "%Z" then return nil end
  local digits = ("%02x"):rep(16):format(bytes:byte(1, 16))
  return table.concat({ digits:match "(........)(....)(....)(....)(.*)" }, "-")
end

---@param frame any A `struct frame_device`.
---@param texts string[]
---@return nt.Device
function device.read(frame, texts)
  local made = {} ---@type any
  made.name = texts[frame.name] or ""
  made.arch = "sm_" .. frame.sm
  made.bus = texts[frame.bus]
  made.uuid, made.integrated = spell_uuid(ffi.string(frame.uuid, 16)), frame.integrated ~= 0
  for name in device.NUMBERS:gmatch "%S+" do
    made[name] = frame[name] ~= 0 and tonumber(frame[name]) or nil
  end
  for name in ("max_block max_grid"):gmatch "%S+" do
    made[name] = frame[name][0] ~= 0 and { frame[name][0], frame[name][1], frame[name][2] } or nil
  end
  -- Memory moves data on both edges of its clock.
  local peak = 2 * 1000 * frame.memory_clock_khz * frame.memory_bus_bits / 8
  made.memory_bytes_per_second = peak > 0 and peak or nil
  return made
end

return device
