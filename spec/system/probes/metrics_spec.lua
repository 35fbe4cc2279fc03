-- The metrics probe, and what all of the probes that it draws on have in common.
local by_line = require "spec.support.by_line"
local cuda = require "spec.support.cuda"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local ALL = { "coalescing", "banks", "divergence", "flops", "mix", "lines", "footprint" }
local TIME_BASIS = neutrino.device == "cpu" and "modelled" or "measured"

local function close(expected, actual) assert.near(expected, actual, 1e-9 * expected) end

describe("metrics", function()
  local TIMES = neutrino.script [[
    nt.on("report", function(run)
      for launch in run:launches() do
        emit { costly = launch.probed and not launch.light, ns = launch.end_ns - launch.start_ns }
      end
      emit(run.device)
    end)]]

  --- Each launch is "COUNT,STEP" of spec/programs/repeats.c, and moves 12 bytes for 2 FLOPs an element.
  --- `probed` lists those that the costly probes saw.
  local function run(words, ...)
    local module = cuda.compile("spec/programs/repeats.cu", { "-ptx", "-arch=sm_75", "-lineinfo" }, "repeats.ptx")
    local outcome = neutrino.check(
      { "metrics", TIMES, unpack(words) },
      { cuda.compile "spec/programs/repeats.c", module, ... }
    )
    local device, probed = table.remove(outcome.emitted), {}
    for index, launch in ipairs(outcome.emitted) do
      probed[#probed + 1] = launch.costly and index or nil
    end
    return outcome.summary.kernels[1].metrics, outcome.emitted, probed, device, outcome
  end

  it(
    "gives the costly probes the first of like launches, times the others, and finds nothing in a good kernel",
    function()
      local N = 65536
      local metrics, launches, probed, device, outcome = run({}, N .. ",0", N .. ",0", N .. ",0")
      local second, third = launches[2].ns, launches[3].ns
      assert.same({ 1 }, probed)
      assert.same({ math.min(second, third), (second + third) / 2, math.max(second, third), 0, 0 }, {
        metrics["duration.min_ns"],
        metrics["duration.mean_ns"],
        metrics["duration.max_ns"],
        metrics["duration.probed"],
        metrics["rate.probed"],
      })
      close(2 * 12 * N / (second + third) * 1e9, metrics["rate.bytes"])
      close(metrics["rate.bytes"] / 6, metrics["rate.flops"])
      close(
        metrics["rate.bytes"] / (2e3 * device.memory_clock_khz * device.memory_bus_bits / 8),
        metrics["rate.peak_share"]
      )
      close(1 / 6, metrics["flops.per_byte"])
      assert.same({ 8 * N, 1, 0, 0 }, {
        metrics["gmem.footprint"],
        metrics["occupancy.theoretical"],
        metrics["resources.spill_bytes"],
        metrics["resources.shared_bytes"],
      })
      assert.equal(outcome.summary.kernels[1].registers, metrics["resources.registers"])
      local info = outcome.summary.metric_info
      assert.same(
        { TIME_BASIS, TIME_BASIS, "counted" },
        { info["duration.mean_ns"].basis, info["rate.bytes"].basis, info["flops.per_byte"].basis }
      )
      local kernel = outcome.summary.kernels[1]
      assert.same(
        { 3, 2, 3 * 8 * N, 3 * 2 * N },
        { kernel.probed, kernel.light, metrics["gmem.read_bytes"], metrics["flops.fp32"] }
      )
      assert.same({ 2 * N / 32, 1 }, { metrics["gmem.load_requests"], kernel.covers["gmem.load_requests"] })
      assert.is_nil(kernel.covers["gmem.read_bytes"])
      assert.matches("cover 1 of 3 launches, and are not scaled", outcome.stderr)
      assert.matches("Global memory sectors, in 1 of 3 launches", shell.read(outcome.folder .. "/report.md"))
      assert.equal("", by_line.findings(outcome))
      assert.same({ 8 * N, 1 }, { metrics["dram.read_bytes"], kernel.covers["dram.read_bytes"] })
      assert.truthy(shell.read(outcome.folder .. "/plots/metrics-Roofline.svg"):find ">axpy<")
    end
  )

  local QUICK, MEMORY = { "--set", "preset=quick" }, { "--set", "preset=memory" }

  it("marks the time of a kernel that does not repeat", function()
    local metrics, launches, _, _, outcome = run(MEMORY, "4096,0")
    assert.same(
      { launches[1].ns, 1, 1 },
      { metrics["duration.mean_ns"], metrics["duration.probed"], metrics["rate.probed"] }
    )
    close(12 * 4096 / launches[1].ns * 1e9, metrics["rate.bytes"])
    assert.matches(TIME_BASIS .. ", with probes", outcome.stderr)
  end)

  it("leaves every launch to other scripts, and to its costly probes on request", function()
    local metrics, _, _, _, outcome = run({ "bounds", "lines", "coalescing" }, "896,0", "896,0", "896,0")
    assert.same({ 3 * 2 * 896 / 32, 1 }, { metrics["gmem.load_requests"], metrics["duration.probed"] })
    assert.same({ 8 * 896, 1 }, { metrics["gmem.distinct_bytes"], outcome.kernels.axpy.covers["gmem.distinct_bytes"] })
    assert.is_nil(outcome.kernels.axpy.covers["gmem.load_requests"])
    assert.matches("lines: its cycles include the probes of gmem_bytes, flops, ", outcome.stderr)
    local whole, _, probed, _, again = run({ "--set", "every_launch=true" }, "900,0", "900,0")
    assert.same({ { 1, 2 }, 2 * 8 * 900, 1 }, { probed, whole["gmem.distinct_bytes"], whole["duration.probed"] })
    assert.same({}, again.kernels.axpy.covers)
    assert.not_matches("warning", again.stderr)
  end)

  describe("on launches that look alike but do different work", function()
    local N, LAUNCHES = 4096, 6
    local function frontier(words, first, later)
      local program = cuda.compile "spec/programs/frontier.cu"
      return neutrino.run({ "metrics", TIMES, unpack(words) }, { program, N, LAUNCHES, first, later })
    end

    it("counts each launch's own bytes, and divides them by its own time", function()
      local outcome = frontier({}, 32, N)
      local metrics, ns = outcome.kernels.expand.metrics, 0
      assert.equal(4 * (LAUNCHES * N + 32 + (LAUNCHES - 1) * N), metrics["gmem.read_bytes"])
      for index = 2, LAUNCHES do
        ns = ns + outcome.emitted[index].ns
      end
      close((LAUNCHES - 1) * 12 * N / ns * 1e9, metrics["rate.bytes"])
    end)

    it("fails a gate on what grew, and on what does not cover every launch", function()
      local flat, grown = frontier({}, 32, 32).folder, frontier({}, 32, N).folder
      local function gate(new, limit) return neutrino.command { "diff", flat, new, "--max", limit } end
      assert.same({ 0, 1 }, { (gate(flat, "gmem.read_bytes=5%")), (gate(grown, "gmem.read_bytes=5%")) })
      local status, stdout = gate(flat, "gmem.load_sectors=5%")
      assert.equal(1, status)
      assert.matches("covers only 1 of 6 launches.*%-%-set%s+every_launch=true", stdout)
      status, stdout = gate(flat, "duration.max_ns=1000%")
      assert.equal(1, status)
      assert.matches("covers only 5 of 6 launches.*%-%-set%s+preset=quick", stdout)
    end)

    it("lets nan see a late launch", function()
      local outcome = frontier({ "nan" }, 0, 40)
      -- The first active element is 0, and is divided by itself.
      assert.same({ 1, LAUNCHES - 1 }, { outcome.status, outcome.kernels.expand.metrics["nan.nans"] })
    end)
  end)

  it("draws a roof for each kind of arithmetic that ran", function()
    if not kernels.can_run "sm_80" then return pending "needs sm_80" end
    local outcome = kernels.probe(
      "metrics",
      kernels.write [[
      ld.global.b32 %r2, [%pa];
      mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r3, %r4}, {%r2, %r2}, {%r2}, {%r2, %r2};
      st.global.b32 [%pb], %r3; ret;]]
    )
    local plot, device = shell.read(outcome.folder .. "/plots/metrics-Roofline.svg"), outcome.summary.device
    -- The data sheets of the H100 and the A100, in dense TFLOP/s. roofline_spec.lua has other products.
    local peak = device.arch == "sm_90" and 989 or 312
    local drawn = assert(tonumber(plot:match "FP16 tensor peak, ([%d.]+) [TP]FLOP/s"))
    if neutrino.device == "cpu" then assert.near(peak, drawn, peak / 100) end
    assert.same({ true, false }, { plot:find "FP32 peak" ~= nil, plot:find "FP64" ~= nil })
  end)

  it("pairs each time with the counts of a launch of its own size", function()
    local metrics, launches, probed = run(MEMORY, "1000,0", "30000,0", "30000,0", "30000,0", "1000,0")
    assert.same({ 1, 3 }, probed)
    close(12 * 61000 / (launches[2].ns + launches[4].ns + launches[5].ns) * 1e9, metrics["rate.bytes"])
  end)

  it("times a kernel whose step number changes, as its counts do not", function()
    local metrics, launches, probed = run(MEMORY, "5000,1", "5000,2", "5000,3", "5000,4")
    assert.same({ { 1, 3 }, 0 }, { probed, metrics["rate.probed"] })
    close(12 * 10000 / (launches[2].ns + launches[4].ns) * 1e9, metrics["rate.bytes"])
  end)

  it("includes a size that only the costly probes saw, and says so", function()
    local metrics, launches, probed = run(MEMORY, "1000,0", "2000,0", "3000,0")
    local ns = launches[1].ns + launches[2].ns + launches[3].ns
    assert.same({ { 1, 3 }, ns / 3, 1 }, { probed, metrics["duration.mean_ns"], metrics["rate.probed"] })
    close(12 * 6000 / ns * 1e9, metrics["rate.bytes"])
  end)

  it("probes the first launch that --launch chooses, and gives no rate from a sample of blocks", function()
    local metrics, _, probed =
      run({ "--launch", "2-", "--sample-blocks", 2, unpack(MEMORY) }, "900,0", "900,0", "900,0")
    assert.same({ 2 }, probed)
    assert.is_nil(metrics["rate.bytes"])
    assert.is_nil(run({ "--sample-blocks", 2, "--set", "preset=memory" }, "900,0")["gmem.footprint"])
  end)

  it("says nothing of a kernel that was not chosen", function()
    local metrics, _, _, _, outcome = run({ "--exclude", "axpy", unpack(QUICK) }, "100,0")
    assert.same({ {}, "" }, { metrics, by_line.findings(outcome) })
  end)

  it("has presets, and names them when given another", function()
    for preset, has in pairs { quick = { false, false }, memory = { true, false }, compute = { false, true } } do
      local metrics = run({ "--set", "preset=" .. preset }, "900,0")
      assert.same(has, { metrics["smem.requests"] ~= nil, metrics["warp.efficiency"] ~= nil })
      assert.same({ 1800, 7200 }, { metrics["flops.fp32"], metrics["gmem.read_bytes"] })
    end
    local outcome = neutrino.run({ "metrics", "--set", "preset=fast" }, { "true" })
    assert.equal(2, outcome.status)
    assert.matches("preset must be all, quick, memory or compute", outcome.stderr)
  end)

  it("finds the spills that ptxas reports", function()
    if not kernels.can_run "sm_80" then return pending "needs sm_80" end
    local loads, stores = "", ""
    for word = 0, 63 do
      loads = loads .. ("ld.volatile.global.u32 v%d, [%%pa+%d]; "):format(word, 4 * word)
      stores = stores .. ("st.volatile.global.u32 [%%pb+%d], v%d; "):format(4 * word, word)
    end
    local file = by_line.write { ".reg .b32 v<64>; " .. loads .. stores }
    local assembly =
      cuda.assemble(shell.read(file), { arch = neutrino.arch(), flags = { "-lineinfo", "-maxrregcount=32" } })
    local outcome, frame =
      kernels.probe("metrics", assembly.cubin), tonumber(assembly.log:match "(%d+) bytes stack frame")
    assert.same(
      { assembly.registers, frame },
      { outcome.kernel.metrics["resources.registers"], outcome.kernel.metrics["resources.spill_bytes"] }
    )
    assert.matches(
      "each thread spills " .. frame .. " bytes",
      by_line.findings(kernels.probe("resources", assembly.cubin))
    )
  end)

  it("keeps a launch that does most of the work and never repeats, and judges grids by their time", function()
    local outcome = neutrino.check(
      { "metrics", TIMES, unpack(MEMORY) },
      { cuda.compile "spec/programs/uneven_grids.cu" }
    )
    local metrics, ns = outcome.kernels.once_large.metrics, outcome.emitted[1].ns
    -- The second launch is the one of the small ones that the costly probes see.
    for index = 3, 21 do
      ns = ns + outcome.emitted[index].ns
    end
    close(8 * (1024 * 256 + 19 * 32) / ns * 1e9, metrics["rate.bytes"])
    assert.equal(1, metrics["rate.probed"])
    assert.matches("mostly_small: its grid reaches only 1 of", outcome.stderr)
  end)

  it("finds a small grid, and occupancy that shared memory holds down", function()
    local file = kernels.write "ret;"
    assert.matches("its grid reaches only 1 of %d+ SMs", by_line.findings(kernels.probe("resources", file)))
    local outcome = kernels.probe("metrics", file, { grid = 2000, more = { "shared=40000" } })
    assert.equal(40000, outcome.kernel.metrics["resources.shared_bytes"])
    assert.matches("^%-: occupancy is at most %d%%.* 40000 bytes of shared memory$", by_line.findings(outcome))
  end)
end)

describe("the probes of metrics", function()
  it("report 0 with no matching site", function()
    local metrics = kernels.probe(ALL, kernels.write "ret;").kernel.metrics
    for name in
      ([[gmem.load_requests gmem.load_sectors gmem.store_requests gmem.store_sectors gmem.distinct_bytes smem.requests
      smem.wavefronts smem.bank_conflicts branch.executed branch.divergent flops.fp16 flops.fp32 flops.fp64 flops.tensor
      mix.float lines.barrier_cycles]]):gmatch "%S+"
    do
      assert.equal(0, metrics[name], name)
    end
  end)

  it("blame a block's size, and not its branches, for lanes that hold no thread", function()
    local file = kernels.write "setp.lt.u32 %p0, %t, 39; @!%p0 bra END; st.global.u32 [%pb], %t; END: ret;"
    local outcome = kernels.probe("divergence", file, { grid = 2, block = 40 })
    assert.equal(2, outcome.kernel.metrics["branch.divergent"])
    assert.matches("^%-: its blocks fill only 6[23]%% of their warps' lanes[^\n]*32$", by_line.findings(outcome))
  end)

  it("find an array in local memory", function()
    -- 2 of 13 instructions, with the 9 that start every kernel.
    local file =
      kernels.write ".local .b32 own[8]; st.local.b32 [own], %t; ld.local.b32 %r2, [own]; st.global.b32 [%pb], %r2; ret;"
    assert.matches("15%% of its instructions access local memory", by_line.findings(kernels.probe("mix", file)))
  end)

  it("report per instruction with no line information, and name the flag once", function()
    local file = kernels.write("mad.wide.u32 %d0, %t, 64, %a;\nld.global.f32 %f0, [%d0];\nadd.f32 %f0, %f0, %f0;\nret;")
    local line = select(2, shell.read(file):match "^(.-)ld%.global":gsub("\n", "")) + 1
    local outcome = kernels.probe(ALL, file)
    local report = shell.read(outcome.folder .. "/report.md")
    assert.matches(("ld%%.global%%.f32 at PTX line %d +| load +| +1 | +32 |"):format(line), report)
    assert.matches(("add%%.f32 at PTX line %d +| +32 |"):format(line + 1), report)
    assert.same({ {}, 1 }, { outcome.kernel.lines, select(2, outcome.stderr:gsub("compile with %-lineinfo", "")) })
  end)

  it("spend one atomic instruction at each site of a full warp", function()
    local _, ptx = kernels.assemble({ "coalescing" }, kernels.write "ld.global.f32 %f0, [%pa]; ret;")
    -- The branch is for warps with fewer lanes than the counter has fields.
    assert.equal(1, select(2, ptx:gsub("bra %$nt_label1;.-%$nt_label1:", ""):gsub("red%.global", "")))
  end)

  it("run together on kernels of the corpus, which compute what they did", function()
    local program = { cuda.compile(shell.glob "spec/programs/corpus/*.c", {}, "corpus"), "spec/corpus" }
    for _, name in ipairs { "sgemm", "calls", "reduce", "generic" } do
      table.insert(program, ("nvcc_%s_sm80.ptx"):format(name))
    end
    local options = { arch = "sm_90", env = { NEUTRINO_CPU_SCHEDULE = "adversarial" } }
    local plain, probed =
      neutrino.check({}, program, options), neutrino.check({ "metrics", unpack(ALL) }, program, options)
    assert.equal(plain.stdout:gsub("%x+ varies", ""), (probed.stdout:gsub("%x+ varies", "")))
    for _, kernel in ipairs(probed.summary.kernels) do
      local metrics = kernel.metrics
      assert.equal(metrics["mix.thread_instructions"], metrics["lines.thread_instructions"], kernel.label)
      assert.is_false(kernel.may_round_differently, kernel.label)
    end
    assert.equal(2 * 64 * 128 * 48, probed.kernels.sgemm.metrics["flops.fp32"])
    assert.equal(4 * (64 * 48 + 48 * 128 + 64 * 128), probed.kernels.sgemm.metrics["gmem.distinct_bytes"])
  end)
end)

describe("resources", function()
  it("does not take the local array of a called function for spills", function()
    local source = shell.write(
      shell.scratch "callee" .. "/callee.cu",
      [[__device__ __noinline__ int pick(int n) { volatile int t[64]; t[n % 64] = n; return t[n * 7 % 64]; }
      __global__ void outer(int *out, int n) { *out = pick(n); }
      int main() { int *out; cudaMalloc(&out, 4); outer<<<1, 1>>>(out, 0); return cudaDeviceSynchronize(); }]]
    )
    local outcome = neutrino.check({ "resources" }, { cuda.compile(source, { "-arch=" .. neutrino.arch() }) })
    assert.equal(0, outcome.kernels.outer.metrics["resources.spill_bytes"])
  end)
end)
