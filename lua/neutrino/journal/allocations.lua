--- Which memory a process had allocated at each of its launches.
--- It keeps the allocations of one moment, and reaches another by replaying or undoing the events between.

---@class nt.Allocation
---@field base integer
---@field bytes integer
---@field name string? Of a module's variable.
---@field arg integer? The first of the launch's arguments that points into it, from 1.

---@class nt.Allocations
---@field events { allocation: nt.Allocation, adds: boolean }[]
---@field count integer Of events so far, with those that have been forgotten.
---@field applied integer
---@field forgotten integer
---@field live nt.Allocation[] By address, after `applied` events.
local Allocations = {}
Allocations.__index = Allocations

---@return nt.Allocations
function Allocations.new()
  return setmetatable({ events = {}, count = 0, applied = 0, forgotten = 0, live = {} }, Allocations)
end

---@param allocation nt.Allocation
---@param adds boolean
function Allocations:note(allocation, adds)
  self.count = self.count + 1
  self.events[self.count] = { allocation = allocation, adds = adds }
end

--- The position of the last live allocation that starts at or below `address`, or 0.
---@param address number
---@return integer
function Allocations:position(address)
  local low, high = 0, #self.live
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if self.live[middle].base <= address then
      low = middle
    else
      high = middle - 1
    end
  end
  return low
end

---@param moment integer
function Allocations:seek(moment)
  while self.applied ~= moment do
    local forward = self.applied < moment
    local event = self.events[forward and self.applied + 1 or self.applied]
    local position = self:position(event.allocation.base)
    if event.adds == forward then
      table.insert(self.live, position + 1, event.allocation)
    elseif position > 0 then
      table.remove(self.live, position)
    end
    self.applied = self.applied + (forward and 1 or -1)
  end
end

--- The allocation that held `address` after `moment` events.
---@param address number
---@param moment integer
---@return nt.Allocation?
function Allocations:find(address, moment)
  self:seek(math.max(moment, self.forgotten))
  local allocation = self.live[self:position(address)]
  return allocation and address < allocation.base + allocation.bytes and allocation or nil
end

--- Gives up the means to return to before `moment`.
---@param moment integer
function Allocations:forget_before(moment)
  self:seek(math.max(moment, self.applied))
  for index = self.forgotten + 1, moment do
    self.events[index] = nil
  end
  self.forgotten = math.max(self.forgotten, moment)
end

return Allocations
