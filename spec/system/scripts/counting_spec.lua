-- What the probes of metrics are built from: a leader's counters, nt.distinct, basic blocks and sums by line.
local by_line = require "spec.support.by_line"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"

describe("a per-site counter under nt.leader", function()
  local SCRIPT = neutrino.script [[
    local all = nt.counter("all", { "one:u64", "unused:u64", "lane:s64", "big:u64", "fives:u32", "odd:u64" },
      { per = "site" })
    local some = nt.counter("some", { "one:u64", "lanes:u64" }, { per = "site" })
    local real = nt.counter("real", { "one:u64", "half:f64" }, { per = "site" })
    nt.probe("global:store", function()
      local lane, lanes = nt.lane(), nt.popcount(nt.active())
      local fives, odd = nt.distinct(nt.div(lane, 5)), nt.distinct(lane * 2 ^ 40, lane % 2 == 1)
      if not nt.leader() then return end
      all:add { one = 1, lane = -lane, big = lane * 2 ^ 40, fives = fives, odd = odd }
      real:add { one = 1, half = lane / 2 }
      if lane % 2 == 0 then some:add { one = 1, lanes = lanes } end
    end)
    nt.on("report", function(run)
      local evens = {}
      for row in some:totals(run, "site") do evens[row.line] = row.one * row.lanes end
      local halves = real:totals(run, "site")
      for index, row in ipairs(all:totals(run, "site")) do
        emit { row.one, row.unused, row.lane, row.big, row.fives, row.odd, evens[row.line] or 0, halves[index].half }
      end
    end)]]

  for _, target in ipairs { "sm_75", "sm_80" } do
    it("adds the first lane's values once, however few lanes fire, for " .. target, function()
      local cases, expected = {}, {}
      for first = 31, 0, -1 do
        local last = first % 3 == 0 and first or 31
        local fives, odd = math.floor(last / 5) - math.floor(first / 5) + 1, math.ceil(last / 2) - math.floor(first / 2)
        cases[#cases + 1] = ("setp.ge.u32 %%p0, %%t, %d; setp.le.and.u32 %%p0, %%t, %d, %%p0; "):format(first, last)
          .. (
            first % 4 < 2 and "@%p0 st.global.u32 [%pb], 1;"
            or ("@!%p0 bra L; st.global.u32 [%pb], 1; L: bar.sync 0;"):gsub("L", "L" .. first)
          )
        expected[#cases] =
          { 1, 0, -first, first * 2 ^ 40, fives, odd, first % 2 == 0 and last - first + 1 or 0, first / 2 }
      end
      cases[#cases + 1] = "setp.gt.u32 %p0, %t, 99; @%p0 st.global.u32 [%pb], 1;"
      assert.same(expected, by_line.probe(SCRIPT, by_line.write(cases, { target = target })).emitted)
    end)
  end
end)

describe("a basic block", function()
  it("has an end after its other probes, and lists its instructions", function()
    local script = neutrino.script [[
      local order, ends = nt.reg "u64", nt.counter("ends", { "order:u64", "flops:u64" }, { per = "site" })
      nt.probe("basic_block:end", function(op) ends:add { order = order, flops = op.flops } end)
      nt.probe("basic_block", function() order = 1 end)
      nt.probe("predicated", { when = "after" }, function() order = order * 10 + 2 end)
      nt.probe("branch", function() order = order * 10 + 3 end)
      nt.on("report", function(run)
        for row in ends:totals(run, "site") do
          local last = row.site.body[row.site.instructions]
          emit { row.order, row.flops, last.opcode, last.line, last.predicated, last.position == #row.site.body }
        end
      end)]]
    local file = by_line.write {
      "setp.eq.u32 %p0, %t, 0; fma.rn.f32 %f0, %f0, %f0, %f0; @!%p0 bra NEXT;",
      "add.f32 %f0, %f0, %f0; @%p0 add.f32 %f0, %f0, %f0;",
      "NEXT:",
    }
    assert.same({
      { 13, 2, "bra", 1, false, true },
      { 12, 1, "add.f32", 2, true, true },
      { 1, 0, "ret", 9999, false, true },
    }, kernels.probe(script, file, { block = 1 }).emitted)
  end)
end)

describe("sums by line", function()
  local FILE = by_line.write {
    "ld.global.u32 %r2, [%pa]; st.global.u8 [%pb], 1; ld.global.u16 %r2, [%pa];",
    "ld.global.u64 %d0, [%a];",
  }
  local function report(text)
    return neutrino.script([[
      local moved = nt.counter("moved", { "bytes:u64" }, { per = "site" })
      nt.probe("global:load global:store", function(op) moved:add { bytes = op.bytes } end)
      nt.on("report", function(run)
        local kernel = run:kernels()[1]
        local rows = moved:totals(kernel, "site")
        ]] .. text .. " end)")
  end

  it("split and rank rows, and set metrics", function()
    local outcome = kernels.probe(
      report [[
        for _, line in ipairs(nt.by_line(kernel, rows, { split = "access", rank = "bytes" })) do
          emit { line.where, line.line, line.access, line.bytes }
        end
        nt.sum_metrics(kernel, rows, { moved = "bytes", absent = "other" }, { sparse = true })]],
      FILE
    )
    assert.same(
      { { "cases.cu:2", 2, "load", 256 }, { "cases.cu:1", 1, "load", 192 }, { "cases.cu:1", 1, "store", 32 } },
      outcome.emitted
    )
    assert.same({ moved = 480, absent = 0 }, outcome.kernel.metrics)
    assert.same({ { 224 }, { 256 } }, by_line.values(outcome.kernel, 2, "moved"))
  end)

  it("give a kernel that was not probed no metric", function()
    local script = report [[nt.sum_metrics(kernel, rows, { moved = "bytes" })]]
    assert.same({}, kernels.probe(script, FILE, { options = { "--launch", 2 } }).kernel.metrics)
  end)

  it("explain a wrong call", function()
    local outcome = kernels.probe(
      report [[
        for _, call in ipairs {
          function() nt.by_line(rows) end,
          function() nt.by_line(kernel, { { bytes = 1 } }) end,
          function() nt.by_line(kernel, rows, { rank = "size" }) end,
          function() nt.sum_metrics(kernel, rows, { "bytes" }) end,
          function() nt.sum_metrics(kernel, rows, { moved = "bites" }) end,
          function() nt.by_line(kernel, rows, { split = "acess" }) end,
        } do emit(select(2, pcall(call)):match "script.lua:%d+: (.*)") end]],
      FILE
    )
    assert.same({
      "nt.by_line takes a kernel first, got a table",
      "each row of nt.by_line needs a site",
      "no row has a number called 'size' to rank by",
      "a metric's name must be a string, got 1",
      "no row has a field 'bites' to sum; if that may be so, give { sparse = true }",
      "a site has no fact called 'acess' to split by",
    }, outcome.emitted)
  end)
end)
