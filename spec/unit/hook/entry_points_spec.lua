local cuda = require "spec.support.cuda"
local routes = require "spec.unit.hook.routes"

local CONCERNS = {
  "Launch",
  "Load",
  "^cuGraph%u",
  "^cuLink",
  "^cuModule",
  "^cuLibrary",
  "^cuKernel",
  "^cuFunc",
  "^cuMemcpy",
  "^cuMemset",
  "Synchronize",
}

--- Patterns for whole names, less their version and stream suffixes, by the reason that they need no wrapper.
local HARMLESS = {
  ["it runs no kernel"] = "cuLaunchHostFunc cuFuncLoad",
  ["it only answers a question"] = "cuFuncIsLoaded cuFuncGet%a+ cuKernelGetAttribute cuKernelGetName "
    .. "cuKernelGetLibrary cuKernelGetParamInfo cuModuleGetLoadingMode cuModuleGetFunctionCount cuModuleGetGlobal "
    .. "cuModuleGet%a+Ref cuLibraryGetKernelCount cuLibraryGetGlobal cuLibraryGetManaged "
    .. "cuLibraryGetUnifiedFunction cuGraph%a*Get%a+ cuGraphNodeFindInClone cuGraphDebugDotPrint",
  ["its functions are identified when they are launched"] = "cuModuleEnumerateFunctions",
  ["it serves only the old launch calls, or does nothing"] = "cuFuncSetBlockShape cuFuncSetSharedSize "
    .. "cuFuncSetSharedMemConfig",
  ["graphs are read when they are instantiated"] = "cuGraphCreate cuGraphClone cuGraphAdd%a+ cuGraphRemoveDependencies "
    .. "cuGraphNodeSetParams cuGraphKernelNode%a+ cuGraphMem%a+NodeSetParams cuGraphHostNodeSetParams "
    .. "cuGraphEvent%a+SetEvent cuGraphExternal%a+SetParams cuGraphBatchMemOpNodeSetParams cuGraph%a+UserObject "
    .. "cuGraphConditionalHandleCreate",
}

--- The first versions of these take 32-bit addresses. cuda.h has led to the second since CUDA 3.2.
local OBSOLETE = {}
for name in ("HtoD DtoH DtoD DtoA AtoD HtoA AtoH AtoA 2D 2DUnaligned 3D"):gmatch "%S+" do
  OBSOLETE["cuMemcpy" .. name], OBSOLETE["cuMemcpy" .. name .. "Async"] = true, true
end
for name in ("D8 D16 D32 D2D8 D2D16 D2D32"):gmatch "%S+" do
  OBSOLETE["cuMemset" .. name] = true
end

local function matches_any(name, patterns)
  for _, pattern in ipairs(patterns) do
    if name:find(pattern) then return true end
  end
  return false
end

describe("the hook", function()
  it(
    "wraps each function of cuda.h for launches, loads, copies, memsets, waits or graphs, unless it is harmless",
    function()
      local harmless, unaccounted, wrapped = {}, {}, routes.wrapped()
      for _, patterns in pairs(HARMLESS) do
        for pattern in patterns:gmatch "%S+" do
          harmless[#harmless + 1] = "^" .. pattern .. "$"
        end
      end
      for symbol in pairs(routes.declared()) do
        if
          matches_any(symbol, CONCERNS)
          and not wrapped[symbol]
          and not matches_any(symbol:match "^%w+", harmless)
          and not OBSOLETE[symbol]
        then
          unaccounted[#unaccounted + 1] = symbol
        end
      end
      assert.equal("", table.concat(unaccounted, " "))
    end
  )

  it("exports only wrappers and names of its own, so that none of its libraries can clash with a program's", function()
    local declared, others = routes.declared(), {}
    for symbol in pairs(routes.wrapped()) do
      local is_expected = declared[symbol] or symbol:find "^_*nvJitLink" or symbol:find "^neutrino_"
      others[#others + 1] = not is_expected and symbol or nil
    end
    table.sort(others)
    assert.equal(
      "InitializeInjectionNvtx2 InitializeInjectionNvtxExtension _Exit _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE "
        .. "_exit dlsym execl execle execlp execv execve execvp execvpe fexecve kill nvrtcGetCUBIN raise",
      table.concat(others, " ")
    )
  end)

  it("stands before the CPU device by every route", function()
    local counts = routes.check(cuda.cpu)
    for route in ("linked default soname path first second"):gmatch "%S+" do
      assert.is_true(counts[route] > 0, route)
    end
  end)
end)
