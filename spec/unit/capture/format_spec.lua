-- Captures of format 1, which must be read for ever. Never make them again: a new format gets a folder beside theirs.
local captures = require "spec.programs.capture.captures"
local ffi = require "ffi"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local FIXTURES = "spec/fixtures/captures/format-1/"

ffi.cdef "uint64_t XXH3_64bits(const void *bytes, size_t size);"

local function word(number) return ffi.string(ffi.new("uint64_t[1]", number), 8) end

--- A copy of a fixture whose manifest has that format, more bytes at its end, and the right checksum.
local function rewritten(format, more, edit)
  local copy = shell.scratch() .. "/copy"
  shell.check { "cp", "-r", FIXTURES .. "variables", copy }
  local body = shell.read(copy .. "/capture.manifest"):sub(25) .. more
  body = edit and edit(body) or body
  local checksum = ffi.load("libxxhash.so.0").XXH3_64bits(body, #body)
  shell.write(copy .. "/capture.manifest", "NTCAPTUR" .. word(format) .. word(checksum) .. body)
  return copy
end

describe("a capture of format 1", function()
  for name, outputs in pairs {
    variables = { "calls s32 1 0", "target → +0 f32 64 0" },
    tensor_maps = { "arg 2 → +0 f32 64 0" },
    cubin = { "arg 3 f32 128 0" },
  } do
    it(("with %s replays and validates"):format(name), function()
      local folder = FIXTURES .. name
      assert.same(outputs, captures.arrays(captures.replay({ folder, "--repeats", 1 }).original.comparison))
      assert.same(outputs, captures.arrays(captures.validate({ folder, folder }).comparison))
    end)
  end

  it("may have tables that were added later, but only whole ones", function()
    local known = word(0):rep(3)
    local later = rewritten(1, known .. word(3) .. "new" .. word(0))
    assert.equal(65, captures.replay({ later }).original.comparison.compared)
    assert.matches("is damaged", captures.refusal { "replay", rewritten(1, known .. word(4) .. "new") })
  end)
end)

describe("a small capture that asks for 64 TiB", function()
  it("is refused before the CPU device takes any", function()
    local greedy = rewritten(1, "", function(body)
      -- The manifest keeps its length, as the declarations take the place of the code.
      local start, stop = assert(body:find "%.visible %.entry.*ret;%s*}")
      local declarations = {}
      for index = 1, 64 do
        declarations[index] = (".global .b8 huge%d[%.0f];"):format(index, 2 ^ 40)
      end
      local text = table.concat(declarations)
      return body:sub(1, start - 1) .. text .. (" "):rep(stop - start + 1 - #text) .. body:sub(stop + 1)
    end)
    os.remove(greedy .. "/kernel.ptx")
    local status, _, stderr = neutrino.command { "replay", "--device", "cpu", greedy }
    assert.equal(2, status)
    assert.matches("the capture needs 65536.0 GiB of memory", stderr, 1, true)
  end)
end)

describe("a capture of a newer format", function()
  it("is refused by each command, with the remedy", function()
    local newer = rewritten(2, "")
    for _, words in ipairs { { "replay", newer }, { "validate", FIXTURES .. "variables", newer } } do
      assert.matches("it has format 2, and this Neutrino reads format 1; use a newer one", captures.refusal(words))
    end
  end)
end)
