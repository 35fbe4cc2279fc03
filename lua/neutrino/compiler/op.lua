--- The `op` that a probe's body receives.
local core = require "neutrino.sys.core"
local integer = require "neutrino.compiler.integer"
local value = require "neutrino.compiler.value"

local op = {}

local CONSTANTS = "id kind opcode class space access type flops file line ptx_line instructions position"
  .. " merged unrolled tiled bulk predicated"
  .. " callee has_tensor pointer variable"
local FIELDS = "addr, bytes, needed, rows, offset, extent, taken, mbarrier, inputs, outputs, tags, steering, runtime_id, "
  .. "kernel, stack, "
  .. CONSTANTS:gsub(" ", ", ")

local LETTER_TYPES = { i = "s32", u = "u32", f = "f32", I = "s64", U = "u64", d = "f64" }

---@param code nt.Code
---@param letters string
---@param side "in"|"out"
---@return table
local function operands(code, letters, side)
  local list = {}
  for index = 1, #letters do
    local type = value.TYPES[LETTER_TYPES[letters:sub(index, index)]]
    local register = ("%%nt_%s%d_%d"):format(side, type and type.bits or 32, index - 1)
    list[index] = type and value.of_register(register, type) or code:test(false, "setp.ne.b32", register, 0)
  end
  return list
end

---@type table<string, fun(context: nt.Context, read: (fun(key: string): any), after: boolean): any>
local RUN_TIME = {
  addr = function(context, read)
    local space = read "space"
    if space == "shared" or space == "local" then
      return integer.word(context.code:compute("r", "cvt.u32.u64", "%nt_addr"))
    end
    return space and integer.new("%nt_addr", 64)
  end,
  bytes = function(_, read) return read "sized_at_run_time" and integer.word "%nt_bytes" or read "bytes" end,
  needed = function(context, read)
    if not read "narrow" then return read "needed" end
    return integer.add(context.code, integer.new("%nt_narrow", 32, 0, 3), 1)
  end,
  rows = function(context) return context.rows or 1 end,
  offset = function(context, read)
    if not read "has_variable" then return nil end
    local distance = context.code:compute("d", "sub.u64", "%nt_addr", "%nt_variable")
    return value.of_register(context.code:compute("r", "cvt.u32.u64", distance), value.TYPES.s32)
  end,
  extent = function(context, read)
    if not read "has_variable" then return nil end
    return read "extent" or integer.word(context.code:compute("r", "mov.u32", "%dynamic_smem_size"))
  end,
  mbarrier = function(_, read) return read "has_mbarrier" and integer.word "%nt_mbarrier" or nil end,
  runtime_id = function() return integer.word "%nt_site" end,
  steering = function(_, read) return read "steered" and integer.new("%nt_steering", 64) or 0 end,
  tags = function(_, read)
    local tags = {}
    for index = 1, #(read "inputs" or "") do
      tags[index] = read "tagged_inputs" and integer.new("%nt_in_tag" .. index - 1, 64) or 0
    end
    return tags
  end,
  taken = function(context, read)
    if read "class" ~= "branch" then return nil end
    if not read "conditional" then return true end
    return context.code.logic:atom("%nt_taken", false)
  end,
  kernel = function(_, read) return core.demangle((read "kernel_facts" or "kernel"):match "^[^\n]*") end,
  stack = function(_, read)
    local stack = {}
    for file, line in read("inlined"):gmatch "(%Z*)%z(%d+)%z" do
      table.insert(stack, { file = file, line = tonumber(line) })
    end
    return stack
  end,
  inputs = function(context, read) return operands(context.code, read "inputs" or "", "in") end,
  outputs = function(context, read, after)
    if not after then error('op.outputs needs a probe with { when = "after" }', 0) end
    return operands(context.code, read "outputs" or "", "out")
  end,
}

for name in CONSTANTS:gmatch "%S+" do
  RUN_TIME[name] = function(_, read) return read(name) end
end

--- `read` gives a fact about the site. Everything that the code depends on goes through it.
---@param context nt.Context
---@param read fun(key: string): any
---@param probe nt.Probe
---@return table
function op.new(context, read, probe)
  local after = probe.after
  context.is_after = after
  if probe.boxes and read "tiled" and read("opcode"):find "%.tensor%." then
    context.rows = integer.word "%nt_box_rows"
  end
  return setmetatable({}, {
    __index = function(_, key)
      local field = RUN_TIME[key] or error(("op has no field '%s'; it has %s"):format(tostring(key), FIELDS), 0)
      local result = field(context, read, after)
      if result == nil then context.missing = key end
      return result
    end,
  })
end

return op
