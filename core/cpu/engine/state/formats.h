/* Floating-point formats, in software. A double holds every value of the narrower ones exactly. */
#ifndef NEUTRINO_CPU_ENGINE_STATE_FORMATS_H
#define NEUTRINO_CPU_ENGINE_STATE_FORMATS_H

#include "cpu/engine/program.h"

#define F32_NAN UINT32_C(0x7fffffff)
#define F32_SIGN UINT32_C(0x80000000)
#define F32_ONE UINT32_C(0x3f800000)

/* What a tensor copy may put in each 16 bits that lie outside its tensor. */
enum { NAN_FILL = 0x7ff7 };

static inline float as_f32(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Arithmetic on a GPU gives only one NaN. */
static inline uint32_t f32_result(float value)
{
    return value != value ? F32_NAN : f32_bits(value);
}

static inline double as_f64(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t f64_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The type of each element of a packed type; any other type itself. */
enum ptx_type element_type(enum ptx_type type);

/* Ignores bits above the type's own. */
double float_value(enum ptx_type type, uint64_t bits);

/* Rounds once. With `finite`, what is too large becomes the largest finite value. */
uint64_t float_bits(enum ptx_type type, double value, enum rounding rounding, bool finite);

/* One of the type's two values around `value`: the outer one if the part that is lost plus `chance`
 * reaches 1. */
double round_stochastically(enum ptx_type type, double value, double chance);

/* For this thread's f32 and f64. Whoever changes it must return to ROUND_NEAREST. Takes no ROUND_AWAY. */
void set_host_rounding(enum rounding rounding);

/* A subnormal becomes a zero of the same sign. */
uint64_t flush_subnormal(enum ptx_type type, uint64_t bits);

/* a + b, rounded to odd, so that rounding it to a narrower format is as if done only once. */
double sum_for_rounding(double a, double b);

/* An integer or floating-point literal as an operand of that type. */
uint64_t literal_bits(const struct ptx_operand *literal, enum ptx_type type);

static inline uint64_t low_bits(uint64_t value, unsigned bits)
{
    return bits >= 64 ? value : value & ((UINT64_C(1) << bits) - 1);
}

static inline int64_t sign_extend(uint64_t value, unsigned bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

static inline bool is_signed(enum ptx_type type)
{
    return ptx_types[type].kind == PTX_KIND_SIGNED;
}

static inline bool is_float(enum ptx_type type)
{
    return ptx_types[type].kind == PTX_KIND_FLOAT;
}

static inline unsigned bits_of(enum ptx_type type)
{
    return ptx_types[type].bits;
}

/* Widens an integer of that type to 64 bits. */
static inline uint64_t extend_integer(enum ptx_type type, uint64_t value)
{
    return is_signed(type) ? (uint64_t)sign_extend(value, bits_of(type)) : low_bits(value, bits_of(type));
}

#endif
