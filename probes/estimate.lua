--- How long each kernel would take without probes, estimated from what other probes count.
---
---   $ neutrino run estimate -- ./transpose
---
--- It turns the counts into the time that each part of the GPU needs for them, and the time that warps spend waiting.
--- The longest of those sets the pace. docs/internals/model.md gives the estimate's error.
local nt = require "neutrino"

nt.use "mix"
nt.use "banks"
nt.use "caches"
nt.use "coalescing"

--- Those probes have noted their parts of the work. This adds how the launches with results filled the GPU.
local function note_launches(run, kernel)
  local work, gpu = { launches = 0, blocks = 0, turns = 0, warps = 0, rounds = 0 }, nt.gpu(run.device)
  for launch in run:launches_with_results(kernel) do
    local turns, warps = math.ceil(launch.blocks / gpu.sms), math.ceil(launch.threads_per_block / 32)
    if not launch.light then
      work.launches, work.blocks, work.turns = work.launches + 1, work.blocks + launch.blocks, work.turns + turns
      work.warps = work.warps + warps * launch.blocks
      work.rounds = work.rounds + math.ceil(turns / math.max(launch.blocks_per_sm, 1))
    end
  end
  work.sms, work.resident, work.share = work.blocks / work.turns, work.warps / work.rounds, 1
  kernel:note_work(work)
end

nt.on("report:kernel", function(run, kernel)
  local metrics = kernel.metrics
  if run.sample_blocks > 1 or kernel.has_children or not metrics["l2.read_bytes"] or not kernel.work.slots then
    return
  end
  note_launches(run, kernel)
  kernel:note_work { l2_read = metrics["l2.read_bytes"], l2_written = metrics["l2.write_bytes"] }
  kernel:note_work { dram_read = metrics["dram.read_bytes"], dram_written = metrics["dram.write_bytes"] }
  local spilled = 2 * kernel.spill_bytes / 4 * kernel.work.warps
  kernel:note_work { slots = kernel.work.slots + spilled, memory = kernel.work.memory + spilled }
  local ns = nt.estimate(nt.gpu(run.device), kernel.work) / kernel.work.launches
  kernel:metric("duration.estimated_ns", ns, { unit = "ns", basis = "modelled", additive = false })
end)
