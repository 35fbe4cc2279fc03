#include "hook/device/streams.h"

#include <stdlib.h>

_Atomic uint64_t streams_epoch = 1;

/* Handles are addresses, and so aligned. */
static uint64_t key_of(CUstream handle, const struct caller *caller)
{
    return handle == CU_STREAM_PER_THREAD ? caller->serial << 2 | 2 : (uintptr_t)handle;
}

THREAD_LOCAL bool place_is_lost;

CUresult place_forwarded(CUresult result)
{
    if (place_is_lost && result == CUDA_SUCCESS && session_is_on())
        recorder_notice(false,
                        "work on a stream was neither probed nor listed: the driver would not tell its "
                        "context, or memory ran out");
    place_is_lost = false;
    return result;
}

static struct stream *stream_in(struct context *context, uint64_t key)
{
    static _Atomic uint32_t numbers;
    pthread_mutex_lock(&context->lock);
    struct stream *stream = table_get_id(&context->streams, key);
    if (!stream && (stream = calloc(1, sizeof *stream))) {
        stream->context = context;
        stream->place = (struct device_place){.device = context->device,
                                              .context = context->number,
                                              .stream = key == (uintptr_t)CU_STREAM_LEGACY ? 0 : ++numbers};
        if (!table_put_id(&context->streams, key, stream)) {
            free(stream);
            stream = NULL;
        }
    }
    pthread_mutex_unlock(&context->lock);
    return stream;
}

bool streams_look_up(CUstream handle, CUcontext current, const struct caller *caller,
                     struct known_stream *known)
{
    struct error err = {"out of memory"};
    struct context_scope scope;
    CUcontext owner = NULL;
    uint64_t seen = streams_epoch;
    if (driver.cuStreamGetCtx(handle, &owner) != CUDA_SUCCESS || !context_enter(owner, &scope))
        return place_lose();
    struct context *context = context_get(owner, &err);
    context_leave(&scope);
    struct stream *stream = context ? stream_in(context, key_of(handle, caller)) : NULL;
    if (stream)
        *known = (struct known_stream){seen, handle, current, stream};
    else
        recorder_notice(false, "work on a stream was neither probed nor listed: %s", err.message);
    return stream != NULL;
}

void streams_remove(CUstream handle)
{
    CUcontext owner = NULL;
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD || !recorder_has_started() ||
        FORWARD(cuStreamGetCtx, handle, &owner) != CUDA_SUCCESS)
        return;
    struct context *context = context_find(owner);
    if (!context)
        return;
    pthread_mutex_lock(&context->lock);
    struct stream *stream = table_remove_id(&context->streams, (uintptr_t)handle);
    pthread_mutex_unlock(&context->lock);
    streams_epoch += stream != NULL;
    free(stream);
}

static void remove_thread_from(struct context *context, const void *caller)
{
    pthread_mutex_lock(&context->lock);
    free(table_remove_id(&context->streams, key_of(CU_STREAM_PER_THREAD, caller)));
    pthread_mutex_unlock(&context->lock);
}

/* No other thread knows its per-thread streams. */
void streams_remove_thread(const struct caller *caller)
{
    if (recorder_has_started())
        context_each(remove_thread_from, caller);
}

void streams_remove_context(struct context *context)
{
    streams_epoch++;
    TABLE_EACH (slot, &context->streams)
        free(slot->value);
    table_free(&context->streams);
}
