--- Decides which launches a replay makes, and what each is compared with. It runs in the replayer.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local results = require "neutrino.capture.results"

local C = core.C

local trials = {}

local ORIGINAL_NAME = "the captured kernel"

--- Without --max-wait, a variant is taken to be stuck after this many times the original's wait, or this many seconds.
local WAIT_FACTOR, LEAST_WAIT = 100, 10

---@class nt.Trials
---@field host any A `struct replayer`.
---@field elements nt.Elements
---@field capture any A `struct capture_view`.
---@field view any A `struct replay_view`.
---@field repeats integer
---@field max_wait number In seconds.
---@field longest_wait number Of the trials so far.

---@param text string? Such as "4,2,1".
---@return integer[]
local function sizes_of(text)
  local sizes = {}
  for size in (text or "0"):gmatch "%d+" do
    table.insert(sizes, tonumber(size))
  end
  return { sizes[1], sizes[2] or 0, sizes[3] or 0 }
end

--- It borrows the strings of `settings`.
---@param settings nt.ReplayerSettings
---@return any options A `struct replay_options`.
local function options_from(settings)
  local options = ffi.new("struct replay_options", {
    driver = settings.driver or "libcuda.so.1",
    variant_file = settings.variant,
    entry = settings.entry,
    grid = sizes_of(settings.grid),
    block = sizes_of(settings.block),
    shared = tonumber(settings.shared or -1),
    relocates = settings.relocate ~= nil,
    runs_ptx = settings.runs_ptx ~= nil,
  }) --[[@as any]]
  options.names[C.ORIGINAL], options.names[C.VARIANT] = ORIGINAL_NAME, settings.variant_name
  return options
end

--- The rest of a sentence about the kernel, or nil if it ended well.
---@param trial any A `struct trial` that has run.
---@return string?
local function failure_of(trial)
  if trial.timed_out then return ("did not end within %.3g s; see --max-wait"):format(trial.max_wait) end
  if trial.fault ~= nil then return "faulted with " .. ffi.string(trial.fault) end
end

---@param replay nt.Trials
---@param plan table The fields of a `struct trial` that its caller sets.
---@return any trial, string? failure
local function run_trial(replay, plan)
  local trial = ffi.new("struct trial", plan) --[[@as any]]
  trial.max_wait = replay.max_wait
  core.must(replay.host.replay_trial, trial)
  replay.longest_wait = math.max(replay.longest_wait, trial.waited)
  return trial, failure_of(trial)
end

---@param replay nt.Trials
---@param role integer
---@return any[]
local function traces_for(replay, role)
  return { replay.view.programs[C.ORIGINAL].trace, replay.view.programs[role].trace }
end

---@param replay nt.Trials
---@param role integer
---@param reference any
---@param outcome any
---@return table
local function compare(replay, role, reference, outcome)
  return results.compare(replay.elements, replay.capture, { reference, outcome }, traces_for(replay, role))
end

--- The timed trials. The last reads all the memory back, and the others only what was seen to change.
--- `repeat_comparison` is of the first trial beyond the tolerance, or else of the first that differs at all.
---@param replay nt.Trials
---@param role integer
---@param first any The outcome of the trial that warmed up.
---@return table? timed, string? failure
local function run_timed(replay, role, first)
  local timed, has_mismatch = { times_ns = {}, repeats_differing = 0 }, false
  for number = 1, replay.repeats do
    local trial, failure = run_trial(replay, { role = role, reads_all = number == replay.repeats })
    if failure then return nil, failure end
    timed.times_ns[number] = trial.time_ns
    if not replay.host.replay_outcomes_equal(first, trial.outcome) then
      timed.repeats_differing = timed.repeats_differing + 1
      if not has_mismatch then
        local comparison = compare(replay, role, first, trial.outcome)
        has_mismatch = results.has_mismatch(comparison)
        if has_mismatch or not timed.repeat_comparison then timed.repeat_comparison = comparison end
      end
    end
    replay.host.replay_free_outcome(trial.outcome)
  end
  local stray_bytes = ffi.new "uint64_t[1]"
  core.must(replay.host.replay_count_stray_bytes, stray_bytes)
  timed.stray_bytes = tonumber(stray_bytes[0])
  return timed
end

--- Runs the original or the variant once to warm up, and then times it.
---@param replay nt.Trials
---@param role integer
---@param reference any The outcome that it should give.
---@return table result, any outcome The caller frees the outcome.
local function run_program(replay, role, reference)
  local result = results.program(replay.view.programs[role])
  local first, timed
  first, result.failure = run_trial(replay, { role = role, restores_all = true, reads_all = true })
  if not result.failure then
    timed, result.failure = run_timed(replay, role, first.outcome)
  end
  if timed then
    for key, value in pairs(timed) do
      result[key] = value
    end
    result.comparison = compare(replay, role, reference, first.outcome)
  end
  return result, first.outcome
end

---@param replay nt.Trials
---@param role integer
---@param reference any
---@return table result, any outcome The caller frees the outcome.
local function run_poisoned(replay, role, reference)
  local trial, failure = run_trial(replay, { role = role, restores_all = true, reads_all = true, is_poisoned = true })
  if failure then return { failure = failure }, nil end
  return { comparison = compare(replay, role, reference, trial.outcome) }, trial.outcome
end

--- A store of the value that was there changes nothing, and nor does skipping it. So each program runs once more, with
--- other bytes in the arrays that the original only writes. The variant's turn comes only if the original still gives
--- the same outputs, since it may read those bytes through another pointer.
---@param replay nt.Trials
---@param plain any The original's outcome without poison.
---@param has_variant boolean
---@return table
local function run_both_poisoned(replay, plain, has_variant)
  local original, reference = run_poisoned(replay, C.ORIGINAL, plain)
  local variant, outcome
  if has_variant and not original.failure and not results.has_mismatch(original.comparison) then
    variant, outcome = run_poisoned(replay, C.VARIANT, reference)
  end
  replay.host.replay_free_outcome(outcome)
  replay.host.replay_free_outcome(reference)
  return { original = original, variant = variant }
end

--- The original alone is poisoned only if its launch changed nothing, which leaves nothing else to compare.
---@param replay nt.Trials
---@param variant table? Its result.
---@return boolean
local function wants_poison(replay, variant)
  if not replay.view.can_poison or replay.capture.launch.fault ~= 0 then return false end
  if variant then return not variant.failure end
  return not replay.capture.changed_memory
end

--- Runs the original, and any variant. A variant is compared with the original on this device, which may round
--- otherwise than the captured one did.
---@param host any
---@param elements nt.Elements
---@param capture any
---@param settings nt.ReplayerSettings
---@return table
function trials.run_all(host, elements, capture, settings)
  local has_variant = settings.variant_name ~= nil
  local view = ffi.new "struct replay_view" --[[@as any]]
  core.must(host.replay_start, capture.capture, options_from(settings), settings.scratch, view)
  local max_wait = tonumber(settings.max_wait or 0)
  ---@type nt.Trials
  local replay = {
    host = host,
    elements = elements,
    capture = capture,
    view = view,
    repeats = tonumber(settings.repeats or 1) --[[@as integer]],
    max_wait = max_wait > 0 and max_wait or math.huge,
    longest_wait = 0,
  }
  results.check_type_names(elements, capture, traces_for(replay, has_variant and C.VARIANT or C.ORIGINAL))
  local all = { sm = view.sm, relocated = view.relocated, own_variables = {} }
  for index = 1, tonumber(view.own_variable_count) do
    all.own_variables[index] = results.string(capture, view.own_variables[index - 1])
  end

  local original_outcome, variant_outcome
  all.original, original_outcome = run_program(replay, C.ORIGINAL, capture.outcome)
  if not all.original.failure then
    if max_wait == 0 then replay.max_wait = math.max(LEAST_WAIT, WAIT_FACTOR * replay.longest_wait) end
    if has_variant then
      all.variant, variant_outcome = run_program(replay, C.VARIANT, original_outcome)
    end
    if not settings.no_poison and wants_poison(replay, all.variant) then
      all.poisoned = run_both_poisoned(replay, original_outcome, has_variant)
    end
  end
  host.replay_free_outcome(variant_outcome)
  host.replay_free_outcome(original_outcome)
  return all
end

--- One launch for scripts to probe, of the variant if there is one. Raises if it faults.
---@param host any
---@param capture any
---@param settings nt.ReplayerSettings
function trials.run_once(host, capture, settings)
  local trial =
    ffi.new("struct trial", { role = settings.variant_name and C.VARIANT or C.ORIGINAL, max_wait = math.huge })
  core.must(host.replay_once, capture.capture, options_from(settings), settings.scratch, trial)
  local failure = failure_of(trial)
  if failure then error((settings.variant_name or ORIGINAL_NAME) .. " " .. failure, 0) end
end

return trials
