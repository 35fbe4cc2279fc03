-- Random function bodies run as device code and as plain Lua, and the values must agree.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"

local SEEDS = tonumber(os.getenv "NEUTRINO_SPEC_SEEDS") or 3
local FUNCTIONS = 25

--- In a template, E is an expression, C a condition, K a constant and V a variable.
--- Plain Lua has two kinds of number, and the device matches each where it is exact.
local DIALECTS = {
  -- 64-bit cdata wraps as the device does. Its % truncates, so that is left to the doubles.
  int64 = {
    constants = {
      "0LL",
      "1LL",
      "-1LL",
      "7LL",
      "31LL",
      "32LL",
      "255LL",
      "-4096LL",
      "0x7fffffffLL",
      "0x80000000LL",
      "0xffffffffLL",
      "0x123456789abcdefLL",
    },
    expressions = {
      "(E + E)",
      "(E - E)",
      "(E * E)",
      "(- E)",
      "bit.band(E, E)",
      "bit.bor(E, E)",
      "bit.bxor(E, E)",
      "bit.bnot(E)",
      "bit.band(E, K)",
      "bit.lshift(E, E)",
      "bit.rshift(E, E)",
      "bit.arshift(E, E)",
      "bit.lshift(E, K)",
      "bit.rshift(E, K)",
      "bit.arshift(E, K)",
      "bit.rol(E, E)",
      "bit.bswap(E)",
      "(nt.div(E, E) + 0LL)",
      "(nt.div(E, K) + 0LL)",
      "(nt.popcount(E) + 0LL)",
      "(C and E or E)",
      "pick(C, E, E)",
    },
    inputs = "0LL + row.a, 0LL + row.b, 0LL + row.c, 0LL + row.thread % 32",
    arguments = "a, b, c, nt.lane()",
    result = "s64",
  },
  -- Doubles hold whole numbers exactly while they are small, and fractions round as on the device.
  double = {
    constants = { "0", "1", "-1", "2", "3", "-7", "64", "1000", "0.5", "-2.25", "0.1" },
    expressions = {
      "(E + E)",
      "(E - E)",
      "(E * E % 65521)",
      "(- E)",
      "(E % 37)",
      "(E % -8)",
      "(E / (math.abs(E) + 1))",
      "math.min(E, E)",
      "math.max(E, E, K)",
      "math.abs(E)",
      "math.floor(E)",
      "math.ceil(E)",
      "math.sqrt(math.abs(E))",
      "(math.floor(E) % (math.floor(math.abs(E)) + 1))",
      "math.floor(math.floor(E) / 16)",
      "(C and E or E)",
      "pick(C, E, E)",
    },
    inputs = "row.a % 2000 - 1000, row.b % 65536, row.b % 1024 / 8, row.thread % 32",
    arguments = "a % 2000 - 1000, b % 65536, b % 1024 / 8, nt.lane()",
    result = "f64",
  },
}

local CONDITIONS = {
  "(E < E)",
  "(E <= E)",
  "(E > K)",
  "(E >= E)",
  "(E == E)",
  "(E ~= K)",
  "(not C)",
  "(C and C)",
  "(C or C)",
  "(C == C)",
}
local STATEMENTS = {
  "V = E",
  "V = E",
  "V, V = E, E",
  "if C then S end",
  "if C then S else S end",
  "if C then S elseif C then S else S end",
  "if C then return E end",
  "for _ = 1, 3 do S end",
  "for _ = 1, 2 do S if C then break end S end",
  "do local t = { x = E, E } if C then t.x = E end V = t.x - t[1] end",
  "do local u = C and E V = u or E end",
}

local function generator(dialect, seed)
  local state = seed * 7919 + 1
  local function choose(list, count)
    state = state * 48271 % 2147483647
    return list[math.floor(state / 16) % (count or #list) + 1]
  end
  local function expand(symbol, depth)
    if symbol == "K" then return choose(dialect.constants) end
    if symbol == "V" or symbol == "E" and depth <= 0 then return choose { "w", "x", "y", "z" } end
    local template
    if symbol == "E" then
      template =
        choose { "V", "K", choose(dialect.expressions), choose(dialect.expressions), choose(dialect.expressions) }
    else
      template = choose(symbol == "C" and CONDITIONS or STATEMENTS, depth <= 0 and 3 or nil)
    end
    return (
      template:gsub(
        "%f[%w][ECKVS]%f[%W]",
        function(inner)
          return expand(inner, symbol == "S" and inner ~= "S" and 2 or depth - 1) .. (inner == "S" and ";" or "")
        end
      )
    )
  end
  return function()
    return ("function(w, x, y, z) %s; %s; %s; return %s end"):format(
      expand("S", 2),
      expand("S", 2),
      expand("S", 1),
      expand("E", 3)
    )
  end
end

local SCRIPT = [[
local function pick(condition, a, b)
  if condition then return a end
  return b
end
local functions = {
%s
}
local results = nt.log("results", { "index:u32", "a:s32", "b:u32", "c:b64", "value:%s" })
for index, body in ipairs(functions) do
  nt.probe("mad.wide.s32", function(op)
    local a, b, c = op.inputs[1], bit.band(op.inputs[2], 0xffffffff), op.inputs[3]
    results:save { index = index, a = a, b = b, c = c, value = body(%s) }
  end)
end
nt.on("report", function(run)
  local compared, int64 = 0, require("ffi").typeof "int64_t"
  for records, count in results:batches(run) do
    for i = 0, count - 1 do
      local row = { a = records[i].a, b = records[i].b, c = int64(records[i].c), thread = records[i].thread }
      local wanted = functions[records[i].index](%s)
      if wanted ~= records[i].value then
        return emit(("function %%d of %%s, %%s, %%s in thread %%d: Lua gives %%s, the device %%s"):format(
          records[i].index, row.a, row.b, row.c, row.thread, wanted, records[i].value))
      end
      compared = compared + 1
    end
  end
  emit(compared)
end)]]

describe("a random probe", function()
  for name, dialect in pairs(DIALECTS) do
    for seed = 1, SEEDS do
      it(("computes what Lua does with %s, seed %d"):format(name, seed), function()
        local generate, functions = generator(dialect, seed), {}
        for index = 1, FUNCTIONS do
          functions[index] = generate()
        end
        local script = neutrino.script(
          SCRIPT:format(table.concat(functions, ",\n"), dialect.result, dialect.arguments, dialect.inputs)
        )
        local file = kernels.write [[
          mad.wide.u32 %d0, %i, 16, %a; ld.global.v2.u32 {%r2, %r3}, [%d0]; ld.global.u64 %d1, [%d0+8];
          mad.wide.s32 %d2, %r2, %r3, %d1; ret;]]
        assert.same({ FUNCTIONS * 256 }, kernels.probe(script, file, { block = 256, a = "noise:1024" }).emitted, script)
      end)
    end
  end
end)
