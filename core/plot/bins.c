/* The inner loop of a density plot. It counts the points whose column exists and whose row is in the cache,
 * and leaves every other decision to lua/neutrino/plot/density.lua. bins.lua there declares the same structs.
 */
#include <math.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

struct bins_point {
    double x, y, weight;
};

/* A band, in order of base. Past the last, the base is infinite. */
struct bins_position {
    double base;
    double scale; /* 1 over its rows' height */
    int64_t first_line;
    int64_t unused;
};

/* Every y from low to high belongs to the row that starts at that cell. */
struct bins_line {
    double low, high;
    int64_t row;
};

struct bins {
    const struct bins_position *positions;
    const struct bins_line *lines;
    double *counts, *least, *greatest;
    double column_scale;        /* 1 over the columns' width */
    double first, last, origin; /* keys of columns */
    double largest;             /* of a point's magnitudes together */
    int32_t column_mask, line_mask;
    int32_t widest_step;     /* of the search: the greatest power of two up to the number of bands, or 0 */
    int32_t missed_position; /* out */
};

/* Neighbouring rows get different lines, and so do most rows a power of two apart. */
static inline int32_t line_of(double y, double scale, int32_t mask)
{
    double rows = y * scale;
    uint64_t key = fabs(rows) < 0x1p62 ? (uint64_t)(int64_t)rows : 0;
    return (int32_t)((key + (key >> 10) + (key >> 20)) & (uint64_t)mask);
}

EXPORTED int32_t bins_line_of(double y, double scale, int32_t mask)
{
    return line_of(y, scale, mask);
}

/* libm's is a call, unless the processor is known to have an instruction for it. */
static inline double round_down(double value)
{
    double whole = fabs(value) < 0x1p52 ? (double)(int64_t)value : value;
    return whole > value ? whole - 1 : whole;
}

/* The last band to start at or below y. Scattered points would mispredict a branch here. */
static inline int64_t position_of(const struct bins *bins, double y)
{
    int64_t position = 0;
    for (int64_t step = bins->widest_step; step > 0; step >>= 1)
        position += step & -(int64_t)(bins->positions[position + step].base <= y);
    return position;
}

/* Counts points from `from` on. Returns the index of the first that it cannot count, or `count`. */
EXPORTED int32_t bins_count(struct bins *shared, const struct bins_point *points, int32_t from, int32_t count)
{
    const struct bins bins = *shared;
    for (int32_t i = from; i < count; i++) {
        struct bins_point point = points[i];
        int64_t position = position_of(&bins, point.y);
        const struct bins_position *band = &bins.positions[position];
        const struct bins_line *line =
            &bins.lines[band->first_line + line_of(point.y, band->scale, bins.line_mask)];
        double key = round_down(point.x * bins.column_scale);
        if (!(point.y >= line->low && point.y <= line->high && key >= bins.first && key <= bins.last &&
              fabs(point.x) + fabs(point.y) + fabs(point.weight) < bins.largest)) {
            shared->missed_position = (int32_t)position;
            return i;
        }
        int64_t slot = (int64_t)(key - bins.origin) & bins.column_mask;
        bins.least[slot] = bins.least[slot] < point.x ? bins.least[slot] : point.x;
        bins.greatest[slot] = bins.greatest[slot] > point.x ? bins.greatest[slot] : point.x;
        bins.counts[line->row + slot] += point.weight;
    }
    return count;
}
