--- The source lines around a run's sites. They are copied into the run when it is made, and later only that copy is
--- read: the files may have changed, and a run from someone else must not make a report quote a file of ours.
local checksums = require "neutrino.run.checksums"
local fs = require "neutrino.sys.fs"
local json = require "neutrino.sys.json"
local libc = require "neutrino.sys.libc"
local secrets = require "neutrino.text.secrets"
local textfile = require "neutrino.sys.textfile"

local PLACE = "/raw/sources.json"
local ONLY = "NEUTRINO_ONLY_SOURCE"
local GENERATED = "^raw/generated/[^/]+$"
local EVERY_LINE = setmetatable({}, { __index = function() return true end })
local LARGEST_FILE, LONGEST_LINE = 2 ^ 25, 300

---@class nt.Sources
---@field private files table<string, table<string, string>|string> By relative path: the lines by their numbers, or the
---reason why there are none.
local Sources = {
  --- This many lines are kept on each side of a site's.
  CONTEXT = 6,
}
Sources.__index = Sources

---@param path string
---@param wanted table<integer, true>
---@param command string[] Whose secrets are masked.
---@return table<string, string>|string|nil lines Or why the file is not text. Nil if it cannot be read.
local function excerpt(path, wanted, command)
  local text, problem = textfile.read_if_small(path, LARGEST_FILE)
  if not text then return problem end
  text = secrets.mask_repeats(text, command)
  local lines, number, from = {}, 0, 1
  while from <= #text do
    local stop = text:find("\n", from, true) or #text + 1
    number = number + 1
    if wanted[number] then
      local line = text:sub(from, math.min(stop - 1, from + LONGEST_LINE - 1))
      if stop - from > LONGEST_LINE then line = line:gsub("[\192-\255][\128-\191]*$", "") .. "…" end
      lines[tostring(number)] = line:match "^.*%S" or ""
    end
    from = stop + 1
  end
  return json.object(lines)
end

--- For the runs that child processes make: one file stands for any source of its name, and no other is read.
---@param path string? Empty for no file, and nil for any.
function Sources.allow_only(path)
  if path then
    libc.setenv(ONLY, path, 1)
  else
    libc.unsetenv(ONLY)
  end
end

--- Copies the lines into a run that has just been made here.
---@param run nt.Run
---@return nt.Sources
function Sources.keep(run)
  local wanted, files = {}, {}
  local function want(site)
    if not (site.file and site.line) then return end
    local numbers = wanted[site.file] or {}
    for number = site.line - Sources.CONTEXT, site.line + Sources.CONTEXT do
      numbers[number] = true
    end
    wanted[site.file] = numbers
  end
  for _, kernel in ipairs(run.rows) do
    for _, site in ipairs((kernel.code:sites())) do
      want(site)
      for _, instruction in ipairs(site.body or {}) do
        want(instruction)
      end
    end
  end
  local only = os.getenv(ONLY)
  for _, kernel in ipairs(run.rows) do
    local generated = kernel.generated_source
    if generated and generated:find(GENERATED) then
      files[generated] = excerpt(run.folder .. "/" .. generated, EVERY_LINE, run.setup.command)
      wanted[generated] = nil
    end
  end
  for path, numbers in pairs(wanted) do
    if not only or only:match "[^/]*$" == path:match "[^/]*$" then
      files[run:relative(path)] = excerpt(only or path, numbers, run.setup.command)
    end
  end
  if next(files) then fs.write(run.folder .. PLACE, json.encode(files)) end
  return setmetatable({ files = files }, Sources)
end

--- The lines that a saved run holds, which may be none.
---@param folder string The one that holds raw/.
---@return nt.Sources
function Sources.load(folder)
  checksums.verify(folder, checksums.SOURCES)
  local read, files = pcall(json.decode, textfile.read_if_small(folder .. PLACE, LARGEST_FILE) or "{}", PLACE)
  return setmetatable({ files = read and type(files) == "table" and files or {} }, Sources)
end

--- Warnings about the files whose lines were not kept, because they are not UTF-8.
---@return string[]
function Sources:warnings()
  local warnings = {}
  for _, lines in pairs(self.files) do
    if type(lines) == "string" then table.insert(warnings, "source lines are not shown, because " .. lines) end
  end
  table.sort(warnings)
  return warnings
end

---@param file string As in a kernel's `lines`.
---@param number integer
---@return string?
function Sources:line(file, number)
  local lines = self.files[file]
  local text = type(lines) == "table" and lines[tostring(number)]
  return type(text) == "string" and text or nil
end

--- From the first line that starts so, to the end of what is kept.
---@param file string
---@param start string A pattern.
---@return string[]
function Sources:from(file, start)
  local lines, number = {}, 1
  while self:line(file, number) do
    local text = self:line(file, number) --[[@as string]]
    if #lines > 0 or text:find(start) then table.insert(lines, text) end
    number = number + 1
  end
  return lines
end

--- A line without its indent.
---@param file string
---@param number integer
---@return string?
function Sources:brief(file, number)
  local text = self:line(file, number)
  return text and text:match "^%s*(.*)"
end

return Sources
