/* Compares two runs of a launch, a chunk at a time. An output is any element that either run changed. */
#ifndef NEUTRINO_REPLAY_COMPARE_H
#define NEUTRINO_REPLAY_COMPARE_H

#include "replay/arrays.h"

struct type_choice {
    struct text array; /* its name; empty for all */
    enum element_type type;
};

struct compare_options {
    struct tolerance tolerance;
    const struct type_choice *types;
    size_t type_count;
};

/* Indices count elements from the array's address, and so can be negative. */
struct array_result {
    const struct array *array;
    enum element_type type;
    bool may_hold_integers; /* among its floats, as a struct's fields */
    uint64_t compared;
    uint64_t mismatches;
    uint64_t inexact;             /* unequal, but within the tolerance */
    uint64_t zero_signs;          /* of those: zeros of opposite signs */
    uint64_t both_nan;            /* of the mismatches */
    uint64_t like_integers;       /* likewise: within the tolerance, were they floats */
    uint64_t changed_only[SIDES]; /* likewise */
    struct distance largest;      /* each of its measures alone */
    int64_t largest_index;
    int64_t first_index;
    char first_values[SIDES][128];
    uint64_t inputs_differing;
    int64_t first_input_index;
    uint64_t left_differing; /* between outputs, but changed by neither run */
    uint64_t left_since_output;
};

struct comparison {
    struct pairing pairing;
    struct buffer results;    /* struct array_result, for each array */
    struct buffer arguments;  /* uint32_t: the parameters whose values differ */
    uint64_t unpaired[SIDES]; /* bytes that a run changed, where the other has no such memory */
    bool signatures_differ;
};

/* The caller zeroes `comparison` and frees it, whatever the result. */
bool compare_outcomes(struct comparison *comparison, const struct outcome outcomes[SIDES],
                      const struct trace *const traces[SIDES], const struct compare_options *options,
                      struct error *err);
void comparison_free(struct comparison *comparison);

bool comparison_has_mismatch(const struct comparison *comparison);

#endif
