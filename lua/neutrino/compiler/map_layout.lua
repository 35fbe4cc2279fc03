--- How maps lie in memory, which the compiler, the hook and the readers must agree on.
---
--- A record of a log or an array starts with its origin: a 32-bit block, a 10-bit thread and a 22-bit site, which is
--- never 0. An array's record then has 64 bits that say which fields were written by min or max. The 64-bit fields
--- follow, then the 32-bit ones. A counter is a word that is not 0 if a thread's register overflowed, then
--- its fields, 64 bits each.
local ffi = require "ffi"

local layout = {
  THREADS = 1024,
  CURSOR_STRIDE = ffi.sizeof "struct log_cursor",
  WRAPS_OFFSET = ffi.offsetof("struct log_cursor", "wraps"),
  MODES_OFFSET = 8,
  --- Two bits for each field, in the order declared.
  MODES = { max = 1, min = 2 },
  MOST_FIELDS = 32,
}

local C_TYPES = {
  u32 = "uint32_t",
  s32 = "int32_t",
  f32 = "float",
  u64 = "uint64_t",
  s64 = "int64_t",
  f64 = "double",
  b64 = "uint64_t",
}
local TOTAL_TYPES = { u = "uint64_t", b = "uint64_t", s = "int64_t", f = "double" }

--- A log has its cursors in the first and its records in the second. Other maps use only the first.
---@param map nt.Map
---@return integer, integer
function layout.regions(map) return 2 * map.index, 2 * map.index + 1 end

--- The width of the register in which a thread adds to a counter's field.
---@param field nt.Field
---@return 32|64
function layout.state_bits(field) return field.type_name == "u32" and 32 or 64 end

--- Sets each field's offset, and returns the C type of a record.
---@param kind string
---@param fields nt.Field[]
---@return ffi.ctype*
function layout.record_type(kind, fields)
  local members, names = {}, {}
  members[1] = kind == "counter" and "uint64_t neutrino_overflowed;" or "uint32_t block, thread : 10, site : 22;"
  if kind == "array" then members[2] = "uint64_t neutrino_modes;" end
  for _, bits in ipairs { 64, 32 } do
    for _, field in ipairs(fields) do
      if (kind == "counter" and 64 or field.type.bits) == bits then
        members[#members + 1] = (kind == "counter" and TOTAL_TYPES[field.type.kind] or C_TYPES[field.type_name])
          .. " $;"
        names[#names + 1] = field.name
      end
    end
  end
  local record =
    ffi.typeof("struct __attribute__((aligned(8))) { " .. table.concat(members, " ") .. " }", unpack(names))
  for _, field in ipairs(fields) do
    field.offset = ffi.offsetof(record, field.name) --[[@as integer]]
  end
  return record
end

return layout
