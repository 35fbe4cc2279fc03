local cases = require "spec.programs.hook.cases"
local cuda = require "spec.support.cuda"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

describe("a program that is built with AddressSanitizer", function()
  if shell.sanitized then return pending "needs an ordinary build of Neutrino" end
  local probe = shell.write(shell.scratch() .. "/empty.c", "int main(void) { return 0; }\n")
  if shell.run { "cc", "-fsanitize=address", probe, "-o", probe .. ".out" } ~= 0 then return pending "needs libasan" end

  -- NVIDIA's driver needs the addresses of the shadow gap, and has leaks of its own.
  local OPTIONS = neutrino.device == "gpu" and "protect_shadow_gap=0:detect_leaks=0" or "detect_leaks=1"

  local function run(script, command, env)
    env = cases.env(env)
    -- gcc 12's leak check crashes on thread-local blocks at some addresses.
    env.ASAN_OPTIONS = OPTIONS .. ":intercept_tls_get_addr=0"
    -- gcc 12's runtime fails to start now and then where addresses are randomised with more than 28 bits.
    local fixed = shell.run { "setarch", "-R", "true" } == 0 and { "setarch", "-R" } or {}
    return neutrino.run({ script }, table.move(command, 1, #command, #fixed + 1, fixed), { env = env })
  end

  for _, flags in ipairs { { "-fsanitize=address" }, { "-fsanitize=address", "-static-libasan" } } do
    local function run_case(name, env)
      local outcome = run(cases.listing(), { cuda.compile(cases.folder .. "processes.c", flags), name }, env)
      assert.equal(0, outcome.status, outcome.stderr)
      assert.not_matches("Sanitizer", outcome.stderr)
      return outcome
    end

    it("is probed, and is shown no leak of ours, with " .. table.concat(flags, " "), function()
      assert.same(cases.counting(5), cases.launches(run_case "context_ends"))
      assert.same(cases.counting(20), cases.launches(run_case "exits_without_waiting"))
    end)

    it("may have a Lua of its own, with " .. table.concat(flags, " "), function()
      local outcome = run_case("has_its_own_lua_and_sqlite", { LUA = "liblua5.1.so.0" })
      if outcome.stdout == "missing\n" then return pending "needs libsqlite3.so.0 and liblua5.1.so.0" end
      assert.same({ "1 3 6 ", cases.counting(3) }, { outcome.stdout, cases.launches(outcome) })
    end)
  end

  it("is probed when nvcc built it, and is still told of its own overrun", function()
    local program = cuda.compile("spec/programs/overrun.cu", { "-Xcompiler", "-fsanitize=address" })
    local outcome = run("gmem_bytes", { program })
    assert.same({ 0, "31\n" }, { outcome.status, outcome.stdout }, outcome.stderr)
    assert.equal(128, outcome.kernels.fill.metrics["gmem.write_bytes"])
    outcome = run("gmem_bytes", { program, "one too far" })
    assert.equal(1, outcome.status)
    assert.matches("AddressSanitizer: heap%-buffer%-overflow.* in main", outcome.stderr)
    assert.equal(1, outcome.kernels.fill.launches)
  end)
end)
