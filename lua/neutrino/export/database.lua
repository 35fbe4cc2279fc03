--- run.sqlite: a run as tidy tables. docs/internals/formats.md describes the schema, which grows only by new
--- tables and new columns at the end of a table; any other change needs a new version.
local Launch = require "neutrino.run.journal.launch"
local add_script_tables = require "neutrino.export.script_tables"
local core = require "neutrino.sys.core"
local device = require "neutrino.run.journal.device"
local checksum = require "neutrino.export.database_checksum"
local json = require "neutrino.sys.json"
local operations = require "neutrino.run.journal.operations"
local progress = require "neutrino.text.progress"
local scripts = require "neutrino.script.scripts"
local sqlite = require "neutrino.export.sqlite"

local database = { VERSION = 1 }

--- "Ntrn", by which a tool can tell the file from other databases.
local APPLICATION_ID = 0x4E74726E

local PLACE = "process gpu device context stream graph node range:TEXT start_ns end_ns untimed:TEXT "
local CALL = "call:TEXT call_number thread call_start_ns call_end_ns"

--- Makes a table, and gives a function that adds the like-named fields of a Lua table to it.
---@param db nt.Database
---@param name string
---@param columns string
---@return fun(fields: table)
local function by_name(db, name, columns)
  local insert, keys, row, count = db:table(name, columns), {}, {}, 0
  for key in columns:gmatch "([%w_]+)%S*" do
    keys[#keys + 1] = key
  end
  return function(fields)
    for position = 1, #keys do
      row[position] = fields[keys[position]]
    end
    insert(row)
    count = count + 1
    if count % 4096 == 0 then progress.step("run.sqlite: %d %s", count, name) end
  end
end

---@param fields table
---@param base table
---@return table
local function extending(fields, base) return setmetatable(fields, { __index = base }) end

---@param db nt.Database
---@param run nt.Run
local function add_run(db, run)
  local columns = "format version:TEXT command:TEXT exit_status complete device_kind:TEXT device_name:TEXT "
    .. "time_basis:TEXT sample_blocks started_us"
  db:table("run", columns) {
    database.VERSION,
    core.VERSION,
    json.encode(run.command):gsub("%s+$", ""),
    run.exit_status,
    run.complete,
    run.device.kind,
    run.device.name,
    run.registry.time_basis,
    run.sample_blocks,
    run.setup.started_us,
  }
  local add_process = db:table("processes", "process* host:TEXT pid rank")
  for number, process in ipairs(run.processes) do
    add_process { number, process.host, process.pid, process.rank }
  end
  local add_device = by_name(
    db,
    "devices",
    "gpu* host:TEXT name:TEXT arch:TEXT uuid:TEXT bus:TEXT integrated memory_bytes_per_second " .. device.NUMBERS
  )
  for _, described in ipairs(run.device_list) do
    add_device(described)
  end
end

---@param db nt.Database
---@param run nt.Run
local function add_kernels(db, run)
  local add = by_name(
    db,
    "kernels",
    "kernel!:TEXT id!:TEXT name!:TEXT symbol!:TEXT launches chosen probed unprobed_reason:TEXT dropped lost "
      .. "lost_reason:TEXT time_ns probed_time_ns untimed untimed_reason:TEXT in_graphs instructions registers "
      .. "spill_bytes shared_bytes blocks_per_sm may_round_differently trials trial_time_ns light"
  )
  local add_site = by_name(
    db,
    "sites",
    "kernel!:TEXT site! kind:TEXT opcode:TEXT class:TEXT space:TEXT access:TEXT type:TEXT bytes flops file:TEXT line "
      .. "ptx_line routine:TEXT instructions"
  )
  for _, kernel in ipairs(run.rows) do
    add(extending({ kernel = kernel.label }, kernel))
    for _, site in ipairs((kernel.code:sites())) do
      add_site(extending({ kernel = kernel.label, site = site.id, file = site.file and run:relative(site.file) }, site))
    end
  end
end

--- Straight from the frames, as there may be millions.
---@param db nt.Database
---@param run nt.Run
local function add_launches(db, run)
  local insert = db:table(
    "launches",
    "launch* kernel!:TEXT nth probed lost grid_x grid_y grid_z block_x block_y block_z shared "
      .. PLACE
      .. CALL
      .. " file:TEXT line operator:TEXT trial"
  )
  local row, count = {}, run.index.launches.count
  for position = 1, count do
    local process, number, kernel = run:locate(position)
    local frame, result = process:launch(number), process:result(number)
    local place, call = frame.place, frame.call
    row[1], row[2], row[3], row[4] = position, kernel.label, tonumber(frame.nth), frame.probed ~= 0
    row[5] = row[4] and (not result or result.lost ~= 0)
    row[6], row[7], row[8] = frame.grid[0], frame.grid[1], frame.grid[2]
    row[9], row[10], row[11], row[12] = frame.block[0], frame.block[1], frame.block[2], frame.shared
    row[13], row[14], row[15] = process.number, operations.gpu(process, place.device), place.device
    row[16], row[17] = place.context, place.stream
    row[18], row[19] = place.graph ~= 0 and place.graph or nil, place.node ~= 0 and place.node or nil
    row[20], row[21], row[22] = process.texts[frame.range], nil, nil
    if result then
      row[21], row[22] = operations.times(result.span)
    end
    row[23], row[24] = Launch.why_untimed(process, frame, result), process.texts[call.name]
    row[25], row[26], row[27], row[28] =
      tonumber(call.number), call.thread, tonumber(call.start_ns), tonumber(call.end_ns)
    local file = process.texts[frame.file]
    row[29], row[30] = file and run:relative(file), file and frame.line
    row[31], row[32] = process.texts[frame.operator_name], frame.is_trial ~= 0
    insert(row)
    if position % 4096 == 0 then progress.step("run.sqlite: %d of %d launches", position, count) end
  end
end

---@param operation table
---@return table
local function with_flat_call(operation)
  local call = operation.call
  operation.call, operation.call_number, operation.thread = call.name, call.number, call.thread
  operation.call_start_ns, operation.call_end_ns = call.start_ns, call.end_ns
  return operation
end

---@param db nt.Database
---@param run nt.Run
local function add_timeline(db, run)
  local add_copy = by_name(
    db,
    "copies",
    "kind!:TEXT bytes count pageable blocking from_memory:TEXT to_memory:TEXT from_device to_device value "
      .. PLACE
      .. CALL
  )
  for copy in run:copies() do
    copy.from_memory, copy.to_memory = copy.from, copy.to ---@diagnostic disable-line: inject-field
    add_copy(with_flat_call(copy))
  end
  local add_graph = by_name(db, "graphs", "reason:TEXT " .. PLACE .. CALL)
  for graph in run:graphs() do
    add_graph(with_flat_call(graph))
  end
  local add_range = by_name(
    db,
    "ranges",
    "name!:TEXT kind!:TEXT domain:TEXT process thread end_thread depth category color unfinished start_ns end_ns"
  )
  for range in run:ranges() do
    add_range(range)
  end
  local add_wait =
    by_name(db, "waits", "call!:TEXT kind!:TEXT process gpu device stream call_number thread start_ns end_ns")
  for wait in run:waits() do
    wait.call, wait.call_number = wait.name, wait.number ---@diagnostic disable-line: inject-field
    add_wait(wait)
  end
  local add_allocation =
    by_name(db, "allocations", "allocation* process base bytes kind:TEXT name:TEXT device start_ns end_ns")
  for allocation in run:allocations() do
    allocation.allocation = allocation.id ---@diagnostic disable-line: inject-field
    add_allocation(allocation)
  end
end

---@param db nt.Database
---@param run nt.Run
local function add_metrics(db, run)
  local add = db:table("metrics", "kernel:TEXT metric!:TEXT value:NUMERIC unit:TEXT basis:TEXT script:TEXT additive")
  local add_line = db:table("line_metrics", "kernel!:TEXT file!:TEXT line! metric!:TEXT value:NUMERIC")
  local registry = run.registry
  local function add_all(label, values)
    for _, name in ipairs(registry:in_order(values)) do
      local info = registry.info[name]
      add { label, name, values[name], info.unit, info.basis, registry.owners[name].name, label and info.additive }
    end
  end
  add_all(nil, run.metrics)
  for _, kernel in ipairs(run.rows) do
    add_all(kernel.label, kernel.metrics)
    for _, line in ipairs(kernel.lines) do
      for _, name in ipairs(registry:in_order(line.metrics)) do
        add_line { kernel.label, line.file, line.line, name, line.metrics[name] }
      end
    end
  end
  local add_finding = db:table("findings", "script!:TEXT kernel:TEXT file:TEXT line message!:TEXT")
  for _, section in ipairs(run.sections) do
    if section.kind == "finding" then
      add_finding { section.script, section.kernel, section.file, section.line, section.text }
    end
  end
  local add_script = db:table("scripts", "script!:TEXT")
  for _, script in ipairs(scripts.loaded) do
    add_script { script.name }
  end
end

--- Call it once the `report` callbacks have run.
---@param run nt.Run
---@param path string
function database.write(run, path)
  sqlite.write(path, "run.sqlite", function(db)
    db:execute(("PRAGMA application_id = %d; PRAGMA user_version = %d"):format(APPLICATION_ID, database.VERSION))
    for _, add in ipairs { add_run, add_kernels, add_launches, add_timeline, add_metrics, add_script_tables } do
      add(db, run)
    end
  end)
  checksum.add(path)
end

return database
