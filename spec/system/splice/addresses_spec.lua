-- A module's variables have the same addresses with probes as without, wherever a kernel gets those from.
local cuda = require "spec.support.cuda"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"

local CONSTANTS = ".const .u32 unused[5]; .const .u32 first[2] = {11, 22}; .const .u32 second[2] = {33, 44};"
local SAME = " setp.eq.u64 %p0, %d0, %d1; selp.u32 %r2, 1, 0, %p0;"

describe("a probed kernel", function()
  -- Each is what it does, its declarations, its code, and what that leaves in %r2.
  for _, case in ipairs {
    {
      "finds a constant's address equal to the one in a constant table",
      ".const .u64 table[2] = {first, second+4};",
      "ld.const.u64 %d0, [table+8]; mov.u64 %d1, second; add.u64 %d1, %d1, 4;" .. SAME,
      1,
    },
    {
      "reads through a constant address in a global variable",
      ".global .u64 table = second;",
      "ld.global.u64 %d0, [table]; ld.const.u32 %r2, [%d0+4];",
      44,
    },
    {
      "makes a stored constant address generic",
      ".global .u64 table[2] = {first+4, generic(first)+4};",
      "ld.global.u64 %d0, [table]; cvta.const.u64 %d0, %d0; ld.global.u64 %d1, [table+8]; ld.u32 %r3, [%d0];"
        .. SAME
        .. "add.u32 %r2, %r2, %r3;",
      1 + 22,
    },
    {
      "makes a generic address constant, and compares it",
      ".global .u64 table[2] = {second, generic(second)};",
      "ld.global.u64 %d0, [table]; ld.global.u64 %d1, [table+8]; cvta.to.const.u64 %d1, %d1;" .. SAME,
      1,
    },
    {
      "makes a generic address constant, and reads it",
      ".global .u64 table = generic(second);",
      "ld.global.u64 %d1, [table]; cvta.to.const.u64 %d1, %d1; ld.const.u32 %r2, [%d1];",
      33,
    },
    {
      "keeps constant addresses in 32 bits",
      "",
      "mov.u32 %r3, second; add.u32 %r3, %r3, 4; ld.const.u32 %r2, [%r3];",
      44,
    },
    {
      "finds a byte of an address equal to the one that a mask stored",
      ".global .u8 bytes[2] = {0xFF(second), 0xFF00(second)};",
      "ld.global.u8 %d0, [bytes]; ld.global.u8 %d2, [bytes+1]; mad.lo.u64 %d0, %d2, 256, %d0;"
        .. "mov.u64 %d1, second; and.b64 %d1, %d1, 0xFFFF;"
        .. SAME,
      1,
    },
    {
      "chooses between a stored constant address and one that it takes",
      ".const .u64 table = second;",
      "ld.const.u64 %d0, [table]; mov.u64 %d1, first; setp.eq.u32 %p0, %n, 0; selp.b64 %d0, %d0, %d1, %p0;"
        .. "ld.const.u32 %r2, [%d0];",
      33,
    },
    {
      "finds a string literal's address equal to the one in an initial value",
      ".global .b8 $str[2] = {65}; .global .u64 message = generic($str);",
      "ld.global.u64 %d0, [message]; mov.u64 %d1, $str; cvta.global.u64 %d1, %d1;" .. SAME,
      1,
    },
    {
      "finds two stored addresses of a function equal",
      ".func helper() { ret; } .global .u64 one = helper; .const .u64 other = helper;",
      "ld.global.u64 %d0, [one]; ld.const.u64 %d1, [other];" .. SAME,
      1,
    },
  } do
    it(case[1], function()
      local file = kernels.write(case[3] .. " st.global.u32 [%b], %r2; ret;", { before = CONSTANTS .. case[2] })
      local outcome = kernels.probe("gmem_bytes", file, { block = 1, b = "iota:1", options = { "--strict" } })
      assert.equal(case[4], outcome.sums[2])
    end)
  end

  it("exchanges addresses with the host and with a kernel that is not probed", function()
    local program = cuda.compile "spec/programs/stored_addresses.cu"
    for _, chosen in ipairs { "publish", "compare" } do
      assert.equal("1 1 1 1 1 22\n", neutrino.check({ "gmem_bytes", "--strict", "-k", chosen }, { program }).stdout)
    end
  end)

  it("pays nothing for constant addresses that only lead to loads", function()
    local body = "mov.u64 %d0, first; mad.wide.u32 %d0, %n, 4, %d0; ld.const.u32 %r2, [%d0]; st.global.u32 [%b], %r2;"
    assert.not_matches("nt_bank", kernels.splice({ "gmem_bytes" }, kernels.write(body, { before = CONSTANTS })))
  end)
end)
