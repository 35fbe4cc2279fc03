local bit = require "bit"
local ffi = require "ffi"
local harness = require "spec.unit.cpu.harness"

local list = harness.list
local GARBAGE = 0xfffaddad
local SHARED = [[.shared .align 1024 .b32 tile[256]; .shared .b64 barrier; setp.eq.u32 %p0, %lane, 0;
  mov.u32 %r10, tile; mad.lo.u32 %r11, %lane, 4, %r10;]]
local INIT = "@%p0 mbarrier.init.shared.b64 [barrier], 1; bar.sync 0;"
local WAIT = "{ WAIT: mbarrier.try_wait.parity.shared.b64 %p1, [barrier], 0; @!%p1 bra WAIT; }"

local function counting(count)
  return harness.array("uint32_t", count, function(i) return i + 1 end)
end

--- Word `lane` of the tile, or of its row of 32 words, goes to that row of the output.
local function show(row, from)
  return ("ld.shared.u32 %%r0, [%%r11+%d]; st.global.u32 [%%mine+%d], %%r0;"):format((from or 0) * 128, row * 128)
end

local function run(body, rows, options)
  options = options or {}
  options.target, options.words, options.input = "sm_90a", 32 * rows, options.input or counting(256)
  return (harness.words(SHARED .. body, options))
end

local function rows(...)
  local values = { ... }
  return list(32 * #values, function(i)
    local row = values[math.floor(i / 32) + 1]
    return row == GARBAGE and row or row + i % 32
  end)
end

describe("cp.async", function()
  local FIRST = "mad.wide.u32 %d0, %lane, 4, %in; cp.async.ca.shared.global [%r11], [%d0], 4;"

  it("lands each group when it is waited for, and not sooner", function()
    local body = FIRST
      .. "cp.async.commit_group; cp.async.ca.shared.global [%r11+128], [%d0+128], 4; cp.async.commit_group; bar.sync 0;"
      .. show(0)
      .. "cp.async.wait_group 1;"
      .. show(1)
      .. show(2, 1)
      .. "cp.async.wait_group 0;"
      .. show(3, 1)
    assert.same(rows(GARBAGE, 1, GARBAGE, 33), run(body, 4))
  end)

  it(
    "leaves an uncommitted copy to wait_all",
    function()
      assert.same(
        rows(GARBAGE, 1),
        run(FIRST .. "cp.async.wait_group 0;" .. show(0) .. "cp.async.wait_all;" .. show(1), 2)
      )
    end
  )

  for _, form in ipairs { ".shared.b64 [barrier]", ".b64 [%r1]" } do
    it("lands when the mbarrier of cp.async.mbarrier.arrive" .. form .. " is waited for", function()
      local body = "@%p0 mbarrier.init.shared.b64 [barrier], 32; bar.sync 0; mov.u32 %r1, barrier;"
        .. FIRST
        .. ("cp.async.mbarrier.arrive.noinc%s;"):format(form)
      assert.same(rows(GARBAGE, 1), run(body .. show(0) .. WAIT .. show(1), 2))
    end)
  end

  it("keeps the groups of lanes apart", function()
    local body = FIRST .. "setp.lt.u32 %p2, %lane, 16; @%p2 cp.async.commit_group; cp.async.wait_group 0;"
    local wanted = list(64, function(i) return i >= 16 and i < 32 and GARBAGE or i % 32 + 1 end)
    assert.same(wanted, run(body .. show(0) .. "cp.async.wait_all;" .. show(1), 2))
  end)

  it("fills with zeros what it does not read, even from no address", function()
    local body = "@%p0 cp.async.cg.shared.global [tile], [%in], 16, 8; mov.u64 %d0, 0;"
      .. "@%p0 cp.async.cg.shared.global [tile+16], [%d0], 16, 0; cp.async.wait_all; bar.sync 0;"
    assert.same(list(32, function(i) return i < 2 and i + 1 or i < 8 and 0 or GARBAGE end), run(body .. show(0), 1))
  end)
end)

describe("bulk copies", function()
  local COPY = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"

  it("land when their mbarrier is waited for", function()
    local body = INIT
      .. "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [barrier], 128; @%p0 "
      .. COPY
      .. " [tile], [%in+16], 128, [barrier]; bar.sync 0;"
    assert.same(rows(GARBAGE, 5), run(body .. show(0) .. WAIT .. show(1), 2))
  end)

  it("reach every block of a multicast", function()
    local body = INIT
      .. "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [barrier], 128; barrier.cluster.arrive; barrier.cluster.wait;"
      .. "setp.eq.u32 %p2, %t, 32; @%p2 "
      .. COPY
      .. ".multicast::cluster [tile], [%in], 128, [barrier], 7;"
    assert.same(rows(1, 1, 1), run(body .. WAIT .. show(0), 3, { grid = 3, cluster = 3 }))
  end)

  it("reduce into global memory when their group is waited for", function()
    local body = "st.shared.u32 [%r11], %lane; st.global.u32 [%mine], 100; bar.sync 0;"
      .. "@%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%out], [tile], 128; cp.async.bulk.commit_group;"
      .. "ld.global.u32 %r0, [%mine]; add.u32 %r0, %r0, %lane; st.global.u32 [%mine+128], %r0; cp.async.bulk.wait_group 0;"
    assert.same(rows(100, 100), run(body, 2))
  end)

  it("include st.async to another block", function()
    local body = INIT
      .. "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [barrier], 128; barrier.cluster.arrive; barrier.cluster.wait;"
      .. "mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1; mapa.shared::cluster.u32 %r2, %r11, %r1; mov.u32 %r3, barrier;"
      .. "mapa.shared::cluster.u32 %r3, %r3, %r1; st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r2], %t, [%r3];"
    assert.same(rows(32, 0), run(body .. WAIT .. show(0), 2, { grid = 2, cluster = 2 }))
  end)
end)

describe("a tensor map", function()
  local WIDTH, HEIGHT, PITCH = 21, 6, 24

  local function describe_tensor(tensor, box_width, swizzle)
    local map = harness.array("uint64_t", 16, 0)
    local fields = {
      "global_address.global.b1024.b64 [%in], " .. tostring(tensor.address):gsub("ULL", ""),
      "rank.global.b1024.b32 [%in], 1",
      "elemtype.global.b1024.b32 [%in], 2",
      "swizzle_mode.global.b1024.b32 [%in], " .. swizzle,
      "global_stride.global.b1024.b64 [%in], 0, " .. PITCH * ffi.sizeof "int",
    }
    for axis, sizes in pairs { [0] = { WIDTH, box_width }, { HEIGHT, 8 } } do
      for field, value in pairs { global_dim = sizes[1], box_dim = sizes[2], element_stride = 1 } do
        fields[#fields + 1] = ("%s.global.b1024.b32 [%%in], %d, %d"):format(field, axis, value)
      end
    end
    return map, "tensormap.replace.tile." .. table.concat(fields, "; tensormap.replace.tile.") .. ";"
  end

  for swizzle, width in pairs { [0] = 12, 8, 16, 32 } do
    it(
      ("loads a box of %d-byte rows with swizzle %d, and zeros outside the tensor"):format(4 * width, swizzle),
      function()
        local map, body = describe_tensor(counting(PITCH * HEIGHT), width, swizzle)
        body = body
          .. INIT
          .. ("@%%p0 mbarrier.arrive.expect_tx.shared.b64 _, [barrier], %d;"):format(32 * width)
          .. "@%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
          .. " [tile], [%in, {16, -1}], [barrier];"
          .. WAIT
          .. table.concat(list(width / 4, function(row) return show(row, row) end))
        local wanted = {}
        for i = 0, 8 * width - 1 do
          local x, y = 16 + i % width, math.floor(i / width) - 1
          wanted[bit.bxor(i, math.floor(i / 32) % 2 ^ swizzle * 4) + 1] = x < WIDTH
              and y >= 0
              and y < HEIGHT
              and y * PITCH + x + 1
            or 0
        end
        assert.same(wanted, run(body, width / 4, { input = map }))
      end
    )
  end

  it("stores only within the tensor", function()
    local tensor = harness.array("uint32_t", PITCH * HEIGHT, 99)
    local map, body = describe_tensor(tensor, 4, 0)
    run(
      body
        .. "st.shared.u32 [%r11], %lane; bar.sync 0;"
        .. "@%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%in, {20, 4}], [tile];",
      1,
      { input = map }
    )
    assert.same(
      list(PITCH * HEIGHT, function(i) return i == 4 * PITCH + 20 and 0 or i == 5 * PITCH + 20 and 4 or 99 end),
      list(tensor)
    )
  end)
end)
