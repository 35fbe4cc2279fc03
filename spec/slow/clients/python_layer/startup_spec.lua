local layer = require "spec.slow.clients.python_layer.layer"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"
local tutorial = require "spec.support.tutorial"

local STATE = "import os, sys; print(sys.path, os.environ.get('PYTHONPATH'), sys.modules.get('sitecustomize'))"

--- Loads an empty kernel with the driver's own calls, after importing a framework.
local LAUNCH = [[
import ctypes, %s
cuda, handle, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0), cuda.cuCtxSetCurrent(handle)
cuda.cuModuleLoadData(ctypes.byref(handle), b".version 8.0\n.target sm_75\n.address_size 64\n.entry empty() { ret; }")
cuda.cuModuleGetFunction(ctypes.byref(function), handle, b"empty")
def launch():
    return cuda.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, None, None)
print(launch(), cuda.cuCtxSynchronize())
]]

--- A folder with a package of that name, which has nothing but a version, and a program that imports it.
local function stand_in(name)
  local folder = shell.scratch "python"
  shell.write(("%s/%s/__init__.py"):format(folder, name), '__version__ = "99.0"')
  shell.write(folder .. "/prógram.py", LAUNCH:format(name))
  return folder
end

describe("the Python layer", function()
  it("leaves the path and the user's sitecustomize as they are without it", function()
    local folder = shell.scratch "python"
    shell.write(folder .. "/sitecustomize.py", "print('customized')")
    for _, path in ipairs { folder, false } do
      local command, options = { "python3", "-c", STATE }, { env = { PYTHONPATH = path } }
      assert.equal(shell.check(command, options), neutrino.check({}, command, options).stdout)
    end
  end)

  it("loads nothing more in a process that imports no framework", function()
    local command = { "python3", "-c", "import sys; print(*sorted(sys.modules), sep='\\n')" }
    local without, added = shell.check(command), {}
    for name in neutrino.check({}, command).stdout:gmatch "[^\n]+" do
      if not ("\n" .. without):find("\n" .. name .. "\n", 1, true) then table.insert(added, name) end
    end
    assert.same({ "neutrino_layer" }, added)
  end)

  it("reaches the child of a venv's Python, whatever PYTHONPATH that is given", function()
    local folder = stand_in "tinygrad"
    shell.check { "python3", "-m", "venv", "--without-pip", folder .. "/venv" }
    local parent = "import os, subprocess, sys; subprocess.run([sys.executable, 'prógram.py'], "
      .. "env={**os.environ, 'PYTHONPATH': '/nowhere'})"
    local outcome = neutrino.check({}, { "venv/bin/python", "-c", parent }, { cwd = folder })
    assert.same({ "prógram.py:7 - 1" }, layer.callers(outcome.kernels.empty))
  end)

  it("says what is missing with a framework that it does not understand, and the program runs on", function()
    local outcome = neutrino.check({}, { "python3", "prógram.py" }, { cwd = stand_in "triton" })
    assert.equal("0 0\n", outcome.stdout)
    assert.matches("does not understand triton 99.0 .-, so its trials are probed", outcome.stderr:gsub("%s+", " "))
    assert.same({ "prógram.py:7 - 1" }, layer.callers(outcome.kernels.empty))
  end)

  for _, version in ipairs { "3.9", "3.10", "3.12", "3.13", "3.14" } do
    it(("finds the line in conda's Python %s"):format(version), function()
      local status, prefix = shell.run({ shell.root .. "/.make/tool", "python", version }, { timeout = 600 })
      if status ~= 0 then return pending "needs micromamba" end
      local python = prefix:gsub("\n$", "") .. "/bin/python"
      local outcome = neutrino.check({}, { python, "prógram.py" }, { cwd = stand_in "tinygrad" })
      assert.same({ "prógram.py:7 - 1" }, layer.callers(outcome.kernels.empty))
    end)
  end
end)

describe("the manual's page on Python", function()
  it("starts with a command that does as it shows", function()
    local env = layer.env { PATH = layer.python:match "^(.*)/" .. ":" .. os.getenv "PATH" }
    assert.equal(1, #tutorial.run("docs/python.md", { "docs/examples/scale.py" }, env))
  end)
end)

describe("the README's first example", function()
  it("draws a band for each of its tensors", function()
    local readme, folder = shell.read(shell.root .. "/README.md"), shell.scratch "readme"
    shell.write(folder .. "/softmax.py", readme:match "```python\n(.-)```")
    local options = { env = layer.env(), cwd = folder, timeout = 600 }
    local outcome = neutrino.check({ "dmat", "--strict" }, { layer.python, "softmax.py" }, options)
    assert.equal(2 * 512 * 781, outcome.kernels.softmax.metrics["dmat.accesses"])
    local names = layer.sql(outcome, "SELECT DISTINCT name FROM dmat_bins ORDER BY 1")
    assert.equal("out: float32[512, 781]\nx: float32[512, 781]\n", names)
  end)
end)
