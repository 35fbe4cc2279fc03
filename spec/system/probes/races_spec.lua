-- races is silent on kernels that are right, and finds each barrier that is left out of them.
local cuda = require "spec.support.cuda"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local TILE = ".shared .align 8 .b32 tile[128]; mov.u32 %r2, tile; mad.lo.u32 %r3, %t, 4, %r2;"

describe("races", function()
  for _, schedule in ipairs(neutrino.device == "cpu" and { "default", "adversarial" } or { "default" }) do
    for skipped = 0, 3 do
      it(
        ("finds the kernels that lack barrier %d, and no others, on the %s schedule"):format(skipped, schedule),
        function()
          if not kernels.can_run "sm_90" then return pending "needs sm_90" end
          local program = cuda.compile("spec/programs/probes/orders.cu", { "-arch=sm_90", "-lineinfo" })
          local options = { arch = "sm_90", env = { NEUTRINO_CPU_SCHEDULE = schedule }, timeout = 600 }
          local outcome = neutrino.run({ "races" }, { program, skipped }, options)
          local expected, found = {}, {}
          for _, kernel in ipairs(outcome.summary.kernels) do
            expected[kernel.name] = skipped > 0 and skipped <= tonumber(kernel.name:match "%d$")
            found[kernel.name] = assert(kernel.metrics["races.accesses"], outcome.stderr) > 0
          end
          assert.same(expected, found)
          assert.same({ 17, skipped > 0 and 1 or 0 }, { #outcome.summary.kernels, outcome.status })
        end
      )
    end

    it(("agrees with vector clocks on random programs, on the %s schedule"):format(schedule), function()
      if not kernels.can_run "sm_80" then return pending "needs sm_80" end
      local program, count = cuda.compile("spec/programs/probes/random_orders.cu", { "-arch=sm_80", "-O2" }), 40
      local options = { env = { NEUTRINO_CPU_SCHEDULE = schedule }, timeout = 600 }
      local outcome = neutrino.check({ "spec/programs/probes/raced_launches.lua" }, { program, count }, options)
      assert.equal(outcome.stdout, outcome.stderr:match "verdicts (%d+)")
      local _, racy = outcome.stdout:gsub("1", "")
      assert.is_true(#outcome.stdout == 4 * count and racy > count and racy < 3 * count)
    end)
  end

  it("says that it cannot check GCC's kernels, whose lanes store to one place in step", function()
    local file = kernels.write(TILE .. "st.shared.u32 [tile], %t; ret;")
    shell.write(file, "// BEGIN PREAMBLE\n" .. shell.read(file))
    local outcome = kernels.probe("races", file, { may_fail = true })
    assert.same({ 1, {} }, { outcome.status, outcome.summary.findings })
    assert.matches("not checked for races, as GCC", outcome.stderr)
  end)

  it("names a race that ends in a fault", function()
    local body = TILE
      .. [[
      .loc 1 7 0
      st.shared.u32 [%r3], %t;
      xor.b32 %r4, %r3, 4;
      .loc 1 9 0
      ld.shared.u32 %r4, [%r4];
      cvt.u64.u32 %pa, %r4; st.global.u32 [%pa], %t;
      ret;]]
    local outcome = kernels.probe("races", kernels.write(body, { before = '.file 1 "wild.cu"' }), { may_fail = true })
    assert.equal(1, outcome.kernel.lost)
    assert.matches("nothing orders the load at wild.cu:9, .* and the store at wild.cu:7", outcome.stderr)
  end)

  it("names both lines, both threads and the variable, in the one block that has the race", function()
    local body = TILE
      .. [[
      setp.eq.u32 %p0, %i, 6403; setp.eq.u32 %p1, %i, 6440;
      .loc 1 7 0
      @%p0 st.shared.u32 [tile+8], %t;
      bar.warp.sync -1;
      .loc 1 9 0
      @%p1 ld.shared.u8 %r4, [tile+9];
      ret;]]
    local file = kernels.write(body, { before = '.file 1 "lone.cu"' })
    local outcome = kernels.probe("races", file, { grid = 200, block = 64, may_fail = true })
    assert.same({ 1, 1 }, { outcome.status, outcome.kernel.metrics["races.accesses"] })
    local text = shell.read(outcome.folder .. "/summary.json")
    for _, words in ipairs {
      "a race in tile: ",
      "store at lone.cu:7, in thread 3 of block 100",
      "load at lone.cu:9, in thread 40 of block 100",
    } do
      assert.matches(words, text, 1, true)
    end
    kernels.probe("races", file, { grid = 200, block = 64, options = { "--set", "fail=none" } })
  end)

  it("has a wgmma read shared memory from its start until one of its warps has waited for it", function()
    if not kernels.can_run "sm_90a" then return pending "needs sm_90" end
    local ARRIVE = "setp.eq.u32 %p1, %t, 0; @%p1 mbarrier.arrive.shared.b64 _, [empty];"
    local WAIT = "wgmma.wait_group.sync.aligned 0;"
    -- The fifth warp fills the tile, and fills it again once one thread of the other four has arrived.
    local function races(barrier, ending)
      local body = ([[
        .shared .align 1024 .b8 tile[256]; .shared .align 8 .b64 empty;
        mov.u32 %%r2, tile; rem.u32 %%r3, %%t, 32; mad.lo.u32 %%r3, %%r3, 8, %%r2; setp.ge.u32 %%p0, %%t, 128;
        setp.eq.u32 %%p1, %%t, 0; @%%p1 mbarrier.init.shared.b64 [empty], 1; bar.sync 0;
        @%%p0 st.shared.u64 [%%r3], 0; fence.proxy.async; %s @%%p0 bra REFILL;
        shr.u32 %%r2, %%r2, 4; cvt.u64.u32 %%d0, %%r2; add.u64 %%d0, %%d0, 0x80000; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%%f0, %%f1, %%f2, %%f3}, %%d0, %%d0, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; %s st.global.f32 [%%pb], %%f0; ret;
        REFILL: mbarrier.try_wait.parity.shared.b64 %%p1, [empty], 0; @!%%p1 bra REFILL;
        st.shared.u64 [%%r3], 1; ret;]]):format(barrier, ending)
      local file = kernels.write(body, { target = "sm_90a" })
      return kernels.probe("races", file, { arch = "sm_90", block = 160, may_fail = true }).status == 1
    end
    local found =
      { races("bar.sync 0;", WAIT .. ARRIVE), races("", WAIT .. ARRIVE), races("bar.sync 0;", ARRIVE .. WAIT) }
    assert.same({ false, true, true }, found)
  end)

  it("does not pass a kernel whose order it cannot follow", function()
    local body = [[
      .shared .align 8 .b64 many[41]; mov.u32 %r2, many; mad.lo.u32 %r3, %t, 8, %r2;
      mbarrier.init.shared.b64 [%r3], 1; st.shared.u32 [many+320], 0; ret;]]
    local outcome = kernels.probe("races", kernels.write(body), { block = 40, may_fail = true })
    assert.same({ 1, {} }, { outcome.status, outcome.kernel.metrics })
    assert.matches("kernel was not checked for races, as it has too many mbarriers", outcome.stderr)
  end)
end)
