--- Makes a run's folder, and replaces the files in it. The folder may be someone else's, so no link in it is followed
--- for writing or removing.
local File = require "neutrino.run.journal.file"
local checksums = require "neutrino.run.checksums"
local ffi = require "ffi"
local fs = require "neutrino.sys.fs"
local libc = require "neutrino.sys.libc"
local summary = require "neutrino.run.summary"

local folder = {}

--- Besides plots/. summary.json is last, as it is what tells that the others are there.
local DERIVED = { "run.sqlite", "report.md", "report.html", "summary.json" }
--- Patterns in raw/. setup.json is last, as it is what makes a run.
local RAW = {
  File.NAMES .. ".launches",
  File.NAMES .. ".results",
  File.NAMES .. ".modules",
  "sources.json",
  "exit_status",
  "all_recorded",
  "tickets.taken",
  "tickets.done",
  "unrecorded.[0-9]*",
  "checksums",
  "checksums.[0-9]*",
  "setup.json",
}
local RAW_FOLDERS = { ["/raw/code"] = ("[0-9a-f]"):rep(16) .. ".code*", ["/raw/generated"] = "*-??????.py" }
local STAGING = ".neutrino-new-"
local WRITE, O_CLOEXEC, LOCK_SH, LOCK_EX, LOCK_NB = 2, 0x80000, 1, 2, 4
local EWOULDBLOCK, LOCK_TRIES, LOCK_PAUSE_US = 11, 1000, 10000

---@param path string
---@return boolean
local function is_link(path) return libc.readlink(path, ffi.new "char[1]", 1) >= 0 end

---@param path string
---@return boolean
local function is_own_folder(path) return fs.is_folder(path) and not is_link(path) end

---@param path string
local function remove(path)
  if not fs.exists(path) and not is_link(path) then return end
  local removed, problem = os.remove(path)
  if not removed then error("cannot remove " .. problem, 0) end
end

--- Renaming replaces a link, where writing would follow it.
---@param from string
---@param to string
function folder.rename(from, to)
  local renamed, problem = os.rename(from, to)
  if not renamed then error(("cannot write %s: %s"):format(to, tostring(problem):match "[^:]*$":gsub("^ ", "")), 0) end
end

--- The plots that the folder's summary lists, from the folder.
---@param path string
---@return string[]
local function listed_plots(path)
  local readable, earlier = pcall(summary.read_unverified, path)
  local plots = {}
  if not readable or type(earlier.plots) ~= "table" or not is_own_folder(path .. "/plots") then return plots end
  for _, plot in ipairs(earlier.plots) do
    local kind = type(plot) == "string" and plot:match "^plots/[^/%z]+%.(%a+)$"
    if kind == "png" or kind == "svg" then plots[#plots + 1] = plot end
  end
  return plots
end

---@param staging string
local function discard(staging)
  if not is_own_folder(staging) then return end
  if is_own_folder(staging .. "/plots") then
    for _, file in ipairs(fs.list(staging .. "/plots", "*")) do
      os.remove(file)
    end
  end
  for _, file in ipairs(fs.list(staging, "*")) do
    os.remove(file)
  end
  os.remove(staging)
end

---@param path string
local function discard_stagings(path)
  for _, staging in ipairs(fs.list(path, STAGING .. "??????")) do
    discard(staging)
  end
end

---@param path string
---@param patterns string[] For each level.
local function remove_tree(path, patterns)
  if is_own_folder(path) and patterns[1] then
    for _, inner in ipairs(fs.list(path, patterns[1])) do
      remove_tree(inner, { unpack(patterns, 2) })
    end
  end
  os.remove(path)
end

--- Removes only what Neutrino wrote there.
---@param path string
---@param keeps_ranks boolean? For ranks that are meeting there. Otherwise a later one would join the next run.
function folder.remove_raw(path, keeps_ranks)
  if not keeps_ranks and is_own_folder(path .. "/raw") and is_own_folder(path .. "/raw/ranks") then
    remove_tree(path .. "/raw/ranks", { "[0-9]*", "*", "done" })
  end
  if is_own_folder(path .. "/raw") then
    for _, pattern in ipairs(RAW) do
      for _, file in ipairs(fs.list(path .. "/raw", pattern)) do
        remove(file)
      end
    end
  end
  if is_own_folder(path .. "/raw") then
    for name, pattern in pairs(RAW_FOLDERS) do
      if is_own_folder(path .. name) then
        for _, file in ipairs(fs.list(path .. name, pattern)) do
          remove(file)
        end
        os.remove(path .. name)
      end
    end
  end
  if is_own_folder(path .. "/raw") then os.remove(path .. "/raw") end
end

---@param path string
---@param keeps_ranks boolean?
local function clear(path, keeps_ranks)
  for _, plot in ipairs(listed_plots(path)) do
    remove(path .. "/" .. plot)
  end
  for _, name in ipairs(DERIVED) do
    remove(path .. "/" .. name)
  end
  folder.remove_raw(path, keeps_ranks)
  discard_stagings(path)
  if is_own_folder(path .. "/plots") then os.remove(path .. "/plots") end
end

--- Removes a run, and its folder if nothing else is there.
---@param path string
function folder.remove(path)
  clear(path)
  os.remove(path)
end

--- Whether a file is one of those that make up the run in `path`.
---@param path string
---@param file string
---@return boolean
function folder.owns(path, file)
  local run, parent, name = fs.absolute(path), fs.absolute(file:match "^(.*/)" or "."), file:match "[^/]*$"
  for _, derived in ipairs(DERIVED) do
    if parent == run and name == derived then return true end
  end
  return (parent .. "/"):sub(1, #run + 5) == run .. "/raw/"
end

---@param path string
---@return boolean
function folder.is_writable(path) return libc.access(path, WRITE) == 0 end

---@return string
function folder.new_default()
  local stem, copies = "neutrino-runs/" .. os.date "%Y%m%d-%H%M%S", 1
  local path = stem
  while not fs.make_folder(path) do
    copies = copies + 1
    path = stem .. "-" .. copies
  end
  return path
end

---@param path string
---@param name string
local function refuse_link(path, name)
  if is_link(path .. "/" .. name) then
    error(("%s/%s is a link, which Neutrino does not write through; remove it, or use -o"):format(path, name), 0)
  end
end

--- Makes a folder to write a report in, and says whether one is there. Raises if a report would overwrite files that
--- are not Neutrino's.
---@param path string
---@return string path, boolean holds_run
function folder.claim(path)
  if path == "" then error("-o needs a folder's name", 0) end
  path = path:gsub("([^/])/+$", "%1")
  fs.make_folder(path)
  -- A report's first file comes after the setup, which another rank may be writing now.
  local taken
  for _, name in ipairs(DERIVED) do
    if fs.exists(path .. "/" .. name) then taken = name end
  end
  for inside, patterns in pairs { raw = { unpack(RAW, 1, #RAW - 1) }, plots = { "*-*.png", "*-*.svg" } } do
    for _, pattern in ipairs(patterns) do
      local file = fs.list(path .. "/" .. inside, pattern)[1]
      if file and not taken then taken = file:sub(#path + 2) end
    end
  end
  local holds_run = fs.exists(path .. "/raw/setup.json") or pcall(summary.read_unverified, path)
  if taken and not holds_run and fs.exists(path .. "/" .. taken) and not fs.exists(path .. "/raw/setup.json") then
    error(("%s holds a %s that is not a run's; choose another folder"):format(path, taken), 0)
  end
  return path, holds_run
end

---@param wanted string?
---@param force boolean?
---@param setup string The text of raw/setup.json.
---@param rank nt.Rank? If other processes may be making the same run.
---@return string
function folder.prepare(wanted, force, setup, rank)
  local path, holds_run = folder.claim(wanted or folder.new_default())
  for _, name in ipairs { "raw", "raw/ranks", "raw/code", "raw/sources.json", "plots" } do
    refuse_link(path, name)
  end
  local function refuse()
    if not holds_run or force then return end
    error(path .. " holds an earlier run; add --force to replace it, or choose another folder", 0)
  end
  local function begin()
    if holds_run then clear(path, rank ~= nil) end
    fs.make_folder(path .. "/raw")
    remove(path .. "/raw/setup.json")
    fs.write(path .. "/raw/setup.json", setup)
    remove(path .. "/raw/checksums")
    checksums.take(path, checksums.SETUP)
    -- This keeps room for it, in case the run fills the disk.
    folder.save_exit_status(path, "unknown")
    -- A process that cannot create its journal renames this.
    remove(path .. "/raw/all_recorded")
    fs.write(path .. "/raw/all_recorded", "")
  end
  if rank then
    rank:join(path, refuse, begin)
  else
    refuse()
    begin()
  end
  return path
end

---@param path string
---@param status integer|"unknown"
function folder.save_exit_status(path, status)
  remove(path .. "/raw/exit_status")
  fs.write(path .. "/raw/exit_status", status .. "\n")
end

--- Nil if `neutrino` did not live to see the program end.
---@param path string
---@return integer?
function folder.exit_status(path)
  return tonumber((fs.read_if_small(path .. "/raw/exit_status", 8) or ""):match "^%d+" or "")
end

---@param staging string
---@param path string
local function publish(staging, path)
  local earlier, fresh = listed_plots(path), {}
  for _, file in ipairs(fs.list(staging .. "/plots", "*")) do
    local plot = file:sub(#staging + 2)
    if not next(fresh) then fs.make_folder(path .. "/plots") end
    folder.rename(file, path .. "/" .. plot)
    fresh[plot] = true
  end
  for _, name in ipairs(DERIVED) do
    if fs.exists(staging .. "/" .. name) then folder.rename(staging .. "/" .. name, path .. "/" .. name) end
  end
  for _, plot in ipairs(earlier) do
    if not fresh[plot] then os.remove(path .. "/" .. plot) end
  end
  if is_own_folder(path .. "/plots") then os.remove(path .. "/plots") end
end

--- Tells other reports that one is being made in `path`. If no other is, what interrupted ones left there is removed.
---@param path string
---@return integer descriptor To close afterwards.
local function occupy(path)
  local descriptor = libc.open(path .. "/", O_CLOEXEC)
  if libc.flock(descriptor, LOCK_EX + LOCK_NB) == 0 then discard_stagings(path) end
  -- Another report may hold the lock briefly while it cleans up. A file system with no locks gives a different error.
  for _ = 1, LOCK_TRIES do
    local is_locked = libc.flock(descriptor, LOCK_SH + LOCK_NB) == 0
    if is_locked or ffi.errno() ~= EWOULDBLOCK then break end
    libc.usleep(LOCK_PAUSE_US)
  end
  return descriptor
end

--- Calls `work` with a new private folder inside `path`, which is gone afterwards.
---@param path string
---@param work fun(staging: string): any?
---@return any
function folder.with_staging(path, work)
  local pattern = path .. "/" .. STAGING .. "XXXXXX"
  local name = ffi.new("char[?]", #pattern + 1, pattern)
  local occupied = occupy(path)
  if libc.mkdtemp(name) == nil then
    local cause = libc.cause()
    libc.close(occupied)
    error(("cannot write in %s: %s"):format(path, cause), 0)
  end
  local staging = ffi.string(name)
  local ok, result = pcall(work, staging)
  discard(staging)
  libc.close(occupied)
  if not ok then error(result, 0) end
  return result
end

--- Has `write` make new derived files apart, and moves them into `path` only if it returns.
---@generic T
---@param path string
---@param write fun(staging: string): T
---@return T
function folder.replace_derived(path, write)
  refuse_link(path, "plots")
  return folder.with_staging(path, function(staging)
    local result = write(staging)
    publish(staging, path)
    return result
  end)
end

return folder
