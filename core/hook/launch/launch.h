/* The way of one kernel launch, whether it came by a launch call or is a node of a graph. */
#ifndef NEUTRINO_HOOK_LAUNCH_LAUNCH_H
#define NEUTRINO_HOOK_LAUNCH_LAUNCH_H

#include "hook/code/instance.h"
#include "hook/device/streams.h"
#include "hook/python/attribution.h"

struct launch_call {
    CUfunction function;
    struct launch_shape shape;
    CUstream stream;
    bool per_thread; /* the null stream is the thread's own */
    void **params;
    void **extra;
    const CUlaunchConfig *config; /* for cuLaunchKernelEx */
    /* Makes the program's call, with this function and these arguments. */
    CUresult (*issue)(const struct launch_call *call, CUfunction function, void **params, void **extra);
    struct constant_text *name;
    uint32_t cluster[3];
    bool programmatic;
};

/* launch_quick.c: takes a short way where it can, and else the second. */
CUresult launch_intercept(const struct launch_call *call);
CUresult launch_in_full(const struct launch_call *call, const struct place *place);

static inline CUresult launch_issue_original(const struct launch_call *call)
{
    return call->issue(call, call->function, call->params, call->extra);
}

static inline struct known_function *launch_slot(const struct launch_call *call, const struct place *place)
{
    uintptr_t key = (uintptr_t)call->function + (uintptr_t)place->context + shape_threads(&call->shape);
    return &place->caller->functions[caller_slot(key, KNOWN_FUNCTION_BITS)];
}

/* NULL unless this thread has launched the function in this context before, with blocks of this size. */
static inline const struct known_function *launch_known(const struct launch_call *call,
                                                        const struct place *place)
{
    const struct known_function *known = launch_slot(call, place);
    bool holds = known->epoch == registry_epoch && known->handle == call->function &&
                 known->instance->context == place->ours->context &&
                 known->threads == shape_threads(&call->shape) && known->shared == call->shape.shared;
    return holds ? known : NULL;
}

/* Nearly all are 4 or 8 bytes, and a call to copy those would cost more than the copy. */
static inline void launch_copy_argument(char *to, const void *from, uint32_t size)
{
    if (size == sizeof(uint64_t))
        memcpy(to, from, sizeof(uint64_t));
    else if (size == sizeof(uint32_t))
        memcpy(to, from, sizeof(uint32_t));
    else
        memcpy(to, from, size);
}

/* Takes the result of a call that was only forwarded, and returns it. */
CUresult launch_forwarded(CUresult result);

struct launch {
    const struct launch_call *call;
    CUstream stream;
    const struct kernel *expected; /* if not NULL, the arguments are good for no other */
    struct instance *instance;
    struct kernel *kernel;
    void **params;     /* with room for ours, and followed by `arguments` */
    char *arguments;   /* packed, or NULL if they cannot be read */
    CUfunction probed; /* what to launch with `params` in the original's place, or NULL */
    struct job *job;
    const struct attribution *attribution; /* its node's, or `own_attribution`, or NULL */
    struct attribution *own_attribution;
    bool has_ticket;   /* of --stop-after */
    bool is_uncounted; /* a trial that is passed over, and that --launch does not count */
    bool shuns_events; /* it is timed only if it is probed */
    bool is_bracketed; /* nodes of its graph record its job's events */
    bool captured;     /* `neutrino capture` is to save it */
    bool is_in_range;  /* the one that --range names */
    struct frame_launch frame;
};

extern const char launch_in_other_context[];
extern struct constant_text launch_is_dependent;
extern struct constant_text launch_timing_is_off;

/* The steps. These two find the kernel: the first only if launch_known does,
 * and the second, which needs `context` to be current, in any case. */
bool launch_recall(struct launch *launch, const struct place *place);
bool launch_identify(struct launch *launch, CUcontext context, struct error *err);

/* For launch_recall. `epoch` is the registry's from before the kernel was identified in the place's context.
 */
void launch_remember(const struct launch *launch, const struct place *place, uint64_t epoch);

/* Copies the arguments to `room`, which has this size and is aligned for pointers. A call that the driver is
 * going to refuse is left for it to refuse, with `arguments` NULL. */
static inline size_t launch_room(const struct kernel *kernel)
{
    return (kernel->param_count + 1) * sizeof(void *) + kernel->param_bytes;
}
void launch_copy_arguments(struct launch *launch, void *room);

/* Counts the launch, asks whether it is to be probed, and puts what prepares its maps on the stream. The
 * frame must have its call, place and `untimed`. `obstacle` says why it cannot be probed, or is NULL. */
void launch_choose(struct launch *launch, const char *obstacle);

/* The driver would not take the probed function. */
void launch_fall_back(struct launch *launch, CUresult refusal);

/* Journals the launch, and hands it to the drain. */
void launch_finish(struct launch *launch, bool launched);

/* Journals a launch of the program's that the driver would not take. */
void launch_note_refused(const struct kernel *kernel, CUresult refusal);

/* For a launch that was made though launch_identify failed. */
void launch_note_unlisted(const struct error *why);

#endif
