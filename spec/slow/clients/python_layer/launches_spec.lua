local client = require "spec.slow.clients.client"
local layer = require "spec.slow.clients.python_layer.layer"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local function line_of(comment) return layer.line("kernels.py", comment) end
local function assert_has(text, part) assert.matches(part, text, 1, true) end

describe("a launch from Python", function()
  local outcome
  lazy_setup(function() outcome = layer.run({}, { "kernels.py", "callers" }) end)

  it("knows its line and its operator with no script, in autograd's thread and the program's own", function()
    assert.same({ ("kernels.py:%d spec::twice 4"):format(line_of "launches add") }, layer.callers(outcome.kernels.add))
    local expected =
      { ("kernels.py:%d - 2"):format(line_of "launches shift"), ("kernels.py:%d - 1"):format(line_of "in a thread") }
    assert.same(expected, layer.callers(outcome.kernels.shift))
    local query = "SELECT count(*) FROM launches WHERE operator = 'spec::twice' AND line = " .. line_of "launches add"
    assert.equal("4\n", layer.sql(outcome, query))
  end)

  it("is ranked by operator and by line, in every report", function()
    local _, shown = neutrino.command { "show", outcome.folder }
    for _, text in ipairs { outcome.stderr, shown } do
      assert.matches("Time by operator\n[^\n]*\nspec::twice +4 ", text)
      assert.matches("Time by line\n[^\n]*\nkernels.py:" .. line_of "launches add" .. " +4 ", text)
    end
    assert_has(shell.read(outcome.folder .. "/report.md"), "| spec::twice | 4 |")
    assert_has(shell.read(outcome.folder .. "/report.html"), "Called from")
  end)
end)

describe("kernels with no PTX under PyTorch's operators", function()
  it("are attributed and timed, and told of once", function()
    local cuda = require "spec.support.cuda"
    -- The CPU device runs the older PTX, which is not that of the machine code and so is not probed.
    local flags = { "-fatbin", "-gencode", "arch=compute_80,code=sm_80", "-gencode", "arch=compute_75,code=compute_75" }
    local fatbin = cuda.compile("spec/programs/hook/kernels.cu", flags, "closed.fatbin")
    local outcome = layer.run({ "gmem_bytes" }, { "others.py", "closed" }, { env = { KERNELS = fatbin } })
    for name, launches in pairs { add = 1, scale = 2 } do
      local expected = ("others.py:%d aten::spec_launch %d"):format(
        layer.line("others.py", "launches closed"),
        launches
      )
      assert.same({ expected }, layer.callers(outcome.kernels[name]))
      assert.is_true(outcome.kernels[name].time_ns > 0)
    end
    assert.equal(1, select(2, outcome.stderr:gsub("no PTX", "")))
    assert_has(outcome.stderr, "2 kernels")
    assert.is_nil(outcome.stderr:find "gencode")
  end)
end)

describe("code from Triton's library", function()
  it("is charged to the innermost line of the user's", function()
    local outcome, flops = layer.run({ "flops" }, { "kernels.py", "inlined" }), {}
    for _, line in ipairs(outcome.kernels.total.lines) do
      assert.equal("kernels.py", line.file)
      flops[line.line] = line.metrics["flops.fp32"]
    end
    -- One subtraction for each of 128 values; a maximum is no FLOP. Their squares take 128 products and 127 sums.
    assert.equal(128, flops[line_of "inlines max"])
    assert.is_true(flops[line_of "inlines sum"] >= 255)
  end)
end)

describe("a Triton kernel's arguments", function()
  it("are known to probes by their names", function()
    local code = 'probe("kernel:entry", function() count(arg "out" == arg(3), arg "count", arg "BLOCK") end)'
    local outcome = layer.run({ "-k", "add", "-e", code }, { "kernels.py", "callers" })
    assert.same({ true, 256 }, { unpack(outcome.kernels.add.maps[1].rows[1], 1, 3) })
  end)
end)

describe("a kernel from Triton's cache", function()
  it("has the lines of the file that runs it, and not of the one that it was first compiled from", function()
    layer.run({}, { "kernels.py", "inlined" })
    local copy = shell.write(shell.scratch "moved" .. "/moved.py", shell.read(layer.folder .. "/kernels.py"))
    local lines = layer.run({ "flops" }, { copy, "inlined" }).kernels.total.lines
    assert.is_true(#lines > 0)
    for _, line in ipairs(lines) do
      assert.matches("/moved%.py$", line.file)
    end
  end)
end)

describe("Triton's autotuner", function()
  local function tuned(...)
    local outcome = layer.run({ "gmem_bytes", "--strict", ... }, { "kernels.py", "autotuned" })
    return outcome, ("fill[BLOCK=%d,num_warps=4]"):format(tonumber(outcome.stdout))
  end

  it("has each candidate timed once and unprobed, and its losers folded into one table", function()
    local outcome, winner = tuned("--launch", 1)
    for _, block in ipairs { 128, 512, 16384 } do
      local kernel = outcome.kernels[("fill[BLOCK=%d,num_warps=4]"):format(block)]
      local expected = kernel.label == winner and { 3, 1, 1 } or { 1, 1, 0 }
      assert.same(expected, { kernel.launches, kernel.trials, kernel.probed })
      assert.is_true(kernel.trial_time_ns > 0)
    end
    assert.equal(16384 * 4, outcome.kernels[winner].metrics["gmem.write_bytes"])
    local report = shell.read(outcome.folder .. "/report.md")
    assert.equal(1, select(2, report:gsub("\n## Kernel ", "")))
    assert.equal(2, select(2, report:gsub("| fill | BLOCK[^\n]*| no |", "")))
  end)

  it("has its trials probed under --trials, and a variant chosen by its label", function()
    local outcome = tuned("--trials", "--exclude", "BLOCK=128,")
    for _, kernel in ipairs(client.named(outcome, "fill")) do
      assert.equal(kernel.label:find "BLOCK=128," and 0 or kernel.launches, kernel.probed, kernel.label)
    end
  end)
end)

describe("do_bench on the CPU device", function()
  it("launches once, gives that launch's time, and NaN for the host's work", function()
    local outcome = layer.run({}, { "kernels.py", "benchmarks" })
    local sms, low, high, on_host = outcome.stdout:match "^(%d+)\n(%S+) (%S+)\n(%S+)\n$"
    assert.same({ "108", low, "nan", 1 }, { sms, high, on_host, outcome.kernels.add.launches })
    -- The events also span the hook's own, and the host's waking.
    assert.near(outcome.kernels.add.time_ns, low * 1e6, 4000)
  end)
end)

describe("a Python program", function()
  it("is ended by --stop-after", function()
    local outcome = layer.run({ "gmem_bytes", "--stop-after", 3, "--strict" }, { "kernels.py", "endless" })
    assert.same({ 3, 3 * 4096 }, { outcome.kernels.add.launches, outcome.kernels.add.metrics["gmem.write_bytes"] })
  end)

  it("is ended by Ctrl-C while it waits, with a report of all that had finished", function()
    local outcome = layer.run({ "gmem_bytes" }, { "kernels.py", "interrupted" }, { status = 130 })
    assert.same({ "waited True\n", true }, { outcome.stdout, outcome.summary.complete })
    assert.same({ 3 * 4096, 1 }, { outcome.kernels.add.metrics["gmem.write_bytes"], outcome.kernels.spin.lost })
  end)

  it("is followed into each rank of torchrun", function()
    local program = { "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2" }
    local outcome = layer.run({ "gmem_bytes" }, table.move({ "kernels.py", "tensors" }, 1, 2, #program + 1, program))
    assert.same({ ("kernels.py:%d - 2"):format(line_of "launches add") }, layer.callers(outcome.kernels.add))
    assert.equal("0\n1\n", layer.sql(outcome, "SELECT rank FROM launches JOIN processes USING (process) ORDER BY 1"))
  end)
end)
