/* With programmatic dependent launch, a kernel may start while the one before it still runs, unless an event
 * stands between them. By the time that the dependent launch comes, the earlier kernel's closing event would
 * be in the stream already. So the hook must foresee it, from the earlier kernel's PTX and from what has
 * followed that kernel before. */
#ifndef NEUTRINO_HOOK_DEVICE_DEPENDENTS_H
#define NEUTRINO_HOOK_DEVICE_DEPENDENTS_H

#include "hook/device/streams.h"

/* What has followed a kernel in a stream. The highest that has been seen is kept. */
enum follower { FOLLOWER_UNKNOWN, FOLLOWER_ORDINARY, FOLLOWER_DEPENDENT };

/* Each kernel has one. */
struct dependent_history {
    bool launches_dependents; /* its PTX has griddepcontrol.launch_dependents */
    _Atomic uint8_t follower;
};

/* Whether any launch has gone without events for this reason. */
extern _Atomic bool dependents_went_without_events;

/* Each tells the user, once, that we have prevented an overlap. */
void dependents_report_probed(void);
void dependents_report_unforeseen(void);

/* Returns the kernel that was the stream's last work, or NULL. */
static inline struct dependent_history *
dependents_advance(struct stream *stream, struct dependent_history *next, enum follower follower)
{
    struct dependent_history *previous = atomic_load_explicit(&stream->last_kernel, memory_order_relaxed);
    atomic_store_explicit(&stream->last_kernel, next, memory_order_relaxed);
    if (previous && previous->follower < follower)
        previous->follower = follower;
    return previous;
}

/* Notes that the stream's next work is a copy, a memset, a graph or a wait. */
static inline void dependents_note_other_work(struct stream *stream)
{
    dependents_advance(stream, NULL, FOLLOWER_ORDINARY);
}

/* A kernel that is launched as a dependent is likely to have one in turn. */
static inline bool dependents_expect_one(const struct dependent_history *kernel, bool is_dependent)
{
    if (kernel->follower == FOLLOWER_UNKNOWN)
        return is_dependent || kernel->launches_dependents;
    return kernel->follower == FOLLOWER_DEPENDENT;
}

/* Notes that the stream's next work is this kernel. True if it may overlap a neighbour, and so must have no
 * events around it. */
static inline bool dependents_note_launch(struct stream *stream, struct dependent_history *kernel,
                                          bool is_dependent)
{
    bool follows_kernel =
        dependents_advance(stream, kernel, is_dependent ? FOLLOWER_DEPENDENT : FOLLOWER_ORDINARY) != NULL;
    bool overlaps_previous = follows_kernel && is_dependent;
    if (overlaps_previous && !stream->last_had_no_events)
        dependents_report_unforeseen();
    bool may_overlap = overlaps_previous || dependents_expect_one(kernel, is_dependent);
    atomic_store_explicit(&stream->last_had_no_events, may_overlap, memory_order_relaxed);
    if (may_overlap)
        atomic_store_explicit(&dependents_went_without_events, true, memory_order_relaxed);
    return may_overlap;
}

#endif
