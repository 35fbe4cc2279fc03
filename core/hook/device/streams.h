/* The program's streams. Handles are reused, so each gets a number that is not. */
#ifndef NEUTRINO_HOOK_DEVICE_STREAMS_H
#define NEUTRINO_HOOK_DEVICE_STREAMS_H

#include "hook/device/context.h"
#include "hook/record/caller.h"

/* It lives until the program destroys it or its context. */
struct stream {
    struct context *context;
    struct device_place place;
    _Atomic(struct kernel *) last_kernel; /* if that was the last work that it got */
    _Atomic bool spared_last;             /* see dependents.h */
};

/* Where the work of one call goes. */
struct place {
    CUstream stream;   /* never the null stream, whose meaning depends on the call */
    CUcontext context; /* the stream's */
    bool is_current;
    struct stream *ours;
    struct caller *caller;
};

/* For place_find. */
extern _Atomic uint64_t streams_epoch;
bool streams_look_up(CUstream handle, CUcontext current, const struct caller *caller,
                     struct known_stream *known);

extern THREAD_LOCAL bool place_is_lost;

/* Notes that the place of this thread's call cannot be told. That is the call's own fault if it then fails.
 */
static inline bool place_lose(void)
{
    place_is_lost = true;
    return false;
}

/* Takes the result of a call that was only forwarded, and returns it. */
CUresult place_forwarded(CUresult result);

/* False for a call that is only to be forwarded: it is captured, is going to fail, or is not recorded. */
static inline bool place_find(CUstream stream, bool per_thread, struct place *place)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUcontext current = NULL;
    struct caller *caller = NULL;
    stream = stream ? stream : per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    /* The session must not begin unless CUDA works. */
    if (FORWARD(cuStreamIsCapturing, stream, &capture) != CUDA_SUCCESS)
        return place_lose();
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE || !session_is_on())
        return false;
    if (driver.cuCtxGetCurrent(&current) != CUDA_SUCCESS || !(caller = caller_get()))
        return place_lose();
    struct known_stream *known =
        &caller->streams[caller_slot((uintptr_t)stream + (uintptr_t)current, KNOWN_STREAM_BITS)];
    if ((known->epoch != streams_epoch || known->handle != stream || known->current != current) &&
        !streams_look_up(stream, current, caller, known))
        return false;
    CUcontext owner = known->stream->context->handle;
    *place = (struct place){stream, owner, owner == current, known->stream, caller};
    return true;
}

/* wrap_stream_captures.c: whether any stream of the process is. Waiting for a whole device would break it. */
bool streams_are_capturing(void);

/* Before the driver destroys a stream. */
void streams_remove(CUstream handle);
void streams_remove_thread(const struct caller *caller);
void streams_remove_context(struct context *context);

#endif
