/* Kernels that a probed kernel launches, and its other calls of the device runtime.
 *
 * The driver does not tell a kernel's address, so the probed module has its own copy of each child. It
 * reaches the original's variables, as its parent does, and has probes where family.h allows. */
#ifndef NEUTRINO_SPLICE_CALLS_CHILDREN_H
#define NEUTRINO_SPLICE_CALLS_CHILDREN_H

#include "splice/reach.h"

/* Fills `children` with all its descendants and what they use. Adds their variables to `parent`, which it may
 * refuse. */
bool children_reach(struct reach *parent, struct reach *children, struct ptx_module *module,
                    struct error *err);

/* If the instruction calls the device runtime for something that probes cannot see, gives that call's usual
 * name, and sets the reason, and whether it concerns only those who follow barriers. */
const char *children_unseen_call(const struct ptx_statement *instruction, bool are_probed,
                                 const char **reason, bool *is_barrier);

/* Whether it is one of those with which the device runtime copies and fills memory. */
bool children_is_runtimes_own(const struct ptx_function *kernel);

#endif
