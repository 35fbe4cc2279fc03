--- A kernel's code: what is the same for every launch that has its id.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local site = require "neutrino.script.site"

---@class nt.KernelCode
---@field id string
---@field symbol string
---@field name string
---@field instructions integer
---@field has_ptx boolean False only if it is known to have none.
---@field has_children boolean
---@field compiler "nvidia"|"clang"|"gcc"
---@field registers integer
---@field spill_bytes integer
---@field local_bytes integer
---@field shared_bytes integer
---@field params { offset: integer, size: integer, kind: integer }[]
---@field spliced string? A `struct spliced`, without its PTX.
---@field from_cache boolean?
---@field site_list nt.Site[]?
---@field lines_option string What makes its compiler write line information.
---@field site_scripts integer[]?
local Code = {}
Code.__index = Code

--- By enum compiler. numba is told by its symbols.
local COMPILERS, LINES_OPTIONS = { "clang", "gcc" }, { "-gline-tables-only", "-g" }

---@param frame any A `struct frame_kernel`.
---@param packed_params string
---@param symbol string
---@return nt.KernelCode
function Code.new(frame, packed_params, symbol)
  local params, listed = {}, ffi.cast("const struct frame_param *", packed_params)
  for index = 1, frame.param_count do
    local param = listed[index - 1]
    params[index] = { offset = param.offset, size = param.size, kind = param.kind }
  end
  return setmetatable({
    id = core.kernel_id(frame.id),
    symbol = symbol,
    name = core.demangle(symbol),
    instructions = frame.instructions,
    has_ptx = frame.instructions > 0 or frame.is_unread ~= 0,
    lines_option = symbol:find "B%d+v%d+B%d+" and "lineinfo=True" or LINES_OPTIONS[frame.compiler] or "-lineinfo",
    has_children = frame.has_children ~= 0,
    compiler = COMPILERS[frame.compiler] or "nvidia",
    registers = frame.registers,
    spill_bytes = frame.spill_bytes,
    local_bytes = frame.local_bytes,
    shared_bytes = frame.shared_bytes,
    params = params,
  }, Code)
end

---@return any
function Code:header() return self.spliced and ffi.cast("const struct spliced *", self.spliced) end

--- Every script's sites, by id, and a bit for each script that has a probe at each.
---@return nt.Site[], integer[]
function Code:sites()
  if not self.spliced then return {}, {} end
  if not self.site_list then
    self.site_list, self.site_scripts = site.all(self:header())
  end
  return self.site_list, self.site_scripts
end

--- They take more memory than the rest of a kernel. Asking again gives new tables.
function Code:forget_sites()
  self.site_list, self.site_scripts = nil, nil
end

---@return nt.Gap[], integer[]
function Code:gaps()
  if not self.spliced then return {}, {} end
  return site.gaps(self:header())
end

---@return boolean
function Code:may_round_differently() return self.spliced ~= nil and self:header().may_round_differently ~= 0 end

local SCALARS = {
  [core.C.PARAM_UNSIGNED] = { "uint8_t", "uint16_t", [4] = "uint32_t", [8] = "uint64_t" },
  [core.C.PARAM_SIGNED] = { "int8_t", "int16_t", [4] = "int32_t", [8] = "int64_t" },
  [core.C.PARAM_FLOAT] = { [4] = "float", [8] = "double" },
}

--- LuaJIT keeps its other values in the payloads of negative NaNs, and would take such a float for one of them, or a
--- positive one once it is negated.
---@param bytes string A float or a double.
---@return string
local function without_nan_payload(bytes)
  local high = bit.band(ffi.cast("const uint32_t *", bytes)[#bytes / 4 - 1], 0x7fffffff)
  if #bytes == 4 then return high > 0x7f800000 and "\0\0\192\127" or bytes end
  return high > 0x7ff00000 and "\0\0\0\0\0\0\248\127" or bytes
end

--- Scalars become numbers, or 64-bit cdata where a number would round; structs become strings of their bytes.
---@param packed string
---@return any[]
function Code:arguments(packed)
  local arguments = {}
  for index, param in ipairs(self.params) do
    local bytes = packed:sub(param.offset + 1, param.offset + param.size)
    if #bytes < param.size then break end
    local scalar = SCALARS[param.kind] and SCALARS[param.kind][param.size]
    if scalar and param.kind == core.C.PARAM_FLOAT then bytes = without_nan_payload(bytes) end
    local argument = scalar and ffi.cast("const " .. scalar .. " *", bytes)[0] or bytes ---@type any
    local number = type(argument) == "cdata" and tonumber(argument)
    if number and math.abs(number) < 2 ^ 53 then argument = number end
    arguments[index] = argument
  end
  return arguments
end

--- The first argument with a pointer into the extent, be it the argument itself or a member.
---@param packed string
---@param base number
---@param bytes number
---@return integer?
function Code:argument_into(packed, base, bytes)
  local words = ffi.cast("const uint64_t *", packed)
  for index, param in ipairs(self.params) do
    for word = math.ceil(param.offset / 8), math.floor(math.min(param.offset + param.size, #packed) / 8) - 1 do
      if words[word] >= base and words[word] < base + bytes then return index end
    end
  end
end

return Code
