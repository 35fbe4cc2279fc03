--- A kernel's source lines beside their metrics, file by file.
local listings = {}

local CONTEXT, TAB = 3, 4

---@class nt.ListedLine
---@field number integer
---@field text string? Nil where the run has no copy of it.
---@field metrics table<string, number>? Nil for a line that is only context.

---@class nt.Listing
---@field file string
---@field metrics { name: string, unit: string?, basis: string? }[]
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
  for _, line in ipairs(indent < math.huge and lines or {}) do
    line.text = line.text and line.text:sub(indent)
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
      names[#names + 1], present[name] = not (asked or present[name]) and name or nil, true
    end
  end
  table.sort(names)
  for _, name in ipairs(asked or {}) do
    names[#names + 1], present[name] = present[name] and name or nil, nil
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
    local info = summary.metric_info[name] or {}
    metrics[index] = { name = name, unit = info.unit, basis = info.basis }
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

--- Columns, and rows as arrays of cells: the line's number, its metrics, and its text.
---@param listing nt.Listing
---@param brief boolean? Leaves out the context, and lines where every metric is 0.
---@return nt.Column[], any[][]
function listings.table(listing, brief)
  local columns, rows = { { title = "Line" } }, {}
  for index, metric in ipairs(listing.metrics) do
    local title = metric.name .. (metric.basis == "modelled" and " (modelled)" or "")
    columns[index + 1] = { title = title, unit = metric.unit }
  end
  columns[#columns + 1] = { title = "Source" }
  for _, line in ipairs(listing.lines) do
    local row, telling = { line.number }, false
    for index, metric in ipairs(listing.metrics) do
      row[index + 1] = line.metrics and line.metrics[metric.name] or ""
      telling = telling or (row[index + 1] ~= "" and row[index + 1] ~= 0)
    end
    row[#columns] = brief and (line.text or ""):match "^%s*(.*)" or line.text or ""
    rows[#rows + 1] = (telling or not brief) and row or nil
  end
  return columns, rows
end

return listings
