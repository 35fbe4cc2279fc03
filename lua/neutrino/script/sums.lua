--- From figures for each site to figures for each source line and kernel.
local examples = require "neutrino.script.examples"
local groups = require "neutrino.script.groups"
local mistake = require "neutrino.sys.mistake"
local scripts = require "neutrino.script.scripts"
local site_facts = require("neutrino.script.site").FACTS

local sums = {}

---@class nt.ByLineOptions
---@field split string? A fact of the sites, such as "access", whose values get rows of their own.
---@field inlined boolean? Gives inlined code its own line, unless that is in a library's header.
---@field rank string? The field to sort by, largest first. Otherwise, and among equals, rows keep their order.

local NO_LINES = "kernels with no line information are reported per PTX instruction; "
  .. "compile with %s for source lines"

---@type table<nt.Run, true>
local warned = setmetatable({}, { __mode = "k" })

---@param kernel any
---@param what string
local function need_kernel(kernel, what)
  if type(kernel) ~= "table" or not rawget(kernel, "symbol") then
    mistake.raise("%s takes a kernel first, got %s", what, mistake.show(kernel))
  end
end

---@param rows any
---@param what string
---@return table[]
local function with_sites(rows, what)
  rows = groups.collect(rows, what)
  for _, row in ipairs(rows) do
    if type(row) ~= "table" or type(row.site) ~= "table" then mistake.raise("each row of %s needs a site", what) end
  end
  return rows
end

---@param kernel any
---@param rows any
---@param what string
---@return table[]
local function checked(kernel, rows, what)
  need_kernel(kernel, what)
  return with_sites(rows, what)
end

---@param rows table[]
---@param pick fun(row: table): any
---@return boolean
local function any(rows, pick)
  for _, row in ipairs(rows) do
    if pick(row) ~= nil then return true end
  end
  return false
end

---@param site nt.Site
---@return string key, string where
local function place_of(site)
  if site.file and site.line then return site.line .. ":" .. site.file, site.file:match "[^/]*$" .. ":" .. site.line end
  local where = ("%s at PTX line %d"):format(site.opcode or site.kind, site.ptx_line)
  return where, where
end

sums.place_of = place_of

local LIBRARY_PATHS =
  { "/cuda[^/]*/.*include/", "/nvidia/.*include/", "^/usr/include/", "/triton/language/", "/torch/_inductor/" }

--- A copy of an inlined site, at the innermost line that is the user's.
---@param site nt.Site
---@return nt.Site
local function at_own_line(site)
  for _, place in ipairs(site.stack or {}) do
    local is_own = true
    for _, pattern in ipairs(LIBRARY_PATHS) do
      is_own = is_own and not place.file:find(pattern)
    end
    if is_own then
      local copy = {}
      for fact, held in pairs(site) do
        copy[fact] = place[fact] or held
      end
      return copy
    end
  end
  return site
end

--- Even with -lineinfo some instructions have no line, as in the math library under -G.
---@param kernel nt.Kernel
---@return boolean
local function has_any_line(kernel)
  for _, site in ipairs(kernel.code:sites()) do
    if site.line then return true end
  end
  return false
end

---@param kernel nt.Kernel
---@param rows any
---@param options nt.ByLineOptions?
---@return table[]
function sums.by_line(kernel, rows, options)
  rows, options = checked(kernel, rows, "nt.by_line"), mistake.options(options, "split rank inlined", "nt.by_line")
  local split, rank = options.split, options.rank
  mistake.need(split or "", "string", "the split of nt.by_line")
  mistake.need(rank or "", "string", "the rank of nt.by_line")
  if split and not site_facts[split] and not any(rows, function(row) return row.site[split] end) then
    mistake.raise("a site has no fact called '%s' to split by", split)
  end
  local fields, seen = {}, { line = true }
  for _, row in ipairs(rows) do
    for field, held in pairs(row) do
      if type(held) == "number" and not seen[field] then
        fields[#fields + 1] = field
        seen[field] = true
      end
    end
  end
  if rank and #rows > 0 and not seen[rank] then mistake.raise("no row has a number called '%s' to rank by", rank) end

  local lines, by_key, has_lines = {}, {}, false
  for _, row in ipairs(rows) do
    local site = options.inlined and at_own_line(row.site) or row.site
    local key, where = place_of(site)
    key = tostring(split and site[split]) .. " " .. key
    local line = by_key[key] or { site = site, where = where, file = site.file, line = site.line }
    if not by_key[key] then
      table.insert(lines, line)
      by_key[key] = line
    end
    for _, field in ipairs(fields) do
      line[field] = (line[field] or 0) + (row[field] or 0)
    end
    if type(row.first) == "table" and not line.first then
      line.first, line.thread = row.first, examples.thread_of(row.first)
      line.place = row.first.address and examples.place_of(row.first) or nil
    end
    if split then line[split] = site[split] end
    has_lines = has_lines or site.line ~= nil
  end
  if rank then lines = groups.rank(lines, rank) end
  if #lines > 0 and not has_lines and kernel.run and not warned[kernel.run] and not has_any_line(kernel) then
    warned[kernel.run] = true
    kernel.run:warn(NO_LINES:format(kernel.code.lines_option or "-lineinfo"))
  end
  return lines
end

---@param kernel any
---@param site any
---@return string
function sums.where(kernel, site)
  need_kernel(kernel, "nt.where")
  mistake.need(site, "table", "the site of nt.where")
  return sums.by_line(kernel, { { site = site } })[1].where
end

---@param row table
---@param instruction nt.BodyInstruction
---@return table
local function copy_for(row, instruction)
  local copy = {}
  for field, held in pairs(row) do
    copy[field] = held
  end
  copy.site, copy.file, copy.line = instruction, instruction.file, instruction.line
  return copy
end

---@param rows any
---@param options any
---@return table[]
function sums.by_instruction(rows, options)
  local skip_predicated = mistake.options(options, "skip_predicated", "nt.by_instruction").skip_predicated
  local spread = {}
  for _, row in ipairs(with_sites(rows, "nt.by_instruction")) do
    if not row.site.body then spread[#spread + 1] = row end
    for _, instruction in ipairs(row.site.body or {}) do
      if not (skip_predicated and instruction.predicated) then spread[#spread + 1] = copy_for(row, instruction) end
    end
  end
  return spread
end

--- The values of the facts that a metric's name may have in braces.
local VALUES = {
  access = "load store atomic",
  class = "integer float logic compare move convert memory texture tensor warp barrier fence branch call exit other",
}

--- Adds the metrics that a name stands for, each with what gives a row's part of it.
---@param parts table<string, fun(row: table): number?>
---@param name string
---@param field string
local function expand(parts, name, field)
  local before, fact, after = name:match "^(.-){(%a+)}(.*)$"
  if not VALUES[fact] then
    parts[name] = function(row) return row[field] end
    return
  end
  for value in VALUES[fact]:gmatch "%S+" do
    parts[before .. value .. after] = function(row)
      local own = row.site[fact]
      return (own == "unknown" and "other" or own) == value and row[field] or nil
    end
  end
end

--- The scripts that an earlier release saved in a run had no `sparse` to give.
---@param kernel nt.Kernel
---@return boolean
local function is_from_an_earlier_release(kernel)
  return scripts.current ~= nil and scripts.current.source.from_run == true and not kernel.run.setup.checks_fields
end

---@param kernel nt.Kernel
---@param rows any
---@param fields any
---@param options any
function sums.metrics(kernel, rows, fields, options)
  rows = checked(kernel, rows, "nt.sum_metrics")
  options = mistake.options(options, "unit basis sparse", "nt.sum_metrics")
  kernel:need_run "nt.sum_metrics"
  local may_lack = #rows == 0 or options.sparse or is_from_an_earlier_release(kernel)
  mistake.need(fields, "table", "the metrics of nt.sum_metrics")
  local names, parts = {}, {}
  for name, field in pairs(fields) do
    mistake.need(name, "string", "a metric's name")
    if not may_lack and not any(rows, function(row) return row[field] end) then
      mistake.raise("no row has a field %s to sum; if that may be so, give { sparse = true }", mistake.show(field))
    end
    expand(parts, name, field)
  end
  for name in pairs(parts) do
    names[#names + 1] = name
  end
  table.sort(names)
  -- A sum of 0 would pass for a count.
  if kernel.probed == 0 and #rows == 0 then return end
  for _, name in ipairs(names) do
    kernel:metric(name, kernel.metrics and kernel.metrics[name] or 0, { unit = options.unit, basis = options.basis })
    for _, row in ipairs(rows) do
      local held = parts[name](row)
      if held then kernel:metric(name, held, { site = row.site }) end
    end
  end
end

---@param kernel nt.Kernel
---@param title string
---@param choose any
function sums.list_sites(kernel, title, choose)
  local rows = checked(kernel, {}, "nt.list_sites")
  mistake.need(choose, "function", "what nt.list_sites chooses with")
  for site in kernel:sites() do
    if choose(site) then rows[#rows + 1] = { site = site, sites = 1 } end
  end
  if #rows == 0 then return end
  kernel:table(title, sums.by_line(kernel, rows, { split = "opcode" }), "where as Line, opcode, sites", { limit = 20 })
end

return sums
