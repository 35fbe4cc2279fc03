--- report.md.
local escape = require "neutrino.text.escape"
local listings = require "neutrino.report.listings"
local outline = require "neutrino.report.outline"
local units = require "neutrino.text.units"

local markdown = {}

---@param lines string[]
---@param columns table[]
---@param rows fun(): any[]?
---@param write_last? fun(cell: any): string For the last column.
local function add_table(lines, columns, rows, write_last)
  local titles, rules, numeric, start = {}, {}, {}, #lines + 1
  lines[start], lines[start + 1] = "", ""
  for row in rows do
    local cells = {}
    for index, column in ipairs(columns) do
      local cell, unit = row[index], column.unit
      if type(cell) == "number" then
        cell, numeric[index] = units.format(cell, type(unit) == "function" and unit(row) or unit), true
      end
      cells[index] = (index == #columns and write_last or escape.markdown)(cell or "")
    end
    lines[#lines + 1] = "| " .. table.concat(cells, " | ") .. " |"
  end
  for index, column in ipairs(columns) do
    titles[index], rules[index] = escape.markdown(column.title), (numeric[index] or column.align) and "--:" or "---"
  end
  lines[start], lines[start + 1] = "| " .. table.concat(titles, " | ") .. " |", "|" .. table.concat(rules, "|") .. "|"
end

--- What joins a kernel's label to a remark, which may start with a source line or with "and 3 more kernels".
---@param text string
---@return string
local function separator_before(text)
  if text:find "^`" then return ", " end
  if text:find "^and %d" then return " " end
  return ": "
end

---@type table<string, fun(lines: string[], block: any)>
local BLOCKS = {
  markdown = function(lines, block) table.insert(lines, block.text) end,
  script = function(lines, block) table.insert(lines, require("neutrino.text.cmark").safe_markdown(block.text)) end,
  remarks = function(lines, block)
    for _, remark in ipairs(block.remarks) do
      local kernel = ""
      if remark.kernel then kernel = escape.code(remark.kernel) .. separator_before(remark.text) end
      table.insert(lines, ("- **%s:** %s%s"):format(remark.level, kernel, remark.text))
    end
    if block.text then table.insert(lines, "\n" .. block.text) end
  end,
  table = function(lines, block)
    if block.count == 0 or #block.columns == 0 then return table.insert(lines, "No rows.") end
    add_table(lines, block.columns, block.rows())
  end,
  plot = function(lines, block) table.insert(lines, ("![%s](%s)"):format(escape.markdown(block.title), block.files[1])) end,
  listing = function(lines, block)
    local columns, rows = listings.table(block.listing)
    add_table(lines, columns, outline.iterate(rows), function(text) return escape.code(text, true) end)
  end,
}

---@param lines string[]
---@param blocks nt.Block[]
---@param marks string Those of the blocks' headings.
local function add_blocks(lines, blocks, marks)
  for _, block in ipairs(blocks) do
    if block.title then lines[#lines + 1] = ("%s %s\n"):format(marks, escape.markdown(block.title)) end
    BLOCKS[block.kind](lines, block)
    lines[#lines + 1] = ""
  end
end

---@param summary table
---@param sections nt.Section[]
---@param sources nt.Sources?
---@param write fun(text: string) Is given a chapter at a time.
function markdown.render(summary, sections, sources, write)
  local general, chapters = outline.divide(summary, sections)
  local lines = { "# " .. escape.markdown(table.concat(summary.command, " ")), "", outline.lead(summary), "" }
  add_blocks(lines, outline.opening(summary, general, sources), "##")
  write(table.concat(lines, "\n"))
  for _, chapter in ipairs(chapters) do
    lines = { ("\n## Kernel %s\n"):format(escape.markdown(chapter.kernel.label)) }
    add_blocks(lines, outline.kernel(summary, chapter, sources), "###")
    write(table.concat(lines, "\n"))
  end
end

return markdown
