--- The first Lua that a state runs. It connects the C core, and returns the module that C will call.
local functions, prefix, entry = ...
local ffi = require "ffi"

local share = prefix .. "/share/neutrino"

-- Ours, and the libraries that a tarball bundles beside them, are found first and by name, whatever LUA_PATH says
-- and whatever characters the path holds.
table.insert(package.loaders, 1, function(name)
  local stem = share .. "/lua/" .. name:gsub("%.", "/")
  for _, path in ipairs { stem .. ".lua", stem .. "/init.lua" } do
    local file = io.open(path)
    if file then
      file:close()
      return assert(loadfile(path))
    end
  end
end)

--- The current folder may be someone else's, so nothing is looked for from there.
---@param templates string
---@return string
local function only_absolute(templates) return ((";" .. templates):gsub(";[^/;][^;]*", ""):gsub("^;+", "")) end

package.path, package.cpath = only_absolute("/usr/share/lua/5.1/?.lua;" .. package.path), only_absolute(package.cpath)

for index = 4, select("#", ...) do
  ffi.cdef((("\n" .. select(index, ...)):gsub("\n#[^\n]*", "\n")))
end
require("neutrino.sys.core").connect(functions, prefix)
return require(entry)
