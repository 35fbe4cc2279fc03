local cases = require "spec.cpu.driver.cases"
local cuda = require "spec.support.cuda"

describe("Thrust and CUB", function() cases(it, cuda.compile "spec/clients/algorithms.cu", {}) end)
