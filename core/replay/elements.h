/* The types of arrays' elements, and how far apart two values are. */
#ifndef NEUTRINO_REPLAY_ELEMENTS_H
#define NEUTRINO_REPLAY_ELEMENTS_H

#include "base/text.h"

#include <stdint.h>

/* enumerator, name, bytes, kind, bits of a float's fraction */
#define ELEMENT_TYPES(X)          \
    X(B8, "b8", 1, BITS, 0)       \
    X(B16, "b16", 2, BITS, 0)     \
    X(B32, "b32", 4, BITS, 0)     \
    X(B64, "b64", 8, BITS, 0)     \
    X(U8, "u8", 1, UNSIGNED, 0)   \
    X(U16, "u16", 2, UNSIGNED, 0) \
    X(U32, "u32", 4, UNSIGNED, 0) \
    X(U64, "u64", 8, UNSIGNED, 0) \
    X(S8, "s8", 1, SIGNED, 0)     \
    X(S16, "s16", 2, SIGNED, 0)   \
    X(S32, "s32", 4, SIGNED, 0)   \
    X(S64, "s64", 8, SIGNED, 0)   \
    X(E4M3, "e4m3", 1, FLOAT, 3)  \
    X(E5M2, "e5m2", 1, FLOAT, 2)  \
    X(F16, "f16", 2, FLOAT, 10)   \
    X(BF16, "bf16", 2, FLOAT, 7)  \
    X(F32, "f32", 4, FLOAT, 23)   \
    X(F64, "f64", 8, FLOAT, 52)

enum element_type {
#define X(id, name, bytes, kind, fraction) ELEMENT_##id,
    ELEMENT_TYPES(X)
#undef X
        ELEMENT_UNKNOWN
};

enum element_kind { KIND_BITS, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT };

struct element_info {
    const char *name;
    unsigned bytes;
    enum element_kind kind;
    unsigned fraction_bits;
};

extern const struct element_info element_types[ELEMENT_UNKNOWN];

enum element_type element_type_named(struct text name);

/* The type of that kind, which is not KIND_FLOAT, with as many of `bytes` as there can be. */
enum element_type element_type_sized(enum element_kind kind, unsigned bytes);

/* In a set of types: a value was stored whose type is not known, and that may be an integer. */
#define STORED_UNTYPED (UINT32_C(1) << ELEMENT_UNKNOWN)
#define STORED_INTEGERS ((UINT32_C(1) << ELEMENT_E4M3) - (UINT32_C(1) << ELEMENT_U8))
#define STORED_FLOATS (STORED_UNTYPED - (UINT32_C(1) << ELEMENT_E4M3))

/* The one type for an array that is written with these, a bit for each. Where they disagree it is of bits. */
enum element_type element_type_among(uint32_t types);

struct tolerance {
    double absolute;
    double relative;
    uint64_t ulps;
    bool equal_nan;
};

struct distance {
    double absolute; /* infinite if only one of the two is finite, or either is a NaN that does not pass */
    double relative; /* to the reference */
    uint64_t ulps;
    bool is_nan;
    bool passes;
};

/* Only floats are given any tolerance. */
struct distance element_distance(enum element_type type, uint64_t reference, uint64_t other,
                                 const struct tolerance *tolerance);

/* Whether an f32 or f64 has the bits of an integer of everyday size, and so is absurdly small, huge or a NaN.
 */
bool element_looks_like_integer(enum element_type type, uint64_t bits);

bool element_is_nan(enum element_type type, uint64_t bits);

/* With the fewest digits that tell it from its neighbours. */
void element_format(enum element_type type, uint64_t bits, char *text, size_t size);

#endif
