--- Which memory a process had allocated at each of its launches.
--- It keeps the allocations of one moment, and reaches another by replaying or undoing the events between, or from the
--- nearest snapshot.

---@class nt.Allocation
---@field id integer As in `run:allocations()`.
---@field base integer
---@field bytes integer
---@field name string? Of the launch's tensors in it, a module's variable or a pool's region.
---@field freed boolean? Only from `launch:nearest_allocation`.
---@field arg integer? The first of the launch's arguments that points into it, from 1.

--- A moment is a number of events, which are counted through all the processes that share an index.
---@class nt.Allocations
---@field events nt.Store|nt.Shelf
---@field saved nt.Store?
---@field first integer The earliest moment that can be reached.
---@field last integer
---@field last_launched integer The moment of the latest launch.
---@field open table<number, integer> The events that made those of the last moment, by address.
---@field open_count integer
---@field snapshots { moment: integer, first: integer, count: integer }[]
---@field applied integer
---@field live { id: integer, base: number, bytes: number, name: integer }[] By address, at the moment `applied`.
local Allocations = {}
Allocations.__index = Allocations

--- The least number of events between snapshots. After a larger snapshot, as many events as it has entries must pass,
--- so snapshots never take more room than the events.
local SNAPSHOT_SPACING = 128

---@param index nt.Index
---@return nt.Allocations
function Allocations.new(index)
  local now = index.events.count
  return setmetatable({
    events = index.events,
    saved = index.is_whole and index.snapshots or nil,
    first = now,
    last = now,
    last_launched = now,
    applied = now,
    open = {},
    open_count = 0,
    snapshots = { { moment = now, first = 1, count = 0 } },
    live = {},
  }, Allocations)
end

function Allocations:note_event()
  self.last = self.events.count
  local latest = self.snapshots[#self.snapshots]
  if not self.saved or self.last - latest.moment < math.max(SNAPSHOT_SPACING, latest.count) then return end
  table.insert(self.snapshots, { moment = self.last, first = self.saved.count + 1, count = self.open_count })
  for _, id in pairs(self.open) do
    self.saved:push().event = id
  end
end

---@param frame any A `struct frame_allocation`.
function Allocations:release(frame)
  local base = tonumber(frame.base) --[[@as number]]
  local id = self.open[base]
  if not id then return end
  self.open[base], self.open_count = nil, self.open_count - 1
  local made = self.events:edit(id)
  local bytes, name = tonumber(frame.bytes), frame.name
  if made then
    made.freed = true
    made.end_ns = tonumber(frame.time_ns)
    bytes = made.bytes
    name = made.name
    made.was_unused = frame.is_replaced ~= 0 and self.last_launched < id
  end
  local event = self.events:push()
  event.id, event.base, event.bytes, event.name = id, base, bytes, name
  event.is_replaced = frame.is_replaced ~= 0
  self:note_event()
end

---@param frame any A `struct frame_allocation`.
function Allocations:add(frame)
  self:release(frame)
  local event, base = self.events:push(), tonumber(frame.base) --[[@as number]]
  event.id, event.base, event.bytes, event.name = self.events.count, base, tonumber(frame.bytes), frame.name
  event.kind, event.device, event.start_ns = frame.kind, frame.device, tonumber(frame.time_ns)
  self.open[base], self.open_count = event.id, self.open_count + 1
  self:note_event()
end

--- The position of the last item whose `key` is at most `value`, or 0.
---@param items table[]
---@param key string
---@param value number
---@return integer
local function position_in(items, key, value)
  local low, high = 0, #items
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if items[middle][key] <= value then
      low = middle
    else
      high = middle - 1
    end
  end
  return low
end

---@param event any
---@return table
local function copy_of(event) return { id = event.id, base = event.base, bytes = event.bytes, name = event.name } end

---@param snapshot { moment: integer, first: integer, count: integer }
function Allocations:restore(snapshot)
  local live = {}
  for position = 1, snapshot.count do
    live[position] = copy_of(self.events:get(self.saved:get(snapshot.first + position - 1).event))
  end
  table.sort(live, function(a, b) return a.base < b.base end)
  self.live, self.applied = live, snapshot.moment
end

---@param moment integer
function Allocations:seek(moment)
  local nearest = self.saved and self.snapshots[position_in(self.snapshots, "moment", moment)]
  if nearest and nearest.count + moment - nearest.moment < math.abs(moment - self.applied) then
    self:restore(nearest)
  end
  while self.applied ~= moment do
    local forward = self.applied < moment
    local number = forward and self.applied + 1 or self.applied
    local event = self.events:get(number)
    local position = position_in(self.live, "base", event.base)
    -- Replaying an allocation adds it, and so does undoing a release.
    local is_allocation = event.id == number
    if is_allocation == forward then
      table.insert(self.live, position + 1, copy_of(event))
    else
      table.remove(self.live, position)
    end
    self.applied = self.applied + (forward and 1 or -1)
  end
end

--- The allocation that held `address` at `moment`.
---@param address number
---@param moment integer
---@return { id: integer, base: number, bytes: number, name: integer }?
function Allocations:find(address, moment)
  moment = math.max(moment, self.first)
  if moment ~= self.applied then self:seek(moment) end
  local allocation = self.live[position_in(self.live, "base", address)]
  return allocation and address < allocation.base + allocation.bytes and allocation or nil
end

--- The allocation that held `address` at `moment`, or else the last that had, or else the closest.
---@param address number
---@param moment integer
---@return { id: integer, base: number, bytes: number, name: integer }?, boolean? freed
function Allocations:nearest(address, moment)
  local holder = self:find(address, moment)
  if holder then return holder end
  for number = moment, self.first + 1, -1 do
    local earlier = self.events:get(number)
    local held_it = address >= earlier.base and address < earlier.base + earlier.bytes
    -- What a pool has divided up was not freed, and neither was anything that lay there before it.
    if held_it and earlier.is_replaced then break end
    if held_it then return copy_of(earlier), true end
  end
  local position = position_in(self.live, "base", address)
  local below, above = self.live[position], self.live[position + 1]
  if not (below and above) then return below or above end
  local past_below, before_above = address - (below.base + below.bytes), above.base - address
  return past_below < before_above and below or above
end

--- Inside the program, gives up the means to return to before `moment`.
---@param moment integer
function Allocations:forget_before(moment)
  self:seek(math.max(moment, self.applied))
  for number = self.first + 1, moment do
    self.events.items[number] = nil
  end
  self.first = math.max(self.first, moment)
end

return Allocations
