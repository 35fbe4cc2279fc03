-- Prints what each bundled probe costs, so that gpu-check records it. A missed goal is printed, and fails nothing.
-- The CPU device's times are modelled, so there the same steps run on small inputs and no figure is printed.
local cuda = require "spec.support.cuda"
local dkjson = require "dkjson"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local ON_GPU = neutrino.device == "gpu"
local KERNELS = { "saxpy", "transpose_padded", "reduce_sum", "sgemm", "masked_softmax", "matmul", "causal_attention" }
local GOALS = { block_sched = 1.02, gmem_bytes = 1.02, tensorop = 1.02, dmat = 2 }
--- gpu-check sets this, in seconds since 1970.
local DEADLINE = tonumber(os.getenv "NEUTRINO_SPEC_DEADLINE" or "")

-- Unprobed and probed launches take turns, and the fastest of each stands for it.
local ALTERNATING = [[
  nt.on("launch", function(launch) launch.probed = launch.nth % 2 == 0 end)
  nt.on("report", function(run)
    for kernel in run:kernels() do
      local fastest = {}
      for launch in run:launches(kernel) do
        local kind = launch.nth % 2 == 0 and "probed" or "plain"
        fastest[kind] = math.min(fastest[kind] or math.huge, launch.end_ns - launch.start_ns)
      end
      emit {
        name = kernel.name, plain = fastest.plain, probed = fastest.probed, count = kernel.probed,
        gaps = { kernel.dropped, kernel.lost, kernel.unprobed_reason },
      }
    end
  end)]]

--- Those with a goal come first, in case time runs out.
local function probes()
  if not os.getenv "NEUTRINO_SPEC_DEVICE" then return { "gmem_bytes" } end
  local names = {}
  for _, name in ipairs(neutrino.bundled_probes()) do
    table.insert(names, GOALS[name] and 1 or #names + 1, name)
  end
  return names
end

local function measure(probe, seconds)
  local folder = shell.scratch "slowdown"
  local words = { "run", probe, neutrino.script(ALTERNATING), "--device", neutrino.device, "-o", folder, "--quiet" }
  for _, word in ipairs { "--log-size", ON_GPU and "1G" or "16M", "--" } do
    words[#words + 1] = word
  end
  table.move(
    { cuda.compile "spec/programs/slowdown.c", "spec/corpus", ON_GPU and 4096 or 128 },
    1,
    3,
    #words + 1,
    words
  )
  local status, _, stderr = neutrino.command(words, { timeout = seconds })
  shell.check { "rm", "-rf", folder }
  local times = {}
  for json in stderr:gmatch "@emit ([^\n]*)" do
    times[#times + 1] = dkjson.decode(json)[1]
  end
  return status, times, stderr
end

local function describe_times(probe, times)
  local parts, product = {}, 1
  for index, kernel in ipairs(times) do
    parts[index] = ("%s %.2f of %.0f us"):format(kernel.name, kernel.probed / kernel.plain, kernel.plain / 1000)
    product = product * kernel.probed / kernel.plain
  end
  local mean, goal = product ^ (1 / #times), GOALS[probe]
  local verdict = goal and (", which %s the goal of %g"):format(mean <= goal and "meets" or "MISSES", goal) or ""
  return ("  %s: geometric mean %.3f, measured%s\n    %s"):format(probe, mean, verdict, table.concat(parts, "; "))
end

describe("the slowdown", function()
  for _, probe in ipairs(probes()) do
    it("of " .. probe .. " can be measured", function()
      local left = DEADLINE and DEADLINE - os.time() or 120
      if left < 5 then return pending "time ran out" end
      local status, times, stderr = measure(probe, math.min(left, 90))
      assert.equal(0, status, status == 124 and "it took too long" or stderr)
      assert.equal(#KERNELS, #times)
      for index, kernel in ipairs(times) do
        assert.same({ KERNELS[index], times[1].count }, { kernel.name, kernel.count })
        -- A probe that drops records would seem cheap.
        assert.same({ 0, 0 }, kernel.gaps)
        assert.is_true(kernel.plain > 0 and kernel.probed > 0)
      end
      if times[1].count == 0 then return print(("  %s: it puts nothing into kernels"):format(probe)) end
      assert.equal(3, times[1].count)
      if ON_GPU then print(describe_times(probe, times)) end
    end)
  end
end)
