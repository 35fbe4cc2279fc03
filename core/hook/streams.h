/* The program's streams. Handles are reused, so each gets a number that is not. */
#ifndef NEUTRINO_HOOK_STREAMS_H
#define NEUTRINO_HOOK_STREAMS_H

#include "hook/caller.h"
#include "hook/context.h"

/* It lives until the program destroys it or its context. */
struct stream {
    struct context *context;
    struct device_place place;
    _Atomic(struct kernel *) last_kernel; /* if that was the last work that it got */
};

/* Where the work of one call goes. */
struct place {
    CUstream stream;   /* never the null stream, whose meaning depends on the call */
    CUcontext context; /* the stream's */
    bool is_current;
    struct stream *ours;
    struct caller *caller;
};

/* False for a call that is only to be forwarded: it is captured, is going to fail, or is not recorded. */
bool place_find(CUstream stream, bool per_thread, struct place *place);

/* Before the driver destroys a stream. */
void streams_remove(CUstream handle);
void streams_remove_context(struct context *context);

#endif
