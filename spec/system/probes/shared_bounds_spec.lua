-- Which shared variable or allocation an address belongs to, and bounds in shared memory.
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local function has(text, part) assert(text:find(part, 1, true), ("expected '%s' in:\n%s"):format(part, text)) end

local TWO = ".shared .align 16 .b8 _ZZ6kernelPfiE4left[128]; .shared .align 16 .b8 right[12];"
local INDEXED = "mov.u32 %r2, _ZZ6kernelPfiE4left; add.u32 %r3, %t, %n; mad.lo.u32 %r2, %r3, 4, %r2;"

local function violations(body, launch, before)
  launch.may_fail = true
  local file = kernels.write(body .. " ret;", { before = before or TWO })
  kernels.assemble({ "bounds" }, file)
  local outcome = kernels.probe("bounds", file, launch)
  return outcome.kernel.metrics["bounds.violations"], outcome.stderr, outcome.status
end

describe("bounds in shared memory", function()
  it("finds an overrun from one array into the next, and names the array as the source does", function()
    local body = INDEXED .. "st.shared.u32 [right], 1; ld.shared.u32 %r4, [%r2]; st.global.u32 [%pa], %r4;"
    local count, stderr, status = violations(body, { n = 1 })
    assert.same({ 1, 1 }, { count, status })
    has(stderr, "the load of 4 bytes is just past the end of left (128 bytes), in thread 31 of block 0")
    assert.equal(0, (violations(body, { n = 0 })))
  end)

  it("follows a generic address backwards out of its array", function()
    local body = INDEXED .. "st.shared.u32 [%r2], 1; mov.u64 %d0, right; cvta.shared.u64 %d0, %d0; st.u32 [%d0+-8], 1;"
    local count, stderr = violations(body, { block = 1 })
    assert.equal(1, count)
    has(stderr, "is 8 bytes before right (12 bytes)")
  end)

  -- %r2 is the address of the 8 or 16 bits, and %r5 becomes that of their word.
  for form, rounding in pairs {
    mask = "and.b32 %r5, %r2, -4;",
    difference = "and.b32 %r4, %r2, 2; sub.u32 %r5, %r2, %r4;",
    ["sum with a negation"] = "and.b32 %r4, %r2, 3; neg.s32 %r8, %r4; add.u32 %r5, %r8, %r2;",
  } do
    it("checks the element of a narrow atomic, whose word is found by a " .. form, function()
      local before = ".shared .align 16 .b8 odd[14]; .shared .align 16 .b8 after[16];"
      local swap = "mov.u32 %r3, odd; st.shared.u32 [after], 1; add.u32 %r2, %r3, %n; "
        .. rounding
        .. "ld.shared.u32 %r6, [%r5]; atom.shared.cas.b32 %r7, [%r5], %r6, 1;"
      local count, stderr, status = violations(swap, { block = 1, n = 12 }, before)
      assert.same({ 0, 0 }, { count, status }, stderr)
      assert.equal(2, (violations(swap, { block = 1, n = 14 }, before)))
    end)
  end

  it("checks all of a word that is swapped, if its address was not rounded", function()
    local before = ".shared .align 16 .b8 odd[14]; .shared .align 16 .b8 after[16];"
    local swap =
      "mov.u32 %r3, odd; st.shared.u32 [after], 1; add.u32 %r2, %r3, %n; atom.shared.cas.b32 %r4, [%r2], 0, 1;"
    assert.equal(1, (violations(swap, { block = 1, n = 12 }, before)))
  end)

  it("needs a narrow atomic's word in global memory only as far as its element", function()
    local script = neutrino.script [[
local needs = nt.log("needs", { "bytes:u32" })
nt.probe("global:load global:store global:atomic", function(op) needs:save { bytes = op.needed or op.bytes } end)
nt.on("report", function(run)
  local bytes = {}
  for need in needs:records(run) do bytes[need.site.id] = need.bytes end
  emit(bytes)
end)]]
    local body = "add.u64 %d0, %a, 6; and.b64 %d1, %d0, 2; sub.u64 %d2, %d0, %d1; ld.global.u32 %r2, [%d2]; "
      .. "ld.global.u32 %r3, [%pb]; atom.global.cas.b32 %r4, [%d2], %r2, %r3; st.global.u32 [%d2], %r4; ret;"
    assert.same({ { 3, 4, 3, 4 } }, kernels.probe(script, kernels.write(body), { block = 1 }).emitted)
  end)

  it("passes a widened load, unless what lies past the end is used", function()
    local body = "st.shared.u32 [_ZZ6kernelPfiE4left], 1; ld.shared.v4.u32 {%r2, %r3, %r4, %r5}, [right];"
    local before = ".shared .align 16 .b8 right[12]; .shared .align 16 .b8 _ZZ6kernelPfiE4left[128];"
    assert.equal(0, (violations(body .. "st.global.u32 [%a], %r4;", { block = 1 }, before)))
    assert.equal(1, (violations(body .. "st.global.u32 [%a], %r5;", { block = 1 }, before)))
  end)

  it("says nothing of an address that is chosen from two arrays", function()
    local body = INDEXED .. "mov.u32 %r4, right; setp.eq.u32 %p0, %t, 0; selp.b32 %r2, %r4, %r2, %p0;"
    assert.equal(0, (violations(body .. "st.shared.u32 [%r2], 1;", {})))
  end)
end)

describe("nt.allocation", function()
  it("gives each of two neighbours its own start and size, and zeros elsewhere", function()
    local script = shell.scratch "script" .. "/sizes.lua"
    shell.write(
      script,
      [[local nt = require "neutrino"
      local sums = nt.counter("sums", { "offsets:u64", "bytes:u64", "none:u64" })
      nt.probe("global:load", function(op)
        local base, bytes = nt.allocation(op.addr)
        local no_base, no_bytes = nt.allocation(op.addr % 4096)
        sums:add { offsets = op.addr - base, bytes = bytes, none = no_base + no_bytes }
      end)
      nt.on("report", function(run)
        for name, sum in pairs(sums:total(run)) do run:metric(name, sum) end
      end)]]
    )
    local file = kernels.write "ld.global.u32 %r2, [%pa]; ld.global.u32 %r3, [%pb]; ret;"
    local metrics = kernels.probe(script, file, { a = "iota:1024", b = "iota:128" }).summary.metrics
    assert.same(
      { 2 * 4 * kernels.iota_sum(32), 32 * (4096 + 512), 0 },
      { metrics.offsets, metrics.bytes, metrics.none }
    )
  end)
end)
