--- A report in the terminal.
local overview = require "neutrino.report.overview"

local text = {}

local STYLES = { warning = "bold yellow", error = "bold red", failed = "bold red" }
local PREVIEW_COLUMNS = 80

---@param out neutrino.Terminal
---@param level "warning"|"error"|"failed"
---@param message string
function text.finding(out, level, message)
  local first, rest = message:match "^([^\n]*)(.*)$"
  out:paragraph(first, { prefix = level .. ": ", style = STYLES[level] })
  for line in rest:gmatch "[^\n]+" do
    out:line((" "):rep(#level), out:style(line))
  end
end

---@type table<string, fun(out: neutrino.Terminal, section: nt.Section)>
local SECTIONS = {
  table = function(out, section)
    out:line()
    out:line(out:style(section.title, "bold"))
    local shown = {}
    for index = 1, math.min(#section.rows, section.limit) do
      shown[index] = section.rows[index]
    end
    if #shown == 0 then return out:line(out:style("(no rows)", "dim")) end
    out:table(section.columns, shown)
    if #section.rows > #shown then
      out:line(out:style(("... and %d more in report.md"):format(#section.rows - #shown), "dim"))
    end
  end,
  plot = function(out, section)
    local preview = section.figure and section.figure:preview(math.min(out.columns or PREVIEW_COLUMNS, 100), out.colour)
    if preview then out:write("\n", preview) end
  end,
  markdown = function(out, section)
    out:line()
    for line in (section.text:gsub("%s+$", "") .. "\n"):gmatch "(.-)\r?\n" do
      out:line(out:style(line))
    end
  end,
}

---@param out neutrino.Terminal
---@param summary table
---@param sections nt.Section[]
---@param folder string
function text.print(out, summary, sections, folder)
  for _, section in ipairs(sections) do
    SECTIONS[section.kind](out, section)
  end
  out:line()
  if #summary.kernels > 0 then
    out:table(overview.kernels(summary))
  else
    out:paragraph "The program launched no kernel."
  end
  local metrics, findings = overview.metrics(summary), overview.findings(summary)
  if #metrics > 0 then
    out:line()
    out:table({ { title = "Run" }, { title = "Value", align = "right" } }, metrics)
  end
  out:line()
  for _, finding in ipairs(findings) do
    text.finding(out, finding.level, finding.message)
  end
  local pictures = {}
  for _, plot in ipairs(summary.plots) do
    pictures[#pictures + 1] = plot:match "%.png$" and plot or nil
  end
  out:line(out:style("Saved in " .. folder, "bold"))
  for index = 1, math.min(#pictures, 8) do
    out:line("  ", out:style(folder .. "/" .. pictures[index]))
  end
  if #pictures > 8 then out:line(("  ... and %d more plots"):format(#pictures - 8)) end
end

return text
