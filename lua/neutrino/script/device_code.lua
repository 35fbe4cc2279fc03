--- Tells whether two loadings of a script would put the same code on the device, without compiling or calling it.
local Context = require "neutrino.compiler.context"
local core = require "neutrino.sys.core"
local freeze = require "neutrino.compiler.freeze"
local maps = require "neutrino.script.maps"
local scripts = require "neutrino.script.scripts"

local device_code = {
  --- Hashes are comparable only between equal versions.
  VERSION = core.VERSION .. " " .. jit.version,
}

--- A hash of a script's probes and their upvalues, whichever other scripts are loaded; nil if it has none.
---@param script nt.Script
---@param behind (fun(value: any): any)? Sees through a confined script's stand-ins.
---@return string?
function device_code.of(script, behind)
  local freezer, outlines = freeze.new(), {}
  local describe = freezer.value
  -- Where a map or a register lies depends on the scripts before it.
  function freezer.value(self, value)
    if behind then value = behind(value) end
    local class = type(value) == "table" and debug.getmetatable(value)
    if class == Context.Register then
      outlines[value] = outlines[value] or { value.type.kind, value.type.bits }
    elseif class and maps.is(value) then
      outlines[value] = outlines[value] or { maps.signature(value), value.limit, maps.shape(value) }
    end
    return describe(self, class and outlines[value] or value)
  end
  for _, probe in ipairs(scripts.probes) do
    if probe.script == script.index then freezer:value { probe.sites, probe.after, probe.body } end
  end
  local text = table.concat(freezer.description)
  return #text > 0 and bit.tohex(core.call.hash_bytes(text, #text), 16) or nil
end

return device_code
