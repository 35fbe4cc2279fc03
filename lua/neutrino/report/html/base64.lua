--- Base64, for pictures inside a page, by the C library's b64_ntop.
local core = require "neutrino.sys.core"
local ffi = require "ffi"

ffi.cdef 'int neutrino_base64(const char *bytes, size_t size, char *text, size_t room) __asm__("__b64_ntop");'

local libresolv = core.library("libresolv.so.2", "libc6")

---@param bytes string
---@return string
return function(bytes)
  local room = 4 * math.ceil(#bytes / 3) + 1
  local text = ffi.new("char[?]", room)
  return ffi.string(text, libresolv.neutrino_base64(bytes, #bytes, text, room))
end
