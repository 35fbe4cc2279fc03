/* A programmatically dependent launch may start while the kernel before it runs, unless an event stands
 * between them. By the time that it comes, that kernel's closing event is in the stream, so the hook must
 * foresee it: from the kernel's PTX, and from what followed the kernel before. */
#ifndef NEUTRINO_HOOK_DEVICE_DEPENDENTS_H
#define NEUTRINO_HOOK_DEVICE_DEPENDENTS_H

#include "hook/code/kernel.h"
#include "hook/device/streams.h"

/* What has followed a kernel in a stream. It only rises. */
enum sequel { SEQUEL_UNKNOWN, SEQUEL_ORDINARY, SEQUEL_DEPENDENT };

/* Whether any kernel has gone without events for this reason. */
extern _Atomic bool dependents_were_spared;

/* Tells the user that an event of ours stood before a dependent launch. */
void dependents_report(bool by_probes);

/* Notes the stream's next work; `kernel` is NULL for anything else, and for a wait. True if no event may
 * bracket it. A kernel that is launched as a dependent is likely to have one in turn. */
static inline bool dependents_note(struct stream *stream, struct kernel *kernel, bool is_dependent)
{
    struct kernel *previous = atomic_load_explicit(&stream->last_kernel, memory_order_relaxed);
    uint8_t sequel = is_dependent ? SEQUEL_DEPENDENT : SEQUEL_ORDINARY;
    atomic_store_explicit(&stream->last_kernel, kernel, memory_order_relaxed);
    if (previous && previous->sequel < sequel)
        previous->sequel = sequel;
    if (previous && is_dependent && !stream->spared_last)
        dependents_report(false);
    bool spares =
        kernel && ((previous && is_dependent) || kernel->sequel == SEQUEL_DEPENDENT ||
                   (kernel->sequel == SEQUEL_UNKNOWN && (is_dependent || kernel->triggers_dependents)));
    atomic_store_explicit(&stream->spared_last, spares, memory_order_relaxed);
    if (spares)
        atomic_store_explicit(&dependents_were_spared, true, memory_order_relaxed);
    return spares;
}

#endif
