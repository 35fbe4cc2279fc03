/* Learns which of a capture's regions its kernel touches. A probe cannot serve: this must also work in a
 * kernel that calls through pointers, and the replayer owns the module, so it can change all of it in place.
 */
#ifndef NEUTRINO_REPLAY_TOUCHES_H
#define NEUTRINO_REPLAY_TOUCHES_H

#include "base/buffer.h"
#include "base/error.h"

#include <stdint.h>

/* A variable of the marked PTX: a struct touch for each region, by address. */
#define TOUCHES_TABLE "$nt_touches"

struct touch {
    uint64_t start;
    uint64_t end;
    uint64_t was_touched;
};

/* Appends `ptx`, with code before each of the kernel's accesses that marks its region in a table of `count`.
 */
bool touches_mark(struct text ptx, const char *symbol, uint32_t count, struct buffer *marked,
                  struct error *err);

#endif
