local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

describe("the timebase", function()
  -- A float of a day's milliseconds resolves 8 ms, and one of a second's 122 ns.
  it("keeps its precision over a day", function()
    local program = shell.scratch "timebase" .. "/timebase"
    shell.check {
      "cc",
      "-O1",
      "-Icore",
      "-I" .. cuda.include,
      "-o",
      program,
      "spec/hook/timebase.c",
      "core/hook/timebase.c",
    }
    local time, duration = shell.check({ program }):match "(%d+) (%d+)"
    assert.is_true(tonumber(duration) <= 123, duration)
    assert.is_true(tonumber(time) <= 86400 * 61, time)
  end)
end)
