--- Runs the commands of a page of the manual, so that a tutorial cannot drift from the product.
---
--- Commands are the lines of its `console` blocks that start with "$ ", and may go on after a backslash. The lines
--- under one are what it must print, on either stream and in that order. Runs of spaces count as one, and "..." stands
--- for any text in a line. A command must exit with 0, unless it ends in a comment such as "# exits with 1".
---
--- A block that opens as "```lua FILE" is written to that file before the next command, and "```lua FILE continued"
--- is added to its end.
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local tutorial = {}

---@class tutorial.Step
---@field command string
---@field shown string[]
---@field files table<string, string> What the page has written so far, by name.
---@field output string? Once it has run.

---@param page string
---@return tutorial.Step[]
function tutorial.steps(page)
  local steps, files = {}, {}
  for opening, block in shell.read(page):gmatch "\n```([^\n]*)\n(.-\n)```" do
    local name, rest = opening:match "^lua (%S+)(.*)"
    if name then files[name] = (rest == " continued" and files[name] or "") .. block end
    for line in (opening == "console" and block or ""):gsub("\\\n", " "):gmatch "(.-)\n" do
      if line:sub(1, 2) == "$ " then
        steps[#steps + 1] = { command = line:sub(3), shown = {}, files = {} }
        for file, text in pairs(files) do
          steps[#steps].files[file] = text
        end
      elseif line:find "%S" then
        table.insert(assert(steps[#steps], page .. " shows output before any command").shown, line)
      end
    end
  end
  return steps
end

---@param text string
---@return string
local function squeezed(text) return (text:gsub("[ \t]+", " "):gsub("^ ", ""):gsub(" $", "")) end

---@param step tutorial.Step
local function check_output(step)
  local output, from = squeezed(step.output), 1
  for _, line in ipairs(step.shown) do
    local pattern = squeezed(line):gsub("%p", "%%%0"):gsub(" ?%%%.%%%.%%%. ?", "[^\n]-")
    local _, last = output:find(pattern, from)
    if not last then error(("'%s' did not print\n%s\nbut\n%s"):format(step.command, line, step.output), 0) end
    from = last + 1
  end
end

--- Runs a page's commands in a new folder, with `neutrino` and `nvcc` on the path. Raises unless each does as shown.
---@param page string
---@param files? string[] Copied to the same paths in that folder.
---@param more_env? table<string, string> Further variables. Its PATH is searched after those two.
---@return tutorial.Step[] steps, string folder
function tutorial.run(page, files, more_env)
  local steps, folder = tutorial.steps(page), shell.scratch "tutorial"
  assert(#steps > 0, page .. " has no commands")
  for _, file in ipairs(files or {}) do
    shell.write(folder .. "/" .. file, shell.read(file))
  end
  local env = { PATH = os.getenv "PATH", NEUTRINO_CACHE = shell.build .. "/scratch/cache", COLUMNS = false }
  for name, value in pairs(more_env or {}) do
    env[name] = value
  end
  env.PATH = ("%s/bin:%s/bin:%s"):format(shell.build, cuda.home, env.PATH)
  for _, step in ipairs(steps) do
    for name, text in pairs(step.files) do
      shell.write(folder .. "/" .. name, text)
    end
    local status, output = shell.run(
      { "sh", "-c", "exec 2>&1; " .. step.command },
      { cwd = folder, env = env, timeout = 600 }
    )
    step.output = output
    if status ~= tonumber(step.command:match "# exits with (%d+)$" or 0) then
      error(("'%s' exited with %d\n%s"):format(step.command, status, output), 0)
    end
    check_output(step)
  end
  return steps, folder
end

return tutorial
