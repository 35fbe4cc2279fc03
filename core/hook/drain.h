/* The thread that waits for launches to end and saves their results, so that the program's threads need not.
 */
#ifndef NEUTRINO_HOOK_DRAIN_H
#define NEUTRINO_HOOK_DRAIN_H

#include "hook/maps.h"

/* A launch in flight. */
struct job {
    struct job *next;
    struct context *context;
    struct kernel *kernel;
    uint64_t launch; /* its number in the journal, or 0 if the driver refused it */
    uint64_t serial;
    bool probed;
    uintptr_t queue; /* equal for launches that end in order */
    CUevent start;   /* NULL if it is not timed */
    CUevent end;
    CUresult recorded; /* what recording `end` gave */
    struct launch_maps *maps;
};

bool drain_start(struct error *err);

/* A job with its events. NULL if too many launches are in flight and none is finishing, or resources ran out.
 */
struct job *drain_new_job(struct context *context, struct kernel *kernel, bool timed);

/* Each takes the job. */
void drain_submit(struct job *job);
void drain_discard(struct job *job);

/* How many jobs have been saved. */
uint64_t drain_finished(void);

/* Takes no lock, so a signal handler may ask. */
bool drain_is_idle(void);

/* Waits until the launches that have ended are saved. It waits for no kernel. */
void drain_save_ended(void);

/* Whether launches are in flight, and none has ended for the time that --max-wait allows. */
bool drain_has_stalled(void);

/* Waits until more than `finished` have. A running kernel may be waiting for our caller, so this gives up
 * when nothing ends for a set time, and from then on at once until something does. Also false if nothing is
 * in flight. */
bool drain_await_progress(uint64_t finished);

/* Saves what the context has in flight. What does not end in time is recorded as lost. */
void drain_close_context(struct context *context);

/* Likewise for every context, and ends the thread. */
void drain_stop(void);

#endif
