--- Under SANITIZE, LuaJIT starts with the sanitizers' runtimes preloaded. This keeps them from its children.
local ffi = require "ffi"

ffi.cdef [[ int unpreload_unsetenv(const char *name) __asm__("unsetenv"); ]]
ffi.C.unpreload_unsetenv "LD_PRELOAD"
