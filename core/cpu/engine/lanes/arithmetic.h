/* The pure steps of lanes.h, written without branches so that their loops become vector code. */
#ifndef NEUTRINO_CPU_ENGINE_ARITHMETIC_H
#define NEUTRINO_CPU_ENGINE_ARITHMETIC_H

#include "cpu/engine/lanes/vector.h"
#include "cpu/engine/state/formats.h"
#include "cpu/engine/state/lanes.h"

#include <math.h>

ALWAYS_INLINE uint32_t shift_left(uint32_t value, uint32_t count)
{
    return value << (count & 31) & -(uint32_t)(count < 32);
}

ALWAYS_INLINE uint32_t shift_right(uint32_t value, uint32_t count)
{
    return value >> (count & 31) & -(uint32_t)(count < 32);
}

ALWAYS_INLINE uint32_t shift_pair_right(uint32_t low, uint32_t high, uint32_t count)
{
    return shift_right(low, count) | shift_left(high, 32 - count) | shift_right(high, count - 32);
}

ALWAYS_INLINE uint32_t sign_of(uint32_t value)
{
    return (uint32_t)((int32_t)value >> 31);
}

ALWAYS_INLINE uint32_t all_if(uint32_t set, uint32_t member)
{
    return -(uint32_t)((set & member) != 0);
}

ALWAYS_INLINE uint32_t pick_bits(uint32_t selector, uint32_t ones, uint32_t zeros)
{
    return zeros ^ ((zeros ^ ones) & selector);
}

ALWAYS_INLINE uint32_t look_up_two(uint32_t b, uint32_t c, uint32_t table)
{
    return pick_bits(b, pick_bits(c, all_if(table, 8), all_if(table, 4)),
                     pick_bits(c, all_if(table, 2), all_if(table, 1)));
}

ALWAYS_INLINE uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table)
{
    return pick_bits(a, look_up_two(b, c, table >> 4), look_up_two(b, c, table));
}

ALWAYS_INLINE uint32_t pick_byte(uint32_t a, uint32_t b, uint32_t selector)
{
    uint32_t byte = pick_bits(all_if(selector, 4), b, a) >> (selector & 3) * 8;
    return pick_bits(all_if(selector, 8), sign_of(byte << 24), byte) & 0xff;
}

ALWAYS_INLINE uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t c)
{
    return pick_byte(a, b, c) | pick_byte(a, b, c >> 4) << 8 | pick_byte(a, b, c >> 8) << 16 |
           pick_byte(a, b, c >> 12) << 24;
}

ALWAYS_INLINE uint32_t reverse_word(uint32_t value)
{
    value = pick_bits(0x55555555, value >> 1, value << 1);
    value = pick_bits(0x33333333, value >> 2, value << 2);
    value = pick_bits(0x0f0f0f0f, value >> 4, value << 4);
    value = pick_bits(0x00ff00ff, value >> 8, value << 8);
    return value >> 16 | value << 16;
}

ALWAYS_INLINE uint32_t count_ones(uint32_t value)
{
    value -= value >> 1 & 0x55555555;
    value = (value & 0x33333333) + (value >> 2 & 0x33333333);
    value = (value + (value >> 4)) & 0x0f0f0f0f;
    value += value >> 8;
    return (value + (value >> 16)) & 63;
}

/* From the exponent as an f32. Clearing the bit below the highest keeps that from rounding up. */
ALWAYS_INLINE uint32_t leading_zeros(uint32_t value)
{
    int32_t zeros = 127 + 31 - (int32_t)(f32_bits((float)(int32_t)(value & ~(value >> 1))) >> 23);
    return (uint32_t)(zeros < 0 ? 0 : zeros < 32 ? zeros : 32);
}

/* Like sum_for_rounding. The product of two f16 is exact as an f32, so this serves their fma. */
ALWAYS_INLINE uint32_t sum_to_odd(float a, float b)
{
    float sum = a + b, from_b = sum - a, error = (a - (sum - from_b)) + (b - from_b);
    uint32_t inexact = fabsf(error) > 0, inward = (f32_bits(error) ^ f32_bits(sum)) >> 31;
    return (f32_bits(sum) - (inexact & inward)) | inexact;
}

/* A NaN loses to a number. `tie` settles the sign of two zeros. */
ALWAYS_INLINE uint32_t extreme(uint32_t a, uint32_t b, bool a_wins, uint32_t tie)
{
    float x = as_f32(a), y = as_f32(b);
    uint32_t winner = pick_bits(-(uint32_t)a_wins | -(uint32_t)(y != y), a, b);
    return f32_result(as_f32(pick_bits(-(uint32_t)(x == y), tie, winner)));
}

#define ORDER_IS(x, y, outcomes)                                  \
    ((-(uint32_t)((x) < (y)) & all_if(outcomes, ORDER_LESS)) |    \
     (-(uint32_t)((x) == (y)) & all_if(outcomes, ORDER_EQUAL)) |  \
     (-(uint32_t)((x) > (y)) & all_if(outcomes, ORDER_GREATER)) | \
     (-(uint32_t)__builtin_isunordered(x, y) & all_if(outcomes, ORDER_NONE)))

/* Within 2 units in the last place, as on hardware, and exact for integers. */
ALWAYS_INLINE float two_to_the(float x)
{
    const float rounder = 0x1.8p23f;
    x = as_f32(pick_bits(-(uint32_t)(x < -160), f32_bits(-160), f32_bits(x)));
    x = as_f32(pick_bits(-(uint32_t)(x > 130), f32_bits(130), f32_bits(x)));
    float shifted = x + rounder, f = x - (shifted - rounder);
    int32_t whole = (int32_t)(f32_bits(shifted) - f32_bits(rounder)), half = whole >> 1;
    float tail = 9.6181291e-3f + f * (1.3333558e-3f + f * (1.5403530e-4f + f * 1.5252734e-5f));
    float power = 1 + f * (0.69314718f + f * (0.24022651f + f * (5.5504109e-2f + f * tail)));
    return power * as_f32((uint32_t)(half + 127) << 23) * as_f32((uint32_t)(whole - half + 127) << 23);
}

/* A series in doubles for the factor nearest to 1, so the result is all but always the nearest f32. */
ALWAYS_INLINE uint32_t binary_logarithm(uint32_t a)
{
    const uint32_t root_of_half = 0x3f3504f3, infinity = 0x7f800000;
    uint32_t is_tiny = -(uint32_t)(a < 0x800000);
    uint32_t bits = pick_bits(is_tiny, f32_bits((float)(int32_t)a), a) - root_of_half;
    double factor = as_f32((bits & 0x7fffff) + root_of_half), s = (factor - 1) / (factor + 1), z = s * s;
    double tail = 1. / 9 + z * (1. / 11 + z * (1. / 13 + z * (1. / 15)));
    double series = s * (1 + z * (1. / 3 + z * (1. / 5 + z * (1. / 7 + z * tail))));
    int32_t whole = ((int32_t)bits >> 23) - (int32_t)(is_tiny & 149);
    uint32_t result = f32_bits((float)(whole + series * (2 * M_LOG2E)));
    result = pick_bits(-(uint32_t)(a >= infinity), pick_bits(-(uint32_t)(a == infinity), a, F32_NAN), result);
    return pick_bits(-(uint32_t)(a << 1 == 0), F32_SIGN | infinity, result);
}

ALWAYS_INLINE uint32_t truncate_to_s32(float x)
{
    uint32_t fits = -(uint32_t)(fabsf(x) < 0x1p31f), limit = INT32_MAX - sign_of(f32_bits(x));
    return pick_bits(fits, (uint32_t)(int32_t)as_f32(f32_bits(x) & fits), limit & -(uint32_t)(x == x));
}

ALWAYS_INLINE uint32_t truncate_to_u32(float x)
{
    uint32_t is_large = -(uint32_t)(x >= 0x1p31f),
             rest = truncate_to_s32(x - as_f32(f32_bits(0x1p31f) & is_large));
    return (rest | is_large << 31) & -(uint32_t)(x > 0);
}

ALWAYS_INLINE uint32_t widen_f16(uint32_t half)
{
    uint32_t code = half & 0x7fff, normal = (code << 13) + (112u << 23);
    uint32_t magnitude =
        pick_bits(-(uint32_t)(code < 0x400), f32_bits((float)(int32_t)code * 0x1p-24f), normal);
    magnitude = pick_bits(-(uint32_t)(code == 0x7c00), 0x7f800000, magnitude);
    return pick_bits(-(uint32_t)(code > 0x7c00), F32_NAN, magnitude | (half & 0x8000) << 16);
}

ALWAYS_INLINE uint32_t narrow_to_f16(uint32_t bits)
{
    uint32_t magnitude = bits & ~F32_SIGN;
    /* Adding a half leaves a subnormal's code in the low bits, rounded by the host. */
    uint32_t small = f32_bits(as_f32(magnitude) + 0.5f) - f32_bits(0.5f);
    uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t code = pick_bits(-(uint32_t)(magnitude < 113u << 23), small, normal < 0x7c00 ? normal : 0x7c00);
    return pick_bits(-(uint32_t)(magnitude > 0x7f800000), 0x7fff, code | (bits >> 16 & 0x8000));
}

ALWAYS_INLINE double join_f64(uint32_t low, uint32_t high)
{
    return as_f64(low | (uint64_t)high << 32);
}

/* Like extreme, but of two NaNs it gives the second. */
ALWAYS_INLINE double extreme_double(double x, double y, bool x_wins, uint32_t tie_low, uint32_t tie_high)
{
    double winner = x_wins | ((y != y) & (x == x)) ? x : y;
    return x == y ? join_f64(tie_low, tie_high) : winner;
}

/* Sources that a step lacks stand for its first, and go unused. */
#define SOURCE_ROW(results, sources, index) \
    operand(warp, step, (results) + ((index) < (sources) ? (index) : 0))

#define DEFINE_STEP(name, results, sources, body)                                                        \
    static void run_##name(struct warp *warp, const struct step *step)                                   \
    {                                                                                                    \
        uint32_t *low = operand(warp, step, 0), *high = operand(warp, step, (results)-1);                \
        const uint32_t *as = SOURCE_ROW(results, sources, 0), *bs = SOURCE_ROW(results, sources, 1);     \
        const uint32_t *cs = SOURCE_ROW(results, sources, 2), *ds = SOURCE_ROW(results, sources, 3);     \
        const uint32_t *es = SOURCE_ROW(results, sources, 4), *fs = SOURCE_ROW(results, sources, 5);     \
        uint32_t op = step->mode.op;                                                                     \
        EVERY_LANE (lane) {                                                                              \
            uint32_t a = as[lane], b = bs[lane], c = cs[lane], d = ds[lane], e = es[lane], f = fs[lane]; \
            (void)b, (void)c, (void)d, (void)e, (void)f, (void)op, (void)high;                           \
            body;                                                                                        \
        }                                                                                                \
    }

#define STORE_DOUBLE(value)          \
    uint64_t bits = f64_bits(value); \
    low[lane] = (uint32_t)bits;      \
    high[lane] = (uint32_t)(bits >> 32)

#define X(name, sources, result) DEFINE_STEP(name, 1, sources, low[lane] = (uint32_t)(result))
WORD_OPS(X)
PAIR_TESTS(X)
#undef X

#define X(name, sources, low_word, high_word) \
    DEFINE_STEP(name, 2, sources, low[lane] = (uint32_t)(low_word); high[lane] = (uint32_t)(high_word))
PAIR_OPS(X)
#undef X

#define X(name, sources, result)                                                        \
    DEFINE_STEP(name, 2, sources, double x = join_f64(a, b); double y = join_f64(c, d); \
                double z = join_f64(e, f); (void)x; (void)y; (void)z; STORE_DOUBLE(result))
DOUBLE_OPS(X)
#undef X

static void multiply(float *c, const float *a, const float *b, size_t m, size_t n, size_t k)
{
    enum { AT_ONCE = 8 };
    for (size_t top = 0; top < m; top += AT_ONCE) {
        for (size_t left = 0; left < n; left += WIDTH) {
            floats sums[AT_ONCE];
#pragma GCC unroll 8
            for (size_t row = 0; row < AT_ONCE; row++)
                sums[row] = *(const floats *)&c[(top + row) * n + left];
            for (size_t depth = 0; depth < k; depth++) {
                floats across = *(const floats *)&b[depth * n + left];
#pragma GCC unroll 8
                for (size_t row = 0; row < AT_ONCE; row++)
                    sums[row] = multiply_add(a[(top + row) * k + depth], across, sums[row]);
            }
#pragma GCC unroll 8
            for (size_t row = 0; row < AT_ONCE; row++)
                *(floats *)&c[(top + row) * n + left] = sums[row];
        }
    }
}

/* `count` is a multiple of 8. */
static void widen_halves(float *to, const uint16_t *from, size_t count, enum ptx_type type)
{
    if (type == PTX_BF16) {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            to[i] = as_f32((uint32_t)from[i] << 16);
        return;
    }
#ifdef LANES_USE_AVX2
    for (size_t i = 0; i < count; i += WIDTH)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
#else
    for (size_t i = 0; i < count; i++)
        to[i] = as_f32(widen_f16(from[i]));
#endif
}

#endif
