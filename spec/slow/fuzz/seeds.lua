-- Fills a fuzzer's folder with its first inputs, and with what else it needs.
--
--     seeds.lua NAME FOLDER
local cuda = require "spec.support.cuda"
local ffi = require "ffi"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local name, folder = ...
local LARGEST = 32768 -- as .make/fuzz tells libFuzzer

local count = 0
local function seed(bytes)
  count = count + 1
  if #bytes <= LARGEST then shell.write(("%s/seeds/%d"):format(folder, count), bytes) end
end

local function compiled(...) return shell.read(cuda.compile("spec/system/image/kernels.cu", { ... })) end

local makers = {}

function makers.ptx()
  local bundled =
    { "dmat", "gmem_bytes", "block_sched", "tensorop", "coalescing", "divergence", "mix", "nan", "bounds" }
  for file, scripts in pairs { everything = { "spec/programs/probes/everything.lua" }, bundled = bundled } do
    local run = neutrino.check(scripts, { "true" }).folder
    shell.write(("%s/%s.json"):format(folder, file), shell.read(run .. "/raw/setup.json"))
  end

  -- Small inputs run faster, so each module of the corpus gives one line of each opcode that is new.
  local seen = {}
  local function is_new(line)
    local opcode = line:match "^\t[@!%%%w]*%s*(%l[%w_]*%.[%w_.:]+)[^;]*;" and line:match "%l[%w_]*%.[%w_.:]+"
    if not opcode or opcode:find ".param" then return not line:find "^%s*//" end
    local was_seen = seen[opcode]
    seen[opcode] = true
    return not was_seen
  end
  for _, path in ipairs(shell.glob "spec/corpus/*.ptx") do
    local text = shell.read(path):gsub("%.section%s+%.debug_[^s].-}", "")
    if #text < 4000 then seed(text) end
    text = text
      :gsub("\t%.loc[^\n]*\n", #text > 4000 and "" or "%0")
      :gsub("[^\n]*\n", function(line) return line:find "%S" and is_new(line) and line or "" end)
    seed(text)
    seed(text .. "\n")
  end
  for text in shell.read("spec/slow/fuzz/rare.ptx"):gmatch "(.-)// next\n" do
    for padding = 0, 3 do
      seed(text:gsub("// unit\n", "\0") .. ("\n"):rep(padding))
    end
  end
end

function makers.fatbin()
  for _, mode in ipairs { "none", "speed", "size" } do
    seed(compiled("-fatbin", "-arch=sm_80", "-compress-mode=" .. mode, "-Xfatbin=-compress-all"))
    seed(compiled("-fatbin", "-arch=compute_75", "-compress-mode=" .. mode))
  end
  seed(compiled("-fatbin", "-gencode=arch=compute_75,code=sm_86", "-gencode=arch=compute_90a,code=compute_90a"))
  seed(compiled("-fatbin", "-gencode=arch=compute_100f,code=sm_100f", "-lineinfo", "-Xfatbin=-compress-all"))
  seed(compiled("-fatbin", "-dc", "-gencode=arch=compute_80,code=lto_80"))
  local object = cuda.compile("spec/system/image/kernels.cu", { "-c", "-arch=compute_80" })
  local small = shell.scratch "seed" .. "/small"
  shell.check { "objcopy", "--strip-all", "--only-section=.nv_fatbin", object, small .. ".o" }
  shell.check { "ar", "rc", small .. ".a", small .. ".o" }
  seed(shell.read(small .. ".o"))
  seed(shell.read(small .. ".a"))
  seed ".version 8.0\r\n.target texmode_unified, sm_90a /* */\n"
  -- Saved code: a header, then four zstd frames that each hold one raw byte.
  seed("NTCODE\0\1P\0\0\0\1\0\0\0\0\0\0\0\1\0\0\0" .. ("\40\181\47\253\32\1\9\0\0x"):rep(4))
end

function makers.cubin()
  for _, path in ipairs(shell.glob "spec/corpus/*.cubin") do
    seed(shell.read(path))
  end
  for _, arch in ipairs { "sm_75", "sm_90a", "sm_100f" } do
    seed(compiled("-cubin", "-arch=" .. arch))
    seed(compiled("-cubin", "-arch=" .. arch, "-lineinfo"))
  end
  seed(compiled("-cubin", "-arch=sm_80", "-dc", "-lineinfo", "-Xptxas=-O1,-dlcm=cg,-maxrregcount=40,-fmad=false"))
  local saxpy = shell.read "spec/corpus/nvcc_saxpy_sm80.ptx"
  seed(shell.read(cuda.assemble(saxpy, { flags = { "-lineinfo" } }).cubin))
end

--- A process's two files as one stream, without the spliced PTX, which no reader uses.
local function frames_of(stem)
  local frames = {}
  for _, extension in ipairs { ".launches", ".results" } do
    local bytes, at = shell.read(stem .. extension), 0
    local copy = ffi.new("char[?]", #bytes + 8, bytes)
    while at < #bytes and ffi.cast("struct frame_header *", copy + at).type ~= 0 do
      local header = ffi.cast("struct frame_header *", copy + at)
      local function length() return 8 + math.ceil(header.size / 8) * 8 end
      local following = at + length()
      if header.type == ffi.C.FRAME_SPLICED then
        local spliced = ffi.cast("struct spliced *", copy + at + 8 + header.head_size)
        spliced.size, spliced.ptx.count, header.size = spliced.ptx.offset, 0, header.head_size + spliced.ptx.offset
      end
      frames[#frames + 1], at = ffi.string(header, length()), following
    end
  end
  return table.concat(frames)
end

function makers.journal()
  local cases, kernels = require "spec.programs.hook.cases", require "spec.support.kernels"
  for _, header in ipairs { "core/store/frames.h", "core/splice/spliced.h" } do
    ffi.cdef((("\n" .. shell.read(header)):gsub("\n#[^\n]*", "\n")))
  end
  local scripts = { "spec/slow/fuzz/reads_everything.lua", unpack(shell.glob "probes/*.lua") }
  for index = #scripts, 1, -1 do
    -- This one is others of them together.
    if scripts[index] == "probes/metrics.lua" then table.remove(scripts, index) end
  end
  local kernel = kernels.write(
    [[
    .loc 1 3 1
    ld.global.f32 %f0, [%pa]; div.rn.f32 %f1, %f0, %f0; st.shared.f32 [tile], %f1; setp.lt.u32 %p0, %t, 5;
    @%p0 bra END;
    .loc 1 4 1
    st.global.f32 [%pb + 8], %f1;
    END: ret;]],
    { before = '.file 1 "kernel.cu"\n.shared .f32 tile[32];' }
  )
  local outcomes = {
    kernels.probe(scripts, kernel, { a = "iota:32", b = "iota:64", may_fail = true }),
  }
  for _, case in ipairs { "every_copy", "streams", "two_branches", "killed" } do
    outcomes[#outcomes + 1] = neutrino.run({}, { cases.program "timeline", case }, { env = cases.env() })
  end
  assert(outcomes[1].summary, outcomes[1].stderr)
  shell.write(folder .. "/run/raw/setup.json", shell.read(outcomes[1].folder .. "/raw/setup.json"))
  neutrino.forge_checksums(folder .. "/run")
  for index, outcome in ipairs(outcomes) do
    local journal = shell.glob(outcome.folder .. "/raw/*.launches")[1]
    local frames = frames_of(journal:match "(.*)%.launches")
    for report = 0, index == 1 and #scripts + 3 or 4 do
      seed(string.char(report) .. ("\0"):rep(7) .. frames)
    end
  end
end

function makers.capture()
  local captures = require "spec.programs.capture.captures"
  local CUBIN_SIZE_AT = 24 + 40
  for index, case in ipairs {
    { "scale", "in_place" },
    { "scale", "in_place", { words = { "--launch", 2 } } },
    { "scale", "mappings" },
    { "sum_rows", "table" },
    { "fill_rows", "pointers_to_pointers" },
    { "weigh", "variables" },
    { "add", "host_memory" },
    { "copy_tile", "tensor_maps", { arch = "sm_90" } },
  } do
    local made = captures.make(unpack(case))
    local manifest = shell.read(made .. "/capture.manifest")
    if index == 1 then shell.check { "cp", "-rT", made, folder .. "/sound" } end
    -- An input has no cubin.
    manifest = manifest:sub(1, CUBIN_SIZE_AT) .. ("\0"):rep(8) .. manifest:sub(CUBIN_SIZE_AT + 9)
    seed(manifest .. shell.read(made .. "/capture.chunks"))
  end
  shell.mkdir(folder .. "/input")
end

shell.check { "rm", "-rf", folder .. "/seeds" }
makers[name]()
