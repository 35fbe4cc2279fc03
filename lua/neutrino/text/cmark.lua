--- Markdown through libcmark, with the tables that it lacks. Raw HTML, and links that could run or fetch anything by
--- themselves, become text.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local fs = require "neutrino.sys.fs"
local text = require "neutrino.text"

ffi.cdef [[
  typedef struct cmark_node cmark_node;
  cmark_node *cmark_parse_document(const char *text, size_t length, int options);
  cmark_node *cmark_node_new(int type);
  void cmark_node_free(cmark_node *node);
  cmark_node *cmark_node_first_child(cmark_node *node);
  cmark_node *cmark_node_next(cmark_node *node);
  const char *cmark_node_get_type_string(cmark_node *node);
  const char *cmark_node_get_literal(cmark_node *node);
  const char *cmark_node_get_url(cmark_node *node);
  int cmark_node_get_heading_level(cmark_node *node);
  int cmark_node_get_list_start(cmark_node *node);
  int cmark_node_set_literal(cmark_node *node, const char *text);
  int cmark_node_append_child(cmark_node *node, cmark_node *child);
  int cmark_node_insert_before(cmark_node *node, cmark_node *sibling);
  char *cmark_render_html(cmark_node *root, int options);
  char *cmark_render_commonmark(cmark_node *root, int options, int width);
  struct cmark_mem { void *calloc, *realloc; void (*free)(void *); } *cmark_get_default_mem_allocator(void);
]]

local cmark = {}

local NODE_PARAGRAPH, NODE_TEXT = 8, 11
local SAFE_SCHEMES = { http = true, https = true, mailto = true }

--- Its soname holds its whole version, though what is used here has never changed.
---@return any
local function open_library()
  for _, folder in ipairs {
    core.prefix .. "/lib/neutrino/bundled",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
  } do
    local path = fs.list(folder, "libcmark.so.*")[1]
    if path then return core.library(path:match "[^/]*$", "libcmark-dev") end
  end
  return core.library("libcmark.so", "libcmark-dev")
end

local library = open_library()

---@param pointer any
---@return string?
local function borrowed(pointer) return pointer ~= nil and ffi.string(pointer) or nil end

---@param pointer any
---@return string
local function owned(pointer)
  local copy = ffi.string(pointer)
  -- Where jemalloc or the like is preloaded, the `free` of ffi.C is still the C library's.
  library.cmark_get_default_mem_allocator().free(pointer)
  return copy
end

---@param node any
---@return any[]
local function children(node)
  local found, child = {}, library.cmark_node_first_child(node)
  while child ~= nil do
    found[#found + 1], child = child, library.cmark_node_next(child)
  end
  return found
end

---@param literal string
---@return any
local function text_node(literal)
  local node = library.cmark_node_new(NODE_TEXT)
  library.cmark_node_set_literal(node, literal)
  return node
end

---@param url string
---@return boolean
local function is_safe(url)
  local scheme = url:match "^([^/?#]*):"
  return not scheme or SAFE_SCHEMES[scheme:lower()] == true
end

--- Without recursion, as quotes may nest without end.
---@param root any
---@param keeps_images boolean Those in the run's own folder.
local function disarm(root, keeps_images)
  local waiting = { root }
  while #waiting > 0 do
    local node = table.remove(waiting)
    local kind, inside = ffi.string(library.cmark_node_get_type_string(node)), children(node)
    local url = (kind == "link" or kind == "image") and borrowed(library.cmark_node_get_url(node))
    table.move(inside, 1, #inside, #waiting + 1, waiting)
    if kind == "html_inline" or kind == "html_block" then
      local plain = text_node((ffi.string(library.cmark_node_get_literal(node)):gsub("%s*\n%s*", " ")))
      if kind == "html_block" then
        local paragraph = library.cmark_node_new(NODE_PARAGRAPH)
        library.cmark_node_append_child(paragraph, plain)
        plain = paragraph
      end
      library.cmark_node_insert_before(node, plain)
      library.cmark_node_free(node)
    elseif url and (not is_safe(url) or kind == "image" and not (keeps_images and url:match "^plots/[%w_.-]+$")) then
      for _, child in ipairs(inside) do
        library.cmark_node_insert_before(node, child)
      end
      library.cmark_node_insert_before(node, text_node((" (%s)"):format(url)))
      library.cmark_node_free(node)
    end
  end
end

---@generic T
---@param markdown string
---@param use fun(root: any): T
---@return T
local function parsed(markdown, use)
  local root = library.cmark_parse_document(markdown, #markdown, 0)
  local result = use(root)
  library.cmark_node_free(root)
  return result
end

---@param line string
---@return string[]
local function cells_of(line)
  local cells = {}
  for cell in (line:gsub("\\|", "\0"):match("^%s*|?(.*)"):gsub("|%s*$", "") .. "|"):gmatch "([^|]*)|" do
    cells[#cells + 1] = cell:match("^%s*(.-)%s*$"):gsub("%z", "|")
  end
  return cells
end

--- Whether each column is set to the right, if the line is the rule under a table's titles.
---@param line string?
---@return boolean[]?
local function rule_of(line)
  if not (line and line:find("|", 1, true) and line:match "^ ? ? ?[|:-][-|: ]*$") then return nil end
  local right = {}
  for index, cell in ipairs(cells_of(line)) do
    if not cell:match "^:?%-+:?$" then return nil end
    right[index] = cell:match "^%-+:$" ~= nil
  end
  return right
end

---@class nt.MarkdownPiece
---@field text string? Of anything but a table.
---@field rows string[][]? A table's cells, as Markdown, with the titles first.
---@field right boolean[]?

--- Cleans Markdown, and cuts it at its tables, which are written as on GitHub.
---@param markdown string
---@return nt.MarkdownPiece[]
function cmark.split(markdown)
  local lines, pieces, prose, fence, at = {}, {}, {}, nil, 1
  for line in (markdown .. "\n"):gmatch "(.-)\r?\n" do
    lines[#lines + 1] = text.clean((line:gsub("\t", "    ")))
  end
  local function end_prose()
    local joined = table.concat(prose, "\n")
    pieces[#pieces + 1], prose = joined:find "%S" and { text = joined } or nil, {}
  end
  while lines[at] do
    local right = not fence and lines[at]:find("|", 1, true) and rule_of(lines[at + 1])
    if right and #right == #cells_of(lines[at]) then
      end_prose()
      pieces[#pieces + 1], at = { rows = { cells_of(lines[at]) }, right = right }, at + 2
      while lines[at] and lines[at]:find("|", 1, true) do
        table.insert(pieces[#pieces].rows, cells_of(lines[at]))
        at = at + 1
      end
    else
      local marks = lines[at]:match "^ *(```+)[^`]*$" or lines[at]:match "^ *(~~~+)"
      if marks then fence = not fence and marks or marks:sub(1, #fence) ~= fence and fence or nil end
      prose[#prose + 1], at = lines[at], at + 1
    end
  end
  end_prose()
  return pieces
end

--- For Markdown with no tables.
---@param markdown string
---@return string
function cmark.html(markdown)
  return parsed(markdown, function(root)
    disarm(root, false)
    return owned(library.cmark_render_html(root, 0))
  end)
end

--- For a table's cell, or other text that is no block of its own. A space first keeps it from starting a list.
---@param markdown string
---@return string
function cmark.inline(markdown) return (cmark.html("&#32;" .. markdown):gsub("^<p> ", ""):gsub("</p>\n$", "")) end

--- A script's Markdown, made fit to stand in report.md: HTML in it is text, and its code blocks are closed.
---@param markdown string
---@return string
function cmark.tame(markdown)
  local function rewrite(piece)
    if not (piece:find "[<%]]" or piece:find "```" or piece:find "~~~") then return (piece:gsub("%s+$", "")) end
    return parsed(piece, function(root)
      disarm(root, true)
      return (owned(library.cmark_render_commonmark(root, 0, 0)):gsub("%s+$", ""))
    end)
  end
  local parts = {}
  for index, piece in ipairs(cmark.split(markdown)) do
    local lines, rules = {}, {}
    for column, right in ipairs(piece.right or {}) do
      rules[column] = right and "--:" or "---"
    end
    for position, row in ipairs(piece.rows or {}) do
      for column, cell in ipairs(row) do
        row[column] = rewrite(cell):gsub("\n", " "):gsub("|", "\\|")
      end
      lines[position] = "| " .. table.concat(row, " | ") .. " |"
    end
    if piece.rows then table.insert(lines, 2, "|" .. table.concat(rules, "|") .. "|") end
    parts[index] = piece.text and rewrite(piece.text) or table.concat(lines, "\n")
  end
  return table.concat(parts, "\n\n")
end

---@class nt.MarkdownNode
---@field kind string As cmark names it.
---@field literal string?
---@field url string?
---@field level integer Of a heading.
---@field start integer The first number of a list, or 0 for one with bullets.
---@field [integer] nt.MarkdownNode

---@param node any
---@return nt.MarkdownNode
local function tree_of(node)
  local tree = {
    kind = ffi.string(library.cmark_node_get_type_string(node)),
    literal = borrowed(library.cmark_node_get_literal(node)),
    url = borrowed(library.cmark_node_get_url(node)),
    level = library.cmark_node_get_heading_level(node),
    start = library.cmark_node_get_list_start(node),
  }
  for index, child in ipairs(children(node)) do
    tree[index] = tree_of(child)
  end
  return tree
end

--- For Markdown with no tables.
---@param markdown string
---@return nt.MarkdownNode
function cmark.tree(markdown) return parsed(markdown, tree_of) end

return cmark
