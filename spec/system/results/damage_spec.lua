-- Damage to a stored run is noticed. The run is one launch of 32 threads, each of which loads and stores 4 bytes.
local cuda = require "spec.support.cuda"
local dkjson = require "dkjson"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local BYTES = 32 * 4
local SEEDS = tonumber(os.getenv "NEUTRINO_SPEC_SEEDS" or 6)

local source = shell.write(shell.scratch "source" .. "/k.cu", "b[i] = a[i];\n")
local kernel = kernels.write(
  ".loc 1 1 1\nld.global.u32 %r2, [%pa]; st.global.u32 [%pb], %r2; ret;",
  { before = ('.file 1 "%s"'):format(source) }
)

local function flipped(bytes, offset, bit_number)
  local byte = bit.bxor(bytes:byte(offset + 1), 2 ^ bit_number)
  return bytes:sub(1, offset) .. string.char(byte) .. bytes:sub(offset + 2)
end

local function refusal(words)
  local status, _, stderr = neutrino.command(words)
  assert.equal(2, status, stderr)
  return (stderr:gsub("%s+", " "))
end

local function succeed(words)
  local status, stdout, stderr = neutrino.command(words)
  assert.equal(0, status, stderr)
  return stdout, (stderr:gsub("%s+", " "))
end

describe("in a stored run", function()
  local made, folder, report
  setup(function()
    made = kernels.probe("gmem_bytes", kernel)
    assert.equal(BYTES, made.kernel.metrics["gmem.write_bytes"])
    report = shell.read(made.folder .. "/summary.json")
  end)
  before_each(function()
    folder = shell.scratch "damaged" .. "/run"
    shell.check { "cp", "-r", made.folder, folder }
  end)

  local function file(pattern) return (assert(shell.glob(folder .. "/" .. pattern)[1])) end

  --- Flips one seeded bit at a time, and calls `judge` with what to say if it fails.
  local function with_flips(path, judge)
    local whole = shell.read(path)
    for seed = 1, SEEDS do
      math.randomseed(seed)
      local offset, bit_number = math.random(#whole) - 1, math.random(8) - 1
      shell.write(path, flipped(whole, offset, bit_number))
      judge(("bit %d of byte %d"):format(bit_number, offset))
    end
  end

  for pattern, command in pairs {
    ["*.launches"] = "analyze",
    ["*.results"] = "analyze",
    ["setup.json"] = "analyze",
    ["sources.json"] = "analyze",
    ["exit_status"] = "analyze",
    ["checksums"] = "analyze",
    ["*.modules"] = "inspect",
    ["code/*"] = "inspect",
  } do
    it(("any flipped bit of raw/%s stops %s, and the reports stay"):format(pattern, command), function()
      local path = file("raw/" .. pattern)
      with_flips(path, function(place)
        assert.matches(path .. " is damaged", refusal { command, folder }, 1, true, place)
        assert.equal(report, shell.read(folder .. "/summary.json"), place)
      end)
    end)
  end

  it("no flipped bit of summary.json changes a value, in the run or as a baseline", function()
    local baseline = shell.write(shell.scratch "baseline" .. "/baseline.json", report)
    local function leaves(value, place, found)
      for key, held in pairs(type(value) == "table" and value or {}) do
        leaves(held, place .. "." .. key, found)
      end
      if type(value) ~= "table" and not place:find "^%.[^.]*$" or type(value) == "number" then found[place] = value end
      return found
    end
    for path, named in pairs { [folder .. "/summary.json"] = folder, [baseline] = baseline } do
      with_flips(path, function(place)
        local status, stdout = neutrino.command { "show", named, "--json" }
        if status == 2 then return end
        assert.same(leaves(dkjson.decode(report), "", {}), leaves(dkjson.decode(stdout), "", {}), place)
      end)
      shell.write(path, (report:gsub('"gmem.write_bytes":128', '"gmem.write_bytes":928', 1)))
      assert.matches("does not match its checksum", refusal { "diff", named, made.folder }, 1, true)
      shell.write(path, (report:gsub('"max_block":%[1024,', '"max_block":[1024.', 1)))
      assert.matches("does not match its checksum", refusal { "show", named }, 1, true)
    end
  end)

  it("no flipped bit of run.sqlite changes a table", function()
    local out = shell.scratch "csv"
    succeed { "export", folder, "--format", "csv", "-o", out .. "/whole" }
    with_flips(file "run.sqlite", function(place)
      local status = neutrino.command { "export", folder, "--format", "csv", "-o", out .. "/flipped" }
      assert.is_true(status == 2 or shell.run { "diff", "-r", out .. "/whole", out .. "/flipped" } == 0, place)
    end)
    local whole = shell.read(made.folder .. "/run.sqlite")
    shell.write(file "run.sqlite", flipped(whole, whole:find("gmem.write_bytes", 1, true), 0))
    assert.matches("run.sqlite is damaged", refusal { "export", folder, "--format", "csv", "-o", out }, 1, true)
  end)

  it("a user may add to run.sqlite", function()
    shell.check { "sqlite3", file "run.sqlite", "CREATE TABLE mine (n); INSERT INTO mine VALUES (7)" }
    succeed { "export", folder, "--format", "csv", "-o", folder .. "/csv" }
    assert.equal("n\r\n7\r\n", shell.read(folder .. "/csv/mine.csv"))
  end)

  it("a summary may be reformatted, and a baseline may be trimmed too", function()
    local reformatted = "\239\187\191" .. report:gsub("\n", "\r\n\t"):gsub('":', '" : '):gsub(": 128", ": 1.28e2")
    shell.write(file "summary.json", reformatted)
    local trimmed = dkjson.decode(report)
    trimmed.device, trimmed.kernels[1].lines = { kind = trimmed.device.kind }, nil
    local baseline = shell.write(shell.scratch "baseline" .. "/summary.json", dkjson.encode(trimmed))
    succeed { "diff", baseline, folder, "--max", "gmem.*=0" }
  end)

  for _, pattern in ipairs { "*.launches", "*.results", "exit_status", "checksums" } do
    it(("raw/%s is missed if it is cut short or gone"):format(pattern), function()
      local path = file("raw/" .. pattern)
      shell.write(path, shell.read(path):sub(1, -17))
      assert.matches(path .. " is damaged", refusal { "analyze", folder }, 1, true)
      os.remove(path)
      assert.matches(path:match "raw/.*" .. " is missing", refusal { "analyze", folder }, 1, true)
      assert.equal(report, shell.read(folder .. "/summary.json"))
    end)
  end

  it("a whole process is missed", function()
    os.remove(file "raw/*.launches")
    os.remove(file "raw/*.results")
    assert.matches("launches is missing", refusal { "analyze", folder }, 1, true)
  end)

  it("damaged records are not exported, and make only a new report, which fails", function()
    local path, new = file "raw/*.results", shell.scratch "new"
    shell.write(path, flipped(shell.read(path), 0, 4))
    for _, format in ipairs { "csv", "nsys", "perfetto" } do
      assert.matches("is damaged", refusal { "export", folder, "--format", format, "-o", new .. "/out" }, 1, true)
    end
    assert.matches("is damaged", refusal { "inspect", folder, "--probed" }, 1, true)
    assert.matches("are kept", refusal { "analyze", folder, "-o", made.folder, "--force" }, 1, true)
    assert.equal(report, shell.read(made.folder .. "/summary.json"))
    refusal { "analyze", folder, "-o", new }
    assert.is_false(dkjson.decode(shell.read(new .. "/summary.json")).complete)
  end)

  it("damage is named even where it looks like a newer format", function()
    local path = file "raw/*.launches"
    shell.write(path, flipped(shell.read(path), 8, 6))
    assert.matches(path .. " is damaged", refusal { "analyze", folder }, 1, true)
  end)

  it("a bit that is set in the spare room of a journal changes no figure", function()
    local path = file "raw/*.launches"
    local whole = shell.read(path)
    shell.write(path, whole .. ("\0"):rep(64))
    assert.equal(report, (succeed { "analyze", folder, "--json" }))
    shell.write(path, whole .. "\1" .. ("\0"):rep(63))
    assert.matches("is damaged", refusal { "analyze", folder }, 1, true)
  end)
end)

describe("a run whose neutrino was killed", function()
  it("says that its records had no checksums, and has them from its first analysis on", function()
    local folder = shell.scratch "killed"
    local launch =
      shell.quote { cuda.compile "spec/programs/launch.c", kernel, "kernel", 1, 32, "iota:32", "iota:32", "u32:0" }
    local words = { "run", "gmem_bytes", "--device", neutrino.device, "-o", folder, "--", "sh", "-c" }
    table.insert(words, launch .. " && kill -9 $PPID")
    neutrino.command(words)
    local stdout, stderr = succeed { "analyze", folder, "--json" }
    assert.equal(BYTES, dkjson.decode(stdout).kernels[1].metrics["gmem.write_bytes"])
    assert.matches("had no checksum yet", stderr, 1, true)
    local path = shell.glob(folder .. "/raw/*.results")[1]
    shell.write(path, flipped(shell.read(path), 0, 4))
    assert.matches("is damaged", refusal { "analyze", folder }, 1, true)
  end)
end)
