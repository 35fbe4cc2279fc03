--- Builds and runs faults.cu, and finds its marked lines.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local faults = { SOURCE = "spec/programs/probes/faults.cu", THREADS = 256, ODD_ONE = "thread (5, 1) of block (0, 1)" }

---@return string path
function faults.program()
  local flags = { "-gencode", "arch=compute_80,code=[sm_80,compute_80]", "-lineinfo", "-cudart", "shared", "-lcuda" }
  return cuda.compile(faults.SOURCE, flags)
end

---@param words string[] Scripts and options.
---@param ... string Its cases.
---@return neutrino.Outcome
function faults.run(words, ...) return neutrino.run(words, { faults.program(), ... }) end

--- The number of the line that ends in the comment "@MARK".
---@param mark string
---@return integer
function faults.line(mark)
  local before = assert(shell.read(faults.SOURCE):match("^(.-)// @" .. mark .. "\n"), mark)
  return select(2, before:gsub("\n", "")) + 1
end

return faults
