--- What limits each kernel and how near that limit it runs, with findings in the order of the time they would save.
---
---   $ neutrino run limits -- ./transpose
---   transpose_naive: limited by L1 and shared memory, at 49% of its peak. Next is L2 bandwidth, at 37% (modelled).
---
--- A finding's gain is what `estimate` gives without the work that its cure removes. `metrics` has all this and more.
local nt = require "neutrino"

nt.use "estimate"
nt.use "divergence"

local BY_PART = "limited by %s, at %.0f%% of its peak. Next is %s, at %.0f%% (modelled)."
local BY_CAUSE = "limited by %s. The busiest part is %s, at %.0f%% of its peak (modelled)."
local NAMES = {
  issue = "the issue of instructions",
  fp16 = "FP16 arithmetic",
  fp32 = "FP32 arithmetic",
  fp64 = "FP64 arithmetic",
  integer = "integer arithmetic",
  special = "special functions",
  convert = "conversions",
  tensor = "tensor cores",
  l1 = "L1 and shared memory",
  l2 = "L2 bandwidth",
  dram = "DRAM bandwidth",
}

local function verdict_of(gpu, work, ns)
  local estimated, busy, waiting = nt.estimate(gpu, work)
  local ranked = {}
  for part, name in pairs(NAMES) do
    local used = (part == "l2" or part == "dram") and 1 or work.sms / gpu.sms
    table.insert(ranked, { name = name, ns = busy[part], percent = 100 * used * math.min(busy[part] / ns, 1) })
  end
  table.sort(ranked, function(a, b) return a.ns > b.ns or a.ns == b.ns and a.name < b.name end)
  local first, second, cause = ranked[1], ranked[2], nil
  if busy.launch > ns / 2 then
    cause = "the cost of a launch"
  elseif ns > 2 * estimated then
    cause = "what its totals do not show, such as a few slow warps (try the probe progress)"
  elseif work.sms < gpu.sms / 2 then
    cause = ("its grid, which uses %.0f of %d SMs"):format(work.sms, gpu.sms)
  elseif waiting > first.ns then
    cause = ("latency, with %.3g warps on an SM to hide it"):format(work.resident / work.sms)
  end
  if cause then return BY_CAUSE:format(cause, first.name, first.percent) end
  return BY_PART:format(first.name, first.percent, second.name, second.percent)
end

--- `clean_ns` gives the time of so many launches like those with results, if any ran without the costly probes.
--- `advise` may add findings about a kernel.
local function report(run, clean_ns, advise)
  local gpu, works, scales, all_ns = run.device.arch and nt.gpu(run.device), {}, {}, 0
  for kernel in run:kernels() do
    local work, whole_ns = kernel.work, kernel.time_ns + kernel.probed_time_ns
    if kernel.metrics["duration.estimated_ns"] then
      local estimated, busy = nt.estimate(gpu, work)
      local ns = clean_ns and clean_ns(kernel, work.launches) or estimated
      -- Launches that beat DRAM found their data in L2, where the launch before had left it.
      if ns < 0.9 * (busy.dram + busy.launch) and work.dram_read / work.launches < gpu.l2_kib * 1024 then
        work = select(4, nt.estimate(gpu, work, { dram_read = math.huge, dram_written = math.huge }))
      end
      local options = { unit = "ratio", basis = "modelled", covers = kernel.covers["l2.read_bytes"] }
      kernel:metric("dram.utilisation", math.min((work.dram_read + work.dram_written) / ns / gpu.peak_gb_s, 1), options)
      whole_ns = ns / work.launches * kernel.launches
      run:verdict(kernel, verdict_of(gpu, work, ns), whole_ns)
      if advise then advise(kernel, work, gpu) end
      works[kernel], scales[kernel] = work, whole_ns / math.max(nt.estimate(gpu, work), ns / 2)
    end
    all_ns = all_ns + whole_ns
  end
  run:rank_findings(all_ns, function(kernel, removes)
    local work = works[kernel]
    return work and (nt.estimate(gpu, work) - nt.estimate(gpu, work, removes)) * scales[kernel]
  end)
end

nt.on("report", function(run) report(run) end)

return report
