-- Hashes and shadows, against what the host makes of a log of the same values.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local SEEDS = tonumber(os.getenv "NEUTRINO_SPEC_SEEDS") or 3

--- Two sites, of which only some lanes reach the second. Each has three words of noise, with extreme values among them.
local NOISE = [[
  mad.wide.u32 %d0, %i, 16, %a; ld.global.v2.u32 {%r2, %r3}, [%d0]; ld.global.u64 %d1, [%d0+8];
  mad.wide.s32 %d2, %r2, %r3, %d1;
  and.b32 %r4, %r2, 2; setp.eq.u32 %p0, %r4, 0; @%p0 bra END;
  mad.wide.s32 %d2, %r3, %r2, %d1;
  END: ret;]]

local KEYS = {
  { "u32", "a % 7" },
  { "s32", "b % 5 - 2" },
  { "b64", "bit.lshift(c % 3, 63)" },
  { "u32", "b" },
  { "b64", "c" },
  { "f32", "(a % 4) / 2" },
  { "f64", "-(b % 3) / 4 - 1" },
  { "u32", "nt.block() % 2" },
  { "s64", "0" },
}
local VALUES = {
  { "u32", "b" },
  { "s32", "a" },
  { "s64", "a * 3" },
  { "b64", "c" },
  { "f32", "(a % 1000) / 8" },
  { "f64", "a / 4" },
  { "u64", "1" },
}

local CHECK = [[
  local METHODS = { "add", "min", "max" }
  local hash = nt.hash("hash", KEYS, FIELDS, { per = PER })
  local log = nt.log("log", { unpack(ALL) })
  nt.probe("mad.wide.s32", function(op)
    local a, b, c = op.inputs[1], bit.band(op.inputs[2], 0xffffffff), op.inputs[3]
    if a %% 8 == 3 then return end
    %s
  end)
  nt.on("report", function(run)
    local function name(row)
      local parts = { PER == "site" and row.site.id or 0 }
      for index = 1, #KEYS do parts[index + 1] = tostring(row["k" .. index]) end
      return table.concat(parts, " ")
    end
    local wanted, count = {}, 0
    for row in log:records(run) do
      local held = wanted[name(row)]
      if not held then wanted[name(row)], count = row, count + 1 end
      for _, method in ipairs(held and METHODS or {}) do
        local old, new = held[method], row[method]
        if method == "add" then new = old + new elseif (method == "min") == (old < new) then new = old end
        held[method] = new
      end
    end
    local entries = hash:entries(run)
    for entry in entries do
      for _, method in ipairs(METHODS) do
        local expected = assert(wanted[name(entry)], name(entry))[method]
        assert(entry[method] == expected, ("%%s of %%s is not %%s"):format(method, name(entry), expected))
      end
    end
    emit { count, #entries }
  end)]]

local function random_script(seed)
  math.randomseed(seed)
  local keys, fields, key_values, body = {}, {}, {}, {}
  for index = 1, seed % 4 do
    local type, expression = unpack(KEYS[math.random(#KEYS)])
    keys[index], key_values[index] = ("'k%d:%s',"):format(index, type), ("k%d = %s,"):format(index, expression)
  end
  local key, all_values = table.concat(key_values), ""
  for index, method in ipairs { "add", "min", "max" } do
    local type, expression = unpack(VALUES[math.random(#VALUES)])
    fields[index], all_values = ("'%s:%s',"):format(method, type), all_values .. ("%s = %s,"):format(method, expression)
    body[index] = ("hash:%s({ %s }, { %s = %s })"):format(method, key, method, expression)
  end
  table.insert(body, ("log:save { %s %s }"):format(key, all_values))
  keys, fields = table.concat(keys), table.concat(fields)
  return ("local KEYS, FIELDS, ALL, PER = { %s }, { %s }, { %s %s }, %q\n"):format(
    keys,
    fields,
    keys,
    fields,
    seed % 3 == 0 and "site" or "kernel"
  ) .. CHECK:format(table.concat(body, "\n"))
end

local function probe(text, launch, body)
  return kernels.probe(neutrino.script(text), kernels.write(body or "ld.global.u32 %r2, [%a]; ret;"), launch)
end

describe("a hash", function()
  for seed = 1, 4 * SEEDS do
    local schedule = seed % 8 < 4 and "adversarial" or "default"
    it(("agrees with the host over two launches, with seed %d and the %s schedule"):format(seed, schedule), function()
      local launch = { grid = 6, block = 200, a = "noise:4800", more = { "times=2" } }
      launch.env = { NEUTRINO_CPU_SCHEDULE = schedule }
      local expected, found = unpack(probe(random_script(seed), launch, NOISE).emitted[1])
      assert.is_true(expected > 0)
      assert.equal(expected, found)
    end)
  end

  it("holds a million keys by default", function()
    local outcome = probe(
      [[
      local hash = nt.hash("hash", { "key:u32" }, { "value:u32" })
      nt.probe("global:load", function()
        local i = nt.block() * 1024 + nt.thread()
        hash:add({ key = i }, { value = 2 * i })
      end)
      nt.on("report", function(run)
        local entries = hash:entries(run)
        for index, entry in ipairs(entries) do assert(entry.key == index - 1 and entry.value == 2 * entry.key) end
        emit(#entries)
      end)]],
      { grid = 1024, block = 1024 }
    )
    assert.same({ 2 ^ 20 }, outcome.emitted)
  end)

  it("fails the run when it is full, and gives no metric", function()
    local outcome = probe(
      [[
      local hash = nt.hash("threads", { "key:u32" }, { "value:u32" }, { capacity = 100 })
      nt.probe("global:load", function() hash:add({ key = nt.thread() }, { value = 1 }) end)
      nt.on("report", function(run) run:kernels()[1]:metric("threads", #hash:entries(run)) end)]],
      { block = 1000, may_fail = true }
    )
    assert.same({ 1, {} }, { outcome.status, outcome.kernel.metrics })
    assert.equal(1000, outcome.kernel.dropped + outcome.kernel.partial_metrics.threads)
    assert.matches("hash 'threads' of script was full.*raise its capacity", outcome.stderr)
  end)

  it("gives a later probe what an earlier one left, and starts empty in each launch", function()
    local outcome = probe(
      [[
      local hash = nt.hash("hash", { "warp:u32", "odd:u32" }, { "sum:s32", "least:s32", "most:f32", "last:u64" })
      local seen = nt.log("seen", { "before:u32", "absent:u32", "sum:s64", "least:s64", "most:f64", "last:u64" })
      local before = nt.reg "u32"
      local function key() return { warp = nt.warp(), odd = nt.lane() % 2 == 1 } end
      nt.probe("kernel:entry", function() before = select(2, hash:get(key())) and 1 or 0 end)
      nt.probe("global:load", function()
        hash:add(key(), { sum = -nt.lane() })
        hash:min(key(), { least = nt.lane() - 5 })
        hash:max(key(), { most = -nt.lane() / 2 - 1 })
        hash:save(key(), { last = 7 + nt.warp() })
      end)
      nt.probe("kernel:exit", function()
        local held, other, found = hash:get(key()), hash:get { warp = 99, odd = 0 }
        if nt.thread() == 33 then
          seen:save { before = before, absent = found and 9 or other.least, sum = held.sum, least = held.least,
            most = held.most, last = held.last }
        end
      end)
      nt.on("report", function(run)
        for row in seen:records(run) do emit { row.before, row.absent, row.sum, row.least, row.most, row.last } end
      end)]],
      { block = 64, more = { "times=2" } },
      "bar.sync 0; ld.global.u32 %r2, [%a]; bar.sync 0; ret;"
    )
    -- The odd lanes sum to 16^2.
    local expected = { 0, 0, -256, -4, -1.5, 8 }
    assert.same({ expected, expected }, outcome.emitted)
  end)

  it("is exported, and read again by analyze", function()
    local outcome = probe [[
      local hash = nt.hash("halves", { "half:u32" }, { "lanes:u32" })
      nt.probe("global:load", function() hash:add({ half = nt.div(nt.lane(), 20) }, { lanes = 1 }) end)
      nt.on("report", function(run) run:kernels()[1]:metric("first", hash:entries(run)[1].lanes) end)]]
    local status, stdout = neutrino.command { "analyze", outcome.folder, "--json" }
    assert.same({ 0, "20" }, { status, stdout:match '"first": ?(%d+)' })
    local folder = shell.scratch "export" .. "/csv"
    assert.equal(0, (neutrino.command { "export", outcome.folder, "--format", "csv", "-o", folder }))
    local text = shell.read(folder .. "/records_script_halves.csv")
    for _, line in ipairs { "launch,half,lanes", "1,0,20", "1,1,12" } do
      assert.matches(line, text)
    end
  end)

  it("names a mistaken key", function()
    for use, message in pairs {
      ["hash:add({ lane = 1 }, { n = 1 })"] = "map 'hash' has no key 'lane'; it has k",
      ["hash:add({}, { n = 1 })"] = "key 'k' needs an integer, got nil",
      ["hash:add({ k = 1 }, { k = 1 })"] = "map 'hash' has no field 'k'; it has n",
      ["hash:add(1, { n = 1 })"] = "needs a table of keys, as in hash:add({ k = 1 }, { n = 1 })",
      ["hash:add({ k = 1 }, { n = 1 }) hash:max({ k = 1 }, { n = 1 })"] = "is written with both add and max",
    } do
      local text = 'local hash = nt.hash("hash", { "k:u32" }, { "n:u32" }) nt.probe("global:load", function() %s end)'
      local outcome = neutrino.run({ neutrino.script(text:format(use)) }, { "true" })
      assert.equal(2, outcome.status)
      assert.matches(message, outcome.stderr, 1, true)
    end
  end)
end)

describe("a shadow", function()
  it("counts each byte of extents of any length and alignment once", function()
    local outcome = probe(
      [[
      local shadow, counts = nt.shadow "shadow", nt.counter("counts", { "fresh:u64" })
      local log = nt.log("log", { "from:u64", "bytes:u32" })
      nt.probe("mad.wide.s32", function(op)
        local from, bytes = 2 ^ 40 + op.inputs[1] % 200000, op.inputs[2] % 300 + (nt.thread() == 77 and 9000 or 0)
        counts:add { fresh = shadow:mark(from, bytes) }
        log:save { from = from, bytes = bytes }
      end)
      nt.on("report", function(run)
        local marked, count = {}, 0
        for row in log:records(run) do
          for byte = row.from - 2 ^ 40, row.from - 2 ^ 40 + row.bytes - 1 do
            count, marked[byte] = count + (marked[byte] and 0 or 1), true
          end
        end
        emit { count, counts:total(run).fresh }
      end)]],
      { grid = 6, block = 200, a = "noise:4800" },
      NOISE
    )
    assert.is_true(outcome.emitted[1][1] > 9000)
    assert.equal(outcome.emitted[1][1], outcome.emitted[1][2])
  end)
end)
