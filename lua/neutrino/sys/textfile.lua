--- Text files as people save them: with a byte-order mark, or as UTF-16, which PowerShell writes.
local fs = require "neutrino.sys.fs"

local textfile = {}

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
  local size = fs.ordinary_size(path)
  if not size or size == 0 or size > most_bytes then return nil end
  local read, text = pcall(textfile.read, path)
  return read and text or nil
end

return textfile
