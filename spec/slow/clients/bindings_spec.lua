local client = require "spec.slow.clients.client"

describe("cuda-python", function()
  it("runs a kernel from NVRTC directly and in a graph, to the same bits under dmat", function()
    local outcome = client.both(client.python "bindings.py")
    assert.matches("^saxpy agrees %x+\n$", outcome.stdout)
    assert.same({ 3, 3 * 1000 * 3 }, { outcome.kernels.saxpy.probed, outcome.kernels.saxpy.metrics["dmat.accesses"] })
  end)
end)
