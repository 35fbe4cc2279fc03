--- What there is help on: the pages of the manual, and the bundled probes.
local core = require "neutrino.sys.core"
local fs = require "neutrino.sys.fs"
local scripts = require "neutrino.script.scripts"

local topics = {}

--- Each has a `name`, its title as its `purpose`, and a `path`.
---@return { name: string, purpose: string, path: string }[]
function topics.pages()
  local pages = {}
  for index, path in ipairs(fs.list(core.prefix .. "/share/neutrino/docs", "*.md")) do
    pages[index] =
      { name = path:match "([^/]*)%.md$", purpose = fs.read(path):match "^# ([^\r\n]*)" or "", path = path }
  end
  return pages
end

---@return { name: string, purpose: string, path: string }[]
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
    names[#names + 1], seen[name] = not seen[name] and name or nil, true
  end
  for _, command in ipairs(parser._commands) do
    add(command._name)
  end
  for _, group in ipairs { topics.probes(), topics.pages() } do
    for _, topic in ipairs(group) do
      add(topic.name)
    end
  end
  return names
end

return topics
