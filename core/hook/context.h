/* What the hook keeps in each of the program's contexts. */
#ifndef NEUTRINO_HOOK_CONTEXT_H
#define NEUTRINO_HOOK_CONTEXT_H

#include "base/buffer.h"
#include "base/table.h"
#include "hook/driver.h"

#include <pthread.h>

enum { CONTEXT_STAGING_BYTES = 4 << 20 };

struct context {
    CUcontext handle;
    uint32_t number; /* never reused */
    uint32_t device;
    uint32_t sm;
    uint32_t multiprocessors;

    /* Both are non-blocking, so they neither wait for the program's streams nor disturb a capture. */
    CUstream setup_stream;
    CUstream drain_stream;
    CUevent unread; /* for the nodes of graphs to record when no one wants their time */
    void *staging;  /* pinned; the drain's */
    bool abandoned; /* its unfinished launches are to be given up; under the drain's lock */

    pthread_mutex_t lock;      /* covers the rest, and is never held across a call that can block */
    struct table streams;      /* see streams.h */
    struct job *idle_jobs;     /* with their events */
    struct buffer idle_blocks; /* see pool.h */
    uint64_t pooled_bytes;
    CUevent anchor; /* times are measured from here */
    int64_t anchor_ns;
    _Atomic size_t raised_stack; /* the limit that we last set */
    uint64_t timer_at_start;     /* %globaltimer when the run began; 0 until it is wanted */
};

/* While a thread does the hook's work, the context is current, and other threads' captures do not forbid its
 * calls. */
struct context_scope {
    bool pushed;
    CUstreamCaptureMode capture_mode;
};

bool context_enter(CUcontext handle, struct context_scope *scope);
void context_leave(struct context_scope *scope);

/* Ours for the current context, made on first use. NULL sets `err`. */
struct context *context_get(CUcontext handle, struct error *err);

/* NULL if the context has had no work. */
struct context *context_find(CUcontext handle);

/* After the driver has destroyed the context, and all that we made in it. */
void context_forget(CUcontext handle);

/* stack.c: before each probed launch of a recursive kernel. */
bool stack_make_room(struct context *context, struct error *err);

/* timebase.c: when a completed event happened, since the run began. It may keep `*event` and give another in
 * its place.
 */
bool timebase_read(struct context *context, CUevent *event, int64_t *ns);

/* device_timer.c */
bool timebase_timer_at_start(struct context *context, uint64_t *timer, struct error *err);

#endif
