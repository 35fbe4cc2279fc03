--- A row of the report: one kernel's code under one label.
local groups = require "neutrino.script.groups"
local list = require "neutrino.sys.list"
local mistake = require "neutrino.sys.mistake"
local scripts = require "neutrino.script.scripts"

---@class nt.Caller
---@field file string?
---@field line integer?
---@field operator string?
---@field launches integer
---@field time_ns integer
---@field untimed integer Launches that its time leaves out.

--- Inside the program a kernel has only what describes its code; the counts are the report's.
---@class nt.Kernel
---@field id string A hash of its code.
---@field name string
---@field symbol string
---@field label string Unique in the run.
---@field instructions integer In its PTX.
---@field registers integer Unprobed, as are the next three.
---@field spill_bytes integer
---@field shared_bytes integer
---@field blocks_per_sm integer At its first launch.
---@field block integer[] Likewise.
---@field range string? Likewise.
---@field has_children boolean It launches kernels, so its launches' shapes say little of its work.
---@field may_round_differently boolean
---@field unreached nt.Gap[]
---@field launches integer
---@field chosen integer
---@field probed integer
---@field light integer Probed launches that went without the probes of costly scripts.
---@field fully_counted integer The other probed ones, unless they were lost.
---@field unprobed_reason string?
---@field dropped integer
---@field lost integer
---@field lost_reason string?
---@field unknown_tensor_copies integer
---@field in_graphs integer Launches that were nodes of graphs.
---@field untimed integer Launches that neither time includes.
---@field untimed_reason string?
---@field time_ns integer Of its unprobed launches.
---@field probed_time_ns integer
---@field trials integer Launches that an autotuner timed.
---@field trial_time_ns integer Their part of the two times.
---@field callers nt.Caller[] Those with the most launches first.
---@field callers_by_key table<string, nt.Caller>
---@field tensors string[] The labels of those of its first launch.
---@field generated_source string? The file in the run that holds it, if a compiler wrote it.
---@field metrics table<string, number>
---@field covers table<string, integer> How many launches each metric covers, if it misses any.
---@field partial_metrics table<string, number> Those taken out of `metrics`, because a map was full.
---@field maps table[] Those of scripts that have no report callback, as the summary has them.
---@field lines { file: string, line: integer, metrics: table<string, number> }[]
---@field work table<string, number>? What scripts have given to `:note_work`.
---@field verdict string?
---@field verdict_ns integer?
---@field code nt.KernelCode
---@field run nt.Run?
---@field first_launch { issued_ns: number, order: integer }
---@field number integer Its place in the run, from 1.
---@field first_entry integer? Of its launches in the index, as is `last_entry`.
---@field last_entry integer?
---@field lines_by_place table<string, table>
local Kernel = {}
Kernel.__index = Kernel

local SHOWN_ROWS, TIME_UNITS = 10, { ns = true, cycles = true }

--- What a script may use.
Kernel.METHODS = "sites site metric table plot finding note_work"
Kernel.FIELDS = "id name symbol label launches chosen probed light unprobed_reason dropped lost lost_reason time_ns "
  .. "probed_time_ns untimed untimed_reason in_graphs block range instructions registers spill_bytes shared_bytes "
  .. "blocks_per_sm may_round_differently unreached trials trial_time_ns callers tensors generated_source "
  .. "metrics covers partial_metrics maps lines work has_children"

---@param code nt.KernelCode
---@param label string
---@param run nt.Run?
---@return nt.Kernel
function Kernel.new(code, label, run)
  local kernel = setmetatable({ code = code, label = label, run = run }, Kernel) ---@type any
  for name in ("id name symbol instructions registers spill_bytes shared_bytes has_children"):gmatch "%S+" do
    kernel[name] = code[name]
  end
  if run then
    for name in
      ("launches chosen probed dropped lost untimed in_graphs unknown_tensor_copies time_ns probed_time_ns"):gmatch "%S+"
    do
      kernel[name] = 0
    end
    kernel.trials, kernel.trial_time_ns, kernel.callers, kernel.callers_by_key, kernel.tensors = 0, 0, {}, {}, {}
    kernel.light, kernel.fully_counted, kernel.covers, kernel.partial_metrics = 0, 0, {}, {}
    kernel.metrics, kernel.maps, kernel.lines, kernel.lines_by_place = {}, {}, {}, {}
  end
  return kernel
end

---@param what string
---@return nt.Run
function Kernel:need_run(what)
  return self.run or mistake.raise("%s needs the whole run, so it belongs in a report callback", what)
end

--- The sites at which this script's probes fire.
---@return nt.Site[]|fun(): nt.Site
function Kernel:sites()
  local own, all, owners = {}, self.code:sites()
  local script = scripts.current
  for index, site in ipairs(all) do
    if not script or script.sites_bit and bit.band(bit.rshift(owners[index], script.sites_bit), 1) == 1 then
      own[#own + 1] = site
    end
  end
  return list.of(own)
end

--- The site with that number, as `op.id` gives it on the device.
---@param id integer
---@return nt.Site?
function Kernel:site(id) return self.code:sites()[id] end

--- Sets a metric, or with `site`, adds to it and to that site's source line.
---@param name string
---@param value number
---@param options nt.MetricOptions?
function Kernel:metric(name, value, options)
  local run = self:need_run "kernel:metric"
  options = mistake.options(options, "unit basis additive site covers cure", "kernel:metric")
  value = run.registry:admit(name, value, options)
  run.registry:settle_additive(name, options.additive)
  local info = run.registry.info[name]
  if self.light > 0 and scripts.current.costly then
    self.covers[name], info.cure, info.costly = self.fully_counted, scripts.current.costly, true
  elseif options.covers then
    mistake.need(options.covers, "number", "how many launches a metric covers")
    mistake.need(options.cure or "", "string", "a metric's cure")
    self.covers[name], info.cure = math.floor(math.max(options.covers, 0)), options.cure
  end
  if options.site == nil then
    self.metrics[name] = value
    return
  end
  -- An instruction of a basic block's body has a place, but no id.
  local site = type(options.site) == "table" and options.site.ptx_line and options.site
    or self.code:sites()[type(options.site) == "table" and options.site.id or options.site]
  if not site then
    mistake.raise("a metric's site must be one of kernel:sites(), got %s", mistake.show(options.site))
  end
  self.metrics[name] = (self.metrics[name] or 0) + value
  run.registry.info[name].by_site = true
  if site.file and site.line then
    local place = site.line .. ":" .. site.file
    if not self.lines_by_place[place] then
      self.lines_by_place[place] = { file = run:relative(site.file), line = site.line, metrics = {} }
      table.insert(self.lines, self.lines_by_place[place])
    end
    local metrics = self.lines_by_place[place].metrics
    metrics[name] = (metrics[name] or 0) + value
  end
end

--- Adds a table under the kernel, unless there are no rows. The terminal shows ten of them by default.
---@param title string
---@param rows nt.RowSource
---@param columns string Such as "where as Line, requests, efficiency:ratio".
---@param options { limit: integer?, show: boolean? }?
function Kernel:table(title, rows, columns, options)
  local run = self:need_run "kernel:table"
  rows, options = groups.collect(rows, "kernel:table"), mistake.options(options, "limit show", "kernel:table")
  mistake.need(columns, "string", "the columns of kernel:table")
  if #rows == 0 then return end
  run:table(title, rows, { kernel = self, columns = columns, limit = options.limit or SHOWN_ROWS, show = options.show })
end

--- Adds a plot under the kernel. If an axis is a time, the subtitle says where that comes from.
---@param data any
---@param options table? As those of `run:plot`, and a `title`, which is by default the kernel's label.
function Kernel:plot(data, options)
  local run, all = self:need_run "kernel:plot", { kernel = self }
  mistake.need(options or {}, "table", "the options of kernel:plot")
  for name, value in pairs(options or {}) do
    all[name] = value
  end
  local title, units = all.title or self.label, type(all.units) == "table" and all.units or {}
  if TIME_UNITS[units.x] or TIME_UNITS[units.y] then
    mistake.need(all.subtitle or "", "string", "a plot's subtitle")
    all.subtitle = (all.subtitle and all.subtitle .. "; time is " or "Time is ") .. run:describe_times()
  end
  all.title = nil
  run:plot(title, data, all)
end

--- Adds advice about the kernel.
---@param message string
---@param site nt.Site|integer|nil
---@param removes table|function|nil What its cure takes from the kernel's work.
function Kernel:finding(message, site, removes)
  self:need_run("kernel:finding"):finding(message, { kernel = self, site = site, removes = removes })
end

--- Sets amounts in `work`, from which `estimate` makes a time. They are not reported.
---@param amounts table<string, number>
function Kernel:note_work(amounts)
  self:need_run "kernel:note_work"
  mistake.need(amounts, "table", "the amounts of kernel:note_work")
  self.work = self.work or {}
  for name, amount in pairs(amounts) do
    mistake.need(amount, "number", "each amount of kernel:note_work")
    self.work[name] = amount
  end
end

---@return fun(): nt.Launch?
function Kernel:probed_launches() return self:need_run("a kernel as a map's scope"):each_launch(self, true) end

return Kernel
