--- Base64, for pictures inside a page.
local ffi = require "ffi"

local DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

---@param bytes string
---@return string
return function(bytes)
  local groups, padded = math.ceil(#bytes / 3), bytes .. "\0\0"
  local encoded = ffi.new("uint8_t[?]", 4 * groups)
  for group = 0, groups - 1 do
    local a, b, c = padded:byte(3 * group + 1, 3 * group + 3)
    local word = bit.bor(bit.lshift(a, 16), bit.lshift(b, 8), c)
    encoded[4 * group] = DIGITS:byte(bit.rshift(word, 18) + 1)
    encoded[4 * group + 1] = DIGITS:byte(bit.band(bit.rshift(word, 12), 63) + 1)
    encoded[4 * group + 2] = DIGITS:byte(bit.band(bit.rshift(word, 6), 63) + 1)
    encoded[4 * group + 3] = DIGITS:byte(bit.band(word, 63) + 1)
  end
  local padding = 3 * groups - #bytes
  return ffi.string(encoded, 4 * groups - padding) .. ("="):rep(padding)
end
