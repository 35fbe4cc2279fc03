-- What must not reach the files that users share: the command's secrets, and names that control a terminal.
local cuda = require "spec.support.cuda"
local dkjson = require "dkjson"
local journal = require "spec.support.journal"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local SECRET = "hunter" .. 2

local function files_with(text, folder) return (select(2, shell.run { "grep", "-rlaF", text, folder })) end

describe("a secret on the command line", function()
  local kernel = kernels.write "st.global.u32 [%pb], %t; ret;"
  local launch =
    shell.quote { cuda.compile "spec/programs/launch.c", kernel, "kernel", 1, 32, "iota:32", "iota:32", "u32:0" }
  local command =
    { "env", "HF_TOKEN=" .. SECRET, "sh", "-c", 'test "$HF_TOKEN" = "$2" && ' .. launch, "-", "--password", SECRET }

  it("reaches the program, and no file of a run or its exports", function()
    local outcome = neutrino.check({ "gmem_bytes" }, command)
    assert.equal(32 * 4, outcome.kernels.kernel.metrics["gmem.write_bytes"])
    assert.same({ "HF_TOKEN=***", "***" }, { outcome.summary.command[2], outcome.summary.command[8] })
    for _, format in ipairs { "csv", "nsys", "perfetto" } do
      shell.check { neutrino.path, "export", outcome.folder, "--format", format, "-o", outcome.folder .. "/" .. format }
    end
    assert.equal("", files_with(SECRET, outcome.folder))
  end)

  it("is masked where the kernel's source repeats it", function()
    local long, source = SECRET .. "%-long", shell.scratch "source" .. "/k.cu"
    shell.write(source, ("out[i] = i; // Run with %s, or %sX.\n"):format(long, long:upper()))
    local file =
      kernels.write(".loc 1 1 0\nst.global.u32 [%pb], %t; ret;", { before = ('.file 1 "%s"'):format(source) })
    local words =
      { "env", "URL=db://me:" .. long:upper() .. "X@host", "KEY=" .. long, cuda.compile "spec/programs/launch.c" }
    local outcome = neutrino.check(
      { "coalescing" },
      table.move({ file, "kernel", 1, 32, "iota:32", "iota:32", "u32:0" }, 1, 7, 5, words)
    )
    assert.equal("out[i] = i; // Run with ***, or ***.", outcome.kernels.kernel.lines[1].text)
    assert.equal("", files_with(SECRET, outcome.folder))
  end)

  it("reaches no file of a capture", function()
    local folder = shell.scratch "capture"
    local status, _, stderr =
      neutrino.command { "capture", "--device", neutrino.device, "-k", "kernel", "-o", folder, "--", unpack(command) }
    assert.equal(0, status, stderr)
    assert.equal("", files_with(SECRET, folder))
  end)

  it("reaches the scripts from --set, and must be given again to analyse the run", function()
    local script = neutrino.script [[
      local length = #nt.param("api_key", "")
      local sum = nt.counter("sum", { "n:u64" })
      nt.probe("kernel:entry", function() sum:add { n = length } end)
      nt.on("report", function(run) run:metric("found", sum:total(run).n + length) end)]]
    local outcome = neutrino.check({ script, "--set", "api_key=" .. SECRET }, command)
    assert.equal(33 * #SECRET, outcome.summary.metrics.found)
    local status, _, stderr = neutrino.command { "analyze", outcome.folder }
    assert.equal(2, status)
    assert.matches("give --set api_key= again", stderr, 1, true)
    local again = shell.check { neutrino.path, "analyze", outcome.folder, "--json", "--set", "api_key=" .. SECRET }
    assert.equal(33 * #SECRET, dkjson.decode(again).metrics.found)
    shell.check { neutrino.path, "analyze", "engines", outcome.folder }
    assert.equal("", files_with(SECRET, outcome.folder))
  end)
end)

describe("a name with terminal escapes", function()
  it("is inert in every export", function()
    local name = "a\27]0;title\7\u{9b}2J\u{202e}z"
    local folder, out =
      journal.run(function(process)
        process:kernel(name, 0, 10)
        process:range(name, 0, 10, "push", name)
      end), shell.scratch "exports"
    shell.check { neutrino.path, "analyze", folder }
    for _, format in ipairs { "csv", "nsys", "perfetto" } do
      local path = out .. "/" .. format
      shell.check { neutrino.path, "export", folder, "--format", format, "-o", path }
      assert.equal("", files_with("\27]0;", path))
      assert.not_equal("", files_with("a\\x1b]0;title\\x07\\u{9b}2J\\u{202e}z", path))
    end
  end)
end)
