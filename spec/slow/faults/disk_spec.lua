local cuda = require "spec.support.cuda"
local faults = require "spec.slow.faults.faults"
local neutrino = require "spec.support.neutrino"
local ruin = require "spec.slow.faults.ruin"
local shell = require "spec.support.shell"

local function notices(summary)
  local messages = {}
  for index, notice in ipairs(summary.notices) do
    messages[index] = notice.message
  end
  return table.concat(messages, "\n")
end

describe("a disk that fills up", function()
  if not ruin.can_mount() then return pending "needs to mount a tmpfs in a namespace of its own" end

  for _, kibibytes in ipairs { 16, 300 } do
    it(("at %d KiB leaves the program right, and a run that says so"):format(kibibytes), function()
      local outcome = ruin.fill_disk(kibibytes, 200)
      assert.same({ 2, 0, false }, { outcome.status, outcome.summary.exit_status, outcome.summary.complete })
      assert.matches("No space left on device", notices(outcome.summary))
    end)
  end

  it("during the report leaves a whole run, and no half of a report", function()
    local outcome = ruin.fill_disk(1024, 1, 0)
    assert.same({ 2, true, "raw\n" }, { outcome.status, outcome.summary.complete, outcome.listing })
    assert.matches("neutrino: cannot write .*No space left on device.*neutrino analyze .* %-o", outcome.stderr)
  end)

  it("under the cache costs nothing, and leaves nothing there", function()
    local disk, folder = shell.scratch "disk", shell.scratch "run"
    local words = faults.run_words(folder, { faults.program, "launches" })
    local script = '"$@" && ls -A "$NEUTRINO_CACHE"'
    local env = faults.env { NEUTRINO_CACHE = disk .. "/cache" }
    local status, left =
      ruin.on_small_disk(disk, 4, "echo >" .. shell.quote(disk .. "/full") .. "; " .. script, words, env)
    assert.same({ 0, "pruned\n" }, { status, left })
    faults.assert_whole(faults.summary(folder), faults.EXPECTED.launches)
  end)
end)

describe("a process with no descriptor left for its journal", function()
  if shell.sanitized then return pending "would leave none for a sanitizer" end

  it("runs right, and the run says what it lacks", function()
    local outcome = neutrino.run({ "gmem_bytes" }, { cuda.compile "spec/slow/faults/no_descriptors.c" })
    assert.same({ 2, 0, false }, { outcome.status, outcome.summary.exit_status, outcome.summary.complete })
    assert.matches("could not create its journal %(Too many open files%)", notices(outcome.summary))
  end)
end)

describe("a limit on the size of files", function()
  if shell.sanitized then return pending "would cut a sanitizer's own reports short" end

  it("raises no SIGXFSZ in the program or in neutrino", function()
    for _, kibibytes in ipairs { 8, 200 } do
      local outcome = ruin.limit_files(kibibytes, 200)
      assert.same({ 2, 0, false }, { outcome.status, outcome.summary.exit_status, outcome.summary.complete })
      assert.matches("File too large", notices(outcome.summary))
    end
  end)

  it("still ends a program that passes it", function()
    local file = shell.scratch() .. "/large"
    local outcome = neutrino.run({}, { "prlimit", "--fsize=1024", "dd", "if=/dev/zero", "of=" .. file, "count=9" })
    assert.equal(128 + 25, outcome.status)
  end)
end)
