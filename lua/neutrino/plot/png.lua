--- Saves a cairo surface through libpng's fast settings, which take a quarter of the time that cairo's own do.
local cairo = require "neutrino.plot.cairo"
local core = require "neutrino.sys.core"
local ffi = require "ffi"

ffi.cdef [[
  struct neutrino_png_image {
    void *opaque;
    uint32_t version, width, height, format, flags, colormap_entries, warning_or_error;
    char message[64];
  };
  int png_image_write_to_file(struct neutrino_png_image *image, const char *path, int convert_to_8_bit,
                              const void *pixels, int32_t row_stride, const void *colormap);
]]

local VERSION, FORMAT_BGRA, FLAG_FAST = 1, 0x13, 0x02

local library

---@param path string
---@param surface ffi.cdata* ARGB32, and opaque
---@param width integer
---@param height integer
---@return string? problem
return function(path, surface, width, height)
  library = library or core.library("libpng16.so.16", "libpng16-16")
  local image = ffi.new("struct neutrino_png_image", nil, VERSION, width, height, FORMAT_BGRA, FLAG_FAST) ---@type any
  cairo.surface_flush(surface)
  if library.png_image_write_to_file(image, path, 0, cairo.image_surface_get_data(surface), 0, nil) ~= 0 then
    return nil
  end
  return ffi.string(image.message)
end
