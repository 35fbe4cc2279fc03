--- Runs a probe's bytecode at compile time, on values that stand for what the device will compute.
---
--- The body's own branches disappear. Where a condition is known only at run time, both arms are followed, each with
--- the condition under which a lane takes it; where they meet, their variables are merged with selects. Effects are
--- guarded by that condition, so the warp stays together for its votes and shuffles. Paths advance in the order of
--- the bytecode, so every path that reaches an instruction has merged before it runs, and loops simply unroll.
local bytecode = require "neutrino.compiler.bytecode"
local freeze = require "neutrino.compiler.freeze"
local operations = require "neutrino.compiler.operations"
local value = require "neutrino.compiler.value"

local interpreter = {}

--- Functions that the compiler implements itself. Each takes the context, then the call's arguments.
---@type table<function, fun(context: nt.Context, ...: any): ...>
interpreter.intrinsics = {}

local MOST_STEPS, DEEPEST_CALL = 1000000, 64

---@class nt.Path
---@field slots table<integer, any>
---@field condition nt.Condition

---@class nt.Frame
---@field context nt.Context
---@field closure nt.Closure
---@field varargs nt.List
---@field slots table<integer, any> Of the path that is running.
---@field pc integer
---@field extra integer How many values the last call or `...` of unknown length gave.
---@field waiting table<integer, nt.Path>
---@field loops table<integer, nt.Condition> The lanes that last went round each `while`.
---@field line integer
---@field results nt.List?
---@field returned nt.Condition The lanes that have returned.
local Frame = {}
Frame.__index = Frame

---@alias nt.List { n: integer, [integer]: any }

---@return nt.List
local function pack(...) return { n = select("#", ...), ... } end

---@param slot integer
---@return any
function Frame:get(slot) return value.on_path(self.context.code, self.slots[slot], self.context.path) end

--- The instruction's last operand.
---@param instruction nt.Instruction
---@return any
function Frame:last(instruction)
  if instruction.is_slot then return self:get(instruction.d) end
  return instruction.constant
end

---@param first integer
---@param count integer
---@return nt.List
function Frame:list(first, count)
  local list = { n = count }
  for index = 1, count do
    list[index] = self:get(first + index - 1)
  end
  return list
end

--- Puts `list` in the slots from `first`. As in the bytecode, `wanted` is the count plus one, or 0 for all.
---@param first integer
---@param wanted integer
---@param list nt.List
function Frame:spread(first, wanted, list)
  local count = wanted - 1
  if wanted == 0 then
    count = list.n
    self.extra = count
  end
  for index = 1, count do
    self.slots[first + index - 1] = list[index]
  end
end

--- Leaves a path waiting at `pc`, merged with any that is there already.
---@param pc integer
---@param path nt.Path
function Frame:send(pc, path)
  local other, code = self.waiting[pc], self.context.code
  if not other then
    self.waiting[pc] = path
    return
  end
  local either = code.logic:either(path.condition, other.condition)
  local came_this_way = code.logic:assuming(path.condition, either)
  other.condition = either
  for slot = 0, self.closure.slots - 1 do
    other.slots[slot] = value.select(code, came_this_way, path.slots[slot], other.slots[slot])
  end
end

--- Sends the lanes in which `condition` holds along a jump, and keeps the rest on the current path.
---@param condition nt.Condition
---@param jump nt.Instruction
---@param copy { slot: integer, value: any }? Set in the lanes that jump.
function Frame:branch(condition, jump, copy)
  local context, logic = self.context, self.context.code.logic
  local jumping = logic:both(context.path, condition)
  if not jumping then return end
  context.path = logic:both(context.path, logic:opposite(condition))
  local slots = self.slots
  if context.path then
    slots = {}
    for slot, held in pairs(self.slots) do
      slots[slot] = held
    end
  end
  if copy then slots[copy.slot] = copy.value end
  self:send(jump.target, { slots = slots, condition = jumping })
end

---@param list nt.List
function Frame:finish(list)
  local context = self.context
  local earlier = self.results
  if earlier then
    local came_this_way =
      context.code.logic:assuming(context.path, context.code.logic:either(context.path, self.returned))
    for index = 1, math.max(list.n, earlier.n) do
      list[index] = value.select(context.code, came_this_way, list[index], earlier[index])
    end
    list.n = math.max(list.n, earlier.n)
  end
  self.results, self.returned = list, context.code.logic:either(context.path, self.returned)
  context.path = false
end

---@param fn any
---@param arguments nt.List
---@return nt.List
function Frame:call(fn, arguments) return interpreter.call(self.context, fn, arguments) end

--- Takes up the earliest waiting path. Returns false when none is left.
---@return boolean
function Frame:resume()
  if self.context.path then
    if next(self.waiting) == nil then return true end
    self:send(self.pc, { slots = self.slots, condition = self.context.path })
  end
  local earliest
  for pc in pairs(self.waiting) do
    earliest = math.min(pc, earliest or pc)
  end
  if not earliest then return false end
  local path = self.waiting[earliest]
  self.waiting[earliest] = nil
  self.pc, self.slots = earliest, path.slots
  self.context.path = path.condition
  return true
end

---@param context nt.Context
---@param closure nt.Closure
---@param arguments nt.List
---@return nt.List
local function inline(context, closure, arguments)
  if #context.calls == DEEPEST_CALL then error("calls nest too deeply; recursion must end at compile time", 0) end
  local frame = setmetatable({
    context = context,
    closure = closure,
    varargs = pack(unpack(arguments, closure.parameters + 1, arguments.n)),
    slots = {},
    pc = 1,
    line = 0,
    extra = 0,
    waiting = {},
    loops = {},
    returned = false,
  }, Frame)
  frame:spread(0, closure.parameters + 1, arguments)
  context.calls[#context.calls + 1] = frame
  while frame:resume() do
    context.steps = context.steps + 1
    local instruction = closure.code[frame.pc]
    frame.line, frame.pc = instruction.line, frame.pc + 1
    if context.steps > MOST_STEPS then
      error(("the probe's loops unroll too far, past %d steps"):format(MOST_STEPS), 0)
    end
    local operation = operations[instruction.op] or error("this construct cannot run on the device", 0)
    operation(frame, instruction)
  end
  context.calls[#context.calls] = nil
  context.path = frame.returned
  return frame.results
end

local RUNS_AT_COMPILE_TIME = { tostring = true, tonumber = true, pairs = true, next = true, ["table.concat"] = true }

---@param name string
---@param fn function
---@param arguments nt.List
---@return nt.List
local function call_on_constants(name, fn, arguments)
  local pure = RUNS_AT_COMPILE_TIME[name]
    or name:match "^string%."
    or name:match "^bit%."
    or (name:match "^math%." and not name:match "random")
  if not pure then error(name .. " cannot run on the device; save values in a map, and use them in a callback", 0) end
  for index = 1, arguments.n do
    if value.is_run_time(arguments[index]) then error(name .. " works only on constants in a probe", 0) end
  end
  return pack(fn(unpack(arguments, 1, arguments.n)))
end

---@param context nt.Context
---@param fn any
---@param arguments nt.List
---@return nt.List
function interpreter.call(context, fn, arguments)
  if type(fn) ~= "function" then error("expected a function to call, got " .. value.describe(fn), 0) end
  local intrinsic = interpreter.intrinsics[fn]
  if intrinsic then return pack(intrinsic(context, unpack(arguments, 1, arguments.n))) end
  if freeze.opaque[fn] or not bytecode.is_lua(fn) then
    return call_on_constants(freeze.opaque[fn] or "a C function", fn, arguments)
  end
  return inline(context, context.freezer:closure(fn), arguments)
end

--- "FILE:LINE" of what was being compiled, then of the probe's line that called it, if that is another.
---@param context nt.Context
---@return string?, string?
function interpreter.position(context)
  local function of(frame) return frame and frame.closure.source .. ":" .. frame.line end
  return of(context.calls[#context.calls]), #context.calls > 1 and of(context.calls[1]) or nil
end

return interpreter
