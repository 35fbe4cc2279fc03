--- What a `result` callback returns, as a FRAME_RETURNED holds it.
local buffer = require "string.buffer"
local core = require "neutrino.sys.core"
local ffi = require "ffi"

local returned = {}

--- Raises unless the value is plain data.
---@param launch integer
---@param script integer
---@param value any
---@return any head, string tail
function returned.encode(launch, script, value)
  local plain, encoded = pcall(buffer.encode, value)
  if not plain then error("it may return only plain data: " .. tostring(encoded):gsub("^.*:%d+: ", ""), 0) end
  local checksum = core.call.journal_checksum(launch, script, encoded, #encoded)
  return ffi.new("struct frame_returned", launch, script, checksum), encoded
end

---@param launch integer
---@param script integer
---@param encoded string
---@param checksum integer
---@return boolean is_whole, any value
function returned.decode(launch, script, encoded, checksum)
  if checksum ~= 0 and checksum ~= core.call.journal_checksum(launch, script, encoded, #encoded) then return false end
  return pcall(buffer.decode, encoded)
end

return returned
