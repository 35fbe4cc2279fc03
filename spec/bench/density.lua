-- Takes DMAT records from memory to a finished PNG and SVG, beside the time just to read the same bytes.
-- Each case runs in a process of its own, so that its peak memory is its own.
local ffi = require "ffi"
local plot = require "neutrino.plot"
local shell = require "spec.support.shell"
local terminal = require "neutrino.terminal"

local BATCH, BASE, SIZE, REPEATS = 2 ^ 20, 0x7f0000000000, 2 ^ 28, 3

local CASES = {
  { name = "coalesced", bands = 3, batches = 20 },
  { name = "scattered", bands = 3, batches = 20 },
  { name = "scattered", bands = 50, batches = 20 },
  { name = "scattered", bands = 3, batches = 200 },
}

local function make_records(case)
  local records = ffi.new("struct { uint64_t time, address; uint32_t lanes, bytes; }[?]", BATCH)
  local scattered = case.name == "scattered"
  for i = 0, BATCH - 1 do
    local band = scattered and math.random(0, case.bands - 1) or i % case.bands
    records[i].time = scattered and math.random(1e6) or i
    records[i].address = BASE + band * 2 * SIZE + (scattered and math.random(0, SIZE - 1) or i * 256)
    records[i].lanes = scattered and 1 or 32
  end
  return records
end

local function count_batch(density, records)
  for i = 0, BATCH - 1 do
    density:add(records[i].time, records[i].address, records[i].lanes)
  end
end

local function read_batch(records)
  local sum = 0
  for i = 0, BATCH - 1 do
    sum = sum + tonumber(records[i].time + records[i].address + records[i].lanes)
  end
  return sum
end

--- The least processor time of a few runs, in ns.
local function best_time(work)
  local best = math.huge
  for _ = 1, REPEATS do
    collectgarbage()
    local start = os.clock()
    work()
    best = math.min(best, os.clock() - start)
  end
  return best * 1e9
end

local function measure(case)
  local records, path, density = make_records(case), shell.scratch "bench" .. "/density", nil
  local reading = best_time(function()
    for _ = 1, case.batches do
      assert(read_batch(records) > 0)
    end
  end)
  local binning = best_time(function()
    density = plot.density { y_step = 4096 }
    density:bands(function(y) return y - (y - BASE) % (2 * SIZE), SIZE, "arg" end)
    for _ = 1, case.batches do
      count_batch(density, records)
    end
  end)
  local drawing = best_time(function() plot.build(case.name, density, { units = { y = "bytes" } }):save(path) end)
  print(reading, binning, drawing, io.open("/proc/self/status"):read("*a"):match "VmHWM:%s*(%d+)" * 1024)
end

if arg[1] then return measure(CASES[tonumber(arg[1])]) end

local rows = {}
for i, case in ipairs(CASES) do
  local figures, count = {}, case.batches * BATCH
  for figure in shell.check({ "luajit", arg[0], i }, { timeout = 600 }):gmatch "%S+" do
    figures[#figures + 1] = tonumber(figure)
  end
  local reading, binning, drawing, peak = unpack(figures)
  local rate, overall = count / binning * 1e3, count / (binning + drawing) * 1e3
  rows[i] = { case.name, case.bands, count, reading, binning, drawing, rate, overall, peak }
end
terminal.open(io.stdout):table({
  "Pattern",
  "Bands",
  "Records",
  { title = "Read", unit = "ns" },
  { title = "Bin", unit = "ns" },
  { title = "Draw", unit = "ns" },
  { title = "Binned", unit = "M/s" },
  { title = "Drawn", unit = "M/s" },
  { title = "Peak", unit = "bytes" },
}, rows)
