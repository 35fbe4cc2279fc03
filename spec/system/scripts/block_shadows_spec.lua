-- The shadows that each block has to itself, against what the host makes of a log of the same operations.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"

local SEEDS = tonumber(os.getenv "NEUTRINO_SPEC_SEEDS") or 1

--- Each thread has two words of noise. Some end early, and the rest meet at a second site after a barrier.
local BODY = [[
  .shared .align 8 .b8 tile[600]; mov.u32 %r5, tile; st.shared.u8 [%r5], %t;
  rem.u32 %r6, %i, 2400; mad.wide.u32 %d0, %r6, 8, %a; ld.global.v2.u32 {%r2, %r3}, [%d0];
  sad.u32 %r4, %r2, %r3, %r5;
  and.b32 %r6, %r2, 7; setp.eq.u32 %p0, %r6, 0; @%p0 ret;
  barrier.sync 0; dp4a.u32.u32 %r4, %r2, %r3, %r5; ret;]]

local function probe(text, launch, target)
  launch.a = "noise:4800"
  return kernels.probe(neutrino.script(text), kernels.write(BODY, { target = target }), launch)
end

local CELLS = [[
  local shadow = nt.shadow("shadow", OPTIONS)
  local steps = nt.log("steps", { "place:u32", "value:u64", "added:u64", "swapped:u64", "most:u64" })
  local ends = nt.log("ends", { "place:u32", "sum:u64", "last:u64", "most:u64", "set:u64", "outside:u64" })
  local BYTES = OPTIONS.bytes or 1
  local function call(method, op, cell, ...)
    local at = op.inputs[2] % 96
    if OPTIONS.space == "block" then return shadow[method](shadow, at * 4 + cell - 1, ...) end
    if method == "get" then return shadow:get(op.inputs[3] + at, cell) end
    return shadow[method](shadow, op.inputs[3] + at, ..., cell)
  end
  local function place(op) return nt.div(op.inputs[2] % 96, BYTES) end
  nt.probe("sad", function(op)
    local value = (op.inputs[1] % 1000 + 1) * (OPTIONS.type == "u64" and 2 ^ 30 or 1)
    call("set", op, 4, place(op) + 1)
    steps:save { place = place(op), value = value, added = call("add", op, 1, value),
      swapped = call("swap", op, 2, value), most = call("max", op, 3, value) }
  end)
  nt.probe("dp4a", function(op)
    shadow:set(100000, 1)
    ends:save { place = place(op), sum = call("get", op, 1), last = call("get", op, 2), most = call("get", op, 3),
      set = call("get", op, 4), outside = shadow:get(100000) }
  end)
  nt.on("report", function(run)
    local cells, checked = {}, 0
    local function cell_of(row)
      local key = ("%d %d %d"):format(row.launch.nth, row.block, row.place)
      cells[key] = cells[key] or { sum = 0, most = 0, kept = 0, zeros = 0, top = 0 }
      return cells[key]
    end
    for row in steps:records(run) do
      local cell = cell_of(row)
      cell.sum, cell.most = cell.sum + row.value, math.max(cell.most, row.value)
      cell.kept, cell.top = cell.kept + row.value - row.swapped, math.max(cell.top, row.added + row.value)
      cell.zeros = cell.zeros + (row.most == 0 and 1 or 0)
    end
    for row in ends:records(run) do
      local cell = cell_of(row)
      assert(row.sum == cell.sum and cell.top == cell.sum, "add")
      assert(row.last == cell.kept, "swap")
      assert(row.most == cell.most and cell.zeros == 1, "max")
      assert(row.set == row.place + 1 and row.outside == 0, "set")
      checked = checked + 1
    end
    emit(checked)
  end)]]

local MARKS = [[
  local shadow = nt.shadow("shadow", { space = "shared" })
  local log = nt.log("log", { "from:u32", "bytes:u32", "count:u32" })
  nt.probe("sad dp4a", function(op)
    local from, bytes = op.inputs[1] % 450, op.inputs[2] % (op.opcode:match "sad" and 5 or 150)
    local count = shadow[op.opcode:match "sad" and "mark" or "unmarked"](shadow, op.inputs[3] + from, bytes)
    log:save { from = from, bytes = bytes, count = count }
  end)
  nt.on("report", function(run)
    local marked, balance, checked = {}, 0, 0
    for _, marks in ipairs { true, false } do
      for row in log:records(run) do
        if (row.site.opcode:match "sad" ~= nil) == marks then
          local count = 0
          for byte = row.from, row.from + row.bytes - 1 do
            local key = (row.block * 4 + row.launch.nth) * 1000 + byte
            count, marked[key] = count + (marked[key] and 0 or 1), marked[key] or marks
          end
          assert(marks or count == row.count, "unmarked")
          balance, checked = balance + count - row.count, checked + 1
        end
      end
      assert(balance == 0, "mark")
    end
    emit(checked)
  end)]]

describe("a block's shadow", function()
  for seed = 1, 4 * SEEDS do
    math.randomseed(seed)
    local schedule, type = seed % 2 == 0 and "adversarial" or "default", math.random(2) == 1 and "u32" or "u64"
    local options = seed % 4 < 2 and ("space = 'shared', cells = 4, bytes = %d"):format(2 ^ math.random(0, 3))
      or "space = 'block', cells = 384"
    local block = math.random(33, 200)
    local function launch()
      return { grid = 12, block = block, more = { "times=2" }, env = { NEUTRINO_CPU_SCHEDULE = schedule } }
    end

    it(("has cells that agree with the host, with seed %d and the %s schedule"):format(seed, schedule), function()
      local text = ("local OPTIONS = { type = %q, %s }\n"):format(type, options) .. CELLS
      assert.is_true(probe(text, launch()).emitted[1] > 12 * block)
    end)

    if seed % 4 < 2 then
      it(
        ("has marks that agree with the host, with seed %d and the %s schedule"):format(seed, schedule),
        function() assert.is_true(probe(MARKS, launch()).emitted[1] > 24 * block) end
      )
    end
  end

  it("starts clear in each block of a grid whose shadows would not fit at once", function()
    local text = [[
      local shadow = nt.shadow("shadow", { space = "block", type = "u64", cells = 2048 })
      local counts = nt.counter("counts", { "sum:u64" })
      nt.probe("sad", function() counts:add { sum = shadow:add(5, 1) } end)
      nt.on("report", function(run) emit(counts:total(run).sum) end)]]
    for _, schedule in ipairs { "default", "adversarial" } do
      local launch = { grid = 20000, block = 70, options = { "--max-memory", "128M" } }
      launch.env = { NEUTRINO_CPU_SCHEDULE = schedule }
      assert.same({ 20000 * kernels.iota_sum(70) }, probe(text, launch).emitted)
    end
  end)

  it("names a mistake", function()
    for use, message in pairs {
      ['nt.shadow("s", { type = "u32" })'] = "a shadow of global memory has only marks",
      ['nt.shadow("s", { space = "block" })'] = "the type of a shadow's cells",
      ['local s = nt.shadow "s" nt.probe("any", function() s:get(0) end)'] = "shadow:get needs a shadow with cells",
      ['local r = nt.reg "u32" local function f() r = 1 end nt.probe("any", function() nt.loop(2, f) end)'] = "inside nt.loop",
    } do
      local outcome = neutrino.run({ neutrino.script(use) }, { "true" })
      assert.equal(2, outcome.status)
      assert.matches(message, outcome.stderr, 1, true)
    end
  end)
end)

describe("nt.loop", function()
  it("runs as often as each lane asks, until a turn gives a result", function()
    local outcome = probe(
      [[
      local turns, results = nt.log("turns", { "index:u32" }), nt.counter("results", { "sum:u64" })
      local function turn(index, stop)
        turns:save { index = index }
        if index == stop then return 100 + index end
      end
      nt.probe("sad", function()
        results:add { sum = nt.loop(nt.lane() - 2, turn, 9) + nt.loop(nt.lane() < 3, turn, 0) }
      end)
      nt.on("report", function(run)
        local count = 0
        for _ in turns:records(run) do count = count + 1 end
        emit { count, results:total(run).sum }
      end)]],
      {}
    )
    -- Lanes 3 to 11 take 1 to 9 turns, and the last 20 stop in their tenth.
    assert.same({ { 45 + 20 * 10 + 3, 20 * 109 + 3 * 100 } }, outcome.emitted)
  end)
end)

describe("the sites of barriers", function()
  it("tell their kinds apart, and give an mbarrier's address", function()
    if not kernels.can_run "sm_90" then return pending "needs sm_90" end
    local script = neutrino.script [[
      local log, first = nt.log("log", { "kind:u32", "offset:u32" }), nt.reg "u32"
      nt.probe("shared:store", function(op) first = op.addr end)
      for kind, name in ipairs { "barrier:block", "barrier:warp", "barrier:cluster", "barrier:mbarrier" } do
        nt.probe(name, function(op) log:save { kind = kind, offset = kind == 4 and op.mbarrier - first or 0 } end)
      end
      nt.on("report", function(run)
        local seen = {}
        for row in log:records(run) do seen[row.site.id - 1] = row.kind * 100 + row.offset end
        emit(seen)
      end)]]
    local body = [[
      .shared .align 8 .b64 words[3]; st.shared.u32 [words], 0;
      bar.sync 0; barrier.sync 1, 32; bar.warp.sync 1; barrier.cluster.arrive; barrier.cluster.wait;
      mbarrier.init.shared.b64 [words+16], 1; cvta.shared.u64 %d0, words; mbarrier.arrive.b64 %d1, [%d0+16]; ret;]]
    local outcome = kernels.probe(script, kernels.write(body, { target = "sm_90" }), { block = 1, arch = "sm_90" })
    assert.same({ { 100, 100, 200, 300, 300, 416, 416 } }, outcome.emitted)
  end)
end)
