--- Puts source lines among code that is marked as nvdisasm marks it: //## File "PATH", line N
local textfile = require "neutrino.sys.textfile"

local source = {}

local LARGEST_FILE = 2 ^ 25

--- Code may come from someone else, so it can name only files that are plainly source.
local ENDINGS = " c cc cpp cxx cu cuh h hh hpp hxx inc inl ipp tcc py jl rs f f90 f95 cuf cl ptx mlir "

---@alias nt.LineFinder fun(file: string, line: integer): string?, string? The line, or nil and perhaps a reason.

--- Reads files as they are now. A relative path is from `folder`.
---@param folder string
---@return nt.LineFinder
function source.on_disk(folder)
  local files, problems = {}, {}
  local function read(file)
    local lines = {}
    local ending = (file:match "%.(%w+)$" or "?"):lower()
    if not ENDINGS:find(" " .. ending .. " ", 1, true) then return lines end
    local text, problem = textfile.read_if_small(file:find "^/" and file or folder .. "/" .. file, LARGEST_FILE)
    if not text then return lines, problem end
    for line in (text .. "\n"):gmatch "([^\n]*)\n" do
      table.insert(lines, line)
    end
    return lines
  end
  return function(file, number)
    if not files[file] then
      files[file], problems[file] = read(file)
    end
    return files[file][number], problems[file]
  end
end

--- PTX with marks in place of its .loc directives.
---@param ptx string
---@return string
function source.mark_ptx(ptx)
  local files = {}
  for number, path in ptx:gmatch '%.file%s+(%d+)%s+"(.-)"' do
    files[number] = path
  end
  return (
    ptx:gsub(
      "\t%.loc (%d+) (%d+)[^\n]*",
      function(file, line) return ('//## File "%s", line %s'):format(files[file] or "?", line) end
    )
  )
end

---@param marked string
---@return string
function source.strip(marked) return (("\n" .. marked):gsub("\n//## File [^\n]*", ""):sub(2)) end

--- Compilers write a letter such as an accented one as \ooo\ooo, and ptxas turns a path's last backslash into a slash.
---@param path string
---@return string
local function unescaped(path)
  path = path:gsub("(\\[0-3][0-7][0-7])/([23][0-7][0-7][^/\\]*)$", "%1\\%2")
  return (path:gsub("\\([0-3][0-7][0-7])", function(digits) return string.char(tonumber(digits, 8)) end))
end

--- Each change of line becomes a comment "// FILE:LINE  TEXT".
---@param marked string
---@param find nt.LineFinder
---@param missing table<string, string|true> Gains the files that could not be read, with the reason if it is known.
---@return string text, boolean has_lines
function source.interleave(marked, find, missing)
  local lines, last = {}, nil
  for line in marked:gmatch "[^\n]+" do
    local file, number = line:match '^//## File "(.-)", line (%d+)'
    file = file and unescaped(file)
    if not file then
      lines[#lines + 1] = line
    elseif last ~= number .. file then
      local text, problem = find(file, tonumber(number) --[[@as integer]])
      if not text then missing[file] = problem or true end
      lines[#lines + 1] = ("// %s:%s  %s")
        :format(file:match "[^/]*$", number, (text or ""):match "^%s*(.*)")
        :match "^.*%S"
      last = number .. file
    end
  end
  return table.concat(lines, "\n") .. "\n", last ~= nil
end

return source
