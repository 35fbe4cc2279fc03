local cases = require "spec.programs.hook.cases"
local neutrino = require "spec.support.neutrino"

--- The operands of the launches that were probed.
local function chosen(outcome)
  local operands = {}
  for _, launch in ipairs(outcome.emitted) do
    operands[#operands + 1] = launch.bytes == cases.BYTES and launch.operand or nil
  end
  return operands
end

describe("NVTX ranges", function()
  local function run(words, options)
    options = options or {}
    options.words = words
    return cases.run("ranges", "ranges", options)
  end

  it(
    "name each launch's innermost one, be it pushed, wide, registered in a domain or started by another thread",
    function() assert.same({ false, "step", "stage é€", "solve", "step", false }, cases.column(run {}, "range")) end
  )

  it("are seen by launch callbacks", function()
    local script = neutrino.script 'nt.on("launch", function(launch) launch.label = launch.range end)'
    local kernels = run({}, { script = script }).kernels
    assert.same({ 2, 2, 1 }, { kernels.add.launches, kernels.step.launches, kernels.solve.launches })
  end)

  it("choose launches at any depth", function() assert.same({ 2, 3, 5 }, chosen(run { "--range", "step" })) end)

  it(
    "are where --launch counts",
    function() assert.same({ 3, 5 }, chosen(run { "--range", "step", "--launch", "2-" })) end
  )

  it(
    "fail --strict if no launch is in the one named",
    function() assert.same({}, chosen(run({ "--range", "setup", "--strict" }, { status = 1 }))) end
  )
end)

describe("kernels that share a name", function()
  local function run(words, script) return cases.run("processes", "unloads", { words = words, script = script }) end

  it("get a row each, with an id and a label that are the same in every run", function()
    local outcome, again = run {}, run({}, "gmem_bytes")
    assert.equal(3, #outcome.summary.kernels)
    for index, kernel in ipairs(outcome.summary.kernels) do
      assert.same(
        { "same#" .. kernel.id:sub(1, 6), 2, index + 2 },
        { kernel.label, kernel.launches, kernel.instructions }
      )
      assert.equal(2 * 4 * index, again.kernels[kernel.label].metrics["gmem.write_bytes"])
    end
    assert.matches("Instructions", outcome.stderr)
  end)

  it("can be chosen or left out by label or id", function()
    local second = run({}).summary.kernels[2]
    assert.same({ false, 8, false, false, 8, false }, cases.column(run { "-k", second.label }, "bytes"))
    assert.same({ 4, false, 12, 4, false, 12 }, cases.column(run { "--exclude", second.id }, "bytes"))
  end)

  it("take any label from a launch callback, which -k then matches", function()
    local script = neutrino.script [[
      nt.use "gmem_bytes"
      nt.on("launch", function(launch) launch.label = ("M%d - M0*M2"):format(launch.kernel.instructions - 2) end)
    ]]
    local kernels = run({ "-k", "M3 - M0*M2" }, script).kernels
    assert.same({ 0, 24 }, { kernels["M1 - M0*M2"].probed, kernels["M3 - M0*M2"].metrics["gmem.write_bytes"] })
  end)
end)

describe("--sample-blocks", function()
  local function run(every, script)
    return cases.run("launches", "ten_blocks", { script = script, words = { "--sample-blocks", every } })
  end

  it("probes one block in N, and the summary says so", function()
    -- 600 threads are 9 blocks of 64 and one of 24.
    for every, threads in pairs { [1] = 600, [3] = 3 * 64 + 24, [4] = 3 * 64 } do
      local outcome = run(every)
      assert.same({ every, 4 * threads }, { outcome.summary.sample_blocks, outcome.emitted[1].bytes })
      assert.equal(every > 1, outcome.stderr:find "only one block in" ~= nil)
    end
  end)

  it("applies to every kind of map, and to probes that span the warp", function()
    local script = neutrino.script [[
      local log, array = nt.log("log", { "lanes:u32" }), nt.array("array", { "one:u32" }, { per = "block" })
      local sites = nt.counter("sites", { "lanes:u64" }, { per = "site" })
      nt.probe("kernel:entry", function() array:save { one = 1 } end)
      nt.probe("global:store", function()
        local lanes = nt.reduce(1, "add")
        sites:add { lanes = 1 }
        if nt.leader() then log:save { lanes = lanes } end
      end)
      nt.on("report", function(run)
        local blocks, lanes = {}, 0
        for record in array:records(run) do blocks[#blocks + 1] = record.block end
        for record in log:records(run) do lanes = lanes + record.lanes end
        emit { blocks, lanes, sites:total(run).lanes }
      end)
    ]]
    assert.same({ { 0, 4, 8 }, 3 * 64, 3 * 64 }, run(4, script).emitted[1])
  end)
end)
