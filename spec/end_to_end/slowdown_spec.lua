-- Prints what each bundled probe costs, so that a run of gpu-check records it. No time is held to a target here.
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"

local SIDE = neutrino.device == "cpu" and 64 or 2048
local WORDS = "iota:" .. SIDE * SIDE

local KERNELS = {
  { "nvcc_saxpy_sm80.ptx", "saxpy", SIDE * SIDE / 256, 256, "u32:" .. SIDE * SIDE, "f32:2", WORDS, WORDS },
  {
    "nvcc_transpose_sm80.ptx",
    "transpose_padded",
    SIDE / 32 .. "x" .. SIDE / 32,
    "32x8",
    WORDS,
    WORDS,
    "u32:" .. SIDE,
    "u32:" .. SIDE,
  },
}

-- Unprobed and probed launches take turns, and the fastest of each stands for it.
local ALTERNATING = [[
  nt.on("launch", function(launch) launch.probed = launch.nth % 2 == 0 end)
  nt.on("report", function(run)
    local fastest = { [true] = math.huge, [false] = math.huge }
    for launch in run:launches() do
      fastest[launch.probed] = math.min(fastest[launch.probed], launch.end_ns - launch.start_ns)
    end
    emit { fastest[false], fastest[true] }
  end)]]

describe("the slowdown", function()
  for _, kernel in ipairs(KERNELS) do
    it("of " .. kernel[2] .. " can be measured under each bundled probe", function()
      local command = { cuda.compile "spec/programs/launch.c", "spec/corpus/" .. kernel[1], unpack(kernel, 2) }
      command[#command + 1] = "times=10"
      for _, probe in ipairs { "block_sched", "tensorop", "gmem_bytes", "dmat" } do
        local outcome = neutrino.check({ probe, neutrino.script(ALTERNATING), "--strict" }, command)
        local plain, probed = unpack(outcome.emitted[1])
        assert.same({ 10, 5 }, { outcome.summary.kernels[1].launches, outcome.summary.kernels[1].probed })
        assert.is_true(plain > 0 and probed > 0)
        if neutrino.device ~= "cpu" then
          print(("  %s under %s: %.2f times %d ns, measured"):format(kernel[2], probe, probed / plain, plain))
        end
      end
    end)
  end
end)
