--- The first instruction, line and thread that makes a NaN or an infinity from finite inputs.
---
---   $ neutrino run nan -- ./train
---   finding: normalise, norm.cu:17: the first NaN: div.rn.f32 of 0 and 0, in thread 5 of block 3, launch 2
---
--- An infinity that is only loaded or passed on, as a softmax's mask is, was not made there. A NaN that comes of
--- infinities (inf - inf, 0 * inf) was. Sound code such as tanh(50) makes infinities and discards them, so the run
--- exits with 1 only if a launch that makes one, or may have made it in a wgmma, also stores one.
--- Reading a product keeps ptxas from fusing it with an add, so the last bit of a sum may change.
local nt = require "neutrino"

local gate = nt.gate "any, nan or none"

-- A record at each instruction would take minutes to compile, so a thread keeps its first of each kind in registers.
-- Until it makes a NaN, those for NaNs describe the first that it was given. ptxas drops a width that is not used.
local KINDS, NAN, INFINITY, SEEN = { "NaN", "infinity", "NaN seen" }, 1, 2, 3
local firsts, step, stored, first_store = {}, nt.reg "u64", nt.reg "u64", nt.reg "u64"
for kind = NAN, INFINITY do
  firsts[kind] = { count = nt.reg "u64", id = nt.reg "u32", step = nt.reg "u64" }
  firsts[kind].narrow, firsts[kind].wide = { nt.reg "f32", nt.reg "f32" }, { nt.reg "f64", nt.reg "f64" }
end
local nan, infinity = firsts[NAN], firsts[INFINITY]
-- Millions of threads may go wrong at once. All are counted, and the first to leave are described.
local counts = nt.counter("counts", { "nans:u64", "infinities:u64", "stored:u64" })
local examples = nt.log("examples", { "kind:u32", "id:u32", "step:u64", "a:f64", "b:f64" }, { limit = 4096 })
local stores = nt.log("stores", { "address:addr" }, { limit = 512 })

local function note(first, op, inputs)
  local operands = op.opcode:find "f64" and first.wide or first.narrow
  first.id, first.step, operands[1], operands[2] = op.id, step, inputs[1], inputs[2] or 0
  if op.opcode:find "f64" then
    first.narrow[1], first.narrow[2] = 0, 0
  else
    first.wide[1], first.wide[2] = 0, 0
  end
end

local floats = nt.floats {
  result = function(op, result, inputs, finite, ordered)
    step = step + 1
    if result ~= result and (ordered and nan.count or nan.id) == 0 then note(nan, op, inputs) end
    if result ~= result and ordered then nan.count = nan.count + 1 end
    if math.abs(result) ~= math.huge or not finite then return end
    if infinity.count == 0 then note(infinity, op, inputs) end
    infinity.count = infinity.count + 1
  end,
  escape = function(op, is_nan, address)
    stored, first_store = stored + 1, first_store ~= 0 and first_store or address
    if not is_nan or nan.id ~= 0 then return end
    nan.id, nan.step = op.id, step + 1
  end,
}

nt.probe("kernel:exit", function()
  counts:add { nans = nan.count, infinities = infinity.count, stored = stored }
  if nt.leader(nt.ballot(first_store ~= 0)) then stores:save { address = first_store } end
  for made, first in ipairs(firsts) do
    local kind, a, b =
      first.count > 0 and made or SEEN, first.narrow[1] + first.wide[1], first.narrow[2] + first.wide[2]
    local leads = nt.leader(bit.band(nt.match(first.id * 4 + kind), nt.match(first.step)))
    if leads and first.id ~= 0 then examples:save { kind = kind, id = first.id, step = first.step, a = a, b = b } end
  end
end)

--- A launch's examples, by how soon each came in its own thread, and which kinds there are.
---@param launch nt.Launch
---@return table[], table<integer, true>
local function examples_of(launch)
  local list, kinds = {}, {}
  for example in examples:records(launch) do
    example.site, example.place = launch.kernel:site(example.id), example.block * 1024 + example.thread
    list[#list + 1], kinds[example.kind] = example, true
  end
  table.sort(list, function(a, b) return a.step < b.step or a.step == b.step and a.place < b.place end)
  return list, kinds
end

--- Names the lowest element of a tensor in which the launch stored one.
---@param launch nt.Launch
local function landing(launch)
  local lowest, element, tensor = math.huge, nil, nil
  for store in stores:records(launch) do
    local address = tonumber(store.address) --[[@as integer]]
    if address < lowest and launch:element(address) then
      lowest, element, tensor = address, launch:element(address)
    end
  end
  return tensor and ("; one is stored at %s (%s)"):format(element, tensor.label) or ""
end

local COLUMNS = { { key = "where", title = "Line" }, "Made", "First by", "In", "Its launch stored one" }
local ORIGINS =
  "; it came from the host, uninitialised memory, an unprobed kernel, wgmma, or a constant such as pow(-2, 0.5) returns"
local told = {}

--- Adds a row for each line that is new to its kernel, and a finding for each kind that is new to the run.
---@return boolean has_seen_a_nan
local function describe_launch(launch, has_stored, rows)
  local list, kinds = examples_of(launch)
  told[SEEN] = told[SEEN] or has_stored and kinds[NAN] -- A NaN that was made here explains those that are only seen.
  for _, example in ipairs(list) do
    local kind, site, thread = example.kind, example.site, nt.thread_of(example)
    local by = kind == SEEN and site.opcode or floats.describe(site, example.a, example.b)
    local row = { where = nt.where(launch.kernel, site), Made = KINDS[kind], ["First by"] = by, In = thread }
    local key = kind .. tostring(has_stored) .. row.where
    if kind ~= SEEN and not rows[key] then table.insert(rows, row) end
    rows[key], row["Its launch stored one"] = true, has_stored and "yes" or "no"
    if has_stored and not told[kind] then
      told[kind] = true
      local message = ("the first %s: %s, in %s%s"):format(KINDS[kind], by, thread, kind == SEEN and ORIGINS or "")
      launch.kernel:finding(message .. landing(launch), site)
    end
  end
  return kinds[SEEN] or false
end

nt.on("report", function(run)
  local rows, kept, hidden = {}, {}, nil
  for launch in run:launches() do
    local kernel, total = launch.kernel, counts:total(launch)
    local is_made, has_stored = total.nans + total.infinities > 0, total.stored > 0
    local is_hidden = has_stored and not hidden and floats.hides_results(kernel)
    rows[kernel], kept[#kept + 1] = rows[kernel] or {}, has_stored and total or nil
    local is_new = is_made or is_hidden or has_stored and not told[SEEN]
    local has_seen = is_new and describe_launch(launch, has_stored, rows[kernel])
    if is_hidden and (has_seen or gate.fail == "any" and not is_made) then hidden = kernel.label end
  end
  for kernel in run:probed_kernels() do
    for _, name in ipairs { "nans", "infinities", "stored" } do
      kernel:metric("nan." .. name, counts:total(kernel)[name])
    end
    if rows[kernel] and #rows[kernel] > 0 then
      run:table("NaNs and infinities made", rows[kernel], { kernel = kernel, columns = COLUMNS, limit = 10 })
    end
  end
  local nans, infinities = nt.total(kept, "nans"), nt.total(kept, "infinities")
  gate.check(run, nans == 0, ("NaNs made: %d"):format(nans))
  if gate.fail == "any" then
    run:check(infinities == 0, ("infinities made from finite inputs: %d"):format(infinities))
  end
  if hidden then gate.doubt(run, hidden .. " stores a NaN or an infinity, which its tensor cores may have made") end
end)
