--- A mistyped opcode or line matches nothing, and its zeros would pass for a result.
local scripts = require "neutrino.script.scripts"

--- A bit for each script that has a probe on some instruction, or nil if nothing was probed.
---@param run nt.Run
---@return integer?
local function scripts_at_instructions(run)
  local found
  for _, kernel in ipairs(run.rows) do
    local sites, owners = kernel.code:sites()
    found = found or kernel.probed > 0 and 0 or nil
    for index, site in ipairs(sites) do
      if site.kind == "instruction" then found = bit.bor(found or 0, owners[index]) end
    end
  end
  return found
end

--- Warns of probes on a line or an opcode whose script matched no instruction in the whole run.
---@param run nt.Run
return function(run)
  local named = {}
  for _, probe in ipairs(scripts.probes) do
    named[#named + 1] = (probe.sites:find "line:" or probe.sites:find "%.") and probe or nil
  end
  local found = #named > 0 and scripts_at_instructions(run)
  for _, probe in ipairs(found and named or {}) do
    if
      bit.band(bit.rshift(found --[[@as integer]], probe.script), 1) == 0
    then
      local cure = probe.sites:find "line:" and "; source lines need -lineinfo" or ""
      run:warn(("'%s' matched nothing in any probed kernel%s"):format(probe.sites, cure))
    end
  end
end
