--- What --help prints, from a command's grammar and to the terminal's width.
local terminal = require "neutrino.text.terminal"
local text = require "neutrino.text"

local usage = {}

local USUAL_COLUMNS, WIDEST_TERM = 100, 26

--- Terms and their meanings, in two columns. A long term has a line to itself.
---@param out neutrino.Terminal
---@param title string
---@param entries { [1]: string, [2]: string? }[]
function usage.list(out, title, entries)
  if #entries == 0 then return end
  local indent = 0
  for _, entry in ipairs(entries) do
    indent = math.max(indent, #entry[1] <= WIDEST_TERM and #entry[1] + 4 or 0)
  end
  out:line("\n", out:style(title .. ":", "bold"))
  for _, entry in ipairs(entries) do
    local term = "  " .. entry[1]
    if #term + 2 > indent then
      out:line(out:style(term, "cyan"))
      term = ""
    end
    out:paragraph(entry[2] or "", { prefix = text.pad(term, indent), style = "cyan" })
  end
end

--- How its value is named, or nil for a flag.
---@param element any An option or an argument of argparse's.
---@return string?
function usage.value_of(element)
  if element._maxargs == 0 then return nil end
  return element._choices and table.concat(element._choices, "|")
    or element._argname
    or element._name:gsub("^%-+", ""):upper()
end

---@param elements any[]
---@return any[]
function usage.visible(elements)
  local found = {}
  for _, element in ipairs(elements) do
    if not element._hidden then found[#found + 1] = element end
  end
  return found
end

---@param command any
---@return string
local function synopsis(command)
  if command._usage then return command._usage end
  if #command._commands > 0 then return "Usage: neutrino COMMAND [options]" end
  local words = { "Usage: neutrino", command._name }
  for _, argument in ipairs(usage.visible(command._arguments)) do
    local word = usage.value_of(argument) .. (argument._maxargs > 1 and "..." or "")
    words[#words + 1] = argument._minargs == 0 and "[" .. word .. "]" or word
  end
  return table.concat(words, " ") .. (#command._options > 1 and " [options]" or "")
end

---@param out neutrino.Terminal
---@param command any The parser, or one of its commands.
function usage.print(out, command)
  local arguments, commands, options = {}, {}, {}
  for index, argument in ipairs(usage.visible(command._arguments)) do
    arguments[index] = { usage.value_of(argument), argument._description }
  end
  for index, inner in ipairs(usage.visible(command._commands)) do
    commands[index] = { inner._name, inner._description }
  end
  for index, option in ipairs(usage.visible(command._options)) do
    local value = usage.value_of(option)
    options[index] = { table.concat(option._aliases, ", ") .. (value and " " .. value or ""), option._description }
  end
  table.insert(options, table.remove(options, 1))
  for line in synopsis(command):gmatch "[^\n]+" do
    local start, rest = line:match "^(.-neutrino %S+ ?)(.*)$"
    out:paragraph(rest or line, { prefix = start })
  end
  out:line()
  out:paragraph(command._description or "")
  usage.list(out, "Commands", commands)
  usage.list(out, "Arguments", arguments)
  usage.list(out, "Options", options)
  if command._epilog then
    out:line()
    out:paragraph(command._epilog)
  end
end

--- Help is wrapped even in a pipe, which usually leads to a pager.
---@return neutrino.Terminal
function usage.terminal()
  local out = terminal.open(io.stdout)
  out.columns = math.min(out.columns or USUAL_COLUMNS, 120)
  return out
end

--- Takes the place of argparse's `get_help`, which neither wraps nor aligns options that have two names.
---@param command any
---@return string
function usage.text(command)
  return (usage.terminal():to_string(function(out) usage.print(out, command) end):gsub("\n$", ""))
end

return usage
