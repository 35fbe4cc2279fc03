-- block_sched and progress, on kernels that spin for a known number of cycles or rounds.
local cuda = require "spec.support.cuda"
local faults = require "spec.programs.probes.faults"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

--- Spins for %n cycles, after `before` has had its say on that.
local function spinning(before)
  return kernels.write(
    (before or "")
      .. " mov.u32 %r2, %clock; SPIN: mov.u32 %r3, %clock; sub.u32 %r3, %r3, %r2; "
      .. "setp.lt.u32 %p0, %r3, %n; @%p0 bra SPIN; ret;"
  )
end

describe("block_sched", function()
  it("accounts for every block, and for the cycles that each spins", function()
    local BLOCKS, SPIN = 1500, 3000
    local file = spinning()
    local outcome = kernels.probe("block_sched", file, { grid = BLOCKS, block = 1024, n = SPIN })
    local metrics, sms = outcome.kernel.metrics, outcome.summary.device.multiprocessors
    assert.equal(BLOCKS, metrics["sched.blocks"])
    local per_block = metrics["sched.running_cycles"] * sms / BLOCKS
    assert.is_true(per_block >= SPIN and per_block < 2 * SPIN, per_block)
    assert.is_true(metrics["sched.scheduling_cycles"] > 0)
    assert.equal(
      neutrino.device == "cpu" and "modelled" or "measured",
      outcome.summary.metric_info["sched.running_cycles"].basis
    )
  end)

  it(
    "finds no gap when no block waits for another",
    function()
      assert.equal(0, kernels.probe("block_sched", kernels.write "ret;").kernel.metrics["sched.scheduling_cycles"])
    end
  )

  describe("of long blocks", function()
    local SPIN, BLOCK = 40000, 1024
    local sms, per_sm, warps_per_sm

    lazy_setup(function()
      local device = neutrino.script "nt.on('report', function(run) emit(run.device.threads_per_sm) end)"
      local outcome = kernels.probe(device, spinning(), { block = BLOCK })
      sms, per_sm = outcome.summary.device.multiprocessors, outcome.kernel.blocks_per_sm
      warps_per_sm = outcome.emitted[1] / 32
    end)

    it("finds no tail in one full wave, and the occupancy that it allows", function()
      local outcome = kernels.probe("block_sched", spinning(), { grid = sms * per_sm, block = BLOCK, n = SPIN })
      local metrics = outcome.kernel.metrics
      assert.equal(1, metrics["sched.waves"])
      assert.near(0, metrics["sched.tail"], 0.05)
      assert.near(per_sm * BLOCK / 32 / warps_per_sm, metrics["sched.achieved_occupancy"], 0.06)
      assert.same({}, outcome.summary.findings)
    end)

    it("finds that one more block doubles the time, and charts and lists every block", function()
      local count = sms * per_sm + 1
      local outcome = kernels.probe("block_sched", spinning(), { grid = count, block = BLOCK, n = SPIN })
      assert.near(count / (count - 1), outcome.kernel.metrics["sched.waves"], 1e-9)
      assert.near(0.5, outcome.kernel.metrics["sched.tail"], 0.05)
      assert.matches("idle for the last [45]%d%% of its time", outcome.stderr)
      assert.matches("last wave", shell.read(outcome.folder .. "/plots/block_sched-kernel.svg"))
      local row = "\n| *%d+ *| *%d+ *| *[%d,]+ *| *[%d,]+ *| *[%d,]+ *| *[%d,]+ *|"
      assert.equal(count, select(2, shell.read(outcome.folder .. "/report.md"):gsub(row, "")))
    end)

    it("blames a slow block for its tail, and not a wave that is far from full", function()
      local file = spinning "setp.eq.u32 %p1, %r0, 0; selp.u32 %n, %n, 100, %p1;"
      local outcome = kernels.probe("block_sched", file, { grid = sms + 1, n = SPIN })
      assert.matches("Its slowest block takes [%d.]+ times as long as the mean", outcome.summary.findings[1].message)
    end)

    it("gives the waves of the mean launch", function()
      local module = cuda.compile("spec/programs/repeats.cu", { "-ptx", "-arch=sm_75", "-lineinfo" }, "repeats.ptx")
      local outcome = neutrino.check(
        { "block_sched" },
        { cuda.compile "spec/programs/repeats.c", module, "9000,0", "9000,0" }
      )
      local kernel = outcome.summary.kernels[1]
      local blocks = kernel.metrics["sched.blocks"] / 2
      assert.near(blocks / (sms * kernel.blocks_per_sm), kernel.metrics["sched.waves"], 1e-9)
    end)

    it("does not count warps that have left as occupying their SM", function()
      local file = spinning "setp.ge.u32 %p1, %t, 256; @%p1 ret;"
      local outcome = kernels.probe("block_sched", file, { grid = sms * per_sm, block = BLOCK, n = SPIN })
      assert.near(per_sm * 256 / 32 / warps_per_sm, outcome.kernel.metrics["sched.achieved_occupancy"], 0.04)
    end)

    it(
      "says when a grid leaves SMs with nothing to do",
      function()
        assert.matches(
          "work for only 2 of " .. sms .. " SMs",
          kernels.probe("block_sched", spinning(), { grid = 2 }).stderr
        )
      end
    )
  end)
end)

describe("progress", function()
  local WARPS, ROUNDS, MORE = 8, 100, 900

  it("names the one warp that loops ten times as long, and its loop", function()
    local outcome = faults.run({ "progress" }, "uneven")
    local metrics = outcome.kernels.uneven.metrics
    -- Each warp passes the test before the loop, and the loop's own branch in each round.
    assert.same({ WARPS * (1 + ROUNDS) + MORE, 1 }, { metrics["progress.branches"], metrics["progress.stragglers"] })
    assert.equal(1, #outcome.summary.findings)
    assert.equal(faults.line "loop", outcome.summary.findings[1].line)
    assert.matches("warp 0 of block %(0, 1%), lasts .* passes 1001 branches to its 101", outcome.stderr)
    assert.matches("straggler: warp 0 of block %(0, 1%)", shell.read(outcome.folder .. "/plots/progress-uneven.svg"))
    assert.matches(
      "faults.cu:" .. faults.line "loop",
      shell.read(outcome.folder .. "/plots/progress-uneven_by_warp.svg")
    )
  end)

  it("finds no straggler where all do the same", function()
    local outcome = faults.run({ "progress" }, "even")
    assert.same(
      { ["progress.branches"] = WARPS * (1 + ROUNDS), ["progress.stragglers"] = 0 },
      outcome.kernels.uneven.metrics
    )
    assert.same({}, outcome.summary.findings)
  end)

  it("leaves out its own cost whichever lane it is that loops", function()
    local function cycles(lane)
      local file = kernels.write("setp.eq.u32 %p1, %i, " .. lane .. [[; selp.u32 %r3, 2000, 10, %p1; mov.u32 %r2, 0;
        AGAIN: add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, %r3; @%p0 bra AGAIN; bar.warp.sync -1; ret;]])
      local shown = kernels.probe("progress", file, { block = 128 }).stderr:match "warp 0 of block 0 +([%d,]+)"
      return tonumber((shown:gsub(",", "")))
    end
    assert.near(1, cycles(5) / cycles(0), 0.25)
  end)

  it(
    "names the branch by its instruction where there are no lines, and counts the branches that a sample leaves out",
    function()
      local file = kernels.write [[
      mov.u32 %r2, 0; setp.lt.u32 %p1, %i, 32; selp.u32 %r3, 2000, 10, %p1;
      AGAIN: add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, %r3; @%p0 bra AGAIN; st.global.u32 [%pb], %r2; ret;]]
      local outcome = kernels.probe("progress", file, { block = 128, options = { "--log-size", "16K" } })
      assert.same({ ["progress.branches"] = 2000 + 3 * 10, ["progress.stragglers"] = 1 }, outcome.kernel.metrics)
      assert.equal(0, outcome.kernel.dropped)
      assert.near(2000, tonumber(outcome.stderr:match "passes%s+about%s+(%d+)"), 100)
      assert.matches("bra at PTX line %d+", outcome.stderr)
      assert.matches("compile with %-lineinfo", outcome.stderr)
    end
  )
end)
