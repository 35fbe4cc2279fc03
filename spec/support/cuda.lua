--- The CUDA toolkit for specs: builds their programs into a cache, and assembles PTX.
local shell = require "spec.support.shell"

local cuda = {}

--- Set-up leaves build/cuda pointing at the toolkit.
cuda.home = shell.exists(shell.root .. "/build/cuda") and shell.root .. "/build/cuda" or "/usr/local/cuda"
cuda.include = cuda.home .. "/include"
cuda.lib = cuda.home .. "/lib64"
cuda.nvcc = cuda.home .. "/bin/nvcc"
cuda.ptxas = cuda.home .. "/bin/ptxas"
--- The CPU device's libcuda.so.1 and libcudart.so.13.
cuda.cpu = shell.build .. "/lib/neutrino/cpu"
--- Compiled programs, which are the same under SANITIZE.
cuda.cache = shell.root .. "/build/cache"

local function append(list, ...)
  for _, more in ipairs { ... } do
    for _, item in ipairs(more) do
      list[#list + 1] = item
    end
  end
  return list
end

--- Hashes the command, the toolkit, each file that the command names, and the headers beside those.
local function fingerprint(argv)
  local parts = { shell.quote(argv), (shell.check { "stat", "-Lc", "%s %Y", cuda.nvcc }) }
  for _, word in ipairs(argv) do
    if word:match "^[^-].*%.%w+$" and shell.exists(word) then
      local folder = word:match "^(.+)/" or "."
      for _, path in ipairs(append({ word }, shell.glob(folder .. "/*.h"), shell.glob(folder .. "/*.cuh"))) do
        parts[#parts + 1] = shell.read(path)
      end
    end
  end
  return shell.check({ "sha256sum" }, { stdin = table.concat(parts, "\0") }):sub(1, 16)
end

local function compile_command(sources, flags)
  local libraries = { "-L" .. cuda.lib .. "/stubs" }
  if not sources[1]:match "%.c$" then return append({ cuda.nvcc }, sources, flags, libraries) end
  local cc = { "cc", "-std=c11", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread" }
  local headers = { "-isystem", cuda.include }
  return append(cc, headers, sources, { "-Wl,--as-needed" }, flags, libraries, { "-lcuda", "-ldl", "-lm" })
end

--- Builds .c sources with cc (against libcuda, if they call it) and any others with nvcc, once for each content.
--- Raises with the compiler's messages on failure.
---@param sources string|string[]
---@param flags? string[] such as { "-cudart", "shared" }, { "-ptx" } or { "-shared", "-fPIC" }
---@param name? string the output's file name; by default the first source's, less its extension
---@return string path
function cuda.compile(sources, flags, name)
  if type(sources) == "string" then sources = { sources } end
  name = name or sources[1]:match "([^/]+)%.%w+$"
  local argv = compile_command(sources, flags or {})
  local output = ("%s/%s"):format(shell.mkdir(cuda.cache .. "/" .. fingerprint(argv)), name)
  if shell.exists(output) then return output end
  -- The lock spares a concurrent spec the same work, and the rename hides a half-written file from it.
  local script = [[out=$1; shift; [ -e "$out" ] || { "$@" -o "$out.new" && mv "$out.new" "$out"; }]]
  shell.check(append({ "flock", output .. ".lock", "sh", "-c", script, "sh", output }, argv), { timeout = 600 })
  return output
end

---@class cuda.Usage
---@field registers integer
---@field spill_bytes integer stored and loaded

---@class cuda.Assembly: cuda.Usage the most of any kernel
---@field ok boolean
---@field log string
---@field cubin string the path of the output
---@field kernels table<string, cuda.Usage> by symbol

--- Assembles PTX text with ptxas.
---@param ptx string
---@param options? { arch?: string, flags?: string[] } `arch` is by default the text's target, or sm_75 if older
---@return cuda.Assembly
function cuda.assemble(ptx, options)
  options = options or {}
  local number, suffix = ptx:match "%.target%s+sm_(%d+)(%a?)"
  local arch = options.arch or (number and tonumber(number) >= 75 and "sm_" .. number .. suffix or "sm_75")
  local folder = shell.scratch "ptxas"
  local cubin = folder .. "/module.cubin"
  local argv = { cuda.ptxas, "-v", "-arch=" .. arch, shell.write(folder .. "/module.ptx", ptx), "-o", cubin }
  -- Sanitized runs have fixed addresses, with which ptxas never gives its other result for an sm_100 input.
  if shell.sanitized then argv = append({ "setarch", "x86_64" }, argv) end
  local status, stdout, stderr = shell.run(append(argv, options.flags or {}), { timeout = 600 })
  local log = stdout .. stderr
  local result = { ok = status == 0, log = log, cubin = cubin, registers = 0, spill_bytes = 0, kernels = {} }
  for symbol, report, registers in log:gmatch "Compiling entry function '(.-)'(.-)Used (%d+) registers" do
    local stores, loads = report:match "(%d+) bytes spill stores, (%d+) bytes spill loads"
    local usage = { registers = tonumber(registers), spill_bytes = (stores or 0) + (loads or 0) }
    result.kernels[symbol] = usage
    result.registers = math.max(result.registers, usage.registers)
    result.spill_bytes = math.max(result.spill_bytes, usage.spill_bytes)
  end
  return result
end

--- The `env` for `shell.run` that puts a program on the CPU device without `neutrino`.
---@param extra? table<string, string|number|false> more variables, which take precedence
---@return table<string, string|number|false>
function cuda.cpu_env(extra)
  -- LD_PRELOAD cannot hold a path with spaces, so the library is found through the search path.
  local env = { LD_LIBRARY_PATH = cuda.cpu }
  if shell.exists(cuda.cpu .. "/libcudart.so.13") then env.LD_PRELOAD = "libcudart.so.13" end
  for name, value in pairs(extra or {}) do
    env[name] = value
  end
  return env
end

--- A file of a conda-forge package, which is installed under build/tools at first use.
local function optional(package, file)
  local status, prefix = shell.run({ shell.root .. "/.make/tool", package }, { timeout = 600 })
  local path = prefix:gsub("\n$", "") .. "/" .. file
  return status == 0 and shell.exists(path) and path or nil
end

--- The path of nvdisasm, or nil where it cannot be had.
---@return string?
function cuda.nvdisasm()
  local bundled = cuda.home .. "/bin/nvdisasm"
  return shell.exists(bundled) and bundled or optional("cuda-nvdisasm", "bin/nvdisasm")
end

--- The folder of NVIDIA's own libcuda.so.1, which loads with no GPU, or nil where it cannot be had.
---@return string?
function cuda.real_driver()
  local library = optional("cuda-compat-impl", "cuda-compat/libcuda.so.1")
  return library and library:match "^(.+)/"
end

return cuda
