local mosaic = require "neutrino.plot.mosaic"
local plot = require "neutrino.plot"

require("neutrino.sys.core").prefix = require("spec.support.shell").build

local PAGE, MIB, BASE = 4096, 2 ^ 20, 0x7f1200000000

local function locator(ranges)
  return function(y)
    for _, range in ipairs(ranges) do
      if y >= range[1] and y < range[1] + range[2] then return unpack(range) end
    end
  end
end

local function paged(ranges)
  local density = plot.density { y_step = PAGE }
  density:bands(locator(ranges))
  return density
end

local function totals_by_label(density)
  local totals = {}
  for bin in density:bins() do
    totals[bin.label or "other"] = (totals[bin.label or "other"] or 0) + bin.count
  end
  return totals
end

--- The picture's cells, for bands that are each `room` rows high.
local function arrange(density, room)
  local strips = mosaic.strips(density)
  local columns = mosaic.columns(density, 384)
  for _, strip in ipairs(strips) do
    mosaic.fill(density, strip, columns, room)
  end
  return strips, columns
end

describe("a density's bins", function()
  it("hold exactly the points that lie in them, through every merge", function()
    math.randomseed(1)
    local ranges = {}
    for i = 1, 20 do
      ranges[i] = { BASE + i * 2 ^ 31 + 512, 3 ^ (i % 13 + 6), "band " .. i }
    end
    local density, points = paged(ranges), {}
    for i = 1, 30000 do
      -- x spreads both ways as it goes, so that columns merge while rows do.
      local range = ranges[math.random(#ranges)]
      points[i] = { x = math.random(-i, i * i), y = range[1] + math.random(0, range[2] - 1), label = range[3] }
      density:add(points[i].x, points[i].y, i)
    end

    local heights, columns, found = {}, {}, {}
    for bin in density:bins() do
      heights[bin.label], columns[bin.x_min] = bin.height, bin.x_max
      found[("%s %.0f %.0f"):format(bin.label, bin.x_min, bin.y)] = bin.count
    end
    local expected = {}
    for weight, point in ipairs(points) do
      local low, high = next(columns)
      while point.x < low or point.x > high do
        low, high = next(columns, low)
      end
      local key = ("%s %.0f %.0f"):format(point.label, low, point.y - point.y % heights[point.label])
      expected[key] = (expected[key] or 0) + weight
    end
    assert.same(expected, found)
  end)

  it("keep neighbours apart that share a page", function()
    local density = paged { { BASE, 512, "a" }, { BASE + 512, 512, "b" } }
    for _ = 1, 10 do
      for offset = 0, 1535 do
        density:add(offset, BASE + offset + 0ULL, 2ULL)
      end
    end
    assert.same({ a = 10240, b = 10240, other = 10240 }, totals_by_label(density))
  end)

  it("ask once for each band, and follow it to the next launch", function()
    local density, asked = plot.density { y_step = PAGE }, 0
    for launch = 1, 2 do
      density:bands(function()
        asked = asked + 1
        return BASE, MIB, "arg " .. launch
      end)
      for i = 0, 4999 do
        density:add(i, BASE + i * 200)
      end
    end
    assert.same({ ["arg 1, arg 2"] = 10000 }, totals_by_label(density))
    assert.equal(2, asked)
  end)

  it("tell a new allocation from an old one at its address", function()
    local density = plot.density { y_step = PAGE }
    for size = 1, 2 do
      density:bands(locator { { BASE, size * MIB, "size " .. size } })
      density:add(0, BASE, size)
    end
    assert.same({ ["size 1"] = 1, ["size 2"] = 2 }, totals_by_label(density))
  end)

  it("put bands past the 63rd together, and lose nothing", function()
    local density = plot.density { y_step = PAGE }
    density:bands(function(y) return y - y % MIB, MIB, "own" end)
    for i = 0, 99999 do
      density:add(i, BASE + i % 1000 * MIB)
    end
    assert.same({ own = 6300, other = 93700 }, totals_by_label(density))
  end)

  it("take no more memory for more points", function()
    local function kilobytes_after(count)
      collectgarbage()
      local before, density = collectgarbage "count", plot.density { y_step = PAGE }
      for _ = 1, count do
        density:add(math.random(2 ^ 30), math.random(2 ^ 40))
      end
      collectgarbage()
      return collectgarbage "count" - before, density
    end
    assert.is_true(kilobytes_after(1e6) < 5000)
  end)

  it("skip and report what is not finite", function()
    local density = plot.density()
    for _, point in ipairs { { 0 / 0, 1 }, { 1, math.huge }, { 1, 1, 0 / 0 }, { -0.5, -2.5 } } do
      density:add(unpack(point))
    end
    assert.same({ other = 1 }, totals_by_label(density))
    assert.same({ "Not shown: 3 rows with a value that is not finite." }, plot.build("", density).notes)
  end)

  it("refuse mistakes", function()
    assert.error_matches(function() plot.density { step = 1 } end, "unknown option 'step'")
    assert.error_matches(function() plot.density { y_step = 0 } end, "y_step must be a positive number")
    assert.error_matches(function() plot.density():add(1) end, "needs numbers, got number, nil")
    local density = plot.density()
    density:bands(function() return 0, 10 end)
    density:add(0, 10)
    assert.error_matches(function() plot.build("", density) end, "the band for 10 must contain it")
  end)
end)

describe("a density's picture", function()
  for _, case in ipairs {
    { pages = 1, tick = 1 },
    { pages = 7, tick = 32 },
    { pages = 300, tick = 1000 },
    { pages = 1000, tick = 3 },
    { pages = 3000, tick = 1024 },
  } do
    it(("has no stripes for %d pages under a timer that ticks by %d"):format(case.pages, case.tick), function()
      local density, TICKS = paged { { BASE, case.pages * PAGE } }, 1300
      for time = 0, TICKS - 1 do
        for page = 0, case.pages - 1 do
          density:add(5e9 + time * case.tick, BASE + page * PAGE + 40)
        end
      end
      local strips, columns = arrange(density, 280)
      local piece = strips[1].pieces[1]
      local expected = columns.width / case.tick * strips[1].cell_height / PAGE
      local worst, total = 0, 0
      for cell = 0, piece.rows * columns.count - 1 do
        local row, column = math.floor(cell / columns.count), cell % columns.count
        local inside = column > 0 and column < columns.count - 1 and (row < piece.rows - 1 or row == 0)
        worst, total =
          math.max(worst, inside and math.abs(piece.cells[cell] - expected) or 0), total + piece.cells[cell]
      end
      assert.near(0, worst, 1e-6)
      assert.near(TICKS * case.pages, total, 1e-2)
    end)
  end

  it("has no empty rows over a million pages", function()
    local density = paged { { BASE, 2 ^ 20 * PAGE } }
    for page = 0, 2 ^ 20 - 1 do
      density:add(0, BASE + page * PAGE)
    end
    local strip = arrange(density, 280)[1]
    assert.equal(256, strip.pieces[1].rows)
    for row = 0, 255 do
      assert.equal(4096, strip.pieces[1].cells[row])
    end
  end)

  it("closes the gaps in a pool, and keeps each page", function()
    local density = paged { { BASE, 16384 * MIB } }
    for page = 0, 31 do
      density:add(page, BASE + 300 * MIB + page * PAGE)
      density:add(page, BASE + 9000 * MIB + page * PAGE)
    end
    local strip = arrange(density, 280)[1]
    assert.same({ 2, PAGE, 64 * PAGE }, { #strip.pieces, strip.cell_height, strip.extent })
    assert.same({ BASE + 300 * MIB, BASE + 9000 * MIB }, { strip.pieces[1].low, strip.pieces[2].low })
  end)

  it("leaves the gaps of an even stride open", function()
    local density = paged { { BASE, 64 * MIB } }
    for i = 0, 63 do
      density:add(i, BASE + i * MIB)
    end
    local strip = arrange(density, 280)[1]
    assert.same({ 1, 64 * MIB }, { #strip.pieces, strip.extent })
  end)

  it("finds the step of y where none is given", function()
    for _, step in ipairs { 1, 4096, 0.1 } do
      local density = plot.density()
      for i = -20, 19 do
        density:add(0, i * step)
      end
      local strip = arrange(density, 280)[1]
      assert.near(step, strip.cell_height, step * 1e-6)
      for row = 0, 39 do
        assert.equal(1, strip.pieces[1].cells[row])
      end
    end
  end)

  it("draws two distinct times as marks, neither hairlines nor halves", function()
    local density = paged {}
    density:add(100, 0)
    density:add(6400, 0)
    local _, columns = arrange(density, 280)
    assert.equal(0, columns.axis.low)
    assert.is_true(columns.width >= 6400 / 100 and columns.width <= 6400 / 32)
  end)

  it(
    "gives a small band its minimum, and the others the rest in proportion",
    function() assert.same({ 10, 30, 60 }, mosaic.share(100, { 0.001, 1, 2 }, { 10, 10, 10 })) end
  )
end)

describe("a batch", function()
  local function bins_of(density)
    local bins = {}
    for bin in density:bins() do
      bins[#bins + 1] = bin
    end
    return bins
  end

  it("is counted as its points would be one by one, even with some that are not finite", function()
    local count = 2500
    local records = require("ffi").new("struct { double t; uint64_t a; uint32_t n; }[?]", count)
    local batched, single = plot.density { y_step = 64 }, plot.density { y_step = 64 }
    for i = 0, count - 1 do
      records[i].t, records[i].a, records[i].n = i == 1500 and 0 / 0 or i, 2 ^ 46 + i * 7919 % 30000, 3
      single:add(records[i].t, records[i].a, records[i].n)
    end
    assert.equal(3 * count, batched:add_batch(records, count, { x = "t", y = "a", weight = "n" }))
    assert.same(bins_of(single), bins_of(batched))
    assert.equal(1, batched.skipped)
  end)

  it("keeps every count when its density shrinks", function()
    local density = plot.density { y_step = 1 }
    for i = 0, 256 * 256 - 1 do
      density:add(i % 256, math.floor(i / 256))
    end
    density:shrink(16)
    local bins = bins_of(density)
    assert.equal(16 * 16, #bins)
    for _, bin in ipairs(bins) do
      assert.same({ 16 * 16, 16, 15 }, { bin.count, bin.height, bin.x_max - bin.x_min })
    end
  end)
end)

describe("relative_x", function()
  it("counts the axis from the first point", function()
    local density = plot.density()
    for step = 0, 99 do
      density:add(1e9 + 10 * step, step)
    end
    density:flush()
    local columns = mosaic.columns(density, 384, "ns", true)
    assert.same({ 0, 0, 1000 }, { columns.low, columns.axis.low, columns.axis.high })
  end)
end)
