#include "cpu/driver/stream/stream.h"

#include "cpu/driver/graph/stream_capture.h"

CUstream stream_new(CUcontext context, unsigned flags)
{
    CUstream stream = handle_new(HANDLE_STREAM, sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct CUstream_st){.context = context, .flags = flags, .id = driver_new_id()};
    if (!context->legacy || list_add(&context->streams, stream))
        return stream;
    handle_retire(HANDLE_STREAM, stream);
    free(stream);
    return NULL;
}

static void free_if_unused(CUstream stream)
{
    if (!stream->destroyed || stream->pending > 0)
        return;
    CUcontext context = stream->context;
    list_remove(&context->streams, stream);
    if (stream->last)
        context->retired_ns = larger(context->retired_ns, stream->last->time_ns);
    task_release(stream->last);
    buffer_free(&stream->frontier);
    free(stream);
}

static void destroy(CUstream stream)
{
    stream_capture_leave(stream);
    handle_retire(HANDLE_STREAM, stream);
    stream->destroyed = true;
    free_if_unused(stream);
}

void stream_task_ended(CUstream stream)
{
    stream->pending--;
    free_if_unused(stream);
}

static CUstream thread_stream(CUcontext context)
{
    EACH_POINTER (CUstream, stream, context->streams)
        if (stream->thread == caller.id && !stream->destroyed)
            return stream;
    return NULL;
}

void stream_end_thread(CUcontext context)
{
    CUstream stream = thread_stream(context);
    if (stream)
        destroy(stream);
}

void stream_destroy_all(CUcontext context)
{
    struct buffer streams = context->streams;
    context->streams = (struct buffer){0};
    EACH_POINTER (CUstream, stream, streams)
        destroy(stream);
    buffer_free(&streams);
    destroy(context->legacy);
    context->legacy = NULL;
}

static bool is_default(CUstream handle)
{
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

CUresult stream_find(CUstream *stream)
{
    if (!is_default(*stream)) {
        TRY(handle_check(HANDLE_STREAM, *stream));
        return context_usable((*stream)->context);
    }
    CUcontext context = NULL;
    TRY(context_current(&context));
    if (*stream == CU_STREAM_LEGACY || (!*stream && !caller.per_thread_stream)) {
        *stream = context->legacy;
        return CUDA_SUCCESS;
    }
    *stream = thread_stream(context);
    if (!*stream)
        *stream = stream_new(context, 0);
    if (!*stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*stream)->thread = caller.id;
    return CUDA_SUCCESS;
}

/* The legacy stream and the blocking streams wait for each other. */
void stream_order(CUstream stream, struct task *task)
{
    CUcontext context = stream->context;
    task_after(task, stream->last);
    if (stream == context->legacy) {
        task_not_before(task, context->retired_ns);
        EACH_POINTER (CUstream, other, context->streams)
            if (!(other->flags & CU_STREAM_NON_BLOCKING))
                task_after(task, other->last);
    } else if (!(stream->flags & CU_STREAM_NON_BLOCKING)) {
        task_after(task, context->legacy->last);
    }
}

struct task *stream_append(CUstream stream, struct work *work, struct task *also_after)
{
    struct task *task = task_new(work, stream);
    if (!task)
        return NULL;
    stream_order(stream, task);
    task_after(task, also_after);
    /* A GPU's streams may share one queue to a copy engine, where a copy that is not ready holds up the rest.
     */
    static struct task *downloads[MAX_DEVICES];
    if (settings.adversarial && work && work->unit == UNIT_TO_HOST) {
        task_after(task, downloads[work->context->device]);
        task_assign(&downloads[work->context->device], task);
    }
    task_release(stream->last);
    stream->last = task;
    task_start(task);
    return task;
}

void stream_wait_for_room(CUstream stream)
{
    if (stream->pending < STREAM_DEPTH)
        return;
    stream->pending++;
    while (stream->pending > STREAM_DEPTH / 2)
        schedule_wait();
    stream_task_ended(stream);
}

static CUresult queue_or_capture(CUstream stream, struct work *work)
{
    if (!work)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = stream_capture_forbid_legacy(stream);
    if (!result && stream->capture)
        return stream_capture_node(stream, (struct node_content){.type = work->type, .work = work});
    if (!result && !stream_append(stream, work, NULL))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    work_release(work);
    return result;
}

CUresult stream_submit(CUstream stream, struct work *work)
{
    TRY(queue_or_capture(stream, work));
    stream_wait_for_room(stream);
    return CUDA_SUCCESS;
}

static CUresult wait_for(CUcontext context, struct task *task)
{
    task_wait(task);
    context_flush_output(context);
    return context_usable(context);
}

CUresult stream_perform(CUstream stream, struct work *work)
{
    CUresult result = stream_capture_forbid_stream(stream);
    if (result) {
        work_release(work);
        return result;
    }
    TRY(queue_or_capture(stream, work));
    return wait_for(stream->context, stream->last);
}

/* Waiting for the legacy stream means waiting for the blocking streams too. A marker that is outside the
 * stream stands for that, so that later work in other streams is not held up by it. */
static CUresult mark_end(CUstream stream, struct task **end)
{
    TRY(stream_capture_forbid_stream(stream));
    TRY(stream_capture_forbid_unsafe());
    if (stream != stream->context->legacy) {
        task_assign(end, stream->last);
        return CUDA_SUCCESS;
    }
    *end = task_new(NULL, stream);
    if (!*end)
        return CUDA_ERROR_OUT_OF_MEMORY;
    stream_order(stream, *end);
    task_start(*end);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER_STREAM(stream);
    struct task *end = NULL;
    TRY(mark_end(stream, &end));
    CUresult result = wait_for(stream->context, end);
    task_release(end);
    return result;
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER_STREAM(stream);
    TRY(stream_capture_forbid_stream(stream));
    TRY(stream_capture_forbid_unsafe());
    bool done = task_poll(stream->last);
    if (stream == stream->context->legacy)
        EACH_POINTER (CUstream, other, stream->context->streams)
            done = done && (other->flags & CU_STREAM_NON_BLOCKING || task_poll(other->last));
    return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static void set_priority(CUstream stream, int priority)
{
    priority = priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
    stream->attributes[CU_LAUNCH_ATTRIBUTE_PRIORITY].priority = priority > 0 ? 0 : priority;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    ENTER_CONTEXT(context);
    REQUIRE(stream && flags <= CU_STREAM_NON_BLOCKING);
    *stream = stream_new(context, flags);
    if (!*stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    set_priority(*stream, priority);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    ENTER();
    TRY(handle_check(HANDLE_STREAM, stream));
    destroy(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green)
{
    ENTER_STREAM(stream);
    REQUIRE(context);
    *context = stream->context;
    GIVE(green, NULL);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetDevice(CUstream stream, CUdevice *device)
{
    ENTER_STREAM(stream);
    REQUIRE(device);
    *device = stream->context->device;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags)
{
    ENTER_STREAM(stream);
    REQUIRE(flags);
    *flags = stream->flags;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream stream, int *priority)
{
    ENTER_STREAM(stream);
    REQUIRE(priority);
    *priority = stream->attributes[CU_LAUNCH_ATTRIBUTE_PRIORITY].priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
    ENTER_STREAM(stream);
    REQUIRE(id);
    *id = stream->id;
    return CUDA_SUCCESS;
}

static bool is_stream_attribute(CUstreamAttrID id)
{
    return id == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW ||
           id == CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY ||
           (id >= CU_LAUNCH_ATTRIBUTE_PRIORITY && id <= CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN);
}

CUresult cuStreamGetAttribute(CUstream stream, CUstreamAttrID id, CUstreamAttrValue *value)
{
    ENTER_STREAM(stream);
    REQUIRE(value && is_stream_attribute(id));
    *value = stream->attributes[id];
    return CUDA_SUCCESS;
}

CUresult cuStreamSetAttribute(CUstream stream, CUstreamAttrID id, const CUstreamAttrValue *value)
{
    ENTER_STREAM(stream);
    REQUIRE(value && is_stream_attribute(id));
    if (id == CU_LAUNCH_ATTRIBUTE_PRIORITY)
        set_priority(stream, value->priority);
    else
        stream->attributes[id] = *value;
    return CUDA_SUCCESS;
}

CUresult cuStreamCopyAttributes(CUstream to, CUstream from)
{
    ENTER_STREAM(to);
    TRY(stream_find(&from));
    memmove(to->attributes, from->attributes, sizeof to->attributes);
    return CUDA_SUCCESS;
}
