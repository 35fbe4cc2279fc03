--- Named styles as escape sequences.
local CODES = { bold = 1, dim = 2, red = 31, green = 32, yellow = 33, blue = 34, magenta = 35, cyan = 36 }

---@param line string
---@param names? string such as "bold red"; nil leaves the text as it is
---@return string
return function(line, names)
  if not names or line == "" then return line end
  local codes = {}
  for name in names:gmatch "%S+" do
    codes[#codes + 1] = CODES[name] or error(("unknown style '%s'"):format(name), 2)
  end
  return ("\27[%sm%s\27[0m"):format(table.concat(codes, ";"), line)
end
