-- The CPU device shares our parser, so ptxas judges the code that marks what a captured kernel touches.
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

describe("ptxas takes the marked PTX of", function()
  for _, name in ipairs {
    "nvcc_calls_sm80",
    "nvcc_debug_sm80",
    "nvcc_printf_sm80",
    "nvcc_inline_asm_sm80",
    "triton_add_sm90",
  } do
    it(name, function()
      local file = "spec/corpus/" .. name .. ".ptx"
      local kernel = shell.read(file):match "%.entry%s+([%w_$]+)"
      local status, marked, stderr = shell.run { shell.build .. "/spec/mark_touches", file, kernel }
      assert.equal(0, status, stderr)
      assert.matches("@%nt_is st.global", marked, 1, true)
      local assembly = cuda.assemble(marked)
      assert.is_true(assembly.ok, assembly.log)
    end)
  end
end)
