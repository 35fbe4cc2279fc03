local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local source = "spec/system/image/kernels.cu"

local function build(...) return cuda.compile(source, { ... }) end
local function file_of(bytes) return shell.write(shell.scratch "image" .. "/image", bytes) end
local function output_of(...) return (select(2, shell.run { shell.build .. "/spec/describe_image", ... })) end

--- The fields that describe.c prints.
local function read(...)
  local fields = {}
  for key, value in output_of(...):gmatch "([%w_]+)=([^\n]*)" do
    fields[tonumber(key) or key] = tonumber(value) or value
  end
  return fields
end

local function gencode(virtual, code) return ("-gencode=arch=compute_%s,code=%s"):format(virtual, code) end

describe("PTX text", function()
  local ptx = "// .target sm_90\n.version 8.0\n.target texmode_unified, sm_80\n.entry k() { ret; }\n"

  it("loses a byte-order mark and carriage returns", function()
    local windows = "\239\187\191" .. ptx:gsub("\n", "\r\n")
    assert.equal(ptx, output_of(file_of(windows), 80, "ptx"))
    assert.equal(80, read(file_of(windows), 0, "driver").target)
  end)

  it("serves newer devices only, and an `a` target only its own", function()
    assert.equal(80, read(file_of(ptx), 120).target)
    assert.matches("no code for sm_75 (it holds compute_80)", read(file_of(ptx), 75).error, 1, true)
    local specific = file_of((ptx:gsub("sm_80", "sm_90a")))
    assert.equal("90a", read(specific, 90).target)
    assert.is_string(read(specific, 100).error)
  end)

  it("is told from other bytes", function()
    assert.matches("expected .version at byte 2", read(file_of "\n\nhello", 80).error, 1, true)
    assert.matches("byte 0", read(file_of "", 80).error, 1, true)
    assert.matches("no .target", read(file_of ".version 8.0\n.entry k() {}", 80).error, 1, true)
    assert.matches("not a cubin", read("/bin/sh", 80).error, 1, true)
  end)
end)

describe("a fatbin", function()
  local function packed(mode)
    return build("-fatbin", "-arch=sm_80", "-compress-mode=" .. mode, "-Xfatbin=-compress-all")
  end

  it("gives the same code plain, under LZ4 and under zstd", function()
    local plain = build("-fatbin", "-arch=sm_80", "-compress-mode=none")
    local ptx = output_of(plain, 80, "ptx")
    assert.matches(".entry gather(", ptx, 1, true)
    assert.matches(ptx, shell.read(plain), 1, true)
    for mode, is_zstd in pairs { speed = false, size = true } do
      local bytes = shell.read(packed(mode))
      assert.is_true(#bytes < #shell.read(plain) / 2)
      assert.equal(is_zstd, bytes:find("\40\181\47\253", 1, true) ~= nil)
      assert.equal(ptx, output_of(packed(mode), 80, "ptx"))
      assert.same(read(plain, 80, "code", "gather"), read(packed(mode), 80, "driver", "gather"))
    end
  end)

  describe("with several targets", function()
    local fatbin = build("-fatbin", gencode(75, "compute_75"), gencode(80, "sm_80"), gencode(89, '"sm_89,compute_89"'))

    it("offers only the PTX of the code that would run", function()
      local code = read(fatbin, 86)
      assert.same({ 80, 0 }, { code.target, code.units })
      assert.matches("-gencode arch=compute_80,code=[sm_80,compute_80]", code.why, 1, true)
      assert.equal("sm_89", read(fatbin, 89).ptx)
    end)

    it("falls back on PTX where no machine code fits", function()
      local code = read(fatbin, 90)
      assert.same({ "sm_89", 0 }, { code.ptx, code.cubin })
      assert.equal("sm_75", read(fatbin, 75).ptx)
      assert.equal("sm_89", read(fatbin, 0).ptx)
    end)

    it(
      "gives a device that runs only PTX the newest that it can",
      function() assert.equal("sm_75", read(fatbin, 86, "runnable").ptx) end
    )
  end)

  it("pairs machine code with the older PTX that it came from", function()
    local code = read(build("-fatbin", gencode(75, '"sm_80,compute_75"')), 80)
    assert.same({ 80, "sm_75" }, { code.target, code.ptx })
  end)

  it("tells `a` and `f` targets from the plain ones beside them", function()
    local specific, family = build("-fatbin", "-arch=sm_90a", "-fmad=false"), build("-fatbin", "-arch=sm_100f")
    assert.same({ "sm_90a", "sm_90" }, { read(specific, 90).ptx, read(specific, 100).ptx })
    assert.same({ "sm_100f", "sm_100" }, { read(family, 103).ptx, read(family, 120).ptx })
    assert.matches("-fmad false", read(specific, 90).options, 1, true)
  end)

  it("is found in a host object", function()
    assert.equal("sm_80", read(build("-c", "-arch=sm_80"), 0, "embedded", "gather").ptx)
    assert.matches("not an executable", read(source, 0, "embedded").error, 1, true)
  end)

  it("is refused with a position wherever it is cut, and survives any changed byte", function()
    for _, mode in ipairs { "speed", "size" } do
      local result = read(packed(mode), 80, "damage", "gather")
      assert.same({ result.size, 0 }, { result.cuts_refused, result.unplaced })
      assert.is_true(result.changes_refused > 0)
    end
  end)
end)

describe("a cubin", function()
  local cubin = build("-cubin", "-arch=sm_90a", "-lineinfo", "-fmad=false")

  it("says how to embed PTX where it has none", function()
    local code = read(build("-cubin", "-arch=sm_80"), 86, "driver")
    assert.equal(80, code.target)
    assert.matches("compile with -lineinfo", code.why, 1, true)
    assert.matches("no code for sm_90", read(build("-cubin", "-arch=sm_80"), 90, "runnable").error, 1, true)
  end)

  it("holds PTX that assembles to the resources that it records", function()
    local code = read(cubin, 90, "driver", "gather")
    assert.same({ "90a", #shell.read(cubin) }, { code.target, code.cubin })
    assert.matches("-fmad false", code.options, 1, true)
    local again = cuda.assemble(output_of(cubin, 90, "ptx"), { flags = { "-fmad=false" } })
    assert.same({ again.kernels.gather.registers, 300 * 4, 64 * 4 }, { code.registers, code.stack, code.shared })
    assert.equal(read(again.cubin, 90, "code", "gather").text, code.code)
  end)

  --- The source line of each global access and matrix instruction: by the tables, and by .loc in the compiler's PTX.
  local function access_lines(path, ptx_path)
    local found, wanted, lines, number, outermost = {}, {}, read(path, 0, "lines"), 0, {}
    local current
    for text in shell.read(ptx_path):gmatch "([^\n]*)\n" do
      number = number + 1
      local place, line = text:match "^%s*%.loc%s+(%d+ (%d+) %d+)"
      if place then
        local caller = text:match "inlined_at (%d+ %d+ %d+)"
        current = caller and outermost[caller] or line
        outermost[place] = current
      elseif text:match "[ls][dt]%.global" or text:match "mma[._]" then
        wanted[number], found[number] = current, (lines[number] or ""):match ":(%d+)$"
      end
    end
    return found, wanted, lines
  end

  it("gives each access the outermost source line", function()
    local found, wanted, lines = access_lines(cubin, build("-ptx", "-arch=sm_90a", "-lineinfo", "-fmad=false"))
    assert.same(wanted, found)
    local seen = {}
    for number, line in pairs(found) do
      seen[line] = true
      assert.matches("/" .. source .. ":", lines[number], 1, true)
    end
    assert.same({ ["12"] = true, ["13"] = true, ["15"] = true, ["20"] = true }, seen)
  end)

  for _, name in ipairs { "add", "softmax", "matmul", "attention" } do
    it("from Triton's " .. name .. " has the lines of its PTX", function()
      local stem = ("spec/corpus/triton_%s_sm80"):format(name)
      local found, wanted = access_lines(stem .. ".cubin", stem .. ".ptx")
      assert.is_not_nil(next(wanted))
      assert.same(wanted, found)
    end)
  end

  it("gives every wgmma of a group its line, though only the first has a row", function()
    local ptx = "spec/corpus/triton_matmul_sm90.ptx"
    local found, wanted = access_lines(cuda.assemble(shell.read(ptx), { flags = { "-lineinfo" } }).cubin, ptx)
    assert.is_not_nil(next(wanted))
    assert.same(wanted, found)
  end)

  it("that was linked keeps its units apart", function()
    local units = { "spec/system/cpu/runtime/unit_kernel.cu", "spec/system/cpu/runtime/unit_device.cu" }
    local code = read(cuda.compile(units, { "-dlink", "-cubin", "-rdc=true", "-arch=sm_80", "-lineinfo" }), 80)
    assert.equal(2, code.units)
    assert.matches("without -rdc=true", code.why, 1, true)
  end)

  it("is refused with a position where it is cut, and survives any changed byte", function()
    local result = read("spec/corpus/triton_add_sm80.cubin", 80, "damage", "vector_add")
    assert.equal(0, result.unplaced)
    assert.is_true(result.cuts_refused > result.size * 0.9)
  end)
end)

describe("an image that comes with no size", function()
  it("is refused if it claims one that leads out of memory", function()
    for path, at in pairs {
      [build("-fatbin", "-arch=sm_90a", "-fmad=false")] = 8,
      ["spec/corpus/triton_add_sm80.cubin"] = 40,
    } do
      for _, claim in ipairs { "\0\0\0\64\0\0\0\0", "\0\0\0\0\0\0\0\128" } do
        local bytes = shell.read(path)
        local damaged = file_of(bytes:sub(1, at) .. claim .. bytes:sub(at + 9))
        assert.matches("at byte 0 claims more memory", read(damaged, 90, "driver").error, 1, true)
      end
    end
  end)
end)
