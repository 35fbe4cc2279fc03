-- How well the model of merged shared-memory accesses agrees with ptxas.
local cuda = require "spec.support.cuda"
local merges = require "spec.system.splice.merges"
local shell = require "spec.support.shell"

if not cuda.nvdisasm() then return print "skipped: needs nvdisasm" end

local function as_ptx(pattern)
  local files = {}
  for index, source in ipairs(shell.glob(pattern)) do
    files[index] = cuda.compile(source, { "-ptx", "-arch=sm_80" }, "patterns.ptx")
  end
  return files
end

--- Every fifth of its small modules that load from shared memory.
local function cublas()
  local library, folder, files, seen = shell.glob(cuda.lib .. "/libcublas.so.*")[1], shell.scratch "cublas", {}, 0
  if library then shell.check({ shell.neutrino, "splice", library, "-o", folder }, { timeout = 800 }) end
  for _, file in ipairs(shell.glob(folder .. "/*.ptx")) do
    local ptx = shell.read(file)
    if #ptx < 400e3 and ptx:find "ld%.shared" then
      seen = seen + 1
      files[#files + 1] = seen % 5 == 0 and file or nil
    end
  end
  return files
end

print "code      kernels  exact  exact without the model"
for _, set in ipairs {
  { "corpus", shell.glob "spec/corpus/*.ptx" },
  { "patterns", as_ptx "spec/system/splice/shared_patterns.cu" },
  { "CUB", as_ptx "spec/corpus/src/cub_*.cu" },
  { "cuBLAS", cublas() },
} do
  local count, modelled, written = 0, 0, 0
  for _, file in ipairs(set[2]) do
    for _, kernel in ipairs(merges.compare(file)) do
      count = count + 1
      modelled = modelled + (kernel.modelled == kernel.assembled and 1 or 0)
      written = written + (kernel.written == kernel.assembled and 1 or 0)
    end
  end
  print(("%-9s %7d %6d %6d"):format(set[1], count, modelled, written))
end
