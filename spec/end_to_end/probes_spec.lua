-- The bundled probes' own numbers.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local function bytes_saved(outcome) return #shell.read(shell.glob(outcome.folder .. "/raw/*.results")[1]) end

describe("dmat", function()
  local THREADS = 64 * 256

  it("spends one record on a coalesced warp, and one a lane on a scattered one", function()
    local launch = { grid = 64, block = 256, a = "iota:" .. 32 * 1024, b = "iota:" .. THREADS }
    local coalesced = kernels.probe("dmat", kernels.write "ld.global.u32 %r2, [%pb]; ret;", launch)
    local scattered = kernels.probe(
      "dmat",
      kernels.write "mov.u32 %r2, %laneid; mad.wide.u32 %d0, %r2, 4096, %a; ld.global.u32 %r2, [%d0]; ret;",
      launch
    )
    assert.same(
      { THREADS, THREADS },
      { coalesced.kernel.metrics["dmat.accesses"], scattered.kernel.metrics["dmat.accesses"] }
    )
    assert.near(24 * THREADS / 32, bytes_saved(coalesced), 1024)
    assert.near(24 * THREADS, bytes_saved(scattered), 1024)
  end)

  it("takes a page size and the GPU-wide timer", function()
    local outcome = kernels.probe("dmat", kernels.write "ld.global.u32 %r2, [%pa]; ret;", {
      grid = 64,
      block = 256,
      a = "iota:" .. THREADS,
      options = { "--set", "page=32", "--set", "time=global" },
    })
    assert.near(32 * THREADS / 8, bytes_saved(outcome), 1024)
    assert.truthy(shell.read(outcome.folder .. "/plots/dmat-kernel.svg"):find ">time [^<]*%([^)]*s%)<")
  end)

  it("marks a plot whose log overflowed", function()
    local outcome = kernels.probe(
      "dmat",
      kernels.write "ld.global.u32 %r2, [%pa]; ret;",
      { grid = 4, block = 256, options = { "--log-size", 240 } }
    )
    assert.same({ 22, 320 }, { outcome.kernel.dropped, outcome.kernel.metrics["dmat.accesses"] })
    assert.matches("22 records", shell.read(outcome.folder .. "/plots/dmat-kernel.svg"))
  end)
end)

describe("block_sched", function()
  it("accounts for every block, and for the cycles that each spins", function()
    local BLOCKS, SPIN = 1500, 3000
    local file = kernels.write(
      "mov.u32 %r2, %clock; SPIN: mov.u32 %r3, %clock; sub.u32 %r3, %r3, %r2; "
        .. "setp.lt.u32 %p0, %r3, %n; @%p0 bra SPIN; ret;"
    )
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
end)

describe("tensorop", function()
  it("counts each matrix instruction once a warp", function()
    local file = kernels.write [[
      mov.u32 %r2, 0; mov.f32 %f0, 0.0; mov.f32 %f1, 0.0; mov.f32 %f2, 0.0; mov.f32 %f3, 0.0;
      AGAIN: mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%f0, %f1, %f2, %f3}, {%t, %t}, {%t}, {%f0, %f1,
        %f2, %f3};
      add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, %n; @%p0 bra AGAIN; st.global.f32 [%pb], %f0; ret;]]
    local flops = neutrino.script [[
      local flops = nt.counter("flops", { "n:u64" })
      nt.probe("tensor", function(op) flops:add { n = op.flops } end)
      nt.on("report", function(run) emit(flops:total(run).n) end)]]
    local outcome = kernels.probe({ "tensorop", flops }, file, { grid = 3, block = 64, n = 7 })
    assert.equal(3 * 2 * 7, outcome.kernel.metrics["tensor.ops"])
    assert.same({ 3 * 2 * 7 * 2 * 16 * 8 * 8 }, outcome.emitted)
  end)
end)

describe("a kernel with no matching site", function()
  it("reports zeros", function()
    local kernel = kernels.probe({ "tensorop", "gmem_bytes", "dmat" }, kernels.write "ret;").kernel
    assert.equal(1, kernel.probed)
    assert.same({
      ["tensor.ops"] = 0,
      ["dmat.accesses"] = 0,
      ["gmem.read_bytes"] = 0,
      ["gmem.write_bytes"] = 0,
      ["gmem.atomic_bytes"] = 0,
    }, kernel.metrics)
  end)
end)

describe("a kernel with many parameters", function()
  it("still takes the probes' own, past the old limit", function()
    local _, ptx = kernels.assemble(
      { "gmem_bytes" },
      kernels.write("ld.global.u32 %r2, [%pa]; ret;", { params = ", .param .b8 bulk[4330]" })
    )
    assert.matches("^%.version 8%.1", ptx)
  end)
end)
