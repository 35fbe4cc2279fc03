/* Keeps the code that ran in the run's folder, for `neutrino inspect`. */
#ifndef NEUTRINO_HOOK_CODE_KEEP_H
#define NEUTRINO_HOOK_CODE_KEEP_H

#include "splice/source.h"

/* Saves the module of a newly seen kernel, unless some process of the run has. A failure loses only that.
 * Needs the session's lock. `source` may be NULL. */
void keep_code(struct source *source, uint64_t kernel_id);

#endif
