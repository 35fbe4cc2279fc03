--- Fatbins and cubins made byte by byte, in shapes that no compiler writes.
local images = {}

--- Little-endian numbers, each `width` bytes wide.
local function numbers(width, ...)
  local bytes = {}
  for _, number in ipairs { ... } do
    for shift = 0, width - 1 do
      bytes[#bytes + 1] = string.char(math.floor(number / 256 ^ shift) % 256)
    end
  end
  return table.concat(bytes)
end
images.numbers = numbers

--- A zstd frame that unpacks to `text`, and then `blanks` spaces.
---@param text string under 128 KiB
---@param blanks integer
---@return string
function images.zstd(text, blanks)
  local BLOCK, RAW, REPEATED, LAST = 2 ^ 17, 0, 2, 1
  local function blank_block(size, flags) return numbers(3, size * 8 + REPEATED + flags) .. " " end
  return "\40\181\47\253\0\56"
    .. numbers(3, #text * 8 + RAW)
    .. text
    .. blank_block(BLOCK, 0):rep(math.floor(blanks / BLOCK))
    .. blank_block(blanks % BLOCK, LAST)
end

--- An entry of a fatbin. With `unpacked`, its payload is a zstd frame that claims that size.
---@param kind "ptx"|"cubin"
---@param sm integer
---@param payload string
---@param unpacked? integer
---@return string
function images.entry(kind, sm, payload, unpacked)
  return numbers(4, kind == "ptx" and 1 or 2, 64, #payload, 0, #payload, 0, 0, sm)
    .. numbers(8, 0, unpacked and 0x8000 or 0, 0, unpacked or 0)
    .. payload
end

---@param entries string
---@return string
function images.fatbin(entries) return numbers(4, 0xBA55ED50, 0x100001) .. numbers(8, #entries) .. entries end

---@class images.Section
---@field name string
---@field bytes? string
---@field shares? integer the section, from 1, whose bytes are also these

--- An sm_80 cubin. Each of `kernels` gets a symbol, and so does each of `copies`, which all share the first's name.
---@param sections images.Section[]
---@param kernels? string[]
---@param copies? integer
---@return string
function images.cubin(sections, kernels, copies)
  local names, names_size = { "\0" }, 1
  local function name_at(name)
    names[#names + 1], names_size = name .. "\0", names_size + #name + 1
    return names_size - #name - 1
  end
  local symbols = { ("\0"):rep(24) }
  for index, kernel in ipairs(kernels or {}) do
    symbols[index + 1] = numbers(4, name_at(kernel), 0x11012) .. numbers(8, 0, 0)
  end
  symbols[#symbols + 1] = (symbols[2] or ""):rep(copies or 0)

  local contents, headers, places, offset = {}, { ("\0"):rep(64) }, {}, 64
  local function add(name, type, bytes, place)
    place = place or { offset, #bytes }
    contents[#contents + 1], offset = bytes, offset + #bytes
    headers[#headers + 1] = numbers(4, name, type)
      .. numbers(8, 0, 0, unpack(place))
      .. numbers(4, #sections + 2, 0)
      .. numbers(8, 1, 0)
    return place
  end
  for index, section in ipairs(sections) do
    places[index] = add(name_at(section.name), 1, section.bytes or "", places[section.shares])
  end
  add(name_at ".symtab", 2, table.concat(symbols))
  local strings_name = name_at ".strtab"
  add(strings_name, 3, table.concat(names) .. ("\0"):rep(-(offset + names_size) % 8))
  return "\127ELF\2\1\1\51\7\0\0\0\0\0\0\0"
    .. numbers(2, 2, 190, 1, 0)
    .. numbers(8, 0, 0, offset)
    .. numbers(2, 80, 80, 64, 0, 0, 64, #headers, #headers - 1)
    .. table.concat(contents)
    .. table.concat(headers)
end

return images
