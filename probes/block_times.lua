--- Where and when each block ran: a chart with a row for each SM, and a table.
---
---   $ neutrino run block_times -- ./app
---
--- Both show a kernel's longest launch, on each SM's own clock. Above 2,048 blocks the table is only in run.sqlite,
--- which takes 65,536; `neutrino export` has them all. A block that traps, or is preempted and moved to another SM,
--- is left out. Of a launch with over 700,000 blocks, an even sample is drawn; --log-size raises that.
local nt = require "neutrino"

-- `first` and `last` are cycles. The GPU-wide timer is coarser, but puts blocks on an exported timeline.
local FIELDS = { "first:u64", "last:u64", "start_ns:s64", "end_ns:s64", "sm:u32", "last_sm:u32" }
local blocks = nt.array("blocks", FIELDS, { per = "block", sample = true })

nt.probe("kernel:entry", function()
  if nt.leader() and nt.warp() == 0 then blocks:save { first = nt.clock(), start_ns = nt.time(), sm = nt.sm() } end
end)

nt.probe("kernel:exit", function()
  if not nt.leader() then return end
  blocks:save { end_ns = nt.time(), last_sm = nt.sm() }
  blocks:max { last = nt.clock() }
end)

--- Calls `visit` on the record of each block that ended on the SM where it began, and so by the same clock.
---@param launch nt.Launch
---@param visit fun(record: any)
local function each_record(launch, visit)
  for records, count in blocks:batches(launch) do
    for i = 0, count - 1 do
      local record = records[i]
      if record.last ~= 0 and record.last >= record.first and record.sm == record.last_sm then visit(record) end
    end
  end
end

--- Likewise, with a row of the table. It also has `last`, its SM's clock at its end.
---@param launch nt.Launch
---@param visit fun(block: table)
local function each_block(launch, visit)
  -- A clock may be beyond 2^53, so cycles count from their SM's first block.
  local origins = {}
  each_record(launch, function(record)
    if not origins[record.sm] or record.first < origins[record.sm] then origins[record.sm] = record.first end
  end)
  each_record(
    launch,
    function(record)
      visit {
        block = record.block,
        sm = record.sm,
        start_cycle = tonumber(record.first - origins[record.sm]),
        end_cycle = tonumber(record.last - origins[record.sm]),
        start_ns = tonumber(record.start_ns),
        end_ns = tonumber(record.end_ns),
        last = record.last,
      }
    end
  )
end

--- How many of a launch's blocks the device holds at once.
---@param run nt.Run
---@param launch nt.Launch
---@return integer
local function wave_size(run, launch) return math.max(launch.probed_blocks_per_sm, 1) * run.device.multiprocessors end

local COLUMNS = "block, sm as SM, start_cycle as Start (cycles), end_cycle as End (cycles), "
  .. "start_ns as Start in the run (ns), end_ns as End in the run (ns)"
local MOST_SHOWN, MOST_LISTED = 2048, 65536

--- The chart and the table of one launch.
---@param run nt.Run
---@param launch nt.Launch
local function show(run, launch)
  local kernel, rows, places = launch.kernel, {}, wave_size(run, launch)
  local last_wave = nt.div(launch.blocks - 1, places)
  local each_row = coroutine.wrap(function()
    each_block(launch, function(row)
      local wave = nt.div(row.block, places)
      row.wave = wave == 0 and "first wave" or wave == last_wave and "last wave" or "between"
      if #rows < MOST_LISTED then rows[#rows + 1] = row end
      coroutine.yield(row)
    end)
  end)
  local subtitle = "%d blocks of launch %d, up to %d on an SM"
  kernel:plot(each_row, {
    kind = "spans",
    x = "start_cycle",
    x_end = "end_cycle",
    y = "sm",
    series = "wave",
    subtitle = subtitle:format(launch.blocks, launch.nth, launch.probed_blocks_per_sm),
    labels = { x = "time since the SM's first block", y = "SM" },
    units = { x = "cycles" },
  })
  run:table("Blocks", rows, { kernel = kernel, columns = COLUMNS, limit = 5, show = launch.blocks <= MOST_SHOWN })
end

nt.warn_unless_alone "its cycles"

nt.on("report:kernel", function(run, kernel)
  local longest, most = nil, 0
  for launch in run:launches_with_results(kernel) do
    each_block(launch, function(block)
      if block.end_cycle > most then
        longest, most = launch, block.end_cycle
      end
    end)
  end
  if longest then show(run, longest) end
end)

return { map = blocks, each_block = each_block, wave_size = wave_size, show = show }
