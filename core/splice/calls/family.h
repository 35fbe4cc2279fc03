/* Probes in the kernels that a probed kernel launches. They write to its maps, so it counts for its whole
 * family. That needs maps whose layout owes nothing to the grid or to the arguments.
 *
 * A child gets the maps as the parent does, in an appended parameter. The device runtime hands out a buffer
 * for a launch's arguments, and a function of ours, which stands in for that call, fills the buffer's end. */
#ifndef NEUTRINO_SPLICE_CALLS_FAMILY_H
#define NEUTRINO_SPLICE_CALLS_FAMILY_H

#include "splice/operands.h"

/* If the children could be given the maps, moves them into the plan's own reach, and sets `has_family`. */
bool family_adopt(struct plan *plan, struct error *err);

/* Whether the maps that the plan has come to use can serve them. */
bool family_can_share(const struct plan *plan);

/* Whether the function is a probed kernel that kernels launch. The plan's own kernel may be one. */
bool family_is_child(const struct plan *plan, const struct ptx_function *function);

/* Whether calls of the function go to SPLICED_GET_BUFFER instead. */
bool family_replaces(const struct plan *plan, const struct ptx_function *function);
void family_write_get_buffer(struct emitter *e);

/* What follows the name of a kernel's copy. */
void family_write_suffix(struct buffer *out, const struct plan *plan, const struct ptx_function *kernel);

#endif
