--- Kernels that hold one case on each source line, for the specs of probes that report per line.
local cuda = require "spec.support.cuda"
local kernels = require "spec.support.kernels"
local neutrino = require "spec.support.neutrino"

local by_line = {}

--- Like `kernels.write`, with case N on line N of cases.cu, and 8 KiB of shared memory at %r15.
---@param cases string[]
---@param options? { before?: string, target?: string }
---@return string path
function by_line.write(cases, options)
  local body = { "mov.u32 %r15, tile;" }
  for line, case in ipairs(cases) do
    body[#body + 1] = (".loc 1 %d 0\n%s"):format(line, case)
  end
  body[#body + 1] = ".loc 1 9999 0\nret;"
  local before = '.file 1 "cases.cu"\n.shared .align 128 .b8 tile[8192];\n' .. (options and options.before or "")
  return kernels.write(table.concat(body, "\n"), { before = before, target = options and options.target })
end

--- Like `kernels.probe`, for a kernel with many sites: ptxas judges it without optimising, which is much quicker.
---@param scripts string|string[]
---@param file string
---@param arch? string
---@return neutrino.Outcome|{ kernel: table }
function by_line.probe(scripts, file, arch)
  local outcome = kernels.probe(scripts, file, { arch = arch, may_fail = true })
  assert(outcome.status == 0 and outcome.assembled > 0, outcome.stderr)
  return outcome
end

--- For each of the first `count` lines, the values of the metrics, which are 0 where it has none.
---@param kernel table Of a summary.
---@param count integer
---@param ... string
---@return number[][]
function by_line.values(kernel, count, ...)
  local metrics, rows = {}, {}
  for _, line in ipairs(kernel.lines) do
    metrics[line.line] = line.metrics
  end
  for line = 1, count do
    rows[line] = {}
    for index, name in ipairs { ... } do
      rows[line][index] = metrics[line] and metrics[line][name] or 0
    end
  end
  return rows
end

--- The messages of a run's findings, a line each.
---@param outcome neutrino.Outcome
---@return string
function by_line.findings(outcome)
  local lines = {}
  for index, finding in ipairs(outcome.summary.findings) do
    lines[index] = ("%s: %s"):format(finding.line or "-", finding.message)
  end
  return table.concat(lines, "\n")
end

--- Transposes a square of floats with the corpus's 32 x 32 tiles and 32 x 8 blocks.
---@param name "transpose_conflicted"|"transpose_padded"
---@param size integer
---@return neutrino.Outcome
function by_line.transpose(name, size)
  local buffer, side, tiles = "iota:" .. size * size, "u32:" .. size, ("%dx%d"):format(size / 32, size / 32)
  local program, file = cuda.compile "spec/programs/launch.c", "spec/corpus/nvcc_transpose_sm80.ptx"
  return neutrino.check(
    { "coalescing", "banks" },
    { program, file, name, tiles, "32x8", buffer, buffer, side, side },
    { timeout = 1800 }
  )
end

return by_line
