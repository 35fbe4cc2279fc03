--- Runs made by hand, frame by frame, so that a spec knows every time and size in them.
local dkjson = require "dkjson"
local ffi = require "ffi"
local shell = require "spec.support.shell"

ffi.cdef((("\n" .. shell.read "core/store/frames.h"):gsub("\n#[^\n]*", "\n")))
local C = ffi.C ---@type any

local journal = {}

local COPY_KINDS = { h2d = C.COPY_HOST_TO_DEVICE, d2h = C.COPY_DEVICE_TO_HOST, d2d = C.COPY_DEVICE_TO_DEVICE }
local RANGE_KINDS = { mark = C.RANGE_MARK, push = C.RANGE_PUSHED, start = C.RANGE_STARTED }

--- Every call takes this long, and is made this long after the one before.
journal.CALL_NS, journal.CALL_SPACING_NS = 3, 10

---@class journal.Place
---@field stream? integer 1 by default
---@field device? integer
---@field graph? integer
---@field same_call? boolean as the operation before, like a graph's nodes

---@class journal.Process
---@field stem string
---@field files table<boolean, file*> by whether it is the results
---@field texts table<string, integer>
---@field kernels table<string, integer>
---@field nths table<string, integer>
---@field devices table<integer, true>
---@field counts { texts: integer, kernels: integer, launches: integer, calls: integer }
---@field pid integer
local Process = {}
Process.__index = Process

local header = ffi.new "struct frame_header" ---@type any

---@param type integer
---@param head any a struct, or nil
---@param tail? string
function Process:frame(type, head, tail)
  local bytes = head and ffi.string(head, ffi.sizeof(head)) or ""
  header.type, header.head_size, header.size = type, #bytes, #bytes + #(tail or "")
  local file = self.files[bit.band(type, C.FRAME_IN_RESULTS) ~= 0]
  assert(file:write(ffi.string(header, 8), bytes, tail or "", ("\0"):rep(-header.size % 8)))
end

---@param text? string
---@return integer
function Process:text(text)
  if text and not self.texts[text] then
    self.counts.texts = self.counts.texts + 1
    self.texts[text] = self.counts.texts
    self:frame(C.FRAME_TEXT, nil, text)
  end
  return self.texts[text] or 0
end

--- Fills in the `call` and `place` of a frame.
---@param head any
---@param name string
---@param where journal.Place
function Process:issue(head, name, where)
  local ordinal, call, place = where.device or 0, head.call, head.place
  if not self.devices[ordinal] then
    self.devices[ordinal] = true
    self:frame(C.FRAME_DEVICE, ffi.new("struct frame_device", ordinal, self:text "Hand-made GPU", 90, 4))
  end
  self.counts.calls = self.counts.calls + (where.same_call and 0 or 1)
  call.number, call.start_ns = self.counts.calls, self.counts.calls * journal.CALL_SPACING_NS
  call.end_ns, call.name, call.thread = call.start_ns + journal.CALL_NS, self:text(name), self.pid
  place.device, place.context, place.stream, place.graph = ordinal, 1, where.stream or 1, where.graph or 0
end

local function set_span(span, from, to)
  span.start_ns, span.end_ns, span.timed = from or 0, to or 0, from and 1 or 0
end

local launch, result = ffi.new "struct frame_launch", ffi.new "struct frame_result" ---@type any, any

--- With no times, it is untimed.
---@param name string
---@param from? integer
---@param to? integer
---@param where? journal.Place|{ arguments?: string, params?: string }
function Process:kernel(name, from, to, where)
  where = where or {}
  if not self.kernels[name] then
    self.counts.kernels = self.counts.kernels + 1
    self.kernels[name] = self.counts.kernels
    local kernel = ffi.new("struct frame_kernel", self.kernels[name] * 2ULL ^ 16, self:text(name)) ---@type any
    kernel.registers, kernel.param_count = 16, #(where.params or "") / ffi.sizeof "struct frame_param"
    self:frame(C.FRAME_KERNEL, kernel, where.params)
  end
  self.nths[name], self.counts.launches = (self.nths[name] or 0) + 1, self.counts.launches + 1
  self:issue(launch, where.graph and "cuGraphLaunch" or "cuLaunchKernel", where)
  launch.kernel, launch.nth, launch.untimed = self.kernels[name], self.nths[name], from and 0 or self:text "no reason"
  launch.grid, launch.block = { 2, 1, 1 }, { 32, 1, 1 }
  self:frame(C.FRAME_LAUNCH, launch, where.arguments)
  result.launch = self.counts.launches
  set_span(result.span, from, to)
  if from then self:frame(C.FRAME_RESULT, result) end
end

local copy = ffi.new "struct frame_copy" ---@type any

---@param kind "h2d"|"d2h"|"d2d"
---@param from integer
---@param to integer
---@param where? journal.Place|{ bytes?: integer, pageable?: boolean }
function Process:copy(kind, from, to, where)
  where = where or {}
  local host = where.pageable and C.MEMORY_KIND_PAGEABLE or C.MEMORY_KIND_PINNED
  self:issue(copy.operation, where.graph and "cuGraphLaunch" or "cuMemcpyAsync", where)
  set_span(copy.operation.span, from, to)
  copy.bytes, copy.count, copy.kind = where.bytes or 1000, 1, COPY_KINDS[kind]
  copy.from_kind, copy.from_device = kind == "h2d" and host or C.MEMORY_KIND_DEVICE, kind == "h2d" and -1 or 0
  copy.to_kind, copy.to_device = kind == "d2h" and host or C.MEMORY_KIND_DEVICE, kind == "d2h" and -1 or 0
  self:frame(C.FRAME_COPY, copy)
end

---@param from integer
---@param to integer
---@param where? journal.Place
function Process:memset(from, to, where)
  local memset = ffi.new "struct frame_memset" ---@type any
  self:issue(memset.operation, "cuMemsetD8Async", where or {})
  set_span(memset.operation.span, from, to)
  memset.bytes, memset.value, memset.memory_kind = 64, 7, C.MEMORY_KIND_DEVICE
  self:frame(C.FRAME_MEMSET, memset)
end

--- One that was timed as a whole.
---@param from integer
---@param to integer
function Process:graph(from, to)
  local graph = ffi.new "struct frame_graph" ---@type any
  self:issue(graph.operation, "cuGraphLaunch", { graph = 9 })
  set_span(graph.operation.span, from, to)
  graph.reason = self:text "it cannot be cloned"
  self:frame(C.FRAME_GRAPH, graph)
end

function Process:wait()
  local wait = ffi.new "struct frame_call" ---@type any
  self:issue(wait, "cuStreamSynchronize", {})
  wait.purpose = C.CALL_WAITS_FOR_STREAM
  self:frame(C.FRAME_CALL, wait)
end

---@param name string
---@param from integer
---@param to integer
---@param kind? "mark"|"push"|"start"
---@param domain? string
function Process:range(name, from, to, kind, domain)
  local range = ffi.new("struct frame_range", from, to, RANGE_KINDS[kind or "push"], self:text(name), self:text(domain))
  range.thread = self.pid ---@diagnostic disable-line: inject-field
  self:frame(C.FRAME_RANGE, range)
end

---@param base integer
---@param bytes integer
---@param time_ns? integer
function Process:allocate(base, bytes, time_ns)
  self:frame(C.FRAME_ALLOCATION, ffi.new("struct frame_allocation", base, bytes, 0, C.MEMORY_KIND_DEVICE, time_ns or 0))
end

---@param base integer
---@param time_ns? integer
function Process:release(base, time_ns)
  self:frame(C.FRAME_RELEASE, ffi.new("struct frame_allocation", base, 0, 0, C.MEMORY_KIND_DEVICE, time_ns or 0))
end

--- Makes a run on a GPU with no scripts, and a process for each function.
---@param ... fun(process: journal.Process)
---@return string folder
function journal.run(...)
  local folder = shell.scratch "journal"
  local setup = { format = 1, command = { "./app" }, folder = "/", started_us = 0 }
  setup.device = { kind = "gpu", name = "Hand-made GPU" }
  for name in ("settings scripts sources modules maps"):gmatch "%S+" do
    setup[name] = {}
  end
  shell.write(folder .. "/raw/setup.json", dkjson.encode(setup) --[[@as string]])
  shell.write(folder .. "/raw/exit_status", "0\n")
  for number, fill in ipairs { ... } do
    local stem, counts =
      ("%s/raw/host-%d-0"):format(folder, 100 + number), { texts = 0, kernels = 0, launches = 0, calls = 0 }
    local files =
      { [false] = assert(io.open(stem .. ".launches", "wb")), [true] = assert(io.open(stem .. ".results", "wb")) }
    local process =
      { files = files, counts = counts, pid = 100 + number, texts = {}, kernels = {}, nths = {}, devices = {} }
    setmetatable(process, Process):frame(
      C.FRAME_PROCESS,
      ffi.new("struct frame_process", 1, process.pid, -1, 0, "host")
    )
    fill(process)
    process:frame(C.FRAME_END)
    assert(files[false]:close() and files[true]:close())
  end
  return folder
end

--- One of everything, with round times. Kernels take 300 + 150 + 50 + 40 ns, copies 80 + 70 + 30, and the memset 5.
---@param process journal.Process
function journal.everything(process)
  process:allocate(0x1000, 256, 1)
  process:copy("h2d", 1000, 1080, { bytes = 4096, pageable = true })
  process:kernel("blur", 1100, 1400)
  process:kernel("blur", 1200, 1350, { stream = 2 })
  process:memset(1400, 1405)
  process:kernel("=sum(1,2)", 1500, 1550, { graph = 1 })
  process:kernel("blur", 1520, 1560, { graph = 1, same_call = true })
  process:copy("d2d", 1560, 1590, { graph = 1, same_call = true })
  process:kernel("unseen", nil, nil)
  process:graph(1600, 1700)
  process:copy("d2h", 1700, 1770, { stream = 0 })
  process:wait()
  process:range("inner", 20, 40)
  process:range('frame "é", 1', 10, 90)
  process:range("loading", 30, 200, "start", "io")
  process:range("tick", 50, 50, "mark")
  process:release(0x1000, 99)
end

return journal
