--- Runs the cases of load.c, and checks that every count is exact.
local cuda = require "spec.support.cuda"
local json = require "neutrino.sys.json"
local neutrino = require "spec.support.neutrino"
local shell = require "spec.support.shell"

local load = { program = cuda.compile "spec/slow/faults/load.c" }

--- Those whose steps each wait for their launch, and give back all that they took.
load.CYCLES = { "modules", "graphs", "allocations", "short_threads", "contexts" }

local LAUNCHES_FOR_EACH = { threads = 16, hundred_threads = 100, processes = 8 * 16 }

--- The least that the C library's allocator hands out is twice this.
local HALF_A_BLOCK = 16

--- Else blocks that a thread has freed count as used.
local NO_SPARE_BLOCKS = "GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"

local function growth_in(stdout)
  local growth = {}
  for figure, before, after in stdout:gmatch "(%a+) (%d+) (%d+)" do
    growth[figure] = after - before
  end
  return growth
end

---@class load.Outcome
---@field folder string
---@field growth table<"descriptors"|"heap"|"resident", integer> Over the last three quarters.
---@field stderr string

--- Raises unless each launch was probed and timed, and stored its 4 bytes.
---@param case string
---@param size integer
---@param options? { words?: (string|number)[], wrapper?: string[], script?: string }
---@return load.Outcome
function load.run(case, size, options)
  options = options or {}
  local folder = shell.scratch "load"
  local words =
    { "run", options.script or "gmem_bytes", "--device", "cpu", "--strict", "--max-wait", 600, "-o", folder }
  for _, more in ipairs { options.words or {}, { "--" }, options.wrapper or {}, { load.program, case } } do
    table.move(more, 1, #more, #words + 1, words)
  end
  local env = { SIZE = size, NEUTRINO_CACHE = folder .. "/cache" }
  local status, stdout, stderr = neutrino.command(words, { env = env, timeout = 800 })
  assert(status == 0, stderr)

  local kernels = json.decode(shell.read(folder .. "/summary.json"), "the summary").kernels
  local are_distinct = case:find "^kernels"
  local launches = are_distinct and 1 or size * (LAUNCHES_FOR_EACH[case] or 1)
  assert(#kernels == (are_distinct and size or 1), #kernels .. " kernels are listed")
  for n, kernel in ipairs(kernels) do
    local counted = { kernel.label, kernel.launches, kernel.probed, kernel.untimed, kernel.metrics["gmem.write_bytes"] }
    local expected = table.concat({ "k" .. n, launches, launches, 0, 4 * launches }, " ")
    assert(table.concat(counted, " ") == expected, table.concat(counted, " ") .. " is not " .. expected)
  end

  return { folder = folder, growth = growth_in(stdout), stderr = stderr }
end

--- What the process keeps for each step of a case, beyond what it keeps without Neutrino. It is measured after a
--- wait, so nothing is in flight, however busy the machine.
---@param case string
---@param size integer
---@return integer descriptors In all.
---@return number bytes
function load.kept_for_each(case, size)
  local probed = load.run(case, size, { wrapper = { "env", NO_SPARE_BLOCKS } }).growth
  local options = { env = cuda.cpu_env { SIZE = size }, timeout = 800 }
  local alone = growth_in(shell.check({ "env", NO_SPARE_BLOCKS, load.program, case }, options))
  return probed.descriptors - alone.descriptors, (probed.heap - alone.heap) / (size * 3 / 4)
end

--- Another thread may be about to free something as the heap is measured. A leak shows every time, and that does not.
---@param case string
---@param size integer
function load.assert_nothing_kept(case, size)
  local descriptors, bytes
  for _ = 1, 5 do
    descriptors, bytes = load.kept_for_each(case, size)
    if descriptors == 0 and bytes < HALF_A_BLOCK then return end
  end
  error(("%d descriptors were kept, and %.1f bytes for each"):format(descriptors, bytes))
end

return load
