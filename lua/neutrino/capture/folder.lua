--- A capture's folder: moving a new capture in, and what is written there for people.
local core = require "neutrino.sys.core"
local folders = require "neutrino.run.folder"
local fs = require "neutrino.sys.fs"
local json = require "neutrino.sys.json"
local libc = require "neutrino.sys.libc"
local words = require "neutrino.capture.words"

local folder = {}

--- The manifest is last, as it is what makes a capture.
local FILES = { "README.md", "capture.json", "kernel.ptx", "kernel.cubin", "capture.chunks", "capture.manifest" }
local KEYS = "format kernel nth grid block cluster shared cooperative in_graph device target memory"
local LARGEST_TEXT = 2 ^ 28
local OWNERS_FOLDER, OWNERS_FILE = tonumber("700", 8), tonumber("600", 8)

--- Makes a folder that only its owner can enter, and its parents as usual. Returns false if it was there already.
---@param path string
---@return boolean
local function make_private_folder(path)
  local parent = path:match "^(.*[^/])/+[^/]+$"
  if parent then fs.make_folder(parent) end
  return libc.mkdir(path, OWNERS_FOLDER) == 0 or fs.make_folder(path)
end

--- Moves a file out of the staging folder, where nobody else could reach it.
---@param from string
---@param to string
local function move_privately(from, to)
  libc.chmod(from, OWNERS_FILE)
  folders.rename(from, to)
end

--- Makes the folder. Raises if a capture there would overwrite something that it may not.
---@param path string
---@param force boolean?
---@return string path, boolean is_new
function folder.claim(path, force)
  if path == "" then error("-o needs a folder's name", 0) end
  path = path:gsub("([^/])/+$", "%1")
  local is_new = make_private_folder(path)
  if fs.exists(path .. "/capture.manifest") or fs.exists(path .. "/capture.chunks") then
    if not force then
      error(path .. " holds an earlier capture; add --force to replace it, or choose another folder", 0)
    end
    return path, false
  end
  for _, name in ipairs(FILES) do
    if fs.exists(path .. "/" .. name) then
      error(("%s holds a %s that is not a capture's; choose another folder"):format(path, name), 0)
    end
  end
  return path, is_new
end

---@param path string
---@return string?
local function checksum_of(path)
  local text = fs.read_if_small(path, LARGEST_TEXT)
  return text and bit.tohex(core.call.hash_bytes(text, #text))
end

--- False if source/ is a link, which could lead to files that are not the capture's.
---@param path string
---@return boolean
local function owns_source_folder(path) return fs.absolute(path .. "/source") == fs.absolute(path) .. "/source" end

---@param path string
---@return string new_name
local function set_aside(path)
  local stem, extension = path:match "^(.*)(%.[^./]*)$"
  local copies = 0
  local aside
  repeat
    copies = copies + 1
    aside = ("%s.edited%s%s"):format(stem or path, copies > 1 and "-" .. copies or "", extension or "")
  until not fs.exists(aside)
  folders.rename(path, aside)
  return aside
end

--- The files that are for editing, and the checksums that they were written with.
---@param path string
---@return string[] names, table<string, string> checksums
local function editable_files(path)
  local text = fs.read_if_small(path .. "/capture.json", LARGEST_TEXT)
  local _, earlier = pcall(json.decode, text or "", "")
  local written = type(earlier) == "table" and type(earlier.editable) == "table" and earlier.editable or {}
  local editable = { "kernel.ptx" }
  for name in pairs(written) do
    if tostring(name):match "^source/[^/%z]+$" and owns_source_folder(path) then table.insert(editable, name) end
  end
  return editable, written
end

---@param path string
---@return string[] paths
function folder.edited_sources(path)
  local names, written = editable_files(path)
  local edited = {}
  for index = 2, #names do
    local checksum = checksum_of(path .. "/" .. names[index])
    if checksum and checksum ~= written[names[index]] then table.insert(edited, path .. "/" .. names[index]) end
  end
  return edited
end

--- The copy of the source, if it is still what the kernel was built from.
---@param path string
---@return string?
function folder.original_source(path)
  local names, written = editable_files(path)
  local copy = names[2] and fs.absolute(path) .. "/" .. names[2]
  return copy and fs.absolute(copy) == copy and checksum_of(copy) == written[names[2]] and copy or nil
end

--- Removes an earlier capture. A file that has been edited is the user's, and is renamed.
---@param path string
---@return string[] renamed
local function clear(path)
  local editable, written = editable_files(path)
  local renamed = {}
  if written["README.md"] then table.insert(editable, "README.md") end
  for _, name in ipairs(editable) do
    local checksum = checksum_of(path .. "/" .. name)
    if checksum and checksum ~= written[name] then
      renamed[#renamed + 1] = set_aside(path .. "/" .. name)
    elseif checksum then
      os.remove(path .. "/" .. name)
    end
  end
  for index = #FILES, 1, -1 do
    os.remove(path .. "/" .. FILES[index])
  end
  if owns_source_folder(path) and fs.is_folder(path .. "/source") then os.remove(path .. "/source") end
  return renamed
end

--- Gives the copy's path in the folder, or nil if the source is not on this machine.
---@param from string
---@param path string
---@param source_path string?
---@return string?
local function copy_source(from, path, source_path)
  if not source_path or not fs.read_if_small(source_path, LARGEST_TEXT) then return nil end
  local name = "source/" .. source_path:match "[^/]*$"
  if not pcall(make_private_folder, path .. "/source") or not owns_source_folder(path) then return nil end
  if fs.exists(path .. "/" .. name) then return nil end
  fs.write(from .. "/source", fs.read(source_path))
  move_privately(from .. "/source", path .. "/" .. name)
  return name
end

---@param capture table
---@return string
local function readme(capture)
  local commands = { { "neutrino replay .", "run it alone, time it and check its outputs" } }
  local function add(command, purpose) commands[#commands + 1] = { command, purpose } end
  if capture.has_ptx then add("neutrino replay coalescing .", "profile it; any scripts will do") end
  add("neutrino inspect .", "its resources; also --ptx and --sass")
  if capture.has_ptx then add("neutrino replay . --with kernel.ptx", "after editing kernel.ptx") end
  if capture.source and capture.source:match "%.cu$" then
    local headers = words.quoted(capture.source_path:match "^(.+)/" or ".")
    add(("neutrino replay . --with %s -I %s"):format(words.quoted(capture.source), headers), "after editing that")
  else
    add("neutrino replay . --with variant.cu", "run another kernel beside it")
  end
  add("neutrino validate . ../other", "compare with a capture from another build")
  local lines = { "# A captured launch", "", "    " .. words.launch(capture), "    " .. words.memory(capture), "" }
  table.insert(lines, "From this folder:\n")
  for _, command in ipairs(commands) do
    table.insert(lines, ("    %-38s # %s"):format(command[1], command[2]))
  end
  table.insert(
    lines,
    "\nThe PTX and the source are yours to edit. Leave the other files as they are: they hold the capture.\n"
  )
  return table.concat(lines, "\n")
end

--- Replaces what `path` holds with the capture in `from`, which is on the same file system.
---@param from string
---@param path string
---@param capture table Its description.
---@return string[] renamed Edited files of an earlier capture.
function folder.publish(from, path, capture)
  local renamed = clear(path)
  -- A folder that holds other files, as `-o .` does, is the user's to share.
  if #fs.list(path, "*") == 0 and #fs.list(path, ".[!.]*") <= 1 then libc.chmod(path, OWNERS_FOLDER) end
  capture.source = copy_source(from, path, capture.source_path)
  capture.ptx_edited = nil
  capture.editable = json.object { ["kernel.ptx"] = checksum_of(from .. "/kernel.ptx") }
  if capture.source then capture.editable[capture.source] = checksum_of(path .. "/" .. capture.source) end
  fs.write(from .. "/README.md", readme(capture))
  capture.editable["README.md"] = checksum_of(from .. "/README.md")
  fs.write(from .. "/capture.json", json.encode(json.object(capture, KEYS)))
  for _, name in ipairs(FILES) do
    if fs.exists(from .. "/" .. name) then move_privately(from .. "/" .. name, path .. "/" .. name) end
  end
  return renamed
end

return folder
