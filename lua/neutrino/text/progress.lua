--- Progress on long work: a line on the terminal that appears after a moment, and that the next output replaces.
local ffi = require "ffi"
local libc = require "neutrino.sys.libc"

local progress = {}

local MONOTONIC = 1
local DELAY, INTERVAL = 0.4, 0.1

---@type neutrino.Terminal?
local shown_on
local started, due, now = 0, 0, ffi.new "int64_t[2]"

---@return number
local function seconds()
  libc.clock_gettime(MONOTONIC, now)
  return tonumber(now[0]) + tonumber(now[1]) * 1e-9
end

--- Until this is called, and on anything but a terminal, steps show nothing.
---@param terminal neutrino.Terminal? nil stops it
function progress.start(terminal)
  if shown_on then shown_on:status() end
  shown_on = terminal and terminal.interactive and terminal or nil
  started = seconds()
  due = started + DELAY
end

--- Cheap enough to call for every batch of records.
---@param format string
---@param ... any
function progress.step(format, ...)
  if not shown_on or seconds() < due then return end
  due = seconds() + INTERVAL
  shown_on:status(("neutrino: %s (%d s)"):format(format:format(...), seconds() - started))
end

return progress
