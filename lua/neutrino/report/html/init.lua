--- report.html: the outline of report.md as one page that needs no other file and no network.
local blocks = require "neutrino.report.html.blocks"
local buffer = require "string.buffer"
local cmark = require "neutrino.text.cmark"
local core = require "neutrino.sys.core"
local escape = require "neutrino.text.escape"
local fs = require "neutrino.sys.fs"
local outline = require "neutrino.report.outline"
local overview = require "neutrino.report.overview"
local progress = require "neutrino.text.progress"
local units = require "neutrino.text.units"

local html = {}

local xml = escape.xml

--- The kernels that took longest come first, so it is the others that go without pictures, and then without details.
local PICTURE_BYTES, PAGE_BYTES = 8 * 2 ^ 20, 32 * 2 ^ 20
local OPEN_CHAPTERS = 4

local HEAD = [[
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline';
  script-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<title>%s · Neutrino</title>
<style>
%s</style>
</head>
<body>
<nav><a href="#top" class="brand">Neutrino</a>
<input id="filter" type="search" placeholder="Filter kernels" aria-label="Filter kernels" hidden>
<span id="matches"></span>
<button id="theme" type="button" hidden>Light / dark</button></nav>
<main id="top">
<h1>%s</h1>
]]

---@param name string
---@return string
local function asset(name) return fs.read(debug.getinfo(1, "S").source:match "^@(.*/)" .. name) end

---@param page nt.Page
---@param summary table
local function add_totals(page, summary)
  local launches, probed, time = 0, 0, 0
  for _, kernel in ipairs(summary.kernels) do
    launches, probed = launches + kernel.launches, probed + kernel.probed
    time = time + kernel.time_ns + kernel.probed_time_ns
  end
  local function tile(name, value) page.html:put("<div><dt>", xml(name), "<dd>", xml(value), "</div>") end
  page.html:put '<dl class="totals">'
  tile("Kernels", units.format(#overview.ranked(summary)))
  tile("Launches", units.format(launches))
  if #summary.scripts > 0 then tile("Probed", units.format(probed)) end
  tile(overview.heading(summary, "time_ns", probed > 0 and "Time, probed" or "Time"), units.format(time, "ns"))
  tile("Findings", units.format(#summary.findings))
  tile("Warnings and errors", units.format(#overview.problems(summary)))
  page.html:put "</dl>\n"
end

--- A plot has its title in its picture.
---@param page nt.Page
---@param list nt.Block[]
---@param heading string The element.
local function add_blocks(page, list, heading)
  for _, block in ipairs(list) do
    page.html:putf('<section class="of-%s">', block.role or block.kind)
    if block.title and block.kind ~= "plot" then page.html:putf("<%s>%s</%s>\n", heading, xml(block.title), heading) end
    blocks[block.kind](page, block)
    page.html:put "</section>\n"
  end
end

---@param page nt.Page
---@param summary table
---@param chapter nt.Chapter
---@param open boolean
local function open_chapter(page, summary, chapter, open)
  local kernel, warnings = chapter.kernel, #overview.kernel_warnings(chapter.kernel)
  page.html:putf('<details class="kernel" id="%s"%s><summary>', page.anchors[kernel.label], open and " open" or "")
  page.html:put('<span class="name">', xml(kernel.label), "</span>")
  for _, badge in ipairs { { "finding", #chapter.findings }, { "warning", warnings } } do
    if badge[2] > 0 then
      page.html:putf('<span class="badge %s">%s</span>', badge[1], overview.counted(badge[2], badge[1]))
    end
  end
  local time = units.format(kernel.time_ns + kernel.probed_time_ns, "ns")
  page.html:putf(
    '<span class="digest">%s%s</span></summary>\n',
    overview.counted(kernel.launches, "launch", "launches"),
    kernel.untimed < kernel.launches and " · " .. xml((overview.heading(summary, "time_ns", time))) or ""
  )
end

---@param summary table
---@param sections nt.Section[]
---@param sources nt.Sources?
---@param folder string The one that holds plots/.
---@param write fun(text: string) Is given a chapter at a time.
function html.render(summary, sections, sources, folder, write)
  local general, chapters = outline.divide(summary, sections)
  local page = { html = buffer.new(), folder = folder, anchors = {}, picture_room = PICTURE_BYTES }
  for index, kernel in ipairs(summary.kernels) do
    page.anchors[kernel.label] = "kernel-" .. index
  end
  local command = xml(table.concat(summary.command, " "))
  page.html:putf(HEAD, command, asset "report.css", command)
  page.html:put('<div class="lead">', cmark.html(outline.lead(summary)), "</div>\n")
  add_totals(page, summary)
  add_blocks(page, outline.opening(summary, general, sources), "h2")
  if #chapters > 0 then page.html:put "<h2>Each kernel</h2>\n" end
  local written = 0
  for index, chapter in ipairs(chapters) do
    written = written + #page.html
    write(page.html:get())
    progress.step("writing report.html, kernel %d of %d", index, #chapters)
    if written > PAGE_BYTES then
      local left = overview.counted(#chapters - index + 1, "kernel")
      page.html:put(
        '<p class="note">To keep this page small, the details of the last ',
        left,
        " are only in report.md.</p>"
      )
      break
    end
    open_chapter(page, summary, chapter, #chapters <= OPEN_CHAPTERS)
    page.html:put '<div class="body">'
    add_blocks(page, outline.kernel(summary, chapter, sources), "h3")
    page.html:put "</div></details>\n"
  end
  page.html:putf(
    "<footer>Made by Neutrino %s. The same data is in summary.json and run.sqlite.</footer>\n",
    core.VERSION
  )
  page.html:put("</main>\n<script>\n", asset "report.js", "</script>\n</body>\n</html>\n")
  write(page.html:get())
end

return html
