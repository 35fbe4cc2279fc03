--- What a reader keeps of each launch, allocation and text: where it is in the journal, and little else.
--- A report keeps all of them, in spools that its processes share. Inside the program only those still in use are kept,
--- in memory.
local Spool = require "neutrino.run.journal.spool"
local ffi = require "ffi"

-- Offsets are doubles so that reading one makes no garbage. A number of 0 means none.
local ITEMS = {
  launches = ffi.typeof [[struct {
    double frame, result;   /* the offsets of their headers */
    int32_t moment;         /* how many allocation events came before it */
    int32_t first_part, last_part;
    int32_t process, row;   /* in the run */
    int32_t next;           /* of the same row */
  }]],
  parts = ffi.typeof [[struct {
    double offset, bytes, count, dropped, thinned;
    int32_t owner; /* a map's index; or for what a callback returned, -1 less its script's */
    int32_t next;  /* of the same launch */
    uint32_t checksum;
  }]],
  events = ffi.typeof [[struct {
    double base, bytes, start_ns, end_ns;
    int32_t id; /* the number of the event that made the allocation */
    uint32_t name, kind;
    int32_t device;
    bool freed, is_replaced;
    bool was_unused; /* it was replaced before any launch could see it */
  }]],
  snapshots = ffi.typeof "struct { int32_t event; }",
  texts = ffi.typeof "struct { double offset, bytes; }",
}

---@class nt.Index
---@field is_whole boolean Whether nothing is ever forgotten.
---@field launches nt.Store
---@field parts nt.Store
---@field events nt.Store
---@field snapshots nt.Store
---@field texts nt.Store

--- A store in memory, whose items are dropped by setting them to nil.
---@class nt.Shelf: nt.Store
---@field item ffi.ctype*
---@field items table<integer, any>
local Shelf = {}
Shelf.__index = Shelf

function Shelf:get(number) return self.items[number] end
Shelf.edit = Shelf.get

function Shelf:push()
  self.count = self.count + 1
  self.items[self.count] = self.item()
  return self.items[self.count]
end

local index = {}

---@param is_whole boolean
---@return nt.Index
function index.new(is_whole)
  local made = {} ---@type any
  made.is_whole = is_whole
  for name, item in pairs(ITEMS) do
    made[name] = is_whole and Spool.new(item) or setmetatable({ item = item, items = {}, count = 0 }, Shelf)
  end
  return made
end

return index
