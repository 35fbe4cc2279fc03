--- Turns the replayer's results into times, checks and warnings. This is what --json prints.
local comparison = require "neutrino.capture.comparison"
local core = require "neutrino.sys.core"
local json = require "neutrino.sys.json"
local words = require "neutrino.capture.words"

local FORMAT = 1
local KEYS = "format passed checks warnings speedup time_basis device relocated original variant"
local PROGRAM_KEYS = "name symbol code grid block shared time_ns failure comparison poisoned deterministic"

---@param times number[]
---@return table
local function summarise(times)
  local sorted = table.move(times, 1, #times, 1, {})
  table.sort(sorted)
  local median = (sorted[math.floor((#sorted + 1) / 2)] + sorted[math.floor(#sorted / 2) + 1]) / 2
  return json.object({ median = median, min = sorted[1], max = sorted[#sorted], runs = times }, "median min max runs")
end

--- The poisoned trials began with other bytes in the outputs. They count if the original's outputs stayed the same.
---@param results table
local function take_poisoned(results)
  local trials = results.poisoned
  if not trials or trials.original.failure then return end
  for _, trial in pairs(trials) do
    if trial.comparison then comparison.judge(trial.comparison) end
  end
  if not trials.original.comparison.passed then return end
  for name, trial in pairs(trials) do
    results[name].poisoned = trial
  end
end

--- `against` names what its outputs were compared with.
---@param document table
---@param program table
---@param against string
local function judge(document, program, against)
  local function check(passed, message, ...)
    table.insert(document.checks, json.object({ passed = passed, message = message:format(...) }, "passed message"))
    document.passed = document.passed and passed
  end
  json.object(program, PROGRAM_KEYS)
  if program.failure then return check(false, "%s %s", program.name, program.failure) end
  program.time_ns = summarise(program.times_ns)
  program.times_ns = nil
  program.deterministic = program.repeats_differing == 0
  local compared, poisoned = comparison.judge(program.comparison), program.poisoned
  if compared.verdict == "nothing compared" and poisoned and poisoned.comparison then
    -- Its results were in place already, so only the poisoned trial shows them.
    compared = poisoned.comparison
    program.comparison = compared
    poisoned = nil
  end
  for _, warning in ipairs(comparison.warnings(compared)) do
    table.insert(document.warnings, program.name .. ": " .. warning)
  end
  if program == document.original and document.capture.fault then
    check(false, "nothing was compared, as the captured launch ended with %s", document.capture.fault)
  else
    check(compared.passed, "%s against %s: %s", program.name, against, comparison.outcome(compared))
  end
  if compared.passed and poisoned and (poisoned.failure or not poisoned.comparison.passed) then
    local message = "%s is right only with what its outputs held before; with other bytes there: %s; see --no-poison"
    check(false, message, program.name, poisoned.failure or comparison.outcome(poisoned.comparison))
  end
  if program.repeat_comparison then
    compared = comparison.judge(program.repeat_comparison)
    local message = "%s is not deterministic: %d of %s differed from its first run; %s"
    local repeats = words.counted(#program.time_ns.runs, "repeat")
    check(compared.passed, message, program.name, program.repeats_differing, repeats, comparison.outcome(compared))
  end
  if program ~= document.original and program.stray_bytes > document.original.stray_bytes then
    check(false, "%s wrote %s outside every allocation", program.name, words.counted(program.stray_bytes, "byte"))
  end
end

---@param document table
local function add_warnings(document)
  local capture, original = document.capture, document.original
  local function warn(message, ...) table.insert(document.warnings, message:format(...)) end
  for _, warning in ipairs(capture.warnings) do
    warn("%s", warning)
  end
  if (original.stray_bytes or 0) > 0 then
    warn("the original wrote %s outside every captured allocation", words.counted(original.stray_bytes, "byte"))
  end
  if
    document.time_basis == "measured" and capture.memory.managed_allocations + capture.memory.pinned_allocations > 0
  then
    warn "managed and pinned memory is replayed as device memory, so the kernel may be faster here than in its program"
  end
  if original.comparison and original.comparison.verdict == "nothing compared" and not capture.fault then
    warn "an earlier launch may have left the same results in place; capture another --launch, such as the first"
  end
  if not document.passed and capture.memory.untouched_allocations > 0 then
    local untouched = words.counted(capture.memory.untouched_allocations, "allocation")
    warn("the capture has zeros in place of %s that the original did not touch", untouched)
  end
  local original_is_wrong = original.failure or original.comparison.verdict == "mismatch"
  if capture.fault or not original_is_wrong then return end
  if words.device(capture.device) ~= words.device(document.device) and not original.failure then
    warn("the capture was made on %s, which may round otherwise; see --rtol and --ulps", capture.device.name)
  end
  if document.relocated > 0 then
    warn "the memory was relocated, which misses a pointer that is unaligned, encoded, or outside its allocation"
  end
end

---@param results table The replayer's.
---@param device nt.DeviceChoice
---@param variant_name string?
---@return table
return function(results, device, variant_name)
  local original, variant = results.original, results.variant
  local document = {
    format = FORMAT,
    passed = true,
    checks = {},
    warnings = {},
    time_basis = device.kind == "gpu" and "measured" or "modelled",
    device = { kind = device.kind, name = device.name, arch = "sm_" .. results.sm },
    relocated = results.relocated,
    original = original,
    variant = variant,
    capture = results.capture,
  }
  original.name = "the original"
  take_poisoned(results)
  judge(document, original, "the capture")
  if variant then
    variant.name = variant_name
    judge(document, variant, "the original")
    if variant.time_ns and variant.time_ns.median > 0 then
      document.speedup = original.time_ns.median / variant.time_ns.median
    end
  end
  for _, symbol in ipairs(results.own_variables) do
    local message = "%s initialises %s with other values than the original, and ran with its own"
    table.insert(document.warnings, message:format(variant_name, core.demangle(symbol)))
  end
  add_warnings(document)
  return json.object(document, KEYS)
end
