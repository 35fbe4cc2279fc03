local names = require "spec.support.names"
local shell = require "spec.support.shell"

describe("what was released", function()
  it("still has each option, Lua name, metric, JSON key and column", function()
    local present, lost, count = names(), {}, 0
    for group, released in shell.read("spec/fixtures/released.txt"):gmatch "\n([^#\n:]+):([^\n]*)" do
      for name in released:gmatch "%S+" do
        count = count + 1
        if not (present[group] or {})[name] then table.insert(lost, group .. ": " .. name) end
      end
    end
    assert.same({}, lost)
    assert.is_true(count > 0)
  end)
end)
