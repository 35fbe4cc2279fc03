--- How long things that run side by side, such as engines or streams, were busy and idle.
local ffi = require "ffi"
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

--- A lane's intervals are joined and set aside this many at a time, and are read back a few at a time.
local BATCH, READ_AHEAD = 2 ^ 15, 128
local PAIR = 2 * 8

--- Intervals in order that do not overlap. Those that `times` does not hold are in the temporary file.
---@class nt.Stretch
---@field lane integer
---@field times any Starts and ends, in turn.
---@field at integer
---@field count integer
---@field offset integer
---@field unread integer

--- One serves the whole process.
---@type file*?
local spill

--- Empties the lane. For their union it does not matter which end goes with which start, so the two are sorted apart.
---@param number integer
---@param lane nt.Lane
---@return nt.Stretch
local function union_of(number, lane)
  local starts, ends = lane.starts, lane.ends
  table.sort(starts)
  table.sort(ends)
  local times, count = ffi.new("double[?]", 2 * #starts), 0
  for index = 1, #starts do
    if count == 0 or starts[index] > times[count - 1] then
      times[count], count = starts[index], count + 2
    end
    times[count - 1] = ends[index]
  end
  lane.starts, lane.ends = {}, {}
  return { lane = number, times = times, at = 0, count = count, offset = 0, unread = 0 }
end

---@param stretch nt.Stretch
local function read_more(stretch)
  local pairs_read, file = math.min(stretch.unread, READ_AHEAD), assert(spill)
  assert(file:seek("set", stretch.offset))
  ffi.copy(stretch.times, assert(file:read(pairs_read * PAIR)), pairs_read * PAIR)
  stretch.at, stretch.count = 0, 2 * pairs_read
  stretch.offset, stretch.unread = stretch.offset + pairs_read * PAIR, stretch.unread - pairs_read
end

--- Where no temporary file can be written, it stays in memory.
---@param stretch nt.Stretch
---@return nt.Stretch
local function set_aside(stretch)
  spill = spill or io.tmpfile()
  local offset = spill and spill:seek "end"
  if spill and offset and spill:write(ffi.string(stretch.times, stretch.count / 2 * PAIR)) and spill:flush() then
    stretch.times, stretch.offset, stretch.unread = ffi.new("double[?]", 2 * READ_AHEAD), offset, stretch.count / 2
    read_more(stretch)
  end
  return stretch
end

---@param stretch nt.Stretch?
---@return number
local function next_start(stretch) return stretch and stretch.times[stretch.at] or math.huge end

--- Restores a binary heap, whose first stretch is the one whose next interval starts first.
---@param heap nt.Stretch[]
---@param place integer
local function sink(heap, place)
  while true do
    local child = next_start(heap[2 * place + 1]) < next_start(heap[2 * place]) and 2 * place + 1 or 2 * place
    if next_start(heap[child]) >= next_start(heap[place]) then return end
    heap[place], heap[child], place = heap[child], heap[place], child
  end
end

--- Walks through all the intervals in order of their starts.
---@param heap nt.Stretch[] Is used up.
---@param lane_count integer
---@param window nt.Window
---@return nt.BusyTimes
local function sweep(heap, lane_count, window)
  local busy, busy_until, gaps, idle, now = {}, {}, {}, 0, window.from
  local function idle_until(time)
    if time <= now then return end
    idle = idle + (time - now)
    if time - now >= (window.least_gap or 0) then table.insert(gaps, { from = now, length = time - now }) end
  end
  for lane = 1, lane_count do
    busy[lane], busy_until[lane] = 0, window.from
  end
  for place = #heap, 1, -1 do
    sink(heap, place)
  end
  while heap[1] do
    local stretch = heap[1]
    local lane, start, stop = stretch.lane, stretch.times[stretch.at], stretch.times[stretch.at + 1]
    idle_until(start)
    busy[lane] = busy[lane] + math.max(0, stop - math.max(start, busy_until[lane]))
    now, busy_until[lane], stretch.at = math.max(now, stop), math.max(busy_until[lane], stop), stretch.at + 2
    if stretch.at == stretch.count and stretch.unread > 0 then read_more(stretch) end
    if stretch.at == stretch.count then
      heap[1] = heap[#heap]
      heap[#heap] = nil
    end
    sink(heap, 1)
  end
  idle_until(window.to)
  table.sort(gaps, function(a, b)
    if a.length ~= b.length then return a.length > b.length end
    return a.from < b.from
  end)
  return { busy = busy, idle = idle, gaps = gaps }
end

--- Takes intervals one at a time and in any order, in a few megabytes however many they are.
---@param lane_count any
---@param window any
---@return fun(lane: integer, start: number, stop: number) add
---@return fun(): nt.BusyTimes finish
function intervals.busy_meter(lane_count, window)
  mistake.need(lane_count, "number", "the number of lanes")
  window = mistake.options(window, "from to least_gap", "a window")
  mistake.need(window.from, "number", "a window's from")
  mistake.need(window.to, "number", "a window's to")
  mistake.need(window.least_gap or 0, "number", "a window's least_gap")
  local lanes, stretches, times = {}, {}, nil
  for number = 1, lane_count do
    lanes[number] = { starts = {}, ends = {} }
  end
  local function add(number, start, stop)
    if times then mistake.raise "an interval cannot be added after the times have been taken" end
    local lane = lanes[number] or mistake.raise("a lane must be from 1 to %s, got %s", lane_count, mistake.show(number))
    mistake.need(start, "number", "each start of a lane")
    mistake.need(stop, "number", "each end of a lane")
    if not (window.from <= start and start <= stop and stop <= window.to) then
      mistake.raise("an interval must run forwards inside the window, got %s to %s", start, stop)
    end
    local count = #lane.starts + 1
    lane.starts[count], lane.ends[count] = start, stop
    if count == BATCH then table.insert(stretches, set_aside(union_of(number, lane))) end
  end
  local function finish()
    for number, lane in ipairs(lanes) do
      if lane.starts[1] then table.insert(stretches, union_of(number, lane)) end
    end
    times = times or sweep(stretches, #lanes, window)
    return times
  end
  return add, finish
end

---@param lanes any
---@param window any
---@return nt.BusyTimes
function intervals.busy_times(lanes, window)
  mistake.need(lanes, "table", "the lanes of nt.busy_times")
  local add, finish = intervals.busy_meter(#lanes, window)
  for number, lane in ipairs(lanes) do
    mistake.need(lane, "table", "a lane")
    mistake.need(lane.starts, "table", "a lane's starts")
    mistake.need(lane.ends, "table", "a lane's ends")
    for index = 1, math.max(#lane.starts, #lane.ends) do
      add(number, lane.starts[index], lane.ends[index])
    end
  end
  return finish()
end

return intervals
