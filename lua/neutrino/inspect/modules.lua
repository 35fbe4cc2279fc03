--- The modules and kernels of a file of device code, through core/cli/cli.h.
local core = require "neutrino.sys.core"
local ffi = require "ffi"

local modules = {}

---@class nt.InspectedKernel
---@field symbol string
---@field name string
---@field label string? In a run.
---@field id string?
---@field signature string?
---@field params { type: string?, offset: integer, bytes: integer }[]?
---@field module integer? From 1.
---@field target string?
---@field registers integer? Nil without machine code, as are the next two.
---@field stack_bytes integer?
---@field code_bytes integer?
---@field shared_bytes integer?
---@field instructions integer? Nil without PTX.
---@field max_threads integer?
---@field file string?
---@field line integer?
---@field can_be_probed boolean?
---@field unprobed_reason string?
---@field launches integer? In a run, as are the next two.
---@field probed integer?
---@field spill_bytes integer?
---@field code string? What an option asked to see of it.

--- Valid only while it is being visited.
---@class nt.Module
---@field host any A `struct cli`.
---@field record any A `struct inspected_module`.
---@field problem string?
---@field fits boolean
---@field target string
---@field targets string[]
local Module = {}
Module.__index = Module

---@param pointer any
---@return string?
local function text(pointer) return pointer ~= nil and ffi.string(pointer) or nil end

---@param index integer From 0.
---@return string
function Module:symbol(index) return ffi.string(self.record.kernels[index].symbol) end

--- Adds to `kernel` what its code says of it. Its id, signature and parameters take longer.
---@param index integer
---@param kernel nt.InspectedKernel
---@param in_full boolean
function Module:describe(index, kernel, in_full)
  local record, details = self.record.kernels[index], core.must(self.host.inspect_kernel, self.record, index, in_full)
  kernel.target = self.target
  kernel.unprobed_reason = text(details.refusal)
  kernel.can_be_probed = details.refusal == nil
  if details.has_ptx then
    kernel.instructions, kernel.shared_bytes = details.instructions, details.shared_bytes
    kernel.max_threads = details.max_threads > 0 and details.max_threads or nil
    kernel.file = text(details.file)
    kernel.line = details.file ~= nil and details.line or nil
  end
  if record.cubin_symbol ~= 0 then
    kernel.registers, kernel.stack_bytes = record.registers, record.stack_bytes
    kernel.shared_bytes, kernel.code_bytes = record.shared_bytes, record.code_bytes
  end
  if not in_full then return end
  kernel.id = details.has_ptx and core.kernel_id(details.id) or kernel.id
  kernel.params = {}
  local types = {}
  for position = 1, details.param_count do
    local param = details.params[position - 1]
    kernel.params[position] = { type = text(param.type), offset = param.offset, bytes = param.bytes }
    types[position] = text(param.type) or ("b8[%d]"):format(param.bytes)
  end
  kernel.signature = text(details.signature) or ("%s(%s)"):format(kernel.name, table.concat(types, ", "))
end

---@param index integer
---@return string
function Module:listing(index) return ffi.string(core.must(self.host.inspect_listing, self.record, index)) end

--- A module with only those kernels. With all of them it is the PTX as the file holds it.
---@param indices integer[]
---@return string
function Module:ptx(indices)
  local record = self.record
  if #indices == record.kernel_count and record.ptx ~= nil then return ffi.string(record.ptx) end
  for _, index in ipairs(indices) do
    record.kernels[index].chosen = true
  end
  local ptx = ffi.string(core.must(self.host.inspect_chosen_ptx, record))
  for _, index in ipairs(indices) do
    record.kernels[index].chosen = false
  end
  return ptx
end

---@return string?
function Module:cubin() return self.record.cubin ~= nil and ffi.string(self.record.cubin, self.record.cubin_size) or nil end

--- Calls `visit` on each module of a file.
---@param host any
---@param file { path: string, cubin_path: string?, sm: integer? }
---@param visit fun(module: nt.Module)
function modules.each(host, file, visit)
  local failure
  -- An error must not unwind the C that called.
  local callback = ffi.cast("bool (*)(struct inspected_module *)", function(record)
    local module = setmetatable({ host = host, record = record, problem = text(record.problem), targets = {} }, Module)
    module.fits, module.target = record.fits, ffi.string(record.target)
    for target in ffi.string(record.targets):gmatch "[^, ]+" do
      table.insert(module.targets, target)
    end
    local ok, problem = pcall(visit, module)
    if not ok then failure = problem end
    return ok
  end) --[[@as any]]
  local inspection = ffi.new("struct inspection", file.path, file.cubin_path, file.sm or 0, callback)
  local problem = ffi.new "struct error" ---@type any
  local ok = host.inspect_file(inspection, problem)
  callback:free()
  if failure or not ok then error(failure or ffi.string(problem.message), 0) end
end
-- Compiled code cannot call C that calls back.
jit.off(modules.each)

return modules
