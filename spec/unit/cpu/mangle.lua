--- Runs instructions of the corpus with their modifiers and operands mixed up. None may crash the engine.
---   luajit spec/unit/cpu/mangle.lua COUNT SEED
local harness = require "spec.unit.cpu.harness"
local shell = require "spec.support.shell"

local REGISTERS = { r = "%r", f = "%r", rd = "%d", fd = "%d", rs = "%h", p = "%p" }
local instructions, modifiers, seen = {}, { ".v8", ".b128", ".x4", ".m8n8k4", ".m64n256k16", ".5d" }, {}
local operands = {
  "_",
  "-1",
  "0",
  "300",
  "%out",
  "[%out]",
  "[tile]",
  "[tile+8]",
  "tile",
  "out",
  "[out]",
  "{%r0}",
  "%r0|%p0",
  "(%r0)",
  "test",
}

local function collect(text)
  for opcode, rest in text:gmatch "[\n\t ](%l[%l%d]*%.[%w.:_]+) *\t?([^;\n]*);" do
    if not seen[opcode] then
      seen[opcode] = true
      local list = {}
      rest = rest:gsub("%%(%l+)(%d+)", function(kind, n) return REGISTERS[kind] and REGISTERS[kind] .. n % 8 end)
      for operand in
        (rest .. ","):gsub("[%[{][^%]}]*}?%]?", function(group) return (group:gsub(",", ";")) end):gmatch "([^,]+),"
      do
        list[#list + 1] = operand:gsub(";", ",")
        operands[#operands + 1] = list[#list]
      end
      instructions[#instructions + 1] = { opcode = opcode, operands = list }
      for modifier in opcode:gmatch "%.[^.]+" do
        modifiers[#modifiers + 1] = modifier
      end
    end
  end
end

for _, path in ipairs { "spec/system/cpu/engine/instructions.txt", unpack(shell.glob "spec/corpus/*.ptx") } do
  collect(shell.read(path))
end

local function any(list) return list[math.random(#list)] end

local function mangled()
  local original = any(instructions)
  local opcode = original.opcode:gsub(
    "%.[^.]+",
    function(old) return ({ "", any(modifiers), old .. any(modifiers) })[math.random(24)] end
  )
  local list = {}
  for _, operand in ipairs(original.operands) do
    local luck = math.random(16)
    list[#list + 1] = luck > 3 and operand or luck > 1 and any(operands) or nil
  end
  return opcode .. " " .. table.concat(list, ", ") .. ";"
end

math.randomseed(tonumber(arg[2]))
local memory, outcomes = harness.array("uint64_t", 4096), { ran = 0, refused = 0, faulted = 0 }
local SETUP = {
  "",
  "mov.u32 %r0, tile; mov.u32 %r1, 16; mov.u32 %r2, tile; mov.u64 %d0, %out; mov.u64 %d1, %out; mov.u64 %d2, 64;",
}
for _ = 1, tonumber(arg[1]) do
  local ptx =
    harness.kernel(any(SETUP) .. mangled(), { target = "sm_90a", before = ".shared .align 128 .b8 tile[4096];" })
  local fault = harness.try(ptx, { memory, memory }).fault
  local kind = not fault and "ran" or (fault == "INVALID_CODE" or fault == "NOT_LOADED") and "refused" or "faulted"
  outcomes[kind] = outcomes[kind] + 1
end
print(("%d ran, %d refused, %d faulted"):format(outcomes.ran, outcomes.refused, outcomes.faulted))
