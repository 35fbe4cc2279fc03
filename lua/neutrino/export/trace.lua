--- Tracks and slices in Perfetto's own format. The numbers are those of its trace_packet.proto and track_event.proto.
local Protobuf = require "neutrino.export.protobuf"

local PACKET = { self = 1, timestamp = 8, sequence = 10, event = 11, interned = 12, flags = 13, descriptor = 60 }
local DESCRIPTOR = { uuid = 1, name = 2, process = 3, thread = 4, parent = 5, child_ordering = 11, rank = 12 }
local EVENT = { annotation = 4, type = 9, name_id = 10, track = 11, name = 23, flow = 47 }
local ANNOTATION = { name_id = 1, boolean = 2, unsigned = 3, double = 5, string = 6 }
local INTERNED = { event_name = 2, annotation_name = 3, id = 1, name = 2 }
local STATE_CLEARED, NEEDS_STATE, BY_RANK = 1, 2, 3
local BEGIN, END, INSTANT = 1, 2, 3

--- Later names are written in full, so that a new one for each range costs no memory.
local MOST_INTERNED = 20000
local MOST_LANES = 64

--- Slices on a track must nest, so those that overlap go on lanes: tracks of one name, which the UI shows as one.
---@class nt.Track
---@field name string
---@field parent integer
---@field rank integer
---@field lanes integer[]
---@field free_from number[]
---@field replaced integer

---@class nt.Trace
---@field output nt.Output
---@field message nt.Protobuf
---@field track_count integer
---@field interned table<integer, table<string, integer>> By kind.
---@field interned_count integer
local Trace = {}
Trace.__index = Trace

---@param flags integer
---@return integer
function Trace:open_packet(flags)
  local start = self.message:open(PACKET.self)
  self.message:unsigned(PACKET.sequence, 1)
  self.message:unsigned(PACKET.flags, flags)
  return start
end

---@param ... integer The messages that are open, from the innermost to the packet.
function Trace:close_packet(...)
  for index = 1, select("#", ...) do
    self.message:close((select(index, ...)))
  end
  self:flush()
end

function Trace:flush()
  self.message:drain(self.output.pending)
  self.output:relieve()
end

---@param output nt.Output
---@return nt.Trace
function Trace.new(output)
  local interned = { [INTERNED.event_name] = {}, [INTERNED.annotation_name] = {} }
  local trace = { output = output, message = Protobuf.new(), track_count = 0, interned = interned, interned_count = 0 }
  setmetatable(trace, Trace):close_packet(trace:open_packet(STATE_CLEARED))
  return trace
end

---@param kind integer
---@param name string
---@return integer
function Trace:intern(kind, name)
  local ids, message = self.interned[kind], self.message
  if ids[name] then return ids[name] end
  self.interned_count = self.interned_count + 1
  ids[name] = self.interned_count
  local packet, data, entry = self:open_packet(NEEDS_STATE), message:open(PACKET.interned), message:open(kind)
  message:unsigned(INTERNED.id, ids[name])
  message:string(INTERNED.name, name)
  self:close_packet(entry, data, packet)
  return ids[name]
end

--- Describes a new track, and gives its id.
---@param fill fun(message: nt.Protobuf)
---@return integer
function Trace:describe(fill)
  self.track_count = self.track_count + 1
  local packet, descriptor = self:open_packet(0), self.message:open(PACKET.descriptor)
  self.message:unsigned(DESCRIPTOR.uuid, self.track_count)
  fill(self.message)
  self:close_packet(descriptor, packet)
  return self.track_count
end

---@param pid integer
---@param name string
---@return integer
function Trace:process(pid, name)
  return self:describe(function(message)
    local start = message:open(DESCRIPTOR.process)
    message:unsigned(1, pid)
    message:string(6, name)
    message:close(start)
  end)
end

---@param pid integer
---@param id integer
---@param name string
---@return integer
function Trace:thread(pid, id, name)
  return self:describe(function(message)
    local start = message:open(DESCRIPTOR.thread)
    message:unsigned(1, pid)
    message:unsigned(2, id)
    message:string(5, name)
    message:close(start)
  end)
end

--- A plain track, whose children stand in the order of their ranks.
---@param parent integer
---@param name string
---@param rank integer
---@return integer
function Trace:group(parent, name, rank)
  return self:describe(function(message)
    message:unsigned(DESCRIPTOR.parent, parent)
    message:string(DESCRIPTOR.name, name)
    message:unsigned(DESCRIPTOR.rank, math.min(rank, 2 ^ 31 - 1))
    message:unsigned(DESCRIPTOR.child_ordering, BY_RANK)
  end)
end

--- One whose slices may overlap.
---@param parent integer
---@param name string
---@param rank integer
---@return nt.Track
function Trace.track(parent, name, rank)
  return { parent = parent, name = name, rank = rank, lanes = {}, free_from = {}, replaced = 0 }
end

--- The first lane of the track on which nothing ends after the slice starts.
---@param track nt.Track
---@param start_ns integer
---@param end_ns integer
---@return integer
function Trace:lane(track, start_ns, end_ns)
  local free_from, lane = track.free_from, 1
  while lane <= #free_from and free_from[lane] > start_ns do
    lane = lane + 1
  end
  if lane > #free_from then
    if lane > MOST_LANES then
      lane = track.replaced % MOST_LANES + 1
      track.replaced = track.replaced + 1
    end
    track.lanes[lane] = self:group(track.parent, track.name, track.rank)
  end
  free_from[lane] = end_ns
  return track.lanes[lane]
end

---@param message nt.Protobuf
---@param name_id integer
---@param value number|string|boolean
local function annotate(message, name_id, value)
  local start = message:open(EVENT.annotation)
  message:unsigned(ANNOTATION.name_id, name_id)
  if type(value) == "string" then
    message:string(ANNOTATION.string, value)
  elseif type(value) == "boolean" then
    message:unsigned(ANNOTATION.boolean, value and 1 or 0)
  elseif value >= 0 and value < 2 ^ 62 and value % 1 == 0 then
    message:unsigned(ANNOTATION.unsigned, value)
  else
    message:fixed(ANNOTATION.double, "real", value)
  end
  message:close(start)
end

--- Names and values in turn. A pair whose value is nil is left out.
---@alias nt.TraceArguments { count: integer, [integer]: any }

local NO_ARGUMENTS = { count = 0 }

---@param type integer
---@param lane integer
---@param time_ns integer
---@param name string?
---@param arguments nt.TraceArguments
---@param flow integer?
function Trace:event(type, lane, time_ns, name, arguments, flow)
  local message, names = self.message, self.interned[INTERNED.annotation_name]
  local name_id = name and self.interned[INTERNED.event_name][name]
  if name and not name_id and self.interned_count < MOST_INTERNED then
    name_id = self:intern(INTERNED.event_name, name)
  end
  for index = 1, arguments.count, 2 do
    if not names[arguments[index]] then self:intern(INTERNED.annotation_name, arguments[index]) end
  end
  local packet = self:open_packet(NEEDS_STATE)
  message:unsigned(PACKET.timestamp, time_ns)
  local event = message:open(PACKET.event)
  message:unsigned(EVENT.type, type)
  message:unsigned(EVENT.track, lane)
  if name_id then
    message:unsigned(EVENT.name_id, name_id)
  elseif name then
    message:string(EVENT.name, name)
  end
  if flow then message:fixed(EVENT.flow, "whole", flow) end
  for index = 1, arguments.count, 2 do
    local value = arguments[index + 1]
    if value ~= nil then annotate(message, names[arguments[index]], value) end
  end
  message:close(event)
  message:close(packet)
  self:flush()
end

--- Slices that share a flow are joined by an arrow.
---@param lane integer
---@param name string
---@param start_ns integer
---@param end_ns integer? Nil for an instant.
---@param arguments nt.TraceArguments?
---@param flow integer?
function Trace:slice(lane, name, start_ns, end_ns, arguments, flow)
  self:event(end_ns and BEGIN or INSTANT, lane, start_ns, name, arguments or NO_ARGUMENTS, flow)
  if end_ns then self:event(END, lane, end_ns, nil, NO_ARGUMENTS) end
end

return Trace
