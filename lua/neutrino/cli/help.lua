--- neutrino help
local arguments = require "neutrino.cli.arguments"
local scripts = require "neutrino.scripts"

--- A script is explained by the comment that it opens with.
---@param source nt.Source
---@return string
local function opening_comment(source)
  local lines = {}
  for line in source.text:gmatch "(.-)\r?\n" do
    if not line:match "^%-%-" then break end
    lines[#lines + 1] = line:gsub("^%-+ ?", "")
  end
  return table.concat(lines, "\n")
end

---@param console nt.Console
---@param options table
---@return integer
return function(console, options)
  local help = arguments.help(options.topic)
  local source = not help and scripts.find(options.topic)
  if not help and not source then
    error(
      ("there is no help on '%s'; try a command, or one of %s"):format(
        options.topic,
        table.concat(scripts.bundled(), ", ")
      ),
      0
    )
  end
  for line in
    ((help or opening_comment(source --[[@as nt.Source]])) .. "\n"):gmatch "(.-)\n"
  do
    console.out:line(console.out:style(line))
  end
  return 0
end
