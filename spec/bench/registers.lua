-- What each bundled probe adds to the corpus's kernels, by ptxas, beside the original Neutrino.
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local PROBES = { "block_sched", "tensorop", "gmem_bytes", "dmat" }
local TARGETS = { block_sched = 2.3, tensorop = 0.3, gmem_bytes = 2.3, dmat = 7 }

local baseline = {}
for line in shell.read("spec/corpus/baseline-registers.tsv"):gmatch "\n([^\n]+)" do
  local file, entry, probe, before, after = line:match "^(%S+)\t(%S+)\t(%S+)\t(%d+)\t(%d+)"
  baseline[probe] = baseline[probe] or {}
  baseline[probe][file .. " " .. entry] = after - before
end

--- Machine instructions are 16 bytes each, and padded with up to 256 bytes.
local function instructions(cubin)
  local counts = {}
  for name, size in shell.check({ "readelf", "-SW", cubin }):gmatch " %.text%.(%S+)%s+PROGBITS%s+%x+%s+%x+%s+(%x+)" do
    counts[name] = tonumber(size, 16) / 16
  end
  return counts
end

local function measure(ptx)
  local assembly = cuda.assemble(ptx)
  assert(assembly.ok, assembly.log)
  for name, count in pairs(instructions(assembly.cubin)) do
    if assembly.kernels[name] then assembly.kernels[name].instructions = count end
  end
  return assembly.kernels
end

--- Warps that fit an SM's 65,536 registers, which are given out in eights, in four partitions.
local function resident_warps(registers) return math.min(64, 4 * math.floor(512 / (math.ceil(registers / 8) * 8))) end

local files, originals = shell.glob "spec/corpus/*.ptx", {}
for _, file in ipairs(files) do
  originals[file] = measure(shell.read(file))
end

print "Means over the kernels that the baseline assembles"
print "probe        kernels  registers  baseline  target  instructions  spill bytes"
local losses = {}
for _, probe in ipairs(PROBES) do
  local count, registers, theirs, added, spills = 0, 0, 0, 0, 0
  losses[probe] = {}
  for _, file in ipairs(files) do
    local spliced = measure((shell.check { shell.build .. "/bin/neutrino", "splice", probe, file }))
    for name, before in pairs(originals[file]) do
      local after, their_registers = spliced[name], baseline[probe][file:match "[^/]*$" .. " " .. name]
      if their_registers then
        count, theirs, registers = count + 1, theirs + their_registers, registers + after.registers - before.registers
        added, spills =
          added + after.instructions - before.instructions, spills + after.spill_bytes - before.spill_bytes
      end
      if resident_warps(after.registers) < resident_warps(before.registers) then
        table.insert(losses[probe], ("%s %s %d>%d"):format(name, file:match "sm%d+", before.registers, after.registers))
      end
    end
  end
  print(
    ("%-11s %8d %10.2f %9.2f %7.1f %13.0f %12.1f"):format(
      probe,
      count,
      registers / count,
      theirs / count,
      TARGETS[probe],
      added / count,
      spills / count
    )
  )
end

print "\nKernels whose registers then allow fewer resident warps"
for _, probe in ipairs(PROBES) do
  table.sort(losses[probe])
  print(("%s (%d): %s"):format(probe, #losses[probe], table.concat(losses[probe], ", ")))
end
