--- Names for tables, columns and files, made from users' text.
local names = {}

local LONGEST = 100

--- In characters that need no quoting in SQL or a shell.
---@param text string
---@return string
function names.plain(text)
  local name = text:lower():gsub("[^%w]+", "_"):sub(1, LONGEST):gsub("^_", ""):gsub("_$", "")
  return (name:find "^%a" and not name:find "^sqlite_") and name or "t_" .. name
end

--- Gives a function that makes each name differ from the earlier ones, whatever its case, by a number.
---@return fun(name: string): string
function names.unique()
  local copies = {}
  return function(wanted)
    local name, key = wanted, wanted:lower()
    while copies[name:lower()] do
      copies[key] = copies[key] + 1
      name = wanted .. "_" .. copies[key]
    end
    copies[name:lower()] = 1
    return name
  end
end

return names
