-- Takes DMAT records from a journal on disk to a finished PNG and SVG with `neutrino analyze`, beside the time just to
-- read the same bytes. A real run of one warp supplies the journal, and its records are replaced by many.
local ffi = require "ffi"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"
local terminal = require "neutrino.text.terminal"

ffi.cdef(shell.read("core/store/frames.h"):gsub("\n#[^\n]*", "\n") .. [[
  struct dmat_record { uint32_t block, thread_and_site; uint64_t address; uint32_t time, lanes; };
  int clock_gettime(int clock, int64_t *now);
  int fdatasync(int descriptor);
  int fileno(void *file);
  uint64_t XXH3_64bits(const void *data, size_t size);
  size_t fread(void *into, size_t size, size_t count, void *file);
  size_t fwrite(const void *from, size_t size, size_t count, void *file);
]])
local C = ffi.C ---@type any

local FRAME_RECORDS, RECORD_BYTES, REPEATS = 125000, ffi.sizeof "struct dmat_record", 3
local TARGET_RATE, TARGET_PEAK = 40, 256 * 1e6

local CASES = {
  { name = "coalesced", allocations = 3, bytes = 2 ^ 26, records = 2e7 },
  { name = "scattered", allocations = 3, bytes = 2 ^ 26, records = 2e7 },
  { name = "scattered", allocations = 12, bytes = 2 ^ 24, records = 2e7 },
  { name = "scattered", allocations = 3, bytes = 2 ^ 26, records = 2e8 },
}

--- Its report comes straight after dmat's.
local STOPWATCH = [[
  local ffi = require "ffi"
  ffi.cdef "int bench_clock(int clock, int64_t *now) __asm__(\"clock_gettime\");"
  nt.on("report", function(run)
    local now = ffi.new "int64_t[2]"
    ffi.C.bench_clock(1, now)
    run:metric("bench.drawn", tonumber(now[0]) + tonumber(now[1]) * 1e-9)
    run:metric("bench.cpu", os.clock())
  end)]]

local function now()
  local time = ffi.new "int64_t[2]"
  C.clock_gettime(1, time)
  return tonumber(time[0]) + tonumber(time[1]) * 1e-9
end

--- Iterates a journal's frames as their type, their struct and tail, and all their bytes.
local function frames(path)
  local bytes, at = shell.read(path), 0
  return function()
    local header = at + 8 <= #bytes and ffi.cast("const struct frame_header *", ffi.cast("const char *", bytes) + at)
    if not header or header.type == 0 then return nil end
    local whole = bytes:sub(at + 1, at + 8 + math.ceil(header.size / 8) * 8)
    at = at + #whole
    return header.type, ffi.cast("const char *", header + 1), whole
  end
end

--- A run in which the kernel's first arguments are the case's allocations.
local function small_run(case)
  local buffer, params, more = "iota:" .. case.bytes / 4, "", {}
  for index = 3, case.allocations do
    params, more[#more + 1] = params .. ", .param .u64 p" .. index, buffer
  end
  local file = kernels.write("ld.global.u32 %r2, [%pa]; ret;", { params = params })
  local folder, bases = kernels.probe("dmat", file, { a = buffer, b = buffer, more = more }).folder, {}
  for type, head in frames(shell.glob(folder .. "/raw/*.launches")[1]) do
    local allocation = type == C.FRAME_ALLOCATION and ffi.cast("const struct frame_allocation *", head)
    bases[#bases + 1] = allocation and tonumber(allocation.base) or nil
  end
  assert(#bases == case.allocations)
  return folder, bases
end

--- Coalesced warps sweep the allocations as time passes. Scattered lanes touch any byte at any time.
local function fill(records, first, case, bases, origin)
  local scattered, count = case.name == "scattered", #bases
  for i = 0, FRAME_RECORDS - 1 do
    local record, along = records[i], (first + i) / case.records
    local offset = math.floor((scattered and math.random() or along) * case.bytes / 4) * 4
    record.thread_and_site, record.address = origin, bases[(scattered and math.random(count) or i) % count + 1] + offset
    record.time, record.lanes = (scattered and math.random() or along) * 1e6, scattered and 1 or 32
  end
end

local xxhash = ffi.load "xxhash" ---@type any

--- As journal_checksum does, so that checking it is part of what is timed.
local function checksum(part, records, size)
  local parts = ffi.new("uint64_t[3]", part.launch, part.map, xxhash.XXH3_64bits(records, size))
  return bit.bor(xxhash.XXH3_64bits(parts, 24), 1) % 2 ^ 32
end

local function enlarge(path, case, bases)
  local each, records = frames(path), ffi.new("struct dmat_record[?]", FRAME_RECORDS)
  local file = assert(io.open(path, "wb"))
  for type, head, whole in each do
    if type == C.FRAME_RECORDS then
      local header, part = ffi.new "struct frame_header", ffi.new "struct frame_records" ---@type any, any
      ffi.copy(part, head, ffi.sizeof(part))
      local origin = ffi.cast("const struct dmat_record *", head + ffi.sizeof(part)).thread_and_site
      header.type, header.head_size, part.count = type, ffi.sizeof(part), FRAME_RECORDS
      header.size = header.head_size + FRAME_RECORDS * RECORD_BYTES
      for first = 0, case.records - 1, FRAME_RECORDS do
        fill(records, first, case, bases, origin)
        part.checksum = checksum(part, records, FRAME_RECORDS * RECORD_BYTES)
        assert(file:write(ffi.string(header, ffi.sizeof(header)), ffi.string(part, ffi.sizeof(part))))
        assert(C.fwrite(records, RECORD_BYTES, FRAME_RECORDS, file) == FRAME_RECORDS, "the disk is full")
      end
    else
      assert(file:write(whole))
    end
  end
  -- Writing back would otherwise compete with what is measured.
  assert(file:flush() and C.fdatasync(C.fileno(file)) == 0 and file:close())
end

local function time_reading(path)
  local size = FRAME_RECORDS * RECORD_BYTES
  local buffer, file, start = ffi.new("char[?]", size), assert(io.open(path, "rb")), now()
  repeat
  until C.fread(buffer, 1, size, file) == 0
  file:close()
  return now() - start
end

local function measure(case, stopwatch)
  local folder, bases = small_run(case)
  local journal, usage = shell.glob(folder .. "/raw/*.results")[1], folder .. "/usage"
  enlarge(journal, case, bases)
  neutrino.forge_checksums(folder)
  local row =
    { case.name, case.allocations, case.records, read = math.huge, drawn = math.huge, all = math.huge, peak = 0 }
  for _ = 1, REPEATS do
    row.read = math.min(row.read, time_reading(journal) * 1e9)
    local start = now()
    shell.check(
      { "time", "-f", "%M", "-o", usage, neutrino.path, "analyze", "-q", "dmat", stopwatch, folder },
      { timeout = 600 }
    )
    row.all, row.peak = math.min(row.all, (now() - start) * 1e9), math.max(row.peak, shell.read(usage) * 1024)
    local summary = require("dkjson").decode(shell.read(folder .. "/summary.json"))
    assert(summary.kernels[1].metrics["dmat.accesses"] == case.records * (case.name == "scattered" and 1 or 32))
    row.drawn = math.min(row.drawn, (summary.metrics["bench.drawn"] - start) * 1e9)
    row.cpu = math.min(row.cpu or math.huge, summary.metrics["bench.cpu"] * 1e9)
  end
  os.remove(journal)
  row.rate = case.records / row.drawn * 1e3
  row.target = row.rate >= TARGET_RATE and row.peak < TARGET_PEAK and "met" or "MISSED"
  return row
end

local rows, stopwatch = {}, neutrino.script(STOPWATCH, "stopwatch.lua")
for index, case in ipairs(CASES) do
  rows[#rows + 1] = (not arg[1] or arg[1]:find(index)) and measure(case, stopwatch) or nil
end
terminal.open(io.stdout):table({
  "Pattern",
  "Allocations",
  "Records",
  { title = "Just reading", key = "read", unit = "ns" },
  { title = "To picture", key = "drawn", unit = "ns" },
  { title = "Its CPU time", key = "cpu", unit = "ns" },
  { title = "Rate", key = "rate", unit = "M/s" },
  { title = "Whole command", key = "all", unit = "ns" },
  { title = "Peak", key = "peak", unit = "bytes" },
  { title = "Target", key = "target" },
}, rows)
