-- CPU time from an image's bytes to spliced text, and what dmat writes for each access.
local cuda = require "spec.support.cuda"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local scratch = shell.scratch "splice"

--- Sorted milliseconds, and peak memory in MiB.
local function measure(probe, mode, files)
  local setup = neutrino.check({ probe }, { "true" }).folder .. "/raw/setup.json"
  local output, times = shell.check { shell.build .. "/spec/time_splice", setup, mode, unpack(files) }, {}
  for ms in output:gmatch "(%d+%.%d+)" do
    times[#times + 1] = tonumber(ms)
  end
  table.sort(times)
  return times, output:match "peak (%d+)" / 1024
end

print "Each kernel of the corpus, with the probe's compilation (baseline: median 81 ms)"
for _, probe in ipairs { "dmat", "gmem_bytes", "block_sched", "tensorop" } do
  local times = measure(probe, "each", shell.glob "spec/corpus/*.ptx")
  print(
    ("  %-12s %d kernels: median %.2f ms, slowest %.2f ms"):format(
      probe,
      #times,
      times[math.ceil(#times / 2)],
      times[#times]
    )
  )
end

local function throughput(title, file, mode, probe)
  local megabytes = #shell.read(file) / 1e6
  local times, peak = measure(probe, mode, { file, file, file })
  print(
    ("  %-34s %6.1f MB %8.1f ms %6.0f MB/s %6.0f MiB"):format(
      title,
      megabytes,
      times[1],
      megabytes / times[1] * 1e3,
      peak
    )
  )
end

print "Ten times the size, with dmat; best of three"
local head, kernel = shell.read("spec/corpus/nvcc_sgemm_sm80.ptx"):match "^(.-)(%.visible %.entry.-\n}\n)"
for _, copies in ipairs { 200, 2000 } do
  local parts = { head }
  for copy = 1, copies do
    parts[copy + 1] = kernel:gsub("%.entry sgemm", ".entry sgemm" .. copy)
  end
  shell.write(scratch .. "/many.ptx", table.concat(parts))
  throughput(copies .. " kernels, all spliced", scratch .. "/many.ptx", "all", "dmat")
end
for _, loads in ipairs { 5000, 50000 } do
  local body = ("ld.global.f32 %f0, [%pa];\nmul.f32 %f1, %f0, %f0;\nadd.f32 %f2, %f2, %f1;\n"):rep(loads)
  throughput(("one kernel of %d loads"):format(loads), kernels.write(body), "all", "dmat")
end

local library = shell.glob(cuda.lib .. "/libcusparse.so.*")[1]
if library then
  print "The largest module of cuSPARSE, as text; best of three"
  assert(neutrino.command({ "splice", library, "-o", scratch .. "/modules" }, { timeout = 600 }) == 0)
  local largest = scratch .. "/modules/" .. shell.check({ "ls", "-S", scratch .. "/modules" }):match "[^\n]+"
  throughput("one kernel, as at a launch", largest, "first", "dmat")
  throughput("every kernel, with gmem_bytes", largest, "all", "gmem_bytes")
  throughput("every kernel, with dmat", largest, "all", "dmat")
else
  print "cuSPARSE is not installed, so no vendor module is timed"
end
shell.check { "rm", "-r", scratch }

local THREADS = 1024 * 256
local words = "iota:" .. THREADS
local copy = kernels.write "ld.global.u32 %r2, [%pa]; st.global.u32 [%pb], %r2; ret;"
local outcome = kernels.probe("dmat", copy, { grid = 1024, block = 256, a = words, b = words })
local saved = #shell.read(shell.glob(outcome.folder .. "/raw/*.results")[1])
print(
  ("dmat on a coalesced copy writes %.2f bytes an access (baseline: 16)"):format(
    saved / outcome.kernel.metrics["dmat.accesses"]
  )
)
