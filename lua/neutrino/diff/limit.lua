--- A bound on a metric's change: --max METRIC=5%, or --min METRIC=100.

---@class nt.Limit
---@field kind "max"|"min" Whether it bounds an increase or a decrease.
---@field metric string May hold `*`.
---@field amount number
---@field percent boolean
---@field text string As it was typed, with its option.
local Limit = {}
Limit.__index = Limit

--- Dividing by launches rounds, and a change that is just at its limit must pass.
local SLACK = 2 ^ -50

---@param kind "max"|"min"
---@param text string
---@return nt.Limit? limit
---@return string? problem
function Limit.parse(kind, text)
  local metric, digits, percent = text:match "^%s*(.-)%s*=%s*%+?([%d.][-+%d.eE]*)%s*(%%?)%s*$"
  local amount = tonumber(digits or "")
  if not amount or metric == "" or amount == math.huge then
    local why = text:find "=%s*%-" and ("the %s allowed, with no sign"):format(kind == "max" and "rise" or "fall")
    return nil, ("--%s needs METRIC=LIMIT, where LIMIT is %s, got '%s'"):format(kind, why or "such as 5% or 100", text)
  end
  local limit = { kind = kind, metric = metric, amount = amount, percent = percent == "%" }
  limit.text = ("--%s %s=%s%s"):format(kind, metric, digits, percent)
  return setmetatable(limit, Limit), nil
end

---@param name string
---@return boolean
function Limit:covers(name) return name:match("^" .. self.metric:gsub("[^%w*]", "%%%0"):gsub("%*+", ".*") .. "$") ~= nil end

--- Any change from 0 in the bounded direction breaches a percentage.
---@param base number
---@param new number
---@return boolean
function Limit:allows(base, new)
  local change = self.kind == "max" and new - base or base - new
  local allowed = self.percent and math.abs(base) * self.amount / 100 or self.amount
  return change <= allowed + math.abs(base) * SLACK
end

return Limit
