--- A report in the terminal.
local listings = require "neutrino.report.listings"
local overview = require "neutrino.report.overview"

local text = {}

local STYLES = { finding = "bold cyan", warning = "bold yellow", error = "bold red", failed = "bold red" }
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
    if not section.shown then return end
    out:line()
    out:line(out:style(section.title, "bold"))
    local shown, columns = section.rows:first(section.limit), {}
    for index, column in ipairs(section.columns) do
      columns[index] = { title = column.title, unit = column.unit }
    end
    if #shown == 0 then return out:line(out:style("(no rows)", "dim")) end
    out:table(columns, shown)
    if section.rows.count > #shown then
      out:line(out:style(("... and %d more in report.md"):format(section.rows.count - #shown), "dim"))
    end
  end,
  finding = function() end,
  source = function(out, section, summary, sources)
    for _, listing in ipairs(listings.of(summary, overview.kernel(summary, section.kernel), section.metrics, sources)) do
      out:line()
      out:line(out:style(section.kernel .. ": " .. listing.file, "bold"))
      local columns, rows = listings.table(listing, true)
      out:table(columns, rows)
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
function text.print(out, summary, sections, folder, sources)
  for _, section in ipairs(sections) do
    SECTIONS[section.kind](out, section, summary, sources)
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
