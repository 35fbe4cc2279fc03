---@param parser any
return function(parser) parser:command("list", "List the bundled probes."):flag("--json", "Print them as JSON.") end
