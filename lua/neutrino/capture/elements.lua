--- Chooses each array's type and tolerance, and writes its values as text. It runs in the replayer.
local core = require "neutrino.sys.core"
local ffi = require "ffi"

ffi.cdef "int snprintf(char *text, size_t size, const char *format, ...);"

local C = core.C

local KINDS = {
  [C.KIND_BITS] = "bits",
  [C.KIND_UNSIGNED] = "unsigned",
  [C.KIND_SIGNED] = "signed",
  [C.KIND_FLOAT] = "float",
}
local DEFAULT_TYPE = "b32"
local FEWEST_DIGITS, MOST_DIGITS, NAMES_LISTED = 6, 17, 12

--- The frameworks' names for types.
local DTYPES = {
  uint8 = "u8",
  uint16 = "u16",
  uint32 = "u32",
  uint64 = "u64",
  int8 = "s8",
  int16 = "s16",
  int32 = "s32",
  int64 = "s64",
  float8_e4m3fn = "e4m3",
  float8_e5m2 = "e5m2",
  float16 = "f16",
  bfloat16 = "bf16",
  float32 = "f32",
  float64 = "f64",
}

---@class nt.ElementType
---@field id integer An `enum element_type`.
---@field name string
---@field bytes integer
---@field kind "bits"|"unsigned"|"signed"|"float"

---@class nt.Elements
---@field host any A `struct replayer`.
---@field types table<integer|string, nt.ElementType> In order, and by name.
---@field summaries table<integer, nt.StoredTypes> By set of types.
---@field tolerance any A `struct tolerance`.
---@field choices { array: string?, type: nt.ElementType }[] From --type.
local Elements = {}
Elements.__index = Elements

---@param host any
---@param settings nt.ReplayerSettings
---@return nt.Elements
function Elements.new(host, settings)
  local types, names, choices = {}, {}, {}
  for id = 0, C.ELEMENT_UNKNOWN - 1 do
    local info = host.element_types[id]
    local type = { id = id, name = ffi.string(info.name), bytes = info.bytes, kind = KINDS[tonumber(info.kind)] }
    table.insert(types, type)
    table.insert(names, type.name)
    types[type.name] = type
  end
  for index, choice in ipairs(settings.type) do
    local name, array = choice:match "^([^=]*)=?(.*)$"
    if not types[name] then error(("--type must be one of %s; got '%s'"):format(table.concat(names, " "), name), 0) end
    choices[index] = { array = array ~= "" and array or nil, type = types[name] }
  end
  local tolerance = ffi.new("struct tolerance", {
    absolute = tonumber(settings.atol or 0),
    relative = tonumber(settings.rtol or 0),
    ulps = tonumber(settings.ulps or 0),
    equal_nan = settings.equal_nan ~= nil,
  })
  return setmetatable(
    { host = host, types = types, summaries = {}, tolerance = tolerance, choices = choices },
    Elements
  )
end

---@param type nt.ElementType?
---@return boolean
local function is_integer(type) return type ~= nil and (type.kind == "signed" or type.kind == "unsigned") end

---@class nt.StoredTypes
---@field type nt.ElementType? The one that stands for them all.
---@field has_integers boolean
---@field has_floats boolean
---@field has_unknown boolean

--- Stores of plain bits, such as a constant or a copy, say nothing against the others. Integers of several types are
--- read as the narrowest signed ones, and any other mixture as bits.
---@param set integer A bit for each type that an array is written with.
---@return nt.StoredTypes
function Elements:summarise(set)
  if self.summaries[set] then return self.summaries[set] end
  local stored = { has_integers = false, has_floats = false, has_unknown = bit.band(set, 2 ^ C.ELEMENT_UNKNOWN) ~= 0 }
  local numbers, plain = {}, {}
  for _, type in ipairs(self.types) do
    if bit.band(set, 2 ^ type.id) ~= 0 then
      table.insert(type.kind == "bits" and plain or numbers, type)
      stored.has_integers = stored.has_integers or is_integer(type)
      stored.has_floats = stored.has_floats or type.kind == "float"
    end
  end
  if #numbers == 1 then
    stored.type = numbers[1]
  elseif set ~= 0 then
    local bytes = 8
    for _, type in ipairs(#numbers > 0 and numbers or plain) do
      bytes = math.min(bytes, type.bytes)
    end
    local letter = stored.has_integers and not stored.has_floats and "s" or "b"
    stored.type = self.types[letter .. 8 * bytes]
  end
  self.summaries[set] = stored
  return stored
end

--- What the capture tells of an array's type: its tensor, or else its tensor maps, or else the kernels' stores.
---@param array any A `struct array_result`.
---@return nt.ElementType? type, nt.StoredTypes stored
function Elements:infer(array)
  local dtype = array.dtype ~= nil and DTYPES[ffi.string(array.dtype)]
  local declared = dtype and 2 ^ self.types[dtype].id or array.tensor_map_types
  if declared ~= 0 then
    local stored = self:summarise(declared)
    return stored.type, stored
  end
  local sets = array.stored_types
  local reference, other = self:summarise(sets[C.REFERENCE]).type, self:summarise(sets[C.OTHER]).type
  local stored = self:summarise(bit.bor(sets[C.REFERENCE], sets[C.OTHER]))
  if reference and reference.kind ~= "bits" then return reference, stored end
  return other or reference, stored
end

---@param names { name: string, tensor: { name: string }? } An array's.
---@param wanted string
---@return boolean
local function is_called(names, wanted)
  return names.name == wanted or names.tensor ~= nil and names.tensor.name == wanted
end

--- The type that --type gives an array.
---@param names table
---@param inferred nt.ElementType?
---@return nt.ElementType?
function Elements:given_type(names, inferred)
  local named, general
  for _, choice in ipairs(self.choices) do
    if not choice.array then
      general = choice.type
    elseif is_called(names, choice.array) then
      named = choice.type
    end
  end
  if named then return named end
  -- A float type that is given for all arrays would let a tolerance into those of indices.
  if general and general.kind == "float" and is_integer(inferred) then return nil end
  return general
end

--- Sets how an array is compared.
---@param array any A `struct array_result`.
---@param names table
---@return nt.ElementType
function Elements:choose(array, names)
  local inferred, stored = self:infer(array)
  local given = self:given_type(names, inferred)
  local type = given or inferred or self.types[DEFAULT_TYPE]
  array.type, array.tolerance = type.id, self.tolerance
  if given then
    array.may_hold_integers = stored.has_integers and stored.has_floats
  else
    array.may_hold_integers = stored.has_integers or stored.has_unknown
  end
  return type
end

---@param arrays { name: string, is_variable: boolean }[]
---@return string
local function list_names(arrays)
  local listed = {}
  for _, wants_variables in ipairs { false, true } do
    for _, array in ipairs(arrays) do
      if array.is_variable == wants_variables then table.insert(listed, "'" .. array.name .. "'") end
    end
  end
  if #listed == 0 then return "none" end
  return table.concat(listed, ", ", 1, math.min(#listed, NAMES_LISTED))
    .. (#listed > NAMES_LISTED and " and more" or "")
end

--- Raises if a --type names none of the arrays.
---@param arrays table[] Their names.
function Elements:check_names(arrays)
  for _, choice in ipairs(self.choices) do
    local is_found = not choice.array
    for _, names in ipairs(arrays) do
      is_found = is_found or is_called(names, choice.array)
    end
    if not is_found then
      error(("--type: no array is called '%s'; there are %s"):format(choice.array, list_names(arrays)), 0)
    end
  end
end

--- string.format rounds a tie away from zero, where C rounds it to even. Narrow floats are often ties.
---@param value number
---@param digits integer
---@return string
local function with_digits(value, digits)
  local text = ffi.new "char[32]"
  ffi.C.snprintf(text, ffi.sizeof(text), "%." .. digits .. "g", value)
  return ffi.string(text)
end

--- With the fewest digits that tell it from its neighbours.
---@param type nt.ElementType
---@param bits any A uint64_t.
---@return string
function Elements:format_float(type, bits)
  local value = self.host.element_float(type.id, bits)
  local magnitude = bits % 2 ^ (8 * type.bytes - 1)
  if value ~= value then return type.bytes >= 4 and magnitude ~= bits and "-nan" or "nan" end
  if value == 0 or math.abs(value) == math.huge then return with_digits(value, FEWEST_DIGITS) end
  local step = math.abs(value) - self.host.element_float(type.id, magnitude - 1)
  for digits = FEWEST_DIGITS, MOST_DIGITS - 1 do
    local text = with_digits(value, digits)
    if 2 * math.abs(tonumber(text) - value) < step then return text end
  end
  return with_digits(value, MOST_DIGITS)
end

---@param integer any An int64_t or a uint64_t.
---@return string
local function decimal(integer) return tostring(integer):match "^%-?%d+" end

---@param type nt.ElementType
---@param value any A `struct element_value`.
---@return string
function Elements:format(type, value)
  if value.target ~= nil then return ("&(%s) + %s"):format(ffi.string(value.target), decimal(value.target_offset)) end
  if type.kind == "float" then return self:format_float(type, value.bits) end
  if type.kind == "bits" then return "0x" .. bit.tohex(value.bits, 2 * type.bytes) end
  if type.kind == "unsigned" then return decimal(value.bits) end
  local narrow = ffi.cast(("int%d_t"):format(8 * type.bytes), value.bits)
  return decimal(ffi.cast("int64_t", narrow))
end

return Elements
