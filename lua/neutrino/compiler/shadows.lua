--- The device's side of shadow memory: a bit for each byte, in a table that has a slot for each page touched.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local integer = require "neutrino.compiler.integer"
local key_table = require "neutrino.compiler.key_table"
local value = require "neutrino.compiler.value"

local shadows = {}

--- A word of the shadow covers 2^6 bytes, and a page has 2^6 words.
local WORD_SHIFT, PAGE_SHIFT = 6, 6
local WORDS_OFFSET = ffi.offsetof("struct shadow_page", "marks")
assert(2 ^ (WORD_SHIFT + PAGE_SHIFT) == core.C.SHADOW_PAGE_BYTES)

--- Sets bits of one word, and gives those of them that were clear. Most often all are set already, and a read does.
---@param code nt.Code
---@param map nt.Map
---@param word nt.Integer Its number in the whole address space.
---@param mask string
---@return string
local function set_bits(code, map, word, mask)
  local page = integer.add(code, integer.rshift(code, word, PAGE_SHIFT), 1)
  local index = key_table.find(code, map, { { register = integer.register(code, page, 64), offset = 0 } }, true)
  local guard, address = key_table.slot(code, map, index, true)
  local in_page = integer.register(code, integer.band(code, word, 2 ^ PAGE_SHIFT - 1), 32)
  local own = code:compute("d", "mad.wide.u32", code:compute("r", "min.u32", in_page, 2 ^ PAGE_SHIFT - 1), 8, address)
  local function clear_in(held) return code:compute("d", "and.b64", mask, code:compute("d", "not.b64", held)) end
  local clear = clear_in(key_table.load(code, guard, own, WORDS_OFFSET))
  guard = key_table.slot(code, map, index, code:test(false, "setp.ne.u64", clear, 0))
  local old = code:guarded("d", guard, "atom.global.or.b64", ("[%s+%d]"):format(own, WORDS_OFFSET), mask)
  return code:compute("d", "and.b64", clear, clear_in(old))
end

--- Marks an extent, and gives how many of its bytes no lane had marked before.
---@param context nt.Context
---@param map nt.Map
---@param address any
---@param bytes any
---@return nt.Integer
function shadows.mark(context, map, address, bytes)
  local code, WORD = context.code, 2 ^ WORD_SHIFT
  address = value.need_integer(address, "the address of shadow:mark")
  bytes = integer.wrap32(code, integer.max(code, value.need_integer(bytes, "the bytes of shadow:mark"), 0), false)
  local fresh = code:variable("r", 0)
  code:only_where(code.logic:both(context.path, integer.compare(code, "lt", 0, bytes)), function()
    local at, left =
      code:variable("d", integer.operand(code, address, 64)), code:variable("r", integer.operand(code, bytes, 32))
    code:loop("0xffffffff", function()
      local here, rest = integer.new(code:snapshot(at), 64), integer.word(code:snapshot(left))
      local skipped = integer.band(code, here, WORD - 1)
      local taken = integer.min(code, rest, integer.sub(code, WORD, skipped))
      -- A shift by 64 gives 0 in PTX, so this also makes a whole word's mask.
      local ones = code:compute("d", "not.b64", code:compute("d", "shl.b64", -1, integer.operand(code, taken, 32)))
      local mask = code:compute("d", "shl.b64", ones, integer.operand(code, skipped, 32))
      local marked = code:compute("r", "popc.b64", set_bits(code, map, integer.rshift(code, here, WORD_SHIFT), mask))
      code:assign(fresh, code:compute("r", "add.u32", code:snapshot(fresh), marked))
      code:assign(at, integer.operand(code, integer.add(code, here, taken), 64))
      code:assign(left, code:compute("r", "sub.u32", rest.register, integer.operand(code, taken, 32)))
      return integer.compare(code, "lt", taken, rest)
    end)
  end)
  return integer.new(code:snapshot(fresh), 32, 0, select(2, integer.bounds(bytes)))
end

return shadows
