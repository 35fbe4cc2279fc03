--- raw/checksums: a line "HASH BYTES NAME" for each file in raw/, and then the hash of those lines. `neutrino` takes
--- them and the hook does not, so they cost a launch nothing. A journal's covers its whole frames, since a process that
--- outlives the command may still append to it.
local File = require "neutrino.run.journal.file"
local fs = require "neutrino.sys.fs"
local hash = require "neutrino.sys.hash"
local libc = require "neutrino.sys.libc"

--- Each has patterns of names from raw/.
local checksums = {
  SETUP = { "setup.json" },
  RECORDS = { File.NAMES .. ".launches", File.NAMES .. ".results", "exit_status", "tickets.done", "unrecorded.[0-9]*" },
  --- No figure depends on these two, so users may delete them before they share a run.
  SOURCES = { "sources.json" },
  CODE = { File.NAMES .. ".modules", "code/*.code" },
}

local PLACE, LARGEST = "/raw/checksums", 2 ^ 28
local FNM_PATHNAME = 1

---@alias nt.Checksums table<string, { hash: string, bytes: integer }> By name.

--- Nil if the run has none.
---@param folder string
---@return nt.Checksums?
local function read(folder)
  if not fs.exists(folder .. PLACE) then return nil end
  local text, listed = fs.read_if_small(folder .. PLACE, LARGEST) or "", {}
  local lines = text:sub(1, -18)
  if text ~= lines .. hash.of_text(lines) .. "\n" then
    error(folder .. PLACE .. " is damaged: it does not match its own checksum", 0)
  end
  for sum, bytes, name in lines:gmatch "(%x+) (%d+) ([^\n]+)\n" do
    listed[name] = { hash = sum, bytes = tonumber(bytes) }
  end
  return listed
end

---@param folder string
---@param listed nt.Checksums
local function write(folder, listed)
  local lines = {}
  for name, entry in pairs(listed) do
    table.insert(lines, ("%s %d %s\n"):format(entry.hash, entry.bytes, name))
  end
  table.sort(lines)
  local text, new = table.concat(lines), ("%s%s.%d"):format(folder, PLACE, libc.getpid())
  os.remove(new)
  local written, problem = pcall(fs.write, new, text .. hash.of_text(text) .. "\n")
  if written and not os.rename(new, folder .. PLACE) then
    written, problem = false, ("cannot write %s: %s"):format(folder .. PLACE, libc.cause())
  end
  os.remove(new)
  if not written then error(problem, 0) end
end

---@param path string
---@return boolean
local function is_journal(path) return path:find "%.launches$" ~= nil or path:find "%.results$" ~= nil end

--- How much of a file is there for good. Nil for none of it.
---@param path string
---@return integer?
local function settled_bytes(path)
  local size = fs.ordinary_size(path)
  if size and is_journal(path) then
    local is_readable, length = pcall(File.whole_length, path)
    return is_readable and length or nil
  end
  local is_placeholder = path:find "/exit_status$" and fs.read_if_small(path, 8) == "unknown\n"
  return not is_placeholder and size or nil
end

--- The names of the files that there are now.
---@param folder string
---@param patterns string[]
---@return string[]
local function present(folder, patterns)
  local names, raw = {}, folder .. "/raw"
  for _, pattern in ipairs(patterns) do
    local inside, last = ("/" .. pattern):match "^(.*)/([^/]*)$"
    for _, path in ipairs(fs.list(raw .. inside, last)) do
      table.insert(names, path:sub(#raw + 2))
    end
  end
  return names
end

--- Takes the checksums of those kinds of file as they are now, and keeps the others.
---@param folder string
---@param ... string[]
function checksums.take(folder, ...)
  local listed = read(folder) or {}
  for _, patterns in ipairs { ... } do
    for _, name in ipairs(present(folder, patterns)) do
      local path = folder .. "/raw/" .. name
      local bytes = settled_bytes(path)
      local sum = bytes and hash.of_file(path, 0, bytes)
      listed[name] = sum and { hash = sum, bytes = bytes }
    end
  end
  write(folder, listed)
end

---@param name string
---@param patterns string[]
---@return boolean
local function is_one_of(name, patterns)
  for _, pattern in ipairs(patterns) do
    if libc.fnmatch(pattern, name, FNM_PATHNAME) == 0 then return true end
  end
  return false
end

--- A message for each file of that kind that is not as it was.
---@param folder string
---@param patterns string[]
---@return string[]
function checksums.damage(folder, patterns)
  local found, may_be_deleted = {}, patterns == checksums.SOURCES or patterns == checksums.CODE
  for name, entry in pairs(read(folder) or {}) do
    local path, problem = folder .. "/raw/" .. name, nil
    if is_one_of(name, patterns) then
      local size = fs.ordinary_size(path)
      if not size then
        problem = not may_be_deleted and "is missing" or nil
      elseif size < entry.bytes then
        problem = "is damaged: it has been cut short"
      elseif hash.of_file(path, 0, entry.bytes) ~= entry.hash or size > entry.bytes and patterns == checksums.SETUP then
        problem = "is damaged: it does not match its checksum"
      end
    end
    if problem then table.insert(found, path .. " " .. problem) end
  end
  table.sort(found)
  return found
end

--- Raises the first of those messages.
---@param folder string
---@param patterns string[]
function checksums.verify(folder, patterns)
  local problem = checksums.damage(folder, patterns)[1]
  if problem then error(problem, 0) end
end

--- Whether every record has a checksum. Some have none if `neutrino` was killed, or a process outlived the command.
---@param folder string
---@return boolean
function checksums.cover_records(folder)
  local listed = read(folder) or {}
  for _, name in ipairs(present(folder, checksums.RECORDS)) do
    local path, bytes = folder .. "/raw/" .. name, listed[name] and listed[name].bytes or 0
    if (fs.ordinary_size(path) or 0) > bytes and (settled_bytes(path) or 0) > bytes then return false end
  end
  return true
end

---@param folder string
---@return boolean
function checksums.exist(folder) return fs.exists(folder .. PLACE) end

return checksums
