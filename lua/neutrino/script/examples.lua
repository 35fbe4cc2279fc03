--- Words for the records that checks keep as examples: which thread saved one, and what its address is part of.
local mistake = require "neutrino.sys.mistake"

local examples = {}

--- No allocation is this low.
local NULL_PAGE = 2 ^ 21

---@param record any
---@param what string
local function need_record(record, what)
  if type(record) ~= "table" or not (record.launch and record.site and record.block) then
    mistake.raise("%s needs a record of a log or an array, got %s", what, mistake.show(record))
  end
end

---@param record table
---@return string
function examples.thread_of(record)
  need_record(record, "nt.thread_of")
  local launch = record.launch
  local process = launch.rank and " of rank " .. launch.rank or ""
  return ("%s, launch %d%s"):format(launch:thread_name(record.block, record.thread), launch.nth, process)
end

---@param allocation { name: string?, arg: integer?, bytes: number }
---@return string
function examples.name_of(allocation)
  mistake.need(allocation, "table", "the allocation of nt.name_of")
  local name = allocation.name or allocation.arg and "argument " .. allocation.arg or "an allocation"
  return ("%s (%d bytes)"):format(name, allocation.bytes)
end

---@param offset number
---@param bytes integer
---@param allocation table
---@return string, number
local function relation(offset, bytes, allocation)
  local size, name = allocation.bytes, examples.name_of(allocation)
  if allocation.freed then return ("is %d bytes into %s, which has been freed"):format(offset, name), 0 end
  if offset < 0 then return ("is %d bytes before %s"):format(-offset, name), -offset end
  if offset + bytes <= size then return ("is %d bytes into %s"):format(offset, name), 0 end
  if offset < size then return ("runs %d bytes over the end of %s"):format(offset + bytes - size, name), 0 end
  if offset == size then return "is just past the end of " .. name, 0 end
  return ("is %d bytes past the end of %s"):format(offset - size, name), offset - size
end

---@param record table
---@return string, number
function examples.place_of(record)
  need_record(record, "nt.place_of")
  local launch, site, bytes = record.launch, record.site, record.bytes or record.site.bytes or 1
  if site.variable and record.offset then
    return relation(record.offset, bytes, { name = site.variable, bytes = site.extent or launch.shared })
  end
  local address = tonumber(record.address) or mistake.raise "nt.place_of needs a record with a field called address"
  local absolute = "is at 0x" .. bit.tohex(record.address + 0ULL):gsub("^0+(.)", "%1")
  if site.space ~= "global" then return ("%s in %s memory"):format(absolute, site.space), 0 end
  if address < NULL_PAGE then return absolute .. ", as through a null pointer", 0 end
  local origin = launch:origin(site)
  local allocation = origin or launch:nearest_allocation(address)
  if not allocation then return absolute .. ", with nothing allocated", math.huge end
  local place, gap = relation(address - allocation.base, bytes, allocation)
  if not origin and gap >= 2 ^ 32 then return absolute .. ", far from every allocation", gap end
  local element = launch:element(address, site)
  return element and place .. ", at " .. element or place, gap
end

local MOST_FINDINGS = 3

---@param kernel nt.Kernel
---@param title string
---@param lines table[]
---@param describe fun(line: table): string, string?
---@param columns string?
function examples.list_finds(kernel, title, lines, describe, columns)
  mistake.need(kernel, "table", "the kernel of nt.list_finds")
  mistake.need(lines, "table", "the lines of nt.list_finds")
  mistake.need(describe, "function", "what nt.list_finds describes a line with")
  mistake.need(columns or "", "string", "the columns of nt.list_finds")
  for rank, line in ipairs(lines) do
    if line.first then
      local words, remark = describe(line)
      local message = ("%s, in %s%s"):format(words, line.thread, remark and "; " .. remark or "")
      if rank <= MOST_FINDINGS then kernel:finding(message, line.site) end
    end
  end
  kernel:table(
    title,
    lines,
    ("where as Line, %splace as The first, thread as In"):format(columns and columns .. ", " or "")
  )
end

return examples
