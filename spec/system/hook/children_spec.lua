local cuda = require "spec.support.cuda"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

describe("a kernel that launches kernels", function()
  local PRINTED = "123456 257 0 1 32\n"
  local function program() return cuda.compile("spec/programs/family.cu", { "-rdc=true", "-arch=" .. neutrino.arch() }) end

  it("runs them in order", function() assert.equal(PRINTED, neutrino.check({}, { program() }).stdout) end)

  it("shares its variables and its counters with them, and says so", function()
    local outcome = neutrino.check({ "gmem_bytes", "--strict" }, { program() })
    local kernel = outcome.summary.kernels[1]
    -- Six of the seven kernels that run read the number, and the other a result.
    assert.same({ PRINTED, 1, 6 * 8 + 4 }, { outcome.stdout, kernel.probed, kernel.metrics["gmem.read_bytes"] })
    assert.matches("counts%s+of%s+parent%s+include%s+those%s+of%s+the%s+kernels", outcome.stderr)
  end)

  it("is counted whole by metrics, which does not judge it by its own grid", function()
    local outcome = neutrino.check({ "metrics" }, { program() })
    local kernel = outcome.summary.kernels[1]
    assert.same({ 6 * 8 + 4, 0 }, { kernel.metrics["gmem.read_bytes"], kernel.spill_bytes })
    assert.is_nil(kernel.metrics["resources.spill_bytes"])
    assert.same({}, outcome.summary.findings)
    assert.not_matches("limited by", outcome.stderr)
  end)

  it("shares a hash with them", function()
    local script = neutrino.script [[
local loads = nt.aggregate("loads", "count", { keys = { "Bytes" } })
nt.probe("global:load", function(op) loads:add(op.bytes) end)
nt.on("report", function(run)
  local by_size = {}
  for _, row in ipairs(loads:rows(run)) do by_size[("of%d"):format(row[1])] = row.value end
  emit(by_size)
end)]]
    assert.same({ of4 = 1, of8 = 6 }, neutrino.check({ script }, { program() }).emitted[1])
  end)

  it("is probed alone if a map is laid out for its grid, which does not pass --strict", function()
    local outcome = neutrino.run({ "gmem_bytes", "block_times", "--strict" }, { program() })
    local kernel = outcome.summary.kernels[1]
    assert.same({ PRINTED, 1, 8 }, { outcome.stdout, outcome.status, kernel.metrics["gmem.read_bytes"] })
    assert.matches("dynamic%s+parallelism%)%s+run%s+unprobed", outcome.stderr)
    assert.matches("child%s+kernels%s+of%s+parent", outcome.stderr)
  end)

  it("does not pass a check that could not see them", function()
    local outcome = neutrino.run({ "bounds" }, { program() })
    assert.same({ PRINTED, 1, {} }, { outcome.stdout, outcome.status, outcome.summary.findings })
    assert.matches("parent%s+%(cudaLaunchDevice%)", outcome.stderr)
  end)
end)

describe("a kernel that launches itself", function()
  local RUNTIME = [[
.extern .func (.param .b64 r) __cudaCDP2GetParameterBufferV2(.param .b64 f, .param .align 4 .b8 g[12],
  .param .align 4 .b8 b[12], .param .b32 s);
.extern .func (.param .b32 r) __cudaCDP2LaunchDeviceV2(.param .b64 p, .param .b64 s);]]
  --- Each thread reads a word. While n is not 0, the first launches 3 blocks of 1,024 threads with n - 1.
  local BODY = [[
  ld.volatile.global.u32 %r2, [%a];
  setp.eq.u32 %p0, %n, 0; setp.ne.or.u32 %p0, %i, 0, %p0; @%p0 ret;
  mov.u64 %d0, kernel;
  { .param .b64 f; .param .align 4 .b8 g[12]; .param .align 4 .b8 t[12]; .param .b32 s; .param .b64 r;
    st.param.b64 [f], %d0; st.param.b32 [s], 0;
    st.param.b32 [g], 3; st.param.b32 [g+4], 1; st.param.b32 [g+8], 1;
    st.param.b32 [t], 1024; st.param.b32 [t+4], 1; st.param.b32 [t+8], 1;
    call (r), __cudaCDP2GetParameterBufferV2, (f, g, t, s); ld.param.b64 %d1, [r]; }
  sub.u32 %r3, %n, 1; st.u64 [%d1], %a; st.u64 [%d1+8], %b; st.u32 [%d1+16], %r3;
  { .param .b64 p; .param .b64 s; .param .b32 r;
    st.param.b64 [p], %d1; st.param.b64 [s], 0; call (r), __cudaCDP2LaunchDeviceV2, (p, s); }
]]

  it("counts every generation, and has room for the largest block once it is linked", function()
    local file = kernels.write(BODY .. "ret;", { before = RUNTIME })
    local assembly, ptx = kernels.assemble({ "gmem_bytes" }, file)
    assert.matches("%.maxnreg 64", ptx)
    local linked = shell.scratch "family" .. "/linked.cubin"
    shell.check {
      cuda.home .. "/bin/nvlink",
      "-arch=sm_80",
      assembly.cubin,
      "-L" .. cuda.lib,
      "-lcudadevrt",
      "-o",
      linked,
    }
    -- A GPU's driver loads such PTX only through its linker.
    if neutrino.device ~= "cpu" then return end
    assert.equal(
      4 * (32 + 2 * 3 * 1024),
      kernels.probe("gmem_bytes", file, { n = 2 }).kernel.metrics["gmem.read_bytes"]
    )
  end)

  it("is probed alone if it stores its address, which an unprobed kernel could launch", function()
    local file = kernels.write(BODY .. "st.global.u64 [%b], %d0; ret;", { before = RUNTIME })
    assert.matches("dynamic%s+parallelism%)%s+run%s+unprobed", select(3, kernels.assemble({ "gmem_bytes" }, file)))
  end)
end)
