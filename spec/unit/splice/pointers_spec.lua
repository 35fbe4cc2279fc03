local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

-- The arguments' words are: 1 and 2, pointers; 3, a number; 4, a pointer that only a cvta marks; 5 and 6, a struct.
local KERNEL = [[
.version 8.0
.target sm_80
.address_size 64
.visible .entry traced(.param .u64 .ptr .global .align 8 p, .param .u64 .ptr .global .align 8 q, .param .u64 n,
  .param .u64 plain, .param .align 8 .b8 pair[16])
{
  .reg .b64 %p, %q, %n, %a, %b, %c;
  .reg .b32 %i;
  .reg .pred %odd;
  ld.param.u64 %p, [p]; ld.param.u64 %q, [q]; ld.param.u64 %n, [n];
  mov.u32 %i, %tid.x; setp.eq.u32 %odd, %i, 1;
  BODY
  st.global.u32 [%a], %i;
  ret;
}
]]

--- The `pointer` of the kernel's store, as a probe sees it.
local function pointer_after(body)
  local script = neutrino.script [[
    local seen = nt.array("seen", { "word:u32" }, { per = "thread" })
    nt.probe("global:store", function(op) seen:save { word = 77000 + (op.pointer or 0) } end)
  ]]
  local file = shell.write(shell.scratch "ptx" .. "/traced.ptx", (KERNEL:gsub("BODY", function() return body end)))
  local status, stdout, stderr = neutrino.command { "splice", script, file }
  assert.equal(0, status, stderr)
  return tonumber(stdout:match "7700(%d)")
end

describe("op.pointer", function()
  for _, case in ipairs {
    { "an index", 2, "mad.wide.u32 %a, %i, 4, %q;" },
    { "an argument that is an offset", 1, "add.s64 %a, %n, %p;" },
    { "an offset from memory", 2, "ld.global.u64 %b, [%p]; add.s64 %a, %b, %q;" },
    { "a cvta", 4, "ld.param.u64 %b, [plain]; cvta.to.global.u64 %c, %b; add.s64 %a, %c, %n;" },
    { "a struct's member", 6, "ld.param.v2.u64 {%b, %c}, [pair]; cvta.to.global.u64 %a, %c;" },
    { "a loop", 1, "mov.u64 %a, %p; again: add.s64 %a, %a, %n; @%odd bra again;" },
    { "a choice of it or null", 2, "selp.b64 %a, %q, 0, %odd;" },
    { "a choice between two", 0, "selp.b64 %a, %p, %q, %odd;" },
    {
      "a swap in a loop",
      0,
      "mov.u64 %a, %p; again: mov.u64 %b, %a; mov.u64 %a, %q; mov.u64 %q, %b; @%odd bra again;",
    },
    { "a pointer from memory", 0, "ld.global.u64 %b, [%p]; add.s64 %a, %b, %n;" },
    { "a choice of it or one from memory", 0, "ld.global.u64 %b, [%p]; selp.b64 %a, %p, %b, %odd;" },
    { "the distance to another", 0, "sub.s64 %b, %q, %p; shr.s64 %c, %b, 2; mad.lo.s64 %a, %c, 4, %p;" },
    { "that distance in 32 bits", 0, "sub.s64 %b, %q, %p; cvt.u32.u64 %i, %b; mad.wide.s32 %a, %i, 1, %p;" },
  } do
    local title = case[2] > 0 and "follows an address through %s" or "is nil after %s"
    it(title:format(case[1]), function() assert.equal(case[2], pointer_after(case[3])) end)
  end
end)
