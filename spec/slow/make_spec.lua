local shell = require "spec.support.shell"

local PREMAKE = [[
for _, name in ipairs { "cuda", "build", "sanitize" } do
  newoption { trigger = name, value = "X", description = name }
end
solution "toy"
configurations { "release" }
location "build/make"
language "C"
buildoptions { "-DANSWER=%d" }
project "parts"
kind "StaticLib"
targetdir "build/obj"
files { "parts/**.c" }
project "toy"
kind "ConsoleApp"
targetdir "build/bin"
files { "main.c" }
links { "parts" }
]]

describe("make, in a small project with our scripts,", function()
  local folder

  local function make(...) return shell.run({ "make", "-s", ... }, { cwd = folder, env = { SANITIZE = false } }) end

  local function answer()
    local status, _, stderr = make()
    assert.equal(0, status, stderr)
    return (shell.run { folder .. "/build/bin/toy" })
  end

  before_each(function()
    folder = shell.scratch "make é"
    shell.check { "cp", "-r", "Makefile", ".make", ".busted", folder }
    shell.write(folder .. "/.make/setup", "#!/bin/sh\nmkdir -p build/cuda\n")
    shell.write(folder .. "/premake5.lua", PREMAKE:format(7))
    shell.write(folder .. "/main.c", "int answer(void);\nint main(void) { return answer(); }\n")
    shell.write(folder .. "/parts/answer.c", "int answer(void) { return ANSWER; }\n")
    shell.write(folder .. "/parts/spare.c", "int spare;\n")
    assert.equal(7, answer())
  end)

  it("does nothing twice, until a flag changes", function()
    assert.same({ 0, "", "" }, { make() })
    shell.write(folder .. "/premake5.lua", PREMAKE:format(8))
    assert.equal(8, answer())
  end)

  it("follows a source that moves, and forgets one that goes", function()
    os.remove(folder .. "/parts/answer.c")
    shell.write(folder .. "/parts/deeper/answer.c", "int answer(void) { return 9; }\n")
    assert.equal(9, answer())
    os.remove(folder .. "/parts/deeper/answer.c")
    local status, _, stderr = make()
    assert.are_not.equal(0, status)
    assert.matches("undefined reference to .*answer", stderr)
  end)

  it("counts every outcome of the specs, and a crash or an early exit as a failure", function()
    for name, text in pairs {
      ["unit/good"] = "it('a', function() end) it('b', function() pending 'no GPU' end)",
      ["system/bad"] = "it('a', function() end) it('b', function() assert.equal(1, 2) end)",
      ["system/broken"] = "it(",
      ["system/crash"] = "it('a', function() require('ffi').cast('int *', 0)[0] = 1 end)",
      ["system/exit"] = "local ffi = require 'ffi' ffi.cdef 'void exit(int);' ffi.C.exit(0)",
      ["slow/vendor/large"] = "it('a', function() end)",
    } do
      shell.write(("%s/spec/%s_spec.lua"):format(folder, name), text)
    end
    local status, stdout = make "test"
    assert.are_not.equal(0, status)
    assert.matches("no GPU", stdout)
    assert.matches("\n2 passed, 4 failed, 1 skipped\n$", stdout)
    status, stdout = make "test-vendor"
    assert.equal(0, status)
    assert.matches("\n1 passed, 0 failed, 0 skipped\n$", stdout)
  end)

  it("fails a unit spec that runs nvcc or ptxas, even if it ignores the result", function()
    shell.check { "cp", "-r", "--parents", "spec/support/no_toolkit", folder }
    shell.write(folder .. "/spec/unit/a_spec.lua", "it('a', function() os.execute 'nvcc -V; ptxas -V' end)")
    local status, stdout = make "check"
    assert.are_not.equal(0, status)
    assert.matches("a unit spec ran nvcc or ptxas\n +nvcc %-V\n +ptxas %-V\n1 passed, 1 failed, 0 skipped\n$", stdout)
  end)
end)
