--- Sums, ranks and groups rows of any kind: totals, records, launches or kernels.
local list = require "neutrino.sys.list"
local mistake = require "neutrino.sys.mistake"

local groups = {}

--- An array, or an iterator.
---@alias nt.RowSource table[]|fun(): table?

--- The name of a field of each row, or a function of the row.
---@alias nt.Pick string|fun(row: any): any

---@param rows any
---@param what string
---@return table[]
function groups.collect(rows, what)
  if type(rows) ~= "function" then mistake.need(rows, "table", "the rows of " .. what) end
  return list.collect(rows)
end

--- An iterator is not collected, as it may have a row for each of a million launches.
---@param rows any
---@param pick any
---@param what string
---@param visit fun(row: table, picked: any)
local function each_picked(rows, pick, what, visit)
  if type(pick) ~= "function" and type(pick) ~= "string" then
    mistake.raise("%s needs a field's name or a function after its rows, got %s", what, mistake.show(pick))
  end
  local function offer(row)
    mistake.need(row, "table", "each row of " .. what)
    if type(pick) == "function" then return visit(row, pick(row)) end
    visit(row, row[pick])
  end
  if type(rows) == "function" then
    for row in rows do
      offer(row)
    end
  else
    for _, row in ipairs(groups.collect(rows, what)) do
      offer(row)
    end
  end
end

---@param picked any
---@param what string
---@return number
local function amount_of(picked, what)
  local amount = picked == true and 1 or picked or 0
  mistake.need(amount, "number", what)
  return amount
end

---@param rows any
---@param pick any
---@return number
function groups.total(rows, pick)
  local total = 0
  each_picked(rows, pick, "nt.total", function(_, picked) total = total + amount_of(picked, "what nt.total adds") end)
  return total
end

---@param rows any
---@param pick any
---@return table[]
function groups.rank(rows, pick)
  local given, amounts, order = {}, {}, {}
  each_picked(rows, pick, "nt.rank", function(row, picked)
    local index, amount = #given + 1, amount_of(picked, "what nt.rank goes by")
    given[index], amounts[index], order[index] = row, amount == amount and amount or -math.huge, index
  end)
  table.sort(order, function(a, b)
    if amounts[a] ~= amounts[b] then return amounts[a] > amounts[b] end
    return a < b
  end)
  for place, index in ipairs(order) do
    order[place] = given[index]
  end
  return order
end

---@param rows any
---@param pick any
---@return table[], table<any, table>
function groups.by_key(rows, pick)
  local sums, by_key = {}, {}
  each_picked(rows, pick, "nt.by_key", function(row, key)
    if getmetatable(row) then
      mistake.raise "nt.by_key sums plain tables; copy what you need of a launch or a kernel to one"
    end
    if key == nil and type(row.site) == "table" then key = row.site[pick] end
    if key == nil or key ~= key then mistake.raise("each row of nt.by_key needs a key, got %s", tostring(key)) end
    if not by_key[key] then
      by_key[key] = {}
      table.insert(sums, by_key[key])
    end
    local sum = by_key[key]
    for field, held in pairs(row) do
      if type(held) == "number" and field ~= "line" then
        sum[field] = (sum[field] or 0) + held
      elseif sum[field] == nil then
        sum[field] = held
      end
    end
    if type(pick) == "string" then sum[pick] = key end
  end)
  return sums, by_key
end

return groups
