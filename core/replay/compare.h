/* Compares two runs of a launch, a chunk at a time, and counts their differences. */
#ifndef NEUTRINO_REPLAY_COMPARE_H
#define NEUTRINO_REPLAY_COMPARE_H

#include "replay/arrays.h"

/* Pairs the two sides' arrays and compares their arguments, but reads no memory. Each parameter has an item
 * for each side, which is borrowed. The caller frees the result. NULL sets `err`. */
struct comparison *comparison_open(const struct outcome *const *outcomes, const struct trace *const *traces,
                                   struct error *err);

/* Call it once, after choosing each array's type and tolerance. */
bool comparison_run(struct comparison *comparison, struct error *err);
void comparison_free(struct comparison *comparison);

#endif
