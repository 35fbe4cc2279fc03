/* The type of what each register holds. Compilers often store floats as plain bits or as integers (Triton
 * always; nvcc for halves), so a store's own type is not enough. */
#ifndef NEUTRINO_REPLAY_STORED_TYPES_H
#define NEUTRINO_REPLAY_STORED_TYPES_H

#include "ptx/effects.h"
#include "replay/elements.h"

/* An item for each register of a parsed function. The caller frees it. NULL when out of memory. */
uint32_t *stored_types_infer(const struct ptx_function *function);

/* The set of element types that a store or an atomic writes. */
uint32_t stored_types_of(const uint32_t *registers, const struct ptx_statement *instruction);

#endif
