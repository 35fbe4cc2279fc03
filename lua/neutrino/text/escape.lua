--- Users' text, made safe for each kind of markup.
local clean = require("neutrino.text").clean
local json = require "neutrino.sys.json"

local escape = {}

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }

--- For a table or a trace, which tools print as it is. Tabs and line ends stay.
---@param text string
---@return string
function escape.export(text)
  if not text:find "[^ -~]" then return text end
  return (json.unicode(text):gsub("[^\t\r\n]+", clean))
end

--- For the text and the attributes of HTML and XML.
---@param value any
---@return string
function escape.xml(value) return (clean(value):gsub("[&<>\"']", ENTITIES)) end

--- For the middle of a paragraph, a heading or a table's cell, in CommonMark and as GitHub extends it.
---@param value any
---@return string
function escape.markdown(value)
  local text = clean(value):match("^ *(.*)"):gsub("[\\`*_%[%]<>|&~#!$]", "\\%0")
  -- Inside a word an underscore means nothing, and names are full of them.
  text = text:gsub("(%w)\\_%f[%w]", "%1_")
  return (text:gsub("://", "\\://"):gsub("www%.", "www\\."))
end

--- Likewise for the start of a paragraph or of an item, where a list or a rule could begin.
---@param value any
---@return string
function escape.paragraph(value)
  return (escape.markdown(value):gsub("^[-+=]", "\\%0"):gsub("^(%d+)([.)])%f[ %z]", "%1\\%2"))
end

--- As a code span, in which GitHub also leaves mentions and references alone.
---@param value any
---@param in_table boolean?
---@return string
function escape.code(value, in_table)
  local text, fence = clean(value), "`"
  if not text:find "%S" then return "" end
  while text:find(fence, 1, true) do
    fence = fence .. "`"
  end
  local pad = (text:find "^[` ]" or text:find "[` ]$") and " " or ""
  return fence .. pad .. (in_table and text:gsub("|", "\\|") or text) .. pad .. fence
end

return escape
