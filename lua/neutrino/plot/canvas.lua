--- Drawing on a PNG or an SVG file. Lengths are CSS pixels from the top left, and all text is already cleaned.
local ffi = require "ffi"
local cairo = require "neutrino.plot.cairo"
local colour = require "neutrino.plot.colour"
local save_png = require "neutrino.plot.png"
local svg = require "neutrino.plot.svg"
local text = require "neutrino.text"

local FONT = "DejaVu Sans"
local PNG_SCALE = 2
--- From the middle of a digit down to its baseline, in font sizes.
local BASELINE = 0.36
local ALIGNMENTS = { left = 0, centre = 0.5, right = 1 }

---@class neutrino.Box
---@field left number
---@field top number
---@field right number
---@field bottom number

---@class neutrino.TextStyle
---@field size number
---@field colour? neutrino.Colour
---@field bold? boolean
---@field align? "left"|"centre"|"right"
---@field upright? boolean reads from the bottom up

---@class neutrino.Pen
---@field colour neutrino.Colour
---@field width? number 1 by default
---@field dashed? boolean

local canvas = {}

---@class neutrino.Canvas
---@field private context ffi.cdata*
---@field private texts? string[] an SVG's text elements
local Canvas = {}
Canvas.__index = Canvas

--- Text is not hinted, so that its width is the same at any scale.
---@param surface ffi.cdata*
---@return ffi.cdata*
local function new_context(surface)
  local context, options = cairo.create(surface), cairo.font_options_create()
  cairo.font_options_set_antialias(options, cairo.ANTIALIAS_GRAY)
  cairo.font_options_set_hint_style(options, cairo.HINT_STYLE_NONE)
  cairo.font_options_set_hint_metrics(options, cairo.HINT_METRICS_OFF)
  cairo.set_font_options(context, options)
  cairo.font_options_destroy(options)
  cairo.set_line_join(context, cairo.LINE_JOIN_ROUND)
  return context
end

---@param context ffi.cdata*
---@param style neutrino.TextStyle
local function set_font(context, style)
  cairo.select_font_face(context, FONT, 0, style.bold and 1 or 0)
  cairo.set_font_size(context, style.size)
end

---@param context ffi.cdata*
---@param value neutrino.Colour
---@param opacity? number
local function set_colour(context, value, opacity)
  local red, green, blue = colour.channels(value)
  cairo.set_source_rgba(context, red / 255, green / 255, blue / 255, opacity or 1)
end

local ruler

---@param line string
---@param style neutrino.TextStyle
---@return number width
function canvas.measure(line, style)
  if not ruler then
    local surface = cairo.image_surface_create(cairo.FORMAT_RGB24, 1, 1)
    ruler = ffi.gc(new_context(surface), cairo.destroy)
    cairo.surface_destroy(surface)
  end
  local extents = ffi.new "cairo_text_extents_t[1]"
  set_font(ruler, style)
  cairo.text_extents(ruler, line, extents)
  return extents[0].x_advance
end

--- The text, shortened if it is wider than `width`.
---@param line string
---@param style neutrino.TextStyle
---@param width number
---@return string
function canvas.fit(line, style, width)
  local fitted, cells = line, math.min(text.width(line), 400)
  while cells > 1 and canvas.measure(fitted, style) > width do
    cells = math.min(cells - 1, math.ceil(cells * 1.1 * width / canvas.measure(fitted, style)))
    fitted = text.truncate(line, cells)
  end
  return fitted
end

--- The nearest edge between two pixels of a PNG, where a line or a rectangle is sharp.
---@param length number
---@return number
function canvas.snap(length) return math.floor(length * PNG_SCALE + 0.5) / PNG_SCALE end

---@param line string
---@param x number where it is aligned
---@param y number the middle of its digits
---@param style neutrino.TextStyle
function Canvas:text(line, x, y, style)
  local context, ink, drop = self.context, style.colour or colour.INK, BASELINE * style.size
  x, y = x + (style.upright and drop or 0), y + (style.upright and 0 or drop)
  if line == "" then return end
  if self.texts then return table.insert(self.texts, svg.text(line, x, y, style, ink)) end
  cairo.save(context)
  cairo.translate(context, x, y)
  if style.upright then cairo.rotate(context, -math.pi / 2) end
  cairo.move_to(context, -canvas.measure(line, style) * ALIGNMENTS[style.align or "left"], 0)
  set_font(context, style)
  set_colour(context, ink)
  cairo.show_text(context, line)
  cairo.new_path(context)
  cairo.restore(context)
end

---@param box neutrino.Box
---@param fill neutrino.Colour
---@param opacity? number
function Canvas:fill(box, fill, opacity)
  local left, top = canvas.snap(box.left), canvas.snap(box.top)
  cairo.rectangle(self.context, left, top, canvas.snap(box.right) - left, canvas.snap(box.bottom) - top)
  set_colour(self.context, fill, opacity)
  cairo.fill(self.context)
end

---@param x number
---@param y number
---@param radius number
---@param fill neutrino.Colour
---@param opacity? number
function Canvas:dot(x, y, radius, fill, opacity)
  cairo.arc(self.context, x, y, radius, 0, 2 * math.pi)
  set_colour(self.context, fill, opacity)
  cairo.fill(self.context)
end

---@param points number[] x and y in turn
---@param pen neutrino.Pen
function Canvas:line(points, pen)
  local context = self.context
  for i = 1, #points, 2 do
    cairo.line_to(context, points[i], points[i + 1])
  end
  set_colour(context, pen.colour)
  cairo.set_line_width(context, pen.width or 1)
  cairo.set_dash(context, ffi.new("double[2]", 4, 3), pen.dashed and 2 or 0, 0)
  cairo.stroke(context)
end

--- For each pixel from `start` on, which of `count` cells between `from` and `to` is under it, or -1.
---@param start number
---@param pixels integer
---@param from number
---@param to number
---@param count integer
---@return ffi.cdata*
local function cells_under(start, pixels, from, to, count)
  local cells = ffi.new("int32_t[?]", pixels)
  for i = 0, pixels - 1 do
    local cell = math.floor((start + (i + 0.5) / PNG_SCALE - from) / (to - from) * count)
    cells[i] = cell >= 0 and cell < count and cell or -1
  end
  return cells
end

--- Stretches cells over a box. They are enlarged here, since many programs that read SVG would blur them.
---@param columns integer
---@param rows integer
---@param paint fun(cells: ffi.cdata*) sets premultiplied 0xAARRGGBB values, by rows from the top; they start clear
---@param box neutrino.Box
---@param clip? neutrino.Box
function Canvas:image(columns, rows, paint, box, clip)
  clip = clip or box
  local left, top = canvas.snap(clip.left), canvas.snap(clip.top)
  local width, height = (canvas.snap(clip.right) - left) * PNG_SCALE, (canvas.snap(clip.bottom) - top) * PNG_SCALE
  local cells = ffi.new("uint32_t[?]", columns * rows)
  paint(cells)
  local across = cells_under(left, width, box.left, box.right, columns)
  local down = cells_under(top, height, box.top, box.bottom, rows)

  local surface = ffi.gc(cairo.image_surface_create(cairo.FORMAT_ARGB32, width, height), cairo.surface_destroy)
  if cairo.surface_status(surface) ~= 0 then error("no memory for an image", 0) end
  local pixels = ffi.cast("uint32_t *", cairo.image_surface_get_data(surface))
  for y = 0, height - 1 do
    if down[y] >= 0 then
      for x = 0, width - 1 do
        if across[x] >= 0 then pixels[y * width + x] = cells[down[y] * columns + across[x]] end
      end
    end
  end
  cairo.surface_mark_dirty(surface)

  local context = self.context
  cairo.save(context)
  cairo.translate(context, left, top)
  cairo.scale(context, 1 / PNG_SCALE, 1 / PNG_SCALE)
  cairo.set_source_surface(context, surface, 0, 0)
  cairo.paint(context)
  cairo.restore(context)
  cairo.surface_destroy(ffi.gc(surface, nil))
end

---@class neutrino.Page
---@field title string
---@field width integer
---@field height integer
---@field draw fun(canvas: neutrino.Canvas)

---@param path string
---@param content string
local function write_file(path, content)
  local file, problem = io.open(path, "wb")
  if not file then error("cannot write " .. problem, 0) end
  local written, write_problem = file:write(content)
  local closed, close_problem = file:close()
  if not (written and closed) then error(("cannot write %s: %s"):format(path, write_problem or close_problem), 0) end
end

---@param status integer cairo's
---@return string?
local function problem_of(status) return status ~= 0 and ffi.string(cairo.status_to_string(status)) or nil end

--- Draws a page, calls `finish`, which gives any problem, and frees the surface whatever happens.
---@param path string
---@param page neutrino.Page
---@param surface ffi.cdata*
---@param settings { scale: number, texts?: string[], finish: fun(): string? }
local function render(path, page, surface, settings)
  local context = new_context(surface)
  cairo.scale(context, settings.scale, settings.scale)
  local target = setmetatable({ context = context, texts = settings.texts }, Canvas)
  target:fill({ left = 0, top = 0, right = page.width, bottom = page.height }, colour.PAPER)
  local drawn, problem = xpcall(page.draw, debug.traceback, target)
  local failure = problem_of(cairo.status(context))
  cairo.destroy(context)
  if drawn and not failure then failure = settings.finish() end
  cairo.surface_destroy(surface)
  if not drawn then error(problem, 0) end
  if failure then error(("cannot write %s: %s"):format(path, failure), 0) end
end

---@param path string
---@param page neutrino.Page
function canvas.save_png(path, page)
  local width, height = page.width * PNG_SCALE, page.height * PNG_SCALE
  local surface = cairo.image_surface_create(cairo.FORMAT_ARGB32, width, height)
  render(path, page, surface, {
    scale = PNG_SCALE,
    finish = function() return save_png(path, surface, width, height) end,
  })
end

---@param path string
---@param page neutrino.Page
function canvas.save_svg(path, page)
  write_file(path, "") -- Unlike cairo, this says why a path cannot be written.
  local surface, texts = cairo.svg_surface_create(path, page.width, page.height), {}
  render(path, page, surface, {
    scale = 1,
    texts = texts,
    finish = function()
      cairo.surface_finish(surface)
      return problem_of(cairo.surface_status(surface))
    end,
  })
  local file = assert(io.open(path, "rb"))
  local document = file:read "*a"
  file:close()
  write_file(path, svg.finish(document, page.title, texts))
end

return canvas
