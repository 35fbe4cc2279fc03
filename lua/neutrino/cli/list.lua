--- neutrino list
local json = require "neutrino.json"
local scripts = require "neutrino.scripts"

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  local probes = {}
  for index, name in ipairs(scripts.bundled()) do
    local source = assert(scripts.find(scripts.bundled_folder() .. "/" .. name))
    probes[index] = json.object(
      { name = name, purpose = source.text:match "^%-%-%- ([^\n]*)" or "", path = source.path },
      "name purpose path"
    )
  end
  if options.json then
    console.out:write(json.encode(probes))
  else
    console.out:table(
      { { key = "name", style = "bold" }, { key = "purpose", wrap = true } },
      probes,
      { header = false }
    )
  end
  return 0
end
