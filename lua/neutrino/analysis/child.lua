--- Work done in a copy of this process, so that nothing it does to the Lua state lasts. Limits are kept from outside,
--- since neither compiled Lua nor a long call into C can be interrupted from within.
local ffi = require "ffi"
local libc = require "neutrino.sys.libc"
local limits = require "neutrino.analysis.limits"

local PR_SET_PDEATHSIG, SIGKILL, POLLIN, WATCH_MS = 1, 9, 1, 10

--- This process's own, which its children get too.
---@type nt.Limits?
local inherited

---@param descriptor integer
---@param pid integer
---@param allowed nt.Limits?
---@return string reply
local function read_to_end(descriptor, pid, allowed)
  local pieces, bytes = {}, ffi.new "char[4096]"
  local waiting = ffi.new("struct { int descriptor; short wanted, found; }", descriptor, POLLIN)
  repeat
    while allowed and libc.poll(waiting, 1, WATCH_MS) <= 0 do
      local problem = limits.passed_by(allowed, pid)
      if problem then
        libc.kill(pid, SIGKILL)
        return "-" .. problem
      end
    end
    local size = tonumber(libc.read(descriptor, bytes, 4096)) --[[@as integer]]
    pieces[#pieces + 1] = ffi.string(bytes, math.max(size, 0))
  until size <= 0
  return table.concat(pieces)
end

--- Gives the text that `work` returns, and raises what it raises, or that it passed a limit.
---@param work fun(): string?
---@param allowed nt.Limits?
---@return string
return function(work, allowed)
  allowed = allowed or inherited
  local ends, parent = ffi.new "int[2]", libc.getpid()
  libc.fflush(nil)
  if libc.pipe(ends) ~= 0 then error("cannot start a process: " .. libc.cause(), 0) end
  local pid = libc.fork()
  if pid < 0 then error("cannot start a process: " .. libc.cause(), 0) end
  if pid == 0 then
    -- A script that never ends must not outlive the command.
    libc.prctl(PR_SET_PDEATHSIG, SIGKILL)
    if libc.getppid() ~= parent then libc._exit(0) end
    inherited = allowed
    local ok, result = pcall(work)
    local _, text = pcall(tostring, result or "")
    local reply = (ok and "+" or "-") .. (type(text) == "string" and text or "")
    libc.fflush(nil)
    libc.write(ends[1], reply, #reply)
    libc._exit(0)
  end
  libc.close(ends[1])
  local reply = read_to_end(ends[0], pid, allowed)
  libc.close(ends[0])
  libc.waitpid(pid, nil, 0)
  if reply == "" then error("the process that ran the scripts was killed", 0) end
  if reply:sub(1, 1) == "-" then error(reply:sub(2), 0) end
  return reply:sub(2)
end
