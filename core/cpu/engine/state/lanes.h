/* The code that handles 32 lanes at once. It is compiled for each kind of host, and chosen at run time. */
#ifndef NEUTRINO_CPU_ENGINE_STATE_LANES_H
#define NEUTRINO_CPU_ENGINE_STATE_LANES_H

#include "cpu/engine/program.h"

/* Pure steps: name, sources, and the result in terms of the words a, b and c. */
#define WORD_OPS(X)                                                                           \
    X(MOVE, 1, a)                                                                             \
    X(ADD, 2, a + b)                                                                          \
    X(SUB, 2, a - b)                                                                          \
    X(MUL, 2, (a) * (b))                                                                      \
    X(MAD, 3, (a) * (b) + c)                                                                  \
    X(MUL_HIGH_U, 2, (uint64_t)(a) * (b) >> 32)                                               \
    X(MUL_HIGH_S, 2, (int64_t)(int32_t)(a) * (int32_t)(b) >> 32)                              \
    X(DIV_U, 2, b ? a / b : UINT32_MAX)                                                       \
    X(REM_U, 2, b ? a % b : UINT32_MAX)                                                       \
    X(DIV_S, 2, b ? (int64_t)((double)(int32_t)a / (int32_t)b) : -1)                          \
    X(REM_S, 2, b ? a - b *(uint32_t)(int64_t)((double)(int32_t)a / (int32_t)b) : UINT32_MAX) \
    X(MIN_U, 2, a < b ? a : b)                                                                \
    X(MIN_S, 2, (int32_t)a < (int32_t)b ? a : b)                                              \
    X(MAX_U, 2, a > b ? a : b)                                                                \
    X(MAX_S, 2, (int32_t)a > (int32_t)b ? a : b)                                              \
    X(ABS, 1, (int32_t)a < 0 ? -a : a)                                                        \
    X(AND, 2, (a) & (b))                                                                      \
    X(OR, 2, a | b)                                                                           \
    X(XOR, 2, a ^ b)                                                                          \
    X(MERGE, 3, (a & c) | (b & ~c))                                                           \
    X(LOP3, 3, look_up_bits(a, b, c, op))                                                     \
    X(SHL, 2, shift_left(a, b))                                                               \
    X(SHR_U, 2, shift_right(a, b))                                                            \
    X(SHR_S, 2, (int32_t)a >> (b < 31 ? b : 31))                                              \
    X(FUNNEL_LEFT, 3, shift_left(b, c) | shift_right(a, 32 - c))                              \
    X(FUNNEL_RIGHT, 3, shift_right(a, c) | shift_left(b, 32 - c))                             \
    X(SIGN_EXTEND, 2, (int32_t)(a << (b & 31)) >> (b & 31))                                   \
    X(PACK, 2, (a & 0xffff) | b << 16)                                                        \
    X(PERMUTE, 3, permute_bytes(a, b, c))                                                     \
    X(POPC, 1, count_ones(a))                                                                 \
    X(CLZ, 1, leading_zeros(a))                                                               \
    X(BREV, 1, reverse_word(a))                                                               \
    X(SELECT, 3, (int32_t)c < 0 ? a : b)                                                      \
    X(EQ, 2, -(a == b))                                                                       \
    X(NE, 2, -(a != b))                                                                       \
    X(LT_U, 2, -(a < b))                                                                      \
    X(LT_S, 2, -((int32_t)a < (int32_t)b))                                                    \
    X(LE_U, 2, -(a <= b))                                                                     \
    X(LE_S, 2, -((int32_t)a <= (int32_t)b))                                                   \
    X(F32_ADD, 2, f32_result(as_f32(a) + as_f32(b)))                                          \
    X(F32_SUB, 2, f32_result(as_f32(a) - as_f32(b)))                                          \
    X(F32_MUL, 2, f32_result(as_f32(a) * as_f32(b)))                                          \
    X(F32_FMA, 3, f32_result(fmaf(as_f32(a), as_f32(b), as_f32(c))))                          \
    X(F32_FMA_ODD, 3, sum_to_odd(as_f32(a) * as_f32(b), as_f32(c)))                           \
    X(F32_DIV, 2, f32_result(as_f32(a) / as_f32(b)))                                          \
    X(F32_SQRT, 1, f32_result(sqrtf(as_f32(a))))                                              \
    X(F32_RSQRT, 1, f32_result((float)(1 / sqrt((double)as_f32(a)))))                         \
    X(F32_EX2, 1, f32_result(two_to_the(as_f32(a))))                                          \
    X(F32_LG2, 1, binary_logarithm(a))                                                        \
    X(F32_SIN, 1, f32_result((float)sin((double)as_f32(a))))                                  \
    X(F32_COS, 1, f32_result((float)cos((double)as_f32(a))))                                  \
    X(F32_TANH, 1, f32_result((float)tanh((double)as_f32(a))))                                \
    X(F32_MIN, 2, extreme(a, b, as_f32(a) < as_f32(b), a | b))                                \
    X(F32_MAX, 2, extreme(a, b, as_f32(a) > as_f32(b), (a) & (b)))                            \
    X(F32_FLUSH, 1, (a)&0x7f800000 ? a : (a)&F32_SIGN)                                        \
    X(F32_SATURATE, 1, as_f32(a) > 0 ? (as_f32(a) < 1 ? a : F32_ONE) : 0)                     \
    X(F32_COMPARE, 2, ORDER_IS(as_f32(a), as_f32(b), op))                                     \
    X(F32_FROM_S32, 1, f32_bits((float)(int32_t)a))                                           \
    X(F32_FROM_U32, 1, f32_bits((float)a))                                                    \
    X(F32_TO_S32, 1, truncate_to_s32(as_f32(a)))                                              \
    X(F32_TO_U32, 1, truncate_to_u32(as_f32(a)))                                              \
    X(F32_NEAREST, 1, f32_result(rintf(as_f32(a))))                                           \
    X(F32_TRUNCATE, 1, f32_result(truncf(as_f32(a))))                                         \
    X(F32_FLOOR, 1, f32_result(floorf(as_f32(a))))                                            \
    X(F32_CEILING, 1, f32_result(ceilf(as_f32(a))))                                           \
    X(F32_FROM_F16, 1, widen_f16(a))                                                          \
    X(F32_TO_TF32_AWAY, 1, ((a & F32_NAN) > 0x7f800000 ? F32_NAN : a + 0x1000) & 0xffffe000)  \
    X(F32_TO_F16, 1, narrow_to_f16(a))                                                        \
    X(F32_TO_BF16, 1, (a & F32_NAN) > 0x7f800000 ? 0x7fff : (a + 0x7fff + (a >> 16 & 1)) >> 16)

/* Likewise on the words a to f, with the low and the high word of the result. */
#define PAIR_OPS(X)                                                                       \
    X(ADD64, 4, a + c, b + d + (a + c < a))                                               \
    X(SUB64, 4, a - c, b - d - (a < c))                                                   \
    X(MUL64, 4, (a) * (c), (uint32_t)((uint64_t)(a) * (c) >> 32) + (a) * (d) + (b) * (c)) \
    X(MUL_WIDE_U, 2, (a) * (b), (uint64_t)(a) * (b) >> 32)                                \
    X(MUL_WIDE_S, 2, (a) * (b), (int64_t)(int32_t)(a) * (int32_t)(b) >> 32)               \
    X(SHL_WIDE, 2, a << (b & 31), a >> 1 >> (~b & 31))                                    \
    X(SHL_WIDE_S, 2, a << (b & 31), (int32_t)a >> 1 >> (~b & 31))                         \
    X(SHL64, 3, shift_left(a, c),                                                         \
      shift_left(b, c) | shift_right(a, 32 - c) | shift_left(a, c < 32 ? 32 : c - 32))    \
    X(SHR64_U, 3, shift_pair_right(a, b, c), shift_right(b, c))                           \
    X(SHR64_S, 3, shift_pair_right(a ^ sign_of(b), b ^ sign_of(b), c) ^ sign_of(b),       \
      (int32_t)b >> (c < 31 ? c : 31))

/* With one word of result, from the words a to d. */
#define PAIR_TESTS(X)                                                  \
    X(EQ64, 4, -((a == c) & (b == d)))                                 \
    X(NE64, 4, -((a != c) | (b != d)))                                 \
    X(LT64_U, 4, -((b < d) | ((b == d) & (a < c))))                    \
    X(LT64_S, 4, -(((int32_t)b < (int32_t)d) | ((b == d) & (a < c))))  \
    X(LE64_U, 4, -((b < d) | ((b == d) & (a <= c))))                   \
    X(LE64_S, 4, -(((int32_t)b < (int32_t)d) | ((b == d) & (a <= c)))) \
    X(F64_COMPARE, 4, ORDER_IS(join_f64(a, b), join_f64(c, d), op))    \
    X(F64_TO_F32, 2, f32_result((float)join_f64(a, b)))

/* On the doubles x, y and z, of two sources each, or on the word a. */
#define DOUBLE_OPS(X)                                                \
    X(F64_ADD, 4, x + y)                                             \
    X(F64_SUB, 4, x - y)                                             \
    X(F64_MUL, 4, (x) * (y))                                         \
    X(F64_FMA, 6, fma(x, y, z))                                      \
    X(F64_DIV, 4, x / y)                                             \
    X(F64_SQRT, 2, sqrt(x))                                          \
    X(F64_MIN, 4, extreme_double(x, y, x < y, a | c, b | d))         \
    X(F64_MAX, 4, extreme_double(x, y, x > y, (a) & (c), (b) & (d))) \
    X(F64_FROM_S32, 1, (int32_t)a)                                   \
    X(F64_FROM_F32, 1, as_f32(a))

enum lane_op {
#define X(name, ...) LANE_##name,
    WORD_OPS(X) PAIR_OPS(X) PAIR_TESTS(X) DOUBLE_OPS(X)
#undef X
        LANE_OP_COUNT,
};

/* The `op` of a floating-point comparison is the set of outcomes that make it true. */
enum { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4, ORDER_NONE = 8 };

enum shuffle_mode { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX };

enum { MAX_A_TILES = 8, MAX_B_TILES = 64, MAX_SUM_ROWS = 128 };

/* D = A * B + C for f16 or bf16 and sums of f32, with the tiles laid out and ordered as in ops/product.h. */
struct tile_product {
    enum ptx_type type;
    size_t down, across, deep; /* in tiles; `deep` is 1 or 2 */
    bool b_transposed;         /* the rows of B's tiles run along N rather than K */
    const void *a[MAX_A_TILES];
    const void *b[MAX_B_TILES];
    const uint32_t *c[MAX_SUM_ROWS];
    _Alignas(32) uint32_t d[MAX_SUM_ROWS][LANES];
};

/* Where each lane's bytes are: at `base` plus its offset. An inactive lane repeats an active one. */
struct spread {
    _Alignas(32) uint32_t offsets[LANES];
    char *base;
    bool global;
    bool consecutive;
    bool uniform;
};

struct lane_code {
    step_function *ops[LANE_OP_COUNT];

    /* Like load_each_lane and store_each_lane, to which they leave all but the usual cases. */
    step_function *load;
    step_function *store;
    step_function *load_ordered;
    step_function *store_ordered;
    step_function *load_word; /* quicker, if is_word_access */
    step_function *store_word;

    /* Likewise for an element of an array. The address, which all lanes share, is the array's. A last source
     * is the index, of the type `mode.from`. */
    step_function *load_indexed;
    step_function *store_indexed;

    /* Checks and charges the addresses of an atomic. False if they must be located one by one. */
    bool (*locate_cells)(struct warp *warp, const struct step *step, struct spread *spread);

    /* shfl.sync, with its operands in order and an enum shuffle_mode as `op`. */
    step_function *shuffle;

    /* match.any.sync. The sources are the two words of the value, and the member mask. */
    step_function *match_any;

    /* Runs the warp's path up to a step that the scheduler must handle, and sets `step` and `mask`. */
    void (*execute)(struct warp *warp);

    void (*blend)(uint32_t *to, const uint32_t *from, uint32_t lanes);
    void (*fill)(uint32_t *to, uint32_t value, uint32_t lanes);
    uint32_t (*equal_lanes)(const uint32_t *row, uint32_t value);
    uint32_t (*true_lanes)(const uint32_t *row);

    /* c[m][n] += a[m][k] * b[k][n], where m and n are multiples of 8. */
    void (*multiply)(float *c, const float *a, const float *b, size_t m, size_t n, size_t k);
    void (*multiply_tiles)(struct tile_product *product);

    /* Adds an 8 by 4 tile of f64 times a 4 by 8 one to four rows of sums. Each has its low word first. */
    void (*multiply_doubles)(uint32_t (*sums)[LANES], const uint32_t *const a[2], const uint32_t *const b[2]);
    void (*widen_halves)(float *to, const uint16_t *from, size_t count, enum ptx_type type);
};

/* The best for this host. NEUTRINO_CPU_PORTABLE=1 chooses the one that runs anywhere. */
const struct lane_code *lane_code(void);

#endif
