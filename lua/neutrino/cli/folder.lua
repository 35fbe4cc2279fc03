--- Makes a run's folder.
local fs = require "neutrino.fs"
local summary = require "neutrino.report.summary"

local folder = {}

--- Removes only what Neutrino wrote there.
---@param path string
local function clear(path)
  local readable, earlier = pcall(summary.read, path)
  for _, plot in ipairs(readable and type(earlier.plots) == "table" and earlier.plots or {}) do
    if tostring(plot):match "^plots/[^/]+$" then os.remove(path .. "/" .. plot) end
  end
  for _, pattern in ipairs { "raw/*.launches", "raw/*.results", "raw/setup.json", "summary.json", "report.md" } do
    for _, file in ipairs(fs.list(path, pattern)) do
      local removed, problem = os.remove(file)
      if not removed then error("cannot remove " .. problem, 0) end
    end
  end
  if fs.is_folder(path .. "/plots") then os.remove(path .. "/plots") end
end

--- Removes a run, and its folder if nothing else is there.
---@param path string
function folder.remove(path)
  clear(path)
  os.remove(path .. "/raw")
  os.remove(path)
end

---@return string
local function new_default()
  local stem, copies = "neutrino-runs/" .. os.date "%Y%m%d-%H%M%S", 1
  local path = stem
  while not fs.make_folder(path) do
    copies = copies + 1
    path = stem .. "-" .. copies
  end
  return path
end

---@param path string?
---@param force boolean?
---@param setup string The text of raw/setup.json.
---@param rank nt.Rank? If other processes may be making the same run.
---@return string
function folder.prepare(path, force, setup, rank)
  if path == "" then error("-o needs a folder's name", 0) end
  path = (path or new_default()):gsub("([^/])/+$", "%1")
  fs.make_folder(path)
  local holds_run = fs.exists(path .. "/summary.json") or fs.exists(path .. "/raw/setup.json")
  local function refuse()
    if not holds_run or force then return end
    error(path .. " holds an earlier run; add --force to replace it, or choose another folder", 0)
  end
  local function begin()
    if holds_run then clear(path) end
    fs.make_folder(path .. "/raw")
    fs.write(path .. "/raw/setup.json", setup)
  end
  if rank then
    rank:join(path, refuse, begin)
  else
    refuse()
    begin()
  end
  return path
end

return folder
