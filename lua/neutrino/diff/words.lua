--- Changes as people read them, in every format.
local overview = require "neutrino.report.overview"
local units = require "neutrino.text.units"

local words = { MOST_LINES = 3 }

--- Two values, with more digits if they would otherwise look the same.
---@param change { base: number?, new: number? }
---@param unit string?
---@return string base, string new
function words.values(change, unit)
  local base = change.base and units.format(change.base, unit) or "-"
  local new = change.new and units.format(change.new, unit) or "-"
  if base ~= new or change.base == change.new then return base, new end
  local function precise(value)
    local digits = value % 1 == 0 and units.fixed(value) or ("%.12g"):format(value)
    return unit == "bytes" and digits .. " B" or unit == "ns" and digits .. " ns" or digits
  end
  return precise(change.base), precise(change.new)
end

---@param change { base: number?, change: number? }
---@param unit string?
---@return string amount, string share
function words.change(change, unit)
  if not change.change then return "-", "" end
  if change.change == 0 then return "0", "" end
  local sign = change.change > 0 and "+" or ""
  local share = change.base == 0 and "from 0" or sign .. units.format(change.change / math.abs(change.base), "ratio")
  return sign .. units.format(change.change, unit), share
end

---@param metric nt.MetricChange
---@return string
function words.name(metric)
  return metric.name .. (metric.basis == "modelled" and not metric.refusal and " (modelled)" or "")
end

---@param line nt.LineChange
---@return string
function words.place(line)
  local place = ("%s:%d"):format(line.file, line.line or line.base_line)
  if line.line == line.base_line then return place end
  if not line.line then return place .. " (removed)" end
  if not line.base_line then return place .. " (new)" end
  return ("%s (was %d)"):format(place, line.base_line)
end

--- The few lines that changed most in the same direction as their kernel.
---@param metric nt.MetricChange?
---@return nt.LineChange[]
function words.culprits(metric)
  local found = {}
  if not metric then return found end
  for index, line in ipairs(metric.lines) do
    local has_same_direction = (line.change > 0) == (metric.change > 0)
    if index > words.MOST_LINES or not has_same_direction then break end
    found[index] = line
  end
  return found
end

--- The lines behind a verdict, each with its change.
---@param verdict nt.Verdict
---@return { line: nt.LineChange, place: string, change: string }[]
function words.blame(verdict)
  local metric, found = verdict.related or verdict.metric, {}
  for index, line in ipairs(words.culprits(metric)) do
    ---@cast metric -?
    local change = (verdict.related and metric.name .. " " or "") .. words.change(line, metric.unit)
    found[index] = { line = line, place = words.place(line), change = change }
  end
  return found
end

---@param verdict nt.Verdict
---@return string
function words.verdict(verdict) return (verdict.kernel and verdict.kernel .. ": " or "") .. verdict.message end

--- The run that has a script's metric, if the other has it nowhere.
---@param comparison nt.Comparison
---@param metric nt.MetricChange
---@return "the baseline"|"the new run"|nil
function words.only_in(comparison, metric)
  local before, after = comparison.base.metric_info[metric.name], comparison.new.metric_info[metric.name]
  if metric.own then return nil end
  if before and not after and not metric.new then return "the baseline" end
  if after and not before and not metric.base then return "the new run" end
end

---@class nt.ChangeGroup
---@field kernel nt.KernelChange? Nil for the metrics of the whole run.
---@field metrics nt.MetricChange[]
---@field failed table<nt.MetricChange, boolean> True or false for each that has a limit.

--- What is worth a table: metrics that changed or have a limit, by kernel. Kernels that failed come first, and those in
--- which nothing changed are left out.
---@param comparison nt.Comparison
---@param all boolean? Leaves nothing out.
---@return nt.ChangeGroup[] groups, integer unchanged_kernels
function words.groups(comparison, all)
  local failed, failing, others, unchanged = {}, {}, {}, 0
  for _, verdict in ipairs(comparison.verdicts) do
    if verdict.metric then failed[verdict.metric] = failed[verdict.metric] or not verdict.passed end
  end
  local function add(kernel, metrics)
    local shown, changed, fails = {}, false, false
    for _, metric in ipairs(metrics) do
      -- A note names those that only one run has at all.
      local is_lone = failed[metric] == nil and words.only_in(comparison, metric)
      local differs = metric.change ~= 0 and not metric.refusal and not is_lone
      if all or differs or failed[metric] ~= nil then shown[#shown + 1] = metric end
      changed = changed or differs
      fails = fails or failed[metric]
    end
    if #shown > 0 and (all or changed or fails) then
      table.insert(fails and failing or others, { kernel = kernel, metrics = shown, failed = failed })
    elseif kernel and kernel.status == "paired" then
      unchanged = unchanged + 1
    end
  end
  for _, kernel in ipairs(comparison.kernels) do
    add(kernel, kernel.metrics)
  end
  add(nil, comparison.metrics)
  return table.move(others, 1, #others, #failing + 1, failing), unchanged
end

---@param comparison nt.Comparison
---@param status "new"|"vanished"
---@return string[] labels
function words.unpaired(comparison, status)
  local labels = {}
  for _, kernel in ipairs(comparison.kernels) do
    if kernel.status == status then labels[#labels + 1] = kernel.label end
  end
  return labels
end

--- Nil if there were no limits.
---@param comparison nt.Comparison
---@return string?
function words.outcome(comparison)
  local failures = 0
  for _, verdict in ipairs(comparison.verdicts) do
    failures = failures + (verdict.passed and 0 or 1)
  end
  local total = #comparison.verdicts
  if total == 0 then return nil end
  local checks = ("%s check%s"):format(units.format(total), total == 1 and "" or "s")
  return failures == 0 and checks .. " passed" or ("%s of %s failed"):format(units.format(failures), checks)
end

--- The sentence about the kernels that are left out of `groups`, which are those that are shown.
---@param count integer
---@param groups { kernel: nt.KernelChange? }[]
---@return string
function words.unchanged(count, groups)
  local follows_a_kernel = #groups > 0 and groups[1].kernel ~= nil
  return ("No change in %s."):format(overview.counted(count, follows_a_kernel and "other kernel" or "kernel"))
end

return words
