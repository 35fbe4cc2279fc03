--- A comparison as plain data, for `json.encode`. docs/internals/formats.md lists the keys.
local json = require "neutrino.sys.json"

local FORMAT = 1

--- Those keys of `from`, with null for any that it lacks.
---@param from table?
---@param keys string
---@return any
local function pick(from, keys)
  if not from then return json.null end
  local picked = {}
  for key in keys:gmatch "%S+" do
    picked[key] = from[key]
    if from[key] == nil then picked[key] = json.null end
  end
  return json.object(picked, keys)
end

---@param metrics nt.MetricChange[]
---@return table[]
local function describe_metrics(metrics)
  local described = {}
  for index, metric in ipairs(metrics) do
    local entry = pick(metric, "name unit basis per_launch base new change percent refusal lines")
    entry.percent = metric.change and metric.base ~= 0 and 100 * metric.change / math.abs(metric.base) or json.null
    described[index] = entry
    entry.lines = {}
    for position, line in ipairs(metric.lines) do
      entry.lines[position] = pick(line, "file line base_line text base new change")
    end
  end
  return described
end

---@param comparison nt.Comparison
---@return table
return function(comparison)
  local kernels, checks = {}, {}
  for index, kernel in ipairs(comparison.kernels) do
    local entry, keys = pick(kernel, "label status base new metrics"), "id name label launches probed"
    entry.base = pick(kernel.base, keys)
    entry.new = pick(kernel.new, keys)
    entry.metrics = describe_metrics(kernel.metrics)
    kernels[index] = entry
  end
  for index, verdict in ipairs(comparison.verdicts) do
    local entry = pick(verdict, "passed kind kernel metric limit message")
    entry.metric = verdict.metric and verdict.metric.name or json.null
    checks[index] = entry
    entry.limit = verdict.limit and verdict.limit.text or json.null
  end
  return json.object({
    format = FORMAT,
    passed = comparison.passed,
    checks = checks,
    warnings = comparison.notes,
    kernels = kernels,
    metrics = describe_metrics(comparison.metrics),
  }, "format passed checks warnings kernels metrics")
end
