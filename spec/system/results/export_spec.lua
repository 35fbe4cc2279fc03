-- run.sqlite and the exports, as the sqlite3 program reads them.
local dkjson = require "dkjson"
local journal = require "spec.support.journal"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

--- Rows as arrays, with false for NULL.
local function rows(database, columns, rest, ...)
  local words, found = { "sqlite3", database, ... }, {}
  table.insert(words, ("SELECT json_array(%s) FROM %s"):format(columns, rest))
  for line in shell.check(words):gmatch "[^\n]+" do
    table.insert(found, (dkjson.decode(line, 1, false)))
  end
  return found
end

local function csv_rows(file, columns, rest)
  return rows(":memory:", columns, "t " .. (rest or ""), (".import --csv '%s' t"):format(file))
end

local function export(folder, format)
  local output = shell.scratch "export" .. "/out put"
  shell.check { neutrino.path, "export", folder, "--format", format, "-o", output }
  return output
end

local TEXTS =
  { "=1+1", "+1", "-1", "@cmd", "\t=1", "'=1", "it's", 'a,"b"\r\nc', " é ", "", "'); DROP TABLE kernels; --" }

describe("a hand-made run", function()
  local folder, database
  setup(function()
    folder = journal.run(journal.everything, journal.everything)
    database = folder .. "/run.sqlite"
    local script = neutrino.script(
      ([[
      nt.on("report", function(run)
        local texts, long = {}, {}
        for index, text in ipairs(require("dkjson").decode(%q)) do
          texts[index] = { text = text, number = -index / 4 }
        end
        run:table("Texts", texts)
        for index = 1, 5000 do long[index] = { index } end
        for kernel in run:kernels() do
          local columns = { { title = 'n"; --', unit = "ns" } }
          run:table('a "long" one', long, { kernel = kernel, limit = 2, columns = columns })
          kernel:metric("third", kernel.launches / 3, { unit = "ratio" })
        end
        run:table("a long one", { { 1, 2 } }, { columns = { { title = "x" }, { title = "X" } } })
        run:metric("whole", 2 ^ 53, { basis = "measured" })
      end)]]):format(dkjson.encode(TEXTS)),
      "my.lua"
    )
    shell.check { neutrino.path, "analyze", script, folder }
  end)

  it("has its timeline in run.sqlite", function()
    assert.same(
      { { 1, "ok" } },
      rows(database, "user_version, integrity_check", "pragma_user_version, pragma_integrity_check")
    )
    assert.same(
      { { "blur", 6, 980, false }, { "=sum(1,2)", 2, 100, false }, { "unseen", 2, 0, "no reason" } },
      rows(database, "kernel, launches, time_ns, untimed_reason", "kernels")
    )
    assert.same(
      {
        { 7, "blur", 2, 2, false, 1200, 1350, "cuLaunchKernel", 3, 102 },
        { 9, "blur", 3, 1, 1, 1520, 1560, "cuGraphLaunch", 5, 102 },
      },
      rows(
        database,
        "launch, kernel, nth, stream, graph, start_ns, end_ns, call, call_number, thread",
        "launches WHERE launch IN (7, 9)"
      )
    )
    assert.same({
      { "h2d", 4096, 1, "pageable", 80 },
      { "memset", 64, 0, false, 5 },
      { "d2d", 1000, 0, "device", 30 },
      { "d2h", 1000, 0, "device", 70 },
    }, rows(database, "kind, bytes, pageable, from_memory, end_ns - start_ns", "copies WHERE process = 1"))
    assert.same(
      { { "loading", "io", 170 } },
      rows(database, "name, domain, end_ns - start_ns", "ranges WHERE kind = 'start' AND process = 2")
    )
    assert.same(
      { { 1, 4096, 256, 1, 99 }, { 2, 4096, 256, 1, 99 } },
      rows(database, "process, base, bytes, start_ns, end_ns", "allocations")
    )
    assert.same(
      { { "stream", 2, 200 } },
      rows(database, "kind, count(*), (SELECT sum(end_ns - start_ns) FROM graphs)", "waits")
    )
  end)

  it("has every metric and every row of every table there", function()
    assert.same(
      { { false, "whole", 2 ^ 53, "count", "measured", "my" }, { "blur", "third", 2, "ratio", "counted", "my" } },
      rows(database, "kernel, metric, value, unit, basis, script", "metrics LIMIT 2")
    )
    assert.same({ { false }, { 0 } }, rows(database, "additive", "metrics LIMIT 2"))
    assert.same(
      { { 3, 3 * 5000 * 5001 / 2 } },
      rows(database, 'count(DISTINCT kernel), sum("n""; --")', "my_a_long_one")
    )
    assert.same({ { 1, 2 } }, rows(database, "x, X_2", "my_a_long_one_2"))
    assert.same(
      { { 'a "long" one', "ns" } },
      rows(database, "t.title, unit", "script_tables t JOIN script_columns USING (name) WHERE unit NOT NULL")
    )
    for index, row in ipairs(rows(database, "text", "my_texts")) do
      assert.equal(TEXTS[index], row[1])
    end
  end)

  it("has the same in CSV, with formulas defused and numbers left as numbers", function()
    local output = export(folder, "csv")
    local texts = csv_rows(output .. "/my_texts.csv", "text, number")
    for index, text in ipairs(TEXTS) do
      assert.same({ (index <= 6 and "'" or "") .. text, tostring(-index / 4) }, texts[index])
    end
    assert.same({ { "'=sum(1,2)", 2 / 3 } }, {
      {
        csv_rows(output .. "/metrics.csv", "kernel")[3][1],
        tonumber(csv_rows(output .. "/metrics.csv", "value")[3][1]),
      },
    })
    for _, name in ipairs(rows(database, "name", "sqlite_master")) do
      assert.same(rows(database, "count(*)", name[1]), csv_rows(("%s/%s.csv"):format(output, name[1]), "count(*)"))
    end
  end)

  it("has for nsys one call for each operation, under ids that no two processes share", function()
    local file = export(folder, "nsys")
    assert.same({ { 18, 18 } }, rows(file, "count(*), count(DISTINCT correlationId)", "CUPTI_ACTIVITY_KIND_RUNTIME"))
    for kind, expected in pairs {
      KERNEL = { 8, 1080 },
      MEMCPY = { 6, 360 },
      MEMSET = { 2, 10 },
      GRAPH_TRACE = { 2, 200 },
    } do
      local joined = ("CUPTI_ACTIVITY_KIND_%s o JOIN CUPTI_ACTIVITY_KIND_RUNTIME r USING (correlationId) "):format(kind)
        .. "JOIN ThreadNames USING (globalTid) WHERE globalTid >> 24 << 24 = globalPid"
      assert.same({ expected }, rows(file, "count(*), sum(o.end - o.start)", joined))
    end
    local tables = "name, (SELECT count(*) FROM pragma_table_info(m.name))"
    assert.same(rows(file, tables, "sqlite_master m"), rows(export(journal.run(), "nsys"), tables, "sqlite_master m"))
  end)

  it("is not exported over itself, nor to what is not a file", function()
    for expected, output in pairs {
      ["would replace a file of the run"] = database,
      ["is a folder"] = folder,
      ["cannot create /proc/x"] = "/proc/x/y",
    } do
      local status, _, stderr = neutrino.command { "export", folder, "--format", "nsys", "-o", output }
      assert.equal(2, status)
      assert.matches(expected, stderr, 1, true)
    end
  end)
end)

describe("raw records in CSV", function()
  it("have their addresses as allocations and offsets, and 64-bit values whole", function()
    local script = neutrino.script(
      [[
      local seen = nt.log("seen", { "at:addr", "wild:addr", "half:f32" })
      local sums = nt.counter("sums", { "bytes:u64" }, { per = "site" })
      nt.probe("global:load", function(op)
        seen:save { at = op.addr, wild = -1, half = nt.lane() / 2 }
        sums:add { bytes = op.bytes }
      end)]],
      "my.lua"
    )
    local file = kernels.write "ld.global.u32 %r2, [%pa]; ld.global.u32 %r3, [%pb+8]; ret;"
    local folder = kernels.probe(script, file).folder
    local output = export(folder, "csv")
    assert.same(
      { { "1", "1", "20", "18446744073709551615", "", "2.5" }, { "2", "2", "28", "18446744073709551615", "", "2.5" } },
      csv_rows(
        output .. "/records_my_seen.csv",
        "site, at_allocation, at_offset, wild, wild_offset, half",
        "WHERE thread = '5' ORDER BY site"
      )
    )
    assert.same(
      { { "1", "1", "128" }, { "1", "2", "128" } },
      csv_rows(output .. "/records_my_sums.csv", "launch, site, bytes")
    )
    assert.same(
      { { 1, "ld.global.u32" }, { 2, "ld.global.u32" } },
      rows(folder .. "/run.sqlite", "site, opcode", "sites")
    )
  end)
end)
