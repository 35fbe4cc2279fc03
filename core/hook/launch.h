/* The way of one kernel launch, whether it came by a launch call or is a node of a graph. */
#ifndef NEUTRINO_HOOK_LAUNCH_H
#define NEUTRINO_HOOK_LAUNCH_H

#include "hook/instance.h"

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
};

CUresult launch_intercept(const struct launch_call *call);

/* Where work on a stream goes. */
struct launch_place {
    CUstream stream; /* never the null stream, whose meaning depends on the call */
    CUcontext context;
};

/* False for a call that is only to be forwarded: it is captured, is going to fail, or is not recorded. */
bool launch_find_place(CUstream stream, bool per_thread, struct launch_place *place);

/* Takes the result of such a call, and returns it. */
CUresult launch_forwarded(CUresult result);

struct launch {
    const struct launch_call *call;
    CUstream stream;
    const struct kernel *expected; /* if not NULL, the arguments are good for no other */
    struct instance *instance;
    struct kernel *kernel;
    struct frame_launch frame;
    void **params;     /* with room for ours; one allocation with `arguments` */
    char *arguments;   /* packed, or NULL if they cannot be read */
    CUfunction probed; /* what to launch with `params` in the original's place, or NULL */
    struct job *job;
    bool captured;    /* `neutrino capture` is to save it */
    bool is_in_range; /* the one that --range names */
};

extern const char launch_in_other_context[];

/* The steps, which need `context` to be current. This one finds the kernel and copies its arguments. */
bool launch_identify(struct launch *launch, CUcontext context, struct error *err);

/* Counts the launch, asks whether it is to be probed, and puts what prepares its maps on the stream.
 * `obstacle` says why it cannot be probed or timed, or is NULL. */
void launch_choose(struct launch *launch, const char *obstacle);

/* The driver would not take the probed function. */
void launch_fall_back(struct launch *launch, CUresult refusal);

/* Journals the launch, and hands it to the drain. */
void launch_finish(struct launch *launch, bool launched);

/* For a launch that was made though launch_identify failed. */
void launch_note_unlisted(const struct error *why);

#endif
