/* Assembles with a toolkit's ptxas what the driver's own compiler is too old for. */
#ifndef NEUTRINO_HOOK_CODE_PTXAS_H
#define NEUTRINO_HOOK_CODE_PTXAS_H

#include "splice/source.h"

/* Appends the cubin for a device of capability `sm` to `cubin`. */
bool ptxas_assemble(const char *ptx, uint32_t sm, struct assembler_options options, struct buffer *cubin,
                    struct error *err);

#endif
