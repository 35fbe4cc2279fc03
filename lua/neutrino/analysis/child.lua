--- Work done in a copy of this process, so that nothing it does to the Lua state lasts.
local ffi = require "ffi"

ffi.cdef [[
  int neutrino_child_fork(void) __asm__("fork");
  int neutrino_child_getpid(void) __asm__("getpid");
  int neutrino_child_getppid(void) __asm__("getppid");
  int neutrino_child_prctl(int option, unsigned long value) __asm__("prctl");
  int neutrino_child_pipe(int *ends) __asm__("pipe");
  int neutrino_child_close(int descriptor) __asm__("close");
  int neutrino_child_fflush(void *file) __asm__("fflush");
  int neutrino_child_waitpid(int pid, int *status, int options) __asm__("waitpid");
  long neutrino_child_read(int descriptor, void *into, size_t size) __asm__("read");
  long neutrino_child_write(int descriptor, const void *from, size_t size) __asm__("write");
  void neutrino_child_exit(int status) __asm__("_exit");
]]

local C = ffi.C

local PR_SET_PDEATHSIG, SIGKILL = 1, 9

---@param descriptor integer
---@return string
local function read_to_end(descriptor)
  local pieces, bytes = {}, ffi.new "char[4096]"
  repeat
    local size = tonumber(C.neutrino_child_read(descriptor, bytes, 4096)) --[[@as integer]]
    pieces[#pieces + 1] = ffi.string(bytes, math.max(size, 0))
  until size <= 0
  return table.concat(pieces)
end

--- Gives the text that `work` returns, and raises what it raises.
---@param work fun(): string?
---@return string
return function(work)
  local ends, parent = ffi.new "int[2]", C.neutrino_child_getpid()
  C.neutrino_child_fflush(nil)
  local pid = C.neutrino_child_pipe(ends) == 0 and C.neutrino_child_fork() or -1
  if pid < 0 then error("cannot start a process: " .. ffi.string(C.neutrino_strerror(ffi.errno())), 0) end
  if pid == 0 then
    -- A script that never ends must not outlive the command.
    C.neutrino_child_prctl(PR_SET_PDEATHSIG, SIGKILL)
    if C.neutrino_child_getppid() ~= parent then C.neutrino_child_exit(0) end
    local ok, result = pcall(work)
    local _, text = pcall(tostring, result or "")
    local reply = (ok and "+" or "-") .. (type(text) == "string" and text or "")
    C.neutrino_child_fflush(nil)
    C.neutrino_child_write(ends[1], reply, #reply)
    C.neutrino_child_exit(0)
  end
  C.neutrino_child_close(ends[1])
  local reply = read_to_end(ends[0])
  C.neutrino_child_close(ends[0])
  C.neutrino_child_waitpid(pid, nil, 0)
  if reply == "" then error("the process that ran the scripts was killed", 0) end
  return reply:sub(1, 1) == "+" and reply:sub(2) or error(reply:sub(2), 0)
end
