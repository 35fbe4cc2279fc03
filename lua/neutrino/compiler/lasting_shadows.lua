--- The device's side of a shadow that lasts across launches. Its first region lists the extents that nothing but a
--- probed kernel can have written, and its second has their marks. Every other byte counts as marked.
local ffi = require "ffi"
local integer = require "neutrino.compiler.integer"
local key_table = require "neutrino.compiler.key_table"
local layout = require "neutrino.compiler.map_layout"
local value = require "neutrino.compiler.value"
local writes = require "neutrino.compiler.map_writes"

local lasting_shadows = {}

local ENTRY_BYTES, WORD_SHIFT, WORD = ffi.sizeof "struct region_unwritten", 6, 64

---@param code nt.Code
---@param list integer
---@param index string
---@param field string
---@return string
local function field_of(code, list, index, field)
  local entry = code:compute("d", "mad.wide.u32", index, ENTRY_BYTES, "%nt_base" .. list)
  return code:sample("d", "ld.global.nc.u64", ("[%s+%d]"):format(entry, ffi.offsetof("struct region_unwritten", field)))
end

--- The first extent that ends above the address. The list's last one is above them all.
---@param code nt.Code
---@param list integer
---@param address string
---@return string
local function search(code, list, address)
  local found, left = code:variable("r", 0), code:variable("r", "%nt_limit" .. list)
  code:loop(32, function()
    local before, count = code:snapshot(found), code:snapshot(left)
    local half = code:compute("r", "shr.u32", count, 1)
    local middle, rest = code:compute("r", "add.u32", before, half), code:compute("r", "sub.u32", count, half)
    local last = field_of(code, list, code:compute("r", "sub.u32", middle, 1), "end")
    code:assign(found, code:compute("r", "selp.b32", middle, before, code:compute("p", "setp.le.u64", last, address)))
    code:assign(left, rest)
    return code:test(true, "setp.gt.u32", rest, 1)
  end)
  return code:snapshot(found)
end

--- The bits of the word for `here` that are in `mask` and were clear.
---@param code nt.Code
---@param map nt.Map
---@param entry string
---@param here string
---@param mask string
---@param sets boolean
---@return string
local function clear_bits(code, map, entry, here, mask, sets)
  local list, marks = layout.regions(map)
  local word = code:compute("d", "shr.u64", here, WORD_SHIFT)
  local index =
    code:compute("r", "cvt.u32.u64", code:compute("d", "add.u64", word, field_of(code, list, entry, "bias")))
  local guard, address = writes.slot(code, marks, map.stride, index, true)
  local function clear_in(held) return code:compute("d", "and.b64", mask, code:compute("d", "not.b64", held)) end
  local clear = clear_in(key_table.load(code, guard, address, 0))
  if not sets then return clear end
  guard, address = writes.slot(code, marks, map.stride, index, code:test(false, "setp.ne.u64", clear, 0))
  local old = code:guarded("d", guard, "atom.global.or.b64", ("[%s]"):format(address), mask)
  return code:compute("d", "and.b64", clear, clear_in(old))
end

--- How many bytes of an extent had no mark, and a bit for each such byte among the first 64.
---@param context nt.Context
---@param map nt.Map
---@param method "mark"|"unmarked"
---@param address any
---@param bytes any
---@return nt.Integer, nt.Integer
function lasting_shadows.count_unmarked(context, map, method, address, bytes)
  local code, logic, list = context.code, context.code.logic, layout.regions(map)
  address = value.need_integer(address, "the address of shadow:" .. method)
  bytes = integer.wrap32(code, integer.max(code, value.need_integer(bytes, "the bytes of shadow:" .. method), 0), false)
  local count, bits = code:variable("r", 0), code:variable("d", 0)
  local has_extents = code:test(true, "setp.gt.u32", "%nt_limit" .. list, 1)
  code:only_where(logic:both(logic:both(context.path, has_extents), integer.compare(code, "lt", 0, bytes)), function()
    local start = integer.register(code, address, 64)
    local stop = code:compute("d", "add.u64", start, integer.operand(code, bytes, 64))
    local at = code:variable("d", start)
    code:loop("0xffffffff", function()
      local here = code:snapshot(at)
      local entry = search(code, list, here)
      local first = field_of(code, list, entry, "start")
      code:assign(at, first)
      code:only_where(code:test(false, "setp.le.u64", first, here), function()
        local word_end = code:compute("d", "add.u64", code:compute("d", "or.b64", here, WORD - 1), 1)
        local last = code:compute("d", "min.u64", field_of(code, list, entry, "end"), stop)
        last = code:compute("d", "min.u64", last, word_end)
        local function narrow(opcode, a, b) return code:compute("r", "cvt.u32.u64", code:compute("d", opcode, a, b)) end
        local skipped = narrow("and.b64", here, WORD - 1)
        -- A shift by 64 or more gives 0 in PTX.
        local ones = code:compute("d", "not.b64", code:compute("d", "shl.b64", -1, narrow("sub.u64", last, here)))
        local clear = clear_bits(code, map, entry, here, code:compute("d", "shl.b64", ones, skipped), method == "mark")
        local own =
          code:compute("d", "shl.b64", code:compute("d", "shr.u64", clear, skipped), narrow("sub.u64", here, start))
        code:assign(count, code:compute("r", "add.u32", code:snapshot(count), code:compute("r", "popc.b64", clear)))
        code:assign(bits, code:compute("d", "or.b64", code:snapshot(bits), own))
        code:assign(at, last)
      end)
      return code:test(false, "setp.lt.u64", code:snapshot(at), stop)
    end)
  end)
  return integer.new(code:snapshot(count), 32, 0, select(2, integer.bounds(bytes))),
    integer.new(code:snapshot(bits), 64)
end

return lasting_shadows
