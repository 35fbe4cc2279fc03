--- Findings about a kernel's whole design: tiling, reuse in registers, wider accesses and slow arithmetic.
---
---   $ neutrino run advice -- ./sgemm
---   finding: naive, sgemm.cu:9: it loads each byte 171 times from global memory. Have each block copy a tile ...
---
--- Each says what its cure removes from the work that `limits` has summed, which keeps those that would save time.
local nt = require "neutrino"

nt.use "footprint"
local entered = nt.use "mix"
local judge = nt.use("limits", { report = false })

local TILE = "it loads each byte %.0f times from global memory. "
  .. "Have each block copy a tile into shared memory once, and compute from there"
local LARGER_TILES = "it still loads each byte %.0f times from global memory. Give each block a larger tile"
local COLUMN = "each multiply-add takes %.2g values from shared memory. "
  .. "Give each thread more work: several results, such as a column of 8, that use one value from a register"
local SQUARE = "each multiply-add still takes %.2g values from shared memory. "
  .. "Give each thread a 2D tile of results, such as 8 × 8, so that both operands are used again from registers"
local WIDER = "%.0f%% of its memory instructions move 4 bytes or less a thread. "
  .. "Use wider loads and stores, such as float4, and lay tiles out so that a thread's values lie together"
local IN_FLIGHT = "its warps have few loads in flight, %.2g on average. "
  .. "Have each thread load several elements before it uses or stores any"
local DOUBLES = "it computes in double precision, which this GPU does at 1/%d of the rate of float. "
  .. "Use float, and write constants as 1.0f"
local DIVISIONS = {
  integer = "it divides integers by a value known only at run time. "
    .. "Make the divisor a constant, or divide once outside the loop",
  float = "exact divisions and roots take about ten instructions each. "
    .. "Multiply by a reciprocal, or use the fast forms such as __fdividef and rsqrtf",
}
local LAUNCHES = "its %d launches are each too short to pay for themselves. Fuse them, or replay them as a CUDA graph"
local REREADS = "it reads each byte %.2g times from DRAM. "
  .. "Order the blocks so that those which share data run together"

local function kind_of(site)
  local name, type = site.opcode:match "^%w+", site.type or ""
  if site.pipe == "fp64" then return "double" end
  if site.flops > 0 and site.class == "float" then return "product" end
  if name == "div" or name == "rem" or name == "sqrt" or name == "rcp" then
    return site.slots >= 10 and (type:find "^f" and "float" or "integer") or nil
  end
  if site.pipe ~= "memory" or site.space ~= "shared" and site.space ~= "global" and site.space ~= "generic" then
    return
  end
  return (site.space == "shared" and "shared_" or "global_")
    .. (name == "st" and "store" or name == "ld" and "load" or "other")
end

--- Sums by kind of instruction, each with the site that has most.
local function survey(kernel)
  local kinds = setmetatable({}, { __index = function() return { slots = 0, passes = 0, values = 0, narrow = 0 } end })
  for _, row in ipairs(nt.by_instruction(entered:totals(kernel, "site"))) do
    local site, kind = row.site, kind_of(row.site)
    if kind then
      local sums, vector = kinds[kind], tonumber(site.opcode:match "%.v(%d)") or 1
      sums.slots, sums.passes = sums.slots + row.warps * site.slots, sums.passes + row.warps * site.passes
      sums.values = sums.values + row.warps * vector
      if site.bytes <= 4 then sums.narrow = sums.narrow + row.warps * site.passes end
      if row.warps > (sums.most or 0) then
        sums.most, sums.site = row.warps, site
      end
      kinds[kind] = sums
    end
  end
  return kinds
end

local function advise(kernel, work, gpu)
  local kinds, distinct = survey(kernel), kernel.metrics["gmem.distinct_bytes"]
  local function find(at, removes, message, ...) kernel:finding(message:format(...), at.site, removes) end
  local loads, shared = kinds.global_load, kinds.shared_load
  -- An access that goes takes its share of the arithmetic on addresses with it.
  local function fewer(count)
    local arithmetic = work.integer * nt.share(count, work.memory)
    return { memory = count, integer = arithmetic, slots = count + arithmetic, delay = count + arithmetic }
  end

  local reuse, values =
    nt.share(work.loaded_bytes, distinct), nt.share(shared.values, kinds.product.passes + kinds.double.passes)
  local is_untiled = reuse >= 8 and shared.passes < loads.passes and work.tensor == 0
  if reuse >= 8 then
    local removes, part = fewer(loads.passes / (is_untiled and 3 or 2)), is_untiled and 0.9 or 0.5
    removes.l2_read, removes.stalls = part * math.max(work.l2_read - distinct, 0), part * work.stalls
    find(loads, removes, is_untiled and TILE or LARGER_TILES, reuse)
  end
  local is_starved = not is_untiled and values >= 0.75 and values <= 2.5 and work.tensor == 0
  if is_starved and shared.passes >= 4 * kinds.shared_store.passes then
    local removes = fewer(shared.passes * 0.6)
    removes.l2_read, removes.stalls = math.max(work.l2_read - distinct, 0) / 2, work.stalls / 2
    find(shared, removes, values >= 1.5 and COLUMN or SQUARE, values)
  elseif not is_untiled then
    local narrow = loads.narrow + kinds.global_store.narrow + kinds.shared_store.narrow + shared.narrow
    local removes = fewer(narrow * 3 / 4)
    -- More to do for each thread means fewer waves of blocks, if there are several.
    local spared_stalls = work.rounds > work.launches and work.stalls / 2 or 0
    removes.stalls = spared_stalls * nt.share(loads.narrow, loads.passes)
    removes.sectors, removes.loaded_sectors = work.near, work.near_loaded
    if narrow >= work.memory / 8 and work.excess - work.near < work.sectors / 2 then
      find(shared.narrow > loads.narrow and shared or loads, removes, WIDER, 100 * narrow / work.memory)
    elseif loads.passes > 0 and loads.passes < 3 * work.stalls then
      find(loads, { stalls = work.stalls / 2 }, IN_FLIGHT, loads.passes / work.stalls)
    end
  end
  if work.dram_read >= 2 * distinct and distinct > 0 then
    find(loads, { dram_read = work.dram_read - distinct }, REREADS, work.dram_read / distinct)
  end
  if gpu.fp32_lanes > 4 * gpu.fp64_lanes and work.fp64 > 0 then
    find(kinds.double, { fp64 = work.fp64, fp32 = -work.fp64 }, DOUBLES, gpu.fp32_lanes / gpu.fp64_lanes)
  end
  for _, kind in ipairs { "integer", "float" } do
    local slots = 0.8 * kinds[kind].slots
    if slots > 0 then
      find(kinds[kind], { slots = slots, delay = 2 * slots, special = kinds[kind].passes / 2 }, DIVISIONS[kind])
    end
  end
  if kernel.launches >= 10 and kernel.in_graphs == 0 then
    find({}, { launches = work.launches / 2 }, LAUNCHES, kernel.launches)
  end
end

local function report(run, clean_ns) judge(run, clean_ns, advise) end

nt.on("report", function(run) report(run) end)

return report
