--- Rows of words, one word for all lanes, array[index] and wmma's matrices have quick paths of their own. They must
--- decide as the general one does.
local harness = require "spec.unit.cpu.harness"

--- The address of word `index` of an array, in %d1.
local function element(array, index, type)
  return ("%s mul.wide.%s %%d0, %%r1, 4; add.s64 %%d1, %s, %%d0;"):format(index, type or "s32", array)
end

local function squares()
  return harness.array("uint32_t", 64, function(i) return i * i end)
end

for _, untimed in ipairs { false, true } do
  describe(untimed and "without the time model" or "with the time model", function()
    --- `wanted` gives the index that a lane must have read.
    local function reads(title, body, wanted)
      it("a warp reads " .. title, function()
        local words = harness.words(body .. "st.global.u32 [%mine], %r0;", { input = squares(), untimed = untimed })
        assert.same(harness.list(32, function(lane) return wanted(lane) ^ 2 end), words)
      end)
    end
    local function fails(title, message, body, options)
      it("a warp cannot " .. title, function()
        options = options or {}
        options[1], options[2], options.untimed = harness.array("uint32_t", 32, 0), squares(), untimed
        assert.matches(message, harness.try(harness.kernel(body, options), options).message)
      end)
    end
    local LOAD = "ld.global.u32 %r0, [%d1];"
    local function from(first) return ("add.s32 %%r1, %%t, %d;"):format(first) end

    reads("an array's last row", element("%in", from(32)) .. LOAD, function(lane) return 32 + lane end)
    reads("backwards", element("%in", "sub.s32 %r1, 40, %t;") .. LOAD, function(lane) return 40 - lane end)
    reads(
      "a row with two lanes exchanged",
      element("%in", "setp.eq.u32 %p0, %t, 9; selp.u32 %r1, 10, %t, %p0; setp.eq.u32 %p0, %t, 10; @%p0 mov.u32 %r1, 9;")
        .. LOAD,
      function(lane) return lane == 9 and 10 or lane == 10 and 9 or lane end
    )
    reads("at negative indices", element("%in", from(-40)) .. "ld.u32 %r0, [%d1+160];", function(lane) return lane end)
    reads("across index 0", element("%in", from(-8)) .. "ld.u32 %r0, [%d1+32];", function(lane) return lane end)
    reads(
      "where the index used to point",
      element("%in", from(3)) .. from(20) .. LOAD,
      function(lane) return 3 + lane end
    )
    reads(
      "by an address that some lanes changed",
      element("%in", from(0)) .. "setp.lt.u32 %p0, %t, 5; @%p0 add.s64 %d1, %d1, 8;" .. LOAD,
      function(lane) return lane < 5 and lane + 2 or lane end
    )
    reads(
      "by an address from before a loop",
      element("%in", from(0)) .. "again:" .. LOAD .. "add.s32 %r1, %r1, 32; setp.lt.u32 %p0, %r1, 64; @%p0 bra again;",
      function(lane) return lane end
    )
    reads(
      "what some lanes wrote",
      element("%in", from(0)) .. "setp.lt.u32 %p0, %t, 5; @%p0 st.global.u32 [%d1], 49;" .. LOAD,
      function(lane) return lane < 5 and 7 or lane end
    )
    reads("an array's last word in all lanes", "ld.global.u32 %r0, [%in+252];", function() return 63 end)

    local POOL = { shared = 128, before = ".extern .shared .b32 pool[];" }
    fails("read the word after an array in all lanes", "out%-of%-bounds", "ld.global.u32 %r0, [%in+256];")
    fails("read a misaligned word in all lanes", "misaligned", "ld.global.u32 %r0, [%in+2];")
    fails("read the word after shared memory in all lanes", "shared read", "ld.shared.u32 %r0, [pool+128];", POOL)

    -- Its 8 rows of 32 bytes fill the array. Lane 4r + c has words 2c and 2c + 1 of row r.
    local function matrix(space, address, stride)
      return ("wmma.load.c.sync.aligned.row.m8n8k32.%s.s32 {%%r1, %%r0}, [%s], %s;"):format(space, address, stride)
    end
    reads("a matrix that fills an array", matrix("global", "%in", 8), function(lane) return 2 * lane + 1 end)
    reads("a matrix whose rows coincide", matrix("global", "%in", 0), function(lane) return lane % 4 * 2 + 1 end)
    fails("read a matrix that ends past an array", "out%-of%-bounds.*thread %(30,0,0%)", matrix("global", "%in+16", 8))
    fails("read one that ends past shared memory", "shared read.*thread %(16,0,0%)", matrix("shared", "pool", 8), POOL)

    fails("read one word past an array", "read of 4 bytes.*thread %(31,0,0%)", element("%in", from(33)) .. LOAD)
    fails("write one word past it", "write of 4 bytes.*thread %(31,0,0%)", "st.global.u32 [%mine+4], 0;")
    fails(
      "take an unsigned index as negative",
      "out%-of%-bounds",
      element("%in", from(-40), "u32") .. "ld.u32 %r0, [%d1+160];"
    )
    fails("read a misaligned row", "misaligned", element("%in", from(0)) .. "ld.global.u32 %r0, [%d1+2];")
    fails(
      "write one word past shared memory",
      "shared write.*thread %(31,0,0%)",
      "mov.u32 %r0, pool; mad.lo.u32 %r0, %t, 4, %r0; st.shared.u32 [%r0+4], 0;",
      POOL
    )
  end)
end
