-- Analyses and exports hand-made runs of many operations, to show that time is linear and memory flat.
local journal = require "spec.support.journal"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"
local terminal = require "neutrino.text.terminal"

local MOST_BYTES, MOST_SLOWDOWN = 256e6, 1.2

local CASES = {
  { operations = 1e5, kernels = 10, copies = true },
  { operations = 1e6, kernels = 10, copies = true },
  { operations = 1e5, kernels = 10 },
  { operations = 1e6, kernels = 10 },
  { operations = 1e5, kernels = 1e3 },
  { operations = 1e6, kernels = 1e4 },
}

--- Four streams, of which the last lags, so that operations are out of order in time.
local function make_run(case)
  return journal.run(function(process)
    local arguments = ("\0"):rep(24)
    for i = 0, case.operations - 1 do
      local where = { stream = i % 4 + 1, arguments = arguments }
      local from, step = 1000 * i + (where.stream == 4 and 7000 or 0), case.copies and i % 3 or 1
      if step == 1 then
        process:kernel("kernel" .. i % case.kernels, from, from + 1500, where)
      else
        process:copy(step == 0 and "h2d" or "d2h", from, from + 900, where)
      end
    end
  end)
end

--- The processor time in ns, and the peak memory in bytes.
local function measure(...)
  local report = shell.scratch "time" .. "/usage"
  shell.check({ "/usr/bin/time", "-o", report, "-f", "%U %S %M", neutrino.path, ... }, { timeout = 900 })
  local user, system, kibibytes = shell.read(report):match "(%S+) (%S+) (%S+)"
  return (user + system) * 1e9, kibibytes * 1024
end

local by_kernel = neutrino.script [[
  nt.on("report", function(run)
    for kernel in run:kernels() do
      local threads = 0
      for launch in run:launches(kernel) do threads = threads + launch.grid.x * launch.block.x end
      kernel:metric("threads", threads)
    end
  end)]]

local rows, smaller, missed = {}, {}, {}
for _, case in ipairs(CASES) do
  local folder = make_run(case)
  local steps = { { "analyze, by kernel", "analyze", by_kernel, folder } }
  if case.copies then
    steps = { { "analyze engines", "analyze", "engines", folder } }
    for format in ("nsys perfetto csv"):gmatch "%S+" do
      table.insert(steps, { "export " .. format, "export", folder, "--format", format, "-o", folder .. "/" .. format })
    end
  end
  for _, step in ipairs(steps) do
    local ns, bytes = measure(unpack(step, 2))
    local each = ns / case.operations
    table.insert(rows, { step[1], case.operations, case.kernels, ns, each, bytes })
    if bytes > MOST_BYTES or case.operations == 1e6 and each > MOST_SLOWDOWN * smaller[step[1]] then
      table.insert(missed, step[1])
    end
    smaller[step[1]] = each
  end
  shell.check { "rm", "-r", folder }
end

terminal.open(io.stdout):table({
  "Command",
  "Operations",
  "Kernels",
  { title = "Processor time", unit = "ns" },
  { title = "Each", unit = "ns" },
  { title = "Peak memory", unit = "bytes" },
}, rows)
if #missed > 0 then error("over 256 MB, or slower than linear: " .. table.concat(missed, ", "), 0) end
