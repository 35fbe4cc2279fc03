local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

describe("shell.run", function()
  it("passes every word through untouched", function()
    local words = { "it's", "a b", "$HOME", "", "*", "line\nbreak" }
    assert.equal(table.concat(words, "|") .. "|", (shell.check { "printf", "%s|", unpack(words) }))
  end)

  it("applies the environment, folder and input, and keeps the outputs apart", function()
    local options = { env = { GREETING = "a b", HOME = false }, cwd = "/", stdin = "in\0put" }
    local script = 'cat; echo "$GREETING,${HOME-unset},$PWD" >&2; exit 3'
    assert.same({ 3, "in\0put", "a b,unset,/\n" }, { shell.run({ "sh", "-c", script }, options) })
  end)

  it("reports signals and timeouts as a shell does", function()
    assert.same({ 128 + 15, "", "" }, { shell.run { "sh", "-c", "kill -TERM $$" } })
    assert.equal(124, (shell.run({ "sleep", 10 }, { timeout = 0.1 })))
  end)
end)

describe("cuda.compile", function()
  it("builds again when a header or a flag changes, and only then", function()
    local folder = shell.scratch()
    local source = shell.write(folder .. "/answer.c", '#include "answer.h"\nint main(void) { return A + B; }\n')
    shell.write(folder .. "/answer.h", "#define A 1\n")
    local first = cuda.compile(source, { "-DB=10" })
    assert.equal(11, (shell.run { first }))
    assert.equal(first, cuda.compile(source, { "-DB=10" }))
    assert.equal(21, (shell.run { cuda.compile(source, { "-DB=20" }) }))
    shell.write(folder .. "/answer.h", "#define A 2\n")
    assert.equal(12, (shell.run { cuda.compile(source, { "-DB=10" }) }))
  end)
end)

describe("cuda.assemble", function()
  it("reports registers and spills", function()
    local ptx = shell.read("spec/corpus/nvcc_sgemm_sm80.ptx"):gsub("%.maxntid[^\n]*", ".maxnreg 24")
    local result = cuda.assemble(ptx)
    assert.is_true(result.ok)
    assert.equal(24, result.kernels.sgemm.registers)
    assert.is_true(result.spill_bytes > 0)
  end)

  it("runs ptxas again when the text, the target or a flag changes, or when asked, and only then", function()
    local ptx = shell.read "spec/corpus/nvcc_saxpy_sm80.ptx"
    local first = cuda.assemble(ptx)
    assert.same(first, cuda.assemble(ptx))
    assert.are_not.equal(first.cubin, cuda.assemble(ptx .. "\n").cubin)
    for _, options in ipairs { { arch = "sm_90" }, { flags = { "-O0" } }, { fresh = true } } do
      assert.are_not.equal(first.cubin, cuda.assemble(ptx, options).cubin)
    end
  end)

  it("returns ptxas's complaint", function()
    local result = cuda.assemble ".version 8.0\n.target sm_80\n.entry k() { nonsense; }"
    assert.is_false(result.ok)
    assert.matches("nonsense", result.log)
  end)
end)
