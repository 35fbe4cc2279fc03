--- Conditions known only at run time, as ordered binary decision diagrams over predicate registers.
--- Equal conditions are the same object, so the compiler sees exactly when the arms of an `if` have joined again.
local logic = {}

---@class nt.Bool
---@field id integer
---@field atom string The predicate register that is tested first.
---@field rank integer Later atoms are tested first, so a longer path shares the code of its beginning.
---@field high nt.Condition
---@field low nt.Condition
---@field uniform boolean The same in every lane in which the probe fires.
local Bool = {}
logic.Bool = Bool

---@alias nt.Condition nt.Bool|boolean

---@class nt.Logic
---@field nodes table<string, nt.Bool>
---@field atoms table<string, nt.Bool>
---@field results table<string, nt.Condition>
---@field count integer
local Logic = {}
Logic.__index = Logic

local MOST_NODES = 200000

---@return nt.Logic
function logic.new() return setmetatable({ nodes = {}, atoms = {}, results = {}, count = 1 }, Logic) end

---@param condition nt.Condition
---@return integer
local function id_of(condition)
  if type(condition) == "boolean" then return condition and 1 or 0 end
  return condition.id
end

---@param condition nt.Condition
---@return boolean
function logic.is_uniform(condition) return type(condition) == "boolean" or condition.uniform end

---@param condition nt.Condition
---@return integer
local function rank_of(condition) return type(condition) == "boolean" and 0 or condition.rank end

--- What `condition` is when the atom of that rank is true, and when it is false.
---@param condition nt.Condition
---@param rank integer
---@return nt.Condition, nt.Condition
local function split(condition, rank)
  if type(condition) ~= "boolean" and condition.rank == rank then return condition.high, condition.low end
  return condition, condition
end

---@param fields table
---@return nt.Bool
function Logic:create(fields)
  self.count = self.count + 1
  if self.count > MOST_NODES then error("the probe's conditions are too intricate to compile", 0) end
  fields.id = self.count
  return setmetatable(fields, Bool)
end

---@param register string
---@param uniform boolean
---@return nt.Bool
function Logic:atom(register, uniform)
  self.atoms[register] = self.atoms[register]
    or self:create { atom = register, rank = self.count, high = true, low = false, uniform = uniform }
  return self.atoms[register]
end

---@param top nt.Bool Gives the atom.
---@param high nt.Condition
---@param low nt.Condition
---@return nt.Condition
function Logic:node(top, high, low)
  local atom = self.atoms[top.atom]
  if high == low then return high end
  if high == true and low == false then return atom end
  local key = top.rank .. " " .. id_of(high) .. " " .. id_of(low)
  local uniform = atom.uniform and logic.is_uniform(high) and logic.is_uniform(low)
  self.nodes[key] = self.nodes[key]
    or self:create { atom = top.atom, rank = top.rank, high = high, low = low, uniform = uniform }
  return self.nodes[key]
end

---@param test nt.Condition
---@param yes nt.Condition
---@param no nt.Condition
---@return nt.Condition
function Logic:choose(test, yes, no)
  if test == true or yes == no then return yes end
  if test == false then return no end
  if yes == true and no == false then return test end
  local key = id_of(test) .. " " .. id_of(yes) .. " " .. id_of(no)
  if self.results[key] == nil then
    local top = rank_of(yes) > rank_of(test) and yes or test
    top = rank_of(no) > rank_of(top) and no or top
    ---@cast top nt.Bool
    local test_high, test_low = split(test, top.rank)
    local yes_high, yes_low = split(yes, top.rank)
    local no_high, no_low = split(no, top.rank)
    self.results[key] =
      self:node(top, self:choose(test_high, yes_high, no_high), self:choose(test_low, yes_low, no_low))
  end
  return self.results[key]
end

---@param a nt.Condition
---@param b nt.Condition
---@return nt.Condition
function Logic:both(a, b) return self:choose(a, b, false) end

---@param a nt.Condition
---@param b nt.Condition
---@return nt.Condition
function Logic:either(a, b) return self:choose(a, true, b) end

---@param a nt.Condition
---@return nt.Condition
function Logic:opposite(a) return self:choose(a, false, true) end

--- A simpler condition that agrees with `condition` wherever `given` holds.
---@param condition nt.Condition
---@param given nt.Condition
---@return nt.Condition
function Logic:assuming(condition, given)
  if type(condition) == "boolean" or type(given) == "boolean" then return condition end
  local key = condition.id .. "|" .. given.id
  if self.results[key] == nil then
    local high, low = split(given, condition.rank)
    if given.rank > condition.rank then
      self.results[key] = self:assuming(condition, self:either(given.high, given.low))
    elseif high == false then
      self.results[key] = self:assuming(condition.low, low)
    elseif low == false then
      self.results[key] = self:assuming(condition.high, high)
    else
      self.results[key] = self:node(condition, self:assuming(condition.high, high), self:assuming(condition.low, low))
    end
  end
  return self.results[key]
end

return logic
