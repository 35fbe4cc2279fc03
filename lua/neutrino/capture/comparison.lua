--- Judges and prints one comparison of outputs, as the replayer found it.
local json = require "neutrino.sys.json"
local text = require "neutrino.report.text"
local units = require "neutrino.text.units"
local words = require "neutrino.capture.words"

local comparison = {}

local LISTED, EXPLAINED, ROUNDING_ULPS, NARROW_ROUNDING_ULPS = 20, 5, 16, 2
local KEYS = "passed verdict compared mismatches within_tolerance arrays differing_inputs unpaired_bytes"
local ARRAY_KEYS = "name type compared mismatches within_tolerance largest_error first_mismatch"

---@param array table
---@return string
local function name_of(array) return array.tensor and array.tensor.name or array.name end

--- Adds its totals, `verdict` and `passed`.
---@param found table
---@return table found
function comparison.judge(found)
  found.compared, found.mismatches, found.within_tolerance = 0, 0, 0
  for _, array in ipairs(found.arrays) do
    for _, key in ipairs { "compared", "mismatches", "within_tolerance" } do
      found[key] = found[key] + array[key]
    end
    json.object(array, ARRAY_KEYS)
  end
  local is_wrong = found.mismatches + found.unpaired_bytes.reference + found.unpaired_bytes.new > 0
  found.verdict = is_wrong and "mismatch" or found.compared == 0 and "nothing compared" or "match"
  found.passed = found.verdict == "match"
  return json.object(found, KEYS)
end

--- The verdict, as the rest of a sentence.
---@param found table
---@return string
function comparison.outcome(found)
  if found.verdict == "nothing compared" then return "nothing was compared, as no memory was changed" end
  local extent = ("%s in %s"):format(words.counted(found.compared, "element"), words.counted(#found.arrays, "array"))
  if found.mismatches > 0 then return ("%s among %s"):format(words.counted(found.mismatches, "mismatch"), extent) end
  if not found.passed then return "memory was changed that has no counterpart" end
  if found.within_tolerance == 0 then return extent .. ", all equal" end
  return ("%s, %s of them unequal but within the tolerance"):format(extent, units.fixed(found.within_tolerance))
end

--- What a pass does not vouch for.
---@param found table
---@return string[]
function comparison.warnings(found)
  local warnings = {}
  for _, array in ipairs(found.arrays) do
    local function add(count, message)
      if count > 0 and #warnings < EXPLAINED then
        table.insert(warnings, message:format(name_of(array), words.counted(count, "element")))
      end
    end
    add(array.zero_signs, "%s has zeros of opposite signs in %s, which count as a match")
    add(
      array.left_differing,
      "%s also differs in %s among the outputs that neither kernel changed; replay --with shows whether one skips them"
    )
  end
  return warnings
end

--- The replayer writes an infinite error as null.
---@param value number?
---@return string
local function magnitude(value) return value and ("%.3g"):format(value) or "inf" end

---@param out neutrino.Terminal
---@param arrays table[]
local function print_table(out, arrays)
  local rows = {}
  for index = 1, math.min(#arrays, LISTED) do
    local array, largest = arrays[index], arrays[index].largest_error
    local is_bits = array.type:match "^b%d"
    rows[index] = {
      array.tensor and ("%s: %s[%s]"):format(array.tensor.name, array.tensor.dtype, array.tensor.shape) or array.name,
      array.type,
      units.fixed(array.compared),
      units.fixed(array.mismatches),
      not largest and "0" or not is_bits and magnitude(largest.absolute) or nil,
      not largest and "0" or not is_bits and magnitude(largest.relative) or nil,
      largest and largest.ulps and units.fixed(largest.ulps) or nil,
      failed = array.mismatches > 0,
    }
  end
  out:table({
    { title = "Array" },
    { title = "Type" },
    { title = "Compared", align = "right" },
    { title = "Mismatches", align = "right", style = function(row) return row.failed and "bold red" or nil end },
    { title = "Largest error", align = "right" },
    { title = "Relative", align = "right", optional = true },
    { title = "ULPs", align = "right", optional = true },
  }, rows, { indent = 2 })
  if #arrays > LISTED then out:line(("  and %d more, which --json lists"):format(#arrays - LISTED)) end
end

---@param array table
---@param names { reference: string, new: string }
---@return string
local function explanation(array, names)
  local first = array.first_mismatch
  local parts = {
    ("%s first differs at [%d]: %s in %s, %s in %s"):format(
      name_of(array),
      first.index,
      first.reference,
      names.reference,
      first.new,
      names.new
    ),
  }
  local function add(count, what) parts[#parts + 1] = count > 0 and what:format(words.counted(count, "element")) or nil end
  add(array.only_new_wrote, "only " .. names.new:gsub("%%", "%%%%") .. " wrote %s")
  add(array.only_reference_wrote, "only " .. names.reference:gsub("%%", "%%%%") .. " wrote %s")
  add(array.both_nan, "both have NaN in %s, which --equal-nan would pass")
  add(array.like_integers, "%s may be integers, so got no tolerance; if the array has only floats, give its --type")
  local ulps = array.like_integers == 0 and array.largest_error.ulps
  local is_wide = array.type == "f32" or array.type == "f64"
  if ulps and ulps <= (is_wide and ROUNDING_ULPS or NARROW_ROUNDING_ULPS) then
    parts[#parts + 1] = "that may be rounding; see --rtol and --ulps"
  end
  if array.type:match "^b%d" then parts[#parts + 1] = "its type is not known, so bits were compared; see --type" end
  return table.concat(parts, "; ")
end

---@param out neutrino.Terminal
---@param found table
local function print_inputs(out, found)
  local parts = {}
  for index = 1, math.min(#found.differing_inputs, EXPLAINED) do
    local input = found.differing_inputs[index]
    parts[index] = not input.elements and "the value of " .. input.name
      or ("%s of %s, first at [%d]"):format(words.counted(input.elements, "element"), name_of(input), input.first_index)
  end
  if #found.differing_inputs > EXPLAINED then
    table.insert(parts, ("and %d more"):format(#found.differing_inputs - EXPLAINED))
  end
  if #parts > 0 then text.finding(out, "warning", "the inputs already differed: " .. table.concat(parts, "; ")) end
  if found.signatures_differ then
    text.finding(
      out,
      "warning",
      "the kernels' parameters differ, so arrays were paired by position, and values not compared"
    )
  end
end

--- The arrays, the wrong ones first, and what is wrong with them.
---@param out neutrino.Terminal
---@param found table
---@param names { reference: string, new: string } What to call the two sides.
function comparison.print(out, found, names)
  local wrong, right = {}, {}
  for _, array in ipairs(found.arrays) do
    table.insert(array.mismatches > 0 and wrong or right, array)
  end
  local wrong_count = #wrong
  if #found.arrays > 0 then print_table(out, table.move(right, 1, #right, #wrong + 1, wrong)) end
  for index = 1, math.min(wrong_count, EXPLAINED) do
    out:paragraph(explanation(wrong[index], names), { prefix = "  " })
  end
  for _, side in ipairs { "reference", "new" } do
    local bytes = found.unpaired_bytes[side]
    if bytes > 0 then
      out:paragraph(
        ("%s changed %s of memory that the other does not have"):format(names[side], words.counted(bytes, "byte")),
        { prefix = "  " }
      )
    end
  end
  print_inputs(out, found)
end

---@param out neutrino.Terminal
---@param passed boolean
---@param message string
function comparison.print_verdict(out, passed, message)
  out:paragraph(
    message,
    { prefix = passed and "passed: " or "failed: ", style = passed and "bold green" or "bold red" }
  )
end

return comparison
