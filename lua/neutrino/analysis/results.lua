--- Runs `result` callbacks again. As inside the program, each process's have a Lua state to themselves, of which the
--- report sees only what they return.
local File = require "neutrino.run.journal.file"
local Kernel = require "neutrino.run.kernel"
local Launch = require "neutrino.run.journal.launch"
local core = require "neutrino.sys.core"
local ffi = require "ffi"
local in_child = require "neutrino.analysis.child"
local returned = require "neutrino.run.journal.returned"
local scripts = require "neutrino.script.scripts"

---@param number integer
---@param script nt.Script
---@param value any
---@return string
local function frame_of(number, script, value)
  local head, tail = returned.encode(number, script.index, value)
  local head_size = ffi.sizeof(head) --[[@as integer]]
  local header = ffi.new("struct frame_header", core.C.FRAME_RETURNED, head_size, head_size + #tail)
  return ffi.string(header, ffi.sizeof(header)) .. ffi.string(head, head_size) .. tail .. ("\0"):rep(-#tail % 8)
end

---@param process nt.Process
---@param path string Where to journal what the callbacks return.
local function call_back(process, path)
  local file, kernels = assert(io.open(path, "wb")), {}
  local function must(done, problem) return done or error(("cannot write %s: %s"):format(path, problem), 0) end
  for number = 1, process.launch_count do
    local frame = process:launch(number)
    if frame.probed ~= 0 and process:result(number) then
      local code = process.code[frame.kernel]
      local label = process.texts[frame.label] or code.name
      local kernel = kernels[code.id .. label] or Kernel.new(code, label)
      kernels[code.id .. label] = kernel
      kernel.blocks_per_sm = frame.blocks_per_sm
      scripts.notify(
        "result",
        Launch.recorded(process, number, kernel),
        function(message) error(message, 0) end,
        function(script, value) must(file:write(frame_of(number, script, value))) end
      )
    end
  end
  must(file:close())
end

--- Raises if a callback does.
---@param run nt.Run Loaded without the results that it saved.
---@param scratch string A folder that lasts until the report is made.
return function(run, scratch)
  if scripts.listen_to "result" then
    for _, process in ipairs(run.processes) do
      local path = ("%s/%d.returned"):format(scratch, process.number)
      in_child(function() call_back(process, path) end)
      process.files.returned = File.new(path)
      process:catch_up "returned"
    end
  end
end
