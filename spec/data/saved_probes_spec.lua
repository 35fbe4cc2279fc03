-- A later release has other bundled probes, so a stored run's copies are then confined like anyone's scripts.
local cuda = require "spec.support.cuda"
local dkjson = require "dkjson"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

describe("the bundled probes, all in one run", function()
  it("give the same report from saved copies that are no longer the bundled ones", function()
    local names = {}
    for index, path in ipairs(shell.glob "probes/*.lua") do
      names[index] = path:match "([^/]*)%.lua$"
    end
    local module = cuda.compile("spec/programs/repeats.cu", { "-ptx", "-arch=sm_75", "-lineinfo" }, "repeats.ptx")
    local outcome = neutrino.check(names, { cuda.compile "spec/programs/repeats.c", module, "2000,0", "2000,0" })
    assert.equal(8 * 2000, outcome.summary.kernels[1].metrics["gmem.distinct_bytes"])

    local path = outcome.folder .. "/raw/setup.json"
    local setup = dkjson.decode(shell.read(path))
    for _, source in ipairs(setup.sources) do
      source.text = source.text .. "\n-- of an earlier release\n"
    end
    shell.write(path, dkjson.encode(setup))
    local status, stdout, stderr = neutrino.command { "analyze", outcome.folder, "--json" }
    assert.equal(0, status, stderr)
    local again = dkjson.decode(stdout)
    for _, key in ipairs { "kernels", "metrics", "findings", "plots", "notices" } do
      assert.same(outcome.summary[key], again[key], key)
    end
  end)
end)
