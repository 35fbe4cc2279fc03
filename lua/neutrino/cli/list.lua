--- neutrino list
local json = require "neutrino.sys.json"
local topics = require "neutrino.cli.topics"

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  local probes = topics.probes()
  if options.json then
    for _, probe in ipairs(probes) do
      json.object(probe, "name purpose path")
    end
    console.out:write(json.encode(json.object({ format = 1, probes = probes }, "format probes")))
  else
    console.out:table(
      { { key = "name", style = "bold" }, { key = "purpose", wrap = true } },
      probes,
      { header = false }
    )
  end
  return 0
end
