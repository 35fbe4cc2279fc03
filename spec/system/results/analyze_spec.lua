-- neutrino analyze, on runs of two launches in which 32 threads each load 4 bytes.
local dkjson = require "dkjson"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local MAPS = [[
  local loads = nt.log("loads", { "address:addr", "size:u32" })
  local total = nt.counter("total", { "bytes:u64" }, { per = "site" })
]]
local SCRIPT = MAPS
  .. [[
  local padding, scale = nt.param("padding", 0), nt.param("scale", 1)
  nt.probe("global:load", function(op)
    loads:save { address = op.addr, size = op.bytes + padding }
    total:add { bytes = op.bytes }
  end)
  local calls = 0
  nt.on("result", function(launch)
    calls = calls + 1
    return { call = calls, bytes = total:total(launch).bytes * scale }
  end)
  nt.on("report", function(run)
    run:metric("calls_seen_by_report", calls)
    for kernel in run:kernels() do
      local weighted, offsets = 0, 0
      for launch in run:launches(kernel) do weighted = weighted + launch.result.call * launch.result.bytes end
      for records, count, launch in loads:batches(kernel) do
        for i = 0, count - 1 do
          offsets = offsets + tonumber(records[i].address - launch:allocation(records[i].address).base)
        end
      end
      kernel:metric("weighted", weighted)
      kernel:metric("offsets", offsets)
      kernel:metric("sites", #kernel:sites())
      run:plot("scale " .. scale, loads:records(kernel), { kind = "histogram", x = "thread" })
    end
  end)]]
-- 1 * 128 + 2 * 128, and twice 4 * (0 + 1 + ... + 31).
local METRICS = { weighted = 384, offsets = 2 * 4 * 496, sites = 1 }

local LOAD = "ld.global.u32 %r2, [%pa]; ret;"
local function record(scripts, ...)
  return kernels.probe(scripts, kernels.write(LOAD), { more = { "times=2" }, options = { ... } }).folder
end

local function copy_of(folder)
  local copy = shell.scratch "analyze" .. "/a rün"
  shell.check { "cp", "-r", folder, copy }
  return copy
end

local function analyze(...)
  local status, stdout, stderr = neutrino.command { "analyze", "--json", ... }
  return status, dkjson.decode(stdout), stderr
end

local function digest(folder)
  return (shell.check { "sh", "-c", 'cd "$0" && find . -type f | sort | xargs sha256sum; find . | sort', folder })
end

local function refuses(expected, folder, ...)
  local before = digest(folder)
  local status, summary, stderr = analyze(...)
  assert.matches(expected, stderr, 1, true)
  assert.same({ 2, nil, before }, { status, summary, digest(folder) })
end

describe("neutrino analyze", function()
  local original, run
  setup(function()
    local script = neutrino.script(SCRIPT, "loads.lua")
    original = record { "gmem_bytes", script }
    os.remove(script)
  end)
  before_each(function() run = copy_of(original) end)

  it("makes the same reports again from a moved run, whose script is gone", function()
    local before = digest(run)
    shell.check { "rm", "-r", run .. "/plots", run .. "/summary.json", run .. "/run.sqlite", run .. "/report.html" }
    local status, summary = analyze(run)
    for name, value in pairs(METRICS) do
      assert.equal(value, summary.kernels[1].metrics[name])
    end
    assert.same({ 0, 0, before }, { status, summary.metrics.calls_seen_by_report, digest(run) })
  end)

  it("runs result again with a new setting, replaces the plots, and leaves the raw records alone", function()
    local raw = digest(run .. "/raw")
    shell.write(run .. "/plots/mine.png", "mine")
    assert.equal(3 * 384, select(2, analyze(run, "--set", "scale=3")).kernels[1].metrics.weighted)
    local plots = shell.check { "ls", run .. "/plots" }
    assert.same({ "loads-scale_3.png\nloads-scale_3.svg\nmine.png\n", raw }, { plots, digest(run .. "/raw") })
  end)

  it("keeps the run's own settings, unless a new one overrides them", function()
    local doubled = record(neutrino.script(SCRIPT, "loads.lua"), "--set", "loads.scale=2", "--set", "padding=1")
    assert.equal(2 * 384, select(2, analyze(doubled)).kernels[1].metrics.weighted)
    assert.equal(
      5 * 384,
      select(2, analyze(doubled, "--set", "scale=5", "--set", "padding=1")).kernels[1].metrics.weighted
    )
  end)

  it("refuses a setting that would change device code, or that nothing has", function()
    refuses("--set padding=4 would change what the probes record", run, run, "--set", "scale=2", "--set", "padding=4")
    refuses("--set padding=4 would change", run, neutrino.script(SCRIPT, "loads.lua"), run, "--set", "padding=4")
    refuses("--set paddng: no script has that parameter", run, run, "--set", "paddng=4")
  end)

  it("takes a new script that reads some fields of a map, and sees the sites that wrote it", function()
    local script = neutrino.script [[
      local loads = nt.log("loads", { "size:u32" })
      nt.on("report", function(run)
        local sum = 0
        for record in loads:records(run) do sum = sum + record.size end
        run:metric("sum", sum)
        run:check(run:kernels()[1]:sites()[1].opcode ~= "ld.global.u32", "it loads")
      end)]]
    local status, summary = analyze(script, run)
    assert.same({ 1, { sum = 256 }, {} }, { status, summary.metrics, summary.notices })
  end)

  it("warns of edited probes, but not of an edited report", function()
    local function notices(from, to)
      return select(2, analyze(neutrino.script((SCRIPT:gsub(from, to)), "loads.lua"), run)).notices
    end
    assert.same({}, notices('"weighted"', '"renamed"'))
    assert.matches("loads.lua differ from those that made the records", notices("%+ padding", "- padding")[1].message)
  end)

  it("tells a script what the run lacks", function()
    for declaration, expected in pairs {
      ['nt.log("stores", { "size:u32" })'] = "reads log 'stores', which the run lacks; it has gmem_bytes's counter",
      ['nt.log("loads", { "time:u32" })'] = "it has no field 'time', only address, size",
      ['nt.log("loads", { "size:f32" })'] = "its field 'size' is u32, not f32",
      ['nt.counter("total", { "bytes:u64" })'] = "it was declared as counter per site, not counter per kernel",
    } do
      refuses(expected, run, neutrino.script(declaration), run)
    end
  end)

  it("leaves the earlier reports whole when a callback fails", function()
    local drawing = [[nt.on("report", function(run)
      run:plot("scale 1", { { x = 1 } }, { kind = "histogram" }); error "late" end)]]
    refuses("loads.lua:2: late", run, neutrino.script(drawing, "loads.lua"), run)
    refuses("the result callback of", run, neutrino.script 'nt.on("result", function() return print end)', run)
  end)

  it("writes to -o and not to the run, and replaces a run there only with --force", function()
    local before, output = digest(run), shell.scratch "output" .. "/new"
    assert.equal(0, (analyze(run, "-o", output)))
    assert.same({ before, shell.read(run .. "/summary.json") }, { digest(run), shell.read(output .. "/summary.json") })
    refuses("holds an earlier run; add --force", output, run, "-o", output)
    refuses("it has reports, but not the raw records", output, output)
    local other = copy_of(original)
    assert.equal(0, (analyze(run, "-o", other, "--force")))
    assert.is_false(shell.exists(other .. "/raw"))
  end)

  it("does not overwrite files that are not a run's", function()
    local output = shell.scratch "output"
    shell.write(output .. "/report.md", "mine")
    refuses("holds a report.md that is not a run's", output, run, "-o", output, "--force")
  end)

  it("follows no link out of the run, nor does --force", function()
    local outside = shell.scratch "outside"
    for name in ("file loads-scale_1.png x.launches"):gmatch "%S+" do
      shell.write(outside .. "/" .. name, "kept")
    end
    local before = digest(outside)
    for name in ("report.md report.html run.sqlite plots/loads-scale_1.png"):gmatch "%S+" do
      shell.check { "ln", "-sf", outside .. "/file", run .. "/" .. name }
    end
    assert.equal(0, (analyze(run)))
    for name in ("plots raw"):gmatch "%S+" do
      local linked = copy_of(original)
      shell.check { "sh", "-c", 'rm -r "$1" && ln -s "$0" "$1"', outside, linked .. "/" .. name }
      assert.equal(2, (analyze(linked)))
      assert.equal(2, (neutrino.command { "run", "-o", linked, "--force", "--", "true" }))
    end
    assert.equal(before, digest(outside))
  end)

  it("names what is wrong with a setup", function()
    local saved = shell.read(run .. "/raw/setup.json")
    for expected, text in pairs {
      ["has format 2, which needs a newer Neutrino"] = saved:gsub('"format":1', '"format":2'),
      ["setup.maps.1.fields is missing"] = saved:gsub('"fields"', '"felds"', 1),
      ["is not JSON"] = saved:sub(1, 200),
    } do
      shell.write(run .. "/raw/setup.json", text)
      neutrino.forge_checksums(run)
      refuses(expected, run, run)
    end
  end)

  it("reports on a run whose neutrino was killed, and says so", function()
    os.remove(run .. "/raw/exit_status")
    neutrino.forge_checksums(run)
    local status, summary = analyze(run)
    assert.same({ 0, -1 }, { status, summary.exit_status })
    assert.matches("exit status is unknown", summary.notices[1].message)
  end)
end)
