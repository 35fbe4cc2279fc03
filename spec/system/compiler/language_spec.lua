-- The parts of Lua that a body may use besides arithmetic, each beside its value in lanes 0 to 3.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"

local HELPERS = [[
  local WEIGHTS, CONFIG = { 1, 10, 100 }, { scale = { by = 7 } }
  local registers = { nt.reg "s32", nt.reg "f32" }
  local function divide(a, b) return nt.div(a, b), a % b end
  local function sum(...)
    local total = 0
    for i = 1, select("#", ...) do total = total + select(i, ...) end
    return total
  end
  local function factorial(n) return n <= 1 and 1 or n * factorial(n - 1) end
  local function first_above(limit)
    for _, weight in ipairs(WEIGHTS) do
      if weight > limit then return weight end
    end
  end
  local function scaled(x, by)
    by = by or 2
    return x * by
  end
  local Scale = { __index = { apply = function(self, x) return x * self.by end } }
  local triple = setmetatable({ by = 3 }, Scale)]]

local CASES = {
  { "return CONFIG.scale.by * lane + #WEIGHTS", { 3, 10, 17, 24 } },
  { "local q, r = divide(lane - 2, 3) return q * 10 + r", { -9, -8, 0, 1 } },
  { "return sum(lane, divide(17, 5)) + sum(unpack(WEIGHTS))", { 116, 117, 118, 119 } },
  { "local all = { lane, divide(lane, 2) } return all[1] + all[2] * 10 + all[3] * 100", { 0, 101, 12, 113 } },
  { "return factorial(20) % 1000000007 + lane", { 146326063, 146326064, 146326065, 146326066 } },
  { "return first_above(lane * 40) or -1", { 1, 100, 100, -1 } },
  { "return scaled(lane) + scaled(10, lane)", { 0, 12, 24, 36 } },
  { "return triple:apply(lane)", { 0, 3, 6, 9 } },
  { 'return op.opcode:match "u(%d+)$" == "32" and #("%s!"):format(op.space) + lane or 0', { 7, 8, 9, 10 } },
  { 'local name = lane % 2 == 0 and "even" or "odd" return name == "odd" and 1 or 0', { 0, 1, 0, 1 } },
  { "local n = 0 for i = 10, 1, -3 do if i > lane * 3 then n = n + i end end return n", { 22, 21, 17, 10 } },
  {
    "local n, i = lane, 0 while i < 3 do n, i = n * 2, i + 1 end repeat n = n + 1 until true return n",
    { 1, 9, 17, 25 },
  },
  {
    "local n = 0 for i = 1, 3 do if i == lane then goto next end n = n + i ::next:: end return n",
    { 6, 5, 4, 3 },
  },
  { "local n = 0 for _, by in pairs(CONFIG.scale) do n = n + by end return n", { 7, 7, 7, 7 } },
  {
    "if lane > 1 then registers[1] = -lane end registers[2] = lane / 2 return registers[1] + registers[2]",
    { 0, 0.5, -1, -1.5 },
  },
  { "return 2 ^ lane + lane ^ 3 + bit.rshift(bit.lshift(1, 62) + 1, 60)", { 5, 7, 16, 39 } },
  { "return nt.div(7, lane) + 7 % lane", { 0, 7, 4, 3 } },
  {
    "return (nt.finite(1 / lane) and 1 or 0) + (nt.finite(0 / lane) and 2 or 0) + (0 / lane >= 0 and 4 or 0)",
    { 0, 7, 7, 7 },
  },
  { "if nt.block() == 0 then return nt.popcount(nt.ballot(lane > 0)) end return -1", { 3, 3, 3, 3 } },
}

describe("a probe's body", function()
  local values = {}
  setup(function()
    local bodies = {}
    for index, case in ipairs(CASES) do
      bodies[index] = ("function(op, lane) %s end"):format(case[1])
    end
    local script = neutrino.script(HELPERS .. ([[
      local results = nt.log("results", { "case:u32", "value:f64" })
      for case, body in ipairs { %s } do
        nt.probe("global:load", function(op) results:save { case = case, value = body(op, nt.lane()) } end)
      end
      nt.on("report", function(run)
        for row in results:records(run) do emit { row.case, row.thread, row.value } end
      end)]]):format(table.concat(bodies, ",\n")))
    for _, row in ipairs(kernels.probe(script, kernels.write "ld.global.u32 %r2, [%pa]; ret;", { block = 4 }).emitted) do
      values[row[1]] = values[row[1]] or {}
      values[row[1]][row[2] + 1] = row[3]
    end
  end)

  for index, case in ipairs(CASES) do
    it(case[1], function() assert.same(case[2], values[index]) end)
  end

  it("that folds away inserts nothing", function()
    local script = neutrino.script [[
      local count = nt.counter("count", { "n:u64" })
      nt.probe("any", function(op)
        local unused = nt.clock() + nt.lane()
        if op.flops > 0 or nt.lane() > 31 then count:add { n = unused } end
      end)]]
    assert.not_matches("nt_", (select(2, kernels.assemble({ script }, kernels.write "ld.global.u32 %r2, [%pa]; ret;"))))
  end)
end)
