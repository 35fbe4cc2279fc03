--- The distinct bytes of global memory that each launch touches, however often it touches them.
---
---   $ neutrino run footprint -- ./transpose
---   Kernel           Launches  Probed  gmem.distinct_bytes
---   transpose_naive         1       1                2 MiB
---
--- The metric is summed over probed launches. Each run of neighbouring lanes takes one record of a log, so a long
--- kernel can fill it; then there is only a lower bound, until --log-size is raised.
local nt = require "neutrino"

-- Lane N of `lanes` touches `bytes` bytes at base + N * bytes.
local runs = nt.log("runs", { "base:s64", "bytes:u32", "lanes:u32" })

nt.probe("global:load global:store global:atomic", function(op)
  local alike, base = nt.match(op.bytes), op.addr - nt.lane() * op.bytes
  local is_new = nt.leader(bit.band(alike, nt.match(op.addr))) and op.bytes > 0
  local lanes = bit.band(alike, nt.match(base), nt.ballot(is_new))
  if nt.leader(lanes) then runs:save { base = base, bytes = op.bytes, lanes = lanes } end
end)

-- A page is a list of words with a bit for each byte, or FULL, which keeps a dense footprint small.
local PAGE, FULL = 4096, {}

--- Marks an extent of bytes, and counts those that were not marked yet.
---@param pages table<number, table>
---@param from number
---@param to number
---@return number
local function mark(pages, from, to)
  local new = 0
  while from < to do
    local number, count = math.floor(from / PAGE), math.min(32 - from % 32, to - from)
    local page = pages[number] or { marked = 0 }
    if page ~= FULL then
      local word, wanted = math.floor(from % PAGE / 32) + 1, bit.lshift(bit.rshift(-1, 32 - count), from % 32)
      local known = bit.band(page[word] or 0, wanted)
      local added = count
      if known == wanted then
        added = 0
      elseif known ~= 0 then
        added = count - nt.popcount(known % 2 ^ 32)
      end
      page[word] = bit.bor(page[word] or 0, wanted)
      page.marked = page.marked + added
      new = new + added
      pages[number] = page.marked == PAGE and FULL or page
    end
    from = from + count
  end
  return new
end

---@param launch nt.Launch
---@return number
local function distinct_bytes(launch)
  local pages, total = {}, 0
  for records, count in runs:batches(launch) do
    for i = 0, count - 1 do
      local from = tonumber(records[i].base) --[[@as number]]
      local bytes, lanes = records[i].bytes, bit.tobit(records[i].lanes)
      if lanes == -1 then
        lanes, bytes = 1, 32 * bytes
      end
      while lanes ~= 0 do
        if bit.band(lanes, 1) == 1 then total = total + mark(pages, from, from + bytes) end
        from, lanes = from + bytes, bit.rshift(lanes, 1)
      end
    end
  end
  return total
end

nt.describe_metric("gmem.distinct_bytes", { lines_from = "coalescing" })

nt.on("report", function(run)
  for kernel in run:probed_kernels() do
    local total = 0
    for launch in run:launches(kernel) do
      if launch.probed then total = total + distinct_bytes(launch) end
    end
    kernel:metric(
      runs:dropped(kernel) == 0 and "gmem.distinct_bytes" or "gmem.distinct_bytes_at_least",
      total,
      { unit = "bytes" }
    )
  end
end)
