--- Turns the replayer's structs into the tables that capture.json and --json show. It runs in the replayer.
local core = require "neutrino.sys.core"
local ffi = require "ffi"

local C = core.C

local results = {}

local MEMORY_KEYS = {
  [C.CAPTURED_DEVICE] = "device_allocations",
  [C.CAPTURED_MANAGED] = "managed_allocations",
  [C.CAPTURED_HOST] = "pinned_allocations",
  [C.CAPTURED_VARIABLE] = "variables",
}

---@param view any A `struct capture_view`.
---@param offset integer
---@return string
function results.string(view, offset) return ffi.string(view.tables[C.TABLE_STRINGS].data + offset) end

--- One of a capture's tables, as an array that counts from 0.
---@param view any
---@param which integer An `enum capture_table`.
---@param ctype string
---@return any items, integer count
local function items_of(view, which, ctype)
  local bytes = view.tables[which]
  return ffi.cast("const " .. ctype .. " *", bytes.data), tonumber(bytes.length / ffi.sizeof(ctype)) --[[@as integer]]
end

--- The seconds that the captured launch took, or 0 if that was not saved.
---@param view any A `struct capture_view`.
---@return number
function results.duration(view)
  local durations, count = items_of(view, C.TABLE_DURATION, "uint64_t")
  return count > 0 and tonumber(durations[0]) * 1e-9 or 0
end

---@param sizes any
---@return integer[]
local function triple(sizes) return { sizes[0], sizes[1], sizes[2] } end

---@param view any
---@return table
local function describe_memory(view)
  local _, tensor_maps = items_of(view, C.TABLE_TENSOR_MAPS, "struct capture_tensor_map")
  local memory = { tensor_maps = tensor_maps, bytes = 0, stored_bytes = 0, changed = view.changed_memory }
  for _, key in pairs(MEMORY_KEYS) do
    memory[key] = 0
  end
  local regions, region_count = items_of(view, C.TABLE_REGIONS, "struct capture_region")
  local blanks, blank_count = items_of(view, C.TABLE_BLANKS, "uint32_t")
  local is_blank = {}
  for index = 0, blank_count - 1 do
    is_blank[blanks[index]] = true
  end
  memory.untouched_allocations = blank_count
  for index = 0, region_count - 1 do
    local key = MEMORY_KEYS[regions[index].kind]
    if not is_blank[index] then
      memory[key] = memory[key] + 1
      memory.bytes = memory.bytes + tonumber(regions[index].size)
    end
  end
  local chunks, chunk_count = items_of(view, C.TABLE_CHUNKS, "struct capture_chunk")
  for index = 0, chunk_count - 1 do
    memory.stored_bytes = memory.stored_bytes + chunks[index].stored
  end
  return memory
end

---@param view any A `struct capture_view`.
---@return table
function results.capture(view)
  local launch, warnings = view.launch, {}
  local notes, note_count = items_of(view, C.TABLE_NOTES, "uint32_t")
  for index = 0, note_count - 1 do
    table.insert(warnings, results.string(view, notes[index]))
  end
  local symbol = results.string(view, launch.symbol)
  local suffixes = { [("a"):byte()] = "a", [("f"):byte()] = "f" }
  return {
    format = C.CAPTURE_FORMAT,
    kernel = { id = core.kernel_id(launch.id), symbol = symbol, name = core.demangle(symbol) },
    nth = tonumber(launch.nth),
    grid = triple(launch.grid),
    block = triple(launch.block),
    cluster = launch.cluster[0] ~= 0 and triple(launch.cluster) or nil,
    shared = launch.shared,
    cooperative = launch.cooperative ~= 0,
    in_graph = launch.in_graph ~= 0,
    device = { name = results.string(view, launch.device_name), arch = "sm_" .. launch.device_sm },
    target = "sm_" .. launch.target_sm .. (suffixes[launch.target_suffix] or ""),
    has_ptx = view.tables[C.TABLE_PTX].length > 0,
    ptx_edited = view.ptx_was_edited,
    source_path = launch.source_path ~= 0 and results.string(view, launch.source_path) or nil,
    fault = launch.fault ~= 0 and results.string(view, launch.fault) or nil,
    memory = describe_memory(view),
    warnings = warnings,
  }
end

---@param program any A `struct program_view`.
---@return table
function results.program(program)
  local result = {
    symbol = ffi.string(program.symbol),
    code = program.is_from_ptx and "ptx" or "cubin",
    grid = triple(program.grid),
    block = triple(program.block),
    shared = program.shared,
  }
  for _, key in ipairs { "registers", "stack_bytes", "shared_bytes", "blocks_per_sm" } do
    if program[key] >= 0 then result[key] = program[key] end
  end
  return result
end

--- What each array is called, from 1.
---@param comparison any A `struct comparison`.
---@param view any The reference's capture.
---@return table[]
local function name_arrays(comparison, view)
  local all = {}
  for index = 1, tonumber(comparison.array_count) do
    local array = comparison.arrays[index - 1]
    all[index] = { name = ffi.string(array.name), is_variable = array.is_variable }
    if array.tensor ~= nil then
      all[index].tensor = {
        name = results.string(view, array.tensor.name),
        dtype = results.string(view, array.tensor.dtype),
        shape = results.string(view, array.tensor.shape),
      }
    end
  end
  return all
end

---@param number number
---@return number?
local function if_finite(number) return number < math.huge and number or nil end

---@param elements nt.Elements
---@param array any A `struct array_result`.
---@param names table
---@param type nt.ElementType
---@return table
local function describe_outputs(elements, array, names, type)
  local result = {
    name = names.name,
    tensor = names.tensor,
    type = type.name,
    compared = tonumber(array.compared),
    mismatches = tonumber(array.mismatches),
    within_tolerance = tonumber(array.inexact),
    zero_signs = tonumber(array.zero_signs),
    like_integers = tonumber(array.like_integers),
    left_differing = tonumber(array.left_differing),
    both_nan = tonumber(array.both_nan),
    only_reference_wrote = tonumber(array.changed_only[C.REFERENCE]),
    only_new_wrote = tonumber(array.changed_only[C.OTHER]),
  }
  local largest = array.largest
  if largest.absolute > 0 then
    result.largest_error = {
      index = tonumber(array.largest_index),
      absolute = if_finite(largest.absolute),
      relative = if_finite(largest.relative),
    }
    if type.kind == "float" and result.largest_error.absolute then
      -- By way of text, since LuaJIT rounds a uint64_t of 2^63 or more twice.
      result.largest_error.ulps = tonumber(tostring(largest.ulps):match "%d+")
    end
  end
  if result.mismatches > 0 then
    result.first_mismatch = {
      index = tonumber(array.first_index),
      reference = elements:format(type, array.first_values[C.REFERENCE]),
      new = elements:format(type, array.first_values[C.OTHER]),
    }
  end
  return result
end

---@param elements nt.Elements
---@param comparison any A `struct comparison` that has run.
---@param arrays table[] Their names.
---@param types nt.ElementType[]
---@return table
local function describe_comparison(elements, comparison, arrays, types)
  local outputs, inputs = {}, {}
  for index = 1, tonumber(comparison.differing_argument_count) do
    inputs[index] = { name = "arg " .. comparison.differing_arguments[index - 1] + 1 }
  end
  for index, names in ipairs(arrays) do
    local array = comparison.arrays[index - 1]
    if array.compared > 0 then table.insert(outputs, describe_outputs(elements, array, names, types[index])) end
    if array.inputs_differing > 0 then
      table.insert(inputs, {
        name = names.name,
        tensor = names.tensor,
        type = types[index].name,
        elements = tonumber(array.inputs_differing),
        first_index = tonumber(array.first_input_index),
      })
    end
  end
  return {
    arrays = outputs,
    differing_inputs = inputs,
    unpaired_bytes = {
      reference = tonumber(comparison.unpaired[C.REFERENCE]),
      new = tonumber(comparison.unpaired[C.OTHER]),
    },
    signatures_differ = comparison.signatures_differ,
  }
end

--- Raises if a --type names no array. The caller frees the comparison.
---@param elements nt.Elements
---@param view any
---@param outcomes any[]
---@param traces any[]
---@return any comparison, table[] arrays
local function open_comparison(elements, view, outcomes, traces)
  local comparison = core.must(
    elements.host.comparison_open,
    ffi.new("const struct outcome *[2]", outcomes),
    ffi.new("const struct trace *[2]", traces)
  )
  local arrays = name_arrays(comparison, view)
  elements:check_names(arrays)
  return comparison, arrays
end

---@class nt.CapturedArray
---@field name string
---@field extent integer[] The fields of a `struct poisoned`.
---@field use integer An `enum array_use`, of the original.
---@field is_stored boolean The original's PTX has a store that may reach it.
---@field is_float boolean

--- A capture's arrays, without reading its memory. Raises if a --type names none of them.
---@param elements nt.Elements
---@param view any
---@param traces any[] The original's and the variant's.
---@return nt.CapturedArray[]
function results.arrays(elements, view, traces)
  local comparison, arrays = open_comparison(elements, view, { view.outcome, view.outcome }, traces)
  for index, described in ipairs(arrays) do
    local array = comparison.arrays[index - 1]
    described.extent, described.use = { array.extent.address, array.extent.size }, tonumber(array.use)
    described.is_stored = array.stored_types[C.REFERENCE] ~= 0
    described.is_float = elements:choose(array, described).kind == "float"
  end
  elements.host.comparison_free(comparison)
  return arrays
end

--- Compares two runs.
---@param elements nt.Elements
---@param view any The reference's capture.
---@param outcomes any[] The reference's and the other's `struct outcome`.
---@param traces any[] Likewise, their kernels' `struct trace`.
---@return table
function results.compare(elements, view, outcomes, traces)
  local comparison, arrays = open_comparison(elements, view, outcomes, traces)
  local types = {}
  for index, names in ipairs(arrays) do
    types[index] = elements:choose(comparison.arrays[index - 1], names)
  end
  core.must(elements.host.comparison_run, comparison)
  local result = describe_comparison(elements, comparison, arrays, types)
  elements.host.comparison_free(comparison)
  return result
end

---@param comparison table From `results.compare`.
---@return boolean
function results.has_mismatch(comparison)
  for _, array in ipairs(comparison.arrays) do
    if array.mismatches > 0 then return true end
  end
  return comparison.unpaired_bytes.reference + comparison.unpaired_bytes.new > 0
end

return results
