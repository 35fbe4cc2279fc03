--- The blocks of a report's outline, as HTML. Implied end tags are left out, as large reports are mostly cells.
local base64 = require "neutrino.report.html.base64"
local cmark = require "neutrino.text.cmark"
local fs = require "neutrino.sys.fs"
local listings = require "neutrino.report.listings"
local overview = require "neutrino.report.overview"
local units = require "neutrino.text.units"
local xml = require("neutrino.text.escape").xml

local MOST_ROWS, MOST_KERNELS, MOST_LINES, MOST_REMARKS = 500, 10000, 2000, 200

---@class nt.Page
---@field html string.buffer
---@field folder string The run's.
---@field anchors table<string, string> By a kernel's label.
---@field picture_room integer How many more bytes of pictures it takes.

---@type table<string, fun(page: nt.Page, block: any)>
local blocks = {}

---@param page nt.Page
---@param left_out integer
---@param noun string
local function note_rest(page, left_out, noun)
  if left_out <= 0 then return end
  page.html:put('<p class="note">See report.md for ', overview.counted(left_out, "more " .. noun), ".</p>\n")
end

---@param page nt.Page
---@param label string
---@return string
local function kernel_link(page, label)
  local anchor = page.anchors[label]
  return anchor and ('<a class="name" href="#%s">%s</a>'):format(anchor, xml(label)) or xml(label)
end

--- A column's title may break after a dot.
---@param title string
---@return string
local function breakable(title) return (xml(title):gsub("%.", ".<wbr>")) end

--- It sorts by the exact value.
---@param value number
---@param unit string?
---@param more string? Further attributes.
---@return string
local function number_cell(value, unit, more)
  return ('<td data-v="%.17g"%s>%s'):format(value, more or "", xml(units.format(value, unit)))
end

function blocks.markdown(page, block) page.html:put(cmark.html(block.text)) end

--- Its tables get the frame and the classes of the page's own. Users' text cannot match these patterns, since cmark
--- escapes its < and its ".
function blocks.script(page, block)
  local html = cmark.html(block.text)
  html = html:gsub("<table>", '<div class="frame"><table class="sortable">'):gsub("</table>", "</table></div>")
  html = html:gsub(' align="right">', ' class="right">')
  page.html:put('<div class="prose">', html, "</div>\n")
end

function blocks.remarks(page, block)
  page.html:put '<ul class="remarks">\n'
  for index = 1, math.min(#block.remarks, MOST_REMARKS) do
    local remark = block.remarks[index]
    page.html:putf('<li class="%s"><span class="badge">%s</span><div>', remark.level, remark.level)
    page.html:put(remark.kernel and kernel_link(page, remark.kernel) .. " " or "", cmark.inline(remark.text))
    page.html:put(remark.source and "<pre>" .. xml((remark.source:gsub("\t", " "))) .. "</pre>" or "", "</div>\n")
  end
  page.html:put "</ul>\n"
  note_rest(page, #block.remarks - MOST_REMARKS, "remark")
  if block.text then page.html:put('<div class="note">', cmark.html(block.text), "</div>") end
end

function blocks.table(page, block)
  if block.count == 0 or #block.columns == 0 then
    page.html:put '<p class="note">No rows.</p>\n'
    return
  end
  local lines, numeric = {}, {}
  for row in block.rows() do
    local cells = {}
    for index, column in ipairs(block.columns) do
      local cell, unit = row[index], column.unit
      if type(cell) == "number" then
        cells[index], numeric[index] = number_cell(cell, type(unit) == "function" and unit(row) or unit), true
      else
        cells[index] = "<td>" .. (index == 1 and block.role == "kernels" and kernel_link(page, cell) or xml(cell or ""))
      end
    end
    lines[#lines + 1] = "<tr>" .. table.concat(cells) .. "\n"
    if #lines == (block.role == "kernels" and MOST_KERNELS or MOST_ROWS) then break end
  end
  page.html:putf('<div class="frame"><table class="sortable %s"><thead><tr>', block.role or "data")
  for index, column in ipairs(block.columns) do
    page.html:put(numeric[index] and '<th class="right">' or "<th>", breakable(column.title))
  end
  page.html:put("<tbody>\n", table.concat(lines), "</table></div>\n")
  note_rest(page, block.count - #lines, "row")
end

--- The smaller of its two files. In an img element an SVG is only a picture, whatever it holds.
function blocks.plot(page, block)
  local picture, kind
  if page.picture_room > 0 then
    local png, svg = fs.read(page.folder .. "/" .. block.files[1]), fs.read(page.folder .. "/" .. block.files[2])
    if #svg <= #png then
      picture, kind = svg, "svg+xml"
    else
      picture, kind = png, "png"
    end
    page.picture_room = page.picture_room - #picture
  end
  if not picture then
    local note = '<p class="note">To keep this page small, the plot %s is only in <a href="%s">%s</a>.</p>\n'
    page.html:putf(note, xml(block.title), xml(block.files[1]), xml(block.files[1]))
    return
  end
  page.html:putf('<figure><img loading="lazy" alt="%s" src="data:image/%s;base64,', xml(block.title), kind)
  page.html:put(base64(picture), '"></figure>\n')
end

function blocks.listing(page, block)
  local listing, html, previous = block.listing, page.html, nil
  local peaks = listings.peaks(listing)
  html:put '<div class="frame"><table class="listing"><thead><tr><th class="right">Line<th>Source'
  for _, metric in ipairs(listing.metrics) do
    html:put('<th class="right">', breakable(metric.title))
  end
  html:put "<tbody>\n"
  for position = 1, math.min(#listing.lines, MOST_LINES) do
    local line = listing.lines[position]
    local class = (line.metrics and "measured" or "context")
      .. (previous and line.number > previous + 1 and " gap" or "")
    html:putf('<tr class="%s"><td>%d<td>%s', class, line.number, xml(line.text or ""))
    for index, metric in ipairs(listing.metrics) do
      local value = line.metrics and line.metrics[metric.name]
      local heat = value and value ~= 0 and (' style="--heat:%.2f"'):format(math.abs(value) / peaks[index]) or nil
      html:put(value and number_cell(value, metric.unit, heat) or "<td>")
    end
    html:put "\n"
    previous = line.number
  end
  html:put "</table></div>\n"
  note_rest(page, #listing.lines - MOST_LINES, "line")
end

return blocks
