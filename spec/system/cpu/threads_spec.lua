local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"

describe("--cpu-threads", function()
  it("makes a race between blocks come out the same on every run", function()
    -- Each block draws many tickets, and keeps the square of its last one.
    local file = kernels.write [[mov.u32 %r2, 0;
      DRAW: atom.global.add.u32 %r3, [%a], 1; add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 2000; @%p0 bra DRAW;
      mul.lo.u32 %r3, %r3, %r3; st.global.u32 [%pb], %r3; ret;]]
    local function race()
      local launch = { grid = 64, block = 1, options = { "--cpu-threads", 1 }, env = { NEUTRINO_CPU_THREADS = 4 } }
      return kernels.probe({}, file, launch).sums
    end
    local first = race()
    assert.equal(kernels.iota_sum(1024) + 64 * 2000, first[1])
    assert.same({ first, first }, { race(), race() })
  end)

  it("reaches the device, and needs a number", function()
    assert.equal("3\n", neutrino.check({ "--cpu-threads", 3 }, { "printenv", "NEUTRINO_CPU_THREADS" }).stdout)
    local outcome = neutrino.run({ "--cpu-threads", "all" }, { "true" })
    assert.equal(2, outcome.status)
    assert.matches("--cpu-threads needs a whole number", outcome.stderr, 1, true)
  end)
end)
