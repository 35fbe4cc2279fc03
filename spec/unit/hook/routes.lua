--- Where each function of cuda.h leads, by every route, with the hook preloaded.
local assert = require "luassert"
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local routes = { hook = shell.build .. "/lib/neutrino/libneutrino.so" }

--- Every version of every function, as a set.
function routes.declared()
  local symbols = {}
  for symbol in shell.read(cuda.include .. "/cuda.h"):gmatch "CUresult%s+CUDAAPI%s+(cu[%w_]+)%s*%(" do
    symbols[symbol] = true
  end
  for _, flags in ipairs { "-D__CUDA_API_VERSION_INTERNAL", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM" } do
    for symbol in
      shell.check({ "cc", "-E", "-P", flags, cuda.include .. "/cuda.h" }):gmatch "CUresult%s+(cu[%w_]+)%s*%("
    do
      symbols[symbol] = true
    end
  end
  -- The header defines this one itself.
  symbols.cuGetProcAddress_v2_ptsz = nil
  return symbols
end

function routes.wrapped()
  local symbols = {}
  for symbol in shell.check({ "nm", "-D", "--defined-only", routes.hook }):gmatch "(%S+)\n" do
    symbols[symbol] = true
  end
  return symbols
end

--- Each look-up must find the symbol that it finds without the hook: ours if we wrap it, and else the driver's.
--- Returns how many led to the hook, by route.
function routes.check(folder, runtime)
  local requests, wrapped, counts = {}, routes.wrapped(), {}
  for symbol in pairs(routes.declared()) do
    requests[#requests + 1] = symbol .. " 0\n"
  end
  for name, version in shell.read(cuda.include .. "/cudaTypedefs.h"):gmatch "%*PFN_(cu%w+)_v(%d+)" do
    requests[#requests + 1] = ("%s %d\n"):format(name, version)
  end
  local function look_up(preload)
    local argv = { cuda.compile "spec/unit/hook/routes.c", folder .. "/libcuda.so.1", runtime }
    local env = { LD_LIBRARY_PATH = folder .. ":" .. routes.hook:match "^(.*)/", LD_PRELOAD = preload }
    return shell.check(argv, { env = env, stdin = table.concat(requests) }):gmatch "[^\n]+"
  end
  local hooked = look_up "libneutrino.so"
  for line in look_up(false) do
    local route, name, library, symbol = line:match "(%S+) (%S+) (%S+) (%S+)"
    assert.equal(table.concat({ route, name, wrapped[symbol] and "libneutrino.so" or library, symbol }, " "), hooked())
    counts[route] = (counts[route] or 0) + (wrapped[symbol] and 1 or 0)
  end
  assert.is_nil(hooked())
  return counts
end

return routes
