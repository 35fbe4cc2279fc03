-- What journal.c calls: loads the input as a run's journal, and makes one of the reports from it.
local Run = require "neutrino.run"
local Sources = require "neutrino.run.sources"
local bind = require "neutrino.analysis.binding"
local database = require "neutrino.export.database"
local ffi = require "ffi"
local fs = require "neutrino.sys.fs"
local html = require "neutrino.report.html"
local markdown = require "neutrino.report.markdown"
local scripts = require "neutrino.script.scripts"
local setups = require "neutrino.run.setup"
local summary = require "neutrino.run.summary"
local terminal = require "neutrino.text.terminal"
local text = require "neutrino.report.text"

local setup = setups.read "run"
scripts.load_all(setup, {})
bind(setup)
local all_scripts = scripts.loaded
local nowhere = terminal.open(assert(io.open("/dev/null", "w")))

--- Where a frame of each type has its checksum, from the start of its struct or of its tail.
local IN_HEAD = {
  [ffi.C.FRAME_RECORDS] = ffi.offsetof("struct frame_records", "checksum"),
  [ffi.C.FRAME_RETURNED] = ffi.offsetof("struct frame_returned", "checksum"),
}
local IN_TAIL = { [ffi.C.FRAME_SPLICED] = ffi.offsetof("struct spliced", "checksum") }

--- The reader and the exports must cope with any sites and records, so for them checksums are dropped. A script may
--- rely on both being its own, so for scripts a checksum has to hold.
local function with_checksum(frame, header, for_script)
  local at = IN_HEAD[header.type] or IN_TAIL[header.type] and header.head_size + IN_TAIL[header.type]
  if not at then return frame end
  if for_script and IN_HEAD[header.type] and header.head_size < at + 4 then return "" end
  at = 8 + at
  if #frame < at + 4 or for_script and frame:sub(at + 1, at + 4) ~= "\0\0\0\0" then return frame end
  return frame:sub(1, at) .. (for_script and "\2\0\0\0" or "\0\0\0\0") .. frame:sub(at + 5)
end

--- Parts the frames between the two files. What is left over goes to both.
local function write_journal(stream, for_script)
  local files, at = { [false] = {}, [true] = {} }, 0
  while at + 8 <= #stream do
    local header = ffi.cast("const struct frame_header *", ffi.cast("const char *", stream) + at)
    local following = at + 8 + math.ceil(header.size / 8) * 8
    if following > #stream then break end
    local frame = with_checksum(stream:sub(at + 1, following), header, for_script)
    table.insert(files[bit.band(header.type, ffi.C.FRAME_IN_RESULTS) ~= 0], frame)
    at = following
  end
  fs.write("run/raw/host-1-1.launches", table.concat(files[false]) .. stream:sub(at + 1))
  fs.write("run/raw/host-1-1.results", table.concat(files[true]) .. stream:sub(at + 1))
end

local function raise(message) error(message, 0) end

local function fresh(name)
  os.remove("run/" .. name)
  return "run/" .. name
end

local function summarise(run) return summary.render(run, tostring) end

--- An input gets one of these, so that it takes milliseconds.
local reports = {
  function(run) database.write(run, fresh "run.sqlite") end,
  function(run) require "neutrino.export.nsys"(run, fresh "export", "export") end,
  function(run) require "neutrino.export.perfetto"(run, fresh "export", "export", summarise(run)) end,
  function(run)
    local document = summarise(run)
    markdown.render(document, run.sections, run.sources, tostring)
    html.render(document, run.sections, run.sources, run.folder, tostring)
  end,
}
local LAST_OF_ANY_SITES = #reports + 1 -- the first script is reads_everything.lua
for _, script in ipairs(all_scripts) do
  local callbacks = script.callbacks.report or {}
  reports[#reports + 1] = function(run)
    -- A callback that fails is dropped, and the next input needs it.
    scripts.loaded, script.callbacks.report = { script }, { unpack(callbacks) }
    scripts.notify("report", run, raise)
    scripts.loaded = all_scripts
    text.print(nowhere, summarise(run), run.sections, "run", run.sources)
  end
end

local SLIPS = { "attempt to ", "bad argument", "table index is", "must be a number", "not enough memory", "overflow" }

--- An error that names the damage has no position in Neutrino's own sources, and is not in Lua's words.
local function check(message)
  local first = message:match "[^\n]*"
  if first:find "neutrino/[%w_/]+%.lua:%d+:" then raise(message) end
  for _, slip in ipairs(SLIPS) do
    if first:find(slip, 1, true) then raise(message) end
  end
end

local function report_on(choice)
  scripts.loaded = all_scripts
  local run = Run.load("run", setup, 0)
  for _, notice in ipairs(run.notices) do
    if not run.processes[1].notices[notice.message] then check(notice.message) end
  end
  run.sources = Sources.load "run"
  reports[choice](run)
end

-- Hooks do not fire in compiled code.
jit.off()

local fuzzer = {}

function fuzzer.read(pointer)
  local input = ffi.cast("struct fuzz_input *", pointer)
  local bytes, counts, previous, band = ffi.string(input.data, input.size), input.line_pairs, 0, bit.band
  local choice = bytes:byte() % #reports + 1
  write_journal(bytes:sub(9), choice > LAST_OF_ANY_SITES)
  local seen = {}
  debug.sethook(function(_, line)
    seen[previous + line], previous = true, line * 509
  end, "l")
  local ok, problem = pcall(report_on, choice)
  debug.sethook()
  for pair in pairs(seen) do
    counts[band(pair, 0xffff)] = 1
  end
  if not ok then check(tostring(problem)) end
end

return fuzzer
