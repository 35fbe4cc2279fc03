-- The registers that each probe of docs/probes.md adds to the corpus's kernels, by ptxas.
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local files, originals = shell.glob "spec/corpus/*.ptx", {}
for _, file in ipairs(files) do
  originals[file] = cuda.assemble(shell.read(file)).kernels
end

print "probe       kernels  registers  kernels that spill more  modules whose wgmma ptxas remarks on"
for probe in ("coalescing banks divergence flops mix lines footprint metrics"):gmatch "%S+" do
  local count, registers, spilling, remarks = 0, 0, 0, 0
  for _, file in ipairs(files) do
    local assembly = cuda.assemble((shell.check { shell.neutrino, "splice", probe, file }))
    assert(assembly.ok, assembly.log)
    remarks = remarks + (assembly.log:find "wgmma" and 1 or 0)
    for name, before in pairs(originals[file]) do
      local after = assembly.kernels[name]
      count, registers = count + 1, registers + after.registers - before.registers
      spilling = spilling + (after.spill_bytes > before.spill_bytes and 1 or 0)
    end
  end
  print(("%-11s %7d %10.1f %24d %8d"):format(probe, count, registers / count, spilling, remarks))
end
