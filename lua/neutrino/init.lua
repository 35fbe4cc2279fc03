--- What a script gets from `require "neutrino"`. docs/lua-api.md is the reference.
local Context = require "neutrino.compiler.context"
local aggregates = require "neutrino.script.aggregates"
local builtins = require "neutrino.compiler.builtins"
local core = require "neutrino.sys.core"
local estimate = require "neutrino.model.estimate"
local examples = require "neutrino.script.examples"
local freeze = require "neutrino.compiler.freeze"
local groups = require "neutrino.script.groups"
local int64 = require "neutrino.compiler.int64"
local interpreter = require "neutrino.compiler.interpreter"
local intervals = require "neutrino.script.intervals"
local maps = require "neutrino.script.maps"
local mistake = require "neutrino.sys.mistake"
local others = require "neutrino.script.others"
local parameters = require "neutrino.script.parameters"
local scripts = require "neutrino.script.scripts"
local sums = require "neutrino.script.sums"
local value = require "neutrino.compiler.value"

---@class neutrino
local nt = {}

---@alias nt.TypeName "u32"|"s32"|"u64"|"s64"|"f32"|"f64"|"b64"

--- A site, and the values that exist there at run time.
---@class nt.Op: nt.Site
---@field addr integer This lane's address, in the matched space.
---@field bytes integer
---@field rows integer Of a tensor-map copy, in a probe of whole boxes; otherwise 1.
---@field offset integer? From the start of the shared `variable`.
---@field kernel string Its name.
---@field runtime_id integer As `id`, but no constant, so that sites can share their code.
---@field tags integer[] Of the inputs; see `nt.tag`.
---@field steering integer The largest tag on its guard and its addresses.
---@field taken boolean At a branch.
---@field mbarrier integer The shared address of the mbarrier that the instruction uses or signals.
---@field inputs any[] As they were before the instruction.
---@field outputs any[] Only in a probe that fires after it.

--- A value that `--set NAME=VALUE` can change. It has the type of its default.
---@generic T: number|string|boolean
---@param name string
---@param default T
---@param description string?
---@return T
function nt.param(name, default, description) return parameters.declare(name, default, description) end

--- For a script that looks for mistakes. It declares the parameter `fail`, which such scripts share.
---@param choices string Words for what its values mean.
---@return nt.Gate
function nt.gate(choices) return parameters.gate(choices) end

--- A variable of each thread that probes share. It is zero when the kernel starts.
---@param type nt.TypeName
---@return integer
function nt.reg(type)
  scripts.declaring "nt.reg"
  local known = value.TYPES[type]
    or mistake.raise("a register's type must be %s, got %s", value.TYPE_NAMES, mistake.show(type))
  return setmetatable({ type = known, state = scripts.new_state(known.bits) }, Context.Register) --[[@as any]]
end

--- Runs `body` on the device at each of `sites`, which are separated by spaces.
---@param sites string
---@param options { when: "before"|"after"?, boxes: boolean? }|any
---@param body fun(op: nt.Op)|any
---@overload fun(sites: string, body: fun(op: nt.Op))
function nt.probe(sites, options, body)
  local script = scripts.declaring "nt.probe"
  if body == nil and type(options) ~= "table" then
    options, body = { when = "before" }, options
  end
  mistake.need(sites, "string", "a probe's sites")
  mistake.need(body, "function", "a probe's body")
  options = mistake.options(options, "when boxes", "nt.probe")
  local when, boxes = options.when or "before", options.boxes or nil
  mistake.need(boxes or false, "boolean", "boxes")
  mistake.need_one_of(when, "before after", "when")
  local added, problem = core.try(core.call.probes_add, scripts.probe_set, sites, when == "after", script.index)
  if not added then mistake.raise("%s", problem) end
  table.insert(
    scripts.probes,
    { sites = sites, body = body, after = when == "after", boxes = boxes, script = script.index }
  )
end

--- Runs `callback` on the host.
---@param event "report"
---@param callback fun(run: nt.Run)
---@overload fun(event: "report:kernel", callback: fun(run: nt.Run, kernel: nt.Kernel))
---@overload fun(event: "launch", callback: fun(launch: nt.Launch))
---@overload fun(event: "result", callback: fun(launch: nt.Launch): any)
---@overload fun(event: "finish", callback: fun())
function nt.on(event, callback)
  local script = scripts.declaring "nt.on"
  mistake.need_one_of(event, "launch result finish report report:kernel", "an event")
  mistake.need(callback, "function", "a callback")
  if event == "report:kernel" then
    return nt.on("report", function(run)
      for kernel in run:probed_kernels() do
        (callback --[[@as function]])(run, kernel)
      end
    end)
  end
  script.callbacks[event] = script.callbacks[event] or {}
  table.insert(script.callbacks[event], callback)
end

--- Tells reports how to present one of this script's metrics.
---@param name string
---@param description nt.MetricDescription
function nt.describe_metric(name, description)
  local script = scripts.declaring "nt.describe_metric"
  mistake.need(name, "string", "a metric's name")
  description = mistake.options(description, "headline lines_from", "nt.describe_metric")
  local headline, lines_from = description.headline, description.lines_from
  if headline ~= nil and not (type(headline) == "number" and headline >= 1 and headline % 1 == 0) then
    mistake.raise("a metric's headline must be a rank from 1, got %s", mistake.show(headline))
  end
  if lines_from ~= nil then mistake.need(lines_from, "string", "a metric's lines_from") end
  script.metric_descriptions[name] = { headline = headline, lines_from = lines_from }
end

--- Loads another script, once in a run, and gives what it returns. Its callbacks run before this one's.
---@param name string A path from this script's folder, or a bundled probe.
---@param options { costly: boolean?, cure: string?, report: boolean? }? A light launch goes without a costly script's
---probes. `cure` tells the user how to have it see every launch. With `report = false`, this one reports for it.
---@return any
function nt.use(name, options)
  local script = scripts.declaring "nt.use"
  mistake.need(name, "string", "a script's name")
  local source = scripts.find(name, script.source.path:match "^(.*)/")
  if not source then return mistake.raise("no script is called '%s'", name) end
  options = mistake.options(options, "costly cure report", "nt.use")
  mistake.need(options.costly or false, "boolean", "costly")
  mistake.need(options.cure or "", "string", "a cure")
  mistake.need(options.report or false, "boolean", "report")
  local costly = options.costly and (options.cure or ("name %s on the command line"):format(name)) or nil
  return scripts.use(source, costly, options.report == false)
end

--- The names of the run's scripts that have probes, but for this one and those that it uses. One that it uses as
--- costly counts if it sees every launch all the same. For callbacks.
---@return string[]
function nt.other_scripts() return others.names() end

--- For a script that reads a clock: has the report warn if other scripts have probes, since those take time too.
---@param what string What they distort, such as "its cycles".
function nt.warn_unless_alone(what)
  scripts.declaring "nt.warn_unless_alone"
  mistake.need(what, "string", "what other probes distort")
  nt.on("report", function(run) others.warn(run, what) end)
end

--- Gives a function for a `launch` callback, which tells whether a launch is the first with its shape and sizes.
---@param most number? It is true of at most this many launches of a kernel.
---@return fun(launch: nt.Launch): boolean
function nt.first_of_like(most)
  mistake.need(most or 0, "number", "the most of nt.first_of_like")
  return require "neutrino.script.like_launches"(most or math.huge)
end

--- Records that threads append.
---@param name string
---@param fields string[] Each is "NAME:TYPE".
---@param options { durable: boolean?, limit: integer?, sample: boolean|"blocks"|"ranks"? }? A durable log survives a
---kernel that faults. With `sample`, a full one keeps an even sample of its records, or of its blocks.
---@return nt.Log
function nt.log(name, fields, options) return maps.log(name, fields, options) end

--- A record for each thread, warp or block.
---@param name string
---@param fields string[] Each is "NAME:TYPE".
---@param options { per: "thread"|"warp"|"block"|nil, sample: boolean? }? With `sample`, a large one keeps some blocks.
---@return nt.Array
function nt.array(name, fields, options) return maps.array(name, fields, options) end

--- Sums over a launch, or over each of its sites.
---@param name string
---@param fields string[] Each is "NAME:TYPE".
---@param options { per: "kernel"|"site", by_pattern: boolean? }?
---@return nt.Counter
function nt.counter(name, fields, options) return maps.counter(name, fields, options) end

--- Sums, extremes or the last values for each key.
---@param name string
---@param keys string[] Each is "NAME:TYPE", as is each field.
---@param fields string[]
---@param options { per: "kernel"|"site"|nil, capacity: integer? }?
---@return nt.Hash
function nt.hash(name, keys, fields, options) return maps.hash(name, keys, fields, options) end

---@class nt.ShadowOptions
---@field space "global"|"shared"|"block"|nil
---@field type "u32"|"u64"|nil
---@field bytes integer?
---@field cells integer?
---@field lasting boolean? It keeps its marks from launch to launch, and copies mark it too.

--- A mark for each byte of global or shared memory; or cells, for each word of shared memory or for each block.
---@param name string
---@param options nt.ShadowOptions?
---@return nt.Shadow
function nt.shadow(name, options) return maps.shadow(name, options) end

--- Counts values in buckets, which are powers of two unless `step` gives their width.
---@param name string
---@param options { per: "kernel"|"site"|nil, step: number? }?
---@return nt.Aggregate
function nt.histogram(name, options)
  return aggregates.declare(name, "hist", mistake.options(options, "per step capacity", "nt.histogram"))
end

--- A count, sum, extreme or histogram for each key, where keys may be of any type. `keys` has their titles.
---@param name string
---@param method "count"|"sum"|"min"|"max"|"hist"
---@param options { keys: string[]?, per: "kernel"|"site"|nil, step: number?, capacity: integer? }?
---@return nt.Aggregate
function nt.aggregate(name, method, options) return aggregates.declare(name, method, options) end

--- Follows the barriers, mbarriers, fences and asynchronous copies that order a block's accesses.
---@return nt.Ordering
function nt.ordering()
  scripts.declaring "nt.ordering"
  return require "neutrino.script.ordering"(nt)
end

--- Has functions run on the device for each floating-point result, and for each NaN or infinity that leaves a thread.
---@param watchers nt.FloatWatchers
---@return nt.Floats
function nt.floats(watchers)
  scripts.declaring "nt.floats"
  return require "neutrino.script.floats"(nt, watchers)
end

--- Records the lines of memory that warps use, and models what the caches make of them.
---@return nt.CacheTrace
function nt.cache_trace()
  scripts.declaring "nt.cache_trace"
  return require "neutrino.script.cache_trace"(nt)
end

--- A counter of the `warps` and `lanes` that enter each basic block, with its probe. See `nt.by_instruction`.
---@return nt.Counter
function nt.executions()
  scripts.declaring "nt.executions"
  local entered = nt.counter("entered", { "warps:u64", "lanes:u64" }, { per = "site" })
  nt.probe("basic_block", function()
    local lanes = nt.popcount(nt.active())
    if nt.leader() then entered:add { warps = 1, lanes = lanes } end
  end)
  return entered
end

--- Bins points as they come, for `run:plot`.
---@param options table?
---@return neutrino.Density
function nt.density(options) return require("neutrino.plot").density(options) end

--- Bins a kernel's records, whose `y` is an address, in a band for each tensor or allocation. A sample is scaled up.
---@param map nt.Records
---@param kernel nt.Kernel
---@param options { x: string?, y: string?, weight: string?, y_step: number? }? The first three name fields.
---@return neutrino.Density density, fun(): table? bins
function nt.address_density(map, kernel, options) return require "neutrino.plot.address_density"(map, kernel, options) end

--- Sums rows that have a `site` for each source line, or for each instruction where there is no line information.
---@param kernel nt.Kernel
---@param rows table[]|fun(): table? Such as `counter:totals(kernel, "site")`.
---@param options nt.ByLineOptions?
---@return table[]
function nt.by_line(kernel, rows, options) return sums.by_line(kernel, rows, options) end

--- Turns each row of a basic block into a copy for each of its instructions. Other rows stay as they are.
---@param rows table[]|fun(): table? Such as `counter:totals(kernel, "site")`.
---@param options { skip_predicated: boolean? }? For a script that counts predicated instructions at their own sites.
---@return table[]
function nt.by_instruction(rows, options) return sums.by_instruction(rows, options) end

--- Sums the numbers of the rows that have one key, which may be a fact of their sites. Other fields are the first's.
---@param rows nt.RowSource
---@param key nt.Pick
---@return table[] sums, table<any, table> by_key
function nt.by_key(rows, key) return groups.by_key(rows, key) end

--- The rows from the largest amount to the smallest. Equals keep their order.
---@param rows nt.RowSource
---@param amount nt.Pick
---@return table[]
function nt.rank(rows, amount) return groups.rank(rows, amount) end

--- The sum of an amount over rows. True counts as 1, and false or nil as 0.
---@param rows nt.RowSource
---@param amount nt.Pick
---@return number
function nt.total(rows, amount) return groups.total(rows, amount) end

--- A part over its whole, or 0 if the whole is 0.
---@param part number
---@param whole number
---@return number
function nt.share(part, whole)
  mistake.need(part, "number", "the part of nt.share")
  mistake.need(whole, "number", "the whole of nt.share")
  return whole ~= 0 and part / whole or 0
end

--- A site's place as `nt.by_line` words it, such as "saxpy.cu:7".
---@param kernel nt.Kernel
---@param site nt.Site
---@return string
function nt.where(kernel, site) return sums.where(kernel, site) end

--- Sets a kernel's metrics, and its source lines', to the sums of rows that have a `site`. With no rows they are 0.
---@param kernel nt.Kernel
---@param rows table[]|fun(): table?
---@param fields table<string, string> For each metric, the field of the rows that it sums. Some row must have it.
---@param options { unit: string?, basis: string?, sparse: boolean? }? With `sparse`, every row may lack a field.
function nt.sum_metrics(kernel, rows, fields, options) sums.metrics(kernel, rows, fields, options) end

--- Adds a table of the lines that hold those of this script's sites that `choose` accepts, if there are any.
---@param kernel nt.Kernel
---@param title string
---@param choose fun(site: nt.Site): any
function nt.list_sites(kernel, title, choose) sums.list_sites(kernel, title, choose) end

--- Who saved a record, such as "thread 232 of block 3, launch 1".
---@param record table
---@return string
function nt.thread_of(record) return examples.thread_of(record) end

--- Where a record's `address` or shared `offset` is, such as "is 8 bytes before x (64 bytes)", and how far outside.
---@param record table
---@return string, number
function nt.place_of(record) return examples.place_of(record) end

--- Adds a table of lines from `nt.by_line`, with the first example of each, and findings for the first three.
---@param kernel nt.Kernel
---@param title string
---@param lines table[]
---@param describe fun(line: table): string, string? Gives what a finding says before its thread, and after it.
---@param columns string? Further ones, as for `kernel:table`.
function nt.list_finds(kernel, title, lines, describe, columns)
  examples.list_finds(kernel, title, lines, describe, columns)
end

--- An allocation in words, such as "argument 1 (1024 bytes)".
---@param allocation nt.Allocation
---@return string
function nt.name_of(allocation) return examples.name_of(allocation) end

--- How long each lane was busy, and how long all were idle. Intervals that overlap count once.
---@param lanes nt.Lane[]
---@param window nt.Window Every interval lies inside it.
---@return nt.BusyTimes
function nt.busy_times(lanes, window) return intervals.busy_times(lanes, window) end

--- A device's nominal FLOPs a second, as far as they are known.
---@param device nt.Device|table Such as `run.device`.
---@return nt.Peaks
function nt.peaks(device)
  mistake.need(device, "table", "the device of nt.peaks")
  return require "neutrino.script.peaks"(device)
end

--- The figures that the models have for a device, as in a table of lua/neutrino/gpus.
---@param device table Such as `run.device`.
---@return nt.Gpu
function nt.gpu(device)
  mistake.need(device, "table", "the device of nt.gpu")
  if not device.arch then mistake.raise "nt.gpu needs a device on which something ran" end
  return require("neutrino.model.gpus").like(device)
end

--- The cycles for which L1 is busy with wavefronts of 128 bytes, beyond one turn for each request.
---@param gpu nt.Gpu
---@param requests number
---@param wavefronts number
---@return number
function nt.replays(gpu, requests, wavefronts) return estimate.replays(gpu, requests, wavefronts) end

--- The nanoseconds that `work` takes on a GPU, less what a cure `removes`. Then how long each part of the GPU is
--- busy, how long the warps take if none is, and the work that was left.
---@param gpu nt.Gpu
---@param work nt.Work
---@param removes nt.Work|(fun(work: nt.Work, gpu: nt.Gpu): nt.Work)|nil
---@return number ns, table<string, number> busy, number waiting, nt.Work rest
function nt.estimate(gpu, work, removes) return estimate.of(gpu, work, removes) end

--- A number as reports show it, such as "1.5 MiB".
---@param number number
---@param unit string? As a metric's.
---@return string
function nt.format(number, unit)
  mistake.need(number, "number", "what nt.format formats")
  mistake.need(unit or "", "string", "a unit")
  return require("neutrino.text.units").format(number, unit)
end

-- These four also work on the host.

--- The quotient of two integers, rounded downward. It is 0 for a divisor of 0.
---@param a integer
---@param b integer
---@return integer
function nt.div(a, b)
  if not int64.is(a) or not int64.is(b) then
    mistake.raise("nt.div needs integers, got %s and %s", mistake.show(a), mistake.show(b))
  end
  return (int64.divide(a, b))
end

--- How many of an integer's 64 bits are set.
---@param bits integer
---@return integer
function nt.popcount(bits)
  if not int64.is(bits) then mistake.raise("nt.popcount needs an integer, got %s", mistake.show(bits)) end
  return int64.popcount(bits)
end

--- The place of an integer's highest set bit, or -1 if it is not above 0.
---@param number integer
---@return integer
function nt.log2(number)
  if not int64.is(number) then mistake.raise("nt.log2 needs an integer, got %s", mistake.show(number)) end
  return int64.floor_log2(number)
end

--- False for infinities and NaN.
---@param number number|boolean
---@return boolean
function nt.finite(number) return type(number) ~= "number" or math.abs(number) < math.huge end

---@param name string
---@return any
local function on_device(name)
  return function() mistake.raise("nt.%s works only inside a probe's body", name) end
end

--- Cycles on this SM, read after `value` has arrived.
---@type fun(value: any?): integer
nt.clock = on_device "clock"

--- Nanoseconds since the run began, by the timer that all SMs share.
---@type fun(): integer
nt.time = on_device "time"

--- Calls `body(index, ...)` for each index from 0 to `count` - 1, until it gives an integer other than 0, which is the
--- result. A condition counts as 1 or 0.
---@type fun(count: integer|boolean, body: (fun(index: integer, ...: any): integer?), ...: any): integer
nt.loop = on_device "loop"

--- `op.id`, but not as a constant, so that sites can share the probe's compiled code.
---@type fun(): integer
nt.site = on_device "site"

--- The bits of a float, in the width that it has. An integer is given as it is.
---@type fun(value: number): integer
nt.bits = on_device "bits"

--- This SM, from 0.
---@type fun(): integer
nt.sm = on_device "sm"

--- This block in its grid, from 0.
---@type fun(): integer
nt.block = on_device "block"

--- This warp in its block, from 0.
---@type fun(): integer
nt.warp = on_device "warp"

--- This thread in its block, from 0.
---@type fun(): integer
nt.thread = on_device "thread"

--- This thread in its warp, from 0.
---@type fun(): integer
nt.lane = on_device "lane"

--- A mask of the lanes in which the probe fires.
---@type fun(): integer
nt.active = on_device "active"

--- A mask of the firing lanes in which `condition` holds.
---@type fun(condition: boolean): integer
nt.ballot = on_device "ballot"

--- A mask of the firing lanes that hold the same `value` as this one.
---@type fun(value: number|boolean): integer
nt.match = on_device "match"

--- Whether this is the first firing lane, of `mask` if it is given.
---@type fun(mask: integer?): boolean
nt.leader = on_device "leader"

--- How many different values `value` has in the firing lanes, or in those of them in which `condition` holds.
---@type fun(value: number|boolean, condition: boolean?): integer
nt.distinct = on_device "distinct"

--- `value` as another lane holds it, or this lane's own if the probe does not fire there.
---@type fun(value: number, lane: integer): number
nt.shuffle = on_device "shuffle"

--- Combines `value` over the firing lanes, by default with "add".
---@type fun(value: number, operation: "add"|"min"|"max"|"and"|"or"|"xor"|nil): number
nt.reduce = on_device "reduce"

--- Whether the bytes lie in memory that the program had allocated at the launch. Given `op.pointer`, they must also
--- lie in the allocation that this argument points into.
---@type fun(address: integer, bytes: integer?, pointer: integer?): boolean
nt.allocated = on_device "allocated"

--- The start and the size of the allocation that held the address at the launch, or zeros.
---@type fun(address: integer): integer, integer
nt.allocation = on_device "allocation"

--- An argument of the kernel, by its number from 1 or by its name; nil if there is none. With `type`, the value of that
--- type which lies `offset` bytes into it.
---@type fun(which: integer|string, type: nt.TypeName?, offset: integer?): number?
nt.arg = on_device "arg"

--- Tags an output of a load, and so all that is computed from it.
---@type fun(output: integer, tag: integer)
nt.tag = on_device "tag"

--- Hand-written PTX. %0, %1... are its outputs and then its inputs. Returns the outputs.
---@type fun(ptx: string, types: { outputs: string[]?, inputs: string[]? }?, ...: any): ...
nt.asm = on_device "asm"

freeze.opaque[nt] = "nt"
for name, fn in pairs(nt) do
  freeze.opaque[fn] = "nt." .. name
  interpreter.intrinsics[fn] = builtins[name]
end

-- These are plain Lua, which the compiler reads as it does a script's own.

--- As `op.flops`, but also of a tcgen05.mma, whose shape is known only at run time.
---@type fun(op: nt.Op): integer
nt.flops = require "neutrino.script.flops"

--- The size of the first step other than 0 from one lane's `value` to the next's, and whether many lanes take it.
nt.stride = require "neutrino.script.stride"(nt)

--- The sectors and distinct bytes of a warp's global access; the wavefronts and ideal ones of a shared access. The
--- third result is true in one lane for each request.
nt.sectors, nt.wavefronts = require "neutrino.script.requests"(nt)

return setmetatable(nt, {
  __index = function(_, name) mistake.raise("nt has no %s; docs/lua-api.md lists what it has", mistake.show(name)) end,
})
