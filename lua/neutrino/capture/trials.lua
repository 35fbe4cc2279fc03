--- Decides which launches a replay makes, and what each is compared with. It runs in the replayer.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local results = require "neutrino.capture.results"

local C = core.C

local trials = {}

local ORIGINAL_NAME = "the captured kernel"

--- Without --max-wait, a variant is taken to be stuck after this many times the original's wait, or this many seconds.
local WAIT_FACTOR, LEAST_WAIT = 100, 10
--- Likewise the original, by the time that it took when it was captured.
local ORIGINAL_WAIT = { factor = 5, least = 15, most = 300 }
local MOST_POISONED_ALONE = 32

---@class nt.Trials
---@field host any A `struct replayer`.
---@field elements nt.Elements
---@field capture any A `struct capture_view`.
---@field view any A `struct replay_view`.
---@field repeats integer
---@field max_wait number In seconds.
---@field longest_wait number Of the trials so far.
---@field poison any? Kept here while a trial points to it.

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
  if trial.timed_out then
    local message =
      "did not end within %.3g s, and was stopped; it may wait for its program, or need a longer --max-wait"
    return message:format(trial.max_wait)
  end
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
---@param arrays nt.CapturedArray[]
---@return table result, any outcome The caller frees the outcome.
local function run_poisoned(replay, role, reference, arrays)
  replay.poison = ffi.new("struct poisoned[?]", #arrays)
  for index, array in ipairs(arrays) do
    replay.poison[index - 1] = array.extent
  end
  local plan = { role = role, restores_all = true, reads_all = true, poison = replay.poison, poison_count = #arrays }
  local trial, failure = run_trial(replay, plan)
  if failure then return { failure = failure }, nil end
  return { comparison = compare(replay, role, reference, trial.outcome) }, trial.outcome
end

--- Runs each program with other bytes in those arrays. The variant's turn comes only if the original still gives the
--- same outputs, which shows that it does not depend on those bytes.
---@param replay nt.Trials
---@param plain any The original's outcome without poison.
---@param has_variant boolean
---@param arrays nt.CapturedArray[]
---@return { original: table, variant: table? }
local function run_both_poisoned(replay, plain, has_variant, arrays)
  local original, reference = run_poisoned(replay, C.ORIGINAL, plain, arrays)
  local variant, outcome
  if has_variant and not original.failure and not results.has_mismatch(original.comparison) then
    variant, outcome = run_poisoned(replay, C.VARIANT, reference, arrays)
  end
  replay.host.replay_free_outcome(outcome)
  replay.host.replay_free_outcome(reference)
  return { original = original, variant = variant }
end

--- The arrays that the PTX shows to be only written, and the other outputs. Those leave out integers that it shows to
--- be read, as poison in an index or a lock would make the kernel fault or hang.
---@param arrays nt.CapturedArray[]
---@param changed table[] The arrays of a comparison.
---@return nt.CapturedArray[] certain, nt.CapturedArray[] doubtful
local function outputs_among(arrays, changed)
  local certain, doubtful, is_changed = {}, {}, {}
  for _, array in ipairs(changed) do
    is_changed[array.name] = true
  end
  for _, array in ipairs(arrays) do
    local is_changed_blindly = is_changed[array.name] and array.use == C.USE_UNKNOWN
    if array.use == C.USE_ONLY_WRITTEN then
      table.insert(certain, array)
    elseif is_changed_blindly or array.is_float and (is_changed[array.name] or array.is_stored) then
      table.insert(doubtful, array)
    end
  end
  return certain, doubtful
end

--- A store of the value that was there changes nothing, and nor does skipping it. So the outputs are poisoned: a group
--- at once, or one by one if the original depends on some of the group.
---@param replay nt.Trials
---@param plain any The original's outcome without poison.
---@param groups nt.CapturedArray[][]
---@return table? telling The round that the variant failed, or else the first that it ran in.
local function find_skipped_stores(replay, plain, groups)
  local telling
  for _, group in ipairs(groups) do
    local rounds = { #group > 0 and group or nil }
    for number, arrays in ipairs(rounds) do
      local round = run_both_poisoned(replay, plain, true, arrays)
      if round.original.failure then return telling end
      if round.variant and (round.variant.failure or results.has_mismatch(round.variant.comparison)) then
        return round
      end
      telling = telling or round.variant and round
      if number == 1 and not round.variant and #group > 1 then
        for index = 1, math.min(#group, MOST_POISONED_ALONE) do
          table.insert(rounds, { group[index] })
        end
      end
    end
  end
  return telling
end

--- The original alone is poisoned only if its launch changed nothing, which leaves nothing else to compare.
---@param replay nt.Trials
---@param plain any The original's outcome without poison.
---@param variant table? Its result.
---@param arrays nt.CapturedArray[]
---@return table?
local function try_poison(replay, plain, variant, arrays)
  if replay.capture.launch.fault ~= 0 or variant and variant.failure then return nil end
  local certain, doubtful = outputs_among(arrays, variant and variant.comparison.arrays or {})
  if variant then return find_skipped_stores(replay, plain, { certain, doubtful }) end
  if #certain > 0 and not replay.capture.changed_memory then return run_both_poisoned(replay, plain, false, certain) end
end

--- In seconds. The captured time is only a claim, so the wait that it buys is bounded.
---@param capture any
---@return number
local function original_wait(capture)
  return math.min(math.max(ORIGINAL_WAIT.least, ORIGINAL_WAIT.factor * results.duration(capture)), ORIGINAL_WAIT.most)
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
    max_wait = max_wait > 0 and max_wait or original_wait(capture),
    longest_wait = 0,
  }
  local arrays = results.arrays(elements, capture, traces_for(replay, has_variant and C.VARIANT or C.ORIGINAL))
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
    if not settings.no_poison then all.poisoned = try_poison(replay, original_outcome, all.variant, arrays) end
  end
  all.longest_wait = replay.longest_wait
  host.replay_free_outcome(variant_outcome)
  host.replay_free_outcome(original_outcome)
  return all
end

--- One launch for scripts to probe, of the variant if there is one. Raises if it faults.
---@param host any
---@param capture any
---@param settings nt.ReplayerSettings
function trials.run_once(host, capture, settings)
  local role = settings.variant_name and C.VARIANT or C.ORIGINAL
  local trial = ffi.new("struct trial", { role = role, max_wait = tonumber(settings.max_wait) }) --[[@as any]]
  core.must(host.replay_once, capture.capture, options_from(settings), settings.scratch, trial)
  host.exits_at_once = trial.timed_out
  local failure = failure_of(trial)
  if failure then error((settings.variant_name or ORIGINAL_NAME) .. " " .. failure, 0) end
end

--- Sets the item of `touched` for each region that the original touches. Raises if it cannot tell.
---@param host any
---@param capture any
---@param settings nt.ReplayerSettings
---@param touched any A `bool[]`.
function trials.find_touched(host, capture, settings, touched)
  if capture.launch.fault ~= 0 then error("it faulted", 0) end
  if capture.tables[C.TABLE_PTX].length == 0 then error("it has no PTX", 0) end
  local max_wait = math.max(original_wait(capture), WAIT_FACTOR * results.duration(capture))
  local trial = ffi.new("struct trial", { max_wait = math.min(max_wait, ORIGINAL_WAIT.most) })
  core.must(host.replay_find_touched, capture.capture, options_from(settings), settings.scratch, trial, touched)
  local failure = failure_of(trial)
  if failure then error("its replay " .. failure:match "^[^,]*", 0) end
end

return trials
