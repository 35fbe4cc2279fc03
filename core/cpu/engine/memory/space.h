/* The address space, as the rest of the engine sees it.
 *
 * Device addresses come from a range that the host has reserved and cannot touch. The bytes of an
 * allocation live elsewhere in the process. */
#ifndef NEUTRINO_CPU_ENGINE_SPACE_H
#define NEUTRINO_CPU_ENGINE_SPACE_H

#include "cpu/engine/engine.h"

/* The range begins with 4 GiB of generic addresses for each of these spaces. An address within the
 * space is the low half of the generic one. */
enum aperture { APERTURE_SHARED, APERTURE_LOCAL, APERTURE_PARAM, APERTURE_CONST, APERTURE_COUNT };

/* Reserves the range, once. False if the host refuses. */
bool space_start(void);

/* The high half of the generic addresses of the first aperture, once started. */
extern uint32_t space_origin;

static inline uint64_t aperture_base(enum aperture aperture)
{
    return (uint64_t)(space_origin + aperture) << 32;
}

/* engine_allocate for any kind that has bytes of its own. A variable's `name` is borrowed. */
uint64_t space_allocate(enum engine_memory_kind kind, uint64_t size, uint64_t alignment,
                        struct engine_owner owner, struct text name);

/* malloc and free of kernels. The first gives 0 rather than let the context's heap pass `limit`. */
uint64_t space_heap_allocate(uint64_t size, struct engine_owner owner, uint64_t limit);
bool space_heap_free(uint64_t address);

/* An allocation as one device sees it. */
struct window {
    uint64_t start;
    uint64_t size;
    char *host;
    bool writable;
};

/* False if there is none at `address` that the device may read. */
bool space_window(uint64_t address, uint32_t device, uint32_t peers, struct window *window);

/* Changes whenever a window may have closed. */
uint64_t space_generation(void);

/* While a visitor is inside, the bytes behind any window that it saw stay in the process. */
struct space_visitor {
    struct space_visitor *next;
    uint64_t generation;
};

void space_enter(struct space_visitor *visitor);
void space_leave(struct space_visitor *visitor);

/* Appends where `address` lies in relation to the nearest allocation. */
void space_describe(uint64_t address, struct buffer *description);

#endif
