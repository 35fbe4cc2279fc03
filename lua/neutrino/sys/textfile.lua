--- Text files that people write or edit. They are UTF-8, and may start with a byte-order mark.
local fs = require "neutrino.sys.fs"
local utf8 = require "neutrino.sys.utf8"

local textfile = {}

local BYTE_ORDER_MARK = "\239\187\191"
local NOT_UTF8 = "%s is not UTF-8 text: line %d has %s. Save it as UTF-8, or convert it with iconv -f %s -t UTF-8"

---@param bytes string
---@param position integer
---@return integer
local function line_at(bytes, position) return select(2, bytes:sub(1, position):gsub("\n", "")) + 1 end

---@param bytes string
---@return integer
local function first_invalid_line(bytes)
  local number = 1
  for line in bytes:gmatch "([^\n]*)\n" do
    if not utf8.is_valid(line) then break end
    number = number + 1
  end
  return number
end

--- A file's text, or nil and why it has none.
---@param bytes string
---@param name string For the message.
---@return string? text, string? problem
function textfile.decode(bytes, name)
  -- Zeros are valid UTF-8, but text has them only at its end, where a C program may have written its terminator.
  local zero = bytes:find("\0", 1, true)
  if zero and bytes:find("%Z", zero) then
    return nil, NOT_UTF8:format(name, line_at(bytes, zero), "zero bytes, as UTF-16 has", "UTF-16")
  end
  if not utf8.is_valid(bytes) then
    local cause = "a character in another encoding, such as Windows-1252"
    return nil, NOT_UTF8:format(name, first_invalid_line(bytes), cause, "WINDOWS-1252")
  end
  if bytes:sub(1, #BYTE_ORDER_MARK) == BYTE_ORDER_MARK then return bytes:sub(#BYTE_ORDER_MARK + 1) end
  return bytes
end

--- Raises if the file cannot be read, or is not UTF-8.
---@param path string
---@return string
function textfile.read(path)
  local text, problem = textfile.decode(fs.read(path), path)
  return text or error(problem, 0)
end

--- Nil where `fs.read_if_small` is, and nil and a message if the file is not UTF-8.
---@param path string
---@param most_bytes number
---@return string? text, string? problem
function textfile.read_if_small(path, most_bytes)
  local bytes = fs.read_if_small(path, most_bytes)
  if not bytes then return nil end
  return textfile.decode(bytes, path)
end

return textfile
