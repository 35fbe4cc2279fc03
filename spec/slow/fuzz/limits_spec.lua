-- Each limit of docs/internals/limits.md: what is at it is taken, and what is past it is refused quickly, by name.
local bounded = require "spec.slow.fuzz.bounded"
local cuda = require "spec.support.cuda"
local images = require "spec.slow.fuzz.images"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local each = bounded.each
local LOAD = "ld.global.u32 %r2, [%pa];"

--- `words_for(size)` gives the words of a command.
local function limit(what, most, words_for, message)
  it(("%s: %d"):format(what, most), function()
    local status, _, stderr = bounded.neutrino(unpack(words_for(most)))
    assert.equal(0, status, stderr)
    status, _, stderr = bounded.neutrino(unpack(words_for(most + 1)))
    assert.equal(2, status, stderr)
    assert.matches(message, stderr, 1, true)
  end)
end

local function nested(open, inside, close, depth) return open:rep(depth) .. inside .. close:rep(depth) end

describe("the limit on PTX's", function()
  local function ptx_limit(what, most, make, message)
    limit(what, most, function(size)
      local body, before = make(size)
      return { "splice", "gmem_bytes", kernels.write(LOAD .. body, { before = before }) }
    end, message)
  end
  local TOO_DEEP = "operands and initial values may be nested at most 64 deep"

  ptx_limit("scopes", 1024, function(n) return nested("{", LOAD, "}", n) end, "scopes may be nested at most 1024 deep")
  ptx_limit("brackets", 64, function(n) return "mov.u32 %r3, " .. nested("(", "1", ")", n) .. ";" end, TOO_DEEP)
  ptx_limit(
    "conditionals",
    64,
    function(n) return "mov.u32 %r3, " .. nested("1 ? ", "1", " : 0", n) .. ";" end,
    TOO_DEEP
  )
  ptx_limit("vectors", 64, function(n) return "mov.b32 %r3, " .. nested("{", "%r2", "}", n) .. ";" end, TOO_DEEP)
  -- Each operator here waits for the one after it.
  ptx_limit(
    "operators",
    64,
    function(n) return "mov.u32 %r3, " .. nested("1 | 1 + 1 * (", nested("(", "1", ")", n - 64), ")", 16) .. ";" end,
    TOO_DEEP
  )
  ptx_limit(
    "dimensions",
    4,
    function(n) return "", ".global .u8 v" .. ("[1]"):rep(n) .. ";" end,
    "at most 4 dimensions"
  )
  -- The kernel has 47 of its own.
  ptx_limit(
    "registers",
    2 ^ 22,
    function(n) return (".reg .b32 x<%d>;"):format(n - 47) end,
    "at most 4194304 registers"
  )
  ptx_limit("modifiers", 32, function(n) return "new" .. (".a"):rep(n) .. ";" end, "at most 32 modifiers")
  ptx_limit("opcodes", 255, function(n) return ("x"):rep(n) .. ";" end, "at most 255 characters")

  it("initial values: 64", function()
    local function launch(depth)
      local before = ".global .u32 v[1] = " .. nested("{", "7", "}", depth) .. ";"
      local file = kernels.write("ld.global.u32 %r2, [v]; st.global.u32 [%pb], %r2;", { before = before })
      return kernels.probe({}, file, { b = "iota:32", may_fail = true })
    end
    if neutrino.device ~= "cpu" then return pending "needs the CPU device" end
    assert.equal(7 * 32, launch(64).sums[2])
    assert.matches(TOO_DEEP, launch(65).stderr, 1, true)
  end)
end)

describe("the limit on", function()
  local PTX = shell.read(kernels.write(LOAD))
  local function packed(size, claimed)
    return bounded.file(images.fatbin(images.entry("ptx", 80, images.zstd(PTX, size - #PTX), claimed or size)))
  end

  limit(
    "a module's PTX",
    2 ^ 29,
    function(n) return { "splice", "gmem_bytes", packed(n) } end,
    "at most 512 MiB of PTX"
  )

  it("unpacked code: 1 GiB", function()
    local function refusal(claimed) return select(3, bounded.neutrino("splice", packed(#PTX, claimed))) end
    assert.matches("does not decompress to its 1073741824 bytes", refusal(2 ^ 30))
    assert.matches("unpacks to more than the limit of 1024 MiB", refusal(2 ^ 30 + 1))
  end)

  it("what probes add to a kernel: 1 GiB", function()
    local long = neutrino.script [[
      local sum = nt.reg "u32"
      nt.probe("global:load", function() for i = 1, 5000 do sum = bit.bxor(sum * 3, i) end end)]]
    local status, ptx, stderr = bounded.neutrino("splice", long, kernels.write(LOAD:rep(20000)))
    assert.equal(0, status)
    assert.matches("left as it is: its probes, in 20000 places, would add more than 1024 MiB of PTX", stderr)
    assert.not_matches("nt_", ptx)
  end)

  it("a line, a name or a chain of calls: none", function()
    local name = ("n"):rep(2 ^ 20)
    local before = (".global .u8 %s[500000] = {%s1};\n.func f0() { .reg .b32 x; ld.global.u8 x, [%s]; }\n"):format(
      name,
      ("255, "):rep(499999),
      name
    ) .. each(20000, ".func f@() { call f#; }\n")
    local status, ptx = bounded.neutrino("splice", "gmem_bytes", kernels.write("call f20000;", { before = before }))
    assert.equal(0, status)
    assert.equal(20001, select(2, ptx:gsub("st.param.b64 %[$nt_callee_frame%]", "")))
  end)
end)

describe("the limit on a run's", function()
  local file = kernels.write(LOAD)
  local function script_limit(what, most, text, message)
    limit(what, most, function(n) return { "splice", neutrino.script((text:gsub("N", n))), file } end, message)
  end
  local function body_limit(what, most, before, body, message)
    local text = 'local sum = nt.reg "u32"; %s; nt.probe("global:load", function(op) %s end)'
    script_limit(what, most, text:format(before, body), message)
  end

  limit("scripts", 32, function(n)
    local words = { "splice" }
    for index = 1, n do
      words[index + 1] = shell.write(("%s.%d.lua"):format(file, index), "")
    end
    words[n + 2] = file
    return words
  end, "a run may have at most 32 scripts")
  script_limit("probes", 512, 'for _ = 1, N do nt.probe("global:load", function() end) end', "at most 512 probes")
  script_limit("maps", 64, 'for i = 1, N do nt.log("m" .. i, { "a:u32" }) end', "at most 64 maps")
  script_limit(
    "fields in a map",
    32,
    'local fields = {}; for i = 1, N do fields[i] = "f" .. i .. ":u64" end; nt.log("m", fields)',
    "1 to 32 fields"
  )
  script_limit("narrow registers", 256, 'for _ = 1, N do nt.reg "u32" end', "at most 256 registers and counter fields")
  script_limit("wide registers", 256, 'for _ = 1, N do nt.reg "f64" end', "at most 256 registers and counter fields")
  script_limit(
    "records of a limited log",
    2 ^ 31 - 1,
    'nt.log("m", { "a:u32" }, { limit = N })',
    "from 1 to 2147483647"
  )

  body_limit(
    "calls in a probe, its own included",
    64,
    "local function deep(n) if n > 2 then deep(n - 1) end end",
    "deep(N)",
    "calls nest too deeply"
  )
  -- An empty loop takes a step a turn, and five more: three constants, its start and the return.
  body_limit("steps of unrolling", 1e6, "local _", "for _ = 1, N - 5 do end", "past 1000000 steps")

  it("instructions in a probe: 100000", function()
    local function compile(turns)
      local text =
        'local sum = nt.reg "u64"; nt.probe("kernel:entry", function() for i = 1, %d do sum = bit.bxor(sum, i) end end)'
      return neutrino.command { "splice", neutrino.script(text:format(turns)), file }
    end
    local status, ptx = compile(99900)
    assert.same({ 0, 99900 }, { status, (select(2, ptx:gsub("xor%.b64", ""))) })
    assert.matches("compiles to more than 100000 instructions", (select(3, compile(100001))))
  end)

  for _, option in ipairs { "--log-size", "--max-memory" } do
    limit(
      option,
      2 ^ 40,
      function(n) return { "run", "--device", "cpu", option, ("%d"):format(n), "-o", shell.scratch(), "--", "true" } end,
      "from 1 byte to 1024G"
    )
  end
end)

describe("a symbol", function()
  local function file_with(symbol, body)
    return bounded.file((shell.read(kernels.write(LOAD .. body)):gsub("entry kernel", "entry " .. symbol)))
  end
  local function name_of(symbol)
    local status, json, stderr = bounded.neutrino("inspect", file_with(symbol, ""), "--json")
    assert.equal(0, status, stderr)
    return json:match '"name":"(.-)"'
  end
  local function of_length(length) return "_Z1kI" .. ("i"):rep(length - 8) .. "Evv" end

  it("is demangled up to 64 KiB", function()
    local symbol = "_Z65528" .. ("k"):rep(65528) .. "v"
    assert.equal(("k"):rep(65528), name_of(symbol))
    assert.equal(symbol .. "v", name_of(symbol .. "v"))
  end)

  it("is left as it is if its name doubles with each few characters", function()
    local symbol = "_Z1kI1aIiiE"
    for digit in ("123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"):gmatch "." do
      symbol = symbol .. ("S0_IS%s_S%s_E"):format(digit, digit)
    end
    assert.equal("k<a<int, int>, a<a<int, int>, a<int, int> > >", name_of(symbol:sub(1, 22) .. "Evv"))
    assert.equal(symbol .. "Evv", name_of(symbol .. "Evv"))
  end)

  it("of any shape, in PTX that is nested to the limit, is probed on a stack of 128 KiB", function()
    if neutrino.device ~= "cpu" or shell.build:find "sanitize" then return pending "others need more stack here" end
    local deepest = "mov.u32 %r3, " .. nested("(", "1", ")", 64) .. ";"
    for _, symbol in ipairs {
      "_Z1kI" .. ("P"):rep(1000) .. "iEvv",
      "_Z1kI" .. ("P"):rep(65527) .. "iEvv",
      of_length(65536),
    } do
      local launch = { cuda.compile "spec/programs/launch.c", file_with(symbol, deepest), symbol, 1, 32 }
      local command = { "prlimit", "--stack=131072", unpack(launch) }
      table.move({ "iota:32", "iota:32", "u32:0" }, 1, 3, #command + 1, command)
      assert.equal(1, neutrino.check({ "gmem_bytes", "-k", "k", "--strict" }, command).summary.kernels[1].probed)
    end
  end)
end)
