--- A check that could not look does not pass. This adds the checks that say so, for --strict and for every script.
local coverage = {}

local MOST_NAMED = 10

---@param labels string[]
---@return string
local function named(labels)
  local more = #labels > MOST_NAMED and (" and %d more"):format(#labels - MOST_NAMED) or ""
  return table.concat(labels, ", ", 1, math.min(#labels, MOST_NAMED)) .. more
end

--- What may hide a failure from the scripts' checks. A kernel with no PTX is only named, as its user may have no cure.
---@param run nt.Run
local function check_what_was_seen(run)
  local seen, lost, unprobed, without_ptx = 0, {}, {}, {}
  for _, kernel in ipairs(run.rows) do
    seen = seen + kernel.probed - kernel.lost
    if kernel.lost > 0 then table.insert(lost, kernel.label) end
    if kernel.chosen > kernel.probed then
      table.insert(kernel.code.has_ptx and unprobed or without_ptx, kernel.label)
    end
  end
  local gaps = {}
  if #lost > 0 then table.insert(gaps, "results were lost for " .. named(lost)) end
  if #unprobed > 0 then table.insert(gaps, "launches ran unprobed for " .. named(unprobed)) end
  if run.chosen_refusals > 0 then table.insert(gaps, "the driver refused a launch") end
  if #lost == 0 and not run.complete then table.insert(gaps, "a process did not save all its results") end
  if #run.notices > 0 then table.insert(gaps, "the run has a gap, which a warning or an error names") end

  if #without_ptx > 0 then run:warn("not checked, for want of PTX: " .. named(without_ptx)) end
  if #gaps > 0 then
    run:check(false, "not every chosen launch could be checked: " .. table.concat(gaps, "; "))
  elseif seen == 0 then
    run:check(false, "nothing was checked, as no launch was probed")
  end
end

--- After the `report` callbacks.
---@param run nt.Run
---@param strict boolean?
function coverage.check(run, strict)
  local has_probes = run.setup.has_probes
  if has_probes and #run.checks > 0 then check_what_was_seen(run) end
  local chosen, missing = 0, 0
  for _, kernel in ipairs(run.rows) do
    chosen, missing = chosen + kernel.chosen, missing + kernel.chosen - kernel.probed + kernel.dropped + kernel.lost
  end
  local could_not_run = false
  for _, refusal in ipairs(run.refused) do
    missing = missing + refusal.launches
    could_not_run = could_not_run or refusal.error == "CUDA_ERROR_NO_BINARY_FOR_GPU"
  end
  -- A GPU would have run it, and a program may not check.
  if could_not_run and run.device.kind == "cpu" then
    run:check(false, "the CPU device could not run a kernel that has no PTX, so the program's results may be wrong")
  end
  local is_whole = missing == 0 and run.complete and #run.notices == 0
  if strict and has_probes then
    run:check(chosen > 0, "--strict: at least one launch must be chosen for probing")
    run:check(is_whole, "--strict: every chosen launch must be probed, with nothing dropped or lost")
  elseif strict then
    run:check(#run.rows > 0, "--strict: the program must launch at least one kernel")
    run:check(is_whole, "--strict: every launch must be recorded, and none refused")
  elseif chosen == 0 and #run.rows > 0 and has_probes then
    run:notice("no launch was chosen for probing; see -k, --exclude, --launch and --range", false)
  end
end

return coverage
