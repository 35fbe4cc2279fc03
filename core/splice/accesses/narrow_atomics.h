/* Finds atomics on 8 or 16 bits. Each is written as a load and a compare-and-swap of the word around them, at
 * an address that was rounded down. The rest of that word may lie past the end of the array. */
#ifndef NEUTRINO_SPLICE_ACCESSES_NARROW_ATOMICS_H
#define NEUTRINO_SPLICE_ACCESSES_NARROW_ATOMICS_H

#include "ptx/effects.h"

/* What a function does with one of its registers. */
struct register_use {
    const struct ptx_statement *definition; /* NULL unless it has just one, outside inner scopes */
    bool is_defined;
    bool is_swapped; /* a compare-and-swap of 32 bits has it for an address */
};

/* By register. The caller frees the result, which is NULL when out of memory. */
struct register_use *narrow_atomics_survey(const struct ptx_function *function);

/* Whether the access is worth a survey. */
bool narrow_atomics_may_be(const struct ptx_statement *instruction, const struct ptx_access *access);

/* If the access is part of one, a register whose low two bits tell which byte of the word it is for. */
const struct ptx_operand *narrow_atomics_place(const struct register_use *uses,
                                               const struct ptx_access *access);

#endif
