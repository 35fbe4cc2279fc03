local layer = require "spec.slow.clients.python_layer.layer"
local shell = require "spec.support.shell"

local function compiled(case, ...)
  local env = { TORCHINDUCTOR_CACHE_DIR = shell.scratch "inductor" }
  return layer.run({ "--strict", ... }, { "compiled.py", case }, { env = env })
end

describe("torch.compile", function()
  it("has its kernels probed forward and backward, with their lines, tensors and source", function()
    local outcome, lines = compiled("training", "flops", "bounds"), {}
    local report = shell.read(outcome.folder .. "/report.md")
    for _, kernel in ipairs(outcome.summary.kernels) do
      assert.matches("^" .. kernel.name .. "%[XBLOCK=%d+.*num_warps=%d+%]$", kernel.label)
      assert.equal(kernel.launches - kernel.trials, kernel.probed)
      if kernel.probed > 0 then
        lines[kernel.callers[1].line] = kernel.callers[1].file
        assert.matches("^[%w_]*ptr%d: float32%[", kernel.tensors[1])
        assert.equal(kernel.generated_source, kernel.lines[1].file)
        assert.matches(kernel.lines[1].text, shell.read(outcome.folder .. "/" .. kernel.generated_source), 1, true)
        assert.matches("def " .. kernel.name .. "(", report, 1, true)
      end
    end
    assert.equal("compiled.py", lines[layer.line("compiled.py", "runs backward")])
    assert.same({}, outcome.summary.notices)
  end)

  it("tunes a product by timing each template once, unprobed", function()
    local outcome, trials, flops = compiled("tuned", "flops"), 0, 0
    for _, kernel in ipairs(outcome.summary.kernels) do
      assert.equal(1, kernel.launches)
      assert.matches("BLOCK_M=%d+", kernel.label)
      trials, flops = trials + kernel.trials, flops + (kernel.metrics["flops.tensor"] or 0)
    end
    assert.same({ 3, 2 * 64 ^ 3 }, { trials, flops })
  end)

  it("replays CUDA graphs that mix its kernels with a product on the host", function()
    local outcome, in_graphs = compiled("graphed", "bounds"), 0
    for _, kernel in ipairs(outcome.summary.kernels) do
      in_graphs = in_graphs + kernel.in_graphs
    end
    -- Of four calls, the first only warms up. Each has a kernel before the product and one after.
    assert.equal(3 * 2, in_graphs)
  end)
end)
