/* Puts a context's events on the run's clock, in two steps. A chain of events gives the device's time. A
 * continuous, rising function turns that into the host's, from which it drifts. The function only ever grows
 * past the latest time that was read, so operations that touch or overlap on the device do so here too. */
#ifndef NEUTRINO_HOOK_DEVICE_TIMEBASE_H
#define NEUTRINO_HOOK_DEVICE_TIMEBASE_H

#include "hook/driver/driver.h"

#include <pthread.h>

/* About one is added each second, and an operation is read when it ends. */
enum { TIMEBASE_KNOTS = 512 };

/* From `device_ns` on, the host's time is ahead by `offset_ns` and gains `slope`. */
struct timebase_knot {
    int64_t device_ns;
    double offset_ns;
    double slope;
};

struct timebase {
    pthread_mutex_t lock;
    CUevent anchor; /* times are measured from here */
    int64_t anchor_ns;
    int64_t latest_ns; /* that was read */

    CUstream stream; /* ours, and so idle */
    CUevent sampler;
    struct timebase_knot sample; /* the last comparison of the clocks */
    int64_t next_sample_ns;

    uint64_t last_knot;
    struct timebase_knot knots[TIMEBASE_KNOTS];
};

/* These two need the stream's context to be current. `timebase` is zeroed. */
bool timebase_start(struct timebase *timebase, CUstream stream, struct error *err);

/* When a completed event happened, since the run began. It may keep `*event` and give another in its place.
 */
bool timebase_read(struct timebase *timebase, CUevent *event, int64_t *ns);

/* How far the host's time is ahead of the device's by now. */
int64_t timebase_offset(struct timebase *timebase);

#endif
