--- Judges and prints the replayer's result for one comparison of outputs.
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
---@param result table
---@return table result
function comparison.judge(result)
  result.compared, result.mismatches, result.within_tolerance = 0, 0, 0
  local left_differing = 0
  for _, array in ipairs(result.arrays) do
    for _, key in ipairs { "compared", "mismatches", "within_tolerance" } do
      result[key] = result[key] + array[key]
    end
    left_differing = left_differing + array.left_differing
    json.object(array, ARRAY_KEYS)
  end
  local is_wrong = result.mismatches + left_differing + result.unpaired_bytes.reference + result.unpaired_bytes.new > 0
  if is_wrong then
    result.verdict = "mismatch"
  elseif result.compared == 0 then
    result.verdict = "nothing compared"
  else
    result.verdict = "match"
  end
  result.passed = result.verdict == "match"
  return json.object(result, KEYS)
end

--- The verdict, as the rest of a sentence.
---@param result table
---@return string
function comparison.outcome(result)
  if result.verdict == "nothing compared" then return "nothing was compared, as no memory was changed" end
  local amount = ("%s in %s"):format(words.counted(result.compared, "element"), words.counted(#result.arrays, "array"))
  if result.mismatches > 0 then return ("%s among %s"):format(words.counted(result.mismatches, "mismatch"), amount) end
  for _, array in ipairs(result.arrays) do
    if array.left_differing > 0 then
      local message = "%s differs in %s among the outputs that neither kernel changed; one may skip them, "
        .. "and if they are padding, clear it"
      return message:format(name_of(array), words.counted(array.left_differing, "element"))
    end
  end
  if not result.passed then return "memory was changed that has no counterpart" end
  if result.within_tolerance == 0 then return amount .. ", all equal" end
  return ("%s, %s of them unequal but within the tolerance"):format(amount, units.fixed(result.within_tolerance))
end

--- Differences that do not fail the comparison.
---@param result table
---@return string[]
function comparison.warnings(result)
  local warnings = {}
  for _, array in ipairs(result.arrays) do
    if array.zero_signs > 0 and #warnings < EXPLAINED then
      local message = "%s has zeros of opposite signs in %s, which count as a match"
      table.insert(warnings, message:format(name_of(array), words.counted(array.zero_signs, "element")))
    end
  end
  return warnings
end

--- The results leave out an infinite error.
---@param value number?
---@return string
local function magnitude(value) return value and ("%.3g"):format(value) or "inf" end

---@param out neutrino.Terminal
---@param arrays table[]
local function print_table(out, arrays)
  local rows = {}
  for index = 1, math.min(#arrays, LISTED) do
    local array, largest = arrays[index], arrays[index].largest_error
    local absolute, relative
    if not largest then
      absolute, relative = "0", "0"
    elseif not array.type:match "^b%d" then
      absolute, relative = magnitude(largest.absolute), magnitude(largest.relative)
    end
    rows[index] = {
      array.tensor and ("%s: %s[%s]"):format(array.tensor.name, array.tensor.dtype, array.tensor.shape) or array.name,
      array.type,
      units.fixed(array.compared),
      units.fixed(array.mismatches),
      absolute,
      relative,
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
  local function add(count, message)
    if count > 0 then table.insert(parts, message:format(words.counted(count, "element"))) end
  end
  local function add_only(count, side)
    if count > 0 then table.insert(parts, ("only %s wrote %s"):format(side, words.counted(count, "element"))) end
  end
  add_only(array.only_new_wrote, names.new)
  add_only(array.only_reference_wrote, names.reference)
  add(array.both_nan, "they have NaNs with different bits in %s, which --equal-nan would pass")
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
---@param result table
local function print_inputs(out, result)
  local parts = {}
  for index = 1, math.min(#result.differing_inputs, EXPLAINED) do
    local input = result.differing_inputs[index]
    if input.elements then
      local elements = words.counted(input.elements, "element")
      parts[index] = ("%s of %s, first at [%d]"):format(elements, name_of(input), input.first_index)
    else
      parts[index] = "the value of " .. input.name
    end
  end
  if #result.differing_inputs > EXPLAINED then
    table.insert(parts, ("and %d more"):format(#result.differing_inputs - EXPLAINED))
  end
  if #parts > 0 then text.finding(out, "warning", "the inputs already differed: " .. table.concat(parts, "; ")) end
  if result.signatures_differ then
    text.finding(
      out,
      "warning",
      "the kernels' parameters differ, so arrays were paired by position, and values not compared"
    )
  end
end

--- The arrays, the wrong ones first, and what is wrong with them.
---@param out neutrino.Terminal
---@param result table
---@param names { reference: string, new: string } What to call the two sides.
function comparison.print(out, result, names)
  local wrong, right = {}, {}
  for _, array in ipairs(result.arrays) do
    table.insert(array.mismatches > 0 and wrong or right, array)
  end
  local wrong_first = table.move(wrong, 1, #wrong, 1, {})
  table.move(right, 1, #right, #wrong + 1, wrong_first)
  if #wrong_first > 0 then print_table(out, wrong_first) end
  for index = 1, math.min(#wrong, EXPLAINED) do
    out:paragraph(explanation(wrong[index], names), { prefix = "  " })
  end
  for _, side in ipairs { "reference", "new" } do
    local bytes = result.unpaired_bytes[side]
    if bytes > 0 then
      out:paragraph(
        ("%s changed %s of memory that the other does not have"):format(names[side], words.counted(bytes, "byte")),
        { prefix = "  " }
      )
    end
  end
  print_inputs(out, result)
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
