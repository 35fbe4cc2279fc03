-- A run of format 1 must always open. It is of spec/fixtures/run/twice.cu: two launches of 4 blocks of 64 threads, each
-- of which loads a float and stores one.
local dkjson = require "dkjson"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local STORED = shell.root .. "/spec/fixtures/run/format-1"
local LAUNCHES, BLOCK, THREADS = 2, 64, 256
local METRICS = {
  ["dmat.accesses"] = LAUNCHES * THREADS * 2,
  ["gmem.read_bytes"] = LAUNCHES * THREADS * 4,
  ["gmem.write_bytes"] = LAUNCHES * THREADS * 4,
  ["gmem.atomic_bytes"] = 0,
  ["stores.count"] = LAUNCHES * THREADS,
  ["stores.last_thread"] = BLOCK - 1,
}

local function copy()
  local folder = shell.scratch "stored" .. "/run"
  shell.check { "cp", "-r", STORED, folder }
  return folder
end

local function succeed(words, options)
  local status, stdout, stderr = neutrino.command(words, options)
  assert.equal(0, status, stderr)
  return stdout
end

local function edit_json(path, edit)
  local document = dkjson.decode(shell.read(path))
  edit(document)
  shell.write(path, dkjson.encode(document))
end

--- The values in a column of a CSV file that has no quoted comma before it.
local function column(path, name)
  local values, position = {}, nil
  for line in shell.read(path):gmatch "[^\r\n]+" do
    local index, is_header = 0, not position
    for cell in (line .. ","):gmatch "(.-)," do
      index = index + 1
      if is_header and cell == name then position = index end
      if not is_header and index == position then table.insert(values, tonumber(cell) or cell) end
    end
  end
  return values
end

describe("a stored run of format 1", function()
  it("is shown", function()
    local stdout = succeed { "show", STORED }
    assert.matches("twice +2 +2 .* 1,024 +0 B +2 KiB +2 KiB", stdout)
    assert.same(METRICS, dkjson.decode(succeed { "show", STORED, "--json" }).kernels[1].metrics)
  end)

  it("is analysed by its own scripts, though the bundled ones have changed, and keeps its records", function()
    local folder = copy()
    edit_json(folder .. "/raw/setup.json", function(setup)
      for _, source in ipairs(setup.sources) do
        source.text = source.text .. "-- An earlier release's.\n"
      end
    end)
    local kernel = dkjson.decode(succeed { "analyze", folder, "--json" }).kernels[1]
    assert.same(METRICS, kernel.metrics)
    assert.same({ "twice.cu", "out[i] = 2 * in[i];" }, { kernel.lines[1].file, kernel.lines[1].text })
    assert.is_true(shell.exists(folder .. "/plots/dmat-twice.png"))
    shell.check { "diff", "-r", "-x", "setup.json", STORED .. "/raw", folder .. "/raw" }
  end)

  it("is analysed by those of today's probes that record what they did", function()
    assert.equal(1, dkjson.decode(succeed { "analyze", "engines", copy(), "--json" }).metrics["engine.d2h.count"])
    local status, _, stderr = neutrino.command { "analyze", "dmat", copy() }
    assert.equal(2, status)
    assert.matches("its field 'time' is u32, not s64.*with no script", stderr)
  end)

  for _, journal in ipairs { "launches", "results" } do
    it("keeps its reports if its " .. journal .. " have gone", function()
      local folder = copy()
      os.remove(shell.glob(folder .. "/raw/*." .. journal)[1])
      local status, _, stderr = neutrino.command { "analyze", folder }
      assert.equal(2, status)
      assert.matches("are kept", stderr, 1, true)
      assert.equal(shell.read(STORED .. "/summary.json"), shell.read(folder .. "/summary.json"))
    end)
  end

  it("keeps its reports if a whole process has gone", function()
    local folder = copy()
    shell.check { "sh", "-c", 'rm "$0"/raw/*.launches "$0"/raw/*.results', folder }
    local status, _, stderr = neutrino.command { "analyze", folder }
    assert.equal(2, status)
    assert.matches("has lost records", stderr, 1, true)
  end)

  it("is exported", function()
    local out = shell.scratch "export"
    succeed { "export", STORED, "--format", "csv", "-o", out .. "/csv" }
    assert.same({ "h2d", "d2h" }, column(out .. "/csv/copies.csv", "kind"))
    assert.same({ THREADS * 4, THREADS * 4 }, column(out .. "/csv/copies.csv", "bytes"))
    assert.same({ "work" }, column(out .. "/csv/ranges.csv", "name"))
    assert.same({ "work", "work" }, column(out .. "/csv/launches.csv", "range"))
    local records, expected = {}, {}
    for _, offset in ipairs(column(out .. "/csv/records_dmat_accesses.csv", "address_offset")) do
      records[offset] = (records[offset] or 0) + 1
    end
    for warp = 0, THREADS / 32 - 1 do
      expected[warp * 128] = LAUNCHES * 2
    end
    assert.same(expected, records)
    for _, format in ipairs { "perfetto", "nsys" } do
      succeed { "export", STORED, "--format", format, "-o", out .. "/" .. format }
    end
  end)

  it("is a baseline", function()
    local folder = copy()
    succeed { "analyze", folder, "--set", "scale=3" }
    succeed { "diff", STORED, folder, "--max", "gmem.*=0", "--max", "stores.count=" .. 2 * THREADS }
    local status, stdout = neutrino.command { "diff", STORED, folder, "--max", "stores.*=199%" }
    assert.equal(1, status)
    assert.matches("stores.count rose from 256 to 768 a launch.*\n +at twice.cu:9: %+512", stdout)
    assert.matches("stores.last_thread +63 +63", stdout)
  end)
end)

describe("a newer format is refused in plain words:", function()
  local function overwrite(path, offset, bytes)
    local whole = shell.read(path)
    shell.write(path, whole:sub(1, offset) .. bytes .. whole:sub(offset + #bytes + 1))
  end
  local function newer_json(path) shell.write(path, '{ "format": 2 }') end
  for name, case in pairs {
    journal = { "raw/*.launches", function(path) overwrite(path, 8, "\2") end, "analyze" },
    setup = { "raw/setup.json", newer_json, "analyze" },
    summary = { "summary.json", newer_json, "show" },
    -- SQLite's user_version is big-endian, at byte 60.
    database = { "run.sqlite", function(path) overwrite(path, 63, "\2") end, "export", "--format", "csv", "-o", "csv" },
  } do
    it(name, function()
      local folder = copy()
      case[2](shell.glob(folder .. "/" .. case[1])[1])
      local status, _, stderr = neutrino.command({ case[3], folder, unpack(case, 4) }, { cwd = folder .. "/.." })
      assert.equal(2, status)
      assert.matches("needs a newer Neutrino", stderr, 1, true)
    end)
  end
end)

describe("in a run from someone else", function()
  it("no Lua is loaded from the current folder", function()
    local folder = copy()
    for _, name in ipairs { "engines", "dkjson", "lpeg", "helper" } do
      shell.write(("%s/%s.lua"):format(folder, name), 'io.open("marker", "w")')
    end
    local script = neutrino.script 'assert(not pcall(require, "helper") and not package.cpath:find "%./")'
    for _, path in ipairs { false, "?.lua;./?.lua;;" } do
      succeed({ "analyze", "engines", script, "." }, { cwd = folder, env = { LUA_PATH = path, LUA_CPATH = false } })
    end
    assert.is_false(shell.exists(folder .. "/marker"))
    succeed({ "analyze", "engines.lua", "." }, { cwd = folder })
    assert.is_true(shell.exists(folder .. "/marker"))
  end)

  it("a pipe or an immense file in another file's place holds up no command", function()
    for file, commands in pairs {
      ["raw/*.results"] = { { "analyze", "." }, { "export", ".", "--format", "csv", "-o", "exported" } },
      ["raw/code/*.code"] = { { "inspect", ".", "--ptx" } },
      ["summary.json"] = { { "show", "." } },
    } do
      for _, spoil in ipairs { 'rm "$0" && mkfifo "$0"', 'truncate -s 0 "$0" && truncate -s 100G "$0"' } do
        local folder = copy()
        local path = shell.glob(folder .. "/" .. file)[1]
        shell.check { "sh", "-c", spoil, path }
        for _, words in ipairs(commands) do
          local status = neutrino.command(words, { cwd = folder, timeout = 60 })
          -- Zeros read as a journal whose process was killed, which can be exported.
          assert.is_true(status == 2 or status == 0 and words[1] == "export", file .. " " .. words[1])
        end
        os.remove(path)
      end
    end
  end)

  it("a pipe in the summary's place stops nothing, though one may be named", function()
    local folder = copy()
    os.remove(folder .. "/summary.json")
    shell.check { "mkfifo", folder .. "/summary.json" }
    local status, _, stderr = neutrino.command({ "show", folder }, { timeout = 30 })
    assert.equal(2, status)
    assert.matches("not an ordinary file", stderr, 1, true)
    succeed({ "analyze", folder }, { timeout = 30 })
    shell.check {
      "sh",
      "-c",
      'cat "$1/summary.json" | "$2" diff /dev/stdin "$1" --max "*=0"',
      "-",
      folder,
      neutrino.path,
    }
  end)

  it("an endless script ends with the command, and the next analysis clears up after it", function()
    local folder = copy()
    local saved = shell.read(folder .. "/raw/setup.json")
    edit_json(
      folder .. "/raw/setup.json",
      function(setup)
        setup.sources[3].text = 'require("neutrino").on("result", function() print "begun"; while true do end end)'
      end
    )
    -- `cat` returns only when no process holds the pipe.
    local stop = [[cd "$1/.." && mkfifo said && { "$2" analyze run 2>said & }
      exec <said; until [ "$line" = begun ]; do read -r line || exit 1; done; kill $!; cat]]
    shell.check({ "sh", "-c", stop, "-", folder, neutrino.path }, { timeout = 30 })
    assert.equal(1, #shell.glob(folder .. "/.neutrino-new-*"))
    shell.write(folder .. "/raw/setup.json", saved)
    succeed { "analyze", folder }
    assert.same({}, shell.glob(folder .. "/.neutrino-new-*"))
  end)

  it("launches that are cut short or missing make it incomplete", function()
    for said, change in pairs { ["cut%s+short"] = { "truncate", "-s", "-8" }, missing = { "rm" } } do
      local folder, output = copy(), shell.scratch "output"
      table.insert(change, shell.glob(folder .. "/raw/*.launches")[1])
      shell.check(change)
      local status, stdout, stderr = neutrino.command { "analyze", folder, "-o", output, "--json" }
      assert.same({ 2, false }, { status, dkjson.decode(stdout).complete })
      assert.matches(said, stderr)
    end
  end)

  it("an empty run.sqlite is not exported as a run with no tables", function()
    local folder = copy()
    shell.write(folder .. "/run.sqlite", "")
    local status, _, stderr = neutrino.command { "export", folder, "--format", "csv", "-o", folder .. "/csv" }
    assert.equal(2, status)
    assert.matches("run.sqlite is empty", stderr, 1, true)
  end)

  it("records that are a link to those of the output folder survive --force", function()
    local output, linked = copy(), shell.scratch "linked"
    shell.check { "ln", "-s", output .. "/raw", linked .. "/raw" }
    succeed { "analyze", linked, "-o", output, "--force" }
    shell.check { "diff", "-r", STORED .. "/raw", output .. "/raw" }
  end)
end)

describe("a failed write to stdout is status 2", function()
  for _, words in ipairs {
    { "--version" },
    { "run", "--help" },
    { "help", "probes" },
    { "completion", "bash" },
    { "list" },
    { "show", STORED },
    { "diff", STORED, STORED, "--json", "--all" },
    { "inspect", STORED },
    { "inspect", STORED, "--probed" },
  } do
    it("for " .. table.concat(words, " "):gsub("/%S+", "RUN"), function()
      local status, _, stderr = shell.run { "sh", "-c", '"$@" >/dev/full', "-", neutrino.path, unpack(words) }
      assert.same({ 2, "neutrino: cannot write to stdout\n" }, { status, stderr })
    end)
  end
end)

describe("a metric", function()
  local function analyze(body)
    local script = neutrino.script(('nt.on("report", function(run) local k = run:kernels()[1]; %s end)'):format(body))
    local _, stdout, stderr = neutrino.command { "analyze", script, copy(), "--json" }
    return dkjson.decode(stdout), stderr
  end

  it("is a sum unless it is a ratio or says so, and is a time if its unit is", function()
    local info = analyze [[k:metric("sum", 1); k:metric("most", 1, { additive = false }); k:metric("most", 2)
      k:metric("share", 1, { unit = "ratio" }); k:metric("a_per_b", 1, { additive = true })
      k:metric("time", 1, { unit = "ns" }); k:metric("rate", 1, { unit = "bytes/s" })]].metric_info
    local found = {}
    for name in ("sum most share a_per_b time rate"):gmatch "%S+" do
      found[name] = { info[name].additive, info[name].basis }
    end
    assert.same({
      sum = { true, "counted" },
      most = { false, "counted" },
      share = { false, "counted" },
      a_per_b = { true, "counted" },
      time = { true, "modelled" },
      rate = { false, "modelled" },
    }, found)
  end)

  it("cannot be both", function()
    local _, stderr = analyze 'k:metric("m", 1); k:metric("m", 1, { additive = false })'
    assert.matches("metric 'm' was first given additive = true", stderr, 1, true)
  end)
end)
