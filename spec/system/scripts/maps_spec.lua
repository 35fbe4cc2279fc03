-- Logs, arrays and counters, and the callbacks that read them.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local COPY = "ld.global.u32 %r2, [%pa]; st.global.u32 [%pb], %r2; ret;"

local function probe(text, launch, body)
  return kernels.probe(neutrino.script(text), kernels.write(body or COPY), launch)
end

describe("a map", function()
  it("gives a NaN of any sign and payload as a number, which stays one when negated", function()
    local outcome = probe(
      [[
      local FIELDS = { "single:f32", "double:f64" }
      local log, array = nt.log("log", FIELDS), nt.array("array", FIELDS)
      local counter = nt.counter("counter", FIELDS)
      nt.probe("global:load", function()
        local sign = nt.lane()
        local row = {
          single = nt.asm("mov.b32 %0, %1;", { outputs = { "f32" }, inputs = { "u32" } }, bit.rshift(0xffffffff, sign)),
          double = nt.asm("mov.b64 %0, %1;", { outputs = { "f64" }, inputs = { "b64" } }, bit.rshift(-1, sign)),
        }
        log:save(row) array:save(row) counter:add(row)
      end)
      nt.on("report", function(run)
        local function check(row)
          for _, value in ipairs { row.single, row.double } do emit { type(-value), value ~= value } end
        end
        for row in log:records(run) do check(row) end
        for row in array:records(run) do check(row) end
        check(counter:total(run))
      end)]],
      { block = 2 }
    )
    assert.equal(10, #outcome.emitted)
    for _, said in ipairs(outcome.emitted) do
      assert.same({ "number", true }, said)
    end
  end)
end)

describe("a log", function()
  it("keeps each type, under names that C reserves", function()
    local outcome = probe(
      [[
      local log = nt.log("log", { "int:u32", "long:s64", "float:f32", "signed:s32", "double:f64", "bits:b64",
        "wide:u64" })
      nt.probe("global:load", function()
        local one = nt.lane() + 1
        log:save { int = -one, long = -one * 2 ^ 40, float = one / 3, signed = one * 2 ^ 31, double = one / 3,
          bits = -one, wide = one * 2 ^ 53 }
      end)
      nt.on("report", function(run)
        for row in log:records(run) do
          emit { row.int, row.long, row.float, row.signed, row.double, tostring(row.bits), row.wide,
            row.site.opcode, row.launch.nth }
        end
      end)]],
      { block = 1 }
    )
    assert.same({
      {
        2 ^ 32 - 1,
        -2 ^ 40,
        11184811 / 2 ^ 25,
        -2 ^ 31,
        1 / 3,
        "18446744073709551615ULL",
        2 ^ 53,
        "ld.global.u32",
        1,
      },
    }, outcome.emitted)
  end)

  it("refuses to round a number", function()
    local outcome = probe(
      [[
      local log = nt.log("log", { "big:u64" })
      nt.probe("kernel:entry", function() log:save { big = nt.lane() + 2 ^ 53 + 1 } end)
      nt.on("report", function(run) for _ in log:records(run) do end end)]],
      { block = 1, may_fail = true }
    )
    assert.equal(2, outcome.status)
    assert.matches(
      "script.lua:3: field 'big' of map 'log' holds 9007199254740993, which a Lua number would round",
      outcome.stderr,
      1,
      true
    )
  end)

  local EVERY_THREAD = [[
    local log = nt.log("log", { "i:u64" })
    nt.probe("global:load", function() log:save { i = nt.block() * 256 + nt.thread() } end)
    nt.on("report", function(run)
      for launch in run:launches() do
        local seen, count = {}, 0
        for records, length in log:batches(launch) do
          for k = 0, length - 1 do
            local i = tonumber(records[k].i)
            assert(not seen[i] and i == records[k].block * 256 + records[k].thread)
            seen[i], count = true, count + 1
          end
        end
        emit { count, log:dropped(launch) }
      end
    end)]]

  it("holds each record once, across shards and batches", function()
    local words = "iota:" .. 2048 * 256
    assert.same({ { 2048 * 256, 0 } }, probe(EVERY_THREAD, { grid = 2048, block = 256, a = words, b = words }).emitted)
  end)

  it("fails the run when it is full, and its figures are not given as whole", function()
    local METRICS = [[
      nt.on("report", function(run)
        local kernel = run:kernels()[1]
        kernel:metric("kept", 100)
        run:metric("all_kept", 100)
        run:table("Kept", { { records = 100 } }, { kernel = kernel })
        run:plot("Kept", log:records(kernel), { kind = "histogram", x = "i", kernel = kernel })
      end)]]
    local options = { "--log-size", 1600, "gmem_bytes" }
    local outcome = probe(EVERY_THREAD .. METRICS, { grid = 4, block = 256, options = options, may_fail = true })
    assert.same({ { 100, 924 } }, outcome.emitted)
    assert.same({ 1, 924 }, { outcome.status, outcome.kernel.dropped })
    assert.same(
      { { kept = 100 }, { all_kept = 100 } },
      { outcome.kernel.partial_metrics, outcome.summary.partial_metrics }
    )
    assert.same(
      { nil, 4096, {} },
      { outcome.kernel.metrics.kept, outcome.kernel.metrics["gmem.read_bytes"], outcome.summary.metrics }
    )
    assert.matches("log 'log' of script was full, and dropped 924 records; raise --log-size", outcome.stderr, 1, true)
    assert.matches("Kept, incomplete", outcome.stderr)
    assert.matches("924 records", shell.read(outcome.folder .. "/plots/script-Kept.svg"))
  end)

  it("keeps an even sample of whole records from all its shards, and an array one of whole blocks", function()
    local BLOCKS, words = 2048, "iota:" .. 2048 * 256
    local outcome = probe(
      [[
      local log = nt.log("log", { "i:u64", "twice:u32" }, { sample = true })
      local array = nt.array("array", { "one:u32" }, { per = "warp", sample = true })
      nt.probe("global:load", function()
        local i = nt.block() * 256 + nt.thread()
        log:save { i = i, twice = 2 * i }
        array:save { one = 1 }
      end)
      nt.on("report", function(run)
        local quarters, lanes, seen, warps, blocks = { 0, 0, 0, 0 }, {}, {}, 0, 0
        for row in log:records(run) do
          assert(row.twice == 2 * row.i and row.i == row.block * 256 + row.thread and not seen[row.i])
          local quarter = math.floor(row.block / 512) + 1
          seen[row.i], quarters[quarter], lanes[row.i % 32 + 1] = true, quarters[quarter] + 1, true
        end
        for row in array:records(run) do
          warps, blocks = warps + 1, blocks + (row.thread == 0 and 1 or 0)
        end
        emit { quarters, #lanes, log:thinning(run), warps, blocks, array:thinning(run) }
      end)]],
      { grid = BLOCKS, block = 256, a = words, b = words, options = { "--log-size", 24 * 8192 } }
    )
    local quarters, lanes, thinning, warps, blocks, array_thinning = unpack(outcome.emitted[1])
    assert.same({ 32, 0, 8 * blocks }, { lanes, outcome.kernel.dropped, warps })
    for _, kept in ipairs(quarters) do
      assert.near(BLOCKS * 256 / 4, kept * thinning, BLOCKS * 256 / 4 * 0.2)
    end
    assert.near(BLOCKS * 256, (quarters[1] + quarters[2] + quarters[3] + quarters[4]) * thinning, 1e-3)
    assert.near(BLOCKS / 2, blocks, 2)
    assert.near(BLOCKS, blocks * array_thinning, 1e-6)
  end)

  it("survives a fault only if it is durable", function()
    local outcome = probe(
      [[
      local kept, lost = nt.log("kept", { "addr:u64" }, { durable = true }), nt.log("lost", { "addr:u64" })
      nt.probe("global:store", function(op) kept:save { addr = op.addr }; lost:save { addr = op.addr } end)
      nt.on("report", function(run)
        for row in kept:records(run) do emit(row.addr) end
        for _ in lost:records(run) do emit "lost" end
      end)]],
      { block = 1, may_fail = true },
      "mov.u64 %d0, 4096; st.global.u32 [%d0+8], %t; ret;"
    )
    assert.same({ 4104 }, outcome.emitted)
    assert.same({ 3, 1 }, { outcome.status, outcome.kernel.lost })
    assert.matches("CUDA_ERROR_ILLEGAL_ADDRESS", outcome.kernel.lost_reason)
  end)
end)

describe("an array", function()
  it("takes the least and the most of every type, and leaves out slots that nothing wrote", function()
    local outcome = probe(
      [[
      local fields = { "u32:u32", "s32:s32", "u64:u64", "s64:s64", "f32:f32", "f64:f64" }
      local least, most = nt.array("least", fields, { per = "warp" }), nt.array("most", fields, { per = "block" })
      nt.probe("global:load", function()
        local t = nt.thread()
        if nt.block() == 1 and t >= 30 then
          local record = { u32 = t + 2 ^ 31, s32 = t - 35, u64 = t * 2 ^ 40, s64 = -t * 2 ^ 40,
            f32 = (t - 35) / 2, f64 = -t / 4 }
          least:min(record)
          most:max(record)
        end
      end)
      nt.on("report", function(run)
        for _, array in ipairs { least, most } do
          for row in array:records(run) do emit { row.block, row.thread, row.u32 - 2 ^ 31, row.s32,
            row.u64 / 2 ^ 40, row.s64 / 2 ^ 40, row.f32, row.f64 } end
        end
      end)]],
      { grid = 3, block = 40 }
    )
    assert.same({
      { 1, 0, 30, -5, 30, -31, -2.5, -7.75 },
      { 1, 32, 32, -3, 32, -39, -1.5, -9.75 },
      { 1, 0, 39, 4, 39, -30, 2, -7.5 },
    }, outcome.emitted)
  end)

  it("starts empty in every launch", function()
    local outcome = probe(
      [[
      local array = nt.array("array", { "most:u32" })
      nt.probe("global:load", { when = "after" }, function(op) array:max { most = op.outputs[1] } end)
      nt.on("report", function(run) for row in array:records(run) do emit(row.most) end end)]],
      { block = 1, more = { "times=3" } },
      "ld.global.u32 %r2, [%a+40]; sub.u32 %r2, %r2, 1; st.global.u32 [%a+40], %r2; ret;"
    )
    assert.same({ 10, 9, 8 }, outcome.emitted)
  end)
end)

describe("a counter", function()
  for _, per in ipairs { "kernel", "site" } do
    for _, target in ipairs { "sm_75", "sm_80" } do
      it(("per %s sums each type on %s, when lanes leave at different times"):format(per, target), function()
        local script = neutrino.script(([[
          local sums = nt.counter("sums", { "u32:u32", "s32:s32", "u64:u64", "s64:s64", "f32:f32",
            "f64:f64" }, { per = "%s" })
          nt.probe("sub", function()
            local t = nt.thread()
            sums:add { u32 = t * 2 ^ 20, s32 = -t, u64 = t %% 7 == 0 and 2 ^ 40 or t, s64 = (t - 50) * 2 ^ 33,
              f32 = t / 2, f64 = t / 8 }
          end)
          nt.on("report", function(run) emit(sums:total(run)) end)]]):format(per))
        local file = kernels.write(
          "rem.u32 %r2, %t, 5; AGAIN: setp.eq.u32 %p0, %r2, 0; @%p0 ret; sub.u32 %r2, %r2, 1; bra AGAIN;",
          { target = target }
        )
        local total = { u32 = 0, s32 = 0, u64 = 0, s64 = 0, f32 = 0, f64 = 0 }
        for t = 0, 69 do
          for name, amount in pairs {
            u32 = t * 2 ^ 20,
            s32 = -t,
            u64 = t % 7 == 0 and 2 ^ 40 or t,
            s64 = (t - 50) * 2 ^ 33,
            f32 = t / 2,
            f64 = t / 8,
          } do
            total[name] = total[name] + amount * (t % 5) * 40 * 2
          end
        end
        assert.same(total, kernels.probe(script, file, { grid = 40, block = 70, more = { "times=2" } }).emitted[1])
      end)
    end
  end

  it("fails rather than wrap a thread's 32 bits", function()
    local outcome = probe(
      [[
      local sums = nt.counter("sums", { "small:u32" })
      nt.probe("global:load global:store", function() sums:add { small = nt.lane() == 3 and 2 ^ 31 or 1 } end)
      nt.on("report", function(run) sums:total(run) end)]],
      { may_fail = true }
    )
    assert.equal(2, outcome.status)
    assert.matches("one thread added nearly 2^32 to a u32 field of counter 'sums'", outcome.stderr, 1, true)
  end)

  it("totals by kernel, line and process", function()
    local script = neutrino.script [[
      local bytes = nt.counter("bytes", { "n:u64" }, { per = "site" })
      nt.probe("global:load global:store", function(op) bytes:add { n = op.bytes } end)
      nt.on("report", function(run)
        for row in bytes:totals(run, "line") do emit { row.file, row.line, row.n } end
        for row in bytes:totals(run, "kernel") do emit { row.kernel.label, row.n } end
        for row in bytes:totals(run, "process") do emit { row.pid > 0, row.n } end
      end)]]
    local file = kernels.write(
      ".loc 1 4 0\n ld.global.u32 %r2, [%pa]; ld.global.u16 %r3, [%pb];\n .loc 1 5 0\n st.global.u8 [%pb], %r2; ret;",
      { before = '.file 1 "a.cu"' }
    )
    assert.same(
      { { "a.cu", 4, 192 }, { "a.cu", 5, 32 }, { "kernel", 224 }, { true, 224 } },
      kernels.probe(script, file).emitted
    )
  end)
end)

describe("callbacks", function()
  it("choose and label launches, return results, and finish", function()
    local outcome = probe(
      [[
      local loads = nt.counter("loads", { "n:u64" })
      local gathered = 0
      nt.probe("global:load", function() loads:add { n = 1 } end)
      nt.on("launch", function(launch)
        launch.probed = launch.nth ~= 2
        if launch.nth == 3 then launch.label = "M1 - M0*M2 <" .. launch.args[3] .. ">" end
      end)
      nt.on("result", function(launch)
        gathered = gathered + loads:total(launch).n
        return { loads = loads:total(launch).n, [7] = launch:allocation(launch.args[2] + 8).arg }
      end)
      nt.on("finish", function() print("gathered", gathered) end)
      nt.on("report", function(run)
        assert(gathered == 0)
        for launch in run:launches() do
          local result = launch.result or {}
          emit { launch.nth, launch.kernel.label, launch.probed, launch.grid.x, launch.block[1],
            result.loads or 0, result[7] or 0 }
        end
      end)]],
      { grid = 2, n = 9, more = { "times=3" } }
    )
    assert.same({
      { 1, "kernel", true, 2, 32, 64, 2 },
      { 2, "kernel", false, 2, 32, 0, 0 },
      { 3, "M1 - M0*M2 <9>", true, 2, 32, 64, 2 },
    }, outcome.emitted)
    assert.matches("gathered\t128\n", outcome.stderr)
    assert.equal(("%d\n"):format(kernels.iota_sum(1024)):rep(2), outcome.stdout)
    assert.same({ 2, 1 }, { outcome.kernel.launches, outcome.kernel.probed })
  end)

  it("that fail are shown once, and the program goes on", function()
    local outcome =
      probe('nt.on("launch", function(launch)\n os.exit(7) end)', { more = { "times=3" }, may_fail = true })
    assert.same({ 2, 0, 3 }, { outcome.status, outcome.summary.exit_status, outcome.kernel.launches })
    assert.equal(1, select(2, outcome.stderr:gsub("script.lua:2: a script cannot exit", "")))
    assert.equal(2, #outcome.sums)
  end)

  it("do not change device code by changing what it captured", function()
    local outcome = probe([[
      local step, steps = 1, setmetatable({ 10 }, {})
      local sums = nt.counter("sums", { "n:u64" })
      nt.probe("kernel:entry", function() sums:add { n = step + steps[1] } end)
      nt.on("launch", function() step, steps[1] = 2, 20 end)
      nt.on("report", function(run) emit(sums:total(run).n) end)]])
    assert.same({ 32 * 11 }, outcome.emitted)
  end)

  it("write tables, text, metrics and checks into the report", function()
    local outcome = probe(
      [[
      nt.on("report", function(run)
        run:table("A <b>|table", { { name = "x|y", size = 2048 } }, { columns = { "name", { key = "size",
          unit = "bytes" } } })
        run:markdown "Some *text*."
        run:metric("big", 2 ^ 53 - 1, { unit = "ns", basis = "measured" })
        run:check(false, "too slow")
      end)]],
      { may_fail = true }
    )
    assert.equal(1, outcome.status)
    assert.matches("x|y +2 KiB.*Some %*text%*.*failed: too slow", outcome.stderr)
    assert.matches(
      "## A \\<b\\>\\|table\n\n| name | size |\n|---|--:|\n| x\\|y | 2 KiB |",
      shell.read(outcome.folder .. "/report.md"),
      1,
      true
    )
    assert.equal(2 ^ 53 - 1, outcome.summary.metrics.big)
    assert.equal(
      outcome.summary.device.kind == "cpu" and "modelled" or "measured",
      outcome.summary.metric_info.big.basis
    )
  end)
end)

describe("several scripts", function()
  local function counting(metric)
    return ([[
      local amount = nt.param("amount", 1)
      shared = nt.reg "u32"
      local count = nt.counter("count", { "n:u64" })
      nt.probe("global:load", function() shared = shared + amount; count:add { n = shared } end)
      nt.on("report", function(run) run:metric("%s", count:total(run).n); emit "%s" end)]]):format(metric, metric)
  end

  it("keep their own maps, registers, globals and parameters", function()
    local scripts = { neutrino.script(counting "first", "one.lua"), neutrino.script(counting "second", "two.lua") }
    local outcome =
      kernels.probe(scripts, kernels.write(COPY), { options = { "--set", "two.amount=5", "--set", "amount=3" } })
    assert.same({ first = 96, second = 160 }, outcome.summary.metrics)
  end)

  it("may not share a metric", function()
    local scripts = { neutrino.script(counting "same", "one.lua"), neutrino.script(counting "same", "two.lua") }
    local outcome = kernels.probe(scripts, kernels.write(COPY), { may_fail = true })
    assert.equal(2, outcome.status)
    assert.matches("metric 'same' is set by .*one.lua too", outcome.stderr)
  end)

  it("can use another, which loads once and reports first", function()
    local user = neutrino.script [[
      nt.on("report", function(run) emit(run:kernels()[1].metrics["gmem.read_bytes"]) end)
      nt.use "gmem_bytes"]]
    local outcome = kernels.probe({ user, "gmem_bytes.lua" }, kernels.write(COPY))
    assert.same({ 128 }, outcome.emitted)
  end)
end)

describe("the cache", function()
  it("splices nothing when warm, and again when anything that the probe captures changes", function()
    local script = neutrino.script [[
      local amount = tonumber(os.getenv "AMOUNT" or 1)
      local count = nt.counter("count", { "n:u64" })
      nt.probe("global:load", function() count:add { n = amount } end)
      nt.on("report", function(run) emit { count:total(run).n, run:kernels()[1].code.from_cache } end)]]
    local file, cache = kernels.write(COPY), shell.scratch "cache" .. "/new"
    local function run(amount)
      return kernels.probe(script, file, { env = { NEUTRINO_CACHE = cache, AMOUNT = amount } }).emitted[1]
    end
    assert.same({ { 32, false }, { 32, true }, { 64, false } }, { run(1), run(1), run(2) })
    for _, entry in ipairs(shell.glob(cache .. "/*")) do
      shell.write(entry, (shell.read(entry):gsub("add", "sub")))
    end
    assert.same({ 32, false }, run(1))
  end)
end)
