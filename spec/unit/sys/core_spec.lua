local core = require "neutrino.sys.core"

describe("core.library", function()
  it("keeps a library open though its caller drops it", function()
    core.library("libcairo.so.2", "libcairo2")
    collectgarbage()
    collectgarbage()
    local mappings = assert(io.open "/proc/self/maps")
    local text = mappings:read "*a"
    mappings:close()
    assert.matches("libcairo", text)
  end)
end)
