/* The memory of one launch's maps: laying it out before the launch, and saving it after. */
#ifndef NEUTRINO_HOOK_MAPS_MAPS_H
#define NEUTRINO_HOOK_MAPS_MAPS_H

#include "hook/code/instance.h"
#include "hook/maps/pool.h"
#include "hook/python/attribution.h"

/* Both arrays are in the order of the kernel's appended parameter, which `regions` is. */
struct launch_maps {
    struct block device;
    struct block host;    /* for durable logs */
    uint64_t small_bytes; /* at the start of `device`: cursors and counters, which are read in one copy */
    uint32_t count;
    const uint32_t *ids;
    struct region regions[];
};

/* Takes memory, and puts what clears and fills it on `stream`. The caller gives the result to maps_release.
 * It lives in `room`. NULL sets `err`. */
struct launch_maps *maps_prepare(struct context *context, struct kernel *kernel,
                                 const struct launch_shape *shape, const void *arguments,
                                 const struct attribution *attribution, CUstream stream, struct buffer *room,
                                 struct error *err);

/* Journals the maps of a launch that has ended. After a fault, only durable logs can still be read. */
bool maps_save(struct context *context, struct kernel *kernel, const struct launch_maps *maps, bool faulted,
               struct frame_result *result, struct error *err);

void maps_release(struct context *context, struct launch_maps *maps);

#endif
