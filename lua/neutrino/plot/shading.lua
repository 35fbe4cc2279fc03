--- What the picture of a density and its preview share: how counts become shades, and what a band is called.
local mosaic = require "neutrino.plot.mosaic"
local scale = require "neutrino.plot.scale"
local text = require "neutrino.text"
local units = require "neutrino.text.units"

--- Counts that differ by more than this factor are shaded by their logarithm, over this factor at most.
local LINEAR_UP_TO, WIDEST = 24, 1e6

local shading = {}

---@param strips neutrino.Strip[] filled
---@param columns neutrino.MosaicColumns
---@return neutrino.Scale
function shading.scale(strips, columns)
  local low, high = mosaic.count_range(strips, columns)
  if high <= low * LINEAR_UP_TO then return scale.new(0, high, { whole = high == math.floor(high) }) end
  return scale.new(math.max(low, high / WIDEST), high, { log = true })
end

--- From 1 for the faintest count to `levels`, or 0 for none.
---@param shades neutrino.Scale
---@param count number
---@param levels integer
---@return integer
function shading.level(shades, count, levels)
  if count <= 0 then return 0 end
  return 1 + math.floor(math.max(0, shades:fraction(count)) * (levels - 1) + 0.5)
end

--- Nil, which means grey, for the band of all other points if it stands beside named bands.
---@param strips neutrino.Strip[]
---@param index integer
---@return integer?
function shading.hue(strips, index)
  if strips[index].band.rest and #strips > 1 then return nil end
  return index
end

--- A band's name and size, and how much of it is drawn if not all. Nothing, where no band was ever given.
---@param density neutrino.Density
---@param strip neutrino.Strip
---@param unit? string
---@return { name?: string, type?: string, size?: string, shown?: string }
function shading.describe(density, strip, unit)
  local band = strip.band
  if band.rest then return { name = density.locate and "other" or nil } end
  local label = band.labels[1] and text.clean(table.concat(band.labels, ", "))
  -- A tensor's type and shape get a line of their own.
  local name, type = (label or ""):match "^([^:]*): ([^:]*)$"
  return {
    name = name or label,
    type = type,
    size = units.format(band.limit - band.base, unit),
    shown = strip.extent < band.limit - band.base and units.format(strip.extent, unit) .. " shown" or nil,
  }
end

return shading
