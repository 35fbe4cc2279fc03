/* Traces a kernel's addresses back to its parameters and variables, to learn what it does with each array. */
#ifndef NEUTRINO_REPLAY_TRACE_H
#define NEUTRINO_REPLAY_TRACE_H

#include "capture/manifest.h"
#include "replay/elements.h"

enum { TRACE_ORIGINS = 256 };

/* An origin is where an address came from: a parameter, a variable, or a load through another origin. */
struct origins {
    uint64_t bits[TRACE_ORIGINS / 64];
};

/* Borrows `ptx`, which is followed by a NUL. NULL if there is no such kernel to read. The other functions
 * take that for a kernel that may do anything. */
struct trace *trace_kernel(struct text ptx, const char *symbol);
struct trace *trace_capture(const struct capture *capture);
void trace_free(struct trace *trace);

struct origins trace_param(const struct trace *trace, uint32_t index);
struct origins trace_variable(const struct trace *trace, const char *name);

/* Of the pointer that lies `offset` bytes into that memory. */
struct origins trace_follow(const struct trace *trace, struct origins memory, uint64_t offset);

/* The set of element types that are written there. */
uint32_t trace_stored_types(const struct trace *trace, struct origins memory);

bool trace_may_read(const struct trace *trace, struct origins memory);

enum array_use trace_use(const struct trace *trace, struct origins memory);

/* Whether the kernel may use addresses that it loads from there. If not, what looks like one is data. */
bool trace_may_follow(const struct trace *trace, struct origins memory);

static inline void origins_add(struct origins *set, struct origins more)
{
    for (size_t i = 0; i < COUNT_OF(set->bits); i++)
        set->bits[i] |= more.bits[i];
}

#endif
