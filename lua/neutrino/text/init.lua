--- UTF-8 text as a terminal shows it. Widths are in cells, and all but `clean` expect cleaned text.
local ffi = require "ffi"
local libc = require "neutrino.sys.libc"

local text = {}

local CHARACTER = "[^\128-\191][\128-\191]*"
local NOT_PLAIN = "[^ -~]"
local LC_CTYPE_MASK = 1
local LEAST_CODE = { 0, 0x80, 0x800, 0x10000 }
local SHORT_ESCAPES = { [9] = "\\t", [10] = "\\n", [13] = "\\r" }

--- The code point at a position and its length in bytes, or nil where the bytes are not UTF-8.
---@param bytes string
---@param at integer
---@return integer?, integer
local function decode(bytes, at)
  local lead = bytes:byte(at)
  if lead < 0x80 then return lead, 1 end
  if lead < 0xC0 or lead > 0xF4 then return nil, 1 end
  local length = lead < 0xE0 and 2 or lead < 0xF0 and 3 or 4
  local code = lead % 2 ^ (7 - length)
  for offset = 1, length - 1 do
    local byte = bytes:byte(at + offset) or 0
    if byte < 0x80 or byte > 0xBF then return nil, 1 end
    code = code * 64 + byte - 0x80
  end
  if code < LEAST_CODE[length] or code > 0x10FFFF or (code >= 0xD800 and code <= 0xDFFF) then return nil, 1 end
  return code, length
end

--- Controls, line separators and marks that reorder text, and the non-characters that XML and cairo refuse.
---@param code integer
---@return boolean
local function is_harmful(code)
  return code < 0x20
    or (code >= 0x7F and code <= 0x9F)
    or (code >= 0x2028 and code <= 0x202E)
    or (code >= 0x2066 and code <= 0x2069)
    or (code >= 0xFDD0 and code <= 0xFDEF)
    or code % 0x10000 >= 0xFFFE
end

--- Any value as one line of valid UTF-8, with what could control a terminal written as an escape.
---@param value any
---@return string
function text.clean(value)
  local bytes = tostring(value)
  if not bytes:find(NOT_PLAIN) then return bytes end
  local pieces, at = {}, 1
  while at <= #bytes do
    local code, length = decode(bytes, at)
    local piece = bytes:sub(at, at + length - 1)
    if not code or is_harmful(code) then
      piece = SHORT_ESCAPES[code] or (length == 1 and ("\\x%02x"):format(piece:byte()) or ("\\u{%x}"):format(code))
    end
    pieces[#pieces + 1], at = piece, at + length
  end
  return table.concat(pieces)
end

local utf8_locale

--- The C library knows the widths, but only under a UTF-8 locale, which is borrowed for this thread and this call.
---@type table<string, integer>
local widths = setmetatable({}, {
  __index = function(known, character)
    if not utf8_locale then
      utf8_locale = libc.newlocale(LC_CTYPE_MASK, "C.UTF-8", nil)
      if utf8_locale ~= nil then ffi.gc(utf8_locale, libc.freelocale) end
    end
    local previous = libc.uselocale(utf8_locale)
    local width = libc.wcwidth(decode(character, 1) or 0xFFFD)
    libc.uselocale(previous)
    known[character] = width < 0 and 1 or width
    return known[character]
  end,
})

--- What a reader would call the characters: each keeps the accents that combine with it.
---@param line string
---@return string[]
function text.characters(line)
  local characters = {}
  for character in line:gmatch(CHARACTER) do
    if widths[character] == 0 and #characters > 0 then
      characters[#characters] = characters[#characters] .. character
    else
      characters[#characters + 1] = character
    end
  end
  return characters
end

---@param line string
---@return integer
function text.width(line)
  if not line:find(NOT_PLAIN) then return #line end
  local width = 0
  for character in line:gmatch(CHARACTER) do
    width = width + widths[character]
  end
  return width
end

--- How many characters fit in a width, starting at `first` and moving by `step`.
---@param characters string[]
---@param first integer
---@param step 1|-1
---@param width number
---@return integer
local function count_fitting(characters, first, step, width)
  local count = 0
  while characters[first + count * step] do
    width = width - text.width(characters[first + count * step])
    if width < 0 then break end
    count = count + 1
  end
  return count
end

--- Shortens from the middle, since the names of related kernels often differ only at the end.
---@param line string
---@param width number
---@return string
function text.truncate(line, width)
  if text.width(line) <= width then return line end
  if width < 1 then return "" end
  local characters = text.characters(line)
  local head = table.concat(characters, "", 1, count_fitting(characters, 1, 1, math.ceil((width - 1) * 0.6)))
  local kept = count_fitting(characters, #characters, -1, width - 1 - text.width(head))
  return head .. "…" .. table.concat(characters, "", #characters - kept + 1)
end

---@param line string
---@param width number
---@param align? "left"|"right"
---@return string
function text.pad(line, width, align)
  local space = (" "):rep(width - text.width(line))
  return align == "right" and space .. line or line .. space
end

--- Breaks a paragraph at spaces, and inside any word that is longer than a line.
---@param paragraph string
---@param width number
---@return string[] lines at least one
function text.wrap(paragraph, width)
  local lines, line = {}, nil
  for word in paragraph:gmatch "[^ ]+" do
    if line and text.width(line) + 1 + text.width(word) <= width then
      line = line .. " " .. word
    else
      lines[#lines + 1] = line
      local characters, first = text.characters(word), 1
      repeat
        local last = first + math.max(1, count_fitting(characters, first, 1, width)) - 1
        line, first = table.concat(characters, "", first, last), last + 1
        if characters[first] then lines[#lines + 1] = line end
      until not characters[first]
    end
  end
  lines[#lines + 1] = line or ""
  return lines
end

return text
