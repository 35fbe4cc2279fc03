--- What there is help on: the pages of the manual, and the bundled probes.
local core = require "neutrino.sys.core"
local fs = require "neutrino.sys.fs"
local scripts = require "neutrino.script.scripts"

local topics = {}

local DOCS = core.prefix .. "/share/neutrino/docs"

--- The pages for users, in reading order.
local USER_PAGES = {
  "getting-started",
  "python",
  "faster-transpose",
  "tuning",
  "debugging",
  "timeline",
  "ci",
  "results",
  "probes",
  "one-liners",
  "writing-probes",
  "lua-api",
  "commands",
  "troubleshooting",
  "changelog",
}

--- The page that explains a command, for those that have more than a row in the page `commands`.
topics.PAGE_OF_COMMAND = {
  run = "commands",
  inspect = "commands",
  splice = "commands",
  analyze = "results",
  export = "results",
  diff = "ci",
  capture = "tuning",
  replay = "tuning",
  validate = "tuning",
}

---@class nt.Topic
---@field name string What `neutrino help` takes.
---@field purpose string A page's title, or a probe's first line.
---@field path string

---@param name string The page's path within docs/, without ".md".
---@return nt.Topic
local function page_named(name)
  local path = ("%s/%s.md"):format(DOCS, name)
  return { name = name, purpose = fs.read(path):match "^# ([^\r\n]*)" or "", path = path }
end

---@return nt.Topic[]
function topics.pages()
  local pages = {}
  for index, name in ipairs(USER_PAGES) do
    pages[index] = page_named(name)
  end
  return pages
end

--- The pages on how Neutrino works, named as in "internals/splicing".
---@return nt.Topic[]
function topics.internals()
  local pages = {}
  for index, path in ipairs(fs.list(DOCS .. "/internals", "*.md")) do
    pages[index] = page_named(path:match "(internals/[^/]*)%.md$")
  end
  return pages
end

--- A page's Markdown. Its links to other pages are made relative to docs/, so that each spells a topic's name.
---@param page nt.Topic
---@return string
function topics.read_page(page)
  local markdown = fs.read(page.path)
  if not page.name:match "^internals/" then return markdown end
  markdown = markdown:gsub("%]%(([%w_-]+%.md)", "](internals/%1")
  markdown = markdown:gsub("%]%(%.%./", "](")
  return markdown
end

---@return nt.Topic[]
function topics.probes()
  local probes = {}
  for index, name in ipairs(scripts.bundled()) do
    local source = assert(scripts.find_bundled(name))
    probes[index] = { name = name, purpose = source.text:match "^%-%-%- ([^\n]*)" or "", path = source.path }
  end
  return probes
end

--- With the commands.
---@param parser any
---@return string[]
function topics.names(parser)
  local names, seen = {}, {}
  local function add(name)
    if not seen[name] then table.insert(names, name) end
    seen[name] = true
  end
  for _, command in ipairs(parser._commands) do
    add(command._name)
  end
  for _, group in ipairs { topics.probes(), topics.pages(), topics.internals() } do
    for _, topic in ipairs(group) do
      add(topic.name)
    end
  end
  return names
end

return topics
