/* Text that nobody reads for now. Its whole pages are compressed and given back to the system, and return at
 * the same addresses, so pointers into it stay right. A zeroed one is awake. */
#ifndef NEUTRINO_CPU_DRIVER_CODE_RESTING_TEXT_H
#define NEUTRINO_CPU_DRIVER_CODE_RESTING_TEXT_H

#include "base/text.h"

struct resting_text {
    char *pages;
    size_t size;
    void *packed;
    size_t packed_size;
    bool is_resting;
};

/* `text` is in the caller's own heap memory, and is the same every time. Without memory, it stays awake. */
void resting_text_rest(struct resting_text *resting, struct text text);

/* False when out of memory. */
bool resting_text_wake(struct resting_text *resting);

void resting_text_free(struct resting_text *resting);

#endif
