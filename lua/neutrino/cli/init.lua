--- The `neutrino` command.
local arguments = require "neutrino.cli.arguments"
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local terminal = require "neutrino.text.terminal"

local cli = {}

--- Scripts lose stdout once they load, so commands are handed the real one.
---@class nt.Console
---@field host any A `struct cli`.
---@field out neutrino.Terminal
---@field err neutrino.Terminal

local OWN_FAILURE = 2

---@param pointer lightuserdata
function cli.main(pointer)
  local host, words = core.cast("cli", pointer), {}
  for index = 1, host.argument_count do
    words[index] = ffi.string(host.arguments[index - 1])
  end
  local console = { host = host, out = terminal.open(io.stdout), err = terminal.open(io.stderr) }
  local ok, result = pcall(function()
    local options = arguments.parse(words)
    return require("neutrino.cli." .. options.action)(console, options)
  end)
  if not ok then console.err:line("neutrino: ", terminal.clean(result)) end
  host.status = ok and result or OWN_FAILURE
end

return cli
