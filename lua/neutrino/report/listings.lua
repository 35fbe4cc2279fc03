--- A kernel's source lines beside their metrics, file by file.
local overview = require "neutrino.report.overview"

local listings = {}

local CONTEXT, TAB = 3, 4

---@class nt.ListedLine
---@field number integer
---@field text string? Nil where the run has no copy of it.
---@field metrics table<string, number>? Nil for a line that is only context.

---@class nt.Listing
---@field file string
---@field has_text boolean? Whether the run has a copy of any of its lines.
---@field metrics { name: string, title: string, unit: string? }[]
---@field lines nt.ListedLine[]

---@param text string
---@return string
local function without_tabs(text)
  return (text:gsub("([^\t]*)\t", function(before) return before .. (" "):rep(TAB - #before % TAB) end))
end

--- Takes away the indent that all lines share.
---@param lines nt.ListedLine[]
local function dedent(lines)
  local indent = math.huge
  for _, line in ipairs(lines) do
    indent = math.min(indent, (line.text or ""):find "%S" or math.huge)
  end
  if indent < math.huge then
    for _, line in ipairs(lines) do
      line.text = line.text and line.text:sub(indent)
    end
  end
end

--- The metrics that some line has: those asked for, or else all, by name.
---@param kernel table
---@param asked string[]?
---@return string[]
local function metric_names(kernel, asked)
  local present, names = {}, {}
  for _, line in ipairs(kernel.lines) do
    for name in pairs(line.metrics) do
      if not (asked or present[name]) then names[#names + 1] = name end
      present[name] = true
    end
  end
  table.sort(names)
  for _, name in ipairs(asked or {}) do
    if present[name] then names[#names + 1] = name end
    present[name] = nil
  end
  return names
end

---@param listing nt.Listing
---@param measured table<integer, table> Entries of a kernel's `lines`, by number.
---@param numbers integer[] Those, in order.
---@param sources nt.Sources?
local function add_lines(listing, measured, numbers, sources)
  local last = 0
  for _, centre in ipairs(numbers) do
    for number = math.max(last + 1, centre - CONTEXT), centre + CONTEXT do
      local entry = measured[number]
      local text = sources and sources:line(listing.file, number) or entry and entry.text
      if text or entry then
        local line = { number = number, text = text and without_tabs(text), metrics = entry and entry.metrics }
        table.insert(listing.lines, line)
        listing.has_text = listing.has_text or text ~= nil
      end
    end
    last = centre + CONTEXT
  end
  dedent(listing.lines)
end

---@param summary table
---@param kernel table One of the summary's.
---@param asked string[]? The metrics; by default all that have lines.
---@param sources nt.Sources?
---@return nt.Listing[]
function listings.of(summary, kernel, asked, sources)
  local metrics, files, found = {}, {}, {}
  for index, name in ipairs(metric_names(kernel, asked)) do
    local title, unit = overview.heading(summary, name)
    metrics[index] = { name = name, title = title, unit = unit }
  end
  for _, line in ipairs(kernel.lines) do
    local wanted = false
    for _, metric in ipairs(metrics) do
      wanted = wanted or line.metrics[metric.name] ~= nil
    end
    if wanted then
      if not files[line.file] then
        files[line.file] = { measured = {}, numbers = {} }
        found[#found + 1] = { file = line.file, metrics = metrics, lines = {} }
      end
      files[line.file].measured[line.line] = line
      table.insert(files[line.file].numbers, line.line)
    end
  end
  for _, listing in ipairs(found) do
    add_lines(listing, files[listing.file].measured, files[listing.file].numbers, sources)
  end
  return found
end

--- The largest size of each metric on any line.
---@param listing nt.Listing
---@return number[]
function listings.peaks(listing)
  local peaks = {}
  for index, metric in ipairs(listing.metrics) do
    peaks[index] = 0
    for _, line in ipairs(listing.lines) do
      peaks[index] = math.max(peaks[index], math.abs(line.metrics and line.metrics[metric.name] or 0))
    end
  end
  return peaks
end

--- Only the lines that come nearest to the peak of some metric, unindented, and the first metrics that are not all 0.
---@param listing nt.Listing
---@param most_lines integer
---@param most_metrics integer
---@return nt.Listing
function listings.hottest(listing, most_lines, most_metrics)
  local hot, peaks, heat = { file = listing.file, has_text = listing.has_text, metrics = {}, lines = {} }, {}, {}
  for index, peak in ipairs(listings.peaks(listing)) do
    if peak > 0 and #peaks < most_metrics then
      hot.metrics[#peaks + 1] = listing.metrics[index]
      peaks[#peaks + 1] = peak
    end
  end
  for _, line in ipairs(listing.lines) do
    local copy = { number = line.number, metrics = line.metrics, text = line.text and line.text:match "^%s*(.*)" }
    heat[copy] = 0
    if line.metrics then
      for index, metric in ipairs(hot.metrics) do
        heat[copy] = math.max(heat[copy], math.abs(line.metrics[metric.name] or 0) / peaks[index])
      end
    end
    if heat[copy] > 0 then hot.lines[#hot.lines + 1] = copy end
  end
  table.sort(hot.lines, function(a, b) return heat[a] > heat[b] or heat[a] == heat[b] and a.number < b.number end)
  hot.lines = { unpack(hot.lines, 1, math.min(#hot.lines, most_lines)) }
  table.sort(hot.lines, function(a, b) return a.number < b.number end)
  return hot
end

--- Columns, and rows as arrays of cells: the line's number, its metrics, and its text.
---@param listing nt.Listing
---@return table[] columns, any[][] rows
function listings.table(listing)
  local columns, rows = { { title = "Line", align = "right" } }, {}
  for index, metric in ipairs(listing.metrics) do
    columns[index + 1] = { title = metric.title, unit = metric.unit }
  end
  columns[#columns + 1] = { title = listing.has_text and "Source" or "Source (not found)" }
  for position, line in ipairs(listing.lines) do
    local row = { tostring(line.number) } ---@type any[]
    for index, metric in ipairs(listing.metrics) do
      row[index + 1] = line.metrics and line.metrics[metric.name] or ""
    end
    rows[position] = row
    row[#columns] = line.text or ""
  end
  return columns, rows
end

return listings
