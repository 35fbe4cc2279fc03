--- xxHash of strings and files, as 16 hexadecimal digits.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local libc = require "neutrino.sys.libc"

local hash = {}

--- Small enough to stay in the processor's cache between the read and the hash. Stored checksums depend on it.
local PIECE = 2 ^ 17
local O_NONBLOCK, O_CLOEXEC = 0x800, 0x80000

---@type any
local piece

---@param text string
---@return string
function hash.of_text(text) return bit.tohex(core.call.hash_bytes(text, #text), 16) end

---@param descriptor integer
---@param offset integer
---@param size integer
---@return boolean
local function read_piece(descriptor, offset, size)
  local done = 0
  while done < size do
    local got = tonumber(libc.pread(descriptor, piece + done, size - done, offset + done))
    if got <= 0 then return false end
    done = done + got
  end
  return true
end

--- Of the bytes from offset `from` up to `to`, a piece at a time. Nil if they cannot all be read.
---@param path string
---@param from integer
---@param to integer
---@return string?
function hash.of_file(path, from, to)
  local descriptor = libc.open(path, O_NONBLOCK + O_CLOEXEC)
  if descriptor < 0 then return nil end
  piece = piece or ffi.new("char[?]", PIECE)
  local chain, is_whole = ffi.new "uint64_t[2]", true
  for offset = from, to - 1, PIECE do
    local size = math.min(PIECE, to - offset)
    is_whole = read_piece(descriptor, offset, size)
    if not is_whole then break end
    chain[1] = core.call.hash_bytes(piece, size)
    chain[0] = core.call.hash_bytes(chain, ffi.sizeof(chain))
  end
  libc.close(descriptor)
  return is_whole and bit.tohex(chain[0], 16) or nil
end

return hash
