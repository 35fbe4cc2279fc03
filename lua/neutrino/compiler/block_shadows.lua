--- The device's side of the shadows that each block has to itself, which lie in its seat.
local integer = require "neutrino.compiler.integer"
local layout = require "neutrino.compiler.map_layout"
local seats = require "neutrino.compiler.seats"
local value = require "neutrino.compiler.value"
local warp = require "neutrino.compiler.warp"
local writes = require "neutrino.compiler.map_writes"

local block_shadows = {}

--- Above these bits, a shared address says which block of the cluster it is in.
local OFFSET_MASK = 2 ^ 24 - 1

--- The slot for an address or an index. The guard fails if the block has no such slot.
---@param code nt.Code
---@param map nt.Map
---@param at nt.Integer
---@param condition nt.Condition
---@return string guard, string address, string index
function block_shadows.slot(code, map, at, condition)
  local region, place, room = select(2, layout.regions(map)), at, nil
  if map.space == "shared" then
    place, room = integer.divide(code, integer.band(code, at, OFFSET_MASK), map.covers), "%nt_span" .. region
  end
  local is_inside = code.logic:both(
    integer.bounds(place) >= 0 or integer.compare(code, "le", 0, place),
    integer.compare(code, "lt", place, integer.word(room or seats.size(code, map)))
  )
  local first = code:compute("r", "mov.b32", map.first_slot)
  if room then first = code:compute("r", "mad.lo.u32", integer.operand(code, warp.owner(code, at), 32), room, first) end
  local index = code:compute("r", "add.u32", first, integer.operand(code, place, 32))
  local guard, address = writes.slot(code, region, map.stride, index, code.logic:both(condition, is_inside))
  return guard, address, index
end

--- A seat is cleared only as far as it was written.
---@param code nt.Code
---@param map nt.Map
---@param guard string
---@param index string
function block_shadows.note_write(code, map, guard, index)
  if code.known["wrote " .. guard] then return end
  code.known["wrote " .. guard] = index
  code:line(("@%s max.u32 %s, %s, %s;"):format(guard, map.last_written, map.last_written, index))
end

local OPCODES = {
  get = "ld.volatile.global.b",
  set = "st.volatile.global.b",
  swap = "atom.global.exch.b",
  add = "atom.global.add.u",
  max = "atom.global.max.u",
}

---@type table<string, fun(context: nt.Context, map: nt.Map, ...: any): nt.Integer?>
block_shadows.methods = {}

for method, opcode in pairs(OPCODES) do
  local name = "shadow:" .. method
  block_shadows.methods[method] = function(context, map, at, ...)
    local code, type = context.code, map.cell_type
    if not type then error(name .. ' needs a shadow with cells, such as { space = "shared", type = "u32" }', 0) end
    local cell = select(method == "get" and 1 or 2, ...) or 1
    local cells = map.stride * 8 / type.bits
    if value.is_run_time(cell) or not integer.is(cell) or cell < 1 or cell > cells then
      error(("the cell of %s must be a constant from 1 to %d"):format(name, cells), 0)
    end
    local guard, address, index = block_shadows.slot(code, map, value.need_integer(at, name), context.path)
    local place, kind = ("[%s+%d]"):format(address, (cell - 1) * type.bits / 8), type.bits == 32 and "r" or "d"
    if method == "get" then return value.of_register(code:guarded(kind, guard, opcode .. type.bits, place), type) end
    local new = value.register(code, (...), type, "the value of " .. name)
    block_shadows.note_write(code, map, guard, index)
    if method == "set" then return code:line(("@%s %s%d %s, %s;"):format(guard, opcode, type.bits, place, new)) end
    return value.of_register(code:guarded(kind, guard, opcode .. type.bits, place, new), type)
  end
end

return block_shadows
