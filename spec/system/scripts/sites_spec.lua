-- Where probes fire, what `op` holds there, and state across device functions.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"

--- How many lanes each kind of site fires in.
local function firings(sites, file, launch)
  local script = neutrino.script(([[
    local counters = {}
    for site in ("%s"):gmatch "%%S+" do
      local counter = nt.counter(site, { "lanes:u64" })
      counters[site] = counter
      nt.probe(site, function() counter:add { lanes = 1 } end)
    end
    nt.on("report", function(run)
      local totals = {}
      for site, counter in pairs(counters) do totals[site] = counter:total(run).lanes end
      emit(totals)
    end)]]):format(sites))
  local outcome = kernels.probe(script, file, launch)
  return outcome.emitted[1], outcome
end

local SCHEDULES = { default = {}, adversarial = { NEUTRINO_CPU_SCHEDULE = "adversarial" } }

-- Thread t goes round t % 4 + 1 times.
local LOOP = [[
  .loc 1 10 0
  and.b32 %r2, %t, 3; mov.f32 %f0, 1.0;
AGAIN:
  .loc 1 11 0
  fma.rn.f32 %f0, %f0, %f0, %f0; sub.s32 %r2, %r2, 1; setp.ge.s32 %p0, %r2, 0; @%p0 bra AGAIN;
  .loc 1 12 0
  bar.sync 0; bra END;
END:
  st.global.f32 [%pb], %f0;]]
local FILE = '.file 1 "/home/some one/src/loop.cu"'

local RECURSION = [[
.func (.param .b32 result) descend(.param .b64 cell, .param .b32 depth)
{
  .reg .b64 %cell; .reg .b32 %depth, %value, %below; .reg .pred %stop;
  ld.param.b64 %cell, [cell]; ld.param.b32 %depth, [depth];
  ld.global.u32 %value, [%cell]; mov.u32 %below, 0;
  setp.eq.u32 %stop, %depth, 7; @%stop exit;
  setp.eq.u32 %stop, %depth, 0; @%stop bra DONE;
  sub.u32 %depth, %depth, 1;
  { .param .b64 p0; .param .b32 p1; .param .b32 r;
    st.param.b64 [p0], %cell; st.param.b32 [p1], %depth; call (r), descend, (p0, p1); ld.param.b32 %below, [r]; }
DONE:
  add.u32 %value, %value, %below; st.param.b32 [result], %value; ret;
}
.func relay() { ret; }]]

describe("sites", function()
  for schedule, env in pairs(SCHEDULES) do
    it("fire in each lane that reaches them, on the " .. schedule .. " schedule", function()
      local sites = "kernel:entry kernel:exit branch branch:conditional barrier float basic_block any "
        .. "line:loop.cu:11 line:oop.cu:11 sub st.global.f32 tensor call"
      local trips = 16 * (1 + 2 + 3 + 4)
      assert.same({
        ["kernel:entry"] = 64,
        ["kernel:exit"] = 64,
        branch = trips + 64,
        ["branch:conditional"] = trips,
        barrier = 64,
        float = trips,
        basic_block = 3 * 64 + trips,
        -- Nine instructions set the kernel up, and it ends with a return that is not written.
        any = 64 * (9 + 2 + 2 + 2) + 4 * trips,
        ["line:loop.cu:11"] = 4 * trips,
        ["line:oop.cu:11"] = 0,
        sub = trips,
        ["st.global.f32"] = 64,
        tensor = 0,
        call = 0,
      }, (firings(sites, kernels.write(LOOP, { before = FILE }), { block = 64, env = env })))
    end)

    it("keep state through recursion and every way out, on the " .. schedule .. " schedule", function()
      local script = neutrino.script [[
        local loads = nt.reg "u32"
        local ends = nt.array("ends", { "loads:u32" })
        local total = nt.counter("total", { "loads:u64", "exits:u32" })
        nt.probe("global:load", function() loads = loads + 1; total:add { loads = 1 } end)
        nt.probe("kernel:exit", function() ends:save { loads = loads }; total:add { exits = 1 } end)
        nt.on("report", function(run)
          local by_thread = {}
          for row in ends:records(run) do by_thread[row.thread + 1] = row.loads end
          emit(by_thread)
          emit(total:total(run))
        end)]]
      local file = kernels.write(
        [[
        ld.global.u32 %r3, [%pa]; and.b32 %r2, %t, 7; setp.eq.u32 %p0, %r2, 6; @%p0 ret;
        call relay;
        { .param .b64 p0; .param .b32 p1; .param .b32 r;
          st.param.b64 [p0], %pa; st.param.b32 [p1], %r2; call (r), descend, (p0, p1); ld.param.b32 %r3, [r]; }
        st.global.u32 [%pb], %r3; ld.global.u32 %r3, [%pa]; exit;]],
        { before = RECURSION }
      )
      local by_thread, loads, written = {}, 0, kernels.iota_sum(1024)
      for t = 0, 39 do
        by_thread[t + 1] = t % 8 == 6 and 1 or t % 8 == 7 and 2 or t % 8 + 3
        loads, written = loads + by_thread[t + 1], written + (t % 8 < 6 and t * (t % 8) or 0)
      end
      local outcome = kernels.probe(script, file, { block = 40, env = env })
      assert.same({ by_thread, { loads = loads, exits = 40 } }, outcome.emitted)
      assert.equal(written, outcome.sums[2])
      -- Probes make each level larger.
      assert.matches("stack limit 4096\n", outcome.stderr)
    end)
  end

  it("describe themselves, and share metrics out to source lines", function()
    local script = neutrino.script [[
      local taken = nt.counter("taken", { "yes:u64", "no:u64" }, { per = "site" })
      nt.probe("branch", function(op) taken:add { yes = op.taken and 1 or 0, no = op.taken and 0 or 1 } end)
      nt.probe("float", function() end)
      nt.on("report", function(run)
        local kernel = run:kernels()[1]
        emit(kernel:sites()[1])
        for row in taken:totals(kernel, "site") do
          emit { row.line, row.yes, row.no }
          kernel:metric("taken", row.yes, { site = row.site })
        end
      end)]]
    local outcome = kernels.probe({ "gmem_bytes", script }, kernels.write(LOOP, { before = FILE }))
    local site = outcome.emitted[1]
    site.ptx_line = nil
    assert.same({
      id = 1,
      kind = "instruction",
      opcode = "fma.rn.f32",
      class = "float",
      type = "f32",
      flops = 2,
      instructions = 4,
      file = "/home/some one/src/loop.cu",
      line = 11,
      position = 1,
      predicated = false,
      routine = "kernel",
      tiled = false,
    }, site)
    assert.same({ { 11, 8 * (0 + 1 + 2 + 3), 32 }, { 12, 32, 0 } }, { unpack(outcome.emitted, 2) })
    assert.equal(80, outcome.kernel.metrics.taken)
    assert.same({ 11, 48, 12, 32 }, {
      outcome.kernel.lines[1].line,
      outcome.kernel.lines[1].metrics.taken,
      outcome.kernel.lines[2].line,
      outcome.kernel.lines[2].metrics.taken,
    })
    assert.matches("^%.%./.*some one/src/loop%.cu$", outcome.kernel.lines[1].file)
  end)

  it("unpack inputs and outputs, with the inputs as they were", function()
    local script = neutrino.script [[
      local log = nt.log("log", { "position:u32", "value:f64" })
      nt.probe("add.f16x2 ld.global selp setp.lt mul.wide neg.bf16", { when = "after" }, function(op)
        local position = 0
        for _, values in ipairs { op.inputs, op.outputs } do
          for _, value in ipairs(values) do
            position = position + 1
            if type(value) == "boolean" then value = value and 100 or -100 end
            log:save { position = position, value = value }
          end
        end
      end)
      nt.on("report", function(run)
        local seen = {}
        for row in log:records(run) do
          seen[row.site.opcode] = seen[row.site.opcode] or {}
          seen[row.site.opcode][row.position] = row.value
        end
        emit(seen)
      end)]]
    local file = kernels.write [[
      mov.b32 %r2, 0xC0003E00; add.f16x2 %r2, %r2, %r2;
      ld.global.v2.u32 {%r3, %r4}, [%a+40]; ld.global.s8 %r5, [%a+800];
      setp.lt.s32 %p0|%p1, %r5, 0; selp.f32 %f0, 0f3FC00000, 2.5, %p1;
      mul.wide.s32 %d0, %r5, 0x40000000; mov.b16 %h0, 0x4040; neg.bf16 %h1, %h0; ret;]]
    assert.same({
      ["add.f16x2"] = { 1.5, -2, 1.5, -2, 3, -4 },
      ["ld.global.v2.u32"] = { 10, 11 },
      ["ld.global.s8"] = { 200 - 256 },
      ["setp.lt.s32"] = { -56, 0, 100, -100 },
      ["selp.f32"] = { 1.5, 2.5, -100, 2.5 },
      ["mul.wide.s32"] = { -56, 2 ^ 30, -56 * 2 ^ 30 },
      ["neg.bf16"] = { 3, -3 },
    }, kernels.probe(script, file, { block = 1 }).emitted[1])
  end)

  it("fire in the order declared, and after a guard that the instruction overwrites", function()
    local script = neutrino.script [[
      local order = nt.reg "u64"
      local result = nt.array("result", { "order:u64" })
      for digit, when in ipairs { "after", "before", "after", "before" } do
        nt.probe("setp.gt", { when = when }, function() order = order * 10 + digit end)
      end
      nt.probe("kernel:exit", function() result:save { order = order } end)
      nt.on("report", function(run)
        for row in result:records(run) do emit(row.order) end
      end)]]
    local file = kernels.write "setp.eq.u32 %p0, %t, 0; @%p0 setp.gt.u32 %p0, %t, 5; ret;"
    assert.same({ 2413, 0 }, kernels.probe(script, file, { block = 2 }).emitted)
  end)

  it("may part a multiply from its add without changing its value", function()
    local file = kernels.write [[
      cvt.rn.f32.u32 %f0, %t; mul.f32 %f1, %f0, 3.0; mul.f32 %f2, %f0, 5.0; mul.f32 %f3, %f0, %f0;
      ld.global.u32 %r2, [%pa];
      add.f32 %f4, %f2, %f1; mov.f32 %f0, 0.0; add.f32 %f4, %f4, %f3; cvt.rni.u32.f32 %r3, %f4; st.global.u32 [%pb], %r3; ret;]]
    local outcome = kernels.probe("dmat", file, { b = "iota:32" })
    assert.equal(8 * kernels.iota_sum(32) + 31 * 32 * 63 / 6, outcome.sums[2])
    -- The third multiply cannot move, since its operand is overwritten.
    assert.is_true(outcome.kernel.may_round_differently)
  end)

  it("that name a line or an opcode and match nothing are pointed out", function()
    local _, outcome = firings("ld.globl line:loop.cu:99", kernels.write(LOOP, { before = FILE }))
    assert.matches("'ld.globl' matched nothing in any probed kernel\n", outcome.stderr)
    assert.matches(
      "'line:loop.cu:99' matched nothing in any probed kernel; source lines need -lineinfo",
      outcome.stderr,
      1,
      true
    )
    assert.matches("stack limit 1024\n", outcome.stderr)
  end)

  it("leave the carry flag to the kernel", function()
    local file = kernels.write "add.cc.u32 %r2, %n, %t; addc.u32 %r3, 0, 0; st.global.u32 [%pb], %r3; ret;"
    local outcome = kernels.probe("spec/programs/probes/everything.lua", file, { n = 2 ^ 32 - 20, b = "iota:32" })
    assert.equal(12, outcome.sums[2])
  end)
end)
