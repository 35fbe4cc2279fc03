--- Finishes an SVG file from cairo. Cairo would turn text into outlines, so text is kept out of it and added here.
local escape = require("neutrino.text.escape").xml

local svg = {}

local ANCHORS = { left = "start", centre = "middle", right = "end" }

--- Verdana has nearly the widths of DejaVu Sans, with which text is measured.
local TEXT_GROUP = [[<g font-family="'DejaVu Sans', Verdana, sans-serif" xml:space="preserve">]]

---@param text string cleaned
---@param x number
---@param y number of the baseline
---@param style neutrino.TextStyle
---@param colour neutrino.Colour
---@return string
function svg.text(text, x, y, style, colour)
  local place = style.upright and 'transform="translate(%.2f %.2f) rotate(-90)"' or 'x="%.2f" y="%.2f"'
  return ('<text %s font-size="%g"%s text-anchor="%s" fill="#%06x">%s</text>'):format(
    place:format(x, y),
    style.size,
    style.bold and ' font-weight="bold"' or "",
    ANCHORS[style.align or "left"],
    colour,
    escape(text)
  )
end

---@param document string as cairo wrote it
---@param title string cleaned
---@param texts string[] from `svg.text`
---@return string
function svg.finish(document, title, texts)
  local opening, shapes = document:match "^(.-<svg[^>]*)>(.*)</svg>"
  assert(opening, "cairo wrote no SVG element")
  -- Sizes are CSS pixels, not cairo's points, so that the SVG and the PNG show at one size.
  opening = opening:gsub('(%d)pt"', '%1"')
  local template = '%s role="img">\n<title>%s</title>%s%s\n%s\n</g>\n</svg>\n'
  return template:format(opening, escape(title), shapes, TEXT_GROUP, table.concat(texts, "\n"))
end

return svg
