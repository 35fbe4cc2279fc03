--- Which global memory a kernel touches, and when: the densified memory access timeline.
--- Time runs across and memory up, with a band for each tensor or allocation, and shade is the number of accesses.
---
---   $ neutrino run dmat -- ./transpose
---   $ neutrino run dmat --set time=global -- ./transpose    # by the GPU-wide timer, which shows waves of blocks
---   $ neutrino run dmat --set page=128 -- ./transpose       # finer rows, for more records
---
--- Lanes of a warp that touch the same page share one record, at the first one's address. A bulk or tensor-map copy is
--- drawn where it starts. Thread time leaves out the probe's cycles, but not the load that it puts on memory.
--- Past a million records, a launch is drawn from a sample of its blocks; --log-size raises that. The count is exact.
local nt = require "neutrino"

local page = nt.param("page", 4096, "bytes in a row of the plot")
local time = nt.param("time", "thread", "thread: cycles since each thread began; global: ns by the GPU-wide timer")
local bins = nt.param("bins", 256, "the most rows, and columns, of the matrix in run.sqlite")
local plots = nt.param("plots", 40, "the most kernels to draw, of those that took longest")
assert(page >= 1 and page % 1 == 0, "page must be a whole number of bytes")
assert(time == "thread" or time == "global", "time must be thread or global")
assert(plots >= 0 and plots % 1 == 0, "plots must be a whole number")
assert(bins >= 2, "bins must be at least 2")
local global = time == "global"
local unit = global and "ns" or "cycles"

local start = nt.reg "s64"
local accesses = nt.log("accesses", { "time:s64", "address:addr", "lanes:u32" }, { sample = "blocks" })
local counts = nt.counter("counts", { "lanes:u64" })

nt.probe("kernel:entry", function()
  if not global then start = nt.clock() end
end)

nt.probe("global:load global:store global:atomic", { boxes = true }, function(op)
  local now = global and nt.time() or nt.clock() - start
  -- An asynchronous copy of no bytes touches nothing.
  local touches = op.bytes > 0
  if touches then counts:add { lanes = op.rows } end
  local group = nt.match(touches and nt.div(op.addr, page) % 2 ^ 32 or -1)
  local record = { time = now, address = op.addr, lanes = nt.popcount(group) * op.rows }
  if nt.leader(group) and touches then accesses:save(record) end
  if not global then start = nt.clock() - now end
end)

local AXES = { x = global and "time since the kernel's first access" or "time since the thread began" }
AXES.y, AXES.count = "offset in allocation", "accesses"
local COLUMNS = ("allocation, name, offset:bytes, bytes:bytes, first_time:%s, last_time:%s, accesses"):format(
  unit,
  unit
)
local NOT_ALL = "dmat drew the %d kernels that took longest. For all %d: `neutrino analyze RUN --set plots=%d`"

local function draw(kernel, density, thinning)
  local subtitle = ("Global memory accesses in %d launch%s"):format(kernel.probed, kernel.probed == 1 and "" or "es")
  if thinning > 1 then subtitle = ("%s, from 1 record in %.3g"):format(subtitle, thinning) end
  kernel:plot(density, { subtitle = subtitle, labels = AXES, units = { x = unit, y = "bytes" }, relative_x = global })
end

nt.describe_metric("dmat.accesses", { headline = 7 })

nt.on("report", function(run)
  -- A plot takes tens of milliseconds, and a framework launches hundreds of kernels.
  local ranked, is_drawn = nt.rank(run:probed_kernels(), "probed_time_ns"), {}
  for rank, kernel in ipairs(ranked) do
    is_drawn[kernel] = rank <= plots
  end
  if #ranked > plots then run:markdown(NOT_ALL:format(plots, #ranked, #ranked)) end
  for kernel in run:probed_kernels() do
    local fields, thinning = { x = "time", y = "address", weight = "lanes", y_step = page }, accesses:thinning(kernel)
    local density, rows = nt.address_density(accesses, kernel, fields)
    kernel:metric("dmat.accesses", counts:total(kernel).lanes)
    if thinning > 1 then kernel:metric("dmat.thinning", thinning, { unit = "records per sample" }) end
    if is_drawn[kernel] then draw(kernel, density, thinning) end
    density:shrink(bins)
    run:table("bins", rows, { kernel = kernel, columns = COLUMNS, show = false })
  end
end)
