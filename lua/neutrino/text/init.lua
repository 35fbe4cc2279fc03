--- UTF-8 text as a terminal shows it. Widths are in cells, and all but `clean` expect cleaned text.
local utf8 = require "neutrino.sys.utf8"

local text = {}

local NOT_PLAIN = "[^ -~]"
local SHORT_ESCAPES = { ["\t"] = "\\t", ["\n"] = "\\n", ["\r"] = "\\r" }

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
  local pieces = {}
  for character, code in utf8.characters(bytes) do
    if code and not is_harmful(code) then
      table.insert(pieces, character)
    elseif #character == 1 then
      table.insert(pieces, SHORT_ESCAPES[character] or ("\\x%02x"):format(character:byte()))
    else
      table.insert(pieces, ("\\u{%x}"):format(code))
    end
  end
  return table.concat(pieces)
end

--- What a reader would call the characters: each keeps the accents that combine with it.
---@param line string
---@return string[]
function text.characters(line)
  local characters = {}
  for character, code in utf8.characters(line) do
    if code and utf8.width(code) == 0 and #characters > 0 then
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
  for _, code in utf8.characters(line) do
    width = width + (code and utf8.width(code) or 1)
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
      if line then table.insert(lines, line) end
      local characters, first = text.characters(word), 1
      repeat
        local last = first + math.max(1, count_fitting(characters, first, 1, width)) - 1
        line = table.concat(characters, "", first, last)
        first = last + 1
        if characters[first] then table.insert(lines, line) end
      until not characters[first]
    end
  end
  lines[#lines + 1] = line or ""
  return lines
end

return text
