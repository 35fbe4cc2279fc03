--- Work done in a copy of this process, so that nothing it does to the Lua state lasts.
local ffi = require "ffi"
local libc = require "neutrino.sys.libc"

local PR_SET_PDEATHSIG, SIGKILL = 1, 9

---@param descriptor integer
---@return string
local function read_to_end(descriptor)
  local pieces, bytes = {}, ffi.new "char[4096]"
  repeat
    local size = tonumber(libc.read(descriptor, bytes, 4096)) --[[@as integer]]
    pieces[#pieces + 1] = ffi.string(bytes, math.max(size, 0))
  until size <= 0
  return table.concat(pieces)
end

--- Gives the text that `work` returns, and raises what it raises.
---@param work fun(): string?
---@return string
return function(work)
  local ends, parent = ffi.new "int[2]", libc.getpid()
  libc.fflush(nil)
  if libc.pipe(ends) ~= 0 then error("cannot start a process: " .. libc.cause(), 0) end
  local pid = libc.fork()
  if pid < 0 then error("cannot start a process: " .. libc.cause(), 0) end
  if pid == 0 then
    -- A script that never ends must not outlive the command.
    libc.prctl(PR_SET_PDEATHSIG, SIGKILL)
    if libc.getppid() ~= parent then libc._exit(0) end
    local ok, result = pcall(work)
    local _, text = pcall(tostring, result or "")
    local reply = (ok and "+" or "-") .. (type(text) == "string" and text or "")
    libc.fflush(nil)
    libc.write(ends[1], reply, #reply)
    libc._exit(0)
  end
  libc.close(ends[1])
  local reply = read_to_end(ends[0])
  libc.close(ends[0])
  libc.waitpid(pid, nil, 0)
  if reply == "" then error("the process that ran the scripts was killed", 0) end
  if reply:sub(1, 1) == "-" then error(reply:sub(2), 0) end
  return reply:sub(2)
end
