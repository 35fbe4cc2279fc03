local scale = require "neutrino.plot.scale"

local function describe_marks(marks)
  local texts = {}
  for i, tick in ipairs(marks.ticks) do
    texts[i] = tick.text
  end
  return table.concat(texts, "|")
    .. (marks.offset and " + " .. marks.offset or "")
    .. (marks.unit and " " .. marks.unit or "")
end

describe("ticks", function()
  for _, case in ipairs {
    { "0|20|40|60|80|100", 0, 100 },
    { "0|0.1|0.2|0.3", 0, 0.3 },
    { "−1.0|−0.5|0|0.5|1.0", -1, 1 },
    { "0|1|2", 0, 2, whole = true },
    { "0|1,000|2,000|3,000 cycles", 0, 3472, unit = "cycles" },
    { "0|0.5 M|1 M|1.5 M|2 M", 0, 2e6 },
    { "0|2|4|6|8 µs", 0, 8200, unit = "ns" },
    { "0|0.25|0.50|0.75|1.00 MiB", 0, 2 ^ 20, unit = "bytes" },
    { "0|256 KiB|512 KiB|768 KiB|1 MiB", 0, 2 ^ 20, unit = "bytes", standalone = true },
    { "300 MiB|307,204 KiB|307,208 KiB", 300 * 2 ^ 20, 300 * 2 ^ 20 + 11000, unit = "bytes", standalone = true },
    { "0|20%|40%|60%|80%|100%", 0, 1, unit = "ratio" },
    { "0|200|400|600 + 5,000,000 µs", 5e9, 5e9 + 7e5, unit = "ns" },
    { "1|10|100|1 k|10 k", 1, 1e4, log = true },
    { "1|2|5|10|20", 1, 30, log = true },
    { "100 ns|1 µs|10 µs", 50, 5e4, log = true, unit = "ns" },
    { "110|120|130|140", 101, 149, log = true },
    { "0|5|10", 7, 7 },
  } do
    it(
      "are " .. case[1],
      function() assert.equal(case[1], describe_marks(scale.new(case[2], case[3], case):marks(5, case.standalone))) end
    )
  end

  it("are few, distinct and inside any range", function()
    math.randomseed(2)
    for _ = 1, 2000 do
      local low = (math.random() - 0.3) * 10 ^ math.random(-6, 14)
      local range = scale.new(low, low + math.abs(low) * 10 ^ (math.random() * 12 - 9), { unit = "ns" })
      local ticks, seen = range:marks(8).ticks, {}
      assert.is_true(#ticks >= 3 and #ticks <= 9)
      for _, tick in ipairs(ticks) do
        assert.is_nil(seen[tick.text], tick.text)
        assert.near(0.5, range:fraction(tick.value), 0.5001)
        seen[tick.text] = true
      end
    end
  end)
end)
