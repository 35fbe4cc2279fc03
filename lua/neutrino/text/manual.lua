--- A page of Markdown in the terminal.
local cmark = require "neutrino.text.cmark"
local text = require "neutrino.text"

--- A table with a column narrower than this is shown row by row.
local NARROWEST = 16

--- Inline Markdown as plain text. A link to another page says how to read that.
---@param node nt.MarkdownNode
---@return string
local function plain(node)
  if node.kind == "softbreak" or node.kind == "linebreak" then return " " end
  local parts = { node.literal or "" }
  for index, child in ipairs(node) do
    parts[index + 1] = plain(child)
  end
  local words = table.concat(parts)
  if node.kind == "image" then return ("[picture: %s]"):format(words) end
  local page = node.kind == "link" and (node.url or ""):match "^([%w_/-]+)%.md"
  return page and ("%s (neutrino help %s)"):format(words, page) or words
end

---@param out neutrino.Terminal
---@param node nt.MarkdownNode
---@param prefix string Of its first line.
local function print_block(out, node, prefix)
  local indent = (" "):rep(text.width(prefix))
  if node.kind == "heading" then
    out:paragraph(
      node.level == 1 and plain(node):upper() or plain(node),
      { text_style = node.level <= 2 and "bold cyan" or "bold" }
    )
  elseif node.kind == "code_block" or node.kind == "html_block" then
    for line in (node.literal or ""):gmatch "([^\n]*)\n" do
      out:line(line == "" and "" or indent .. "    " .. out:style(line, "green"))
    end
  elseif node.kind == "list" then
    for index, item in ipairs(node) do
      print_block(out, item, indent .. (node.start > 0 and node.start + index - 1 .. ". " or "- "))
    end
  elseif node.kind == "item" or node.kind == "block_quote" then
    for index, child in ipairs(node) do
      print_block(out, child, node.kind == "block_quote" and indent .. "  " or index == 1 and prefix or indent)
    end
  else
    out:paragraph(plain(node), { prefix = prefix })
  end
end

--- The width of each column, such that only the widest wrap; nil if they would be too narrow to read.
---@param rows string[][]
---@param room number
---@return integer[]?
local function column_widths(rows, room)
  local natural = {}
  for _, row in ipairs(rows) do
    for column = 1, #rows[1] do
      natural[column] = math.max(natural[column] or 0, text.width(row[column] or ""))
    end
  end
  for limit = room, NARROWEST, -1 do
    local widths, total = {}, -2
    for column, width in ipairs(natural) do
      -- The first column names the row, and gives way to the others.
      widths[column] = math.min(width, column == 1 and math.max(NARROWEST, math.floor(limit * 0.6)) or limit)
      total = total + widths[column] + 2
    end
    if total <= room then return widths end
  end
end

---@param out neutrino.Terminal
---@param rows string[][] With the titles first.
local function print_records(out, rows)
  for position = 2, #rows do
    out:paragraph(rows[position][1], { prefix = "  ", text_style = "bold" })
    for column = 2, #rows[1] do
      local title, cell = rows[1][column], rows[position][column] or ""
      if cell ~= "" then out:paragraph((title ~= "" and title .. ": " or "") .. cell, { prefix = "      " }) end
    end
  end
end

---@param out neutrino.Terminal
---@param node nt.MarkdownNode
local function print_table(out, node)
  local rows = {}
  for position, row in ipairs(node) do
    rows[position] = {}
    for column, cell in ipairs(row) do
      rows[position][column] = plain(cell)
    end
  end
  local widths = column_widths(rows, out.columns - 2)
  if not widths then return print_records(out, rows) end
  for position, row in ipairs(rows) do
    local wrapped, height = {}, 0
    for column, width in ipairs(widths) do
      wrapped[column] = text.wrap(row[column] or "", width)
      height = math.max(height, #wrapped[column])
    end
    for level = 1, height do
      local cells = {}
      for column, width in ipairs(widths) do
        cells[column] = text.pad(wrapped[column][level] or "", width, node.right[column] and "right" or "left")
      end
      out:line(out:style(("  " .. table.concat(cells, "  ")):match "^.*%S" or "", position == 1 and "bold" or nil))
    end
  end
end

---@param out neutrino.Terminal One that has a width.
---@param markdown string
return function(out, markdown)
  for index, node in ipairs(cmark.tree(markdown)) do
    if index > 1 then out:line() end
    if node.kind == "table" then
      print_table(out, node)
    else
      print_block(out, node, "")
    end
  end
end
