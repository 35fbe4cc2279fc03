/* Constant expressions, folded as they are read: C's operators on 64-bit integers and doubles. */
#include "ptx/parser.h"

struct constant {
    enum token_kind kind; /* TOKEN_INTEGER, TOKEN_F32 or TOKEN_F64 */
    uint64_t bits;
    bool is_unsigned;
};

enum binary_op {
    OR_ELSE,
    AND_ALSO,
    EQUAL,
    UNEQUAL,
    AT_MOST,
    AT_LEAST,
    LEFT,
    RIGHT,
    OR,
    XOR,
    AND,
    LESS,
    GREATER,
    PLUS,
    MINUS,
    TIMES,
    OVER,
    REMAINDER
};

/* Longer spellings come first. */
static const struct {
    char spelling[3];
    int precedence;
} binary_ops[] = {
    [OR_ELSE] = {"||", 1}, [AND_ALSO] = {"&&", 2},  [EQUAL] = {"==", 6}, [UNEQUAL] = {"!=", 6},
    [AT_MOST] = {"<=", 7}, [AT_LEAST] = {">=", 7},  [LEFT] = {"<<", 8},  [RIGHT] = {">>", 8},
    [OR] = {"|", 3},       [XOR] = {"^", 4},        [AND] = {"&", 5},    [LESS] = {"<", 7},
    [GREATER] = {">", 7},  [PLUS] = {"+", 9},       [MINUS] = {"-", 9},  [TIMES] = {"*", 10},
    [OVER] = {"/", 10},    [REMAINDER] = {"%", 10},
};

static struct constant conditional(struct parser *p);

static struct constant integer(uint64_t bits, bool is_unsigned)
{
    return (struct constant){TOKEN_INTEGER, bits, is_unsigned};
}

static double to_double(struct constant constant)
{
    if (constant.kind == TOKEN_INTEGER)
        return constant.is_unsigned ? (double)constant.bits : (double)(int64_t)constant.bits;
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } value = {constant.bits};
    return constant.kind == TOKEN_F32 ? value.narrow : value.wide;
}

static struct constant from_double(double value)
{
    struct constant constant = {.kind = TOKEN_F64};
    memcpy(&constant.bits, &value, sizeof value);
    return constant;
}

static uint64_t integer_bits(struct parser *p, struct constant constant)
{
    if (constant.kind != TOKEN_INTEGER)
        parser_fail(p, "expected an integer, got a floating-point number");
    return constant.bits;
}

static struct constant negate(struct constant constant)
{
    if (constant.kind == TOKEN_INTEGER)
        constant.bits = -constant.bits;
    else
        constant.bits ^= UINT64_C(1) << (constant.kind == TOKEN_F32 ? 31 : 63);
    return constant;
}

static struct constant unary(struct parser *p)
{
    struct constant result = {p->token.kind, p->token.bits, p->token.is_unsigned};
    if (result.kind == TOKEN_INTEGER || result.kind == TOKEN_F32 || result.kind == TOKEN_F64) {
        lexer_advance(p);
        return result;
    }
    parser_enter(p);
    if (lexer_accept_word(p, "WARP_SZ")) {
        result = integer(32, false);
    } else if (lexer_accept(p, '-')) {
        result = negate(unary(p));
    } else if (lexer_accept(p, '+')) {
        result = unary(p);
    } else if (lexer_accept(p, '!')) {
        result = integer(!integer_bits(p, unary(p)), false);
    } else if (lexer_accept(p, '~')) {
        result = integer(~integer_bits(p, unary(p)), true);
    } else if (!lexer_accept(p, '(')) {
        parser_expected(p, "an operand");
    } else if (text_is(p->token.text, ".u64") || text_is(p->token.text, ".s64")) {
        bool is_unsigned = p->token.text.at[1] == 'u';
        lexer_advance(p);
        lexer_expect(p, ')');
        result = integer(integer_bits(p, unary(p)), is_unsigned);
    } else {
        result = conditional(p);
        lexer_expect(p, ')');
    }
    parser_leave(p);
    return result;
}

static struct constant compare(struct parser *p, enum binary_op op, bool less, bool equal)
{
    switch (op) {
    case EQUAL:
        return integer(equal, false);
    case UNEQUAL:
        return integer(!equal, false);
    case LESS:
        return integer(less, false);
    case AT_MOST:
        return integer(less || equal, false);
    case GREATER:
        return integer(!less && !equal, false);
    case AT_LEAST:
        return integer(!less, false);
    default:
        parser_fail(p, "'%s' needs integers", binary_ops[op].spelling);
    }
}

static struct constant apply_to_doubles(struct parser *p, enum binary_op op, double a, double b)
{
    switch (op) {
    case PLUS:
        return from_double(a + b);
    case MINUS:
        return from_double(a - b);
    case TIMES:
        return from_double(a * b);
    case OVER:
        return from_double(a / b);
    default:
        return compare(p, op, a < b, a == b);
    }
}

static struct constant apply(struct parser *p, enum binary_op op, struct constant left, struct constant right)
{
    if (left.kind != TOKEN_INTEGER || right.kind != TOKEN_INTEGER)
        return apply_to_doubles(p, op, to_double(left), to_double(right));
    uint64_t a = left.bits;
    uint64_t b = right.bits;
    bool is_unsigned = left.is_unsigned || right.is_unsigned;
    if ((op == OVER || op == REMAINDER) && b == 0)
        parser_fail(p, "a constant is divided by zero");
    switch (op) {
    case OR_ELSE:
        return integer(a || b, false);
    case AND_ALSO:
        return integer(a && b, false);
    case LEFT:
        return integer(a << (b & 63), left.is_unsigned);
    case RIGHT:
        return integer(left.is_unsigned ? a >> (b & 63) : (uint64_t)((int64_t)a >> (b & 63)),
                       left.is_unsigned);
    case OR:
        return integer(a | b, true);
    case XOR:
        return integer(a ^ b, true);
    case AND:
        return integer(a & b, true);
    case PLUS:
        return integer(a + b, is_unsigned);
    case MINUS:
        return integer(a - b, is_unsigned);
    case TIMES:
        return integer(a * b, is_unsigned);
    case REMAINDER:
        return integer(a % b, false);
    case OVER:
        if (is_unsigned)
            return integer(a / b, true);
        return integer(b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b), false);
    default:
        return compare(p, op, is_unsigned ? a < b : (int64_t)a < (int64_t)b, a == b);
    }
}

static bool at_binary_op(const struct parser *p, enum binary_op *op)
{
    const char *at = p->token.text.at;
    if (p->token.kind != TOKEN_PUNCTUATION || *at == ',' || *at == ';' || *at == ']')
        return false;
    for (*op = 0; *op < COUNT_OF(binary_ops); ++*op) {
        const char *spelling = binary_ops[*op].spelling;
        if (at[0] == spelling[0] && (!spelling[1] || at[1] == spelling[1]))
            return true;
    }
    return false;
}

static struct constant binary(struct parser *p, int lowest)
{
    struct constant left = unary(p);
    for (enum binary_op op; at_binary_op(p, &op) && binary_ops[op].precedence >= lowest;) {
        for (size_t i = strlen(binary_ops[op].spelling); i > 0; i--)
            lexer_advance(p);
        parser_enter(p);
        left = apply(p, op, left, binary(p, binary_ops[op].precedence + 1));
        parser_leave(p);
    }
    return left;
}

static struct constant conditional(struct parser *p)
{
    struct constant condition = binary(p, 1);
    if (!lexer_accept(p, '?'))
        return condition;
    parser_enter(p);
    struct constant then = conditional(p);
    lexer_expect(p, ':');
    struct constant otherwise = conditional(p);
    parser_leave(p);
    return integer_bits(p, condition) ? then : otherwise;
}

struct ptx_operand parse_constant(struct parser *p)
{
    const char *start = p->token.text.at;
    struct constant constant = conditional(p);
    return (struct ptx_operand){
        .kind = constant.kind == TOKEN_INTEGER ? PTX_OPERAND_INTEGER
                : constant.kind == TOKEN_F32   ? PTX_OPERAND_F32
                                               : PTX_OPERAND_F64,
        .text = text_between(start, p->previous_end),
        .value = (int64_t)constant.bits,
    };
}

int64_t parse_integer(struct parser *p)
{
    return (int64_t)integer_bits(p, conditional(p));
}
