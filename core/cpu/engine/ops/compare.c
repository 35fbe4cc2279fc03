/* Comparisons and selections. */
#include "cpu/engine/decode/families.h"

#include <math.h>

#define FLOAT_COMPARISONS "lt eq le gt ne ge num nan ltu equ leu gtu neu geu"

enum { EQUAL, UNEQUAL, LESS, LESS_OR_EQUAL, GREATER, GREATER_OR_EQUAL, LOWER };

struct comparison {
    enum ptx_type type;
    int relation;
    int combine; /* with a third operand: and, or, xor; or -1 */
    bool flushes;
    struct value a, b;
};

static struct comparison take_comparison(struct decoder *d)
{
    struct comparison c = {.type = take_type(d, PLAIN_TYPES | HALF_TYPES)};
    const char *relations = is_float(c.type)                          ? FLOAT_COMPARISONS
                            : ptx_types[c.type].kind == PTX_KIND_BITS ? "eq ne"
                            : is_signed(c.type)                       ? "eq ne lt le gt ge"
                                                                      : "eq ne lt le gt ge lo ls hi hs";
    c.relation = take_choice(d, relations);
    c.combine = take_choice(d, "and or xor");
    c.flushes = is_float(c.type) && take(d, "ftz");
    require(d, c.relation >= 0, "expected a comparison that suits the type");
    expect_operands(d, 3 + (c.combine >= 0), 3 + (c.combine >= 0));
    c.a = source(d, 1, c.type);
    c.b = source(d, 2, c.type);
    return c;
}

static void compare_integers(struct decoder *d, const struct comparison *c, row_id to)
{
    static const uint8_t ops[2][2][4] = {
        {{LANE_EQ, LANE_NE, LANE_LT_U, LANE_LE_U}, {LANE_EQ, LANE_NE, LANE_LT_S, LANE_LE_S}},
        {{LANE_EQ64, LANE_NE64, LANE_LT64_U, LANE_LE64_U}, {LANE_EQ64, LANE_NE64, LANE_LT64_S, LANE_LE64_S}},
    };
    int relation = c->relation >= LOWER ? c->relation - LOWER + LESS : c->relation;
    bool swapped = relation >= GREATER, wide = bits_of(c->type) == 64;
    struct value a = swapped ? c->b : c->a, b = swapped ? c->a : c->b;
    enum lane_op op = ops[wide][is_signed(c->type)][swapped ? relation - GREATER + LESS : relation];
    if (wide)
        emit_lanes(d, op, ROWS(to), ROWS(a.low, a.high, b.low, b.high));
    else
        emit_lanes(d, op, ROWS(to),
                   ROWS(extend_to_word(d, a.low, c->type), extend_to_word(d, b.low, c->type)));
}

static uint64_t flush_halves(struct mode mode, const uint64_t *s)
{
    enum ptx_type type = element_type(mode.type);
    return flush_subnormal(type, s[0] & 0xffff) | flush_subnormal(type, s[0] >> 16) << 16;
}

static row_id comparable_f32(struct decoder *d, const struct comparison *c, row_id row, uint32_t element)
{
    if (c->type == PTX_F32)
        return c->flushes ? compute(d, LANE_F32_FLUSH, ROWS(row)) : row;
    row_id flushed = c->flushes ? temporary(d) : row;
    if (c->flushes)
        emit_scalar(d, flush_halves, (struct mode){.type = c->type}, narrow(flushed), VALUES(narrow(row)));
    return half_to_f32(d, flushed, c->type, element);
}

static void compare(struct decoder *d, const struct comparison *c, uint32_t element, row_id to)
{
    if (d->failed)
        return;
    /* The floating-point relations are listed so that each one's number, from 1, is its set of outcomes. */
    uint8_t outcomes = (uint8_t)(c->relation + 1);
    if (!is_float(c->type))
        compare_integers(d, c, to);
    else if (c->type == PTX_F64)
        emit_lanes(d, LANE_F64_COMPARE, ROWS(to), ROWS(c->a.low, c->a.high, c->b.low, c->b.high))->mode.op =
            outcomes;
    else
        emit_lanes(d, LANE_F32_COMPARE, ROWS(to),
                   ROWS(comparable_f32(d, c, c->a.low, element), comparable_f32(d, c, c->b.low, element)))
            ->mode.op = outcomes;
}

/* The two predicates of setp: for each half of a packed type, else for the comparison and its opposite. */
static void find_truths(struct decoder *d, const struct comparison *c, row_id truths[2])
{
    static const uint8_t combiners[] = {LANE_AND, LANE_OR, LANE_XOR};
    compare(d, c, 0, truths[0] = temporary(d));
    if (ptx_types[c->type].packed == 2)
        compare(d, c, 1, truths[1] = temporary(d));
    else
        truths[1] = compute(d, LANE_XOR, ROWS(truths[0], ROW_ONES));
    for (int i = 0; c->combine >= 0 && i < 2; i++)
        truths[i] = compute(d, combiners[c->combine], ROWS(truths[i], source(d, 3, PTX_PRED).low));
}

void decode_setp(struct decoder *d)
{
    struct comparison c = take_comparison(d);
    if (d->failed)
        return;
    if (c.combine < 0 && element_count(d->operands) == 1) {
        compare(d, &c, 0, destination(d, 0, PTX_PRED).low);
        return;
    }
    row_id truths[2];
    find_truths(d, &c, truths);
    for (uint32_t i = 0; i < 2; i++) {
        struct ptx_operand target = element_of(d->operands, i);
        emit_move(d, destination_of(d, &target, PTX_PRED).low, truths[i]);
    }
}

void decode_set(struct decoder *d)
{
    enum ptx_type type = take_type(d, WORD_INTEGER_TYPES | TYPE(U16) | TYPE(S16) | TYPE(F32) | HALF_TYPES);
    struct comparison c = take_comparison(d);
    row_id truths[2];
    find_truths(d, &c, truths);
    row_id yes = is_float(type)
                     ? constant(d, (uint32_t)float_bits(element_type(type), 1, ROUND_NEAREST, false))
                     : ROW_ONES;
    row_id result = compute(d, LANE_SELECT, ROWS(yes, ROW_ZERO, truths[0]));
    if (ptx_types[c.type].packed == 2)
        result = compute(d, LANE_PACK, ROWS(result, compute(d, LANE_SELECT, ROWS(yes, ROW_ZERO, truths[1]))));
    emit_move(d, destination(d, 0, type).low, result);
}

static row_id is_not_negative(struct decoder *d)
{
    struct comparison c = {.type = take_type(d, TYPE(S32) | TYPE(F32)), .b = narrow(ROW_ZERO)};
    c.relation = c.type == PTX_F32 ? (ORDER_GREATER | ORDER_EQUAL) - 1 : GREATER_OR_EQUAL;
    c.flushes = c.type == PTX_F32 && take(d, "ftz");
    c.a = source(d, 3, c.type);
    row_id truth = temporary(d);
    compare(d, &c, 0, truth);
    return truth;
}

void decode_select(struct decoder *d)
{
    enum ptx_type type = take_type(d, PLAIN_TYPES);
    if (!expect_operands(d, 4, 4))
        return;
    row_id truth = d->opcode->op == PTX_OP_SELP ? source(d, 3, PTX_PRED).low : is_not_negative(d);
    struct value to = destination(d, 0, type), a = source(d, 1, type), b = source(d, 2, type);
    emit_lanes(d, LANE_SELECT, ROWS(to.low), ROWS(a.low, b.low, truth));
    if (bits_of(type) == 64)
        emit_lanes(d, LANE_SELECT, ROWS(to.high), ROWS(a.high, b.high, truth));
}

static uint64_t test_property(struct mode mode, const uint64_t *s)
{
    int class = mode.type == PTX_F32 ? fpclassify(as_f32((uint32_t)s[0])) : fpclassify(as_f64(s[0]));
    bool properties[] = {
        class != FP_INFINITE && class != FP_NAN, class == FP_INFINITE,  class != FP_NAN, class == FP_NAN,
        class == FP_NORMAL || class == FP_ZERO,  class == FP_SUBNORMAL,
    };
    return properties[mode.op] ? UINT32_MAX : 0;
}

void decode_testp(struct decoder *d)
{
    enum ptx_type type = take_type(d, FLOAT_TYPES);
    int property = take_choice(d, "finite infinite number notanumber normal subnormal");
    require(d, property >= 0, "expected a property to test");
    if (expect_operands(d, 2, 2))
        emit_scalar(d, test_property, (struct mode){.op = (uint8_t)property, .type = type},
                    destination(d, 0, PTX_PRED), VALUES(source(d, 1, type)));
}
