--- A file that is written in pieces, and whose every failure is raised.
local buffer = require "string.buffer"

local FLUSH_BYTES = 2 ^ 16

---@class nt.Output
---@field pending string.buffer Add to it, and call `:relieve` now and then.
---@field file file*
---@field name string For messages.
local Output = {}
Output.__index = Output

---@param done any
---@param problem string?
function Output:must(done, problem)
  if not done then
    error(("cannot write %s: %s"):format(self.name, (problem or ""):match "[^:]*$":gsub("^ ", "")), 0)
  end
end

function Output:relieve()
  if #self.pending >= FLUSH_BYTES then self:must(self.file:write(self.pending:get())) end
end

---@param text string
function Output:put(text)
  self.pending:put(text)
  self:relieve()
end

---@param path string
---@param name string
---@param fill fun(output: nt.Output)
return function(path, name, fill)
  local file, problem = io.open(path, "wb")
  local output = setmetatable({ pending = buffer.new(), file = file, name = name }, Output)
  output:must(file, problem)
  fill(output)
  output:must(output.file:write(output.pending:get()))
  output:must(output.file:close())
end
