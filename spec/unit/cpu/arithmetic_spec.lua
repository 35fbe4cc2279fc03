local bit = require "bit"
local ffi = require "ffi"
local harness = require "spec.unit.cpu.harness"

local band, bor, lshift, rshift, arshift = bit.band, bit.bor, bit.lshift, bit.rshift, bit.arshift
local u64, s64 = ffi.typeof "uint64_t", ffi.typeof "int64_t"
local REGISTERS = { [16] = "%h", [32] = "%r", [64] = "%d" }

local function low(value, bits) return bits == 64 and u64(value) or band(u64(value), lshift(1ULL, bits) - 1) end
local function signed(value, bits) return arshift(lshift(s64(value), 64 - bits), 64 - bits) end

--- Runs `code` in one thread for each tuple of `inputs`. In it $0 is the result and $1... are the sources,
--- in registers of `widths` bits. Returns the results' bits.
local function evaluate(code, widths, inputs)
  local source = harness.array(
    "uint64_t",
    4 * #inputs,
    function(i) return inputs[math.floor(i / 4) + 1][i % 4 + 1] or 0 end
  )
  local out = harness.array("uint64_t", #inputs, 0)
  local function register(i) return REGISTERS[widths[i + 1]] .. i end
  local lines = { ("setp.ge.u32 %%p7, %%t, %d; @%%p7 ret; mad.wide.u32 %%in, %%t, 32, %%in;"):format(#inputs) }
  for i = 1, #widths - 1 do
    lines[#lines + 1] = ("ld.global.b%d %s, [%%in+%d];"):format(widths[i + 1], register(i), 8 * (i - 1))
  end
  lines[#lines + 1] = code:gsub("%$(%d)", register)
  lines[#lines + 1] = ("mad.wide.u32 %%out, %%t, 8, %%out; st.global.b%d [%%out], %s;"):format(widths[1], register(0))
  harness.run(
    harness.kernel(table.concat(lines, "\n"), { target = "sm_90" }),
    { out, source, grid = math.ceil(#inputs / 32) }
  )
  return out.data
end

local function tuples(values, count)
  local all = { {} }
  for _ = 1, count do
    local longer = {}
    for _, tuple in ipairs(all) do
      for _, value in ipairs(values) do
        longer[#longer + 1] = { value, unpack(tuple) }
      end
    end
    all = longer
  end
  return all
end

--- Compares `code` with `reference` on every tuple of `values`. A reference of nil leaves a case open.
local function check(code, widths, values, reference)
  local inputs = tuples(values, #widths - 1)
  local results = evaluate(code, widths, inputs)
  for i, input in ipairs(inputs) do
    local arguments = {}
    for n, value in ipairs(input) do
      arguments[n] = low(value, widths[n + 1])
    end
    local wanted = reference(unpack(arguments))
    if wanted and low(wanted, widths[1]) ~= results[i - 1] then
      local shown = harness.list(#arguments, function(n) return bit.tohex(arguments[n + 1]) end)
      assert.equal(
        bit.tohex(low(wanted, widths[1])),
        bit.tohex(results[i - 1]),
        code .. " of " .. table.concat(shown, ", ")
      )
    end
  end
end

--- One instruction on literals, whose result is worked out by hand.
local function example(code, bits, wanted)
  it(code, function() assert.equal(bit.tohex(low(wanted, bits)), bit.tohex(evaluate(code, { bits }, { {} })[0])) end)
end

-- stylua: ignore
local EDGES = {
  0ULL, 1ULL, 7ULL, 15ULL, 16ULL, 31ULL, 32ULL, 33ULL, 63ULL, 64ULL, 0x7fffULL, 0x8000ULL, 0x7fffffffULL, 0x80000000ULL,
  0xffffffffULL, 0x100000000ULL, 0x123456789abcdef1ULL, 0x8000000000000000ULL, -1ULL, -7ULL,
}

describe("integer instructions", function()
  for _, type in ipairs { "u16", "s16", "u32", "s32", "u64", "s64" } do
    local bits, is_signed = tonumber(type:sub(2)), type:sub(1, 1) == "s"
    local function value(x) return is_signed and signed(x, bits) or x end
    local function binary(name, reference)
      check(
        ("%s.%s $0, $1, $2;"):format(name, type),
        { bits, bits, bits },
        EDGES,
        function(a, b) return reference(value(a), value(b)) end
      )
    end

    it("add, multiply, divide and compare ." .. type, function()
      binary("add", function(a, b) return a + b end)
      binary("sub", function(a, b) return a - b end)
      binary("mul.lo", function(a, b) return a * b end)
      binary("div", function(a, b) return b ~= 0 and a / b or nil end)
      binary("rem", function(a, b) return b ~= 0 and a % b or nil end)
      binary("min", function(a, b) return a < b and a or b end)
      binary("max", function(a, b) return a > b and a or b end)
      check(
        ("mad.lo.%s $0, $1, $2, $3;"):format(type),
        { bits, bits, bits, bits },
        EDGES,
        function(a, b, c) return a * b + c end
      )
      for name, holds in pairs { eq = "=", ne = "<>", lt = "<", le = "<=", gt = ">", ge = ">=" } do
        check(
          ("setp.%s.%s %%p0, $1, $2; selp.b32 $0, 1, 0, %%p0;"):format(name, type),
          { 32, bits, bits },
          EDGES,
          function(a, b)
            return holds:find(value(a) < value(b) and "<" or value(a) == value(b) and "=" or ">") and 1 or 0
          end
        )
      end
    end)

    it("clamp shifts of ." .. type, function()
      check(
        ("shl.b%d $0, $1, $2;"):format(bits),
        { bits, bits, 32 },
        EDGES,
        function(a, n) return n < bits and lshift(a, tonumber(n)) or 0 end
      )
      check(("shr.%s $0, $1, $2;"):format(type), { bits, bits, 32 }, EDGES, function(a, n)
        if is_signed then return arshift(value(a), n < 63 and tonumber(n) or 63) end
        return n < bits and rshift(a, tonumber(n)) or 0
      end)
    end)

    it("widen and convert ." .. type, function()
      if bits < 64 then
        binary("mul.hi", function(a, b) return arshift(a * b, bits) end)
        check(
          ("mad.wide.%s $0, $1, $2, $3;"):format(type),
          { 2 * bits, bits, bits, 2 * bits },
          EDGES,
          function(a, b, c) return value(a) * value(b) + c end
        )
      end
      check(("cvt.u64.%s $0, $1;"):format(type), { 64, bits }, EDGES, value)
      check(("cvt.s8.%s $0, $1;"):format(type), { 64, bits }, EDGES, function(a) return signed(a, 8) end)
      check(
        ("cvt.sat.u8.%s $0, $1;"):format(type),
        { 32, bits },
        EDGES,
        function(a) return is_signed and value(a) < 0 and 0 or value(a) > 255 and 255 or a end
      )
    end)
  end

  it("carry and borrow through 64 bits", function()
    local split = "mov.b64 {%r10, %r11}, $1; mov.b64 {%r12, %r13}, $2;"
    local function chained(first, second) return split .. first .. second .. "mov.b64 $0, {%r14, %r15};" end
    local widths = { 64, 64, 64 }
    check(
      chained("add.cc.u32 %r14, %r10, %r12;", "addc.u32 %r15, %r11, %r13;"),
      widths,
      EDGES,
      function(a, b) return a + b end
    )
    check(
      chained("sub.cc.u32 %r14, %r10, %r12;", "subc.u32 %r15, %r11, %r13;"),
      widths,
      EDGES,
      function(a, b) return a - b end
    )
    check(
      chained("mad.lo.cc.u32 %r14, %r10, %r11, %r12;", "madc.hi.u32 %r15, %r10, %r11, %r13;"),
      widths,
      EDGES,
      function(a, b) return low(a, 32) * rshift(a, 32) + b end
    )
  end)

  it("extract bit fields as the ISA's loop does", function()
    check("bfe.s32 $0, $1, $2, $3;", { 32, 32, 32, 32 }, EDGES, function(a, position, length)
      position, length = tonumber(band(position, 255)), tonumber(band(length, 255))
      local result = 0ULL
      for i = 0, length > 0 and 31 or -1 do
        result = bor(result, lshift(band(rshift(a, math.min(position + math.min(i, length - 1), 31)), 1), i))
      end
      return result
    end)
  end)

  it("count ones and leading zeros in runs of ones of every length", function()
    for length = 0, 32 do
      local runs = harness.list(33 - length, function(shift) return lshift(lshift(1ULL, length) - 1, shift) end)
      check("popc.b32 $0, $1;", { 32, 32 }, runs, function() return length end)
      check("clz.b32 $0, $1;", { 32, 32 }, runs, function(a) return 32 - select(2, math.frexp(tonumber(a))) end)
    end
  end)

  it("funnel shifts and look-up tables", function()
    local widths = { 32, 32, 32, 32 }
    check(
      "shf.l.wrap.b32 $0, $1, $2, $3;",
      widths,
      EDGES,
      function(a, b, n) return rshift(lshift(lshift(b, 32) + a, tonumber(n % 32)), 32) end
    )
    check(
      "shf.r.clamp.b32 $0, $1, $2, $3;",
      widths,
      EDGES,
      function(a, b, n) return rshift(lshift(b, 32) + a, math.min(tonumber(n), 32)) end
    )
    check(
      "lop3.b32 $0, $1, $2, $3, (0xf0 & ~0xcc) ^ 0xaa;",
      widths,
      EDGES,
      function(a, b, c) return bit.bxor(band(a, bit.bnot(b)), c) end
    )
  end)

  example("mul.hi.u64 $0, -1, -1;", 64, -2LL)
  example("mul.hi.s64 $0, -2, 0x4000000000000001;", 64, -1LL)
  -- The carry of a subtraction is set when it does not borrow, which nvcc's 128-bit division relies on.
  example("sub.cc.u32 %r1, 5, 3; addc.u32 $0, 0, 0;", 32, 1)
  example("add.sat.s32 $0, 0x7fffffff, 5;", 32, 0x7fffffff)
  example("mul24.hi.s32 $0, 0xffffff, 0x20000;", 32, -2LL)
  example("mad24.lo.u32 $0, 0x1000003, 5, 1;", 32, 16)
  example("abs.s64 $0, -5;", 64, 5)
  example("neg.s16 $0, 5;", 16, -5LL)
  example("sad.s32 $0, -3, 4, 10;", 32, 17)
  example("dp4a.s32.u32 $0, 0x01ff0203, 0x0a0b0cff, 1;", 32, 1 + 3 * 255 + 2 * 12 - 11 + 10)
  example("dp2a.hi.s32.s32 $0, 0xffff0002, 0x03fe0000, 0;", 32, -7LL)
  example("max.relu.s16x2 $0, 0xfff00005, 0xffff0003;", 32, 5)
  example("bfe.u32 $0, 0xabcd1234, 12, 8;", 32, 0xd1)
  example("bfe.s32 $0, 0xabcd1234, 12, 8;", 32, -0x2fLL)
  example("bfi.b64 $0, 0xabc, 0, 56, 12;", 64, 0xbc00000000000000ULL)
  example("bfind.s32 $0, -9;", 32, 3)
  example("bfind.shiftamt.u64 $0, 0x100;", 32, 55)
  example("bfind.u32 $0, 0x12345;", 32, 16)
  example("bfind.u32 $0, 0;", 32, -1LL)
  example("brev.b32 $0, 0x00010003;", 32, 0xc0008000)
  example("clz.b64 $0, 0;", 32, 64)
  example("popc.b64 $0, 0xf0000000f;", 32, 8)
  example("fns.b32 $0, 0xaaaaaaaa, 3, 2;", 32, 5)
  example("fns.b32 $0, 0xaaaaaaaa, 2, -1;", 32, 1)
  example("bmsk.clamp.b32 $0, 28, 40;", 32, 0xf0000000)
  example("szext.wrap.s32 $0, 0x1f, 37;", 32, -1LL)
  example("cnot.b64 $0, 0x100000000;", 64, 0)
  example("prmt.b32 $0, 0x33221180, 0x77665544, 0x7841;", 32, 0x77ff4411)
  example("prmt.b32.b4e $0, 0x33221100, 0x77665544, 1;", 32, 0x66770011)
  example("mov.b16 %h1, 1; mov.b16 %h2, -2; mov.b64 $0, {%h1, %h2, %h2, %h1};", 64, 0x0001fffefffe0001ULL)
  example("cvt.pack.sat.s8.s32.b32 $0, 300, -300, 0xabcd;", 32, 0xabcd7f80)
  example("slct.b32.s32 $0, 1, 2, -1;", 32, 2)
  example("setp.lt.s32 %p0, 1, 2; @%p0 setp.gt.or.s32 %p0|%p1, 1, 2, !%p0; selp.b32 $0, 7, 8, %p1;", 32, 7)
  example("vabsdiff4.u32.u32.u32.add $0, 0x0a0000ff, 0x00050001, 100;", 32, 100 + 10 + 5 + 254)
  example("vadd2.s32.s32.s32.sat $0, 0x7fff0001, 0x0002fffe, 0;", 32, 0x7fffffff)
  example("mov.b32 %r1, 0x00ff0000; vadd.u32.s32.u32.min $0, %r1.b2, 5, 9;", 32, 4)
  example("vshr.u32.u32.u32.clamp.add $0, 256, 4, 1;", 32, 17)
end)

local cell = ffi.new "union { float f32; double f64; uint32_t u32; uint64_t u64; }"
local FLOATS = {
  [32] = {
    value = function(bits)
      cell.u32 = bits
      return cell.f32
    end,
    bits = function(value)
      cell.f32 = value
      return value ~= value and 0x7fffffffULL or u64(cell.u32)
    end,
  },
  [64] = {
    value = function(bits) return ffi.cast("double *", ffi.new("uint64_t[1]", bits))[0] end,
    bits = function(value)
      cell.f64 = value
      return value == value and cell.u64 or nil
    end,
  },
}

describe("floating-point instructions", function()
  for bits, float in pairs(FLOATS) do
    local values =
      { 0, -1 / math.huge, 1, -1.5, 2.5, 1 / 3, -1e-40, 1e30, -2 ^ 31, 2 ^ 31, 123456.789, math.huge, -math.huge }
    values = harness.list(#values, function(i) return float.bits(values[i + 1]) end)
    values[#values + 1] = rshift(-1ULL, 65 - bits)

    -- A double has more than twice a float's precision, so rounding through one is harmless here.
    it("round to nearest in .f" .. bits, function()
      for name, reference in pairs {
        add = function(a, b) return a + b end,
        sub = function(a, b) return a - b end,
        mul = function(a, b) return a * b end,
        ["div.rn"] = function(a, b) return a / b end,
        min = function(a, b) return (b ~= b or a < b or (a == b and 1 / a < 0)) and a or b end,
        max = function(a, b) return (b ~= b or a > b or (a == b and 1 / a > 0)) and a or b end,
      } do
        check(
          ("%s.f%d $0, $1, $2;"):format(name, bits),
          { bits, bits, bits },
          values,
          function(a, b) return float.bits(reference(float.value(a), float.value(b))) end
        )
      end
      for name, reference in pairs { sqrt = math.sqrt, rcp = function(a) return 1 / a end } do
        check(
          ("%s.rn.f%d $0, $1;"):format(name, bits),
          { bits, bits },
          values,
          function(a) return float.bits(reference(float.value(a))) end
        )
      end
    end)

    it("compare .f" .. bits .. ", ordered and not", function()
      local relations = {
        eq = "=",
        ne = "<>",
        lt = "<",
        ge = ">=",
        equ = "=?",
        neu = "<>?",
        gtu = ">?",
        leu = "<=?",
        num = "<=>",
        nan = "?",
      }
      for name, holds in pairs(relations) do
        check(("set.%s.u32.f%d $0, $1, $2;"):format(name, bits), { 32, bits, bits }, values, function(a, b)
          a, b = float.value(a), float.value(b)
          return holds:find(a < b and "<" or a == b and "=" or a > b and ">" or "?", 1, true) and -1LL or 0
        end)
      end
    end)

    it("saturate .f" .. bits .. " to integers", function()
      local function truncate(x) return x < 0 and math.ceil(x) or math.floor(x) end
      for name, round in pairs { rzi = truncate, rmi = math.floor, rpi = math.ceil } do
        check(("cvt.%s.s32.f%d $0, $1;"):format(name, bits), { 32, bits }, values, function(a)
          a = float.value(a)
          if a ~= a then return bits == 32 and 0 or 2 ^ 31 end
          return s64(math.max(-2 ^ 31, math.min(round(a), 2 ^ 31 - 1)))
        end)
      end
    end)
  end

  it("round .f32 to whole numbers, as floats and as words", function()
    local f32, values = FLOATS[32], { 0x7fc00000, 0x4effffff, 0x4f000000, 0x4f7fffff, 0x4f800000 }
    for _, value in ipairs { 1e-40, 0.25, 0.5, 1.5, 2.5, 2.75, 2 ^ 23 - 0.5, 3e9, math.huge } do
      table.insert(values, f32.bits(value))
      table.insert(values, f32.bits(-value))
    end
    local function truncate(x) return x < 0 and math.ceil(x) or math.floor(x) end
    local function nearest(x)
      if math.abs(x - truncate(x)) == 0.5 and truncate(x) % 2 == 0 then return truncate(x) end
      return truncate(x < 0 and x - 0.5 or x + 0.5)
    end
    for name, round in pairs { rni = nearest, rzi = truncate, rmi = math.floor, rpi = math.ceil } do
      local function each(type, reference)
        check(("cvt.%s.%s.f32 $0, $1;"):format(name, type), { 32, 32 }, values, function(a)
          a = f32.value(a)
          return reference(round(a), a)
        end)
      end
      local function within(least, most)
        return function(x) return x ~= x and 0 or s64(math.max(least, math.min(x, most))) end
      end
      each("f32", f32.bits)
      each("s32", within(-2 ^ 31, 2 ^ 31 - 1))
      each("u32", within(0, 2 ^ 32 - 1))
      each("ftz.sat.f32", function(x, a) return x >= 1 and a >= 2 ^ -126 and f32.bits(1) or 0 end)
    end
  end)

  it("approximate within 2 units in the last place", function()
    local f32 = FLOATS[32]
    local inputs = harness.list(2000, function(i) return { f32.bits((i + 1) * 0.0617) } end)
    for name, reference in pairs {
      ex2 = function(x) return 2 ^ x end,
      lg2 = function(x) return math.log(x, 2) end,
      rsqrt = function(x) return x ^ -0.5 end,
      sin = math.sin,
      tanh = math.tanh,
    } do
      local results = evaluate(name .. ".approx.f32 $0, $1;", { 32, 32 }, inputs)
      for i, input in ipairs(inputs) do
        local distance = tonumber(s64(results[i - 1] - f32.bits(reference(f32.value(input[1])))))
        assert(math.abs(distance) <= 2, name)
      end
    end
  end)

  it("takes logarithms of every exponent, and of the neighbours of 1", function()
    local f32 = FLOATS[32]
    local inputs = harness.list(4000, function(i) return { i < 2000 and 1 + i * 1069541 or 0x3f800000 + i - 3000 } end)
    local results = evaluate("lg2.approx.f32 $0, $1;", { 32, 32 }, inputs)
    for i, input in ipairs(inputs) do
      assert(math.abs(tonumber(s64(results[i - 1] - f32.bits(math.log(f32.value(input[1]), 2))))) <= 1, input[1])
    end
  end)

  example("lg2.approx.f32 $0, 0f00000001;", 32, 0xc3150000) -- -149
  example("lg2.approx.ftz.f32 $0, 0f00000001;", 32, 0xff800000)
  example("lg2.approx.f32 $0, 0f80000000;", 32, 0xff800000)
  example("lg2.approx.f32 $0, 0f7f800000;", 32, 0x7f800000)
  example("lg2.approx.f32 $0, -1.0;", 32, 0x7fffffff)
  example("mul.wide.s32 $0, -3, 0x40000000;", 64, 0xffffffff40000000ULL)
  example("mul.wide.s32 $0, -3, 0x80000000;", 64, 0x180000000ULL)
  example("mul.wide.s32 $0, -3, 1;", 64, 0xfffffffffffffffdULL)
  example("ex2.approx.f32 $0, -149.0;", 32, 1)
  example("ex2.approx.ftz.f32 $0, -127.0;", 32, 0)
  example("ex2.approx.f32 $0, 0fff800000;", 32, 0)
  example("ex2.approx.f32 $0, 128.0;", 32, 0x7f800000)
  example("fma.rn.f32 $0, 0f3f800001, 0f3f800001, 0fbf800002;", 32, 0x28800000) -- 2^-46
  example("fma.rp.f32 $0, 1.0, 1.0, 0f00000001;", 32, 0x3f800001)
  example("add.rz.f32 $0, 1.0, 0f80000001;", 32, 0x3f7fffff)
  example("add.rm.f32 $0, 1.0, -1.0;", 32, 0x80000000)
  example("mul.rz.f32 $0, 1e30, 1e30;", 32, 0x7f7fffff)
  example("div.rp.f64 $0, 1.0, 3.0;", 64, 0x3fd5555555555556ULL)
  example("add.ftz.f32 $0, 0f00000001, 0f00000001;", 32, 0)
  example("add.sat.f32 $0, 0.75, 0.75;", 32, 0x3f800000)
  example("max.NaN.f32 $0, 1.0, 0f7fc00000;", 32, 0x7fffffff)
  example("min.xorsign.abs.f32 $0, -3.0, 2.0;", 32, 0xc0000000)
  example("copysign.f64 $0, -1.0, 2.0;", 64, 0xc000000000000000ULL)
  example("testp.subnormal.f32 %p0, 0f00000001; selp.b32 $0, 1, 0, %p0;", 32, 1)
  example("cvt.rni.f32.f32 $0, 2.5;", 32, 0x40000000)
  example("cvt.rn.f32.u64 $0, 0x8000008000000001;", 32, 0x5f000001)
  example("cvt.rz.f64.u64 $0, -1;", 64, 0x43efffffffffffffULL)
  example("cvt.rzi.u64.f32 $0, 1e30;", 64, -1LL)
  example("cvt.rna.tf32.f32 $0, 0f3f801000;", 32, 0x3f802000)
  example("cvt.rna.tf32.f32 $0, 0f7f800001;", 32, 0x7fffe000)
  example("add.rp.f32 %r1, 1.0, 0f00000001; add.f32 $0, %r1, 0f00000001;", 32, 0x3f800001)
  example("fma.rm.f64 $0, 1.0, 1.0, 0d8000000000000001;", 64, 0x3fefffffffffffffULL)
  example("cvt.rn.relu.f16x2.f32 $0, -1.0, 1.0;", 32, 0x3c00)
  example("cvt.rn.satfinite.f16.f32 $0, 1e9;", 16, 0x7bff)
  -- 1.5 * (1 + 2^-7) lies halfway between two values, and an addend far too small for a double decides.
  example("mov.b16 %h1, 0x3fc0; mov.b16 %h2, 0x3f81; mov.b16 %h3, 0x8080; fma.rn.bf16 $0, %h1, %h2, %h3;", 16, 0x3fc1)
  example("mov.b16 %h1, 0x5e00; mov.b16 %h2, 0x3c01; mov.b16 %h3, 0x8001; fma.rn.f16 $0, %h1, %h2, %h3;", 16, 0x5e01)
  example("cvt.rn.f64.s32 $0, -3;", 64, 0xc008000000000000ULL)
  example("mov.b32 %r1, 0x3c004000; mov.b32 %r2, 0x40003c00; set.gt.f16x2.f16x2 $0, %r1, %r2;", 32, 0x3c00)
end)
