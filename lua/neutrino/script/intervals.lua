--- How long things that run side by side, such as engines or streams, were busy and idle.
local mistake = require "neutrino.sys.mistake"

local intervals = {}

--- Intervals in any order: the Nth runs from `starts[N]` to `ends[N]`.
---@class nt.Lane
---@field starts number[]
---@field ends number[]

---@class nt.Window
---@field from number
---@field to number
---@field least_gap number? Shorter gaps are not listed. By default all are.

---@class nt.BusyTimes
---@field busy number[] For each lane.
---@field idle number How long no lane was busy.
---@field gaps { from: number, length: number }[] When no lane was busy, the longest first.

---@param lane any
---@param window nt.Window
local function check_lane(lane, window)
  mistake.need(lane, "table", "a lane")
  mistake.need(lane.starts, "table", "a lane's starts")
  mistake.need(lane.ends, "table", "a lane's ends")
  for index = 1, math.max(#lane.starts, #lane.ends) do
    local start, stop = lane.starts[index], lane.ends[index]
    mistake.need(start, "number", "each start of a lane")
    mistake.need(stop, "number", "each end of a lane")
    if not (window.from <= start and start <= stop and stop <= window.to) then
      mistake.raise("an interval must run forwards inside the window, got %s to %s", start, stop)
    end
  end
end

--- Times usually come in order, and then they need neither a copy nor a sort.
---@param times number[]
---@return number[]
local function in_order(times)
  for index = 2, #times do
    if times[index] < times[index - 1] then
      local copy = table.move(times, 1, #times, 1, {})
      table.sort(copy)
      return copy
    end
  end
  return times
end

--- The same time, as intervals in order that do not overlap. For this it does not matter which end goes with which
--- start, so the two are sorted apart.
---@param lane nt.Lane
---@return nt.Lane union, number length
local function union_of(lane)
  local starts, ends = in_order(lane.starts), in_order(lane.ends)
  local union, count = { starts = {}, ends = {} }, 0
  for index = 1, #starts do
    if count == 0 or starts[index] > union.ends[count] then
      count = count + 1
      union.starts[count] = starts[index]
    end
    union.ends[count] = ends[index]
  end
  local length = 0
  for index = 1, count do
    length = length + (union.ends[index] - union.starts[index])
  end
  return union, length
end

--- Walks through all the lanes' intervals in order of their starts.
---@param unions nt.Lane[]
---@param window nt.Window
---@return number idle, table[] gaps
local function find_gaps(unions, window)
  local upcoming, gaps, idle, now = {}, {}, 0, window.from
  for lane = 1, #unions do
    upcoming[lane] = 1
  end
  while now < window.to do
    local earliest, start = nil, window.to
    for lane, union in ipairs(unions) do
      local candidate = union.starts[upcoming[lane]]
      if candidate and candidate < start then
        earliest, start = lane, candidate
      end
    end
    if start > now then
      idle = idle + (start - now)
      if start - now >= (window.least_gap or 0) then table.insert(gaps, { from = now, length = start - now }) end
    end
    if not earliest then break end
    now = math.max(now, unions[earliest].ends[upcoming[earliest]])
    upcoming[earliest] = upcoming[earliest] + 1
  end
  table.sort(gaps, function(a, b)
    if a.length ~= b.length then return a.length > b.length end
    return a.from < b.from
  end)
  return idle, gaps
end

---@param lanes any
---@param window any
---@return nt.BusyTimes
function intervals.busy_times(lanes, window)
  mistake.need(lanes, "table", "the lanes of nt.busy_times")
  window = mistake.options(window, "from to least_gap", "nt.busy_times")
  mistake.need(window.from, "number", "a window's from")
  mistake.need(window.to, "number", "a window's to")
  mistake.need(window.least_gap or 0, "number", "a window's least_gap")
  local unions, busy = {}, {}
  for index, lane in ipairs(lanes) do
    check_lane(lane, window)
    unions[index], busy[index] = union_of(lane)
  end
  local idle, gaps = find_gaps(unions, window)
  return { busy = busy, idle = idle, gaps = gaps }
end

return intervals
