-- ptxas judges what the splicer makes of the corpus.
local cuda = require "spec.support.cuda"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

-- With uninit as well, ptxas takes minutes to optimise one matrix kernel. So that has a test of its own.
local BUNDLED = {}
for _, name in ipairs(neutrino.bundled_probes()) do
  if name ~= "uninit" then table.insert(BUNDLED, name) end
end

-- ptxas gives one of two results at random for this input, so it alone is tried again.
local HAS_TWO_RESULTS = { ["triton_matmul_sm100.ptx"] = true }

local files = shell.glob "spec/corpus/*.ptx"
for _, source in ipairs(shell.glob "spec/corpus/src/cub_*.cu") do
  files[#files + 1] =
    cuda.compile(source, { "-std=c++17", "-ptx", "-arch=sm_80", "-lineinfo" }, source:match "([^/]*)%.cu$" .. ".ptx")
end

--- The bytes of each kernel's and function's machine code.
local function machine_code(cubin)
  local sections, bytes = {}, shell.read(cubin)
  for name, offset, size in
    shell.check({ "readelf", "-SW", cubin }):gmatch " %.text%.(%S+)%s+PROGBITS%s+%x+%s+(%x+)%s+(%x+)"
  do
    sections[name] = bytes:sub(tonumber(offset, 16) + 1, tonumber(offset, 16) + tonumber(size, 16))
  end
  return sections
end

--- The name of a kernel whose machine code is empty, or is not the same in `sections`.
local function first_difference(assembly, sections)
  local own = machine_code(assembly.cubin)
  assert.is_not_nil(next(assembly.kernels))
  for kernel in pairs(assembly.kernels) do
    if #own[kernel] == 0 or own[kernel] ~= sections[kernel] then return kernel end
  end
end

--- As `kernels.assemble`. Compiling one of CUB's modules with every probe takes ptxas minutes, so there it only checks
--- that text's syntax and types, and compiles the module with four probes.
local function with_every_probe(file)
  if not file:find "/cub_[^/]*$" then return kernels.assemble(BUNDLED, file) end
  local ptx, warnings = kernels.splice(BUNDLED, file)
  local checked = cuda.assemble(ptx, { arch = "compute_80" })
  assert(checked.ok, checked.log)
  return kernels.assemble(neutrino.FOUR_PROBES, file), ptx, warnings
end

local listings = {}

--- Where ptxas cannot prove that a warp is together, it puts a second copy of its shuffles and their sums after the
--- kernel, for a warp that is not.
local function without_divergent_copies(listing)
  local last = #listing
  for label in listing:gmatch "BRA%.DIV[^\n]-`%(([%w_.]+)%)" do
    last = math.min(last, (listing:find("\n" .. label .. ":", 1, true)))
  end
  return listing:sub(1, last)
end

local function count(pattern, cubin)
  listings[cubin] = listings[cubin] or without_divergent_copies(shell.check { cuda.nvdisasm(), "-c", cubin })
  return select(2, listings[cubin]:gsub(pattern, ""))
end

describe("splicing", function()
  for _, file in ipairs(files) do
    local name = file:match "[^/]*$"
    local original = cuda.assemble(shell.read(file))

    it("no probe into " .. name .. " gives the same machine code", function()
      -- The debug sections are dropped, and `debug` with them; the hook asks for no optimisation instead.
      local text = shell.read(file)
      if text:find "%.target [%w_]+, debug" then text = text:gsub(", debug", ""):gsub("\n%s*%.section.*", "") end
      local printed = machine_code(kernels.assemble({}, file).cubin)
      assert.is_not_nil(next(original.kernels))
      local differs = first_difference(cuda.assemble(text), printed)
      for _ = 1, HAS_TWO_RESULTS[name] and 50 or 0 do
        if not differs then break end
        differs = first_difference(cuda.assemble(text, { fresh = true }), printed)
      end
      assert.is_nil(differs)
    end)

    it("uninit into " .. name .. " assembles, and disturbs no multiply-add or wgmma", function()
      local ptx, warnings = kernels.splice({ "uninit" }, file)
      local has_wgmma = ptx:find("wgmma.mma_async", 1, true)
      local options = name:find "^cub_" and { arch = "compute_80" } or { flags = not has_wgmma and { "-O0" } or nil }
      local spliced = cuda.assemble(ptx, options)
      assert(spliced.ok, spliced.log)
      assert.not_matches("multiply", warnings)
      assert.equal(select(2, original.log:gsub("warpgroup", "")), select(2, spliced.log:gsub("warpgroup", "")))
    end)

    it("every other bundled probe into " .. name .. " assembles, and disturbs no multiply-add or wgmma", function()
      local spliced, ptx, warnings = with_every_probe(file)
      local refused = select(2, warnings:gsub("left as it is: it calls through a function pointer", ""))
      assert.equal(name == "nvcc_calls_sm80.ptx" and 2 or 0, refused)
      assert.equal(
        select(2, shell.read(file):gsub("\n[^\n/]*%.entry [%w_]+%(", ""))
          - (name:find "inline_asm" and 1 or 0)
          - refused,
        select(2, ptx:gsub("%.b8 %$nt_regions", ""))
      )
      assert.not_matches("multiply", warnings)
      assert.equal(select(2, original.log:gsub("warpgroup", "")), select(2, spliced.log:gsub("warpgroup", "")))
    end)
  end

  it("keeps a tensor map in constant memory usable", function()
    local body = "mov.u64 %d0, map; prefetch.const.tensormap [%d0]; ld.global.u32 %r2, [%pa]; ret;"
    local _, ptx =
      kernels.assemble(BUNDLED, kernels.write(body, { target = "sm_90", before = ".const .align 64 .b8 map[128];" }))
    assert.matches("prefetch.tensormap [%d0]", ptx, 1, true)
  end)

  it("probes on every instruction assembles", function()
    for _, name in ipairs {
      "nvcc_half_sm90",
      "nvcc_inline_asm_sm80",
      "nvcc_calls_sm80",
      "nvcc_stencil_sm80",
      "nvcc_signatures_sm80",
      "nvcc_cluster_sm90",
      "nvcc_debug_sm80",
    } do
      assert.matches(
        "probe at site",
        (select(2, kernels.assemble({ "spec/programs/probes/everything.lua" }, "spec/corpus/" .. name .. ".ptx")))
      )
    end
  end)
end)

describe("in machine code", function()
  local PRODUCT = [[
    ld.global.f32 %f0, [%pa]; ld.global.f32 %f1, [%pa+128]; mul.f32 %f2, %f0, %f1;
    ld.global.f32 %f3, [%pb]; add.f32 %f4, %f2, %f3; st.global.f32 [%pb], %f4; ret;]]

  local function disassembling(name, test)
    it(name, function()
      if not cuda.nvdisasm() then return pending "needs nvdisasm" end
      test()
    end)
  end

  disassembling("a probe between a multiply and its add leaves them fused", function()
    local file = kernels.write(PRODUCT)
    local all_but_nan = {}
    for _, name in ipairs(BUNDLED) do
      if name ~= "nan" then table.insert(all_but_nan, name) end
    end
    local spliced, _, warnings = kernels.assemble(all_but_nan, file)
    assert.same({ 1, 1, 0, "" }, {
      count("FFMA", cuda.assemble(shell.read(file)).cubin),
      count("FFMA", spliced.cubin),
      count("FMUL", spliced.cubin),
      warnings,
    })
  end)

  disassembling("one that reads the product splits them, and the kernel is flagged", function()
    local script = neutrino.script [[
      local products = nt.array("products", { "value:f32" })
      nt.probe("mul.f32", { when = "after" }, function(op) products:save { value = op.outputs[1] } end)]]
    for _, reader in ipairs { script, "nan" } do
      local spliced, _, warnings = kernels.assemble({ reader }, kernels.write(PRODUCT))
      assert.equal(1, count("FMUL", spliced.cubin))
      assert.matches("results may differ in the last bit", warnings)
    end
  end)

  disassembling("Triton's kernels keep their multiply-adds and wgmma fences", function()
    for _, name in ipairs { "attention_sm80", "attention_sm90", "layernorm_sm80", "matmul_sm90" } do
      local file = "spec/corpus/triton_" .. name .. ".ptx"
      local original = cuda.assemble(shell.read(file)).cubin
      local with_four, with_all =
        kernels.assemble(neutrino.FOUR_PROBES, file).cubin, kernels.assemble(BUNDLED, file).cubin
      for _, pattern in ipairs { "FFMA", "FMUL", "FADD", "WARPGROUP%.ARRIVE", "WARPGROUP%.DEPBAR" } do
        local expected, title = count(pattern, original), name .. " " .. pattern
        assert.equal(expected, count(pattern, with_four), title)
        -- With every probe, ptxas may compute a product twice. A split multiply-add would show in FFMA and FADD.
        if pattern ~= "FMUL" then assert.equal(expected, count(pattern, with_all), title) end
      end
    end
  end)

  it("probes that write at each wgmma add no fence", function()
    local script = neutrino.script [[
      local flops, times = nt.counter("flops", { "n:u64" }, { per = "site" }), nt.log("times", { "clock:u64" })
      nt.probe("tensor", function(op) flops:add { n = op.flops } end)
      nt.probe("tensor", { when = "after" }, function() if nt.leader() then times:save { clock = nt.clock() } end end)]]
    for _, name in ipairs { "attention", "matmul", "tma_matmul" } do
      assert.not_matches("C75", kernels.assemble({ script }, ("spec/corpus/triton_%s_sm90.ptx"):format(name)).log)
    end
  end)

  disassembling("a log takes one atomic a warp", function()
    for _, target in ipairs { "sm_75", "sm_80", "sm_90" } do
      local spliced = kernels.assemble({ "dmat" }, kernels.write("st.global.u32 [%pb], %t; ret;", { target = target }))
      -- The lane that a vote elects adds for all, and hands the result round.
      assert.same({ 1, 1 }, { count("@P%d ATOMG%.E%.ADD", spliced.cubin), count("SHFL%.IDX", spliced.cubin) }, target)
    end
  end)

  disassembling("shared accesses are joined where `merged` says", function()
    local script = neutrino.script [[
      nt.probe("shared:load", function(op) nt.asm("// width " .. (op.merged or op.bytes)) end)]]
    local body = ".shared .align 16 .b32 words[1024]; mov.u32 %%r2, words; mad.lo.u32 %%r2, %%t, %d, %%r2; "
      .. "st.shared.u32 [%%r2], %%t; bar.sync 0;"
      .. "ld.shared.u32 %%r3, [%%r2]; ld.shared.u32 %%r4, [%%r2+4]; ld.shared.u32 %%r5, [%%r2+8]; ld.shared.u32 %%r6, [%%r2+12];"
      .. "st.global.v4.u32 [%%b], {%%r3, %%r4, %%r5, %%r6}; ret;"
    for _, stride in ipairs { 4, 8, 16, 24, 48 } do
      local file = kernels.write(body:format(stride))
      local cubin, ptx = cuda.assemble(shell.read(file)).cubin, select(2, kernels.assemble({ script }, file))
      local function predicted(width) return select(2, ptx:gsub("// width " .. width .. "\n", "")) end
      assert.same(
        { count("LDS ", cubin), count("LDS%.64 ", cubin), count("LDS%.128 ", cubin) },
        { predicted(4), predicted(8), predicted(16) },
        stride
      )
    end
  end)
end)
