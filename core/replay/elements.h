/* The types of arrays' elements, and how far apart two values are. */
#ifndef NEUTRINO_REPLAY_ELEMENTS_H
#define NEUTRINO_REPLAY_ELEMENTS_H

#include "replay/interface.h"

#define STORED_UNTYPED (UINT32_C(1) << ELEMENT_UNKNOWN)

extern const struct element_info element_types[ELEMENT_UNKNOWN];

/* The widest type of that kind that fits in `bytes`. The kind is not KIND_FLOAT. */
enum element_type element_type_sized(enum element_kind kind, unsigned bytes);

struct difference {
    struct distance distance;
    bool both_nan;
    bool passes;
};

struct difference element_difference(enum element_type type, uint64_t reference, uint64_t other,
                                     const struct tolerance *tolerance);

/* Whether an f32 or f64 has the bits of an integer of everyday size. As a float, it is tiny, huge or a NaN.
 */
bool element_looks_like_integer(enum element_type type, uint64_t bits);

static inline uint64_t element_sign_bit(enum element_type type)
{
    return UINT64_C(1) << (8 * element_types[type].bytes - 1);
}

/* The highest bits of a float that are not a NaN. That is infinity, except in e4m3, which has none. */
static inline uint64_t element_largest(enum element_type type)
{
    unsigned fraction_bits = element_types[type].fraction_bits;
    return type == ELEMENT_E4M3 ? 0x7e : (element_sign_bit(type) - 1) >> fraction_bits << fraction_bits;
}

/* Inline, as it is asked of every output. */
static inline bool element_is_nan(enum element_type type, uint64_t bits)
{
    return element_types[type].kind == KIND_FLOAT &&
           (bits & (element_sign_bit(type) - 1)) > element_largest(type);
}

/* The value of a float. Every NaN becomes NAN, since LuaJIT would take some others for its own objects. */
double element_float(enum element_type type, uint64_t bits);

#endif
