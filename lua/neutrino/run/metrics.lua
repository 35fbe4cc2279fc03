--- The rules that a run's metrics share: one script sets a name, with one unit and basis.
local mistake = require "neutrino.sys.mistake"
local scripts = require "neutrino.script.scripts"

---@class nt.MetricOptions
---@field unit string? Such as "bytes", "ns", "cycles" or "ratio". By default "count".
---@field basis "counted"|"measured"|"modelled"|nil "measured" becomes "modelled" on the CPU device. By default,
---it is "measured" for a time or a rate, and otherwise "counted".
---@field additive boolean? Whether a kernel's value is a sum over its probed launches, which `diff` divides by them.
---@field covers integer? How many of a kernel's launches it covers, if not all. `diff` then fails a limit on it.
---@field cure string? What the user can do about that.
---@field site nt.Site|integer|nil Only for a kernel's metric, whose value is then the sum over sites.

---@class nt.MetricInfo: nt.MetricDescription
---@field unit string
---@field basis string
---@field additive boolean?
---@field cure string? If it misses launches, how to have it cover them.
---@field costly true? Whether those are light launches.
---@field by_site boolean? Whether it is a sum over sites, and so has source lines where the code has them.

---@class nt.Metrics
---@field count integer
---@field places table<string, integer> In the order first set.
---@field info table<string, nt.MetricInfo>
---@field owners table<string, nt.Script>
---@field time_basis string
local Metrics = {}
Metrics.__index = Metrics

---@param time_basis "measured"|"modelled"
---@return nt.Metrics
function Metrics.new(time_basis)
  return setmetatable({ count = 0, places = {}, info = {}, owners = {}, time_basis = time_basis }, Metrics)
end

--- The names of `values`, in the order first set.
---@param values table<string, any>
---@return string[]
function Metrics:in_order(values)
  local names, places = {}, self.places
  for name in pairs(values) do
    if places[name] then names[#names + 1] = name end
  end
  table.sort(names, function(a, b) return places[a] < places[b] end)
  return names
end

--- Whether a kernel's metric is a sum over launches, if its script does not say: all but ratios and rates are.
---@param name string
---@param unit string
---@return boolean
function Metrics.is_additive_by_default(name, unit)
  return not (unit == "ratio" or unit:find "[/%%]" or (unit .. name):find "[ _]per[ _]")
end

local TIME_UNITS = { ns = true, us = true, ms = true, s = true, cycles = true, cycle = true }

--- Whether it is a time, or has one on either side of a /.
---@param unit string
---@return boolean
local function has_time(unit) return TIME_UNITS[unit:match "^[^/]*"] or TIME_UNITS[unit:match "[^/]*$"] or false end

--- Settles whether a kernel's metric, which has been admitted, is a sum over launches.
---@param name string
---@param additive any
function Metrics:settle_additive(name, additive)
  local info = self.info[name]
  if additive == nil then
    if info.additive == nil then info.additive = Metrics.is_additive_by_default(name, info.unit) end
    return
  end
  mistake.need(additive, "boolean", "a metric's additive")
  if info.additive == not additive then
    mistake.raise("metric '%s' was first given additive = %s", name, tostring(info.additive))
  end
  info.additive = additive
end

--- Checks a metric that is being set, and returns its value as a number.
---@param name any
---@param value any
---@param options nt.MetricOptions
---@return number
function Metrics:admit(name, value, options)
  mistake.need(name, "string", "a metric's name")
  local number = (type(value) == "number" or type(value) == "cdata") and tonumber(value)
  if not number then mistake.raise("metric '%s' needs a number, got %s", name, mistake.show(value)) end
  if options.unit ~= nil then mistake.need(options.unit, "string", "a metric's unit") end
  if options.basis ~= nil then mistake.need_one_of(options.basis, "counted measured modelled", "a metric's basis") end
  local basis = options.basis == "measured" and self.time_basis or options.basis
  local info, owner = self.info[name], self.owners[name]
  if not info then
    self.count = self.count + 1
    self.places[name], self.owners[name] = self.count, scripts.current
    local unit = options.unit or "count"
    local described = scripts.current.metric_descriptions[name] or {}
    self.info[name] = {
      unit = unit,
      basis = basis or has_time(unit) and self.time_basis or "counted",
      headline = described.headline,
      lines_from = described.lines_from,
    }
  elseif owner ~= scripts.current then
    mistake.raise("metric '%s' is set by %s too; a name belongs to one script", name, owner.source.shown)
  elseif (options.unit or info.unit) ~= info.unit or (basis or info.basis) ~= info.basis then
    mistake.raise("metric '%s' was first given the unit %s and the basis %s", name, info.unit, info.basis)
  end
  return number --[[@as number]]
end

return Metrics
