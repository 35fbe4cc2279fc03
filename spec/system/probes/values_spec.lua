-- nan and bounds, on kernels with one known fault or none.
local cuda = require "spec.support.cuda"
local faults = require "spec.programs.probes.faults"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local function has(text, part) assert(text:find(part, 1, true), ("expected '%s' in:\n%s"):format(part, text)) end

local function made(metrics) return { metrics["nan.nans"], metrics["nan.infinities"] } end

describe("nan", function()
  it("names the instruction, line and thread of the first, and not those that pass it on", function()
    local outcome = faults.run({ "nan" }, "softmax", "divide", "overflow")
    assert.equal(1, outcome.status)
    assert.same({ 1, 0 }, made(outcome.kernels.divide.metrics))
    has(
      outcome.stderr,
      ("faults.cu:%d: the first NaN: div.rn.f32 of 0 and 0, in %s"):format(faults.line "divide", faults.ODD_ONE)
    )
    has(outcome.stderr, ("faults.cu:%d: the first infinity: mul.f32 of 1e+30 and 1e+30"):format(faults.line "overflow"))
    assert.equal(2, #outcome.summary.findings)
  end)

  it("follows every type, conversions, atomics and logarithms", function()
    local cases = { "overflow", "log_zero", "log_minus", "log_double", "narrow", "packed", "brain", "accumulate" }
    local outcome = faults.run({ "nan" }, unpack(cases))
    for _, case in ipairs {
      { "overflow", "overflow", { 1, 1 }, "infinity +mul.f32 of 1e%+30 and 1e%+30" },
      { "overflow", "cancel", { 1, 1 }, "NaN +sub.f32 of inf and inf" },
      { "log_single", "log_single", { 1, 1 }, "infinity +log of 0" },
      { "log_single", "log_single", { 1, 1 }, "NaN +log of %-2" },
      { "log_double", "log_double", { 0, 1 }, "infinity +log of 0" },
      { "narrow", "narrow", { 0, 1 }, "infinity +cvt.rn.f16x2.f32 of 100000" },
      { "packed", "packed", { 0, 1 }, "infinity +mul.f16x2 of 300 and 300" },
      { "brain", "brain", { 0, 1 }, "infinity +fma.rn.bf16 of 1.0%d*e%+30 and 1.0%d*e%+30" },
      { "accumulate", "accumulate", { 0, 1 }, "infinity +atom.global.add.f32 of 3e%+38 and 3e%+38" },
    } do
      local kernel, mark, counts, words = unpack(case)
      assert.same(counts, made(outcome.kernels[kernel].metrics), kernel)
      local thread = faults.ODD_ONE:gsub("%p", "%%%0")
      assert.matches(("faults.cu:%d +%s +%s, launch %%d +yes"):format(faults.line(mark), words, thread), outcome.stderr)
    end
  end)

  it("passes a softmax's mask, and the math library at arguments of every size", function()
    local outcome = faults.run({ "nan" }, "softmax", "library")
    assert.equal("softmax cudaSuccess 0\nlibrary cudaSuccess 0\n", outcome.stdout)
    assert.same({ 0, {} }, { outcome.status, outcome.summary.findings })
    assert.same({ 0, 0 }, made(outcome.kernels.softmax.metrics))
    assert.equal(0, outcome.kernels.library.metrics["nan.stored"])
  end)

  it("tells a NaN that the kernel was given from one that it made", function()
    local outcome = faults.run({ "nan" }, "given_nan")
    assert.same({ 0, { 0, 0 } }, { outcome.status, made(outcome.kernels.overflow.metrics) })
    has(outcome.stderr, "the first NaN seen: mul.f32, in " .. faults.ODD_ONE)
  end)

  it("finds what the math library returns as a constant", function()
    local outcome = faults.run({ "nan" }, "exp_double", "power")
    assert.same({ 1, { 0, 1 } }, { outcome.status, made(outcome.kernels.exp_double.metrics) })
    has(
      outcome.stderr,
      ("faults.cu:%d: the first infinity: exp of 800, in %s"):format(faults.line "exp_double", faults.ODD_ONE)
    )
    has(
      outcome.stderr,
      ("faults.cu:%d: the first NaN seen: st.global.f32, in %s"):format(faults.line "power", faults.ODD_ONE)
    )
  end)

  it("lets infinities or everything pass on request", function()
    assert.equal(0, faults.run({ "nan", "--set", "fail=nan" }, "packed").status)
    assert.equal(0, faults.run({ "nan", "--set", "fail=none" }, "divide").status)
  end)

  local function probe(body, launch, options)
    local file = kernels.write(body, options)
    kernels.assemble({ "nan" }, file)
    launch.may_fail = true
    return kernels.probe("nan", file, launch)
  end

  it("counts every thread and keeps little when all go wrong, and names the flag for lines", function()
    local THREADS = 512 * 256
    local outcome = probe(
      "cvt.rn.f32.u32 %f0, %n; div.rn.f32 %f1, %f0, %f0; mov.b32 %r2, %f1; st.global.b32 [%b], %r2; ret;",
      { grid = 512, block = 256 }
    )
    assert.same({ 1, { THREADS, 0 }, 0 }, { outcome.status, made(outcome.kernel.metrics), outcome.kernel.dropped })
    assert.equal(THREADS, outcome.kernel.metrics["nan.stored"])
    assert.is_true(#shell.read(shell.glob(outcome.folder .. "/raw/*.results")[1]) < 256 * 1024)
    assert.matches("div.rn.f32 at PTX line %d+: the first NaN: div.rn.f32 of 0 and 0", outcome.stderr)
    has(outcome.stderr, "compile with -lineinfo")
  end)

  --- As if each thread had run for a long time already: `start` sets nan's own registers.
  local function probe_from(start, body, launch)
    local text = shell.read "probes/nan.lua" .. ('nt.probe("kernel:entry", function() %s end)'):format(start)
    local script, file = shell.write(shell.scratch "script" .. "/nan.lua", text), kernels.write(body)
    kernels.assemble({ script }, file)
    launch.may_fail = true
    return kernels.probe(script, file, launch)
  end

  it("counts past 2^32 in one thread", function()
    local outcome = probe_from(
      "firsts[NAN].count, firsts[INFINITY].count, stored = 2 ^ 32 - 1, 2 ^ 32 - 1, 2 ^ 32 - 1",
      "cvt.rn.f32.u32 %f0, %n; div.rn.f32 %f1, %f0, %f0; rcp.rn.f32 %f2, %f0; st.global.f32 [%pb], %f1; ret;",
      { block = 3 }
    )
    assert.same({ 1, { 3 * 2 ^ 32, 3 * 2 ^ 32 } }, { outcome.status, made(outcome.kernel.metrics) })
    assert.equal(3 * 2 ^ 32, outcome.kernel.metrics["nan.stored"])
  end)

  it("keeps the order of threads on both sides of 2^32 results", function()
    -- Thread T divides 0 by 0 after 2^32 + 10 - T other results, and its conversion is one more.
    local outcome = probe_from(
      "step = 2 ^ 32 + 10 - nt.thread()",
      "cvt.rn.f32.u32 %f0, %n; div.rn.f32 %f1, %f0, %f0; st.global.f32 [%pb], %f1; ret;",
      { block = 32 }
    )
    has(outcome.stderr, "of 0 and 0, in thread 31 of block 0")
  end)

  it("takes the one that comes soonest, not the lowest thread", function()
    -- Thread T divides 0 by 0 in round 40 - T.
    local outcome = probe(
      [[
      sub.u32 %r2, 40, %t; mov.f32 %f2, 0.0;
      AGAIN: cvt.rn.f32.u32 %f0, %r2; div.rn.f32 %f1, %f0, %f0; add.f32 %f2, %f2, %f1;
      sub.u32 %r2, %r2, 1; setp.ge.s32 %p0, %r2, 0; @%p0 bra AGAIN; st.global.f32 [%pb], %f2; ret;]],
      { block = 40 }
    )
    assert.same({ 40, 0 }, made(outcome.kernel.metrics))
    has(outcome.stderr, "of 0 and 0, in thread 39 of block 0")
  end)

  it("fails if a kernel stores what its wgmma may have made, and passes its finite results", function()
    if not kernels.can_run "sm_90" then return pending "needs sm_90" end
    -- Every element of A and B is one half of %n, so each result is 16 times its square.
    local function multiply(pair)
      local body = [[
        .shared .align 1024 .b8 tile[256];
        mov.u32 %r2, tile; rem.u32 %r3, %t, 64; mad.lo.u32 %r3, %r3, 4, %r2; st.shared.u32 [%r3], %n;
        fence.proxy.async; bar.sync 0;
        shr.u32 %r2, %r2, 4; cvt.u64.u32 %d0, %r2; add.u64 %d0, %d0, 0x80000; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%r4, %r5, %r6, %r7}, %d0, %d0, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        st.global.b32 [%pb], %r4; mov.b32 %r8, -1; st.global.b32 [%pa], %r8; ret;]]
      return probe(body, { arch = "sm_90", block = 128, n = pair }, { target = "sm_90a" })
    end
    assert.equal(0, multiply(0x3f803f80).status)
    local overflowed = multiply(0x7f007f00)
    assert.same({ 1, 128 }, { overflowed.status, overflowed.kernel.metrics["nan.stored"] })
    has(overflowed.stderr, "kernel stores a NaN or an infinity, which its tensor cores may have made")
  end)

  describe("in a matrix instruction", function()
    -- Lane 0 has %n as its first pair of A, and every other value is `each`.
    local function multiply(first, each)
      return probe(
        ([[
        setp.eq.u32 %%p0, %%t, 0; mov.b32 %%r2, %d; selp.b32 %%r3, %%n, %%r2, %%p0; mov.b32 %%r4, 0;
        mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%%r5, %%r6}, {%%r3, %%r2}, {%%r2}, {%%r4, %%r4};
        st.global.b32 [%%pb], %%r5; ret;]]):format(each),
        { n = first }
      )
    end
    local ONES, HUNDREDS = 0x3c003c00, 0x56405640

    it("finds the overflow of 8 * 100 * 100 in half precision, in every lane", function()
      local outcome = multiply(HUNDREDS, HUNDREDS)
      assert.same({ 1, { 0, 32 } }, { outcome.status, made(outcome.kernel.metrics) })
    end)

    it(
      "does not blame a lane for another's infinity",
      function() assert.same({ 0, 0 }, made(multiply(0x7c00, ONES).kernel.metrics)) end
    )

    it(
      "finds inf - inf in the four lanes that hold its row",
      function() assert.same({ 4, 0 }, made(multiply(0xfc007c00, ONES).kernel.metrics)) end
    )

    it("knows the NaN of an 8-bit float", function()
      if not kernels.can_run "sm_90" then return pending "8-bit floats need sm_89 or later" end
      local outcome = probe(
        [[
        mov.b32 %r2, 0x38383838; mov.f32 %f4, 0.0;
        mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%f0, %f1, %f2, %f3}, {%r2, %r2, %r2, %r2}, {%r2, %n},
          {%f4, %f4, %f4, %f4};
        st.global.f32 [%pb], %f0; ret;]],
        { n = 0x7f000000, arch = "sm_90" },
        { target = "sm_89", version = "8.4" }
      )
      assert.same({ { 0, 0 }, 32 }, { made(outcome.kernel.metrics), outcome.kernel.metrics["nan.stored"] })
    end)
  end)
end)

describe("bounds", function()
  for _, case in ipairs {
    { "past", "store", 3, "is just past the end of argument 2 (1024 bytes), in thread (13, 3) of block (1, 1)" },
    { "before", "load", 2, "is 8 bytes before argument 1 (1024 bytes), in thread (0, 0) of block (0, 0)" },
    { "null", "load", nil, "as through a null pointer" },
    { "freed", "load", nil, "into argument 1 (1024 bytes), which has been freed" },
  } do
    local name, access, lanes, words = unpack(case, 1, 4)
    it(("finds the %s of the case '%s', whether or not it kills the kernel"):format(access, name), function()
      local outcome = faults.run({ "bounds" }, name)
      local kernel = outcome.kernels.copy
      assert.same({ 1, 1, faults.line(access) }, { outcome.status, #kernel.lines, kernel.lines[1].line })
      -- How many warps get that far before a fault ends them all is up to the device.
      assert.equal(lanes or 0, kernel.metrics["bounds.violations"] % 32)
      has(outcome.stderr, words)
    end)
  end

  it("finds a vector that starts inside and ends outside, and names the flag for lines", function()
    local file = kernels.write "ld.global.v4.u32 {%r2, %r3, %r4, %r5}, [%a+16]; st.global.u32 [%b], %r5; ret;"
    local outcome =
      kernels.probe("bounds", file, { block = 1, a = "iota:7", may_fail = true, options = { "--set", "fail=none" } })
    assert.same({ 1, {} }, { outcome.kernel.metrics["bounds.violations"], outcome.summary.checks })
    assert.matches(
      "ld.global.v4.u32 at PTX line %d+: out of bounds: the load of 16 bytes runs 4 bytes over the end of argument 1",
      outcome.stderr
    )
    has(outcome.stderr, "compile with -lineinfo")
  end)

  it("passes pinned, registered, managed, pooled, pitched and virtual memory, and a variable's address", function()
    local outcome = faults.run({ "bounds" }, "kinds")
    assert.same({ 0, "kinds cudaSuccess 0\n", 8 }, { outcome.status, outcome.stdout, outcome.kernels.copy.probed })
    assert.same({ ["bounds.violations"] = 0, ["bounds.unknown"] = 0 }, outcome.kernels.copy.metrics)
  end)

  it("passes module variables, literals and tables, and counts the device's heap apart", function()
    local outcome = faults.run({ "bounds" }, "variables")
    assert.equal(0, outcome.status, outcome.stderr)
    assert.same(
      { ["bounds.violations"] = 0, ["bounds.unknown"] = 16 * faults.THREADS },
      outcome.kernels.variables.metrics
    )
  end)

  for address, fault in pairs { ["%a-4"] = "4 bytes before argument 1", ["%d0+0x10000000000"] = "far from every" } do
    it("names a fault that is " .. fault .. " in a kernel that uses the heap", function()
      local before = ".extern .func (.param .b64 r) malloc(.param .b64 n);"
      local body = "{ .param .b64 r; .param .b64 s; st.param.b64 [s], 8; call (r), malloc, (s); ld.param.b64 %d0, [r]; }"
        .. ("st.u32 [%%d0], 1;\nst.global.u32 [%s], 1; st.global.u32 [%%d0+0x10000000000], 1; ret;"):format(
          (address:gsub("-", "+-"))
        )
      local outcome = kernels.probe("bounds", kernels.write(body, { before = before }), { block = 1, may_fail = true })
      local is_near, findings = address == "%a-4", outcome.summary.findings
      assert.equal(1, outcome.kernel.lost)
      assert.matches(fault, findings[is_near and 1 or 2].message)
      assert.equal(is_near and 1 or 2, #findings)
    end)
  end
end)

describe("the corpus", function()
  it("has no access out of bounds", function()
    local corpus = cuda.compile(shell.glob "spec/programs/corpus/*.c", {}, "corpus")
    local folder = shell.scratch "run"
    -- Not through neutrino.run, as assembling every kernel with this probe would take minutes.
    local device = neutrino.device == "cpu" and "cpu:sm_90" or neutrino.device
    local status, stdout, stderr =
      neutrino.command { "run", "bounds", "--device", device, "-o", folder, "--", corpus, "spec/corpus" }
    assert.equal(0, status, stderr)
    assert.is_true(select(2, stdout:gsub(" ok ", "")) > 55)
    local summary, probed = require("dkjson").decode(shell.read(folder .. "/summary.json")), 0
    assert.same({}, summary.findings)
    for _, kernel in ipairs(summary.kernels) do
      probed = probed + (kernel.probed > 0 and 1 or 0)
      assert.equal(kernel.name == "heap_round_trip", (kernel.metrics["bounds.unknown"] or 0) > 0, kernel.label)
    end
    assert.is_true(probed > 55)
  end)
end)
