/* Eight lanes at a time. With LANES_USE_AVX2, the few things that compilers do badly are spelled out. */
#ifndef NEUTRINO_CPU_ENGINE_VECTOR_H
#define NEUTRINO_CPU_ENGINE_VECTOR_H

#include "cpu/engine/state/machine.h"

#ifdef LANES_USE_AVX2
#include <immintrin.h>
#endif

enum { WIDTH = 8, VECTORS = LANES / WIDTH };

typedef uint32_t words __attribute__((vector_size(32), aligned(4)));
typedef int32_t signed_words __attribute__((vector_size(32), aligned(4)));
typedef float floats __attribute__((vector_size(32), aligned(4)));
typedef double doubles __attribute__((vector_size(32), aligned(8)));
typedef uint32_t quad __attribute__((vector_size(16), aligned(1)));

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline)) /* which keeps the frame of a quick caller small */
#define EACH_VECTOR(v) _Pragma("GCC unroll 4") for (uint32_t v = 0; v < VECTORS; v++)
#define VECTORS_OF(row) ((words *)(row))

/* Lanes are independent, even where a step's destination is one of its sources. */
#define EVERY_LANE(lane) _Pragma("omp simd") for (uint32_t lane = 0; lane < LANES; lane++)

ALWAYS_INLINE words splat(uint32_t value)
{
    return (words){0} + value;
}

ALWAYS_INLINE words lane_numbers(uint32_t vector)
{
    return (words){0, 1, 2, 3, 4, 5, 6, 7} + vector * WIDTH;
}

ALWAYS_INLINE uint32_t sign_bits(words value)
{
#ifdef LANES_USE_AVX2
    return (uint32_t)_mm256_movemask_ps((__m256)value);
#else
    uint32_t bits = 0;
    for (uint32_t i = 0; i < WIDTH; i++)
        bits |= value[i] >> 31 << i;
    return bits;
#endif
}

ALWAYS_INLINE bool any_bits(words value)
{
#ifdef LANES_USE_AVX2
    return !_mm256_testz_si256((__m256i)value, (__m256i)value);
#else
    return value[0] | value[1] | value[2] | value[3] | value[4] | value[5] | value[6] | value[7];
#endif
}

/* `chosen` in those of `lanes` that fall within this vector, and `other` in the rest. */
ALWAYS_INLINE words choose(uint32_t lanes, uint32_t vector, words chosen, words other)
{
    words signs = splat(lanes) << (31 - lane_numbers(vector));
#ifdef LANES_USE_AVX2
    return (words)_mm256_blendv_ps((__m256)other, (__m256)chosen, (__m256)signs);
#else
    return other ^ ((other ^ chosen) & (words)((signed_words)signs >> 31));
#endif
}

/* The words of a row at these indices. */
ALWAYS_INLINE words look_up(const words row[VECTORS], words indices)
{
#ifdef LANES_USE_AVX2
    __m256 parts[VECTORS], odd = (__m256)(indices << 28), upper = (__m256)(indices << 27);
    EACH_VECTOR (v)
        parts[v] = _mm256_permutevar8x32_ps((__m256)row[v], (__m256i)indices);
    return (words)_mm256_blendv_ps(_mm256_blendv_ps(parts[0], parts[1], odd),
                                   _mm256_blendv_ps(parts[2], parts[3], odd), upper);
#else
    for (uint32_t i = 0; i < WIDTH; i++)
        indices[i] = row[indices[i] / WIDTH][indices[i] % WIDTH];
    return indices;
#endif
}

ALWAYS_INLINE words join_quads(quad low, quad high)
{
#ifdef LANES_USE_AVX2
    return (words)_mm256_set_m128i((__m128i)high, (__m128i)low);
#else
    return (words){low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
#endif
}

/* Transposes the 4 by 4 matrix in each half. */
ALWAYS_INLINE void transpose_quads(words v[4])
{
    words a = __builtin_shufflevector(v[0], v[1], 0, 8, 1, 9, 4, 12, 5, 13);
    words b = __builtin_shufflevector(v[0], v[1], 2, 10, 3, 11, 6, 14, 7, 15);
    words c = __builtin_shufflevector(v[2], v[3], 0, 8, 1, 9, 4, 12, 5, 13);
    words d = __builtin_shufflevector(v[2], v[3], 2, 10, 3, 11, 6, 14, 7, 15);
    v[0] = __builtin_shufflevector(a, c, 0, 1, 8, 9, 4, 5, 12, 13);
    v[1] = __builtin_shufflevector(a, c, 2, 3, 10, 11, 6, 7, 14, 15);
    v[2] = __builtin_shufflevector(b, d, 0, 1, 8, 9, 4, 5, 12, 13);
    v[3] = __builtin_shufflevector(b, d, 2, 3, 10, 11, 6, 7, 14, 15);
}

ALWAYS_INLINE floats multiply_add(float a, floats b, floats c)
{
#ifdef LANES_USE_AVX2
    return _mm256_fmadd_ps(_mm256_set1_ps(a), b, c);
#else
    for (uint32_t i = 0; i < WIDTH; i++)
        c[i] = __builtin_fmaf(a, b[i], c[i]);
    return c;
#endif
}

ALWAYS_INLINE doubles multiply_add_doubles(double a, doubles b, doubles c)
{
#ifdef LANES_USE_AVX2
    return _mm256_fmadd_pd(_mm256_set1_pd(a), b, c);
#else
    for (uint32_t i = 0; i < WIDTH / 2; i++)
        c[i] = __builtin_fma(a, b[i], c[i]);
    return c;
#endif
}

static inline void blend(uint32_t *to, const uint32_t *from, uint32_t lanes)
{
    EACH_VECTOR (v)
        VECTORS_OF(to)[v] = choose(lanes, v, VECTORS_OF(from)[v], VECTORS_OF(to)[v]);
}

static inline void fill(uint32_t *to, uint32_t value, uint32_t lanes)
{
    EACH_VECTOR (v)
        VECTORS_OF(to)[v] = choose(lanes, v, splat(value), VECTORS_OF(to)[v]);
}

static inline uint32_t true_lanes(const uint32_t *row)
{
    uint32_t lanes = 0;
    EACH_VECTOR (v)
        lanes |= sign_bits(VECTORS_OF(row)[v]) << v * WIDTH;
    return lanes;
}

static inline uint32_t equal_lanes(const uint32_t *row, uint32_t value)
{
    uint32_t lanes = 0;
    EACH_VECTOR (v)
        lanes |= sign_bits((words)(VECTORS_OF(row)[v] == value)) << v * WIDTH;
    return lanes;
}

ALWAYS_INLINE void copy_row(uint32_t *to, const uint32_t *from)
{
    EACH_VECTOR (v)
        VECTORS_OF(to)[v] = VECTORS_OF(from)[v];
}

#endif
