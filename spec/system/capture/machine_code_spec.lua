-- A cubin in which Neutrino finds no PTX, as most libraries' are. The CPU device runs it from a section of its own.
local buffer = require "string.buffer"
local captures = require "spec.programs.capture.captures"
local cuda = require "spec.support.cuda"
local dkjson = require "dkjson"
local ffi = require "ffi"
local shell = require "spec.support.shell"

local PUBLIC, PRIVATE = ".nv_debug_ptx_txt", ".cpu_device.ptx"

--- Renames the section that holds the PTX, and makes its lines one string.
local function hide_ptx(cubin)
  local bytes = ffi.new("uint8_t[?]", #cubin + 1, cubin)
  local function number(type, offset) return tonumber(ffi.cast(type .. " *", bytes + offset)[0]) end
  local function header(index) return number("uint64_t", 0x28) + index * 64 end
  local names = number("uint64_t", header(number("uint16_t", 0x3e)) + 24)
  for index = 1, number("uint16_t", 0x3c) - 1 do
    local name = bytes + names + number("uint32_t", header(index))
    if ffi.string(name) == PUBLIC then
      local start, size = number("uint64_t", header(index) + 24), number("uint64_t", header(index) + 32)
      ffi.copy(name, PRIVATE)
      ffi.copy(bytes + start, (ffi.string(bytes + start, size - 1):gsub("%z", "\n")))
    end
  end
  return ffi.string(bytes, #cubin)
end

describe("a kernel with no PTX at all", function()
  local folder, description, warnings, image
  lazy_setup(function()
    local cubin =
      cuda.compile(captures.folder .. "kernels.cu", { "-cubin", "-lineinfo", "-arch=sm_80" }, "kernels.cubin")
    image = shell.write(shell.scratch() .. "/kernels.cubin", hide_ptx(shell.read(cubin)))
    local status, _
    folder, status, _, warnings = captures.try("weigh", "variables", { env = { KERNELS = image } })
    assert(status == 0, warnings)
    description = dkjson.decode(shell.read(folder .. "/capture.json"))
  end)

  it("is captured, with every variable of its module", function()
    assert.matches("the kernel has no PTX", warnings)
    assert.same({ false, 5 }, { description.has_ptx, description.memory.variables })
    assert.equal(shell.read(image), shell.read(folder .. "/kernel.cubin"))
    assert.is_false(shell.exists(folder .. "/kernel.ptx"))
  end)

  it("is validated as bits, or as --type says", function()
    local other = captures.make("weigh", "variables", { env = { KERNELS = image, SHIFT = 1, OPERAND = 4.5 } })
    local found = captures.arrays(captures.validate({ folder, other }, 1).comparison)
    assert.same({ "calls b32 1 0", "target → +0 b32 64 16" }, found)
    assert.is_true(captures.validate({ folder, other, "--type", "target -> +0=f32", "--atol", 50 }).passed)
  end)

  it(
    "is refused by the CPU device, with the remedy",
    function()
      assert.matches(
        "has no PTX, so it runs only on a GPU that takes sm_80 code",
        captures.refusal { "replay", folder }
      )
    end
  )

  it("replays, with a variant, when the replayer is told that the driver takes machine code", function()
    local scratch = shell.scratch()
    shell.check {
      shell.build .. "/lib/neutrino/replayer",
      "replay",
      scratch,
      "capture=" .. folder,
      "driver=" .. cuda.cpu .. "/libcuda.so.1",
      "relocate=true",
      "variant=" .. image,
      "variant_name=itself",
    }
    local results = buffer.decode(shell.read(scratch .. "/results")) --[[@as table]]
    assert.is_nil(results.error)
    for _, trial in ipairs { results.original, results.variant } do
      assert.equal("cubin", trial.code)
      assert.same({ "calls b32 1 0", "target → +0 b32 64 0" }, captures.arrays(trial.comparison))
    end
  end)
end)
