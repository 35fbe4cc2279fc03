local client = require "spec.slow.clients.client"
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"

-- Each case compares every integer with the standard library's, so passing both ways means the same bits.
describe("Thrust and CUB", function()
  local program = cuda.compile "spec/slow/clients/algorithms.cu"
  for name in client.unprobed({ program }):gmatch "[^\n]+" do
    it(name:gsub("_", " ") .. ", unprobed and under dmat", function()
      local accesses = 0
      -- A look-back logs each of its polls, without bound if the host thread that it waits for is held up.
      for _, kernel in ipairs(client.both({ program, name }, nil, "--cpu-threads", 1).summary.kernels) do
        accesses = accesses + kernel.metrics["dmat.accesses"]
      end
      -- Every key is read, at most four at a time.
      assert.is_true(accesses > 100003 / 4)
    end)

    it(
      name:gsub("_", " ") .. ", with no use of unwritten memory",
      function()
        assert.same({}, neutrino.check({ "uninit" }, { program, name }, { timeout = client.TIMEOUT }).summary.findings)
      end
    )
  end
end)
