--- nt.sectors and nt.wavefronts: what a warp's access asks of memory. They are written on the probes' own API.
local SECTOR = 32
local ROW = 128 -- the bytes of all banks

---@alias nt.CountSectors fun(op: nt.Op): sectors: integer, bytes: integer, is_counted: boolean
---@alias nt.CountWavefronts fun(op: nt.Op): wavefronts: integer, ideal: integer, is_counted: boolean

---@param nt table
---@return nt.CountSectors, nt.CountWavefronts
return function(nt)
  local function sectors_to(address) return nt.div(address + SECTOR - 1, SECTOR) end

  local function sectors_of(op)
    local touches, first, stop = op.bytes > 0, nt.div(op.addr, SECTOR), op.addr + op.bytes
    local sectors, bytes
    if op.bulk then return touches and sectors_to(stop) - first or 0, op.bytes, touches end
    if op.tiled then -- Rows ascend with the lanes, so one can overlap only the end of the one before.
      local before = nt.shuffle(stop, math.max(nt.lane() - 1, 0)) * math.min(nt.lane(), 1)
      sectors = nt.reduce(sectors_to(stop) - math.max(first, sectors_to(before)))
      bytes = nt.reduce(stop - math.max(op.addr, before))
    elseif op.opcode:find "^cp" then -- It may read less than its size, or nothing.
      local is_first = nt.leader(nt.match(touches and op.addr or -1))
      sectors, bytes = nt.distinct(first, touches), nt.reduce(is_first and math.min(op.bytes, 16) or 0)
    else -- It is aligned, so it lies in one sector.
      sectors, bytes = nt.distinct(first, touches), nt.distinct(op.addr) * op.bytes
    end
    return sectors, bytes, nt.leader() and sectors ~= 0
  end

  --- Which group this lane is served in: one of 32, 16 or 8 lanes. A load's groups pair up if its lanes all do.
  local function group_of(op, width)
    local group = nt.div(nt.lane(), ROW / width)
    if width == 4 then return 0 end
    if op.access ~= "load" or op.opcode:find "^ldmatrix" then return group end
    local unlike_next = nt.ballot(nt.shuffle(op.addr, bit.bxor(nt.lane(), 1)) ~= op.addr)
    local unlike_second = nt.ballot(nt.shuffle(op.addr, bit.bxor(nt.lane(), 2)) ~= op.addr)
    return (unlike_next == 0 or unlike_second == 0) and nt.div(group, 2) or group
  end

  local function wavefronts_of(op)
    if op.tiled or op.bulk or op.merged == 0 then return 0, 0, false end
    local width = math.max(op.merged or op.unrolled or op.bytes, 4)
    local group, unit = group_of(op, width), nt.div(op.addr, width)
    local takes_turn = op.access == "atomic" or nt.leader(nt.match(unit * 4 + group))
    -- A lane is served after the lower lanes of its group that want something else from its banks.
    local rivals = bit.band(nt.match(unit % (ROW / width) * 4 + group), nt.ballot(takes_turn))
    local turn = nt.popcount(bit.band(rivals, bit.lshift(1, nt.lane()) - 1))
    local wavefronts, ideal = nt.distinct(group * 32 + turn % 32, takes_turn), nt.distinct(group)
    return wavefronts, ideal, nt.leader() and (not op.unrolled or op.addr % op.unrolled == 0)
  end

  return sectors_of, wavefronts_of
end
