--- An array of C structs that takes a few megabytes however long it grows: the pages that are not in use wait in a
--- temporary file that has no name.
local ffi = require "ffi"
local libc = require "neutrino.sys.libc"

local band, rshift = bit.band, bit.rshift

local PAGE_BITS, PAGE_ITEMS, SLOTS = 6, 64, 1024

--- Items are numbered from 1, and a reference to one lasts until the next call.
---@class nt.Store
---@field count integer
---@field push fun(self: nt.Store): any A new item, of zeros.
---@field get fun(self: nt.Store, number: integer): any
---@field edit fun(self: nt.Store, number: integer): any Likewise, to be changed.

---@class nt.Spool: nt.Store
---@field page_type ffi.ctype*
---@field page_bytes integer
---@field slots table<integer, { page: integer, changed: boolean, items: any }>
---@field descriptor integer?
local Spool = {}
Spool.__index = Spool

---@param item ffi.ctype*
---@return nt.Spool
function Spool.new(item)
  local page_type = ffi.typeof("$[$]", item, PAGE_ITEMS)
  return setmetatable({ count = 0, page_type = page_type, page_bytes = ffi.sizeof(page_type), slots = {} }, Spool)
end

---@return string
local function temporary_folder() return (os.getenv "TMPDIR" or ""):match ".+" or "/tmp" end

local function fail()
  local cause = libc.cause()
  error(
    ("cannot keep the run's index in %s: %s; set TMPDIR to a folder with room"):format(temporary_folder(), cause),
    0
  )
end

---@return integer
local function nameless_file()
  local pattern = temporary_folder() .. "/neutrino-XXXXXX"
  local name = ffi.new("char[?]", #pattern + 1, pattern)
  local descriptor = libc.mkstemp(name)
  if descriptor < 0 then fail() end
  os.remove(ffi.string(name))
  return descriptor
end

--- Gives a page its slot.
---@param page integer
---@param is_new boolean?
---@return { page: integer, changed: boolean, items: any }
function Spool:turn_to(page, is_new)
  local slot, size = self.slots[band(page, SLOTS - 1)], self.page_bytes
  if not slot then
    slot = { page = page, changed = false, items = self.page_type() }
    self.slots[band(page, SLOTS - 1)] = slot
    return slot
  end
  if slot.changed then
    self.descriptor = self.descriptor or nameless_file()
    if libc.pwrite(self.descriptor, slot.items, size, slot.page * size) ~= size then fail() end
  end
  if is_new then
    ffi.fill(slot.items, size)
  elseif libc.pread(self.descriptor, slot.items, size, page * size) ~= size then
    fail()
  end
  slot.page, slot.changed = page, false
  return slot
end

---@param number integer
---@return any
function Spool:get(number)
  local page = rshift(number - 1, PAGE_BITS)
  local slot = self.slots[band(page, SLOTS - 1)]
  if slot.page ~= page then slot = self:turn_to(page) end
  return slot.items[band(number - 1, PAGE_ITEMS - 1)]
end

---@param number integer
---@return any
function Spool:edit(number)
  local item = self:get(number)
  self.slots[band(rshift(number - 1, PAGE_BITS), SLOTS - 1)].changed = true
  return item
end

---@return any
function Spool:push()
  if band(self.count, PAGE_ITEMS - 1) == 0 then self:turn_to(rshift(self.count, PAGE_BITS), true) end
  self.count = self.count + 1
  return self:edit(self.count)
end

return Spool
