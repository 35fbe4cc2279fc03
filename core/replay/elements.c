#include "replay/elements.h"

#include <math.h>

const struct element_info element_types[ELEMENT_UNKNOWN] = {
    [ELEMENT_B8] = {"b8", 1, KIND_BITS, 0},       [ELEMENT_B16] = {"b16", 2, KIND_BITS, 0},
    [ELEMENT_B32] = {"b32", 4, KIND_BITS, 0},     [ELEMENT_B64] = {"b64", 8, KIND_BITS, 0},
    [ELEMENT_U8] = {"u8", 1, KIND_UNSIGNED, 0},   [ELEMENT_U16] = {"u16", 2, KIND_UNSIGNED, 0},
    [ELEMENT_U32] = {"u32", 4, KIND_UNSIGNED, 0}, [ELEMENT_U64] = {"u64", 8, KIND_UNSIGNED, 0},
    [ELEMENT_S8] = {"s8", 1, KIND_SIGNED, 0},     [ELEMENT_S16] = {"s16", 2, KIND_SIGNED, 0},
    [ELEMENT_S32] = {"s32", 4, KIND_SIGNED, 0},   [ELEMENT_S64] = {"s64", 8, KIND_SIGNED, 0},
    [ELEMENT_E4M3] = {"e4m3", 1, KIND_FLOAT, 3},  [ELEMENT_E5M2] = {"e5m2", 1, KIND_FLOAT, 2},
    [ELEMENT_F16] = {"f16", 2, KIND_FLOAT, 10},   [ELEMENT_BF16] = {"bf16", 2, KIND_FLOAT, 7},
    [ELEMENT_F32] = {"f32", 4, KIND_FLOAT, 23},   [ELEMENT_F64] = {"f64", 8, KIND_FLOAT, 52},
};

enum element_type element_type_sized(enum element_kind kind, unsigned bytes)
{
    static const enum element_type narrowest[] = {
        [KIND_BITS] = ELEMENT_B8, [KIND_UNSIGNED] = ELEMENT_U8, [KIND_SIGNED] = ELEMENT_S8};
    enum element_type type = narrowest[kind];
    while (element_types[type + 1].kind == kind && element_types[type + 1].bytes <= bytes)
        type++;
    return type;
}

bool element_looks_like_integer(enum element_type type, uint64_t bits)
{
    uint64_t top = bits >> (8 * element_types[type].bytes - 4);
    return (type == ELEMENT_F32 || type == ELEMENT_F64) &&
           (top == 0 || top == 0xf || bits == element_sign_bit(type));
}

static double float_value(enum element_type type, uint64_t bits)
{
    union {
        uint64_t bits;
        float f32;
        double f64;
    } native = {bits};
    if (type == ELEMENT_F32 || type == ELEMENT_F64)
        return type == ELEMENT_F32 ? native.f32 : native.f64;

    unsigned fraction_bits = element_types[type].fraction_bits;
    uint64_t magnitude = bits & (element_sign_bit(type) - 1), one = UINT64_C(1) << fraction_bits;
    int exponent = (int)(magnitude >> fraction_bits),
        bias = (int)(element_sign_bit(type) >> (fraction_bits + 1)) - 1;
    double value = ldexp((double)(magnitude % one + (exponent ? one : 0)),
                         (exponent ? exponent : 1) - bias - (int)fraction_bits);
    if (type != ELEMENT_E4M3 && magnitude == element_largest(type))
        value = INFINITY;
    if (element_is_nan(type, bits))
        return NAN;
    return bits & element_sign_bit(type) ? -value : value;
}

double element_float(enum element_type type, uint64_t bits)
{
    return element_is_nan(type, bits) ? NAN : float_value(type, bits);
}

static int64_t signed_value(enum element_type type, uint64_t bits)
{
    return (int64_t)((bits ^ element_sign_bit(type)) - element_sign_bit(type));
}

static uint64_t apart(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

static struct difference integer_difference(enum element_type type, uint64_t reference, uint64_t other)
{
    if (reference == other)
        return (struct difference){.passes = true};
    bool is_signed = element_types[type].kind == KIND_SIGNED;
    /* Flipping the sign bit puts signed numbers in the order of unsigned ones. */
    uint64_t flip = is_signed ? element_sign_bit(type) : 0;
    uint64_t steps = apart(reference ^ flip, other ^ flip);
    double size = is_signed ? fabs((double)signed_value(type, reference)) : (double)reference;
    return (struct difference){.distance = {(double)steps, (double)steps / size, steps}};
}

struct difference element_difference(enum element_type type, uint64_t reference, uint64_t other,
                                     const struct tolerance *tolerance)
{
    if (element_types[type].kind != KIND_FLOAT)
        return integer_difference(type, reference, other);
    double a = float_value(type, reference), b = float_value(type, other);
    bool both_nan = isnan(a) && isnan(b);
    if (a == b || (both_nan && tolerance->equal_nan))
        return (struct difference){.passes = true};
    if (!isfinite(a) || !isfinite(b))
        return (struct difference){.distance = {INFINITY, INFINITY, UINT64_MAX}, .both_nan = both_nan};
    uint64_t sign = element_sign_bit(type), steps_a = reference & (sign - 1), steps_b = other & (sign - 1);
    bool signs_differ = (reference ^ other) & sign;
    struct distance distance = {.absolute = fabs(a - b),
                                .relative = fabs(a - b) / fabs(a),
                                .ulps = signs_differ ? steps_a + steps_b : apart(steps_a, steps_b)};
    bool passes = distance.ulps <= tolerance->ulps ||
                  distance.absolute <= tolerance->absolute + tolerance->relative * fabs(a);
    return (struct difference){.distance = distance, .passes = passes};
}
