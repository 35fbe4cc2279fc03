--- Runs `neutrino` within a bound on CPU time, which does not depend on how busy the machine is.
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local bounded = {}

local SLOWER = shell.build:find "sanitize" and 20 or 1

--- A command that takes more than 5 s of CPU time is killed.
---@param argv (string|number)[]
---@return integer status, string stdout, string stderr
function bounded.run(argv) return shell.run { "prlimit", "--cpu=" .. 5 * SLOWER, unpack(argv) } end

---@param ... string|number
---@return integer status, string stdout, string stderr
function bounded.neutrino(...) return bounded.run { neutrino.path, ... } end

---@param bytes string
---@return string path
function bounded.file(bytes) return shell.write(shell.scratch "input" .. "/input", bytes) end

--- `format` once for each number from 1 to `count`, which stands for each @ in it. # is the number before.
---@param count integer
---@param format string
---@return string
function bounded.each(count, format)
  local parts = {}
  for number = 1, count do
    parts[number] = format:gsub("[@#]", { ["@"] = number, ["#"] = number - 1 })
  end
  return table.concat(parts)
end

return bounded
