--- Which engine sets a pipeline's pace: kernels, uploads or downloads.
---
---   $ neutrino run engines -- ./pipeline
---   $ neutrino run engines --set frames=100 -- ./pipeline    # time per frame, and the frame rate that is possible
---   $ neutrino analyze RUN --set kernel=blur --set engines=kernel,h2d
---
--- The window runs from the first kernel's start to the latest end of a kernel or a download, and only what lies in it
--- counts. Busy time is the union of an engine's intervals, overlap is their sum over that, and duty is busy time over
--- the window. Engines run side by side, so the bottleneck is the busiest one and never their sum. Events bracket each
--- operation, launch latency included, so durations are upper bounds. One that queues for a busy engine includes its
--- wait, which raises sum and overlap but not busy time.
local nt = require "neutrino"

local frames = nt.param("frames", 0, "how many frames the window holds")
local kernel_text = nt.param("kernel", "", "keep only kernels with this in their name or label")
local engine_list = nt.param("engines", "kernel,h2d,d2h", "the engines that are reported, and count for the window")
assert(frames >= 0 and frames % 1 == 0, "frames must be a whole number")

local TITLES = { kernel = "kernel", h2d = "H2D", d2h = "D2H", other = "other copies" }
local LANE_ORDER = { "h2d", "kernel", "d2h", "other" }
--- An idle gap is reported if it takes at least this share of the window, and at least this long.
local LONG_GAP_SHARE, LONG_GAP_NS, MOST_GAPS = 0.05, 1e4, 3
--- Overlapping is suggested only if the bottleneck does less than this share of the work.
local SERIAL_SHARE = 0.9
--- A GPU's times are rounded, so operations that take turns may seem to overlap this much.
local ROUNDING = 1.01
--- A lane with more operations than this is drawn from that many equal cells of the window, each finer than a pixel.
local CELLS = 4096

local NO_KERNEL = kernel_text == "" and "no kernel" or ("no kernel that matches '%s'"):format(kernel_text)

local engines, chosen = {}, { other = true }
for name in engine_list:lower():gmatch "[^,%s]+" do
  assert(TITLES[name] and name ~= "other", ("engines are kernel, h2d and d2h; got '%s'"):format(name))
  if not chosen[name] then table.insert(engines, name) end
  chosen[name] = true
end
assert(#engines > 0, "engines needs at least one of kernel, h2d and d2h")

--- Calls `visit` on each timed operation that was chosen, and returns how many others had no times.
---@param run nt.Run
---@param visit fun(operation: any, engine: string)
---@return integer
local function each_operation(run, visit)
  local untimed, matches = 0, {}
  local function offer(operation, engine)
    if not chosen[engine] then return end
    if operation.start_ns then
      visit(operation, engine)
    else
      untimed = untimed + 1
    end
  end
  for kernel in run:kernels() do
    matches[kernel] = (kernel.label .. "\n" .. kernel.name):find(kernel_text, 1, true) ~= nil
  end
  for launch in run:launches() do
    if matches[launch.kernel] then offer(launch, "kernel") end
  end
  for graph in run:graphs() do
    if kernel_text == "" then offer(graph, "kernel") end
  end
  for copy in run:copies() do
    offer(copy, TITLES[copy.kind] and copy.kind or "other")
  end
  return untimed
end

--- Each device that did any of the work, with its window.
---@param run nt.Run
---@return table[] in_order, table<integer, table> by_gpu
local function find_windows(run)
  local devices, by_gpu, any_probed = {}, {}, false
  local untimed = each_operation(run, function(operation, engine)
    if engine == "other" then return end
    if not by_gpu[operation.gpu] then
      by_gpu[operation.gpu] = { gpu = operation.gpu, first = {}, last = {} }
      table.insert(devices, by_gpu[operation.gpu])
    end
    local device = by_gpu[operation.gpu]
    device.first[engine] = math.min(device.first[engine] or math.huge, operation.start_ns)
    device.last[engine] = math.max(device.last[engine] or -math.huge, operation.end_ns)
    if engine == "kernel" and operation.probed then any_probed = true end
  end)
  for _, device in ipairs(devices) do
    local first, last = device.first, device.last
    -- With no kernel to open it, the window is that of the copies.
    device.from = first.kernel or math.min(first.h2d or math.huge, first.d2h or math.huge)
    device.to = math.max(last.kernel or last.h2d or -math.huge, last.d2h or -math.huge)
    device.window_ns, device.lanes, device.early_ns = device.to - device.from, {}, 0
    for number, engine in ipairs(LANE_ORDER) do
      local lane = { number = number, count = 0, sum_ns = 0, bytes = 0, pageable = 0, pageable_bytes = 0 }
      lane.spans, lane.cells = {}, { opened = {}, partial = {}, streams = {} }
      device.lanes[engine] = chosen[engine] and lane or nil
    end
    local least_gap = math.max(LONG_GAP_NS, LONG_GAP_SHARE * device.window_ns)
    device.add_interval, device.busy_times =
      nt.busy_meter(#LANE_ORDER, { from = device.from, to = device.to, least_gap = least_gap })
  end
  table.sort(devices, function(a, b) return a.gpu < b.gpu end)
  if untimed > 0 then run:warn(("engines: %d of the operations had no times, and are left out"):format(untimed)) end
  if any_probed then run:warn "engines: kernels ran with probes, which slow them; run it alone for true times" end
  return devices, by_gpu
end

--- The part of an operation that lies in its device's window, if any does.
---@param operation any
---@param device table?
---@return number?, number?
local function clipped(operation, device)
  if not device then return nil end
  local start_ns, end_ns = operation.start_ns, operation.end_ns
  local from, to = math.max(start_ns, device.from), math.min(end_ns, device.to)
  if from < to or from == to and start_ns == end_ns then return from, to end
end

--- Notes that an operation starts (+1) or ends (-1) at a time, and gives that time's cell.
---@param cells table
---@param device table
---@param time number
---@param sign 1|-1
---@return integer
local function mark(cells, device, time, sign)
  local place = (time - device.from) / math.max(device.window_ns, 1) * CELLS
  local cell = math.min(math.floor(place), CELLS - 1)
  cells.opened[cell] = (cells.opened[cell] or 0) + sign
  cells.partial[cell] = (cells.partial[cell] or 0) - sign * (place - cell)
  return cell
end

--- A span for each cell, as long as the operations in it together.
---@param cells table
---@param device table
---@return { from: number, to: number, stream: integer }[]
local function spans_of_cells(cells, device)
  local spans, open, stream, width = {}, 0, 0, device.window_ns / CELLS
  for cell = 0, CELLS - 1 do
    open, stream = open + (cells.opened[cell] or 0), cells.streams[cell] or stream
    local cover, from = math.min(1, open + (cells.partial[cell] or 0)), device.from + cell * width
    if cover > 0 or cells.streams[cell] then
      table.insert(spans, { from = from, to = from + math.max(0, cover) * width, stream = stream })
    end
  end
  return spans
end

--- Puts the part of each operation that lies in a window on its lane.
---@param run nt.Run
---@param by_gpu table<integer, table>
local function fill_lanes(run, by_gpu)
  each_operation(run, function(operation, engine)
    local device = by_gpu[operation.gpu]
    local from, to = clipped(operation, device)
    if device and engine == "h2d" and operation.start_ns < device.from then
      device.early_ns = device.early_ns + math.min(operation.end_ns, device.from) - operation.start_ns
    end
    if from and to then
      local lane = device.lanes[engine]
      lane.count, lane.sum_ns = lane.count + 1, lane.sum_ns + to - from
      device.add_interval(lane.number, from, to)
      if lane.count <= CELLS then lane.spans[lane.count] = { from = from, to = to, stream = operation.stream } end
      lane.cells.streams[mark(lane.cells, device, from, 1)] = operation.stream
      mark(lane.cells, device, to, -1)
      if engine ~= "kernel" then lane.bytes = lane.bytes + operation.bytes end
      if (engine == "h2d" or engine == "d2h") and operation.pageable then
        lane.pageable, lane.pageable_bytes = lane.pageable + 1, lane.pageable_bytes + operation.bytes
      end
    end
  end)
end

---@param run nt.Run
---@param devices table[]
---@param basis string
local function draw(run, devices, basis)
  local origin, lanes, streams = math.huge, {}, { [0] = "default stream" }
  for _, device in ipairs(devices) do
    origin = math.min(origin, device.from)
    for _, engine in ipairs(LANE_ORDER) do
      local title = (#devices > 1 and ("device %d "):format(device.gpu) or "") .. TITLES[engine]
      local lane = device.lanes[engine]
      if lane then
        table.insert(
          lanes,
          { title = title, spans = lane.count <= CELLS and lane.spans or spans_of_cells(lane.cells, device) }
        )
      end
    end
  end
  local position, index, row = 1, 0, {}
  local function next_span()
    while lanes[position] and index == #lanes[position].spans do
      position, index = position + 1, 0
    end
    local lane = lanes[position]
    if not lane then return nil end
    index = index + 1
    local span = lane.spans[index]
    local stream = span.stream
    streams[stream] = streams[stream] or ("stream " .. stream)
    row.x = span.from - origin
    row.x_end = span.to - origin
    row.y = lane.title
    row.stream = streams[stream]
    return row
  end
  run:plot("Engine lanes", next_span, {
    kind = "spans",
    series = "stream",
    labels = { x = "time in the window" },
    units = { x = "ns" },
    subtitle = "What each engine ran; time is " .. basis,
  })
end

--- Sets each lane's busy time, how long none was busy, and the long stretches of that, longest first.
---@param device table
local function find_busy_and_idle(device)
  local times = device.busy_times()
  device.gaps, device.idle_ns, device.busy_ns = times.gaps, times.idle, 0
  for _, lane in pairs(device.lanes) do
    lane.busy_ns = times.busy[lane.number]
    device.busy_ns = device.busy_ns + lane.busy_ns
  end
end

---@param ns number
---@return string
local function duration(ns) return nt.format(ns, "ns") end

---@param ns number For all the frames.
---@return string
local function rate(ns) return nt.format(1e9 * frames / ns) end

---@param part number
---@param whole number
---@return number
local function share(part, whole) return whole > 0 and part / whole or 0 end

--- Over several devices, counts and times add up, and the slowest sets the frame rate.
---@param run nt.Run
---@param prefix string
---@param devices table[]
local function set_metrics(run, prefix, devices)
  local function set(name, value, unit) run:metric(prefix .. name, value, { unit = unit, basis = "measured" }) end
  local window_ns, idle_ns, all_busy_ns, longest, busiest = 0, 0, 0, 0, 0
  for _, device in ipairs(devices) do
    window_ns, idle_ns = window_ns + device.window_ns, idle_ns + device.idle_ns
    longest = math.max(longest, device.window_ns)
    all_busy_ns = all_busy_ns + device.busy_ns
  end
  set("window_ns", window_ns, "ns")
  set("idle_ns", idle_ns, "ns")
  set("overlap", share(all_busy_ns, window_ns - idle_ns), "x")
  for _, engine in ipairs(engines) do
    local count, sum_ns, busy_ns = 0, 0, 0
    for _, device in ipairs(devices) do
      local lane = device.lanes[engine]
      count = count + lane.count
      sum_ns = sum_ns + lane.sum_ns
      busy_ns = busy_ns + lane.busy_ns
      busiest = math.max(busiest, lane.busy_ns)
    end
    run:metric(prefix .. engine .. ".count", count)
    set(engine .. ".sum_ns", sum_ns, "ns")
    set(engine .. ".busy_ns", busy_ns, "ns")
    set(engine .. ".overlap", share(sum_ns, busy_ns), "x")
    set(engine .. ".duty", share(busy_ns, window_ns), "ratio")
    if frames > 0 then set(engine .. ".frame_ns", busy_ns / frames, "ns") end
  end
  if frames == 0 or busiest == 0 then return end
  set("frame_ns", longest / frames, "ns")
  set("bottleneck_frame_ns", busiest / frames, "ns")
  set("max_frame_rate", 1e9 * frames / busiest, "frames/s")
end

---@param run nt.Run
---@param device table
---@param say fun(format: string, ...: any)
local function explain(run, device, say)
  local busiest, work_ns = engines[1], 0
  for _, engine in ipairs(engines) do
    work_ns = work_ns + device.lanes[engine].busy_ns
    if device.lanes[engine].busy_ns > device.lanes[busiest].busy_ns then busiest = engine end
  end
  local busy_ns = device.lanes[busiest].busy_ns
  local pace = frames > 0
    and busy_ns > 0
    and (": %s a frame, which allows %s frames a second where the window had %s"):format(
      duration(busy_ns / frames),
      rate(busy_ns),
      rate(device.window_ns)
    )
  say(
    "the bottleneck is the %s engine, busy for %.0f%% of the window%s",
    TITLES[busiest],
    100 * share(busy_ns, device.window_ns),
    pace or ""
  )
  if busiest ~= "h2d" and device.early_ns > 0 and device.early_ns + device.lanes.h2d.busy_ns > busy_ns / ROUNDING then
    say(
      "uploads took %s before the window opens at the first kernel; with those, H2D is as busy as any engine, or more",
      duration(device.early_ns)
    )
  end
  if device.idle_ns > device.window_ns / 2 and #engines == 3 and kernel_text == "" then
    say(
      "no engine runs for %.0f%% of the window, so it is the host that sets the pace",
      100 * device.idle_ns / device.window_ns
    )
  end
  if device.busy_ns <= ROUNDING * (device.window_ns - device.idle_ns) and busy_ns < SERIAL_SHARE * work_ns then
    say "the engines take turns; with more streams and pinned memory, copies can overlap kernels"
  end
  if not device.first.kernel and chosen.kernel then
    run:warn(("engines: %s was timed, so the window is that of the copies"):format(NO_KERNEL))
  end
  for index = 1, math.min(#device.gaps, MOST_GAPS) do
    local gap = device.gaps[index]
    say(
      "these engines were all idle for %s, from %s into the window",
      duration(gap.length),
      duration(gap.from - device.from)
    )
  end
  for _, engine in ipairs(engines) do
    local lane = device.lanes[engine]
    if lane.pageable > 0 then
      say(
        "%d of %d %s copies, with %.0f%% of the bytes, used pageable memory, which is slower; pin it with cudaMallocHost",
        lane.pageable,
        lane.count,
        TITLES[engine],
        100 * share(lane.pageable_bytes, lane.bytes)
      )
    end
  end
end

nt.on("report", function(run)
  local devices, by_gpu = find_windows(run)
  if #devices == 0 then
    run:warn(("engines: nothing was timed: no copy, and %s"):format(NO_KERNEL))
    return set_metrics(run, "engine.", devices)
  end
  local is_modelled, rows = run.device.kind == "cpu", {}
  local basis = run:describe_times()
  fill_lanes(run, by_gpu)
  draw(run, devices, basis)
  for _, device in ipairs(devices) do
    find_busy_and_idle(device)
    for _, engine in ipairs(engines) do
      local lane = device.lanes[engine]
      rows[#rows + 1] = {
        gpu = device.gpu,
        engine = engine,
        count = lane.count,
        bytes = engine ~= "kernel" and lane.bytes or nil,
        sum_ns = lane.sum_ns,
        busy_ns = lane.busy_ns,
        overlap = share(lane.sum_ns, lane.busy_ns),
        duty = share(lane.busy_ns, device.window_ns),
        window_ns = device.window_ns,
      }
    end
    local prefix = (#devices > 1 and ("device %d: "):format(device.gpu) or "")
      .. (is_modelled and "in modelled time, " or "")
    explain(run, device, function(format, ...) run:finding(prefix .. format:format(...)) end)
  end
  set_metrics(run, "engine.", devices)
  if #devices > 1 then
    for _, device in ipairs(devices) do
      set_metrics(run, ("engine.gpu%d."):format(device.gpu), { device })
    end
  end
  run:table("Engines", rows, {
    columns = {
      { key = "gpu", title = "Device" },
      { key = "engine", title = "Engine" },
      { key = "count", title = "Count" },
      { key = "bytes", title = "Bytes", unit = "bytes" },
      { key = "sum_ns", title = "Sum", unit = "ns" },
      { key = "busy_ns", title = "Busy", unit = "ns" },
      { key = "overlap", title = "Overlap", unit = "x" },
      { key = "duty", title = "Duty", unit = "ratio" },
      { key = "window_ns", title = "Window", unit = "ns" },
    },
  })
  run:markdown(("Times are %s. Durations are upper bounds, as events bracket each operation."):format(basis))
end)
