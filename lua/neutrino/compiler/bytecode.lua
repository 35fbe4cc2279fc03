--- Decodes a Lua function's bytecode. Nothing else knows how LuaJIT encodes it.
local util = require "jit.util"

local bytecode = {}

-- Carried here because the jit.vmdef on the path may belong to another build. self_test checks it.
local NAMES = {}
for name in
  ([[ISLT ISGE ISLE ISGT ISEQV ISNEV ISEQS ISNES ISEQN ISNEN ISEQP ISNEP ISTC ISFC IST ISF ISTYPE ISNUM MOV NOT UNM LEN
  ADDVN SUBVN MULVN DIVVN MODVN ADDNV SUBNV MULNV DIVNV MODNV ADDVV SUBVV MULVV DIVVV MODVV POW CAT KSTR KCDATA KSHORT
  KNUM KPRI KNIL UGET USETV USETS USETN USETP UCLO FNEW TNEW TDUP GGET GSET TGETV TGETS TGETB TGETR TSETV TSETS TSETB
  TSETM TSETR CALLM CALL CALLMT CALLT ITERC ITERN VARG ISNEXT RETM RET RET0 RET1 FORI JFORI FORL IFORL JFORL ITERL
  IITERL JITERL LOOP ILOOP JLOOP JMP]]):gmatch "%S+"
do
  NAMES[#NAMES + 1] = name
end

-- What the interpreter rewrites an instruction to as it runs.
local UNPATCHED = { ITERN = "ITERC", ISNEXT = "JMP", IFORL = "FORL", IITERL = "ITERL", ILOOP = "LOOP" }

-- How LuaJIT describes the last operand.
local MODE =
  { slot = 3, literal = 6, signed = 7, primitive = 8, number = 9, string = 10, table = 11, jump = 13, cdata = 14 }
local PRIMITIVES = { [1] = false, [2] = true }

---@class nt.Instruction
---@field op string
---@field a integer
---@field b integer Only where the instruction has three operands.
---@field d integer The last operand, as encoded.
---@field is_slot boolean Whether the last operand names a slot; if not, `constant` is its value.
---@field constant any
---@field target integer Where a jump goes.
---@field writes boolean Whether slot `a` is its result.
---@field line integer

---@class nt.Prototype
---@field code nt.Instruction[]
---@field source string
---@field parameters integer
---@field slots integer

---@param fn function
---@param mode integer
---@param d integer
---@return any
local function constant_of(fn, mode, d)
  if mode == MODE.literal then return d end
  if mode == MODE.signed then return d >= 0x8000 and d - 0x10000 or d end
  if mode == MODE.primitive then return PRIMITIVES[d] end
  if mode == MODE.number then return util.funck(fn, d) end
  if mode == MODE.string or mode == MODE.table or mode == MODE.cdata then return util.funck(fn, -d - 1) end
end

---@param fn function
---@param pc integer
---@return nt.Instruction
local function decode_instruction(fn, pc)
  local word, modes = util.funcbc(fn, pc)
  ---@cast word integer
  ---@cast modes integer
  local name = NAMES[bit.band(word, 0xff) + 1] or "UNKNOWN"
  local has_b = bit.band(modes, 15 * 8) ~= 0
  local d = has_b and bit.band(bit.rshift(word, 16), 0xff) or bit.rshift(word, 16)
  local mode = bit.band(bit.rshift(modes, 7), 15)
  return {
    op = UNPATCHED[name] or name,
    a = bit.band(bit.rshift(word, 8), 0xff),
    b = bit.rshift(word, 24),
    d = d,
    is_slot = mode == MODE.slot,
    constant = constant_of(fn, mode, d),
    target = pc + 1 + d - 0x8000,
    writes = bit.band(modes, 7) == 1 or (name == "CALL" or name == "CALLM") and bit.rshift(word, 24) ~= 1,
    line = util.funcinfo(fn, pc).currentline,
  }
end

---@param fn function
---@return nt.Prototype
function bytecode.decode(fn)
  -- A compiled trace patches the bytecode that it starts from; this undoes that for good.
  jit.off(fn)
  local info = util.funcinfo(fn)
  local code = {}
  for pc = 1, info.bytecodes - 1 do
    code[pc] = decode_instruction(fn, pc)
  end
  return { code = code, source = info.source:gsub("^[@=]", ""), parameters = info.params, slots = info.stackslots }
end

--- Iterates the globals that a function or a prototype reads or assigns, as a name and then GGET or GSET.
---@param fn any
---@return fun(): string?, string?
function bytecode.globals(fn)
  local pc, count = 0, util.funcinfo(fn).bytecodes
  return function()
    while pc < count - 1 do
      pc = pc + 1
      local instruction = decode_instruction(fn, pc)
      if instruction.op == "GGET" or instruction.op == "GSET" then return instruction.constant, instruction.op end
    end
  end
end

--- Whether `fn` has bytecode, rather than being written in C.
---@param fn function
---@return boolean
function bytecode.is_lua(fn) return util.funcinfo(fn).bytecodes ~= nil end

--- How far a call's first argument lies above the function. It depends on how LuaJIT was built.
bytecode.FIRST_ARGUMENT = 0

local function self_test()
  local function sample(f, t)
    for i = 1, 2 do
      if i < t.n then t[i] = -i % 3 end
    end
    return f(7)
  end
  local names, code = {}, bytecode.decode(sample).code
  for pc, instruction in ipairs(code) do
    names[pc] = instruction.op
  end
  local expected = "KSHORT KSHORT KSHORT FORI TGETS ISGE JMP UNM MODVN TSETV FORL MOV KSHORT CALLT"
  if table.concat(names, " ") ~= expected then error(jit.version .. " has bytecode that Neutrino does not know", 0) end
  bytecode.FIRST_ARGUMENT = code[#code - 1].a - code[#code].a
end
self_test()

return bytecode
