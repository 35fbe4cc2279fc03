--- The first instruction, line and thread that makes a NaN or an infinity from finite inputs.
---
---   $ neutrino run nan -- ./train
---   finding: normalise, norm.cu:17: the first NaN: div.rn.f32 of 0 and 0, in thread 5 of block 3, launch 2
---
--- It watches arithmetic on every float type, conversions, atomic adds and matrix instructions. An infinity that is
--- only loaded or passed on, as a softmax's mask is, was not made there. A NaN that comes of infinities (inf - inf,
--- 0 * inf) was. Sound code such as tanh(50) makes infinities and discards them, so the run exits with 1 only if a
--- launch that makes one also stores one. Within a launch, the first is the one that comes soonest in its thread.
---
--- The results of wgmma, tcgen05 and red cannot be read, so a NaN of theirs shows only where it is first used.
--- Reading a product keeps ptxas from fusing it with an add, so the last bit of a sum may change.
local nt = require "neutrino"

local fail = nt.param("fail", "any", "what makes the run exit with 1: any, nan or none")
assert(fail == "any" or fail == "nan" or fail == "none", "fail must be any, nan or none")

-- There is a probe on every instruction, so it only sets registers: a branch or a record at each would take the
-- driver minutes to compile. Each thread keeps its first of each kind, and saves them as it leaves.
local KINDS = { "NaN", "infinity", "NaN seen" }
local NAN, INFINITY, SEEN = 1, 2, 3
-- Until a thread makes a NaN, its registers for NaNs describe the first one that it was given. ptxas drops the
-- registers of a width that the kernel does not use.
local firsts = {}
for kind = NAN, INFINITY do
  firsts[kind] = { count = nt.reg "u64", id = nt.reg "u32", step = nt.reg "u64" }
  firsts[kind].narrow, firsts[kind].wide = { nt.reg "f32", nt.reg "f32" }, { nt.reg "f64", nt.reg "f64" }
end
local step, exponents, is_log_of_zero, stored = nt.reg "u64", nt.reg "u32", nt.reg "u32", nt.reg "u64"
local counts = nt.counter("counts", { "nans:u64", "infinities:u64", "stored:u64" })
-- Millions of threads may go wrong at once. All are counted, and the first to leave are described.
local FIELDS = { "kind:u32", "id:u32", "step:u64", "a:f32", "b:f32", "wide_a:f64", "wide_b:f64" }
local examples = nt.log("examples", FIELDS, { limit = 4096 })
-- Where a thread first stored one in global memory.
local first_store, stores = nt.reg "u64", nt.log("stores", { "address:addr" }, { limit = 512 })

--- The bits of a word that are all set in an infinity or a NaN.
local EXPONENTS = { f16 = 0x7c007c00, bf16 = 0x7f807f80, f32 = 0x7f800000, f64 = 0x7ff00000 }

--- Whether all the values are finite, and whether none is NaN.
---@param values number[]
local function soundness(values)
  local finite, ordered = true, true
  for _, value in ipairs(values) do
    finite = finite and nt.finite(value)
    ordered = ordered and value == value
  end
  return finite, ordered
end

---@param first table
---@param op nt.Op
---@param inputs number[]
local function note(first, op, inputs)
  local operands = op.opcode:find "f64" and first.wide or first.narrow
  first.id, first.step, operands[1], operands[2] = op.id, step, inputs[1], inputs[2] or 0
end

--- Takes in one result. `finite` and `ordered` tell of its inputs.
---@param op nt.Op
---@param result number
---@param inputs number[]
---@param finite boolean
---@param ordered boolean
local function judge(op, result, inputs, finite, ordered)
  local nan, infinity = firsts[NAN], firsts[INFINITY]
  step = step + 1
  if not nt.finite(result) then exponents = EXPONENTS[op.type:match "b?f%d%d"] end
  if result ~= result and (ordered and nan.count or nan.id) == 0 then note(nan, op, inputs) end
  if result ~= result and ordered then nan.count = nan.count + 1 end
  if math.abs(result) == math.huge and finite then
    if infinity.count == 0 then note(infinity, op, inputs) end
    infinity.count = infinity.count + 1
  end
end

-- CUDA's log() scales a tiny argument up, makes a NaN with fma(x, inf, inf), and then picks a constant for log(0).
local LOG_SCALE = { f32 = 2 ^ 23, f64 = 2 ^ 54 }
-- In double precision, exp() and pow() start with fma(x, log2(e), 1.5 * 2^52), and pick a constant for a huge x.
local LOG2_E, ROUNDER, CONSTANT_FROM = 1.4426950408889634, 1.5 * 2 ^ 52, 745

nt.probe("float", { when = "after" }, function(op)
  -- These make nothing new; a conversion to 8 bits saturates, and one from them is exact.
  if op.opcode:find "^m[ai][xn]%." or op.opcode:find "^neg" or op.opcode:find "^abs" then return end
  if op.opcode:find "e%dm%d" then
    stored = stored + (soundness(op.inputs) and 0 or 1)
    return
  end
  -- Each half of a packed result has its own inputs. A conversion names its upper half's first.
  local halves = #op.outputs
  for half, result in ipairs(op.outputs) do
    local inputs = {}
    for index = op.opcode:find "^cvt" and halves + 1 - half or half, #op.inputs, halves do
      inputs[#inputs + 1] = op.inputs[index]
    end
    if op.opcode:find "^mul" and inputs[2] == LOG_SCALE[op.type] then
      is_log_of_zero = inputs[1] == 0 and 1 or 0
      result = 0
    elseif op.opcode:find "^fma.*f64" and is_log_of_zero == 1 and inputs[2] == math.huge then
      result = 0
    elseif
      op.opcode:find "^fma.*f64"
      and inputs[2] == LOG2_E
      and inputs[3] == ROUNDER
      and inputs[1] >= CONSTANT_FROM
    then
      result = math.huge
    end
    judge(op, result, inputs, soundness(inputs))
  end
end)

nt.probe("selp.f32 selp.f64", { when = "after" }, function(op)
  if is_log_of_zero == 0 or op.outputs[1] ~= -math.huge then return end
  is_log_of_zero = 0
  judge(op, -math.huge, { 0 }, true, true)
end)

--- The least sum that rounds to an infinity.
local OVERFLOW = { f16 = 65520, bf16 = 2 ^ 128 - 2 ^ 119, f32 = 2 ^ 128 - 2 ^ 103, f64 = math.huge }

nt.probe("atom.add", { when = "after" }, function(op)
  local overflow = OVERFLOW[op.type:match "^b?f%d%d" or ""]
  if overflow then
    for index, earlier in ipairs(op.outputs) do
      local inputs, sum = { earlier, op.inputs[index] }, earlier + op.inputs[index]
      sum = math.abs(sum) >= overflow and math.huge or sum
      judge(op, sum, inputs, soundness(inputs))
      if not nt.finite(sum) then stored = stored + 1 end
    end
  end
end)

--- As `soundness`, for the 8-bit floats of a matrix instruction, which come as their bits, four to a value.
---@param op nt.Op
local function soundness_of_bytes(op)
  local m, n, k, a, b = op.opcode:match "m(%d+)n(%d+)k(%d+).-%.(e%dm%d)%.(e%dm%d)"
  local finite, ordered = true, true
  local of_a = m and tonumber(m) * tonumber(k) / (op.opcode:find "%.sp" and 256 or 128)
  for index = 1, m and of_a + tonumber(n) * tonumber(k) / 128 or 0 do
    local least = ({ e4m3 = { special = 0x7f, nan = 0x7f }, e5m2 = { special = 0x7c, nan = 0x7d } })[index <= of_a and a or b]
    for shift = 0, least and 24 or -1, 8 do
      local magnitude = bit.band(bit.rshift(op.inputs[index], shift), 0x7f)
      finite = finite and magnitude < least.special
      ordered = ordered and magnitude < least.nan
    end
  end
  return finite, ordered
end

-- A result of a matrix instruction depends on the inputs of other lanes. Each lane counts its worst.
nt.probe("mma wmma.mma", { when = "after" }, function(op)
  if not op.type:find "^f" then return end
  local all_finite, all_ordered = soundness(op.outputs)
  local finite, ordered = soundness(op.inputs)
  local finite_bytes, ordered_bytes = soundness_of_bytes(op)
  local worst = all_finite and 0 or all_ordered and math.huge or 0 / 0
  judge(
    op,
    worst,
    { 0 },
    nt.ballot(not (finite and finite_bytes)) == 0,
    nt.ballot(not (ordered and ordered_bytes)) == 0
  )
end)

-- A store often has only bits, which are read as the type of the thread's last result that was not finite.
nt.probe("global:store shared:store red", function(op)
  local high, low, finite, ordered = bit.band(exponents, 0xffff0000), bit.band(exponents, 0xffff), soundness(op.inputs)
  if not ordered and firsts[NAN].id == 0 then
    firsts[NAN].id, firsts[NAN].step = op.id, step + 1
  end
  local offset = 0
  for index = #op.inputs, 1, -1 do
    local value, start = op.inputs[index], nt.div((index - 1) * (op.bytes or 0), #op.inputs)
    if not nt.finite(value) then offset = start end
    for shift = op.type and op.type:find "64" and 32 or 0, op.type and op.type:find "^[bus]%d" and 0 or 64, -32 do
      local word = bit.rshift(math.floor(value), shift)
      local in_low, in_high = low ~= 0 and bit.band(word, low) == low, bit.band(word, high) == high
      if in_low or in_high then
        finite, offset = false, start + ((low == 0 or in_low) and 0 or 2)
      end
    end
  end
  if exponents ~= 0 and not finite or not ordered then
    stored = stored + 1
    if op.space == "global" and first_store == 0 then first_store = op.addr + offset end
  end
end)

nt.probe("kernel:exit", function()
  counts:add { nans = firsts[NAN].count, infinities = firsts[INFINITY].count, stored = stored }
  if nt.leader(nt.ballot(first_store ~= 0)) then stores:save { address = first_store } end
  for made, first in ipairs(firsts) do
    local kind, narrow, wide = first.count > 0 and made or SEEN, first.narrow, first.wide
    local alike = bit.band(nt.match(first.id * 4 + kind), nt.match(first.step))
    if nt.leader(alike) and first.id ~= 0 then
      examples:save {
        kind = kind,
        id = first.id,
        step = first.step,
        a = narrow[1],
        b = narrow[2],
        wide_a = wide[1],
        wide_b = wide[2],
      }
    end
  end
end)

local OPERANDS = { add = 2, sub = 2, mul = 2, div = 2, atom = 2, fma = 2, mad = 2, mma = 0, wmma = 0 }

--- Such as "div.rn.f32 of 0 and 0". Of a fused multiply-add it gives the factors.
---@param example table
---@return string
local function describe(example)
  local site, a = example.site, example.a
  local name, operands = site.opcode, example.kind == SEEN and 0 or OPERANDS[site.opcode:match "^%w+"] or 1
  if name:find "^selp" or name:find "^fma" and example.b == math.huge and a < 0 and operands > 0 then
    name, operands, a = "log", 1, a / (LOG_SCALE[site.type] or 1)
  elseif name:find "^fma" and example.b == LOG2_E and a >= CONSTANT_FROM and operands > 0 then
    name, operands = "exp", 1
  end
  return name .. ({ [0] = "", " of %.7g", " of %.7g and %.7g" })[operands]:format(a, example.b)
end

--- A launch's examples, soonest first.
---@param launch nt.Launch
---@return table[]
local function examples_of(launch)
  local list, sites = {}, {}
  for example in examples:records(launch) do
    list[#list + 1] = example
  end
  for site in launch.kernel:sites() do
    sites[site.id] = site
  end
  for _, example in ipairs(list) do
    example.site, example.place = sites[example.id], example.block * 1024 + example.thread
    if example.site.opcode:find "f64" then
      example.a, example.b = example.wide_a, example.wide_b
    end
  end
  table.sort(list, function(a, b) return a.step < b.step or a.step == b.step and a.place < b.place end)
  return list
end

local COLUMNS = {
  { key = "what", title = "Made" },
  { key = "by", title = "First by" },
  { key = "whose", title = "In" },
  { key = "stored", title = "Its launch stored one" },
}
local ORIGINS =
  "; it came from the host, uninitialised memory, an unprobed kernel, wgmma, or a constant such as pow(-2, 0.5) returns"

--- Names the lowest element of a tensor in which the launch stored one.
---@param launch nt.Launch
---@return string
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

--- Adds a row for each line that is new to its kernel, and a finding for each kind that is new to the run.
---@param run nt.Run
---@param launch nt.Launch
---@param has_stored boolean
---@param rows table
---@param told table<integer, true>
local function describe_launch(run, launch, has_stored, rows, told)
  local list = examples_of(launch)
  for _, example in ipairs(list) do
    -- A NaN that was made here explains those that are only seen.
    if has_stored and example.kind == NAN then told[SEEN] = true end
  end
  for _, example in ipairs(list) do
    local kind, site = example.kind, example.site
    local row = { what = KINDS[kind], by = describe(example), stored = has_stored and "yes" or "no" }
    row.where = nt.where(launch.kernel, site)
    row.whose = ("%s, launch %d"):format(launch:thread_name(example.block, example.thread), launch.nth)
      .. (launch.rank and " of rank " .. launch.rank or "")
    local key = row.what .. row.stored .. row.where
    if kind ~= SEEN and not rows[key] then table.insert(rows, row) end
    rows[key] = true
    if has_stored and not told[kind] then
      told[kind] = true
      local message = ("the first %s: %s, in %s%s"):format(row.what, row.by, row.whose, kind == SEEN and ORIGINS or "")
      run:finding(message .. landing(launch), { kernel = launch.kernel, site = site })
    end
  end
end

nt.on("report", function(run)
  local rows, told, nans, infinities = {}, {}, 0, 0
  for launch in run:launches() do
    local total = counts:total(launch)
    if total.stored > 0 then
      nans, infinities = nans + total.nans, infinities + total.infinities
    end
    if total.nans + total.infinities > 0 or total.stored > 0 and not told[SEEN] then
      rows[launch.kernel] = rows[launch.kernel] or {}
      describe_launch(run, launch, total.stored > 0, rows[launch.kernel], told)
    end
  end
  for kernel in run:probed_kernels() do
    for _, name in ipairs { "nans", "infinities", "stored" } do
      kernel:metric("nan." .. name, counts:total(kernel)[name])
    end
    nt.line_table(kernel, "NaNs and infinities made", rows[kernel] or {}, COLUMNS)
  end
  if fail ~= "none" then run:check(nans == 0, ("NaNs made: %d"):format(nans)) end
  if fail == "any" then run:check(infinities == 0, ("infinities made from finite inputs: %d"):format(infinities)) end
end)
