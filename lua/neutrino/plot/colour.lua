--- The palette. Ramps are made in OKLCH, so that every hue darkens at one pace and one grey legend explains them all.

---@alias neutrino.Colour integer 0xRRGGBB

local colour = {
  PAPER = 0xffffff,
  INK = 0x1f2328,
  MUTED = 0x59636e,
  AXIS = 0x818b98,
  GRID = 0xe6e9ed,
  PANEL = 0xf6f8fa,
  ALARM = 0xb3261e,
  ALARM_PANEL = 0xfdeceb,
  --- The steps of a ramp.
  LEVELS = 64,
}

--- Blue and orange come first, as they differ under every common colour blindness.
local HUES = { 255, 48, 160, 325, 95, 205, 15, 290 }
--- Neighbours in the list also differ in lightness.
local SOLID_LIGHTNESS = { 0.54, 0.70, 0.62, 0.55, 0.78, 0.72, 0.56, 0.70 }

colour.COUNT = #HUES

---@param linear number
---@return integer
local function encode(linear)
  local value = linear <= 0.0031308 and 12.92 * linear or 1.055 * linear ^ (1 / 2.4) - 0.055
  return math.floor(255 * math.min(1, math.max(0, value)) + 0.5)
end

--- Gives up chroma, never lightness, to stay inside sRGB.
---@param lightness number
---@param chroma number
---@param hue number in degrees
---@return neutrino.Colour
local function oklch(lightness, chroma, hue)
  local a, b = chroma * math.cos(math.rad(hue)), chroma * math.sin(math.rad(hue))
  local long = (lightness + 0.3963377774 * a + 0.2158037573 * b) ^ 3
  local medium = (lightness - 0.1055613458 * a - 0.0638541728 * b) ^ 3
  local short = (lightness - 0.0894841775 * a - 1.2914855480 * b) ^ 3
  local red = 4.0767416621 * long - 3.3077115913 * medium + 0.2309699292 * short
  local green = -1.2684380046 * long + 2.6097574011 * medium - 0.3413193965 * short
  local blue = -0.0041960863 * long - 0.7034186147 * medium + 1.7076147010 * short
  if chroma > 0.002 and (math.min(red, green, blue) < 0 or math.max(red, green, blue) > 1) then
    return oklch(lightness, chroma * 0.96, hue)
  end
  return encode(red) * 0x10000 + encode(green) * 0x100 + encode(blue)
end

---@param series? integer from 1; nil is grey
---@param lightness number
---@param chroma number
---@param turn? number degrees added to the hue
---@return neutrino.Colour
local function of_series(series, lightness, chroma, turn)
  if not series then return oklch(lightness, 0, 0) end
  return oklch(lightness, chroma, HUES[(series - 1) % #HUES + 1] + (turn or 0))
end

--- For lines, bars and marks.
---@param series? integer from 1; nil is grey
---@return neutrino.Colour
function colour.solid(series)
  return of_series(series, series and SOLID_LIGHTNESS[(series - 1) % #HUES + 1] or 0.7, 0.15)
end

--- From level 1, the faintest mark, to LEVELS. Level 0 is the background.
---@param series? integer from 1; nil is grey
---@return neutrino.Colour[]
function colour.ramp(series)
  local ramp = { [0] = of_series(series, 0.978, 0.009) }
  -- Warm hues turn to red as they darken, and the others to blue, which keeps them from going muddy.
  local turn = series and HUES[(series - 1) % #HUES + 1] < 120 and -36 or 24
  for level = 1, colour.LEVELS do
    local t = (level - 1) / (colour.LEVELS - 1)
    ramp[level] = of_series(series, 0.85 - 0.49 * t, 0.09 + 0.08 * math.sin(2.4 * t), turn * (t - 0.5))
  end
  return ramp
end

---@param value neutrino.Colour
---@return integer red
---@return integer green
---@return integer blue
function colour.channels(value) return bit.rshift(value, 16), bit.band(bit.rshift(value, 8), 255), bit.band(value, 255) end

--- The entry of a terminal's 256 colours for a shade. It goes from dull to vivid, which reads the same on a dark
--- background as on a light one.
---@param series? integer from 1; nil is grey
---@param shade number from 0 to 1
---@return integer
function colour.terminal(series, shade)
  local entry = 0
  for _, channel in ipairs { colour.channels(of_series(series, 0.52 + 0.18 * shade, 0.07 + 0.13 * shade)) } do
    entry = entry * 6 + (channel < 48 and 0 or channel < 115 and 1 or math.floor((channel - 35) / 40))
  end
  return 16 + entry
end

return colour
