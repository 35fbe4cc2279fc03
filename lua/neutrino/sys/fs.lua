--- Files and folders. Failures are raised as one line that names the path and the cause.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local libc = require "neutrino.sys.libc"

local fs = {}

local EEXIST, EXECUTE, PATH_MAX, FNM_PERIOD = 17, 1, 4096, 4

---@param action string
---@param path string
---@param message string?
local function fail(action, path, message)
  local cause = message and message:match "[^:]*$":gsub("^ ", "") or libc.cause()
  error(("cannot %s %s: %s"):format(action, path, cause), 0)
end

---@param path string
---@return boolean
function fs.exists(path) return libc.access(path, 0) == 0 end

---@param path string
---@return boolean
function fs.is_folder(path) return fs.exists(path .. "/") end

---@param path string
---@return boolean
function fs.is_file(path) return fs.exists(path) and not fs.is_folder(path) end

---@param path string
---@return boolean
function fs.is_program(path) return fs.is_file(path) and libc.access(path, EXECUTE) == 0 end

--- Nil for anything but an ordinary file, such as a pipe or a device.
---@param path string
---@return integer?
function fs.ordinary_size(path)
  local size = tonumber(core.call.ordinary_file_size(path)) --[[@as integer]]
  if size >= 0 then return size end
end

--- The absolute path of something that exists, or else `path` as it is.
---@param path string
---@return string
function fs.absolute(path)
  local resolved = ffi.new("char[?]", PATH_MAX)
  return libc.realpath(path, resolved) ~= nil and ffi.string(resolved) or path
end

--- `path` as seen from `folder`, if both are absolute.
---@param path string
---@param folder string
---@return string
function fs.relative(path, folder)
  if path:sub(1, 1) ~= "/" then return path end
  local up = ""
  folder = folder:gsub("/*$", "/", 1)
  while path:sub(1, #folder) ~= folder do
    folder = folder:match "^(.*/)[^/]*/$" or "/"
    up = up .. "../"
  end
  return up .. path:sub(#folder + 1)
end

--- The way to a far folder, such as a library's, says less than its last steps.
---@param path string Relative.
---@return string
function fs.brief(path) return (path:gsub("^%.%./%.%./.+/([^/]+/[^/]+)$", "…/%1")) end

---@param path string
---@return string
function fs.read(path)
  local file, message = io.open(path, "rb")
  local contents
  if file then
    contents, message = file:read "*a"
    file:close()
  end
  return contents or fail("read", path, message) --[[@as string]]
end

--- Nil for anything but a readable, ordinary file of 1 to `most_bytes` bytes. A pipe or a device might never end.
---@param path string
---@param most_bytes number
---@return string?
function fs.read_if_small(path, most_bytes)
  local size = fs.ordinary_size(path)
  if not size or size == 0 or size > most_bytes then return nil end
  local was_read, contents = pcall(fs.read, path)
  if was_read then return contents end
end

---@param path string
---@param contents string
function fs.write(path, contents)
  local file, message = io.open(path, "wb")
  if not file then return fail("write", path, message) end
  local written, write_message = file:write(contents)
  local closed, close_message = file:close()
  if not written or not closed then fail("write", path, write_message or close_message) end
end

--- Makes a folder and its parents. Returns false if it was there already.
---@param path string
---@return boolean
function fs.make_folder(path)
  local made = false
  for stop in (path .. "/"):gmatch "[^/]()/" do
    made = libc.mkdir(path:sub(1, stop - 1), tonumber("777", 8)) == 0
    if not made and ffi.errno() ~= EEXIST then fail("create", path) end
  end
  if not fs.is_folder(path) then fail("create", path) end
  return made
end

--- The paths in `folder` that match a shell pattern, sorted.
---@param folder string
---@param pattern string
---@return string[]
function fs.list(folder, pattern)
  -- Not by glob, which frees a block twice when memory runs out.
  local listing, paths = libc.opendir(folder .. "/"), {}
  if listing == nil then return paths end
  local name = core.call.next_name_in_folder(listing)
  while name ~= nil do
    if libc.fnmatch(pattern, name, FNM_PERIOD) == 0 then table.insert(paths, folder .. "/" .. ffi.string(name)) end
    name = core.call.next_name_in_folder(listing)
  end
  libc.closedir(listing)
  table.sort(paths)
  return paths
end

return fs
