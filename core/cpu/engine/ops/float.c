/* Floating-point arithmetic. An approximate instruction gives a result at least as good as hardware's. */
#include "cpu/engine/decode/families.h"

#include <math.h>

enum {
    FLUSHES = 1,
    SATURATES = 2,
    RELU = 4,
    KEEPS_NAN = 8,
    XOR_SIGN = 16,
    HIGH_WORD_ONLY = 32,
    ZEROES_FILL = 64
};
enum { NO_LANES = LANE_OP_COUNT };

#define ALL_FLOATS (FLOAT_TYPES | HALF_TYPES)
#define WITH_PAIRS (ALL_FLOATS | TYPE(F32X2))

static const struct form {
    uint64_t types;
    uint8_t sources;
    uint8_t f32_lanes;
    uint8_t f64_lanes;
    bool slow; /* may be approximate, and takes long */
} forms[PTX_OP_COUNT] = {
    [PTX_OP_ADD] = {WITH_PAIRS, 2, LANE_F32_ADD, LANE_F64_ADD, false},
    [PTX_OP_SUB] = {WITH_PAIRS, 2, LANE_F32_SUB, LANE_F64_SUB, false},
    [PTX_OP_MUL] = {WITH_PAIRS, 2, LANE_F32_MUL, LANE_F64_MUL, false},
    [PTX_OP_FMA] = {WITH_PAIRS, 3, LANE_F32_FMA, LANE_F64_FMA, false},
    [PTX_OP_MIN] = {ALL_FLOATS, 2, LANE_F32_MIN, LANE_F64_MIN, false},
    [PTX_OP_MAX] = {ALL_FLOATS, 2, LANE_F32_MAX, LANE_F64_MAX, false},
    [PTX_OP_ABS] = {ALL_FLOATS, 1, NO_LANES, NO_LANES, false},
    [PTX_OP_NEG] = {ALL_FLOATS, 1, NO_LANES, NO_LANES, false},
    [PTX_OP_COPYSIGN] = {FLOAT_TYPES, 2, NO_LANES, NO_LANES, false},
    [PTX_OP_DIV] = {FLOAT_TYPES, 2, LANE_F32_DIV, LANE_F64_DIV, true},
    [PTX_OP_RCP] = {FLOAT_TYPES, 1, NO_LANES, NO_LANES, true},
    [PTX_OP_SQRT] = {FLOAT_TYPES, 1, LANE_F32_SQRT, LANE_F64_SQRT, true},
    [PTX_OP_RSQRT] = {FLOAT_TYPES, 1, LANE_F32_RSQRT, NO_LANES, true},
    [PTX_OP_EX2] = {TYPE(F32) | HALF_TYPES, 1, LANE_F32_EX2, NO_LANES, true},
    [PTX_OP_TANH] = {TYPE(F32) | HALF_TYPES, 1, LANE_F32_TANH, NO_LANES, true},
    [PTX_OP_LG2] = {TYPE(F32), 1, LANE_F32_LG2, NO_LANES, true},
    [PTX_OP_SIN] = {TYPE(F32), 1, LANE_F32_SIN, NO_LANES, true},
    [PTX_OP_COS] = {TYPE(F32), 1, LANE_F32_COS, NO_LANES, true},
};

static double extreme(struct mode mode, double a, double b)
{
    if (isnan(a) || isnan(b))
        return mode.flags & KEEPS_NAN ? NAN : isnan(a) ? b : a;
    bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == (mode.op == PTX_OP_MIN) ? a : b;
}

/* What has a directed rounding, or is an fma of f32 or f64, has vector code and does not come here. */
static double evaluate(struct mode mode, double a, double b, double c)
{
    switch (mode.op) {
    case PTX_OP_ADD:
        return a + b;
    case PTX_OP_SUB:
        return a - b;
    case PTX_OP_MUL:
        return a * b;
    case PTX_OP_FMA:
        return sum_for_rounding(a * b, c);
    case PTX_OP_DIV:
        return a / b;
    case PTX_OP_SQRT:
        return sqrt(a);
    case PTX_OP_RSQRT:
        return 1 / sqrt(a);
    case PTX_OP_EX2:
        return exp2(a);
    case PTX_OP_TANH:
        return tanh(a);
    case PTX_OP_ABS:
        return fabs(a);
    case PTX_OP_NEG:
        return -a;
    default:
        return mode.flags & XOR_SIGN
                   ? copysign(extreme(mode, fabs(a), fabs(b)), signbit(a) == signbit(b) ? 1 : -1)
                   : extreme(mode, a, b);
    }
}

static uint64_t arithmetic(struct mode mode, const uint64_t *s)
{
    enum ptx_type type = element_type(mode.type);
    uint64_t packed = 0;
    for (unsigned shift = 0; shift < bits_of(mode.type); shift += bits_of(type)) {
        double in[3] = {0};
        for (unsigned i = 0; i < forms[mode.op].sources; i++)
            in[i] = float_value(type,
                                mode.flags & FLUSHES ? flush_subnormal(type, s[i] >> shift) : s[i] >> shift);
        double value = evaluate(mode, in[0], in[1], in[2]);
        if (mode.flags & ZEROES_FILL &&
            ((s[0] >> shift & 0x7fff) == NAN_FILL || (s[1] >> shift & 0x7fff) == NAN_FILL))
            value = 0;
        if (mode.flags & SATURATES)
            value = value > 0 ? fmin(value, 1) : 0;
        if (mode.flags & RELU && value <= 0)
            value = 0;
        uint64_t bits = float_bits(type, value, mode.rounding, false);
        packed |= (mode.flags & FLUSHES ? flush_subnormal(type, bits) : bits) << shift;
    }
    return mode.flags & HIGH_WORD_ONLY ? packed >> 32 << 32 : packed;
}

row_id half_to_f32(struct decoder *d, row_id row, enum ptx_type type, uint32_t element)
{
    row_id sixteen = constant(d, 16);
    if (element_type(type) == PTX_F16)
        return compute(d, LANE_F32_FROM_F16,
                       ROWS(element ? compute(d, LANE_SHR_U, ROWS(row, sixteen)) : row));
    return element ? compute(d, LANE_AND, ROWS(row, constant(d, 0xffff0000)))
                   : compute(d, LANE_SHL, ROWS(row, sixteen));
}

static void emit_f32(struct decoder *d, struct mode mode, row_id to, const struct value *from)
{
    const struct form *form = &forms[mode.op];
    row_id rows[3];
    for (uint32_t i = 0; i < form->sources && i < COUNT_OF(rows); i++)
        rows[i] = mode.flags & FLUSHES ? compute(d, LANE_F32_FLUSH, ROWS(from[i].low)) : from[i].low;
    emit_rounded(d, form->f32_lanes, mode.rounding, ROWS(to), (struct rows){rows, form->sources});
    if (mode.flags & FLUSHES)
        emit_lanes(d, LANE_F32_FLUSH, ROWS(to), ROWS(to));
    if (mode.flags & SATURATES)
        emit_lanes(d, LANE_F32_SATURATE, ROWS(to), ROWS(to));
}

/* An f32 has more than twice the precision, so rounding twice harms only an fma. */
static void emit_halves(struct decoder *d, struct mode mode, row_id to, const struct value *from)
{
    const struct form *form = &forms[mode.op];
    row_id results[2] = {ROW_ZERO, ROW_ZERO}, wide[3];
    for (uint32_t i = 0; i < ptx_types[mode.type].packed; i++) {
        for (uint32_t n = 0; n < form->sources; n++)
            wide[n] = half_to_f32(d, from[n].low, mode.type, i);
        row_id exact = compute(d, mode.op == PTX_OP_FMA ? LANE_F32_FMA_ODD : form->f32_lanes,
                               (struct rows){wide, form->sources});
        results[i] =
            compute(d, element_type(mode.type) == PTX_F16 ? LANE_F32_TO_F16 : LANE_F32_TO_BF16, ROWS(exact));
    }
    emit_lanes(d, LANE_PACK, ROWS(to), ROWS(results[0], results[1]));
}

static void emit_sign_change(struct decoder *d, struct mode mode, struct value to, const struct value *from)
{
    bool wide = mode.type == PTX_F64;
    uint32_t signs = bits_of(element_type(mode.type)) == 16 ? 0x80008000 : F32_SIGN;
    row_id top = wide ? to.high : to.low, a = wide ? from[0].high : from[0].low;
    if (mode.op == PTX_OP_COPYSIGN)
        emit_lanes(d, LANE_MERGE, ROWS(top), ROWS(a, wide ? from[1].high : from[1].low, constant(d, signs)));
    else if (mode.op == PTX_OP_NEG)
        emit_lanes(d, LANE_XOR, ROWS(top), ROWS(a, constant(d, signs)));
    else
        emit_lanes(d, LANE_AND, ROWS(top), ROWS(a, constant(d, ~signs)));
    if (wide)
        emit_move(d, to.low, from[mode.op == PTX_OP_COPYSIGN].low);
}

static void emit_operation(struct decoder *d, struct mode mode, struct value to, const struct value *from)
{
    const struct form *form = &forms[mode.op];
    if (!mode.flags && (mode.op == PTX_OP_ABS || mode.op == PTX_OP_NEG || mode.op == PTX_OP_COPYSIGN)) {
        emit_sign_change(d, mode, to, from);
    } else if (mode.type == PTX_F32 && form->f32_lanes != NO_LANES &&
               !(mode.flags & ~(FLUSHES | SATURATES))) {
        emit_f32(d, mode, to.low, from);
    } else if (!mode.flags && mode.type == PTX_F64 && form->f64_lanes != NO_LANES) {
        row_id rows[] = {from[0].low, from[0].high, from[1].low, from[1].high, from[2].low, from[2].high};
        emit_rounded(d, form->f64_lanes, mode.rounding, ROWS(to.low, to.high),
                     (struct rows){rows, 2 * (size_t)form->sources});
    } else if (!mode.flags && (HALF_TYPES >> mode.type & 1) &&
               (form->sources == 2 || (form->sources == 3 && element_type(mode.type) == PTX_F16))) {
        emit_halves(d, mode, to.low, from);
    } else {
        emit_scalar(d, arithmetic, mode, to, from, form->sources);
    }
}

static void take_modifiers(struct decoder *d, struct mode *mode)
{
    const struct form *form = &forms[mode->op];
    bool half = HALF_TYPES >> mode->type & 1, compares = mode->op == PTX_OP_MIN || mode->op == PTX_OP_MAX;
    bool exact = (form->f64_lanes != NO_LANES && !compares) || mode->op == PTX_OP_RCP;
    int rounding = exact ? take_choice(d, half ? "rn" : "rn rz rm rp") : -1;
    bool approximate =
        form->slow && rounding < 0 && take_choice(d, mode->op == PTX_OP_DIV ? "approx full" : "approx") >= 0;
    require(d, !approximate || mode->type != PTX_F64 || form->f64_lanes == NO_LANES,
            "there is no approximate form for .f64");
    bool is_early_mad = d->opcode->op == PTX_OP_MAD && d->ptx->version < 32; /* which rounds to nearest */
    require(d, rounding >= 0 || approximate || is_early_mad || !(form->slow || mode->op == PTX_OP_FMA),
            "a rounding modifier or .approx is needed");
    mode->rounding = rounding < 0 ? ROUND_NEAREST : (uint8_t)rounding;
    if ((mode->type != PTX_F64 || approximate) && mode->op != PTX_OP_COPYSIGN && take(d, "ftz"))
        mode->flags |= mode->type == PTX_F64 ? FLUSHES | HIGH_WORD_ONLY : FLUSHES;
    if (exact && !form->slow && bits_of(mode->type) < 64 && take(d, "sat"))
        mode->flags |= SATURATES;
    if (half && mode->op == PTX_OP_FMA && take(d, "relu"))
        mode->flags |= RELU;
    if (half && mode->op == PTX_OP_FMA && take(d, "oob"))
        mode->flags |= ZEROES_FILL;
    if (compares && take(d, "NaN"))
        mode->flags |= KEEPS_NAN;
    if (compares && take(d, "xorsign") && take(d, "abs"))
        mode->flags |= XOR_SIGN;
}

/* The result is rounded after each pair, which changes no minimum or maximum. */
static void decode_extreme_of_three(struct decoder *d, struct mode mode)
{
    require_target(d, 100, 88, text_of("a third input"));
    require(d, mode.type == PTX_F32 && !(mode.flags & XOR_SIGN), "three inputs need .f32, without .xorsign");
    row_id kept_bits = take(d, "abs") ? constant(d, ~F32_SIGN) : ROW_ONES;
    struct value from[3], first = narrow(temporary(d));
    for (uint32_t i = 0; i < 3; i++)
        from[i] = narrow(compute(d, LANE_AND, ROWS(source(d, i + 1, PTX_F32).low, kept_bits)));
    emit_operation(d, mode, first, from);
    emit_operation(d, mode, destination(d, 0, PTX_F32), (struct value[3]){first, from[2]});
}

static void emit_pair(struct decoder *d, struct mode mode, struct value to, const struct value *from)
{
    mode.type = PTX_F32;
    emit_operation(d, mode, narrow(to.low),
                   (struct value[]){narrow(from[0].low), narrow(from[1].low), narrow(from[2].low)});
    emit_operation(d, mode, narrow(to.high),
                   (struct value[]){narrow(from[0].high), narrow(from[1].high), narrow(from[2].high)});
}

void decode_float(struct decoder *d)
{
    struct mode mode = {.op = d->opcode->op == PTX_OP_MAD ? PTX_OP_FMA : d->opcode->op};
    const struct form *form = &forms[mode.op];
    mode.type = take_type(d, form->types);
    take_modifiers(d, &mode);
    if ((mode.op == PTX_OP_MIN || mode.op == PTX_OP_MAX) && d->statement->operand_count == 4) {
        decode_extreme_of_three(d, mode);
        return;
    }
    /* In mixed precision, all sources but the last are halves. */
    bool mixed = mode.type == PTX_F32 && d->opcode->type_count == 2 &&
                 (mode.op == PTX_OP_ADD || mode.op == PTX_OP_SUB || d->opcode->op == PTX_OP_FMA);
    enum ptx_type half = mixed ? take_type(d, TYPE(F16) | TYPE(BF16)) : PTX_NONE;
    if (mixed)
        require_target(d, 100, 86, text_of("mixed precision"));
    if (!expect_operands(d, form->sources + 1u, form->sources + 1u))
        return;
    struct value from[3] = {{0}};
    for (uint32_t i = 0; i < form->sources; i++)
        from[i] = mixed && i + 1 < form->sources ? narrow(half_to_f32(d, source(d, i + 1, half).low, half, 0))
                                                 : source(d, i + 1, mode.type);
    if (mode.op == PTX_OP_RCP) {
        mode.op = PTX_OP_DIV;
        from[1] = from[0];
        from[0] = constant_pair(d, float_bits(mode.type, 1, ROUND_NEAREST, false));
    }
    (mode.type == PTX_F32X2 ? emit_pair : emit_operation)(d, mode, destination(d, 0, mode.type), from);
}
