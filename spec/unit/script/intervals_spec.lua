local busy_times = require("neutrino.script.intervals").busy_times

describe("nt.busy_times", function()
  local window = { from = 0, to = 100 }

  it("counts overlaps once, lists the gaps longest first, and leaves the lanes as they are", function()
    local lanes = { { starts = { 50, 10, 15 }, ends = { 60, 30, 20 } }, { starts = { 25 }, ends = { 35 } } }
    local gaps = { { from = 60, length = 40 }, { from = 35, length = 15 }, { from = 0, length = 10 } }
    assert.same({ busy = { 30, 10 }, idle = 65, gaps = gaps }, busy_times(lanes, window))
    assert.same({ gaps[1], gaps[2] }, busy_times(lanes, { from = 0, to = 100, least_gap = 15 }).gaps)
    assert.same({ 50, 10, 15 }, lanes[1].starts)
  end)

  it("is exact for more intervals than it keeps in memory, in any order", function()
    local COUNT, STRIDE = 100000, 7919
    local add, finish = require("neutrino.script.intervals").busy_meter(2, { from = 0, to = 10 * COUNT, least_gap = 4 })
    for index = 1, COUNT do
      local start = 10 * (index * STRIDE % COUNT)
      add(1, start, start + 4)
      add(1, 10 * (COUNT - index) + 2, 10 * (COUNT - index) + 5)
      if start ~= 70 then add(2, start + 4, start + 7) end
    end
    local gaps = { { from = 75, length = 5 } }
    assert.same({ busy = { 5 * COUNT, 3 * (COUNT - 1) }, idle = 3 * COUNT + 2, gaps = gaps }, finish())
  end)

  it("refuses an interval that lacks an end, runs backwards or leaves the window", function()
    assert.error_matches(function() busy_times({ { starts = { 1 }, ends = {} } }, window) end, "each end of a lane")
    assert.error_matches(function() busy_times({ { starts = { 2 }, ends = { 1 } } }, window) end, "got 2 to 1")
    assert.error_matches(function() busy_times({ { starts = { 2 }, ends = { 101 } } }, window) end, "got 2 to 101")
  end)
end)
