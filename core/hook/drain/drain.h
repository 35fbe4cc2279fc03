/* The thread that waits for work on the device to end and saves its results, so that the program's threads
 * need not. */
#ifndef NEUTRINO_HOOK_DRAIN_DRAIN_H
#define NEUTRINO_HOOK_DRAIN_DRAIN_H

#include "hook/device/context.h"
#include "hook/record/recorder.h"

struct job;

/* Saves a job, on the drain's thread. `outcome` is CUDA_ERROR_NOT_READY for one that was given up. */
typedef void job_finisher(struct job *job, CUresult outcome);

/* A launch or another operation in flight. Jobs are pooled in their context, with their events. */
struct job {
    struct job *next;
    struct context *context;
    job_finisher *finish;
    CUevent start;
    CUevent end;
    bool timed;        /* `start` has been recorded */
    CUresult recorded; /* what recording `end` gave */
    uint64_t serial;
    uint64_t queue; /* equal for those of one stream */

    /* Of a launch. */
    uint64_t launch; /* its number in the journal, or 0 if the driver refused it */
    struct kernel *kernel;
    bool probed;
    bool has_ticket; /* of --stop-after */
    struct launch_maps *maps;

    /* Of anything else: `room` holds frames that each begin with a struct frame_operation. */
    enum frame_type type;
    size_t frame_size;

    struct buffer room; /* for `maps` or the frames; it stays with the job */
};

bool drain_start(struct error *err);

/* NULL if too much is in flight and nothing is finishing, or resources ran out; that is `drain_is_full`. */
struct job *drain_new_job(struct context *context);
extern struct constant_text drain_is_full;

/* Each takes the job. */
void drain_submit(struct job *job, const struct device_place *place, job_finisher *finish);
void drain_discard(struct job *job);

/* For a job's `finish`: when it ran, or why that is not known. */
void drain_time_job(struct job *job, CUresult outcome, struct device_span *span);

/* Once the driver has destroyed their events. */
void drain_free_jobs(struct context *context);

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

/* Likewise until all that is in flight now has ended. False if it has not. */
bool drain_await_earlier(void);

/* For a job's `finish`: waits for a copy on the drain's stream. That could deadlock: the device may queue it
 * behind a copy of the program's, that copy behind a kernel, and the kernel may wait for a thread that is
 * waiting for the drain. So after --max-wait, other threads stop waiting for the drain. */
bool drain_await_copy(struct context *context, struct error *err);

/* Saves what the context has in flight. What does not end in time is recorded as lost. */
void drain_close_context(struct context *context);

/* Likewise for every context, and ends the thread. */
void drain_stop(void);

/* From now on, what has not ended when the drain comes to it is recorded as lost. */
void drain_abandon_all(void);

#endif
