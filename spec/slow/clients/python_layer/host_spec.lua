local layer = require "spec.slow.clients.python_layer.layer"
local shell = require "spec.support.shell"

for _, arch in ipairs { "sm_80", "sm_90" } do
  describe("PyTorch's operators on the CPU device as " .. arch, function()
    local outcome
    lazy_setup(function() outcome = layer.run({}, { "operators.py" }, { arch = arch }) end)

    for name in shell.read(layer.folder .. "/operators.py"):gmatch "\ndef check_([%w_]+)" do
      it(
        "hold for " .. name:gsub("_", " "),
        function() assert.matches("%f[%w]" .. name .. " holds\n", outcome.stdout) end
      )
    end

    it("are listed in the summary, with no rows or copies of their own", function()
      local listed = " " .. table.concat(outcome.summary.host_operators, " ") .. " "
      for _, name in ipairs { "aten::mm", "aten::convolution", "aten::normal_", "aten::native_layer_norm_backward" } do
        assert.matches(" " .. name .. " ", listed, 1, true)
      end
      assert.equal("count_slowly\nmultiply\n", layer.sql(outcome, "SELECT DISTINCT name FROM kernels ORDER BY 1"))
      -- The largest array that only operators touch has 100,000 floats.
      assert.equal("0\n", layer.sql(outcome, "SELECT count(*) FROM copies WHERE bytes = 400000"))
    end)
  end)
end
