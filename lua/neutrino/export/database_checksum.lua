--- run.sqlite's checksum. It is kept in the header as the schema's version, which SQLite lets be any number. SQLite
--- counts the transactions there too, and that tells a user's own changes from damage.
local fs = require "neutrino.sys.fs"
local hash = require "neutrino.sys.hash"

local checksum = {}

--- Offsets of big-endian words, from https://sqlite.org/fileformat.html.
local TRANSACTIONS, SCHEMA_VERSION = 24, 40
local ONLY_OURS = "\0\0\0\1"
--- The first byte of a checksum has this bit, which no count of changes to a schema reaches.
local MARK = 0x40

---@param path string
---@return string
local function of(path)
  local before = hash.of_file(path, 0, SCHEMA_VERSION) or ""
  local sum = hash.of_text(before .. (hash.of_file(path, SCHEMA_VERSION + 4, fs.ordinary_size(path) or 0) or ""))
  local function byte(number) return tonumber(sum:sub(2 * number - 1, 2 * number), 16) end
  return string.char(MARK + byte(1) % (MARK / 2), byte(2), byte(3), byte(4))
end

---@param path string Of a database that was written in one transaction.
function checksum.add(path)
  local sum, file = of(path), io.open(path, "r+b")
  local written = file and file:seek("set", SCHEMA_VERSION) and file:write(sum)
  if not (file and file:close() and written) then error("cannot write run.sqlite's checksum", 0) end
end

---@param path string Of an ordinary file.
function checksum.verify(path)
  local file = io.open(path, "rb")
  if not file then return end
  local header = file:read(SCHEMA_VERSION + 4) or ""
  file:close()
  local stored = header:sub(SCHEMA_VERSION + 1)
  local has_one = #stored == 4 and stored:byte() >= MARK and header:sub(TRANSACTIONS + 1, TRANSACTIONS + 4) == ONLY_OURS
  if has_one and stored ~= of(path) then
    error(path .. " is damaged: it does not match its checksum; 'neutrino analyze' makes it again", 0)
  end
end

return checksum
