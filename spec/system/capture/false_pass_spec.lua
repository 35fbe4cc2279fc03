-- Wrong variants and builds that a plain comparison of changed memory would call the same. See subtle.cu.
local captures = require "spec.programs.capture.captures"
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local SOURCE = captures.folder .. "subtle.cu"
local arrays = captures.arrays

local function capture(kernel, words) return (captures.make(kernel, { cuda.compile(SOURCE) }, { words = words })) end

local function with_mistake(folder, words, status)
  local mistakes = cuda.compile(SOURCE, { "-ptx", "-DFAULT=1" }, "mistakes.ptx")
  return captures.replay({ folder, "--with", mistakes, unpack(words) }, status)
end

describe("a variant fails if it", function()
  it("skips elements that were right already", function()
    local folder = capture "relu"
    local variant = with_mistake(folder, { "--atol", 1e3, "--equal-nan" }, 1).variant
    assert.same({ "arg 2 f32 32 0" }, arrays(variant.comparison))
    assert.same({ "arg 2 f32 64 32" }, arrays(variant.poisoned.comparison))
    assert.equal(1, variant.poisoned.comparison.arrays[1].first_mismatch.index)
    assert.is_nil(with_mistake(folder, { "--no-poison" }).variant.poisoned)
    assert.same({ "arg 2 f32 64 0" }, arrays(captures.replay({ folder, "--grid", 2 }).variant.poisoned.comparison))
  end)

  it("skips elements of a launch whose results were all in place, which the original passes", function()
    local folder = capture("relu", { "--launch", 2 })
    assert.same({ "arg 2 f32 64 0" }, arrays(captures.replay({ folder }).original.comparison))
    assert.same({ "arg 2 f32 64 32" }, arrays(with_mistake(folder, {}, 1).variant.comparison))
  end)

  it("skips elements of an array that the original could have read, or whose address cannot be traced", function()
    local poisoned = with_mistake(capture "blended", {}, 1).variant.poisoned.comparison
    assert.same({ "arg 2 f32 64 32", "arg 3 f32 64 0" }, arrays(poisoned))
    assert.equal(32, with_mistake(capture "untraced", {}, 1).variant.poisoned.comparison.mismatches)
  end)

  it("writes, where the original did not, the values that were there", function()
    local array = with_mistake(capture "padded", { "--relocate" }, 1).variant.poisoned.comparison.arrays[1]
    assert.same({ 64, 64 }, { array.only_new_wrote, array.first_mismatch.index })
  end)

  it("is wrong in an integer beside a struct's floats, whatever the tolerance", function()
    local comparison = with_mistake(capture "nearest", { "--atol", 1e-3, "--ulps", 2 }, 1).variant.comparison
    assert.same({ "arg 3 f32 128 1" }, arrays(comparison))
    assert.equal(2 * 9 + 1, comparison.arrays[1].first_mismatch.index)
  end)

  it("is wrong in an array of integers, though --type calls all arrays floats", function()
    local comparison = with_mistake(capture "ranked", { "--type", "f32", "--rtol", 1e-5 }, 1).variant.comparison
    assert.same({ "arg 2 f32 64 0", "arg 3 s32 64 1" }, arrays(comparison))
  end)

  it("initialises a table wrongly, but gets what the program put in another", function()
    local replay = with_mistake(capture "polynomial", { "-o", shell.scratch() }, 1)
    local array = replay.variant.comparison.arrays[1]
    assert.equal(32, array.mismatches)
    assert.same({ index = 1, reference = tostring(-2 * 5 + 20), new = tostring(-2 * 6 + 20) }, array.first_mismatch)
    assert.matches("initialises coefficients with other values", replay.warnings[1])
    assert.equal(1, #replay.warnings)
  end)

  it(
    "writes a variable that the original does not use",
    function()
      assert.same(
        { "errors s32 1 1", "arg 2 f32 64 0" },
        arrays(with_mistake(capture "tidy", {}, 1).variant.comparison)
      )
    end
  )

  it("is far out in one repeat, after another that was within the tolerance", function()
    local variant = with_mistake(capture "racy", { "--atol", 1e-3, "--repeats", 3 }, 1).variant
    assert.same({ index = 0, reference = "2", new = "1002" }, variant.repeat_comparison.arrays[1].first_mismatch)
  end)
end)

describe("a pass", function()
  it("stands where the original reads its output array through another pointer", function()
    local replay = with_mistake(capture "interleaved", {})
    assert.same({ "arg 2 f32 64 0" }, arrays(replay.variant.comparison))
    assert.is_nil(replay.variant.poisoned)
  end)

  it("says when zeros have opposite signs", function()
    local replay = with_mistake(capture "zeroed", {})
    assert.equal(1, replay.variant.comparison.within_tolerance)
    assert.matches("arg 2 has zeros of opposite signs in 1 element", replay.warnings[1])
  end)

  it("says when the edited source was not what ran", function()
    local folder = captures.make("scale", "scaled_once")
    assert.same({}, captures.replay({ folder }).warnings)
    shell.write(folder .. "/source/kernels.cu", "edited")
    assert.matches("source/kernels.cu has been edited, but was NOT run", captures.replay({ folder }).warnings[1])
  end)
end)

describe("two builds fail validation if they", function()
  it("leave different values among their outputs", function()
    local new = captures.make("relu", { cuda.compile(SOURCE, { "-DFAULT=1" }) })
    local document = captures.validate({ capture "relu", new }, 1)
    assert.equal(1, document.comparison.arrays[1].left_differing)
    assert.same({}, document.comparison.differing_inputs)
  end)
end)
