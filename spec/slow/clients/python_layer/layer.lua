--- Runs this folder's programs on PyTorch's stock wheel.
local client = require "spec.slow.clients.client"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local layer = { folder = client.here .. "python_layer", python = client.here .. "python" }

---@param more? table
function layer.env(more)
  local env = { CLIENTS = "torch" }
  for name, value in pairs(more or {}) do
    env[name] = value
  end
  return env
end

--- `options` has `env`, `arch` and the expected `status`.
---@param words (string|number)[] scripts and options
---@param program string[] a file of this folder, and its arguments
---@return neutrino.Outcome
function layer.run(words, program, options)
  options = options or {}
  local settings = { env = layer.env(options.env), arch = options.arch, cwd = layer.folder, timeout = client.TIMEOUT }
  local outcome = neutrino.run(words, { layer.python, unpack(program) }, settings)
  if outcome.status ~= (options.status or 0) then
    error(("status %d\n%s%s"):format(outcome.status, outcome.stdout, outcome.stderr), 2)
  end
  return outcome
end

--- The number of the line that ends in this comment.
---@param file string
---@param comment string
---@return integer
function layer.line(file, comment)
  local before = assert(shell.read(layer.folder .. "/" .. file):match("^(.-)# " .. comment .. "\n"), comment)
  return select(2, before:gsub("\n", "")) + 1
end

--- A kernel's callers as "FILE:LINE OPERATOR LAUNCHES".
---@param kernel table
---@return string[]
function layer.callers(kernel)
  local lines = {}
  for index, caller in ipairs(kernel.callers) do
    lines[index] = ("%s:%d %s %d"):format(caller.file, caller.line, caller.operator or "-", caller.launches)
  end
  return lines
end

---@param outcome neutrino.Outcome
---@param query string
---@return string
function layer.sql(outcome, query) return (shell.check { "sqlite3", outcome.folder .. "/run.sqlite", query }) end

return layer
