--- What is being inspected: a file, a capture or a run, as files of code and the kernels wanted of each.
local Sources = require "neutrino.run.sources"
local checksums = require "neutrino.run.checksums"
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local fs = require "neutrino.sys.fs"
local json = require "neutrino.sys.json"
local source = require "neutrino.inspect.source"
local summary = require "neutrino.run.summary"

local subject = {}

local LARGEST_INDEX, LARGEST_CODE = 2 ^ 26, 2 ^ 31

---@class nt.CodeFile
---@field path string
---@field cubin_path string?
---@field sm integer?
---@field rows table<string, table[]>? In a run: the summary's kernels that ran from it, by symbol.

---@class nt.Subject
---@field kind "file"|"capture"|"run"
---@field path string
---@field files nt.CodeFile[]
---@field rows table[]? A run's kernels, from its summary.
---@field symbol string? A capture's kernel.
---@field find_line nt.LineFinder

---@param path string
---@return table
local function read_object(path)
  local read, document = pcall(json.decode, fs.read_if_small(path, LARGEST_INDEX) or "{}", path)
  return read and type(document) == "table" and document or {}
end

---@param path string
---@return nt.Subject
local function open_capture(path)
  local ptx, cubin = path .. "/kernel.ptx", path .. "/kernel.cubin"
  if not fs.is_file(ptx) and not fs.is_file(cubin) then error(path .. " has neither kernel.ptx nor kernel.cubin", 0) end
  for _, file in ipairs { ptx, cubin } do
    local is_inside = fs.absolute(file) == fs.absolute(path) .. file:sub(#path + 1)
    if fs.exists(file) and not (is_inside and fs.read_if_small(file, 2 ^ 31 - 1)) then
      error(("cannot read %s: it is empty, a link, or not a plain file"):format(file), 0)
    end
  end
  local kernel, copies, originals =
    read_object(path .. "/capture.json").kernel, source.on_disk(path .. "/source"), source.on_disk "."
  return {
    kind = "capture",
    path = path,
    files = { fs.is_file(ptx) and { path = ptx, cubin_path = fs.is_file(cubin) and cubin or nil } or { path = cubin } },
    symbol = type(kernel) == "table" and type(kernel.symbol) == "string" and kernel.symbol or nil,
    find_line = function(file, line)
      local copied, problem = copies(file:match "[^/]*$", line)
      if copied or problem then return copied, problem end
      return originals(file, line)
    end,
  }
end

--- The name of each kernel's module, by id, as core/hook/code/keep.c lists them.
---@param path string
---@return table<string, string>
local function kept_modules(path)
  local names = {}
  for _, index in ipairs(fs.list(path .. "/raw", "*.modules")) do
    for id, name in (fs.read_if_small(index, LARGEST_INDEX) or ""):gmatch "(%x+) (%x+)\n" do
      names[id:sub(1, 12)] = names[id:sub(1, 12)] or name
    end
  end
  return names
end

---@param path string
---@return nt.Subject
local function open_run(path)
  local document = summary.read(path)
  checksums.verify(path, checksums.CODE)
  local is_modelled = type(document.device) == "table" and document.device.kind == "cpu"
  local rows, names, files, by_name = document.kernels, kept_modules(path), {}, {}
  for _, row in ipairs(rows) do
    for field in ("id name symbol label"):gmatch "%S+" do
      if type(row) ~= "table" or type(row[field]) ~= "string" then
        error(("%s/summary.json has a kernel with no %s"):format(path, field), 0)
      end
    end
    -- What is shown is read from code, and never the CPU device's estimate.
    if is_modelled then row.registers = nil end
    local file = names[row.id] and ("%s/raw/code/%s.code"):format(path, names[row.id])
    if file and not by_name[file] and (fs.ordinary_size(file) or math.huge) <= LARGEST_CODE then
      by_name[file] = { path = file, rows = {} }
      files[#files + 1] = by_name[file]
    end
    if by_name[file] then
      by_name[file].rows[row.symbol] = by_name[file].rows[row.symbol] or {}
      table.insert(by_name[file].rows[row.symbol], row)
    end
  end
  local started_in = read_object(path .. "/raw/setup.json").folder
  started_in = type(started_in) == "string" and started_in:match "^/.*" or fs.absolute "."
  local copies, originals = Sources.load(path), source.on_disk(started_in)
  local function find_line(file, line)
    local copied = copies:line(fs.relative(file, started_in), line)
    if copied then return copied end
    return originals(file, line)
  end
  return { kind = "run", path = path, files = files, rows = rows, find_line = find_line }
end

---@param path string
---@param sm integer?
---@return nt.Subject
function subject.open(path, sm)
  if path:match "[^/]*$" == "summary.json" and fs.is_file(path) then path = path:match "^(.+)/" or "." end
  if not fs.is_folder(path) then
    return { kind = "file", path = path, files = { { path = path, sm = sm } }, find_line = source.on_disk "." }
  end
  if sm then error("--arch chooses among a file's targets; a run or a capture holds only the code that ran", 0) end
  return (fs.exists(path .. "/capture.manifest") and open_capture or open_run)(path)
end

--- The PTX that a run launched in place of each kernel, by id. It is empty where no probe had anything to do.
---@param path string
---@return table<string, string>
function subject.probed_ptx(path)
  checksums.verify(path, checksums.RECORDS)
  local texts, frame = {}, ffi.new "struct frame" ---@type table<string, string>, any
  local head = ffi.sizeof "struct frame_spliced" --[[@as integer]]
  for _, journal in ipairs(fs.list(path .. "/raw", "*.launches")) do
    local reader, ids = core.must(core.call.journal_open, journal), {}
    while core.call.journal_next(reader, frame) do
      if frame.type == core.C.FRAME_KERNEL and frame.size >= ffi.sizeof "struct frame_kernel" then
        ids[#ids + 1] = core.kernel_id(core.cast("frame_kernel", frame.bytes).id)
      elseif frame.type == core.C.FRAME_SPLICED and frame.size >= head then
        local id, spliced =
          ids[core.cast("frame_spliced", frame.bytes).kernel], core.cast("spliced", frame.bytes + head)
        if id and not texts[id] and core.call.spliced_is_valid(spliced, frame.size - head) then
          texts[id] = ffi.string(frame.bytes + head + spliced.ptx.offset, spliced.ptx.count):match "^%Z*"
        end
      end
    end
    core.call.journal_reader_close(reader)
  end
  return texts
end

return subject
