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

---@param path string?
---@param force boolean?
---@return string
function folder.prepare(path, force)
  if path == "" then error("-o needs a folder's name", 0) end
  if not path then
    local stem, copies = "neutrino-runs/" .. os.date "%Y%m%d-%H%M%S", 1
    path = stem
    while not fs.make_folder(path) do
      copies = copies + 1
      path = stem .. "-" .. copies
    end
  end
  path = path:gsub("([^/])/+$", "%1")
  fs.make_folder(path)
  if fs.exists(path .. "/summary.json") or fs.exists(path .. "/raw/setup.json") then
    if not force then error(path .. " holds an earlier run; add --force to replace it, or choose another folder", 0) end
    clear(path)
  end
  fs.make_folder(path .. "/raw")
  return path
end

return folder
