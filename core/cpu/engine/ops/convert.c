/* cvt. In a mode, `type` is the destination's type and `from` the source's. */
#include "cpu/engine/decode/families.h"

#include <math.h>

enum { FLUSHES = 1, SATURATES = 2, RELU = 4, STAYS_FINITE = 8, TO_INTEGRAL = 16 };

#define SMALL_PAIRS (TYPE(E4M3X2) | TYPE(E5M2X2) | TYPE(E2M3X2) | TYPE(E3M2X2) | TYPE(E2M1X2))
#define SMALL_QUADS (TYPE(E4M3X4) | TYPE(E5M2X4) | TYPE(E2M3X4) | TYPE(E3M2X4) | TYPE(E2M1X4))
#define CONVERTIBLE                                                                              \
    (INTEGER_TYPES | TYPE(U8) | TYPE(S8) | FLOAT_TYPES | HALF_TYPES | TYPE(TF32) | SMALL_PAIRS | \
     TYPE(UE8M0X2))

static uint64_t highest_of(enum ptx_type type)
{
    return low_bits(UINT64_MAX, bits_of(type) - is_signed(type));
}

static int64_t lowest_of(enum ptx_type type)
{
    return is_signed(type) ? (int64_t)~highest_of(type) : 0;
}

static uint64_t saturate_integer(struct mode mode, const uint64_t *s)
{
    uint64_t value = extend_integer(mode.from, s[0]);
    if (is_signed(mode.from) && (int64_t)value < 0)
        return (int64_t)value < lowest_of(mode.type) ? (uint64_t)lowest_of(mode.type) : value;
    return value > highest_of(mode.type) ? highest_of(mode.type) : value;
}

static double read_float(struct mode mode, uint64_t bits)
{
    enum ptx_type type = element_type(mode.from);
    double value =
        float_value(type, mode.flags & FLUSHES && type == PTX_F32 ? flush_subnormal(type, bits) : bits);
    if (!(mode.flags & TO_INTEGRAL))
        return value;
    static double (*const rounders[])(double) = {nearbyint, trunc, floor, ceil};
    return rounders[mode.rounding](value);
}

static uint64_t write_float(struct mode mode, double value)
{
    enum ptx_type type = element_type(mode.type);
    if (mode.flags & SATURATES)
        value = value > 0 ? fmin(value, 1) : 0;
    if (mode.flags & RELU && value <= 0)
        value = 0;
    uint64_t bits = float_bits(type, value, mode.rounding, mode.flags & STAYS_FINITE);
    return mode.flags & FLUSHES && type == PTX_F32 ? flush_subnormal(type, bits) : bits;
}

static uint64_t float_to_integer(struct mode mode, const uint64_t *s)
{
    double value = read_float(mode, s[0]);
    if (isnan(value))
        return mode.from == PTX_F64 || bits_of(mode.type) == 64 ? UINT64_C(1) << (bits_of(mode.type) - 1) : 0;
    if (value >= (double)highest_of(mode.type))
        return highest_of(mode.type);
    if (value <= (double)lowest_of(mode.type))
        return (uint64_t)lowest_of(mode.type);
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

/* Each half is exact as a double, so only their sum rounds. */
static uint64_t integer_to_float(struct mode mode, const uint64_t *s)
{
    uint64_t value = extend_integer(mode.from, s[0]);
    double high =
        (is_signed(mode.from) ? (double)(int32_t)(value >> 32) : (double)(uint32_t)(value >> 32)) * 0x1p32;
    double low = (double)(uint32_t)value;
    bool host_rounds = mode.type == PTX_F64 || (mode.type == PTX_F32 && mode.rounding != ROUND_NEAREST);
    return write_float(mode, !value ? 0 : host_rounds ? high + low : sum_for_rounding(high, low));
}

static uint64_t float_to_float(struct mode mode, const uint64_t *s)
{
    if (ptx_types[mode.type].packed == 1)
        return write_float(mode, read_float(mode, s[0]));
    bool from_pair = ptx_types[mode.from].packed == 2;
    uint64_t low = from_pair ? s[0] : s[1], high = from_pair ? s[0] >> bits_of(mode.from) / 2 : s[0];
    return write_float(mode, read_float(mode, low)) | write_float(mode, read_float(mode, high))
                                                          << bits_of(mode.type) / 2;
}

/* Each half of the random bits serves one element of a pair, or two of four, which read it in opposite
 * orders. */
static double chance_for(struct mode mode, uint32_t random, uint32_t element)
{
    if (ptx_types[mode.type].packed == 2) {
        unsigned bits = mode.type == PTX_F16X2 ? 13 : 16;
        return ldexp((double)low_bits(random >> 16 * element, bits), -(int)bits);
    }
    uint32_t pair = element / 2, reversed = 0;
    uint32_t own = mode.type == PTX_E2M1X4
                       ? (random >> 8 * pair & 0xff) | (random >> (16 + 8 * pair) & 0xff) << 8
                       : random >> 16 * pair & 0xffff;
    for (uint32_t bit = 0; bit < 16; bit++)
        reversed |= (own >> bit & 1) << (15 - bit);
    return (element % 2 ? own : reversed) / 65536.0;
}

/* The first two sources hold the elements, the lowest first. */
static uint64_t convert_stochastically(struct mode mode, const uint64_t *s)
{
    enum ptx_type type = element_type(mode.type);
    uint64_t packed = 0;
    for (uint32_t i = 0; i < ptx_types[mode.type].packed; i++) {
        double value = as_f32((uint32_t)(s[i / 2] >> i % 2 * 32));
        packed |= write_float(mode, round_stochastically(type, value, chance_for(mode, (uint32_t)s[2], i)))
                  << i * bits_of(type);
    }
    return packed;
}

static void decode_stochastic(struct decoder *d)
{
    struct mode mode = {.type = take_type(d, TYPE(F16X2) | TYPE(BF16X2) | SMALL_QUADS),
                        .from = take_type(d, TYPE(F32))};
    mode.flags = (take(d, "relu") ? RELU : 0) | (take(d, "satfinite") ? STAYS_FINITE : 0);
    bool quad = ptx_types[mode.type].packed == 4;
    require(d, !quad || mode.flags & STAYS_FINITE, ".satfinite is needed");
    struct row_list from = {0};
    if (!expect_operands(d, 4 - quad, 4 - quad))
        return;
    add_sources(d, &from, &d->operands[1], quad ? 4 : 1, PTX_F32);
    if (!quad)
        add_sources(d, &from, &d->operands[2], 1, PTX_F32);
    const row_id *low = &from.ids[quad ? 2 : 0];
    emit_scalar(d, convert_stochastically, mode, destination(d, 0, mode.type),
                VALUES({low[1], low[0]}, {from.ids[1], from.ids[0]}, narrow(word_source(d, 3 - quad))));
}

static uint64_t pack_saturated(struct mode mode, const uint64_t *s)
{
    unsigned bits = bits_of(mode.type);
    uint64_t high = low_bits(saturate_integer(mode, s), bits),
             low = low_bits(saturate_integer(mode, s + 1), bits);
    return low | (high | s[2] << bits) << bits;
}

static void decode_pack(struct decoder *d)
{
    struct mode mode = {.type = take_type(d, TYPE(U16) | TYPE(S16) | TYPE(U8) | TYPE(S8) | TYPE(U4) |
                                                 TYPE(S4) | TYPE(U2) | TYPE(S2))};
    mode.from = take_type(d, TYPE(S32));
    bool has_rest = bits_of(mode.type) < 16 && take_type(d, TYPE(B32));
    require(d, take(d, "sat"), ".sat is needed");
    if (expect_operands(d, 3 + has_rest, 3 + has_rest))
        emit_scalar(d, pack_saturated, mode, destination(d, 0, PTX_B32),
                    VALUES(source(d, 1, PTX_S32), source(d, 2, PTX_S32),
                           narrow(has_rest ? word_source(d, 3) : ROW_ZERO)));
}

static row_id upper_word(struct decoder *d, row_id low, enum ptx_type type)
{
    return is_signed(type) ? compute(d, LANE_SHR_S, ROWS(low, constant(d, 31))) : ROW_ZERO;
}

void widen_result(struct decoder *d, const struct ptx_operand *operand, enum ptx_type type)
{
    if (register_bits(operand) <= bits_of(type))
        return;
    struct value to = loose_destination_of(d, operand, type);
    require(d, register_bits(operand) <= 64, "the register is too wide");
    emit_move(d, to.low, extend_to_word(d, to.low, type));
    if (to.high != ROW_ZERO)
        emit_move(d, to.high, upper_word(d, to.low, type));
}

static void resize_integer(struct decoder *d, struct mode mode, struct value to, struct value from)
{
    emit_move(d, to.low,
              bits_of(mode.type) > bits_of(mode.from) ? extend_to_word(d, from.low, mode.from) : from.low);
    if (bits_of(mode.type) < 64)
        return;
    if (bits_of(mode.from) < 64 && is_signed(mode.from))
        emit_lanes(d, LANE_SHR_S, ROWS(to.high), ROWS(to.low, constant(d, 31)));
    else
        emit_move(d, to.high, from.high);
}

/* From f32 to f32, s32 or u32, with any modifiers but those of narrower types. */
static void emit_from_f32(struct decoder *d, struct mode mode, row_id to, row_id from)
{
    static const enum lane_op rounders[] = {LANE_F32_NEAREST, LANE_F32_TRUNCATE, LANE_F32_FLOOR,
                                            LANE_F32_CEILING};
    if (mode.flags & FLUSHES)
        from = compute(d, LANE_F32_FLUSH, ROWS(from));
    if (mode.flags & TO_INTEGRAL && (mode.type == PTX_F32 || mode.rounding != ROUND_ZERO))
        from = compute(d, rounders[mode.rounding], ROWS(from));
    if (mode.type != PTX_F32)
        emit_lanes(d, mode.type == PTX_S32 ? LANE_F32_TO_S32 : LANE_F32_TO_U32, ROWS(to), ROWS(from));
    else if (mode.flags & SATURATES)
        emit_lanes(d, LANE_F32_SATURATE, ROWS(to), ROWS(from));
    else
        emit_move(d, to, from);
}

/* The conversions that deserve vector code. False if this is none of them. */
static bool emit_usual(struct decoder *d, struct mode mode, struct value to, const struct value *from)
{
    enum ptx_type element = element_type(mode.type);
    enum lane_op to_half = element == PTX_F16 ? LANE_F32_TO_F16 : LANE_F32_TO_BF16;
    row_id a = from[0].low;
    if (mode.from == PTX_F32 && (mode.type == PTX_F32 || mode.type == PTX_S32 || mode.type == PTX_U32) &&
        mode.flags & (TO_INTEGRAL | SATURATES) && !(mode.flags & (RELU | STAYS_FINITE)))
        emit_from_f32(d, mode, to.low, a);
    else if (mode.from == PTX_F32 && mode.rounding == ROUND_AWAY && !mode.flags)
        emit_lanes(d, LANE_F32_TO_TF32_AWAY, ROWS(to.low), ROWS(a));
    else if (mode.flags || mode.rounding != ROUND_NEAREST)
        return false;
    else if (mode.type == PTX_F32 && !is_float(mode.from) && bits_of(mode.from) <= 32)
        emit_lanes(d, mode.from == PTX_U32 ? LANE_F32_FROM_U32 : LANE_F32_FROM_S32, ROWS(to.low),
                   ROWS(extend_to_word(d, a, mode.from)));
    else if (mode.type == PTX_F32 && (mode.from == PTX_F16 || mode.from == PTX_BF16))
        emit_move(d, to.low, half_to_f32(d, a, mode.from, 0));
    else if (mode.type == PTX_F32 && mode.from == PTX_F64)
        emit_lanes(d, LANE_F64_TO_F32, ROWS(to.low), ROWS(a, from[0].high));
    else if (mode.type == PTX_F64 && mode.from == PTX_F32)
        emit_lanes(d, LANE_F64_FROM_F32, ROWS(to.low, to.high), ROWS(a));
    else if (mode.type == PTX_F64 && mode.from == PTX_S32)
        emit_lanes(d, LANE_F64_FROM_S32, ROWS(to.low, to.high), ROWS(a));
    else if (mode.from == PTX_F32 && (mode.type == PTX_F16 || mode.type == PTX_BF16))
        emit_lanes(d, to_half, ROWS(to.low), ROWS(a));
    else if (mode.from == PTX_F32 && (element == PTX_F16 || element == PTX_BF16))
        emit_lanes(d, LANE_PACK, ROWS(to.low),
                   ROWS(compute(d, to_half, ROWS(from[1].low)), compute(d, to_half, ROWS(a))));
    else
        return false;
    return true;
}

static void take_modifiers(struct decoder *d, struct mode *mode)
{
    bool to_float = is_float(mode->type), from_float = is_float(mode->from);
    int integral = from_float ? take_choice(d, "rni rzi rmi rpi") : -1;
    int rounding = to_float && integral < 0
                       ? take_choice(d, mode->type == PTX_TF32 ? "rn rz rm rp rna" : "rn rz rm rp")
                       : -1;
    bool narrows = !from_float || bits_of(element_type(mode->type)) < bits_of(element_type(mode->from));
    require(d, to_float ? rounding >= 0 || !narrows : integral >= 0 || !from_float,
            "a rounding modifier is needed");
    require(d, rounding < 0 || narrows || mode->type != PTX_F64, "there is nothing to round");
    mode->rounding = (uint8_t)(integral >= 0 ? integral : rounding >= 0 ? rounding : ROUND_NEAREST);
    mode->flags = (integral >= 0 ? TO_INTEGRAL : 0) | (take(d, "sat") ? SATURATES : 0);
    if ((mode->type == PTX_F32 || mode->from == PTX_F32) && take(d, "ftz"))
        mode->flags |= FLUSHES;
    if (to_float && from_float)
        mode->flags |= (take(d, "relu") ? RELU : 0) | (take(d, "satfinite") ? STAYS_FINITE : 0);
}

/* What depends on the types together, which the table of requirements cannot say. */
static void check_target(struct decoder *d, struct mode mode)
{
    if ((mode.type == PTX_BF16 || mode.from == PTX_BF16) && mode.type != PTX_F32 && mode.from != PTX_F32)
        require_target(d, 90, 78, text_of("bf16 with another type than f32"));
    if (mode.from == PTX_BF16)
        require_target(d, 80, 71, text_of("a conversion from bf16"));
    if (mode.flags & STAYS_FINITE && mode.type == PTX_TF32 && mode.rounding != ROUND_AWAY)
        require_target(d, 100, 86, text_of("satfinite with this rounding"));
    require(d, !(SMALL_PAIRS >> mode.type & 1) || mode.flags & STAYS_FINITE, ".satfinite is needed");
    require(d, mode.type != PTX_UE8M0X2 || mode.rounding == ROUND_ZERO || mode.rounding == ROUND_UP,
            "expected .rz or .rp");
    if (mode.flags & STAYS_FINITE && bits_of(element_type(mode.type)) > 8)
        require_target(d, 0, 81, text_of("satfinite"));
}

void decode_convert(struct decoder *d)
{
    if (take(d, "pack")) {
        decode_pack(d);
        return;
    }
    if (take(d, "rs")) {
        decode_stochastic(d);
        return;
    }
    struct mode mode = {.type = take_type(d, CONVERTIBLE)};
    mode.from = take_type(d, CONVERTIBLE & ~TYPE(TF32));
    take_modifiers(d, &mode);
    check_target(d, mode);
    require(d, ptx_types[mode.type].packed == ptx_types[mode.from].packed || mode.from == PTX_F32,
            "these types cannot be converted");
    uint32_t count = ptx_types[mode.type].packed > ptx_types[mode.from].packed ? 2 : 1;
    if (!expect_operands(d, count + 1, count + 1))
        return;
    struct value from[2] = {{0}}, to = loose_destination_of(d, d->operands, mode.type);
    for (uint32_t i = 0; i < count; i++)
        from[i] = loose_source_of(d, &d->operands[i + 1], mode.from);
    if (bits_of(mode.type) <= 32)
        to = narrow(to.low);
    static scalar_function *const functions[2][2] = {{saturate_integer, integer_to_float},
                                                     {float_to_integer, float_to_float}};
    if (!is_float(mode.type) && !is_float(mode.from) && !mode.flags)
        resize_integer(d, mode, to, from[0]);
    else if (!emit_usual(d, mode, to, from))
        emit_scalar(d, functions[is_float(mode.from)][is_float(mode.type)], mode, to, from, count);
    widen_result(d, d->operands, mode.type);
}
