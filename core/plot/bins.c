/* The inner loop of a density plot. It counts the points whose column exists and whose row is in the cache,
 * and leaves every other decision to lua/neutrino/plot/density.lua. bins.lua there declares the same structs.
 */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

enum { AT_ONCE = 256 };

struct bins_point {
    double x, y, weight;
};

/* A band, in order of base. There are 64, and past the last, the base is infinite. */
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
    uint8_t *hints; /* by a hash of y, the position last found near it, which spares most searches */
    double hint_scale;
    double *counts, *least, *greatest;
    double column_scale;        /* 1 over the columns' width */
    double first, last, origin; /* keys of columns */
    double largest;             /* of a point's magnitudes together */
    int32_t column_mask, line_mask, hint_mask;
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

/* The last band to start at or below y. */
static int32_t search(const struct bins *bins, double y)
{
    int32_t position = 0;
    for (int32_t step = bins->widest_step; step > 0; step >>= 1)
        position += step * (bins->positions[position + step].base <= y);
    return position;
}

static inline uint8_t *hint_for(const struct bins *bins, double y)
{
    return &bins->hints[line_of(y, bins->hint_scale, bins->hint_mask)];
}

static inline int32_t line_in_band(const struct bins *bins, int32_t position, double y)
{
    const struct bins_position *band = &bins->positions[position];
    return (int32_t)band->first_line + line_of(y, band->scale, bins->line_mask);
}

static inline bool holds(const struct bins_line *line, double y)
{
    return y >= line->low && y <= line->high;
}

/* Returns how many points it could count. In separate short loops, with no branch that scattered points would
 * mispredict, the processor overlaps one point's cache misses with the next's. */
static int32_t count_some(struct bins *shared, const struct bins_point *points, int32_t count)
{
    const struct bins bins = *shared;
    int32_t rows[AT_ONCE], slots[AT_ONCE], found = 0;
    for (int32_t i = 0; i < count; i++)
        rows[i] = *hint_for(&bins, points[i].y);
    for (int32_t i = 0; i < count; i++)
        rows[i] = line_in_band(&bins, rows[i], points[i].y);
    for (; found < count; found++) {
        struct bins_point point = points[found];
        const struct bins_line *line = &bins.lines[rows[found]];
        if (!holds(line, point.y)) {
            int32_t position = search(&bins, point.y);
            *hint_for(&bins, point.y) = (uint8_t)position;
            line = &bins.lines[line_in_band(&bins, position, point.y)];
        }
        double key = round_down(point.x * bins.column_scale);
        if (!(holds(line, point.y) && key >= bins.first && key <= bins.last &&
              fabs(point.x) + fabs(point.y) + fabs(point.weight) < bins.largest)) {
            shared->missed_position = search(&bins, point.y);
            break;
        }
        rows[found] = (int32_t)line->row;
        slots[found] = (int32_t)(key - bins.origin) & bins.column_mask;
        __builtin_prefetch(&bins.counts[rows[found] + slots[found]], 1);
    }
    for (int32_t i = 0; i < found; i++) {
        double x = points[i].x, *least = &bins.least[slots[i]], *greatest = &bins.greatest[slots[i]];
        /* Storing only a change spares each point a wait for the one before. */
        if (x < *least)
            *least = x;
        if (x > *greatest)
            *greatest = x;
    }
    for (int32_t i = 0; i < found; i++)
        bins.counts[rows[i] + slots[i]] += points[i].weight;
    return found;
}

/* Counts points from `from` on. Returns the index of the first that it cannot count, or `count`. */
EXPORTED int32_t bins_count(struct bins *bins, const struct bins_point *points, int32_t from, int32_t count)
{
    /* Misses come together, and each wastes the work on the points behind it. */
    for (int32_t most = from > 0 ? 1 : AT_ONCE; from < count; most = most < AT_ONCE ? 2 * most : most) {
        int32_t wanted = count - from < most ? count - from : most;
        int32_t counted = count_some(bins, points + from, wanted);
        from += counted;
        if (counted < wanted)
            break;
    }
    return from;
}
