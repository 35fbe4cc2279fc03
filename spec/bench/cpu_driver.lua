-- What the CPU device's driver costs a launch.
local cuda = require "spec.support.cuda"
local shell = require "spec.support.shell"

local program = cuda.compile "spec/system/cpu/driver/many_launches.c"
io.write((shell.check({ program, "launch" }, { env = cuda.cpu_env(), timeout = 600 })))
