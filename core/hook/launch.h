/* The way of one kernel launch, whichever driver call it came by. */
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

#endif
