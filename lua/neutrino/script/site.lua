--- Reads the sites and gaps of core/splice/spliced.h.
local core = require "neutrino.sys.core"
local ffi = require "ffi"

local site = {}

---@class nt.Site
---@field id integer From 1, within its kernel.
---@field kind "entry"|"exit"|"basic_block"|"instruction"
---@field opcode string? Such as "ld.global.nc.v4.f32".
---@field class string? Such as "float", "memory" or "branch"; docs/lua-api.md lists them.
---@field space string? Of its access: global, shared, local, const, param or generic.
---@field access "load"|"store"|"atomic"|nil
---@field type string? The opcode's first type, such as "f32".
---@field bytes integer? In each lane; nil where only known at run time.
---@field flops integer In each lane; of a basic block, those of its instructions that are not predicated.
---@field file string? The outermost, where code was inlined.
---@field line integer?
---@field ptx_line integer
---@field callee string? At a call, the symbol of the function that it calls.
---@field routine string The symbol of the kernel or device function that holds it.
---@field instructions integer In its basic block.
---@field merged integer? Where ptxas should join shared-memory accesses: the joined bytes on the first, 0 on the rest.
---@field unrolled integer? Likewise where it joins its own later iterations. Only those at a multiple of it count.
---@field tiled boolean Whether it fires once for each row of a tile.
---@field bulk true? Of an instruction that has .bulk in its name.
---@field predicated boolean Whether it has a guard and is not a branch.
---@field has_tensor true? Of a basic block that holds a matrix instruction.
---@field position integer In its basic block, from 1.
---@field pointer integer? The 8-byte word of the kernel's arguments, from 1, that a global address is computed from.
---@field variable string? The shared variable that its address is computed from, as the source names it.
---@field extent integer? That variable's bytes; nil for dynamic shared memory, except on the device.
---@field needed integer? Of a load that a compiler may have widened: the first bytes that must be in bounds.
---@field stack { file: string, line: integer }[]? Its line, then that of each call that it was inlined into.
---@field body nt.BodyInstruction[]? Of a basic block, on the host.

--- Describes an instruction as a site would. Metrics, findings and `nt.by_line` take one in place of a site.
---@class nt.BodyInstruction
---@field opcode string
---@field class string
---@field type string?
---@field space string?
---@field file string?
---@field line integer?
---@field ptx_line integer
---@field flops integer
---@field predicated boolean
---@field position integer
---@field pipe string? That its machine code should run on. This and the rest may be absent from an older run.
---@field slots number? Machine instructions.
---@field passes number? Of those, through the pipe.
---@field delay integer? Cycles that it adds for a warp that has its scheduler to itself.
---@field stalls true? It is the first to wait for a group of loads from global memory.
---@field bytes integer? That a lane accesses, with the accesses that ptxas should join to it.

---@alias nt.SiteFact fun(record: any, strings: any): any

---@param member string
---@return nt.SiteFact
local function text(member)
  return function(record, strings) return record[member] ~= 0 and ffi.string(strings + record[member]) or nil end
end

---@param member string
---@return nt.SiteFact
local function number(member)
  return function(record) return record[member] end
end

---@param record any
---@param name string
---@return boolean
local function has(record, name) return bit.band(record.flags, core.C[name]) ~= 0 end

---@type table<string, string>
local source_names = {}

--- A function's own variable has the function in its symbol.
---@param symbol string
---@return string
local function source_name(symbol)
  if not source_names[symbol] then
    local room = ffi.new("char[?]", 2 ^ 16)
    local name = core.call.demangle(symbol, room, 2 ^ 16) and ffi.string(room) or symbol
    source_names[symbol] = name:match "::([%w_]+)$" or name
  end
  return source_names[symbol]
end

--- One word of what core/splice/sites/describe.c writes of a shared variable.
---@param position integer
---@param convert fun(word: string): any
---@return nt.SiteFact
local function of_variable(position, convert)
  return function(record, strings)
    if record.access == 0 or record.body == 0 then return nil end
    local word = ({ ffi.string(strings + record.body):match "^(%S+) (%d+) (%d+)$" })[position]
    return word and word ~= "0" and convert(word) or nil
  end
end

---@type table<string, nt.SiteFact>
local PUBLIC = {
  id = number "id",
  kind = text "kind",
  opcode = text "opcode",
  class = text "class_name",
  space = text "space",
  access = text "access",
  type = text "type",
  bytes = function(record)
    local has_size = record.access ~= 0 or record.bytes > 0
    return has_size and not has(record, "SITE_SIZED_AT_RUN_TIME") and record.bytes or nil
  end,
  flops = number "flops",
  file = text "file",
  line = function(record) return record.line ~= 0 and record.line or nil end,
  ptx_line = number "ptx_line",
  routine = text "function_name",
  callee = text "callee",
  instructions = number "instructions",
  merged = function(record) return has(record, "SITE_MERGED") and record.merged_bytes or nil end,
  unrolled = function(record) return has(record, "SITE_UNROLLED") and record.merged_bytes or nil end,
  tiled = function(record) return has(record, "SITE_TILED") end,
  bulk = function(record, strings) return (text "opcode"(record, strings) or ""):find "%.bulk" and true or nil end,
  predicated = function(record) return has(record, "SITE_PREDICATED") end,
  has_tensor = function(record) return has(record, "SITE_HAS_TENSOR") or nil end,
  position = number "position",
  pointer = function(record) return record.pointer ~= 0 and record.pointer or nil end,
  variable = of_variable(1, source_name),
  extent = of_variable(2, tonumber),
  needed = of_variable(3, tonumber),
}

---@param record any
---@param strings any
---@param size number Of the strings.
---@return { file: string, line: integer }[]
local function stack_of(record, strings, size)
  local stack, own = {}, ffi.string(strings + record.file)
  local at = record.file + #own + 1
  for file, line in (has(record, "SITE_INLINED") and at < size and ffi.string(strings + at) or ""):gmatch "(%d+) (%d+);" do
    if tonumber(file) < size then
      table.insert(stack, { file = ffi.string(strings + tonumber(file)), line = tonumber(line) })
    end
  end
  if record.line ~= 0 then table.insert(stack, { file = own, line = record.line }) end
  return stack
end

--- With those that only the compiler asks for.
---@type table<string, nt.SiteFact>
site.FACTS = setmetatable({
  -- As one value, by which compilations can be told apart. Each file and each line ends with a zero byte.
  inlined = function(record, strings)
    local parts = {}
    for index, place in ipairs(stack_of(record, strings, math.huge)) do
      parts[index] = ("%s\0%d\0"):format(place.file, place.line)
    end
    return table.concat(parts)
  end,
  inputs = text "inputs",
  outputs = text "outputs",
  tagged_inputs = function(record) return has(record, "SITE_TAGGED_INPUTS") end,
  steered = function(record) return has(record, "SITE_STEERED") end,
  has_variable = function(record, strings) return PUBLIC.variable(record, strings) ~= nil end,
  narrow = function(record) return has(record, "SITE_NARROW") end,
  has_twin = function(record) return record.twin ~= 0 end,
  guarded = function(record) return has(record, "SITE_GUARDED") end,
  conditional = function(record) return has(record, "SITE_CONDITIONAL") end,
  has_mbarrier = function(record) return has(record, "SITE_HAS_MBARRIER") end,
  sized_at_run_time = function(record) return has(record, "SITE_SIZED_AT_RUN_TIME") end,
}, { __index = PUBLIC })

---@param spliced any
---@param array string
---@param type string
---@return any items, integer count, any strings
local function items(spliced, array, type)
  local bytes = ffi.cast("const char *", spliced)
  return ffi.cast("const " .. type .. " *", bytes + spliced[array].offset),
    spliced[array].count,
    bytes + spliced.strings.offset
end

--- A basic block's instructions, from the text that core/splice/sites/describe.c lists them in.
---@param listing string
---@param strings any
---@param size integer Of the strings.
---@return nt.BodyInstruction[]
local function read_body(listing, strings, size)
  local function name(digits)
    local offset = tonumber(digits)
    return offset > 0 and offset < size and ffi.string(strings + offset) or nil
  end
  local body = {}
  for opcode, class, type, space, file, line, ptx_line, flops, predicated, costs in
    listing:gmatch(("(%d+) "):rep(8) .. "(%d)([%d,]*);")
  do
    local pipe, slots, passes, delay, stalls, bytes, joined = costs:match((",(%d+)"):rep(7))
    body[#body + 1] = {
      opcode = name(opcode),
      class = name(class),
      type = name(type),
      space = name(space),
      file = name(file),
      line = line ~= "0" and tonumber(line) or nil,
      ptx_line = tonumber(ptx_line),
      flops = tonumber(flops),
      predicated = predicated == "1",
      position = #body + 1,
      pipe = pipe and name(pipe),
      slots = slots and slots / joined,
      passes = passes and passes / joined,
      delay = tonumber(delay),
      stalls = stalls == "1" or nil,
      bytes = tonumber(bytes),
    }
  end
  return body
end

--- A spliced kernel's sites, and for each a bit for every script that has a probe there.
---@param spliced any
---@return nt.Site[], integer[]
function site.all(spliced)
  local records, count, strings = items(spliced, "sites", "struct site")
  local sites, scripts = {}, {}
  for index = 1, count do
    sites[index] = {}
    scripts[index] = records[index - 1].scripts
    for name, fact in pairs(PUBLIC) do
      -- Storing a nil would take room too.
      local value = fact(records[index - 1], strings)
      if value ~= nil then sites[index][name] = value end
    end
    if has(records[index - 1], "SITE_INLINED") then
      sites[index].stack = stack_of(records[index - 1], strings, spliced.strings.count)
    end
    local listing = sites[index].kind == "basic_block" and text "body"(records[index - 1], strings)
    if listing then sites[index].body = read_body(listing, strings, spliced.strings.count) end
  end
  return sites, scripts
end

---@class nt.Gap
---@field opcode string
---@field reason string
---@field file string?
---@field line integer?
---@field ptx_line integer

--- The gaps, and for each a bit for every script that it concerns.
---@param spliced any
---@return nt.Gap[], integer[]
function site.gaps(spliced)
  local records, count, strings = items(spliced, "gaps", "struct site_gap")
  local gaps, scripts = {}, {}
  for index = 1, count do
    gaps[index] = { reason = text "reason"(records[index - 1], strings) }
    for _, name in ipairs { "opcode", "file", "line", "ptx_line" } do
      gaps[index][name] = PUBLIC[name](records[index - 1], strings)
    end
    local opcode, askers = (gaps[index].opcode or ""):match "^(%S*) ?(%d*)"
    gaps[index].opcode, scripts[index] = opcode, tonumber(askers) or -1
  end
  return gaps, scripts
end

return site
