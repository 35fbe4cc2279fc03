--- Arrays that are also their own iterators, so that both `for x in list do` and `ipairs(list)` work.
local list = {}

---@type table<table, table<any, integer>>
local positions = setmetatable({}, { __mode = "k" })

local List = {
  __call = function(items, _, previous)
    if previous == nil then return items[1] end
    local known = positions[items]
    if not known or items[known[previous]] ~= previous then
      known = {}
      for index, item in ipairs(items) do
        known[item] = index
      end
      positions[items] = known
    end
    return items[known[previous] + 1]
  end,
}

--- A copy of `items`, which are all different.
---@generic T
---@param items T[]
---@return T[]|fun(): T
function list.of(items)
  local copy = {}
  for index, item in ipairs(items) do
    copy[index] = item
  end
  return setmetatable(copy, List)
end

--- The items of an array or an iterator, as an array.
---@param items any
---@return any[]
function list.collect(items)
  if type(items) == "table" then return items end
  local collected = {}
  for item in items do
    collected[#collected + 1] = item
  end
  return collected
end

return list
