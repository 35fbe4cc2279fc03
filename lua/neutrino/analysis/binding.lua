--- Points the loaded scripts at what a saved run recorded, and says what differs where they ask for something else.
local device_code = require "neutrino.script.device_code"
local layout = require "neutrino.compiler.map_layout"
local maps = require "neutrino.script.maps"
local scripts = require "neutrino.script.scripts"

local SAVED_SCRIPTS = ". Given the run with no script, analyze uses those that made it"

---@param map nt.Map
---@return string
local function owner(map) return scripts.name_of(maps.owners[map]) end

---@param map nt.Map
---@param recorded nt.Map
---@return string[]
local function differences(map, recorded)
  local function kind(of) return of.kind .. maps.grouping(maps.outline(of)) end
  if kind(map) ~= kind(recorded) then return { ("it was declared as %s, not %s"):format(kind(recorded), kind(map)) } end
  local found = {}
  for _, field in ipairs(map.fields) do
    local held = recorded.fields_by_name[field.name]
    if not held then
      found[#found + 1] = ("it has no field '%s', only %s"):format(field.name, layout.names(recorded.fields))
    elseif held.type_name ~= field.type_name then
      found[#found + 1] = ("its field '%s' is %s, not %s"):format(field.name, held.type_name, field.type_name)
    end
  end
  return found
end

---@param recorded nt.Map[]
---@return string
local function inventory(recorded)
  local signatures = {}
  for index, map in ipairs(recorded) do
    signatures[index] = ("%s's %s"):format(owner(map), maps.signature(map))
  end
  return #recorded > 0 and "it has " .. table.concat(signatures, "; ") or "it was made with no maps"
end

--- The map of that name from the script of that name; or else the only one of that name that fits.
---@param map nt.Map
---@param recorded nt.Map[]
---@return nt.Map
local function counterpart(map, recorded)
  local named, own, source = {}, {}, maps.owners[map]
  local shown = source.shown
  for _, candidate in ipairs(recorded) do
    if candidate.name == map.name then
      table.insert(named, candidate)
      if source.from_run and maps.owners[candidate].path == source.path then return candidate end
      if owner(candidate) == owner(map) then own[#own + 1] = candidate end
    end
  end
  if #named == 0 then
    error(
      ("%s reads %s '%s', which the run lacks; %s%s"):format(
        shown,
        map.kind,
        map.name,
        inventory(recorded),
        SAVED_SCRIPTS
      ),
      0
    )
  end
  local candidates, fitting = #own > 0 and own or named, {}
  for _, candidate in ipairs(candidates) do
    if #differences(map, candidate) == 0 then fitting[#fitting + 1] = candidate end
  end
  if #fitting > 1 then
    error(
      ("%s reads '%s', which both %s and %s recorded; give its file the name of the one that you mean"):format(
        shown,
        map.name,
        owner(fitting[1]),
        owner(fitting[2])
      ),
      0
    )
  end
  return fitting[1] or candidates[1]
end

---@param script nt.Script
---@param setup nt.Setup
---@return nt.Source?
local function saved_namesake(script, setup)
  local found
  for _, source in ipairs(setup.sources) do
    if script.source.from_run and source.path == script.source.path then return source end
    if not found and scripts.name_of(source) == script.name then found = source end
  end
  return found
end

---@param script nt.Script
---@param saved nt.Source?
---@param setup nt.Setup
---@return string?
local function warning_about(script, saved, setup)
  local probes = not script.source.from_run and device_code.of(script)
  if not probes or saved and saved.text == script.source.text then return nil end
  if not saved then return ("the probes of %s did not run in this run"):format(script.source.shown) end
  if setup.device_code_version == device_code.VERSION and probes ~= saved.device_code then
    return ("the probes of %s differ from those that made the records; run the program again to apply them"):format(
      script.source.shown
    )
  end
end

--- Raises if a script needs a map, or a field of one, that the run lacks.
---@param setup nt.Setup The run's.
---@return string[] warnings
return function(setup)
  local recorded, pairings, origins, warnings, places = maps.recorded(setup), {}, {}, {}, {}
  for _, map in ipairs(scripts.maps) do
    local held = counterpart(map, recorded)
    local found = differences(map, held)
    if #found > 0 then
      local message = "%s reads %s '%s', which the run holds differently: %s%s"
      error(message:format(maps.owners[map].shown, map.kind, map.name, table.concat(found, "; "), SAVED_SCRIPTS), 0)
    end
    pairings[map] = held
    origins[maps.owners[map]] = origins[maps.owners[map]] or maps.owners[held]
  end
  for _, script in ipairs(scripts.loaded) do
    local saved = origins[script.source] or saved_namesake(script, setup)
    warnings[#warnings + 1] = warning_about(script, saved, setup)
    script.sites_bit, script.costly = saved and saved.index, saved and saved.costly
    places[script.index] = script.sites_bit
  end
  for map, held in pairs(pairings) do
    maps.read_as(map, held)
  end
  local ran = {}
  for _, probe in ipairs(scripts.probes) do
    probe.script = places[probe.script]
    if probe.script then ran[#ran + 1] = probe end
  end
  scripts.probes = ran
  return warnings
end
