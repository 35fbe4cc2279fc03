--- Turns each case of a program built on cases.h into a test.
local assert = require "luassert"
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

--- `expected` holds, by case, what differs from a silent success: `status`, `stdout`, or a pattern for `stderr`.
--- The end of a case's name can ask for sm_90 or two devices.
return function(it, program, expected, env)
  for name in shell.check({ program }, { env = cuda.cpu_env() }):gmatch "[^\n]+" do
    it(name:gsub("_", " ") .. "", function()
      local settings, want = cuda.cpu_env(env), expected[name] or {}
      settings.NEUTRINO_CPU_ARCH = name:match "sm_90$" or false
      settings.NEUTRINO_CPU_DEVICES = name:match "two_devices$" and 2 or false
      local status, stdout, stderr = shell.run(
        { program, name },
        { env = settings, timeout = 60, segfaults = want.status == 128 + 11 }
      )
      assert.matches(want.stderr or "^$", stderr)
      assert.equal(want.status or 0, status, stderr)
      assert.equal(want.stdout or "", stdout)
    end)
  end
end
