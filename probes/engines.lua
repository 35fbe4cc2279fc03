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

local draw_lanes = nt.use("engine_lanes", { report = false })

local TITLES, MOST_GAPS = { kernel = "kernel", h2d = "H2D", d2h = "D2H" }, 3
--- Overlapping is suggested only if the bottleneck does less than this share of the work.
local SERIAL_SHARE = 0.9
--- A GPU's times are rounded, so operations that take turns may seem to overlap this much.
local ROUNDING = 1.01
--- An idle gap is listed if it takes at least a twentieth of the window, and at least 10 microseconds.
local function least_gap(window_ns) return math.max(window_ns / 20, 1e4) end

local engines, chosen = {}, {}
for name in engine_list:lower():gmatch "[^,%s]+" do
  assert(TITLES[name], ("engines are kernel, h2d and d2h; got '%s'"):format(name))
  if not chosen[name] then table.insert(engines, name) end
  chosen[name] = true
end
assert(#engines > 0, "engines needs at least one of kernel, h2d and d2h")

--- Over several devices, counts and times add up, and the slowest sets the frame rate.
---@param run nt.Run
---@param prefix string
---@param devices nt.DeviceTimes[]
local function set_metrics(run, prefix, devices)
  local function set(name, value, unit) run:metric(prefix .. name, value, { unit = unit, basis = "measured" }) end
  local window_ns, idle_ns, longest, busiest = nt.total(devices, "window_ns"), nt.total(devices, "idle_ns"), 0, 0
  set("window_ns", window_ns, "ns")
  set("idle_ns", idle_ns, "ns")
  set("overlap", nt.share(nt.total(devices, "busy_ns"), window_ns - idle_ns), "x")
  for _, engine in ipairs(engines) do
    local lanes = {}
    for index, device in ipairs(devices) do
      lanes[index] = device.lanes[engine]
      longest, busiest = math.max(longest, device.window_ns), math.max(busiest, lanes[index].busy_ns)
    end
    local sum_ns, busy_ns = nt.total(lanes, "sum_ns"), nt.total(lanes, "busy_ns")
    run:metric(prefix .. engine .. ".count", nt.total(lanes, "count"))
    set(engine .. ".sum_ns", sum_ns, "ns")
    set(engine .. ".busy_ns", busy_ns, "ns")
    set(engine .. ".overlap", nt.share(sum_ns, busy_ns), "x")
    set(engine .. ".duty", nt.share(busy_ns, window_ns), "ratio")
    if frames > 0 then set(engine .. ".frame_ns", busy_ns / frames, "ns") end
  end
  if frames == 0 or busiest == 0 then return end
  set("frame_ns", longest / frames, "ns")
  set("bottleneck_frame_ns", busiest / frames, "ns")
  set("max_frame_rate", 1e9 * frames / busiest, "frames/s")
end

local BOTTLENECK = "the bottleneck is the %s engine, busy for %.0f%% of the window%s"
local PACE = ": %s a frame, which allows %s frames a second where the window had %s"
local EARLY =
  "uploads took %s before the window opens at the first kernel; with those, H2D is as busy as any engine, or more"
local HOST = "no engine runs for %.0f%% of the window, so it is the host that sets the pace"
local GAP = "these engines were all idle for %s, from %s into the window"
local PAGEABLE =
  "%d of %d %s copies, with %.0f%% of the bytes, used pageable memory, which is slower; pin it with cudaMallocHost"
local NO_KERNEL = kernel_text == "" and "no kernel" or ("no kernel that matches '%s'"):format(kernel_text)

---@param device nt.DeviceTimes
---@param say fun(format: string, ...: any)
local function explain(device, say)
  local function duration(ns) return nt.format(ns, "ns") end
  local function rate(ns) return nt.format(1e9 * frames / ns) end
  local busiest, work_ns = engines[1], 0
  for _, engine in ipairs(engines) do
    work_ns = work_ns + device.lanes[engine].busy_ns
    if device.lanes[engine].busy_ns > device.lanes[busiest].busy_ns then busiest = engine end
  end
  local busy_ns = device.lanes[busiest].busy_ns
  local window_ns, idle_ns = device.window_ns, device.idle_ns
  local pace = frames > 0 and busy_ns > 0 and PACE:format(duration(busy_ns / frames), rate(busy_ns), rate(window_ns))
  say(BOTTLENECK, TITLES[busiest], 100 * nt.share(busy_ns, window_ns), pace or "")
  if busiest ~= "h2d" and device.early_ns > 0 and device.early_ns + device.lanes.h2d.busy_ns > busy_ns / ROUNDING then
    say(EARLY, duration(device.early_ns))
  end
  if idle_ns > window_ns / 2 and #engines == 3 and kernel_text == "" then say(HOST, 100 * idle_ns / window_ns) end
  if device.busy_ns <= ROUNDING * (window_ns - idle_ns) and busy_ns < SERIAL_SHARE * work_ns then
    say "the engines take turns; with more streams and pinned memory, copies can overlap kernels"
  end
  for index = 1, math.min(#device.gaps, MOST_GAPS) do
    say(GAP, duration(device.gaps[index].length), duration(device.gaps[index].from - device.from))
  end
  for _, engine in ipairs(engines) do
    local lane = device.lanes[engine]
    if lane.pageable > 0 then
      say(PAGEABLE, lane.pageable, lane.count, TITLES[engine], 100 * nt.share(lane.pageable_bytes, lane.bytes))
    end
  end
end

local COLUMNS = "gpu as Device, engine, count, bytes:bytes, sum_ns:ns as Sum, busy_ns:ns as Busy, overlap:x, "
  .. "duty:ratio, window_ns:ns as Window"

nt.on("report", function(run)
  local devices, untimed, spans = run:engine_times { engines = engines, kernel = kernel_text, least_gap = least_gap }
  draw_lanes(run, devices, spans)
  if untimed > 0 then run:warn(("engines: %d of the operations had no times, and are left out"):format(untimed)) end
  set_metrics(run, "engine.", devices)
  if #devices == 0 then return run:warn(("engines: nothing was timed: no copy, and %s"):format(NO_KERNEL)) end
  if nt.total(devices, "probed") > 0 then
    run:warn "engines: kernels ran with probes, which slow them; run it alone for true times"
  end
  local rows = {}
  for _, device in ipairs(devices) do
    local prefix = (#devices > 1 and ("device %d: "):format(device.gpu) or "")
      .. (run.device.kind == "cpu" and "in modelled time, " or "")
    explain(device, function(format, ...) run:finding(prefix .. format:format(...)) end)
    if device.kernels == 0 and chosen.kernel then
      run:warn(("engines: %s was timed, so the window is that of the copies"):format(NO_KERNEL))
    end
    if #devices > 1 then set_metrics(run, ("engine.gpu%d."):format(device.gpu), { device }) end
    for _, engine in ipairs(engines) do
      table.insert(rows, device.lanes[engine])
    end
  end
  run:table("Engines", rows, { columns = COLUMNS })
  run:markdown(
    ("Times are %s. Durations are upper bounds, as events bracket each operation."):format(run:describe_times())
  )
end)
