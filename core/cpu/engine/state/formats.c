#include "cpu/engine/state/formats.h"

#include <fenv.h>
#include <math.h>

struct format {
    int exponent_bits;
    int fraction_bits;
    int padding_bits;                       /* below the fraction */
    enum { IEEE, ONE_NAN, ALL_FINITE } top; /* what the highest codes mean */
};

/* A ue8m0 is a power of two and nothing else. */
enum { SCALE_BIAS = 127, SCALE_NAN = 255 };

static struct format format_of(enum ptx_type type)
{
    switch (type) {
    case PTX_F16:
        return (struct format){5, 10, 0, IEEE};
    case PTX_BF16:
        return (struct format){8, 7, 0, IEEE};
    case PTX_TF32:
        return (struct format){8, 10, 13, IEEE};
    case PTX_UE4M3:
    case PTX_E4M3:
        return (struct format){4, 3, 0, ONE_NAN};
    case PTX_E5M2:
        return (struct format){5, 2, 0, IEEE};
    case PTX_E2M3:
        return (struct format){2, 3, 0, ALL_FINITE};
    case PTX_E3M2:
        return (struct format){3, 2, 0, ALL_FINITE};
    case PTX_E2M1:
        return (struct format){2, 1, 0, ALL_FINITE};
    default:
        return (struct format){8, 23, 0, IEEE};
    }
}

enum ptx_type element_type(enum ptx_type type)
{
    static const uint8_t elements[PTX_TYPE_COUNT] = {
        [PTX_F16X2] = PTX_F16,   [PTX_BF16X2] = PTX_BF16, [PTX_E4M3X2] = PTX_E4M3, [PTX_E5M2X2] = PTX_E5M2,
        [PTX_U16X2] = PTX_U16,   [PTX_S16X2] = PTX_S16,   [PTX_F32X2] = PTX_F32,   [PTX_E4M3X4] = PTX_E4M3,
        [PTX_E5M2X4] = PTX_E5M2, [PTX_E2M3X2] = PTX_E2M3, [PTX_E2M3X4] = PTX_E2M3, [PTX_E3M2X2] = PTX_E3M2,
        [PTX_E3M2X4] = PTX_E3M2, [PTX_E2M1X2] = PTX_E2M1, [PTX_E2M1X4] = PTX_E2M1, [PTX_UE8M0X2] = PTX_UE8M0,
    };
    return elements[type] ? elements[type] : type;
}

static double power_of_two(int exponent)
{
    return as_f64((uint64_t)(exponent + 1023) << 52);
}

static int bias_of(struct format format)
{
    return (1 << (format.exponent_bits - 1)) - 1;
}

static uint64_t nan_of(struct format format)
{
    return low_bits(UINT64_MAX, format.exponent_bits + format.fraction_bits);
}

static uint64_t largest_of(struct format format)
{
    return nan_of(format) -
           (format.top == IEEE ? UINT64_C(1) << format.fraction_bits : format.top == ONE_NAN);
}

double float_value(enum ptx_type type, uint64_t bits)
{
    if (type == PTX_F64)
        return as_f64(bits);
    if (type == PTX_F32)
        return as_f32((uint32_t)bits);
    if (type == PTX_UE8M0)
        return (uint8_t)bits == SCALE_NAN ? NAN : power_of_two((uint8_t)bits - SCALE_BIAS);
    if (type == PTX_UE4M3)
        bits = low_bits(bits, 7);
    struct format format = format_of(type);
    bits >>= format.padding_bits;
    uint64_t code = bits & nan_of(format), fraction = low_bits(code, format.fraction_bits);
    int exponent = (int)(code >> format.fraction_bits);
    double magnitude;
    if (code > largest_of(format))
        magnitude = fraction ? NAN : INFINITY;
    else
        magnitude = (double)(fraction | (uint64_t)(exponent != 0) << format.fraction_bits) *
                    power_of_two((exponent ? exponent : 1) - bias_of(format) - format.fraction_bits);
    return bits & (nan_of(format) + 1) ? -magnitude : magnitude;
}

static bool rounds_outward(enum rounding rounding, bool negative)
{
    return rounding == (negative ? ROUND_DOWN : ROUND_UP);
}

/* The code of a finite magnitude, as if the exponent had no upper limit. */
static uint64_t round_magnitude(struct format format, double value, enum rounding rounding)
{
    uint64_t bits = f64_bits(fabs(value));
    int exponent = (int)(bits >> 52) - 1023 + bias_of(format);
    uint64_t significand = low_bits(bits, 52) | (uint64_t)(bits >> 52 != 0) << 52;
    int dropped = 52 - format.fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    dropped = dropped > 60 ? 60 : dropped;
    uint64_t kept = significand >> dropped, rest = low_bits(significand, dropped);
    uint64_t half = UINT64_C(1) << (dropped - 1);
    if (rounding == ROUND_NEAREST)
        kept += rest + (kept & 1) > half;
    else if (rounding == ROUND_AWAY)
        kept += rest >= half;
    else
        kept += rest && rounds_outward(rounding, signbit(value));
    return kept + ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << format.fraction_bits);
}

static uint64_t scale_bits(double value, enum rounding rounding, bool finite)
{
    uint64_t bits = f64_bits(fabs(value));
    int code = (int)(bits >> 52) - 1023 + SCALE_BIAS + (rounding == ROUND_UP && low_bits(bits, 52));
    if (isnan(value))
        return SCALE_NAN;
    return code < 0 ? 0 : smaller((uint64_t)code, SCALE_NAN - finite);
}

double round_stochastically(enum ptx_type type, double value, double chance)
{
    struct format format = format_of(type);
    int exponent = (int)(f64_bits(fabs(value)) >> 52) - 1023, lowest = 1 - bias_of(format);
    if (!isfinite(value))
        return value;
    double spacing = power_of_two((exponent < lowest ? lowest : exponent) - format.fraction_bits);
    return copysign(floor(fabs(value) / spacing + chance) * spacing, value);
}

uint64_t float_bits(enum ptx_type type, double value, enum rounding rounding, bool finite)
{
    if (type == PTX_F64)
        return f64_bits(value);
    if (type == PTX_UE8M0)
        return scale_bits(value, rounding, finite);
    struct format format = format_of(type);
    if (isnan(value))
        return nan_of(format) << format.padding_bits;
    bool negative = signbit(value);
    uint64_t largest = largest_of(format);
    uint64_t code = isinf(value) ? largest + 1 : round_magnitude(format, value, rounding);
    if (code > largest) {
        bool overflows = isinf(value) || rounding == ROUND_NEAREST || rounding == ROUND_AWAY ||
                         rounds_outward(rounding, negative);
        code = largest + (overflows && !finite);
    }
    return (code | (negative ? nan_of(format) + 1 : 0)) << format.padding_bits;
}

void set_host_rounding(enum rounding rounding)
{
    static const int directions[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    fesetround(directions[rounding]);
}

uint64_t flush_subnormal(enum ptx_type type, uint64_t bits)
{
    if (type == PTX_F64)
        return bits << 1 >> 53 ? bits : bits >> 63 << 63;
    struct format format = format_of(type);
    return (bits & nan_of(format)) >> format.fraction_bits ? bits : bits & (nan_of(format) + 1);
}

double sum_for_rounding(double a, double b)
{
    double sum = a + b, from_b = sum - a, error = (a - (sum - from_b)) + (b - from_b);
    if (!isfinite(sum) || error == 0 || (f64_bits(sum) & 1))
        return sum;
    return as_f64(f64_bits(sum) + ((error > 0) == (sum > 0) ? 1 : UINT64_MAX));
}

uint64_t literal_bits(const struct ptx_operand *literal, enum ptx_type type)
{
    uint64_t bits = (uint64_t)literal->value;
    if (type == PTX_PRED)
        return bits ? UINT32_MAX : 0;
    if (literal->kind == PTX_OPERAND_INTEGER)
        return type == PTX_F32 || type == PTX_F64
                   ? float_bits(type, (double)literal->value, ROUND_NEAREST, false)
                   : bits;
    if (type == PTX_F32X2)
        return bits;
    enum ptx_type written = literal->kind == PTX_OPERAND_F32 ? PTX_F32 : PTX_F64;
    enum ptx_type wanted = is_float(type) ? element_type(type) : bits_of(type) == 64 ? PTX_F64 : PTX_F32;
    return written == wanted ? bits : float_bits(wanted, float_value(written, bits), ROUND_NEAREST, false);
}
