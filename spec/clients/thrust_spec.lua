local cases = require "spec.cpu.driver.cases"
local cuda = require "spec.support.cuda"
local dmat = require "spec.clients.dmat"
local shell = require "spec.support.shell"

describe("Thrust and CUB", function()
  local program = cuda.compile "spec/clients/algorithms.cu"
  cases(it, program, {})

  it("give the same under dmat", function()
    for name in shell.check({ program }):gmatch "[^\n]+" do
      dmat({ program, name }, cuda.cpu_env())
    end
  end)
end)
