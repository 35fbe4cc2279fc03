--- UTF-8, through utf8proc.
local core = require "neutrino.sys.core"
local ffi = require "ffi"

-- Under names of our own, since scripts share the FFI.
ffi.cdef [[
  ptrdiff_t neutrino_utf8_next(const char *text, ptrdiff_t size, int32_t *code) __asm__("utf8proc_iterate");
  ptrdiff_t neutrino_utf8_count(const char *text, ptrdiff_t size, int32_t *codes, ptrdiff_t room, int options)
    __asm__("utf8proc_decompose");
  int neutrino_utf8_width(int32_t code) __asm__("utf8proc_charwidth");
]]

local utf8 = {}

local library
local decoded = ffi.new "int32_t[1]"

--- Opened at first use, so that a program under the hook seldom has to load it.
---@return any
local function utf8proc()
  library = library or core.library("libutf8proc.so", "libutf8proc-dev")
  return library
end

---@param bytes string
---@return boolean
function utf8.is_valid(bytes) return utf8proc().neutrino_utf8_count(bytes, #bytes, nil, 0, 0) >= 0 end

--- Iterates each character and its code point. A byte that is part of no character comes alone, with no code point.
---@param bytes string
---@return fun(): string?, integer?
function utf8.characters(bytes)
  local done = 0
  return function()
    if done == #bytes then return nil end
    local first = done + 1
    local length = utf8proc().neutrino_utf8_next(ffi.cast("const char *", bytes) + done, #bytes - done, decoded)
    if length < 0 then
      done = first
      return bytes:sub(first, first), nil
    end
    done = done + tonumber(length)
    return bytes:sub(first, done), decoded[0]
  end
end

--- How many cells of a terminal a character takes.
---@param code integer
---@return integer
function utf8.width(code) return utf8proc().neutrino_utf8_width(code) end

return utf8
