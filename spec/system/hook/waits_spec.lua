local cases = require "spec.programs.hook.cases"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local LAUNCHES, KILLED = 5, 128 + 9

--- Saving takes far longer than the launches do, so a wait that did not include it would lose them.
local SLOW = [[
  nt.use "gmem_bytes"
  nt.on("result", function() local stop = os.clock() + 0.005; while os.clock() < stop do end end)
]]

local function run(case, options)
  options.script = options.script or neutrino.script(SLOW)
  return cases.run("waits", case, options)
end

local function assert_all_saved(outcome)
  local add = outcome.kernels.add
  assert.same({ LAUNCHES, 0, LAUNCHES * cases.BYTES }, { add.launches, add.lost, add.metrics["gmem.write_bytes"] })
end

describe("SIGKILL loses nothing, and leaves a complete run, after", function()
  local WAYS = "context_wait stream_wait wait_for_a_stream_that_follows event_wait stream_query event_query "
    .. "elapsed_time blocking_copy copy_to_pageable_memory memset_of_pinned_memory freeing graph_wait "
    .. "blocking_launch wait_during_a_capture"
  for way in WAYS:gmatch "%S+" do
    it(way:gsub("_", " "), function()
      local outcome =
        run(way, { status = KILLED, env = { CUDA_LAUNCH_BLOCKING = way == "blocking_launch" and 1 or 0 } })
      assert_all_saved(outcome)
      assert.is_true(outcome.summary.complete)
    end)
  end

  it("a blocking copy under --no-timing", function()
    local outcome = run("blocking_copy", { status = KILLED, words = { "--no-timing" } })
    assert_all_saved(outcome)
    assert.is_true(outcome.summary.complete)
  end)
end)

describe("a wait", function()
  it("does not wait for another stream's kernel, which alone is lost", function()
    local outcome = run("wait_beside_an_endless_kernel", { status = KILLED, words = { "--max-wait", 3600 } })
    assert_all_saved(outcome)
    assert.same({ 1, false }, { outcome.kernels.spin.lost, outcome.summary.complete })
  end)

  it("keeps its launches from a later fault", function()
    local outcome = run("faults_later", {})
    assert_all_saved(outcome)
    assert.equal(1, outcome.kernels.release.lost)
  end)
end)

describe("a run is not complete if a process", function()
  it("was killed with a copy in flight", function()
    local outcome = run("leaving_a_copy_in_flight", { status = KILLED })
    assert_all_saved(outcome)
    assert.is_false(outcome.summary.complete)
  end)

  it("is still running", function()
    local pipe = shell.scratch "worker" .. "/pipe"
    shell.check { "mkfifo", pipe }
    local outcome = run("leaves_a_worker_running", { env = { PIPE = pipe } })
    shell.check { "sh", "-c", ': > "$0"', pipe }
    assert_all_saved(outcome)
    assert.is_false(outcome.summary.complete)
  end)
end)

describe("a process that gets SIGTERM while it exits, as a pool's workers do", function()
  it("ends without delay, and is complete", function()
    local script = neutrino.script [[
      nt.use "gmem_bytes"
      local ffi = require "ffi"
      ffi.cdef "int raise(int signal);"
      nt.on("finish", function() ffi.C.raise(15); emit "finished" end)
    ]]
    local command = { cases.program "waits", "exits" }
    local outcome = neutrino.run({ script, "--max-wait", 3600 }, command, { env = cases.env() })
    assert_all_saved(outcome)
    assert.same({ true, { "finished" } }, { outcome.summary.complete, outcome.emitted })
  end)
end)

describe("an exec that fails", function()
  local function fail_to_exec(too_long)
    local file = shell.scratch "exec" .. "/text"
    shell.write(file, "no program\n")
    local script = neutrino.script 'nt.use "gmem_bytes"; nt.on("finish", function() emit "finished" end)'
    return run("fails_to_exec", { script = script, words = { "--strict" }, env = { FILE = file, TOO_LONG = too_long } })
  end

  it("ends nothing", function()
    local outcome = fail_to_exec()
    assert_all_saved(outcome)
    assert.same({ "finished" }, outcome.emitted)
  end)

  it("ends no recording even if its file is a program", function() assert_all_saved(fail_to_exec(1)) end)
end)
