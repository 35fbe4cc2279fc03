--- report.md.
local listings = require "neutrino.report.listings"
local overview = require "neutrino.report.overview"
local terminal = require "neutrino.terminal"

local markdown = {}

--- Users' text stays text.
---@param value any
---@return string
local function plain(value) return (terminal.clean(value):gsub("[\\`*_%[%]<>|&~#!$]", "\\%0")) end

---@param lines string[]
---@param columns nt.Column[]
---@param rows any[][]
local function add_table(lines, columns, rows)
  local titles, rules = {}, {}
  for index, column in ipairs(columns) do
    titles[index], rules[index] = plain(column.title), rows[1] and type(rows[1][index]) == "number" and "--:" or "---"
  end
  lines[#lines + 1] = "| " .. table.concat(titles, " | ") .. " |"
  lines[#lines + 1] = "|" .. table.concat(rules, "|") .. "|"
  for _, row in ipairs(rows) do
    local cells = {}
    for index, column in ipairs(columns) do
      local cell = row[index]
      cells[index] = type(cell) == "number" and terminal.format(cell, column.unit) or plain(cell or "")
    end
    lines[#lines + 1] = "| " .. table.concat(cells, " | ") .. " |"
  end
  lines[#lines + 1] = ""
end

---@param summary table
---@param sections nt.Section[]
---@return string
function markdown.render(summary, sections, sources)
  local lines = { "# " .. plain(table.concat(summary.command, " ")), "" }
  local function paragraph(text) lines[#lines + 1] = text .. "\n" end
  paragraph(("Ran on %s, and exited with %d."):format(plain(summary.device.name), summary.exit_status))
  for _, finding in ipairs(overview.findings(summary)) do
    paragraph(("**%s:** %s"):format(finding.level, plain(finding.message:gsub("\n%s*", " "))))
  end
  if #summary.kernels > 0 then add_table(lines, overview.kernels(summary)) end
  if next(summary.metrics) then
    add_table(lines, { { key = 1, title = "Run" }, { key = 2, title = "Value" } }, overview.metrics(summary))
  end
  for _, section in ipairs(sections) do
    if section.kind == "markdown" then
      paragraph(section.text)
    elseif section.kind == "plot" then
      paragraph(("## %s\n\n![%s](%s)"):format(plain(section.title), plain(section.title), section.files[1]))
    elseif section.kind == "table" and section.shown then
      paragraph("## " .. plain(section.title))
      if #section.columns > 0 then add_table(lines, section.columns, section.rows:first(math.huge)) end
    elseif section.kind == "source" then
      for _, listing in ipairs(listings.of(summary, overview.kernel(summary, section.kernel), section.metrics, sources)) do
        paragraph("## " .. plain(section.kernel .. ": " .. listing.file))
        add_table(lines, listings.table(listing))
      end
    end
  end
  return table.concat(lines, "\n")
end

return markdown
