--- The scripts whose probes run beside the current one's, and so distort its clocks.
local mistake = require "neutrino.sys.mistake"
local scripts = require "neutrino.script.scripts"

local others = {}

---@return string[]
function others.names()
  if scripts.loading or not scripts.current then mistake.raise "nt.other_scripts works only inside a callback" end
  local by_path, skipped, has_probes, names = {}, {}, {}, {}
  for _, script in ipairs(scripts.loaded) do
    by_path[script.source.path] = script
  end
  local function skip(script)
    if skipped[script] then return end
    skipped[script] = true
    for _, path in pairs(script.source.uses) do
      if by_path[path] and by_path[path].costly then skip(by_path[path]) end
    end
    for _, needed in ipairs(script.needs) do
      skip(needed)
    end
  end
  skip(scripts.current)
  for _, probe in ipairs(scripts.probes) do
    has_probes[probe.script] = true
  end
  for _, script in ipairs(scripts.loaded) do
    if has_probes[script.index] and not skipped[script] then names[#names + 1] = script.name end
  end
  return names
end

---@param run nt.Run
---@param what string
function others.warn(run, what)
  local names = table.concat(others.names(), ", ")
  if names ~= "" then
    run:warn(("%s: %s include the probes of %s; run it alone"):format(scripts.current.name, what, names))
  end
end

return others
