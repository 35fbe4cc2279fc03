-- The steps of docs/examples/gate.yml, as a runner would run them, on changes to the example's source.
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local WORKFLOW, SOURCE = shell.read "docs/examples/gate.yml", shell.read "docs/examples/transpose.cu"

local function step(folder, name)
  local script = assert(WORKFLOW:match("%- name: " .. name .. "\n +run: |\n(.-)\n\n"), name)
  local env = {
    PATH = ("%s/bin:%s/bin:%s"):format(shell.build, cuda.home, os.getenv "PATH"),
    GITHUB_STEP_SUMMARY = folder .. "/comment.md",
    NEUTRINO_CACHE = shell.build .. "/scratch/cache",
    COLUMNS = false,
  }
  return shell.run({ "bash", "-eo", "pipefail", "-c", script }, { cwd = folder, env = env })
end

local function measure(source)
  local folder = shell.scratch "gate" .. "/my café"
  shell.write(folder .. "/transpose.cu", source)
  for _, name in ipairs { "Build", "Measure" } do
    local status, _, stderr = step(folder, name)
    assert.equal(0, status, stderr)
  end
  return folder
end

local function replace(text, old, new)
  local from, to = assert(text:find(old, 1, true))
  return text:sub(1, from - 1) .. new .. text:sub(to + 1)
end

local function line_of(text, part) return select(2, text:sub(1, (assert(text:find(part, 1, true)))):gsub("\n", "")) + 1 end

describe("the example workflow", function()
  local baseline
  setup(function() baseline = shell.read(measure(SOURCE) .. "/run/summary.json") end)

  local function gate(source)
    local folder = measure(source)
    shell.write(folder .. "/baseline.json", baseline)
    local status, stdout = step(folder, "Gate")
    shell.check { "xmllint", "--noout", folder .. "/run/junit.xml" }
    return status, stdout, shell.read(folder .. "/comment.md"), shell.read(folder .. "/run/junit.xml")
  end

  it("passes a change of code that moves no more memory", function()
    local status, stdout, comment = gate("// A new comment.\n" .. replace(SOURCE, "[TILE + 1]", "[TILE + 3]"))
    assert.equal(0, status, stdout)
    assert.matches("shared_bytes +4.13 KiB +4.38 KiB", stdout)
    assert.matches("^### Neutrino: %d+ checks passed", comment)
  end)

  it("fails one that brings bank conflicts, and names their line, though it has moved", function()
    local source = "// Two new\r\n// lines.\r\n" .. replace(SOURCE, "[TILE + 1]", "[TILE]"):gsub("\n", "\r\n")
    local status, stdout, comment, junit = gate(source)
    local line = line_of(source, "= tile[threadIdx.x]")
    local place = ("transpose.cu:%d (was %d)"):format(line, line - 2)
    assert.equal(1, status)
    -- Each of 128 * 128 / 32 loads by a warp takes 32 wavefronts, where one would do.
    assert.equal(15872, 128 * 128 / 32 * 31)
    assert.matches(
      "failed: transpose_tiled: smem.bank_conflicts (modelled) rose from 0 to 15,872 a launch",
      stdout,
      1,
      true
    )
    assert.matches("\n        at " .. place .. ": +15,872\n1 of ", stdout, 1, true)
    assert.matches(
      place .. "`: `out[(y + row) * size + x] = tile[threadIdx.x][threadIdx.y + row];`\n",
      comment,
      1,
      true
    )
    assert.matches(('file="transpose.cu" line="%d">\n +<failure'):format(line), junit)
  end)
end)
