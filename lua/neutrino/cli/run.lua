--- neutrino run
local probing = require "neutrino.cli.probing"
local setups = require "neutrino.run.setup"

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  if not options.command or #options.command == 0 then
    error("expected -- and then the command, as in 'neutrino run dmat -- ./app'", 0)
  end
  return (probing.run(console, setups.load_scripts(options.scripts, options), options))
end
