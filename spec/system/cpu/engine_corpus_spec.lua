local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local function run_corpus(env)
  local program = cuda.compile(shell.glob "spec/programs/corpus/*.c", {}, "corpus")
  local lines = {}
  for line in shell.check({ program, "spec/corpus" }, { env = cuda.cpu_env(env) }):gmatch "[^\n]+" do
    lines[#lines + 1] = line:gsub("%x+ varies$", "varies")
  end
  return lines
end

describe("the corpus on the CPU device", function()
  it("matches its host references in every kernel up to sm_90a", function()
    local passed = {}
    for _, arch in ipairs { "sm_80", "sm_90" } do
      for _, line in ipairs(run_corpus { NEUTRINO_CPU_ARCH = arch }) do
        passed[line:match "^(%S+ %S+) ok " or ""] = true
      end
    end
    for _, path in ipairs(shell.glob "spec/corpus/*_sm?0.ptx") do
      for kernel in shell.read(path):gmatch "\n[%w. ]*%.entry ([%w_]+)" do
        local name = path:match "[^/]+$" .. " " .. kernel
        assert.is_true(passed[name], name)
      end
    end
    assert.is_true(passed["triton_attention_sm80.cubin causal_attention"])
  end)

  for name, env in pairs {
    ["under the adversarial schedule"] = { NEUTRINO_CPU_SCHEDULE = "adversarial" },
    ["without vector instructions"] = { NEUTRINO_CPU_PORTABLE = 1 },
    ["on four threads"] = { NEUTRINO_CPU_THREADS = 4 },
  } do
    it("gives the same bits " .. name, function()
      env.NEUTRINO_CPU_ARCH = "sm_90"
      assert.same(run_corpus { NEUTRINO_CPU_ARCH = "sm_90", NEUTRINO_CPU_THREADS = 1 }, run_corpus(env))
    end)
  end
end)

describe("CUB on the CPU device", function()
  for _, schedule in ipairs { false, "adversarial" } do
    it("sorts, scans and reduces" .. (schedule and " under the adversarial schedule" or ""), function()
      local program = cuda.compile("spec/system/cpu/engine/cub.cu", { "-arch=compute_80", "-cudart", "shared" })
      local env = cuda.cpu_env { NEUTRINO_CPU_SCHEDULE = schedule }
      assert.equal("sort ok\nscan ok\nreduce ok\n", (shell.check({ program }, { env = env })))
    end)
  end
end)
