--- The tensors that a Python framework gave a launch, as core/store/frames.h describes them.
local ffi = require "ffi"

local tensors = {}

---@class nt.Tensor
---@field name string The kernel's parameter.
---@field dtype string
---@field shape integer[]
---@field strides integer[] In elements.
---@field element_bytes integer
---@field label string Such as "k: float16[4, 32, 1024, 64]".
---@field address integer? Of its first element. This and the rest are known only where a script may probe.
---@field base integer? Of the memory that it is a view of, as is `bytes`.
---@field bytes integer?

local PLACE, PLACE_BYTES = ffi.typeof "const struct frame_tensor *", ffi.sizeof "struct frame_tensor"

---@param listing string
---@return integer[]
local function numbers_in(listing)
  local numbers = {}
  for digits in listing:gmatch "%-?%d+" do
    table.insert(numbers, tonumber(digits))
  end
  return numbers
end

---@param lines string?
---@param places string?
---@return nt.Tensor[]
function tensors.read(lines, places)
  local found = {}
  for name, dtype, shape, strides, size in (lines or ""):gmatch "([^\t\n]*)\t([^\t]*)\t([^\t]*)\t([^\t]*)\t([1-9]%d*)\n" do
    local tensor = { name = name, dtype = dtype, shape = numbers_in(shape), strides = numbers_in(strides) }
    tensor.element_bytes, tensor.label = tonumber(size), ("%s: %s[%s]"):format(name, dtype, shape)
    if places and #places >= (#found + 1) * PLACE_BYTES and #tensor.strides == #tensor.shape then
      local place = ffi.cast(PLACE, places)[#found]
      tensor.address = tonumber(place.address)
      if place.bytes > 0 then
        tensor.base, tensor.bytes = tonumber(place.base), tonumber(place.bytes)
      end
    end
    table.insert(found, tensor)
  end
  return found
end

--- From its lowest byte to just past its highest.
---@param tensor nt.Tensor
---@return number low, number high
local function span_of(tensor)
  local low, high = 0, 1
  for axis, size in ipairs(tensor.shape) do
    if size == 0 then return tensor.address, tensor.address end
    local reach = (size - 1) * tensor.strides[axis]
    low, high = low + math.min(reach, 0), high + math.max(reach, 0)
  end
  return tensor.address + low * tensor.element_bytes, tensor.address + high * tensor.element_bytes
end

--- Tensors that overlap, as the three parts of one projection do, share a label.
---@param group nt.Tensor[]
---@return string
local function label_of(group)
  local names, labels, kind = {}, {}, group[1].label:match ": [^:]*$"
  for index, tensor in ipairs(group) do
    names[index] = tensor.name
    labels[index] = tensor.label
    if tensor.label:match ": [^:]*$" ~= kind then kind = nil end
  end
  return kind and table.concat(names, ", ") .. kind or table.concat(labels, ", ")
end

--- Those that start within some memory, in order of address.
---@param all nt.Tensor[]
---@param base number
---@param bytes number
---@return nt.Tensor[]
local function within(all, base, bytes)
  local found, order = {}, {}
  for index, tensor in ipairs(all) do
    order[tensor] = index
    if tensor.address and tensor.address >= base and tensor.address < base + bytes then table.insert(found, tensor) end
  end
  table.sort(found, function(a, b) return a.address < b.address or a.address == b.address and order[a] < order[b] end)
  return found
end

--- The name that some memory has from the tensors in it, if there are any.
---@param all nt.Tensor[]
---@param base number
---@param bytes number
---@return string?
function tensors.label_in(all, base, bytes)
  local found = within(all, base, bytes)
  return #found > 0 and label_of(found) or nil
end

--- Divides some memory among the tensors in it, and gives the share that holds `address`.
---@param all nt.Tensor[]
---@param base number
---@param bytes number
---@param address number
---@return number base, number bytes, string? label
function tensors.share_at(all, base, bytes, address)
  local group, start, reached = {}, base, base
  for _, tensor in ipairs(within(all, base, bytes)) do
    local low, high = span_of(tensor)
    if #group > 0 and low >= reached then
      if address < low then return start, low - start, label_of(group) end
      group, start = {}, low
    end
    table.insert(group, tensor)
    reached = math.max(reached, high)
  end
  return start, base + bytes - start, #group > 0 and label_of(group) or nil
end

--- The index of the element at an address, which is exact only if the address is on one. Past the tensor's end, the
--- axis of the longest stride runs over.
---@param tensor nt.Tensor
---@param address number
---@return integer[] index, boolean is_exact, boolean is_inside
local function index_of(tensor, address)
  local rest, axes, index = math.floor((address - tensor.address) / tensor.element_bytes), {}, {}
  for axis, size in ipairs(tensor.shape) do
    index[axis] = 0
    if tensor.strides[axis] > 0 and (size > 1 or axis == 1) then table.insert(axes, axis) end
  end
  table.sort(axes, function(a, b)
    if tensor.strides[a] ~= tensor.strides[b] then return tensor.strides[a] > tensor.strides[b] end
    return a < b
  end)
  local is_inside = true
  for _, axis in ipairs(axes) do
    index[axis] = math.floor(rest / tensor.strides[axis])
    rest = rest - index[axis] * tensor.strides[axis]
    is_inside = is_inside and index[axis] >= 0 and index[axis] < tensor.shape[axis]
  end
  return index, rest == 0, is_inside and rest == 0
end

---@param tensor nt.Tensor
---@param address number
---@return string Such as "out[37, 0]".
function tensors.element_of(tensor, address)
  local index, is_exact = index_of(tensor, address)
  if not is_exact then
    return ("%s%+d"):format(tensor.name, math.floor((address - tensor.address) / tensor.element_bytes))
  end
  for axis, position in ipairs(index) do
    index[axis] = ("%d"):format(position) --[[@as any]]
  end
  return ("%s[%s]"):format(tensor.name, table.concat(index, ", "))
end

--- The first that has an element at the address.
---@param all nt.Tensor[]
---@param address number
---@return nt.Tensor?
function tensors.holding(all, address)
  for _, tensor in ipairs(all) do
    if tensor.address and select(3, index_of(tensor, address)) then return tensor end
  end
end

return tensors
