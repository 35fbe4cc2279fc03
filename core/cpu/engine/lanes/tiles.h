/* Products of tiles of 16-bit floats and of doubles, which are most of the work of a tensor-core kernel. */
#ifndef NEUTRINO_CPU_ENGINE_TILES_H
#define NEUTRINO_CPU_ENGINE_TILES_H

#include "cpu/engine/lanes/arithmetic.h"
#include "cpu/engine/lanes/halves.h"

ALWAYS_INLINE floats widen_eight(eight_halves halves, enum ptx_type type)
{
    if (type == PTX_BF16)
        return (floats)(__builtin_convertvector(halves, words) << 16);
#ifdef LANES_USE_AVX2
    return _mm256_cvtph_ps((__m128i)halves);
#else
    floats wide;
    for (uint32_t i = 0; i < WIDTH; i++)
        wide[i] = as_f32(widen_f16(halves[i]));
    return wide;
#endif
}

/* A vector for each k. The even columns come first, as a tile of sums has them in a row of their own. */
ALWAYS_INLINE void widen_b(floats *to, const eight_halves *tile, bool transposed, enum ptx_type type)
{
    if (transposed) {
        EACH_OF_EIGHT (k) {
            floats wide = widen_eight(tile[k], type);
            to[k] = __builtin_shufflevector(wide, wide, 0, 2, 4, 6, 1, 3, 5, 7);
        }
        return;
    }
    eight_halves rows[] = {tile[0], tile[2], tile[4], tile[6], tile[1], tile[3], tile[5], tile[7]};
    transpose_halves(rows);
    EACH_OF_EIGHT (k)
        to[k] = widen_eight(rows[k], type);
}

ALWAYS_INLINE void accumulate_tile(struct tile_product *p, const float *a, const floats *b, size_t tile)
{
    const quad *even = (const quad *)p->c[2 * tile], *odd = (const quad *)p->c[2 * tile + 1];
    floats sums[WIDTH];
    EACH_OF_EIGHT (row)
        sums[row] = (floats)join_quads(even[row], odd[row]);
    for (size_t deep = 0; deep < p->deep; deep++, a += p->down * WIDTH * WIDTH, b += WIDTH) {
        EACH_OF_EIGHT (k) {
            EACH_OF_EIGHT (row)
                sums[row] = multiply_add(a[row * WIDTH + k], b[k], sums[row]);
        }
    }
    EACH_VECTOR (v) {
        words upper = (words)sums[(size_t)2 * v], lower = (words)sums[2 * v + 1];
        VECTORS_OF(p->d[2 * tile])[v] = __builtin_shufflevector(upper, lower, 0, 1, 2, 3, 8, 9, 10, 11);
        VECTORS_OF(p->d[2 * tile + 1])[v] = __builtin_shufflevector(upper, lower, 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

ALWAYS_INLINE void multiply_tiles_of(struct tile_product *p, enum ptx_type type)
{
    floats a[MAX_A_TILES][WIDTH], b[2 * WIDTH];
    for (size_t tile = 0; tile < p->down * p->deep; tile++) {
        const eight_halves *rows = p->a[tile];
        EACH_OF_EIGHT (row)
            a[tile][row] = widen_eight(rows[row], type);
    }
    for (size_t across = 0; across < p->across; across++) {
        for (size_t deep = 0; deep < p->deep; deep++)
            widen_b(b + deep * WIDTH, p->b[deep * p->across + across], p->b_transposed, type);
        for (size_t down = 0; down < p->down; down++)
            accumulate_tile(p, (const float *)a[down], b, across * p->down + down);
    }
}

static void multiply_tiles(struct tile_product *product)
{
    if (product->type == PTX_BF16)
        multiply_tiles_of(product, PTX_BF16);
    else
        multiply_tiles_of(product, PTX_F16);
}

/* Lane 4r + k holds A's element (r, k) and B's (k, r). Lane 4r + c holds the sums (r, 2c) and (r, 2c + 1). */
static void multiply_doubles(uint32_t (*sums)[LANES], const uint32_t *const a[2], const uint32_t *const b[2])
{
    enum { DEPTH = 4 };
    double left[LANES], right[LANES], totals[LANES];
    EVERY_LANE (lane) {
        left[lane] = join_f64(a[0][lane], a[1][lane]);
        right[lane] = join_f64(b[0][lane], b[1][lane]);
    }
    for (size_t side = 0; side < 2; side++) {
        uint32_t *low = sums[2 * side], *high = sums[2 * side + 1];
        doubles across[DEPTH];
        const double *column = right + side * DEPTH;
        EACH_VECTOR (k)
            across[k] = (doubles){column[k], column[8 + k], column[16 + k], column[24 + k]};
        EVERY_LANE (lane)
            totals[lane] = join_f64(low[lane], high[lane]);
        EACH_OF_EIGHT (row) {
            doubles *four = (doubles *)totals + row;
            EACH_VECTOR (k)
                *four = multiply_add_doubles(left[row * DEPTH + k], across[k], *four);
        }
        EVERY_LANE (lane) {
            STORE_DOUBLE(totals[lane]);
        }
    }
}

#endif
