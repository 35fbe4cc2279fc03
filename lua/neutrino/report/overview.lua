--- What a summary comes to: its table of kernels, and the gaps that the user must hear of.
local units = require "neutrino.terminal.units"

local overview = {}

---@param count integer
---@param noun string
---@param plural string?
---@return string
function overview.counted(count, noun, plural)
  return units.format(count) .. " " .. (count == 1 and noun or plural or noun .. "s")
end
local counted = overview.counted

---@param metrics table<string, number>[]
---@return string[]
function overview.names_in(metrics)
  local names, seen = {}, {}
  for _, values in ipairs(metrics) do
    for name in pairs(values) do
      names[#names + 1], seen[name] = not seen[name] and name or nil, true
    end
  end
  table.sort(names)
  return names
end

---@param summary table
---@param name string
---@param title string?
---@return string title, string? unit
local function heading(summary, name, title)
  local info = summary.metric_info[name] or {}
  return (title or name) .. (info.basis == "modelled" and " (modelled)" or ""), info.unit
end

function overview.kernel(summary, label)
  for _, kernel in ipairs(summary.kernels) do
    if kernel.label == label then return kernel end
  end
end

--- Columns, and rows as arrays of cells.
---@param summary table
---@return nt.Column[], any[][]
function overview.kernels(summary)
  local columns, rows = {}, {}
  ---@param cell fun(kernel: table): any
  local function add(cell, title, unit)
    local position, shown = #columns + 1, false
    for index, kernel in ipairs(summary.kernels) do
      rows[index] = rows[index] or {}
      rows[index][position] = cell(kernel)
      shown = shown or rows[index][position] ~= nil
    end
    columns[position] = shown and { key = position, title = title, unit = unit } or nil
  end
  local all_metrics = {}
  for index, kernel in ipairs(summary.kernels) do
    all_metrics[index] = kernel.metrics
  end
  local function shares_label(kernel) return kernel.label:match "#(%x%x%x%x%x%x)%x*$" == kernel.id:sub(1, 6) end
  add(function(kernel) return kernel.label end, "Kernel")
  add(function(kernel) return shares_label(kernel) and table.concat(kernel.block, "x") or nil end, "Block")
  add(function(kernel) return shares_label(kernel) and kernel.instructions or nil end, "Instructions")
  add(function(kernel) return shares_label(kernel) and kernel.range or nil end, "Range")
  add(function(kernel) return kernel.launches end, "Launches")
  add(function(kernel) return #summary.scripts > 0 and kernel.probed or nil end, "Probed")
  add(function(kernel) return (kernel.untimed or 0) > 0 and kernel.untimed or nil end, "Untimed")
  local function is_timed(kernel, total) return total > 0 or (kernel.untimed or 0) == 0 end
  add(
    function(kernel)
      return kernel.launches > kernel.probed and is_timed(kernel, kernel.time_ns) and kernel.time_ns or nil
    end,
    heading(summary, "time_ns", "Time")
  )
  add(
    function(kernel)
      return kernel.probed > 0 and is_timed(kernel, kernel.probed_time_ns) and kernel.probed_time_ns or nil
    end,
    heading(summary, "probed_time_ns", "Probed time")
  )
  for _, name in ipairs(overview.names_in(all_metrics)) do
    add(function(kernel) return kernel.metrics[name] end, heading(summary, name))
  end
  return columns, rows
end

--- The metrics of the whole run, as rows of a name and a value.
---@param summary table
---@return string[][]
function overview.metrics(summary)
  local rows = {}
  for index, name in ipairs(overview.names_in { summary.metrics }) do
    local title, unit = heading(summary, name)
    rows[index] = { title, units.format(summary.metrics[name], unit) }
  end
  return rows
end

--- Instructions that share an opcode and a reason are one line.
---@param gaps nt.Gap[]
---@return string[]
function overview.unreached(gaps)
  local lines, counts, firsts = {}, {}, {}
  for _, gap in ipairs(gaps) do
    local key = gap.opcode:match "^[^.]*" .. gap.reason
    if not counts[key] then firsts[#firsts + 1] = { key = key, gap = gap } end
    counts[key] = (counts[key] or 0) + 1
  end
  for index, first in ipairs(firsts) do
    local gap, others = first.gap, counts[first.key] - 1
    local place = gap.line and (" at %s:%d"):format(gap.file, gap.line)
      or gap.ptx_line and " at PTX line " .. gap.ptx_line
      or ""
    lines[index] = ("probes cannot see into %s%s%s: %s"):format(
      gap.opcode,
      place,
      others > 0 and (" and %d more"):format(others) or "",
      gap.reason
    )
  end
  return lines
end

overview.ROUNDING = "a probe may keep a multiply and an add from fusing, so results may differ in the last bit"

---@param kernel table
---@return string[]
local function kernel_warnings(kernel)
  local lines = overview.unreached(kernel.unreached)
  local missed = kernel.chosen - kernel.probed
  if missed > 0 then
    table.insert(
      lines,
      1,
      ("%s ran unprobed: %s"):format(counted(missed, "launch", "launches"), kernel.unprobed_reason)
    )
  end
  if kernel.dropped > 0 then
    lines[#lines + 1] = ("a full log dropped %s; raise --log-size"):format(counted(kernel.dropped, "record"))
  end
  if kernel.lost > 0 then
    lines[#lines + 1] = ("the results of %s were lost: %s"):format(
      counted(kernel.lost, "launch", "launches"),
      kernel.lost_reason
    )
  end
  if kernel.may_round_differently then lines[#lines + 1] = overview.ROUNDING end
  return lines
end

--- Kernels with the same warning share a line.
---@param summary table
---@return { level: "warning"|"error"|"failed", message: string }[]
function overview.findings(summary)
  local findings, kernels_of, texts = {}, {}, {}
  local function add(level, message) findings[#findings + 1] = { level = level, message = message } end
  for _, finding in ipairs(summary.findings or {}) do
    local place = finding.line and ("%s:%d: "):format(finding.file, finding.line) or ""
    add("finding", (finding.kernel and finding.kernel .. ": " or "") .. place .. finding.message)
  end
  for _, kernel in ipairs(summary.kernels) do
    for _, text in ipairs(kernel_warnings(kernel)) do
      texts[#texts + 1], kernels_of[text] = not kernels_of[text] and text or nil, kernels_of[text] or {}
      table.insert(kernels_of[text], kernel.label)
    end
  end
  for _, text in ipairs(texts) do
    local labels = kernels_of[text]
    local who = #labels <= 3 and table.concat(labels, ", ") or ("%s and %d more kernels"):format(labels[1], #labels - 1)
    add("warning", who .. ": " .. text)
  end
  if (summary.sample_blocks or 1) > 1 then
    add("warning", ("only one block in %d was probed, and counts are not scaled"):format(summary.sample_blocks))
  end
  if not summary.complete then
    add("warning", "a process died before it had saved its results, so this run may be incomplete")
  end
  for _, notice in ipairs(summary.notices) do
    add(notice.fails_run and "error" or "warning", notice.message)
  end
  for _, check in ipairs(summary.checks) do
    if not check.passed then add("failed", check.message) end
  end
  return findings
end

return overview
