-- uninit, on programs that are right, and on the same with one initialisation left out at a time.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local SOURCE = "spec/programs/probes/unwritten.cu"
local FLAGS = { "-gencode", "arch=compute_80,code=[sm_80,compute_80]", "-lineinfo", "-cudart", "shared", "-lcuda" }

local function has(text, part) assert(text:find(part, 1, true), ("expected '%s' in:\n%s"):format(part, text)) end

local function line(mark)
  return select(2, assert(shell.read(SOURCE):match("^(.-)// @" .. mark .. "\n"), mark):gsub("\n", "")) + 1
end

local function run(case, left_out, ...)
  local outcome = neutrino.run({ "uninit", ... }, { cuda.compile(SOURCE, FLAGS), case, left_out or 0 })
  assert.equal("cudaSuccess\n", outcome.stdout, outcome.stderr)
  return outcome
end

describe("uninit", function()
  it("passes every way to write memory, padding, and values that are dropped", function()
    local outcome = run "all"
    assert.same({ 0, {} }, { outcome.status, outcome.summary.findings }, outcome.stderr)
    for _, kernel in ipairs(outcome.summary.kernels) do
      assert.same({ kernel.launches, 0 }, { kernel.probed, kernel.metrics["uninit.uses"] }, kernel.name)
    end
  end)

  -- With the floats that each initialisation covers.
  for left_out, floats in ipairs { 13, 7, 4, 16, 16, 7, 1 } do
    it(("finds exactly the %d floats of write %d to an allocation"):format(floats, left_out), function()
      local outcome = run("pieces", left_out)
      assert.same({ 1, floats }, { outcome.status, outcome.kernels.twice.metrics["uninit.uses"] })
      if floats > 1 then return end
      local words = "unwritten.cu:%d: unwritten memory: what this line reads is 252 bytes into argument 1 (256 bytes), "
        .. "and is used at unwritten.cu:%d, in thread 63 of block 0, launch 1"
      has(outcome.stderr, words:format(line "load", line "store"))
    end)
  end

  for _, case in ipairs {
    { "reduce", "into sums (256 bytes)", "unwritten.cu:" .. line "sum" .. ": unwritten memory" },
    { "histogram", "into bins (32 bytes)", "0 bytes into argument 1" },
    { "steer", "into index (256 bytes)", "0 bytes into flag (4 bytes)", "into value (256 bytes)" },
    { "padded", "0 bytes into argument 1", "8 bytes into argument 1" },
    { "streams", "launch 100" },
    { "graph", "is 0 bytes into argument 1", "is 128 bytes into argument 1" },
    { "indirect", "is 0 bytes into argument 1" },
  } do
    for left_out = 1, #case - 1 do
      it(("finds that initialisation %d of '%s' is missing"):format(left_out, case[1]), function()
        local outcome = run(case[1], left_out)
        assert.equal(1, outcome.status, outcome.stderr)
        has(outcome.stderr, case[left_out + 1])
      end)
    end
  end

  it("counts what a kernel with no probes may have written, in a graph too", function()
    local outcome = run("all", 0, "-k", "twice")
    assert.same({ 0, 0 }, { outcome.status, outcome.kernels.twice.metrics["uninit.uses"] }, outcome.stderr)
  end)

  it("does not pass when its marks do not fit", function()
    local outcome = run("large", 0, "--max-memory", "16M")
    assert.equal(1, outcome.status)
    has(outcome.stderr, "raise --max-memory")
  end)
end)
