--- What LuaJIT runs first under SANITIZE, where it starts with the sanitizers' runtimes preloaded.
local ffi = require "ffi"

ffi.cdef [[
  int sanitized_unsetenv(const char *name) __asm__("unsetenv");
  void *sanitized_dlopen(const char *path, int flags) __asm__("dlopen");
]]

local RTLD_LAZY, RTLD_NOLOAD = 1, 4

-- Its children, such as nvcc, have no need of them.
ffi.C.sanitized_unsetenv "LD_PRELOAD"

-- Libraries stay loaded to the end, or all that their variables hold would look leaked.
local load = ffi.load
rawset(ffi, "load", function(name, global)
  local library = load(name, global)
  ffi.C.sanitized_dlopen(name, RTLD_LAZY + RTLD_NOLOAD)
  return library
end)
