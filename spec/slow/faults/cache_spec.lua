local faults = require "spec.slow.faults.faults"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local KERNELS = 3

local function run(cache, command, processes)
  local folder, expected = shell.scratch "run", { kernels = {} }
  local words = faults.run_words(folder, command or { faults.program, "launches" })
  local status, _, stderr = neutrino.command(words, { env = faults.env { NEUTRINO_CACHE = cache } })
  assert.equal(0, status, stderr)
  for name, launches in pairs(faults.EXPECTED.launches.kernels) do
    expected.kernels[name] = launches * (processes or 1)
  end
  faults.assert_whole(faults.summary(folder), expected)
end

local function entries(cache) return shell.glob(cache .. "/" .. ("?"):rep(32)) end

local function contents(cache)
  local texts = {}
  for index, path in ipairs(entries(cache)) do
    texts[index] = shell.read(path)
  end
  return texts
end

describe("the cache", function()
  local cache, whole
  setup(function()
    cache = shell.scratch "cache"
    run(cache)
    whole = contents(cache)
    assert.equal(KERNELS, #whole)
  end)

  local DAMAGE = {
    ["is cut short"] = function(text, index) return text:sub(1, ({ 0, 8, #text - 1 })[index]) end,
    ["has an instruction changed"] = function(text) return (text:gsub("st%.global", "ld.global")) end,
    ["is zeros"] = function(text) return ("\0"):rep(#text) end,
    ["is another's"] = function(_, index) return whole[index % KERNELS + 1] end,
  }
  for title, damage in pairs(DAMAGE) do
    it("replaces an entry that " .. title, function()
      for index, path in ipairs(entries(cache)) do
        shell.write(path, damage(whole[index], index))
      end
      assert.are_not.same(whole, contents(cache))
      run(cache)
      assert.same(whole, contents(cache))
    end)
  end

  it("passes over an entry that is not a file", function()
    local odd, paths = shell.scratch "cache", {}
    for index, path in ipairs(entries(cache)) do
      paths[index] = odd .. path:match "/[^/]*$"
    end
    shell.mkdir(paths[1])
    shell.check { "mkfifo", paths[2] }
    shell.check { "ln", "-s", "/dev/zero", paths[3] }
    run(odd)
  end)

  it("is not needed", function() run(shell.write(shell.scratch() .. "/file", "")) end)

  it("serves eight processes that race to fill it, while it is emptied", function()
    local shared = shell.scratch "cache"
    local race = 'for n in 1 2 3 4 5 6 7 8; do ("$@" || kill $$) & [ $n = 6 ] && rm -f "$NEUTRINO_CACHE"/*; done; wait'
    run(shared, { "sh", "-c", race, "sh", faults.program, "launches" }, 8)
    assert.same(whole, contents(shared))
    assert.same({}, shell.glob(shared .. "/*.*"))
  end)
end)
