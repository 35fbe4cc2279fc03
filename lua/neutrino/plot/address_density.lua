--- nt.address_density: bins a map's addresses, with a band for each tensor or allocation.
local densities = require "neutrino.plot.density"
local maps = require "neutrino.script.maps"
local mistake = require "neutrino.sys.mistake"

--- The first allocation that was seen under each band's base.
---@alias neutrino.BandOwners table<integer, { id: integer, base: integer }>

--- Outside every allocation, an offset is an address.
---@param bin neutrino.Bin
---@param owners neutrino.BandOwners
---@param x string
---@return table
local function row_of(bin, owners, x)
  local low, owner = bin.y - (bin.base or 0), owners[bin.base] or {}
  local offset, limit = math.max(low, 0), math.min(low + bin.height, bin.size or math.huge)
  local row = { allocation = owner.id, name = bin.label, ["first_" .. x] = bin.x_min, ["last_" .. x] = bin.x_max }
  row.offset = offset + (bin.base or 0) - (owner.base or 0)
  row.bytes, row.accesses = limit - offset, math.floor(bin.count + 0.5)
  return row
end

---@param map any
---@param kernel any
---@param options any
---@return neutrino.Density, fun(): table?
return function(map, kernel, options)
  local is_recorded = type(map) == "table" and maps.is(map) and (map.kind == "log" or map.kind == "array")
  if not is_recorded or type(kernel) ~= "table" or not rawget(kernel, "symbol") then
    mistake.raise "nt.address_density takes a log or an array, and then a kernel"
  end
  options = mistake.options(options, "x y weight y_step", "nt.address_density")
  local x, y = options.x or "x", options.y or "y"
  for _, field in ipairs { x, y, options.weight } do
    if not map.fields_by_name[field] then mistake.raise("map '%s' has no field %s", map.name, mistake.show(field)) end
  end
  local density, owners = densities.new { y_step = options.y_step }, {}
  for launch in kernel:probed_launches() do
    density:bands(function(address)
      local base, bytes, label = launch:band(address)
      if not base then return nil end
      local allocation = launch:allocation(address)
      owners[base] = owners[base] or { id = allocation.id, base = allocation.base }
      return base, bytes, label
    end)
    local fields = { x = x, y = y, weight = options.weight, scale = map:thinning(launch) }
    for records, count in map:batches(launch) do
      density:add_batch(records, count, fields)
    end
  end
  local next_bin
  return density,
    function()
      next_bin = next_bin or density:bins()
      local bin = next_bin()
      return bin and row_of(bin, owners, x)
    end
end
