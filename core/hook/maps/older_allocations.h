/* The device's copy of the long list of allocations, which launches share for as long as it holds. */
#ifndef NEUTRINO_HOOK_MAPS_OLDER_ALLOCATIONS_H
#define NEUTRINO_HOOK_MAPS_OLDER_ALLOCATIONS_H

#include "hook/device/allocated.h"
#include "hook/maps/pool.h"

struct older_allocations {
    struct block block;
    uint64_t edition;
    uint32_t count;
    uint32_t stream; /* the number of the one that uploads it */

    /* Under the context's lock. */
    uint32_t users;
    bool has_arrived;
    bool is_abandoned;
};

/* Fills in `lists` for a launch on `stream`, and sets `*shared` to a copy of the long one that will have
 * arrived by then, or to NULL if it is empty. The caller gives `*shared` to older_allocations_release, also
 * on failure. */
bool older_allocations_take(struct context *context, CUstream stream, uint32_t stream_number,
                            struct allocated *lists, struct older_allocations **shared, struct error *err);

/* `has_ended` says that a launch that used it has. Does nothing with NULL. */
void older_allocations_release(struct context *context, struct older_allocations *shared, bool has_ended);

/* For a launch that may still be reading it. Its memory is never reused. */
void older_allocations_abandon(struct context *context, struct older_allocations *shared);

#endif
