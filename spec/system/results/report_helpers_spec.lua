-- What the bundled probes share through the API. Each script is also analysed again, confined.
local dkjson = require "dkjson"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local BODY =
  "setp.lt.u32 %p0, %t, 5; ld.global.f32 %f0, [%pa]; @%p0 add.f32 %f0, %f0, %f0; st.global.f32 [%pb], %f0; ret;"

local function assert_same_when_saved(outcome)
  local before = shell.read(outcome.folder .. "/summary.json")
  local status, stdout, stderr = neutrino.command { "analyze", outcome.folder, "--json" }
  assert.equal(0, status, stderr)
  assert.same(dkjson.decode(before), (dkjson.decode(stdout)))
end

describe("a report for each kernel", function()
  it("has launches, rows by instruction, totals and a table by line", function()
    local script = shell.write(
      shell.scratch "script" .. "/helped.lua",
      [[local nt = require "neutrino"
      local entered = nt.counter("entered", { "lanes:u64" }, { per = "site" })
      nt.probe("basic_block", function() entered:add { lanes = 1 } end)
      nt.warn_unless_alone "its times"
      nt.on("report:kernel", function(run, kernel)
        for launch in run:launches_with_results(kernel) do
          kernel:metric("blocks", launch.blocks)
          kernel:metric("threads", launch.threads_per_block)
          kernel:metric("time_error", launch.time_ns - (launch.end_ns - launch.start_ns))
        end
        local blocks, floats = entered:totals(kernel, "site"), {}
        local all, plain = nt.by_instruction(blocks), nt.by_instruction(blocks, { skip_predicated = true })
        for _, row in ipairs(all) do
          if row.site.class == "float" then table.insert(floats, row) end
        end
        kernel:metric("predicated", nt.total(all, "lanes") - nt.total(plain, "lanes"))
        kernel:metric("nothing", nt.share(1, nt.total(all, "absent")))
        kernel:metric("quarter", nt.share(1, 4))
        kernel:table("Floats", nt.by_line(kernel, floats), "where as Line, lanes")
        kernel:table("Empty", {}, "lanes")
        run:finding("at " .. nt.where(kernel, floats[1].site))
      end)]]
    )
    local outcome = kernels.probe({ script, "gmem_bytes" }, kernels.write(BODY), { grid = 3, block = 40 })
    local found = {}
    for name in ("blocks threads time_error predicated nothing quarter"):gmatch "%S+" do
      table.insert(found, outcome.kernel.metrics[name])
    end
    assert.same({ 3, 40, 0, 3 * 40, 0, 0.25 }, found)
    assert.matches("Line +Lanes\n[^\n]*add.f32 at PTX line %d+ +120\n", outcome.stderr)
    assert.not_matches("Empty", outcome.stderr)
    assert.matches("^at add.f32 at PTX line %d+$", outcome.summary.findings[1].message)
    assert.matches("helped: its times include the probes of gmem_bytes; run it alone", outcome.stderr)
    assert_same_when_saved(outcome)
  end)

  it("leaves out what was not probed", function()
    local outcome = kernels.probe(
      neutrino.script [[
      nt.probe("kernel:entry", function() end)
      nt.on("launch", function(launch) launch.probed = false end)
      nt.on("report:kernel", function() emit "called" end)
      nt.on("report", function(run) emit { run:launches()() ~= nil, run:launches_with_results()() ~= nil } end)]],
      kernels.write(BODY),
      { may_fail = true }
    )
    assert.same({ { true, false } }, outcome.emitted)
  end)
end)

describe("rows", function()
  it("are summed, ranked and grouped by a field or a function", function()
    local outcome = kernels.probe(
      neutrino.script [[
      nt.on("report", function()
        local site = { class = "float" }
        local rows = { { n = 2, name = "a", line = 7, site = site }, { n = 5, name = "b", line = 7, site = site } }
        rows[3], rows[4] = { n = 2, name = "a", site = { class = "move" } }, { name = "c", site = site }
        local function is_a(row) return row.name == "a" end
        local names, by_class, by_name = {}, nt.by_key(rows, "class"), select(2, nt.by_key(rows, "name"))
        for index, row in ipairs(nt.rank(rows, "n")) do names[index] = row.name .. row.site.class end
        emit { nt.total(rows, "n"), nt.total(rows, is_a), names, by_name.a.n }
        emit { #by_class, by_class[1].class, by_class[1].n, by_class[1].line, by_class[1].name }
      end)]],
      kernels.write(BODY)
    )
    assert.same({ { 9, 2, { "bfloat", "afloat", "amove", "cfloat" }, 4 }, { 2, "float", 7, 7, "a" } }, outcome.emitted)
  end)

  it("give a metric for each kind of access, and titled columns with units", function()
    local script = shell.write(
      shell.scratch "script" .. "/split.lua",
      [[local nt = require "neutrino"
      local counts = nt.counter("counts", { "bytes:u64" }, { per = "site" })
      nt.probe("global:load global:store", function(op)
        local sectors, _, is_counted = nt.sectors(op)
        if is_counted then counts:add { bytes = 32 * sectors * (op.access == "store" and 16 or 1) } end
      end)
      nt.on("report:kernel", function(_, kernel)
        local rows = counts:totals(kernel, "site")
        nt.sum_metrics(kernel, rows, { ["moved.{access}"] = "bytes", ["moved{all}"] = "bytes" })
        kernel:table("Moved", nt.by_key(rows, "access"), "access, bytes:bytes as In whole sectors, not_there")
        kernel:finding(kernel:site(rows[2].site.id).opcode, rows[1].site)
      end)]]
    )
    local outcome = kernels.probe(script, kernels.write(BODY))
    local metrics = outcome.kernel.metrics
    assert.same({ 128, 2048, 0 }, { metrics["moved.load"], metrics["moved.store"], metrics["moved.atomic"] })
    assert.equal(128 + 2048, metrics["moved{all}"])
    assert.matches("Access +In whole sectors +Not there\n.*store +2 KiB", outcome.stderr)
    assert.matches("^ld.global.f32 at PTX line %d+: st.global.f32$", outcome.summary.findings[1].message)
    assert_same_when_saved(outcome)
  end)

  for call, message in pairs {
    ['kernel:table("T", { {} }, "a b")'] = [[a column must be written "KEY[:UNIT] [as TITLE]", got 'a b']],
    ['kernel:table("T", { {} }, { "a" })'] = "the columns of kernel:table must be a string, got a table",
    ["nt.rank({ { n = 1 } })"] = "nt.rank needs a field's name or a function after its rows, got nil",
    ['nt.rank({ { n = "x" } }, "n")'] = "what nt.rank goes by must be a number, got 'x'",
    ['nt.by_key({ {} }, "n")'] = "each row of nt.by_key needs a key, got nil",
    ['nt.by_key(run:launches(), "kernel")'] = "nt.by_key sums plain tables",
    ["nt.estimate(nt.gpu(run.device), {})"] = "the work's launches must be a number, got nil",
    ['nt.address_density(log, kernel, { x = "t", y = "at" })'] = "map 'log' has no field 'at'",
    ['run:engine_times { engines = { "up" } }'] = "an engine must be kernel, h2d or d2h, got 'up'",
  } do
    it("name the mistake in " .. call, function()
      local script = [[local log = nt.log("log", { "t:u32" })
        nt.probe("kernel:entry", function() log:save { t = 1 } end)
        nt.on("report:kernel", function(run, kernel) ]] .. call .. " end)"
      local outcome = kernels.probe(neutrino.script(script), kernels.write(BODY), { may_fail = true })
      assert.equal(2, outcome.status)
      assert.matches(message, outcome.stderr, nil, true)
    end)
  end
end)

describe("the parts of the bundled probes", function()
  local WHOLES = { "metrics", "block_sched", "progress", "engines" }
  local function plots_of(outcome)
    local names = {}
    for index, path in ipairs(shell.glob(outcome.folder .. "/plots/*.svg")) do
      names[index] = path:match "([^/]*)%.svg$"
    end
    table.sort(names)
    return names
  end

  it("report alone", function()
    local parts = { "resources", "roofline", "block_times", "warp_times", "engine_lanes" }
    local outcome = kernels.probe(parts, kernels.write(BODY), { grid = 3 })
    local plots =
      { "block_times-kernel", "engine_lanes-Engine_lanes", "roofline-Roofline", "warp_times-kernel_by_warp" }
    assert.same(plots, plots_of(outcome))
    -- Five lanes of each block add, and all 32 load and store 4 bytes.
    assert.equal(5 / (32 * 8), outcome.kernel.metrics["flops.per_byte"])
    assert.equal(0, outcome.kernel.metrics["resources.shared_bytes"])
    local unprobed = kernels.probe({ "resources", "engines" }, kernels.write(BODY))
    assert.same({ 0, 0 }, { unprobed.kernel.probed, unprobed.kernel.metrics["resources.shared_bytes"] })
    assert.matches("\n *0 +kernel +1 ", unprobed.stderr)
  end)

  for _, edited in ipairs { "whole", "part" } do
    it("report under the name of the whole, also when only the " .. edited .. " is confined", function()
      local home, scripts = shell.scratch "copies", {}
      for _, name in ipairs(neutrino.bundled_probes()) do
        local is_whole = (" " .. table.concat(WHOLES, " ") .. " "):find(" " .. name .. " ", 1, true) ~= nil
        local text = shell.read("probes/" .. name .. ".lua")
          .. (is_whole == (edited == "whole") and "-- edited\n" or "")
        local path = shell.write(home .. "/" .. name .. ".lua", text)
        if is_whole then table.insert(scripts, path) end
      end
      -- The first warp of the first block straggles.
      local body = "mov.u32 %r3, %ctaid.x; add.u32 %r3, %r3, %t; setp.eq.u32 %p1, %r3, 0; selp.u32 %r2, 400, 1, %p1;"
        .. "AGAIN: sub.u32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, 0; @%p1 bra AGAIN;"
      local outcome = kernels.probe(scripts, kernels.write(body .. BODY), { grid = 3, block = 64 })
      assert.equal(1, outcome.kernel.metrics["progress.stragglers"])
      local plots = "block_sched-kernel engines-Engine_lanes metrics-Roofline mix-Instruction_mix progress-kernel "
        .. "progress-kernel_by_warp"
      assert.equal(plots, table.concat(plots_of(outcome), " "))
      assert_same_when_saved(outcome)
      local tables = shell.scratch "csv"
      assert.equal(0, (neutrino.command { "export", outcome.folder, "--format", "csv", "-o", tables }))
      assert.is_true(shell.exists(tables .. "/records_block_sched_blocks.csv"))
    end)
  end
end)
