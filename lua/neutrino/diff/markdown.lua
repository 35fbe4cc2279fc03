--- A comparison as a comment on a pull request.
local escape = require "neutrino.text.escape"
local gate = require "neutrino.diff.gate"
local words = require "neutrino.diff.words"

--- GitHub refuses a comment of over 65,536 characters.
local MOST_BYTES = 60000

---@param verdict nt.Verdict
---@return string
local function failure(verdict)
  local lines = {
    ("- %s%s"):format(verdict.kernel and escape.code(verdict.kernel) .. ": " or "", escape.paragraph(verdict.message)),
  }
  for _, blamed in ipairs(words.blame(verdict)) do
    local source = blamed.line.text and ": " .. escape.code(blamed.line.text) or ""
    lines[#lines + 1] = ("  - %s at %s%s"):format(escape.paragraph(blamed.change), escape.code(blamed.place), source)
  end
  return table.concat(lines, "\n") .. "\n"
end

---@param group nt.ChangeGroup
---@return string
local function changes(group)
  local lines = {
    "\n#### " .. (group.kernel and escape.code(group.kernel.label) or "The whole run"),
    "",
    "| Metric | Base | New | Change | Limit | Lines |",
    "|---|--:|--:|--:|---|---|",
  }
  for _, metric in ipairs(group.metrics) do
    local base, new = words.values(metric, metric.unit)
    local amount, share = words.change(metric, metric.unit)
    local cells = { words.name(metric), base, new, amount .. (share ~= "" and (" (%s)"):format(share) or "") }
    for index, cell in ipairs(cells) do
      cells[index] = escape.markdown(cell)
    end
    local failed, places = group.failed[metric], {}
    for index, line in ipairs(words.culprits(metric)) do
      places[index] = escape.code(words.place(line), true)
    end
    cells[5] = ""
    if failed ~= nil then cells[5] = failed and "**failed**" or "ok" end
    cells[6] = table.concat(places, ", ")
    lines[#lines + 1] = "| " .. table.concat(cells, " | ") .. " |"
  end
  return table.concat(lines, "\n") .. "\n"
end

---@param comparison nt.Comparison
---@param all boolean? Also the metrics that did not change.
---@return string
return function(comparison, all)
  local parts, bytes, cut = {}, 0, false
  local function add(part)
    cut = cut or bytes + #part > MOST_BYTES
    if not cut then
      parts[#parts + 1] = part
      bytes = bytes + #part
    end
  end
  local groups, unchanged = words.groups(comparison, all)
  add(("### Neutrino: %s\n\n"):format(words.outcome(comparison) or "changes from the baseline"))
  for _, verdict in ipairs(gate.failures(comparison)) do
    add(failure(verdict))
  end
  for _, note in ipairs(comparison.notes) do
    add(("- Warning: %s\n"):format(escape.markdown(note)))
  end
  for _, status in ipairs { "new", "vanished" } do
    for _, label in ipairs(words.unpaired(comparison, status)) do
      add(("- %s kernel: %s\n"):format(status == "new" and "New" or "Vanished", escape.code(label)))
    end
  end
  for _, group in ipairs(groups) do
    add(changes(group))
  end
  parts[#parts + 1] = ("\n%s%sSums and times are per launch.\n"):format(
    cut and "The rest is left out for length; `neutrino diff` prints it all. " or "",
    unchanged > 0 and words.unchanged(unchanged, groups) .. " " or ""
  )
  return (table.concat(parts):gsub("\n\n\n", "\n\n"))
end
