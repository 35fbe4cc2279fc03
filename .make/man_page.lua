-- Prints neutrino(1), from the commands' grammar and two tables of docs/commands.md.
local arguments = require "neutrino.cli.arguments"
local core = require "neutrino.sys.core"

local function escape(text)
  text = text:gsub("\\", "\\e"):gsub("%-", "\\-"):gsub("%[([^%]]*)%]%b()", "%1")
  text = text:gsub("`([^`]*)`", "\\fB%1\\fR"):gsub("'", "\\(aq")
  return (("\n" .. text):gsub("\n%.", "\n\\&."):sub(2))
end

local function entry(term, meaning) print((".TP\n\\fB%s\\fR\n%s"):format(escape(term), escape(meaning))) end

local function describe_command(command)
  print(".SS " .. command._name)
  print(".nf\n" .. escape(command:get_usage():gsub("^Usage: ", ""):gsub("\n       ", "\n")) .. "\n.fi\n.PP")
  print(escape(command._description))
  for _, argument in ipairs(command._arguments) do
    if argument._description then entry(argument._argname or argument._name, argument._description) end
  end
  for _, option in ipairs(command._options) do
    local value = option._maxargs > 0 and " " .. table.concat(option:_get_argument_list(), " ") or ""
    if option._name ~= "-h" then entry(table.concat(option._aliases, ", ") .. value, option._description) end
  end
end

local function copy_table(page, heading)
  local section = assert((page .. "\n## "):match("\n## " .. heading .. "\n(.-)\n## "), heading)
  print(".SH " .. heading:upper())
  for term, meaning in section:match("|%-%-%-[^\n]*(.*)"):gmatch "\n| (.-) | ([^\n]*) |" do
    entry(term:gsub("`", ""), meaning)
  end
end

local parser = arguments.grammar()
print(('.TH NEUTRINO 1 "" "neutrino %s" "User Commands"'):format(core.VERSION))
print ".SH NAME\nneutrino \\- probe the kernels of an unmodified CUDA program with Lua scripts"
print(".SH SYNOPSIS\n.nf\n" .. escape "`neutrino run` [SCRIPT...] [options] -- COMMAND...")
print(escape "`neutrino` COMMAND [options]" .. "\n.fi")
print ".SH DESCRIPTION"
print(escape [[
Neutrino intercepts a program's calls to the CUDA driver, splices probes into each kernel's PTX, and runs your analysis
on what they record. With no GPU, the program runs on Neutrino's own CPU device.
`neutrino list` shows the bundled probes, and `neutrino help` the pages of the manual.
Start with `neutrino help getting-started`.]])
print ".SH COMMANDS"
for _, command in ipairs(parser._commands) do
  describe_command(command)
end
local page = assert(io.open "docs/commands.md"):read "*a"
copy_table(page, "Exit status")
copy_table(page, "Environment")
print(".SH EXAMPLES\n.nf\n" .. escape "neutrino run dmat -- ./app\nneutrino run metrics -k saxpy -o before -- ./app")
print(escape "neutrino diff before after --max 'gmem.*=5%'" .. "\n.fi")
