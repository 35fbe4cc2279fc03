--- Text files as people save them: with a byte-order mark, or as UTF-16, which PowerShell writes.
local ffi = require "ffi"
local fs = require "neutrino.fs"

ffi.cdef [[
  struct neutrino_text_status { char before[28]; uint16_t mode; char between[10]; uint64_t size; char after[208]; };
  int neutrino_text_statx(int folder, const char *path, int flags, unsigned mask, struct neutrino_text_status *status)
    __asm__("statx");
]]

local textfile = {}

local AT_FDCWD, STATX_TYPE_AND_SIZE, FILE_TYPE, REGULAR = -100, 0x201, 0xF000, 0x8000
local REPLACEMENT = 0xFFFD

---@param code integer
---@return string
local function utf8_of(code)
  if code < 0x80 then return string.char(code) end
  local tail, room = "", 0x40
  while code >= room do
    tail, code, room = string.char(0x80 + code % 64) .. tail, math.floor(code / 64), room / 2
  end
  return string.char(0x100 - 2 * room + code) .. tail
end

---@param bytes string
---@param big_endian boolean
---@return string
local function from_utf16(bytes, big_endian)
  local function unit(at)
    local first, second = bytes:byte(at, at + 1)
    return not second and REPLACEMENT or big_endian and first * 256 + second or second * 256 + first
  end
  local characters, at = {}, 1
  while at <= #bytes do
    local code, following = unit(at), unit(at + 2)
    if code >= 0xD800 and code < 0xDC00 and following >= 0xDC00 and following < 0xE000 then
      code, at = 0x10000 + (code - 0xD800) * 0x400 + following - 0xDC00, at + 2
    elseif code >= 0xD800 and code < 0xE000 then
      code = REPLACEMENT
    end
    characters[#characters + 1], at = utf8_of(code), at + 2
  end
  return table.concat(characters)
end

--- A file's bytes as UTF-8 with no mark. UTF-16 that has none is known by the zero beside its first character.
---@param bytes string
---@return string
function textfile.decode(bytes)
  if bytes:match "^\255\254" or bytes:match "^[^%z]%z[^%z]%z" then
    bytes = from_utf16(bytes, false)
  elseif bytes:match "^\254\255" or bytes:match "^%z[^%z]%z[^%z]" then
    bytes = from_utf16(bytes, true)
  end
  while bytes:sub(1, 3) == "\239\187\191" do
    bytes = bytes:sub(4)
  end
  return bytes
end

---@param path string
---@return string
function textfile.read(path) return textfile.decode(fs.read(path)) end

--- Nil for anything but an ordinary file of at most that size: a pipe or a device could be read for ever.
---@param path string
---@param most_bytes integer
---@return string?
function textfile.read_if_small(path, most_bytes)
  local status = ffi.new "struct neutrino_text_status" ---@type any
  if ffi.C.neutrino_text_statx(AT_FDCWD, path, 0, STATX_TYPE_AND_SIZE, status) ~= 0 then return nil end
  if bit.band(status.mode, FILE_TYPE) ~= REGULAR or status.size == 0 or status.size > most_bytes then return nil end
  local read, text = pcall(textfile.read, path)
  return read and text or nil
end

return textfile
