#include "replay/elements.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const struct element_info element_types[ELEMENT_UNKNOWN] = {
#define X(id, name, bytes, kind, fraction) {name, bytes, KIND_##kind, fraction},
    ELEMENT_TYPES(X)
#undef X
};

enum element_type element_type_named(struct text name)
{
    enum element_type type = 0;
    while (type < ELEMENT_UNKNOWN && !text_is(name, element_types[type].name))
        type++;
    return type;
}

enum element_type element_type_sized(enum element_kind kind, unsigned bytes)
{
    enum element_type first = kind == KIND_BITS       ? ELEMENT_B8
                              : kind == KIND_UNSIGNED ? ELEMENT_U8
                                                      : ELEMENT_S8;
    return first + (bytes >= 2) + (bytes >= 4) + (bytes >= 8);
}

/* Stores of plain bits, such as a constant or a copy, say nothing against the others. */
enum element_type element_type_among(uint32_t types)
{
    uint32_t typed = types & (STORED_INTEGERS | STORED_FLOATS);
    unsigned bytes = sizeof(uint64_t);
    bool all_integers = true;
    if (typed && (typed & (typed - 1)) == 0)
        return __builtin_ctz(typed);
    for (enum element_type type = 0; type < ELEMENT_UNKNOWN; type++) {
        if (!((typed ? typed : types) >> type & 1))
            continue;
        bytes = element_types[type].bytes < bytes ? element_types[type].bytes : bytes;
        all_integers &= element_types[type].kind != KIND_FLOAT;
    }
    return types ? element_type_sized(typed && all_integers ? KIND_SIGNED : KIND_BITS, bytes)
                 : ELEMENT_UNKNOWN;
}

static uint64_t sign_bit(enum element_type type)
{
    return UINT64_C(1) << (8 * element_types[type].bytes - 1);
}

/* e4m3 has no infinity, and one NaN. */
static uint64_t largest_number(enum element_type type)
{
    unsigned fraction_bits = element_types[type].fraction_bits;
    return type == ELEMENT_E4M3 ? 0x7e : (sign_bit(type) - 1) >> fraction_bits << fraction_bits;
}

bool element_is_nan(enum element_type type, uint64_t bits)
{
    return element_types[type].kind == KIND_FLOAT && (bits & (sign_bit(type) - 1)) > largest_number(type);
}

bool element_looks_like_integer(enum element_type type, uint64_t bits)
{
    uint64_t top = bits >> (8 * element_types[type].bytes - 4);
    return (type == ELEMENT_F32 || type == ELEMENT_F64) && (top == 0 || top == 0xf);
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
    uint64_t magnitude = bits & (sign_bit(type) - 1), one = UINT64_C(1) << fraction_bits;
    int exponent = (int)(magnitude >> fraction_bits), bias = (int)(sign_bit(type) >> (fraction_bits + 1)) - 1;
    double value = ldexp((double)(magnitude % one + (exponent ? one : 0)),
                         (exponent ? exponent : 1) - bias - (int)fraction_bits);
    if (type != ELEMENT_E4M3 && magnitude == largest_number(type))
        value = INFINITY;
    return element_is_nan(type, bits) ? NAN : bits & sign_bit(type) ? -value : value;
}

static int64_t signed_value(enum element_type type, uint64_t bits)
{
    return (int64_t)((bits ^ sign_bit(type)) - sign_bit(type));
}

static struct distance integer_distance(enum element_type type, uint64_t reference, uint64_t other)
{
    bool is_signed = element_types[type].kind == KIND_SIGNED;
    uint64_t flip = is_signed ? sign_bit(type) : 0, a = reference ^ flip, b = other ^ flip;
    uint64_t apart = a > b ? a - b : b - a;
    double size = is_signed ? fabs((double)signed_value(type, reference)) : (double)reference;
    return (struct distance){(double)apart, apart ? (double)apart / size : 0, apart, false, apart == 0};
}

struct distance element_distance(enum element_type type, uint64_t reference, uint64_t other,
                                 const struct tolerance *tolerance)
{
    if (element_types[type].kind != KIND_FLOAT)
        return integer_distance(type, reference, other);
    double a = float_value(type, reference), b = float_value(type, other);
    if (a == b || (isnan(a) && isnan(b) && tolerance->equal_nan))
        return (struct distance){.passes = true};
    if (!isfinite(a) || !isfinite(b))
        return (struct distance){INFINITY, INFINITY, UINT64_MAX, isnan(a) && isnan(b), false};
    uint64_t sign = sign_bit(type), steps_a = reference & (sign - 1), steps_b = other & (sign - 1);
    struct distance distance = {.absolute = fabs(a - b), .relative = fabs(a - b) / fabs(a)};
    distance.ulps = (reference ^ other) & sign ? steps_a + steps_b
                    : steps_a > steps_b        ? steps_a - steps_b
                                               : steps_b - steps_a;
    distance.passes = distance.ulps <= tolerance->ulps ||
                      distance.absolute <= tolerance->absolute + tolerance->relative * fabs(a);
    return distance;
}

static void format_float(enum element_type type, uint64_t bits, char *text, size_t size)
{
    enum { MOST_DIGITS = 17, PLAIN_DIGITS = 6 };
    double value = float_value(type, bits);
    uint64_t magnitude = bits & (sign_bit(type) - 1);
    double step = magnitude ? fabs(value) - float_value(type, magnitude - 1) : 0;
    for (int digits = PLAIN_DIGITS; digits <= MOST_DIGITS; digits++) {
        snprintf(text, size, "%.*g", digits, value);
        if (!isfinite(value) || 2 * fabs(strtod(text, NULL) - value) < step || value == 0)
            return;
    }
}

void element_format(enum element_type type, uint64_t bits, char *text, size_t size)
{
    switch (element_types[type].kind) {
    case KIND_BITS:
        snprintf(text, size, "0x%0*" PRIx64, 2 * (int)element_types[type].bytes, bits);
        break;
    case KIND_UNSIGNED:
        snprintf(text, size, "%" PRIu64, bits);
        break;
    case KIND_SIGNED:
        snprintf(text, size, "%" PRId64, signed_value(type, bits));
        break;
    case KIND_FLOAT:
        format_float(type, bits, text, size);
        break;
    }
}
