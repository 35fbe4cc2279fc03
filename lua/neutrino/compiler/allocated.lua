--- nt.allocated and nt.allocation, which search the tables of extents that the hook gives each launch.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local integer = require "neutrino.compiler.integer"
local value = require "neutrino.compiler.value"

local allocated = {}

local C, ENTRY_BYTES = core.C, ffi.sizeof "struct region_allocation"

--- An entry of a table, or zeros if there is none at `index`.
---@param code nt.Code
---@param region integer
---@param index string
---@return string start, string end
local function entry(code, region, index)
  local listed = code:compute("p", "setp.lt.u32", index, "%nt_limit" .. region)
  local address = code:compute("d", "mad.wide.u32", index, ENTRY_BYTES, "%nt_base" .. region)
  return code:guarded("d", listed, "ld.global.nc.u64", ("[%s]"):format(address)),
    code:guarded("d", listed, "ld.global.nc.u64", ("[%s+8]"):format(address))
end

--- A binary search for the last entry that starts at or below the address. All lanes take as many turns.
---@param code nt.Code
---@param region integer
---@param address string
---@return string index
local function search(code, region, address)
  local found, left = code:variable("r", 0), code:variable("r", "%nt_limit" .. region)
  code:only_where(code:test(true, "setp.gt.u32", "%nt_limit" .. region, 1), function()
    code:loop(32, function()
      local before, count = code:snapshot(found), code:snapshot(left)
      local half = code:compute("r", "shr.u32", count, 1)
      local middle, rest = code:compute("r", "add.u32", before, half), code:compute("r", "sub.u32", count, half)
      local at = code:compute("d", "mad.wide.u32", middle, ENTRY_BYTES, "%nt_base" .. region)
      local start = code:sample("d", "ld.global.nc.u64", ("[%s]"):format(at))
      code:assign(
        found,
        code:compute("r", "selp.b32", middle, before, code:compute("p", "setp.le.u64", start, address))
      )
      code:assign(left, rest)
      return code:test(true, "setp.gt.u32", rest, 1)
    end)
  end)
  return code:snapshot(found)
end

---@param context nt.Context
---@param address any
---@param bytes any
---@param pointer any
---@return nt.Condition
function allocated.compile(context, address, bytes, pointer)
  local code, logic = context.code, context.code.logic
  local start = integer.register(code, value.need_integer(address, "nt.allocated"), 64)
  local size = integer.operand(code, value.need_integer(bytes or 1, "nt.allocated"), 64)
  local function lies_in(region, index)
    local first, last = entry(code, region, index or search(code, region, start))
    local inside = code:compute("p", "setp.le.and.u64", first, start, code:compute("p", "setp.lt.u64", start, last))
    return code:test(false, "setp.le.and.u64", size, code:compute("d", "sub.u64", last, start), inside)
  end
  local is_allocated = code:variable("p", 0)
  code:apart(function()
    local is_new = lies_in(C.REGION_ALLOCATIONS)
    code:assign(is_allocated, code:predicate(is_new))
    local has_older = code:test(true, "setp.ne.u32", "%nt_limit" .. C.REGION_OLDER_ALLOCATIONS, 0)
    code:only_where(logic:both(has_older, logic:opposite(is_new)), function()
      local is_older = lies_in(C.REGION_OLDER_ALLOCATIONS)
      code:assign(is_allocated, code:predicate(logic:both(is_older, logic:opposite(lies_in(C.REGION_RELEASED)))))
    end)
  end)
  local answer = logic:atom(code:snapshot(is_allocated), false)
  if pointer == nil then return answer end
  if type(pointer) ~= "number" or pointer < 1 or pointer >= 2 ^ 16 or pointer % 1 ~= 0 then
    error("the third argument of nt.allocated must be op.pointer", 0)
  end
  return logic:both(answer, lies_in(C.REGION_POINTERS, code:compute("r", "mov.b32", pointer - 1)))
end

---@param context nt.Context
---@param address any
---@return nt.Integer base, nt.Integer bytes
function allocated.extent(context, address)
  local code, logic = context.code, context.code.logic
  local at = integer.register(code, value.need_integer(address, "nt.allocation"), 64)
  local base, bytes = code:variable("d", 0), code:variable("d", 0)
  local function holder(region)
    local first, last = entry(code, region, search(code, region, at))
    return code:test(false, "setp.le.and.u64", first, at, code:compute("p", "setp.lt.u64", at, last)), first, last
  end
  local function keep(holds, first, last)
    code:assign(base, code:compute("d", "selp.b64", first, 0, code:predicate(holds)))
    code:assign(
      bytes,
      code:compute("d", "selp.b64", code:compute("d", "sub.u64", last, first), 0, code:predicate(holds))
    )
  end
  code:apart(function()
    local is_new, first, last = holder(C.REGION_ALLOCATIONS)
    keep(is_new, first, last)
    code:only_where(logic:opposite(is_new), function()
      local is_older, older_first, older_last = holder(C.REGION_OLDER_ALLOCATIONS)
      keep(logic:both(is_older, logic:opposite((holder(C.REGION_RELEASED)))), older_first, older_last)
    end)
  end)
  return integer.new(code:snapshot(base), 64), integer.new(code:snapshot(bytes), 64)
end

return allocated
