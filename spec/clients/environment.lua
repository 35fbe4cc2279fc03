--- Python environments for the clients: pinned packages, installed under build/clients at first use.
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local environment = {}

--- Installs the packages, once for each list, and returns their folder.
local function install(packages)
  local list = table.concat(packages, " ")
  local key = shell.check({ "sha256sum" }, { stdin = list .. shell.check { "python3", "-V" } }):sub(1, 12)
  local folder = shell.mkdir(shell.root .. "/build/clients") .. "/" .. key
  local script =
    [[out=$1; shift; [ -e "$out" ] || { python3 -m pip install -q --target "$out.new" "$@" && mv "$out.new" "$out"; }]]
  local argv = { "flock", folder .. ".lock", "sh", "-c", script, "sh", folder, "--upgrade", unpack(packages) }
  shell.check(argv, { timeout = 850 })
  return folder
end

--- The `env` for `shell.run` that gives Python those packages and the toolkit's libraries, on the CPU device.
function environment.with(packages, extra)
  local env = cuda.cpu_env(extra)
  env.PYTHONPATH = install(packages)
  env.PYTHONDONTWRITEBYTECODE = 1
  env.LD_LIBRARY_PATH = env.LD_LIBRARY_PATH .. ":" .. cuda.lib
  env.XDG_CACHE_HOME = shell.root .. "/build/clients/cache"
  env.TRITON_CACHE_DIR = env.XDG_CACHE_HOME .. "/triton"
  return env
end

return environment
