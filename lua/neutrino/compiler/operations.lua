--- What each bytecode does to a frame of the interpreter.
local bytecode = require "neutrino.compiler.bytecode"
local value = require "neutrino.compiler.value"

---@type table<string, fun(frame: nt.Frame, instruction: nt.Instruction)>
local operations = {}

--- Defines the operations in `names`. Each puts what `compute` returns in its first operand.
---@param names string
---@param compute fun(frame: nt.Frame, instruction: nt.Instruction): any
local function define_with_result(names, compute)
  for name in names:gmatch "%S+" do
    operations[name] = function(frame, instruction) frame.slots[instruction.a] = compute(frame, instruction) end
  end
end

---@param names string
---@param operation fun(frame: nt.Frame, instruction: nt.Instruction)
local function define(names, operation)
  for name in names:gmatch "%S+" do
    operations[name] = operation
  end
end

-- Values

define_with_result("MOV KSTR KCDATA KSHORT KNUM KPRI", function(frame, instruction) return frame:last(instruction) end)
define_with_result(
  "UNM",
  function(frame, instruction) return value.negate(frame.context.code, frame:last(instruction)) end
)

define_with_result("NOT", function(frame, instruction)
  local code = frame.context.code
  return code.logic:opposite(value.condition(code, frame:last(instruction)))
end)

for prefix, name in pairs { ADD = "add", SUB = "sub", MUL = "mul", DIV = "div", MOD = "mod", POW = "pow" } do
  define_with_result(
    prefix == "POW" and prefix or prefix .. "VV " .. prefix .. "VN",
    function(frame, instruction)
      return value.arithmetic(frame.context.code, name, frame:get(instruction.b), frame:last(instruction))
    end
  )
  define_with_result(
    prefix .. "NV",
    function(frame, instruction)
      return value.arithmetic(frame.context.code, name, instruction.constant, frame:get(instruction.b))
    end
  )
end

define_with_result("CAT", function(frame, instruction)
  local parts = frame:list(instruction.b, instruction.d - instruction.b + 1)
  for index = 1, parts.n do
    if type(parts[index]) ~= "string" and type(parts[index]) ~= "number" then
      error("'..' needs constant strings or numbers, got " .. value.describe(parts[index]), 0)
    end
  end
  return table.concat(parts)
end)

function operations.KNIL(frame, instruction) frame:spread(instruction.a, instruction.d - instruction.a + 2, { n = 0 }) end

-- Upvalues and globals

define_with_result(
  "UGET",
  function(frame, instruction) return frame.context:read(frame.closure.upvalues[instruction.d]) end
)

define("USETV USETS USETN USETP", function(frame, instruction)
  local closure = frame.closure
  frame.context:assign(closure.upvalues[instruction.a], closure.upvalue_names[instruction.a], frame:last(instruction))
end)

define_with_result("GGET", function(frame, instruction)
  local global = frame.closure.globals[instruction.constant]
  if global == nil then error(("'%s' is not defined"):format(instruction.constant), 0) end
  return frame.context:read(global)
end)

function operations.GSET(frame, instruction)
  frame.context:assign(frame.closure.globals[instruction.constant], instruction.constant, frame:get(instruction.a))
end

function operations.FNEW() error("a probe cannot define a function; define it outside, and call it", 0) end

-- Tables

define_with_result("TNEW TDUP", function(frame, instruction)
  local made = {}
  if instruction.op == "TDUP" then
    for key, held in pairs(instruction.constant) do
      -- Newer versions of LuaJIT mark a field that is filled in later with the template itself.
      if held ~= instruction.constant then made[key] = held end
    end
  end
  frame.context.tables[made] = frame.context.path
  return made
end)

---@param frame nt.Frame
---@param instruction nt.Instruction
---@return any container, any key
local function element(frame, instruction)
  local container, key = frame:get(instruction.b), frame:last(instruction)
  if value.is_run_time(key) then
    error("a table's key must be a constant in a probe, got " .. value.describe(key) .. " known only at run time", 0)
  end
  if value.is_run_time(container) or (type(container) ~= "table" and type(container) ~= "string") then
    error(("cannot look up '%s' in %s"):format(tostring(key), value.describe(container)), 0)
  end
  return container, key
end

define_with_result("TGETV TGETS TGETB", function(frame, instruction)
  local container, key = element(frame, instruction)
  return frame.context:read(container[key])
end)

---@param context nt.Context
---@param container table
---@param key any
---@param new any
local function store(context, container, key, new)
  local made_on = context.tables[container]
  if not made_on then return context:assign(container[key], tostring(key), new) end
  container[key] = value.select(context.code, context.code.logic:assuming(context.path, made_on), new, container[key])
end

define("TSETV TSETS TSETB", function(frame, instruction)
  local container, key = element(frame, instruction)
  store(frame.context, container, key, frame:get(instruction.a))
end)

function operations.TSETM(frame, instruction)
  local first = instruction.constant % 2 ^ 32
  for index = 0, frame.extra - 1 do
    store(frame.context, frame:get(instruction.a - 1), first + index, frame:get(instruction.a + index))
  end
end

define_with_result("LEN", function(frame, instruction)
  local measured = frame:last(instruction)
  if value.is_run_time(measured) or (type(measured) ~= "table" and type(measured) ~= "string") then
    error("'#' needs a table or a string, got " .. value.describe(measured), 0)
  end
  return #measured
end)

-- Branches. A test is always followed by the jump that it takes.

---@param frame nt.Frame
---@param holds nt.Condition
---@param negated boolean
---@param copy { slot: integer, value: any }?
local function jump_if(frame, holds, negated, copy)
  local jump = frame.closure.code[frame.pc]
  frame.pc = frame.pc + 1
  if negated then holds = frame.context.code.logic:opposite(holds) end
  frame:branch(holds, jump, copy)
end

for names, test in pairs {
  ISLT = { "lt", false },
  ISGE = { "lt", true },
  ISLE = { "le", false },
  ISGT = { "le", true },
  ["ISEQV ISEQS ISEQN ISEQP"] = { "eq", false },
  ["ISNEV ISNES ISNEN ISNEP"] = { "eq", true },
} do
  define(
    names,
    function(frame, instruction)
      jump_if(
        frame,
        value.compare(frame.context.code, test[1], frame:get(instruction.a), frame:last(instruction)),
        test[2]
      )
    end
  )
end

--- Whether the tested slot is the result of an `or`, as the `a` of `c and a or b` is.
---@param frame nt.Frame
---@param instruction nt.Instruction
---@return boolean
local function keeps_tested_value(frame, instruction)
  local jump = frame.closure.code[frame.pc]
  local last_of_other_arm = frame.closure.code[jump.target - 1]
  return instruction.op == "ISTC"
    or (instruction.op == "IST" and last_of_other_arm.writes and last_of_other_arm.a == instruction.d)
end

define("IST ISF ISTC ISFC", function(frame, instruction)
  local tested = frame:last(instruction)
  local truth, copy
  if keeps_tested_value(frame, instruction) then
    truth = value.truth(frame.context.code, tested)
  else
    truth = value.condition(frame.context.code, tested)
  end
  if instruction.op == "ISTC" or instruction.op == "ISFC" then copy = { slot = instruction.a, value = tested } end
  jump_if(frame, truth, instruction.op == "ISF" or instruction.op == "ISFC", copy)
end)

define("JMP UCLO", function(frame, instruction) frame:branch(true, instruction) end)

-- Loops

--- A `while` or `repeat` is fine as long as no lane leaves it before the others.
function operations.LOOP(frame)
  local previous = frame.loops[frame.pc]
  if
    previous
    and previous ~= frame.context.path
    and frame.context.code.logic:both(previous, frame.context.path) == frame.context.path
  then
    error("a loop on the device needs constant bounds, as in 'for i = 1, 4 do'", 0)
  end
  frame.loops[frame.pc] = frame.context.path
end

---@param frame nt.Frame
---@param base integer
---@return boolean
local function begin_iteration(frame, base)
  local index, limit, step = frame:get(base), frame:get(base + 1), frame:get(base + 2)
  if type(index) ~= "number" or type(limit) ~= "number" or type(step) ~= "number" then
    error("a 'for' on the device needs constant bounds; loop to the most that it can be, and 'break'", 0)
  end
  frame.slots[base + 3] = index
  return step >= 0 and index <= limit or step < 0 and index >= limit
end

function operations.FORI(frame, instruction)
  local runs = begin_iteration(frame, instruction.a)
  frame:branch(not runs, instruction)
end

function operations.FORL(frame, instruction)
  frame.slots[instruction.a] = frame.slots[instruction.a] + frame.slots[instruction.a + 2]
  local runs = begin_iteration(frame, instruction.a)
  frame:branch(runs, instruction)
end

function operations.ITERC(frame, instruction)
  frame:spread(instruction.a, instruction.b, frame:call(frame:get(instruction.a - 3), frame:list(instruction.a - 2, 2)))
end

function operations.ITERL(frame, instruction)
  local control = frame:get(instruction.a)
  if value.is_run_time(control) then error("a loop on the device must run over constants", 0) end
  frame.slots[instruction.a - 1] = control
  frame:branch(control ~= nil, instruction)
end

-- Calls

---@param frame nt.Frame
---@param instruction nt.Instruction
---@return nt.List
local function call(frame, instruction)
  local count = instruction.op:match "^CALLM" and instruction.d + frame.extra or instruction.d - 1
  return frame:call(frame:get(instruction.a), frame:list(instruction.a + bytecode.FIRST_ARGUMENT, count))
end

define(
  "CALL CALLM",
  function(frame, instruction) frame:spread(instruction.a, instruction.b, call(frame, instruction)) end
)
define("CALLT CALLMT", function(frame, instruction) frame:finish(call(frame, instruction)) end)
define("RET RET0 RET1", function(frame, instruction) frame:finish(frame:list(instruction.a, instruction.d - 1)) end)

function operations.RETM(frame, instruction) frame:finish(frame:list(instruction.a, instruction.d + frame.extra)) end

function operations.VARG(frame, instruction) frame:spread(instruction.a, instruction.b, frame.varargs) end

return operations
