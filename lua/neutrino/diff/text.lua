--- A comparison in the terminal.
local gate = require "neutrino.diff.gate"
local terminal_text = require "neutrino.text"
local words = require "neutrino.diff.words"

local text = {}

---@param out neutrino.Terminal
---@param group nt.ChangeGroup
local function print_metrics(out, group)
  local rows, limited = {}, false
  for index, metric in ipairs(group.metrics) do
    local row, failed = { words.name(metric), failed = group.failed[metric] }, group.failed[metric]
    row[2], row[3] = words.values(metric, metric.unit)
    row[4], row[5] = words.change(metric, metric.unit)
    row[6] = failed and "FAILED" or failed == false and "ok" or ""
    rows[index] = row
    limited = limited or failed ~= nil
  end
  local function style(row) return row.failed and "bold red" or nil end
  out:table({
    { title = "Metric", style = style, wrap = true },
    { title = "Base", align = "right" },
    { title = "New", align = "right" },
    { title = "Change", align = "right", style = style },
    { title = "", align = "right", style = style, optional = true },
    limited and { title = "Limit", style = function(row) return style(row) or "green" end } or nil,
  }, rows, { indent = 2 })
end

--- Each line once, with what changed on it.
---@param out neutrino.Terminal
---@param group nt.ChangeGroup
local function print_lines(out, group)
  local places, changes = {}, {}
  for _, metric in ipairs(group.metrics) do
    for _, line in ipairs(words.culprits(metric)) do
      local place = words.place(line)
      if not changes[place] then
        places[#places + 1] = place
        changes[place] = { text = line.text }
      end
      table.insert(changes[place], metric.name .. " " .. words.change(line, metric.unit))
    end
  end
  for _, place in ipairs(places) do
    local room = (out.columns or math.huge) - terminal_text.width(terminal_text.clean(place)) - 4
    local source = terminal_text.truncate(terminal_text.clean(changes[place].text or ""), room)
    out:line("  ", out:style(place, "cyan"), source ~= "" and "  " .. source or "")
    out:paragraph(table.concat(changes[place], ", "), { prefix = "    " })
  end
end

--- Each failure, with the lines responsible.
---@param out neutrino.Terminal
---@param comparison nt.Comparison
function text.failures(out, comparison)
  for _, verdict in ipairs(gate.failures(comparison)) do
    out:paragraph(words.verdict(verdict), { prefix = "failed: ", style = "bold red" })
    for _, blamed in ipairs(words.blame(verdict)) do
      out:line("        at ", out:style(blamed.place .. ": " .. blamed.change))
    end
  end
end

---@param out neutrino.Terminal
---@param comparison nt.Comparison
---@param all boolean? Also the metrics that did not change.
function text.print(out, comparison, all)
  local groups, unchanged = words.groups(comparison, all)
  for _, group in ipairs(groups) do
    local kernel = group.kernel
    local renamed = kernel and kernel.base.label ~= kernel.label and (" (was %s)"):format(kernel.base.label) or ""
    out:line(out:style(kernel and kernel.label or "The whole run", "bold"), out:style(renamed, "dim"))
    print_metrics(out, group)
    print_lines(out, group)
    out:line()
  end
  if #groups > 0 and groups[1].kernel then out:line(out:style("Sums and times are per launch.", "dim")) end
  if unchanged > 0 then out:paragraph(words.unchanged(unchanged, groups)) end
  if #comparison.kernels == 0 then out:paragraph "There is no kernel to compare." end
  for _, status in ipairs { "new", "vanished" } do
    for _, label in ipairs(words.unpaired(comparison, status)) do
      out:paragraph(label, { prefix = status .. ": ", style = "bold cyan" })
    end
  end
  for _, note in ipairs(comparison.notes) do
    out:paragraph(note, { prefix = "warning: ", style = "bold yellow" })
  end
  text.failures(out, comparison)
  local outcome = words.outcome(comparison)
  if outcome then out:line(out:style(outcome .. ".", comparison.passed and "bold green" or "bold red")) end
end

return text
