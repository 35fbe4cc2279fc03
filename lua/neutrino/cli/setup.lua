--- What a run's processes are told, and what it is later read with: raw/setup.json.
local fs = require "neutrino.fs"
local maps = require "neutrino.maps"
local scripts = require "neutrino.scripts"

---@class nt.Setup
---@field scripts string[] The paths of those on the command line.
---@field sources nt.Source[] Of those, and of the ones that they use.
---@field settings string[] Each --set.
---@field kernels string[] Each -k.
---@field excluded string[]
---@field maps string[]? Their signatures.
---@field has_probes boolean
---@field folder string Where the command was started.
---@field command string[]
---@field device { kind: "cpu"|"gpu", name: string }
---@field started_us integer Since 1970.
---@field sample_blocks integer?
---@field range string?
---@field sync boolean?
---@field timing boolean False under --no-timing.
---@field first_launch integer
---@field last_launch integer?
---@field log_bytes integer?
---@field max_memory integer
---@field max_wait number In seconds.

local setup = {}

--- Loads the scripts and compiles their probes, so that a mistake stops everything now.
---@param names string[]
---@param options table
---@return nt.Setup
function setup.load_scripts(names, options)
  local made = {
    scripts = {},
    sources = {},
    settings = options.set or {},
    kernels = options.kernel or {},
    excluded = options.exclude or {},
    sample_blocks = options.sample_blocks,
    folder = fs.absolute ".",
  }
  for index, name in ipairs(names) do
    local source = scripts.find(name)
    if not source then
      local bundled = name:find "/" and "" or "; the bundled probes are " .. table.concat(scripts.bundled(), ", ")
      error(("no script is called %s%s"):format(name, bundled), 0)
    end
    made.scripts[index], made.sources[index] = source.path, source
  end
  scripts.start(made)
  scripts.compiler:check()
  made.sources, made.maps, made.has_probes = {}, {}, #scripts.probes > 0
  for index, script in ipairs(scripts.loaded) do
    made.sources[index] = script.source
  end
  for index, map in ipairs(scripts.maps) do
    made.maps[index] = maps.signature(map)
  end
  return made
end

return setup
