--- Markdown with GitHub's tables, through cmark-gfm. Raw HTML, and links that could run or fetch anything by
--- themselves, become text.
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local text = require "neutrino.text"

ffi.cdef [[
  typedef struct cmark_node cmark_node;
  typedef struct cmark_parser cmark_parser;
  void cmark_gfm_core_extensions_ensure_registered(void);
  uint16_t cmark_gfm_extensions_get_table_columns(cmark_node *node);
  uint8_t *cmark_gfm_extensions_get_table_alignments(cmark_node *node);
  void *cmark_find_syntax_extension(const char *name);
  cmark_parser *cmark_parser_new(int options);
  int cmark_parser_attach_syntax_extension(cmark_parser *parser, void *extension);
  void cmark_parser_feed(cmark_parser *parser, const char *text, size_t length);
  cmark_node *cmark_parser_finish(cmark_parser *parser);
  void cmark_parser_free(cmark_parser *parser);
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
  char *cmark_render_html(cmark_node *root, int options, void *extensions);
  char *cmark_render_commonmark(cmark_node *root, int options, int width);
  struct cmark_mem { void *calloc, *realloc; void (*free)(void *); } *cmark_get_default_mem_allocator(void);
]]

local cmark = {}

local NODE_PARAGRAPH, NODE_TEXT = 0x8008, 0xC001
local SAFE_SCHEMES = { http = true, https = true, mailto = true }

local library = core.library("libcmark-gfm.so", "libcmark-gfm-dev")
local extensions = core.library("libcmark-gfm-extensions.so", "libcmark-gfm-extensions-dev")
extensions.cmark_gfm_core_extensions_ensure_registered()

---@param pointer any
---@return string?
local function borrowed(pointer)
  if pointer ~= nil then return ffi.string(pointer) end
end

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
    table.insert(found, child)
    child = library.cmark_node_next(child)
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

---@param node any Inline HTML, or a block of it.
---@param is_block boolean
local function replace_html(node, is_block)
  local plain = text_node((ffi.string(library.cmark_node_get_literal(node)):gsub("%s*\n%s*", " ")))
  if is_block then
    local paragraph = library.cmark_node_new(NODE_PARAGRAPH)
    library.cmark_node_append_child(paragraph, plain)
    plain = paragraph
  end
  library.cmark_node_insert_before(node, plain)
  library.cmark_node_free(node)
end

--- A link or an image becomes "TEXT (URL)".
---@param node any
---@param url string
local function replace_link(node, url)
  for _, child in ipairs(children(node)) do
    library.cmark_node_insert_before(node, child)
  end
  library.cmark_node_insert_before(node, text_node((" (%s)"):format(url)))
  library.cmark_node_free(node)
end

--- cmark writes this between a list and a block that would otherwise continue it.
local END_OF_LIST = "<!-- end list -->\n"

--- Turns HTML, images and unsafe links into text. It does not recurse, since quotes may nest to any depth.
---@param root any
---@param is_for_markdown boolean Then images in the run's plots/ folder stay, and so does END_OF_LIST.
---@return boolean changed
local function sanitize(root, is_for_markdown)
  local waiting, changed = { root }, false
  while #waiting > 0 do
    local node = table.remove(waiting)
    local kind, inside = ffi.string(library.cmark_node_get_type_string(node)), children(node)
    table.move(inside, 1, #inside, #waiting + 1, waiting)
    local is_html = kind == "html_inline" or kind == "html_block"
    if is_html and not (is_for_markdown and ffi.string(library.cmark_node_get_literal(node)) == END_OF_LIST) then
      replace_html(node, kind == "html_block")
      changed = true
    elseif kind == "link" or kind == "image" then
      local url = ffi.string(library.cmark_node_get_url(node))
      local is_plot = is_for_markdown and url:match "^plots/[%w_.-]+$"
      if not is_safe(url) or kind == "image" and not is_plot then
        replace_link(node, url)
        changed = true
      end
    end
  end
  return changed
end

--- Each line cleaned as by `text.clean`, with spaces for its tabs. cmark's output needs that too, as it decodes
--- character references.
---@param markdown string
---@return string
local function clean_lines(markdown) return (markdown:gsub("\r\n", "\n"):gsub("\t", "    "):gsub("[^\n]+", text.clean)) end

--- The caller frees the tree.
---@param markdown string
---@return any root
local function parse(markdown)
  local parser = library.cmark_parser_new(0)
  library.cmark_parser_attach_syntax_extension(parser, library.cmark_find_syntax_extension "table")
  markdown = clean_lines(markdown)
  library.cmark_parser_feed(parser, markdown, #markdown)
  local root = library.cmark_parser_finish(parser)
  library.cmark_parser_free(parser)
  return root
end

---@param markdown string
---@return string
function cmark.html(markdown)
  local root = parse(markdown)
  sanitize(root, false)
  local html = owned(library.cmark_render_html(root, 0, nil))
  library.cmark_node_free(root)
  return clean_lines(html)
end

--- For one line that is no block of its own. A space first keeps it from starting a list.
---@param markdown string
---@return string
function cmark.inline(markdown) return (cmark.html("&#32;" .. markdown):gsub("^<p> ", ""):gsub("</p>\n$", "")) end

---@param markdown string
---@return string rewritten, boolean changed Whether it held anything unsafe.
local function rewrite(markdown)
  local root = parse(markdown)
  local changed = sanitize(root, true)
  local rewritten = owned(library.cmark_render_commonmark(root, 0, 0))
  library.cmark_node_free(root)
  return clean_lines(rewritten), changed
end

--- A script's Markdown, made fit to stand in report.md: HTML in it is text, and its code blocks are closed.
---@param markdown string
---@return string
function cmark.safe_markdown(markdown)
  local safe = clean_lines(markdown)
  if safe:find "[<%]]" or safe:find "```" or safe:find "~~~" then
    safe = rewrite(safe)
    -- cmark drops the backslash of \|, so what it writes may be read as a table, whose cells cut a code span open.
    local again, changed = rewrite(safe)
    while changed do
      safe = again
      again, changed = rewrite(safe)
    end
  end
  return safe:match "^.*%S" or ""
end

---@class nt.MarkdownNode
---@field kind string As cmark names it. A "table" holds rows, with the titles first, and a row holds cells.
---@field literal string?
---@field url string?
---@field level integer Of a heading.
---@field start integer The first number of a list, or 0 for one with bullets.
---@field right boolean[] Whether each column of a table is set to the right.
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
    right = {},
  }
  for column = 1, extensions.cmark_gfm_extensions_get_table_columns(node) do
    tree.right[column] = extensions.cmark_gfm_extensions_get_table_alignments(node)[column - 1] == string.byte "r"
  end
  for index, child in ipairs(children(node)) do
    tree[index] = tree_of(child)
  end
  return tree
end

---@param markdown string
---@return nt.MarkdownNode
function cmark.tree(markdown)
  local root = parse(markdown)
  local tree = tree_of(root)
  library.cmark_node_free(root)
  return tree
end

return cmark
