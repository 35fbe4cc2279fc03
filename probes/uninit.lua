--- Uses of shared or global memory that nothing has written, with the line, the thread and the variable or tensor.
---
---   $ neutrino run uninit -- ./reduce
---   Line         Used at       The first                        In
---   reduce.cu:9  reduce.cu:12  is 400 bytes into s (512 bytes)  thread 0 of block 0, launch 1
---
--- The run exits with 1, unless --set fail=none. Loading such memory is no mistake, as compilers and libraries often
--- drop the value. So the load tags it, and the tag follows it through registers and shared memory. It is used when it
--- decides a branch or an address, or is stored anywhere else. Memory that the host can reach counts as written, and
--- so does all that a kernel with no probes may have written.
local nt = require "neutrino"

local gate = nt.gate "any use of unwritten memory, or none"

local written = nt.shadow("written", { lasting = true })
-- A cell is 0 until its word is written, and then 1 more than the tag of what was stored.
local cells = nt.shadow("cells", { space = "shared", type = "u64" })
local uses = nt.counter("uses", { "lanes:u32" })
-- A wild address kills the kernel, and only a durable log outlives that.
local examples = nt.log("examples", { "origin:u32", "address:addr" }, { durable = true, limit = 1024 })
local last_origin, in_transit = nt.reg "u32", nt.reg "u64"

--- A tag holds a load's site and its address, or its offset in a shared variable. That is inverted, so the lowest wins.
local SITE_SHIFT, ADDRESS_MASK = 47, 2 ^ 47 - 1
local function tag_at(op, skip)
  return bit.bor(bit.lshift(op.runtime_id, SITE_SHIFT), bit.band(-1 - (op.offset or op.addr) - skip, ADDRESS_MASK))
end

local function save(_, origin, tag) examples:save { origin = origin, address = bit.band(-1 - tag, ADDRESS_MASK) } end

local function use(tag)
  local origin = bit.rshift(tag, SITE_SHIFT)
  local is_new = tag ~= 0 and origin ~= last_origin
  local is_first = nt.leader(nt.ballot(is_new))
  nt.loop(is_new and is_first, save, origin, tag) -- With is_new, this folds away where no tag can come.
  if is_new then last_origin = origin end
  if tag ~= 0 then uses:add { lanes = 1 } end
end

local function shared_tag(op, skip)
  local cell = cells:get(op.addr + skip)
  return cell == 0 and tag_at(op, skip) or cell - 1
end

local function whole_tag(op, count_unmarked)
  if op.space == "shared" then return shared_tag(op, 0) end
  return count_unmarked(written, op.addr, op.bytes) == op.bytes and op.bytes > 0 and tag_at(op, 0) or 0
end

--- The bytes of each value that a plain load or store moves; nil for copies, matrices and atomics.
local function value_bytes(op)
  local is_plain = op.opcode:match "^[ls][dt]u?%." and not op.opcode:find "async" and not op.bulk
  return is_plain and math.min(tonumber(op.type:match "%d+") / 8, 8) or nil
end

local ACCESSES = "global:load global:store global:atomic shared:load shared:store shared:atomic"
nt.probe("branch:conditional local:store st.param " .. ACCESSES, function(op)
  local tag = op.steering
  local leaves = op.access == "atomic" or op.access == "store" and op.space ~= "shared"
  for _, stored in ipairs(leaves and op.tags or {}) do
    tag = math.max(tag, stored)
  end
  if op.access == "atomic" then
    local held = whole_tag(op, written.mark)
    -- Cooperative groups start their barriers by clearing one bit at a time.
    if not op.opcode:find "exch" and not op.opcode:find "and%.release" then tag = math.max(tag, held) end
  elseif op.access == "load" and not value_bytes(op) then
    local held = whole_tag(op, written.unmarked)
    if op.space == "global" and op.opcode:match "^cp" and not op.tiled then
      in_transit = held
    elseif nt.ballot(held == 0) == 0 then -- Part of a tile is often left unset, and gives results that are dropped.
      tag = math.max(tag, held)
    end
  end
  use(tag)
end)

nt.probe("global:store", function(op) written:mark(op.addr, op.bytes) end)

local function set_word(word, start, tag) cells:set(start + 4 * word, tag + 1) end

nt.probe("shared:store shared:atomic", function(op)
  local bytes = value_bytes(op)
  if not bytes then
    local tag = op.opcode:match "^cp.*global" and not op.tiled and in_transit or 0
    nt.loop(nt.div(op.bytes + 3, 4), set_word, op.addr, tag)
    return
  end
  for skip = 0, op.bytes - 1, 4 do
    -- A narrower value shares its cell with others, which must not get its tag.
    cells:set(op.addr + skip, (bytes >= 4 and op.tags[nt.div(skip, bytes) + 1] or 0) + 1)
  end
end)

-- After the load, since what another block is about to write is marked before it is stored.
nt.probe("global:load shared:load", { when = "after" }, function(op)
  local bytes = value_bytes(op)
  if not bytes then return end
  local unset, all = op.space == "global" and select(2, written:unmarked(op.addr, op.bytes)), 2 ^ bytes - 1
  for skip = 0, op.bytes - 1, bytes do
    local tag
    if op.space == "global" then
      tag = bit.band(bit.rshift(unset, skip), all) == all and tag_at(op, skip) or 0
    else
      tag = bytes == 8 and math.min(shared_tag(op, skip), shared_tag(op, skip + 4)) or shared_tag(op, skip)
    end
    nt.tag(skip / bytes + 1, tag)
  end
end)

---@return integer uses
local function report(run, kernel)
  local rows, count = {}, kernel.probed > kernel.lost and uses:total(kernel).lanes or 0
  local is_hidden = nt.total(kernel:sites(), function(site) return site.opcode:find "multicast" ~= nil end) > 0
  for first in examples:records(kernel) do
    first.user, first.site, first.bytes = first.site, kernel:site(first.origin), 1
    first.offset, count = bit.tobit(first.address), count + (first.launch.lost and 1 or 0)
    if not (is_hidden and first.site.space == "shared") then
      table.insert(rows, { site = first.site, first = first })
    end
  end
  if is_hidden then
    gate.doubt(run, kernel.label .. ": its shared memory is not checked, as it has multicast copies")
  end
  nt.list_finds(kernel, "Uses of unwritten memory", nt.by_line(kernel, rows, { split = "space" }), function(line)
    line.use = nt.where(kernel, line.first.user)
    return ("unwritten memory: what this line reads %s, and is used at %s"):format(line.place, line.use)
  end, "use as Used at")
  kernel:metric("uninit.uses", is_hidden and #rows or count)
  return kernel.metrics["uninit.uses"]
end

nt.on("report", function(run)
  if (run.sample_blocks or 1) > 1 then
    run:check(false, "uninit must see every block's writes; drop --sample-blocks")
    return
  end
  local count = nt.total(run:kernels(), function(kernel) return kernel.probed > 0 and report(run, kernel) end)
  gate.check(run, count == 0, ("uses of unwritten memory: %d"):format(count))
end)
