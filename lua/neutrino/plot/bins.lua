--- The loop that counts a density's points, which core/plot/bins.c describes.
local core = require "neutrino.sys.core"
local ffi = require "ffi"

ffi.cdef [[
  struct bins_point { double x, y, weight; };
  struct bins_position { double base, scale; int64_t first_line, unused; };
  struct bins_line { double low, high; int64_t row; };
  struct bins {
    const struct bins_position *positions;
    const struct bins_line *lines;
    uint8_t *hints;
    double hint_scale;
    double *counts, *least, *greatest;
    double column_scale, first, last, origin, largest;
    int32_t column_mask, line_mask, hint_mask, widest_step, missed_position;
  };
  int32_t bins_line_of(double y, double scale, int32_t mask);
  int32_t bins_count(struct bins *bins, const struct bins_point *points, int32_t from, int32_t count);
]]

local library

---@return any
return function()
  library = library or ffi.load(core.prefix .. "/lib/neutrino/libneutrino-plot.so")
  return library
end
