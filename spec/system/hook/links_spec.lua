local cases = require "spec.programs.hook.cases"
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local KERNELS, DEVICE = cases.folder .. "unit_kernels.cu", cases.folder .. "unit_device.cu"

--- 2 * (31 * 5 + 100) + 7, and then a call and an atomic add by each of 32 threads.
local OUTPUT = "517 32 32\n"

local STORES = [[
local stored = nt.counter("stored", { "bytes:u64" }, { per = "site" })
nt.probe("global:store", function(op) stored:add { bytes = op.bytes } end)
nt.on("report", function(run)
  for kernel in run:kernels() do
    for _, site in ipairs(kernel:sites()) do emit { kernel.name, site.file and site.file:match "[^/]*$", site.line } end
  end
end)]]

--- `calling` stores only in the other file, and makes two atomic adds in each.
local function expect_probed(outcome)
  assert.equal(OUTPUT, outcome.stdout, outcome.stderr)
  local calling, alone = outcome.kernels.calling.metrics, outcome.kernels.alone.metrics
  assert.same({ 32 * 4, 32 * 4 * 4 }, { calling["gmem.write_bytes"], calling["gmem.atomic_bytes"] })
  assert.same({ 4, 4 }, { alone["gmem.write_bytes"], alone["gmem.atomic_bytes"] })
  assert.equal(2, outcome.assembled)
end

describe("a kernel that is built with -rdc", function()
  it(
    "is probed with what it calls in another file, shares that file's variables, and keeps both files' lines",
    function()
      local program = cuda.compile({ cases.folder .. "unit_main.cu", KERNELS, DEVICE }, { "-rdc=true", "-lineinfo" })
      local outcome = neutrino.check({ "gmem_bytes", neutrino.script(STORES), "--strict" }, { program })
      expect_probed(outcome)
      local function line_of(path, text)
        local source = shell.read(path)
        return select(2, source:sub(1, source:find(text, 1, true)):gsub("\n", "")) + 1
      end
      assert.same({
        { "calling", "unit_device.cu", line_of(DEVICE, "*target = ") },
        { "alone", "unit_kernels.cu", line_of(KERNELS, "*data = ") },
      }, outcome.emitted)
      local status, ptx, stderr = neutrino.command { "splice", "gmem_bytes", program, "-k", "calling" }
      assert.same({ 0, true }, { status, cuda.assemble(ptx).ok }, stderr)
      assert.matches("store_twice[^;]*%$nt_caller_frame", ptx)
    end
  )
end)

describe("code that is linked while the program runs", function()
  if not (shell.exists(cuda.lib .. "/libnvJitLink.so") and shell.exists(cuda.lib .. "/libnvrtc.so")) then
    pending "needs NVRTC and nvJitLink"
    return
  end

  local function ptx(source) return cuda.compile(source, { "-rdc=true", "-ptx" }, "unit.ptx") end

  local function object()
    -- A linker takes machine code only of the device's own major version.
    return cuda.compile(DEVICE, { "-dc", "-arch=" .. neutrino.arch() }, "unit.o")
  end

  local function archive()
    local path = shell.scratch "archive" .. "/libunit.a"
    shell.check { "ar", "rcs", path, object() }
    return path
  end

  local function fatbin() return cuda.compile(KERNELS, { "-rdc=true", "-fatbin", "-arch=compute_75" }, "unit.fatbin") end

  local function link(linker, inputs, env)
    local flags = { "-L" .. cuda.lib, "-Wl,-rpath," .. cuda.lib, "-lnvJitLink", "-lnvrtc" }
    env = cases.env(env)
    env.INPUTS = table.concat(inputs, ":") .. ":"
    env.NEUTRINO_CACHE = env.NEUTRINO_CACHE or shell.scratch "cache"
    return neutrino.run(
      { "gmem_bytes" },
      { cuda.compile(cases.folder .. "unit_links.c", flags), linker },
      { env = env }
    )
  end

  --- The CPU device refuses to launch machine code, so there the reason gets only as far as the journal.
  local function reason(outcome)
    if neutrino.device == "cpu" then return shell.read(shell.glob(outcome.folder .. "/raw/*.launches")[1]) end
    assert.equal(OUTPUT, outcome.stdout, outcome.stderr)
    return outcome.kernels.calling.unprobed_reason
  end

  for _, linker in ipairs { "cuLink", "nvJitLink" } do
    it("by " .. linker .. " is probed, also in a later run that only loads the cubin", function()
      local folder = shell.scratch "link"
      local env = { CUBIN = folder .. "/cubin", NEUTRINO_CACHE = folder .. "/cache", IN_MEMORY = 1 }
      expect_probed(link(linker, { ptx(KERNELS), ptx(DEVICE) }, env))
      assert.is_nil(shell.read(env.CUBIN):find "nv_debug_ptx_txt")
      expect_probed(link("saved", {}, env))
    end)

    it(
      "by " .. linker .. " from a fatbin's file and a library is probed, with the cache off",
      function() expect_probed(link(linker, { fatbin(), archive() }, { NEUTRINO_CACHE = "off" })) end
    )
  end

  it(
    "from a host object in memory is probed",
    function() expect_probed(link("nvJitLink", { ptx(KERNELS), object() }, { IN_MEMORY = 1 })) end
  )

  it("from NVRTC's cubins is probed", function() expect_probed(link("nvJitLink", { KERNELS, DEVICE })) end)

  it("from LTO-IR is probed", function() expect_probed(link("nvJitLink", { KERNELS, DEVICE }, { OPTION = "-lto" })) end)

  it("from LTO-IR beside PTX that shares no variable with it is probed", function()
    local text = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .func apart() { ret; }\n"
    local apart = shell.write(shell.scratch "apart" .. "/apart.ptx", text)
    expect_probed(link("nvJitLink", { KERNELS, DEVICE, apart }, { OPTION = "-lto" }))
  end)

  it("from LTO-IR and PTX is probed, whichever calls the other", function()
    expect_probed(link("nvJitLink", { KERNELS, ptx(DEVICE) }, { OPTION = "-lto" }))
    expect_probed(link("nvJitLink", { ptx(KERNELS), DEVICE }, { OPTION = "-lto" }))
  end)

  it(
    "from LTO-IR and an object's machine code is probed, by that object's PTX",
    function() expect_probed(link("nvJitLink", { KERNELS, object() }, { OPTION = "-lto" })) end
  )

  it("with machine code alone for its callee runs unprobed, with the cure", function()
    local arch = "-arch=" .. neutrino.arch()
    local cubin = cuda.compile(ptx(DEVICE), { "-rdc=true", "-cubin", arch }, "unit.cubin")
    local outcome = link("nvJitLink", { ptx(KERNELS), cubin })
    assert.matches("calls .*store_twice.*%-lineinfo", reason(outcome))
    if neutrino.device == "cpu" then assert.matches("linked in as machine code, compile its file", outcome.stderr) end
  end)

  describe("from files that use one private name", function()
    local function with_namesakes(pattern)
      local inputs = {}
      for index, source in ipairs { KERNELS, DEVICE } do
        local text, count = shell.read(ptx(source)):gsub(pattern, "namesake")
        assert.is_true(count > 0)
        inputs[index] = shell.write(shell.scratch "namesakes" .. "/unit.ptx", text)
      end
      return link("cuLink", inputs)
    end

    it("for two functions calls the right ones", function() expect_probed(with_namesakes "_ZN[%w_]+3ownEi%f[^%w_]") end)

    it("for two variables runs unprobed, with the cure", function()
      local outcome = with_namesakes "__nv_static[%w_]+_bias"
      assert.same({ OUTPUT, 1 }, { outcome.stdout, outcome.kernels.alone.probed })
      assert.matches("namesake has a namesake.*rename", outcome.kernels.calling.unprobed_reason)
    end)
  end)
end)
