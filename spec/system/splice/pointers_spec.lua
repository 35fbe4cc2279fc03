-- Kernels that call through pointers and virtual methods. Each case of the program checks its own results.
local cuda = require "spec.support.cuda"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local SOURCE, THREADS, FLOAT, POINTER = "spec/programs/function_pointers.cu", 96, 4, 8

local function run(flags, case, ...)
  local outcome = neutrino.check({ "gmem_bytes", ... }, { cuda.compile(SOURCE, flags), case })
  assert.equal("right\n", outcome.stdout)
  return outcome.kernels
end

local function read_bytes(kernel)
  assert.equal(1, kernel.probed, kernel.unprobed_reason)
  return kernel.metrics["gmem.read_bytes"]
end

-- A thread reads its object's pointer, and a call that object's vtable and its method. One in three makes two calls.
local VIRTUAL = THREADS * 3 * POINTER + THREADS / 3 * (3 * POINTER + (1 + 2 + 2) * FLOAT)
--- Of a thread that reads a pointer, where those in turn read these many floats.
local function alternating(even, odd) return THREADS * POINTER + THREADS / 2 * (even + odd) * FLOAT end

describe("in a whole program, a probed kernel", function()
  local FLAGS = { "-arch=" .. neutrino.arch() }

  it("calls the methods of objects that another kernel built, probed or not", function()
    assert.equal(VIRTUAL, read_bytes(run(FLAGS, "virtual").measure))
    assert.equal(VIRTUAL, read_bytes(run(FLAGS, "virtual", "-k", "measure").measure))
  end)

  it("calls through a table, also after the host has changed it", function()
    assert.equal(alternating(1, 2), read_bytes(run(FLAGS, "table").from_table))
    assert.equal(alternating(2, 1), read_bytes(run(FLAGS, "swapped").from_table))
  end)

  it(
    "calls and compares what the host and an unprobed kernel have stored",
    function() assert.equal(alternating(1, 3), read_bytes(run(FLAGS, "handed", "-k", "from_memory").from_memory)) end
  )

  it("stores an address that an unprobed kernel can call and compare", function()
    local ran = run(FLAGS, "handed", "-k", "store_first")
    assert.same({ 1, 0 }, { ran.store_first.probed, ran.from_memory.probed })
  end)

  it(
    "passes on and calls addresses that are in no initial value, and never reach memory",
    function() assert.equal(THREADS / 2 * (1 + 2) * FLOAT, read_bytes(run(FLAGS, "passed").passed_on)) end
  )

  it("calls the one function whose address is unknown, which a kernel can store only unprobed", function()
    local ran = run(FLAGS, "one_unlisted")
    assert.equal(alternating(1, 4), read_bytes(ran.from_memory))
    assert.matches("takes the address of .* initial value", ran.store_fourth.unprobed_reason)
  end)

  it(
    "is not made where two such functions could not be told apart",
    function()
      assert.matches("may lead to .* or .* initial value", run(FLAGS, "two_unlisted").from_either.unprobed_reason)
    end
  )
end)

describe("in linked code, a probed kernel", function()
  local FLAGS = { "-arch=" .. neutrino.arch(), "-rdc=true", "-DALL_LISTED" }

  it("calls virtual methods", function() assert.equal(VIRTUAL, read_bytes(run(FLAGS, "virtual").measure)) end)

  -- A GPU's driver may place a second module's functions so that nothing can be learnt from them.
  local function expect(bytes, kernel, may_be_refused)
    if may_be_refused and kernel.probed == 0 then return assert.matches("initial value of", kernel.unprobed_reason) end
    assert.equal(bytes, read_bytes(kernel))
  end

  it(
    "takes and calls the addresses in tables",
    function() expect(alternating(1, 3), run(FLAGS, "handed").from_memory, neutrino.device == "gpu") end
  )

  it(
    "is not misled by a table that has changed",
    function() expect(alternating(2, 1), run(FLAGS, "swapped").from_table, true) end
  )
end)

describe("a call through a pointer", function()
  local SET = "mov.u32 %%r, %d; st.global.u32 [result], %%r; ret;"
  local function functions(signature)
    local text = ".global .u32 result; .func first%s { .reg .b32 %%r; %s } .func second%s { .reg .b32 %%r; %s }"
    return text:format(signature, SET:format(1), signature, SET:format(2))
  end
  local function stored_bytes(body, before)
    local outcome = kernels.probe(
      { "gmem_bytes" },
      kernels.write(body .. " ret;", { before = before }),
      { b = "iota:32" }
    )
    return outcome.kernel.metrics["gmem.write_bytes"], outcome.sums[2]
  end
  local KEEP = " ld.global.u32 %r2, [result]; st.global.u32 [%pb], %r2;"

  for name, case in pairs {
    ["with no list of arguments"] = { "", "_ ;", "" },
    ["with an empty list"] = { "()", "_ ();", ", ()" },
    ["with an empty list of results"] = { "(.reg .b32 x)", "()_ (.reg .b32 _);", ", (%t)" },
    ["with registers for arguments"] = { "(.reg .b32 x, .reg .b64 y)", "_ (.reg .b32 _, .reg .b64 _);", ", (%t, %a)" },
  } do
    it("is followed " .. name .. ", under a guard", function()
      local body = "setp.lt.u32 %%p0, %%t, 8; mov.u64 %%d0, first; @%%p0 mov.u64 %%d0, second; "
        .. "type: .callprototype %s @%%p0 call %%d0%s, type; bar.sync 0;"
      assert.same({ 4 * (8 + 32), 2 * 32 }, { stored_bytes(body:format(case[2], case[3]) .. KEEP, functions(case[1])) })
    end)
  end

  it("is followed from an initial value that is written a byte at a time", function()
    local bytes = {}
    for byte = 0, 7 do
      bytes[byte + 1] = "0xFF" .. ("00"):rep(byte) .. "(second)"
    end
    local packed = (".global .align 8 .u8 packed[16] = {0, 0, 0, 0, 0, 0, 0, 0, %s};"):format(table.concat(bytes, ", "))
    local body = "ld.global.u64 %d0, [packed+8]; type: .callprototype _ (); call %d0, (), type; bar.sync 0;"
    local before = functions "()" .. packed .. " .global .u64 other = first;"
    assert.same({ 4 * (32 + 32), 2 * 32 }, { stored_bytes(body .. KEEP, before) })
  end)

  it("is followed through memory to one of GCC's OpenMP regions, which no other launch can be given", function()
    local body = "setp.lt.u32 %p0, %t, 8; mov.u64 %d0, first; @%p0 mov.u64 %d0, second; "
      .. "mad.wide.u32 %d1, %t, 8, %a; st.global.u64 [%d1], %d0; ld.volatile.global.u64 %d2, [%d1]; "
      .. "type: .callprototype _ (); @%p0 call %d2, (), type; bar.sync 0;"
    local names = { first = "gomp_helper", second = "main$_omp_fn$1" }
    assert.same(
      { 8 * 32 + 4 * (8 + 32), 2 * 32 },
      { stored_bytes(body:gsub("%a+", names) .. KEEP, (functions("()"):gsub("%a+", names))) }
    )
  end)

  it("that is tested for NULL is probed even if no function has its type", function()
    local body = "cvt.u64.u32 %d0, %n; setp.ne.u64 %p0, %d0, 0; type: .callprototype _ (); @%p0 call %d0, (), type; "
    assert.same({ 4 * 32, 7 * 32 }, { stored_bytes(body .. "st.global.u32 [%pb], 7;") })
  end)

  it("is left alone if code without PTX was linked in, whose functions it may lead to", function()
    local folder, arch = shell.scratch "linked", "-arch=" .. neutrino.arch()
    local hidden = ".version 8.0 .target sm_75 .address_size 64 .visible .func hidden() { ret; } "
      .. ".visible .entry keeps(.param .u64 p) { .reg .b64 a, b; ld.param.u64 a, [p]; mov.u64 b, hidden; st.u64 [a], b; }"
    local seen = kernels.write("ld.global.u64 %d0, [table]; type: .callprototype _ (); call %d0, (), type; ret;", {
      before = functions "()" .. " .global .u64 table[2] = {first, second};",
    })
    local tool = cuda.home .. "/bin/"
    shell.check { tool .. "ptxas", arch, "-c", "-lineinfo", seen, "-o", folder .. "/seen.cubin" }
    shell.check {
      tool .. "ptxas",
      arch,
      "-c",
      shell.write(folder .. "/hidden.ptx", hidden),
      "-o",
      folder .. "/hidden.cubin",
    }
    local function warnings(...)
      shell.check({ tool .. "nvlink", arch, "-o", "all.cubin", ... }, { cwd = folder })
      return (select(2, kernels.splice({ "gmem_bytes" }, folder .. "/all.cubin")))
    end
    assert.equal("", warnings "seen.cubin")
    assert.matches("is linked with %a+, whose PTX is not at hand", warnings("seen.cubin", "hidden.cubin"))
  end)
end)
