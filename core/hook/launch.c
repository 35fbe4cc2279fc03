/* Whatever goes wrong on our side, the program's own launch is made, once, and its result returned. */
#include "hook/launch.h"

#include "hook/drain.h"
#include "hook/recorder.h"
#include "hook/session.h"

#include <stdlib.h>

struct launch {
    const struct launch_call *call;
    CUstream stream; /* never the null stream, whose meaning depends on the call */
    struct instance *instance;
    struct kernel *kernel;
    struct frame_launch frame;
    void **params;   /* with room for ours; one allocation with `arguments` */
    char *arguments; /* packed, or NULL if they cannot be read */
    struct job *job;
};

static CUresult issue_original(const struct launch_call *call)
{
    return call->issue(call, call->function, call->params, call->extra);
}

static void leave_unprobed(struct launch *launch, const char *reason)
{
    launch->frame.reason = recorder_text(text_of(reason));
}

static const char *find_packed_arguments(void **extra, size_t *size)
{
    const char *packed = NULL;
    for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            packed = extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[1])
            *size = *(const size_t *)extra[1];
        else
            return NULL;
    }
    return packed;
}

/* A call that the driver is going to refuse is left for it to refuse. */
static void copy_arguments(struct launch *launch)
{
    const struct launch_call *call = launch->call;
    const struct kernel *kernel = launch->kernel;
    size_t packed_size = 0, pointers = (kernel->param_count + 1) * sizeof(void *);
    const char *packed = find_packed_arguments(call->extra, &packed_size);
    bool readable =
        call->params ? !packed : kernel->param_count == 0 || (packed && packed_size >= kernel->param_bytes);
    if (!readable || !(launch->params = calloc(1, pointers + kernel->param_bytes)))
        return;
    char *arguments = (char *)launch->params + pointers;
    for (uint32_t i = 0; i < kernel->param_count; i++) {
        const struct frame_param *param = &kernel->params[i];
        const void *from = call->params ? call->params[i] : packed + param->offset;
        if (!from)
            return;
        launch->params[i] = memcpy(arguments + param->offset, from, param->size);
    }
    launch->arguments = arguments;
}

static size_t arguments_size(const struct launch *launch)
{
    return launch->arguments ? launch->kernel->param_bytes : 0;
}

/* Without a `launch` callback, the answer is the same for all of a kernel's launches. */
static bool ask_scripts(struct launch *launch, bool in_range)
{
    struct kernel *kernel = launch->kernel;
    if (!session.wants_launch && (!session.chooses_kernels || kernel->chosen >= 0))
        return in_range && kernel->chosen != 0;
    struct script_launch question = {&launch->frame,
                                     launch->arguments,
                                     arguments_size(launch),
                                     in_range || !session.wants_launch,
                                     NULL,
                                     0};
    session_lock();
    session_call("launch", &question);
    if (question.label)
        launch->frame.label = recorder_text((struct text){question.label, question.label_size});
    session_unlock();
    if (!session.wants_launch)
        kernel->chosen = question.chosen;
    return question.chosen && (in_range || session.wants_launch);
}

static void describe(struct launch *launch)
{
    const struct launch_shape *shape = &launch->call->shape;
    struct frame_launch *frame = &launch->frame;
    frame->kernel = launch->kernel->number;
    frame->nth = ++launch->kernel->launches;
    frame->stream = launch->stream == CU_STREAM_LEGACY ? 0 : (uintptr_t)launch->stream;
    frame->issued_ns = (uint64_t)session_now_ns();
    frame->shared = shape->shared;
    frame->device = launch->instance->context->device;
    memcpy(frame->grid, shape->grid, sizeof frame->grid);
    memcpy(frame->block, shape->block, sizeof frame->block);
    bool in_range = frame->nth >= session.first_launch && frame->nth <= session.last_launch;
    frame->chosen = ask_scripts(launch, in_range) && session.probe_count > 0;
}

/* The function to launch in place of the program's, with its maps in the job; or NULL, with the reason noted.
 */
static CUfunction prepare_probed(struct launch *launch, CUfunction function)
{
    struct error err;
    struct job *job = launch->job;
    if (!job)
        leave_unprobed(launch, "too many earlier launches were in flight, and none was finishing");
    else if (!(job->maps = maps_prepare(job->context, launch->kernel, &launch->call->shape, launch->arguments,
                                        launch->stream, &err)))
        leave_unprobed(launch, err.message);
    else
        launch->params[launch->kernel->param_count] = job->maps->regions;
    return job && job->maps ? function : NULL;
}

static CUfunction choose_function(struct launch *launch)
{
    CUfunction probed = NULL;
    if (launch->frame.chosen && launch->kernel->no_ptx)
        launch->frame.reason = launch->kernel->no_ptx;
    else if (launch->frame.chosen && !launch->arguments)
        leave_unprobed(launch, "its arguments do not match its parameters");
    else if (launch->frame.chosen)
        probed = instance_probed(launch->instance, &launch->call->shape, &launch->frame.reason);
    launch->job = drain_new_job(launch->instance->context, launch->kernel);
    return probed ? prepare_probed(launch, probed) : NULL;
}

static CUresult issue(struct launch *launch, CUfunction probed)
{
    if (launch->job)
        driver.cuEventRecord(launch->job->start, launch->stream);
    if (!probed)
        return issue_original(launch->call);
    CUresult result = launch->call->issue(launch->call, probed, launch->params, NULL);
    launch->frame.probed = result == CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        return result;
    /* A refused launch has run nothing. The original is either refused too, or runs as it would have. */
    struct error why;
    driver_check(result, "launching the probed kernel", &why);
    leave_unprobed(launch, why.message);
    return issue_original(launch->call);
}

/* Even when the launch was refused, the stream may still be clearing its maps, so the drain returns them. */
static void follow(struct launch *launch, bool launched)
{
    struct job *job = launch->job;
    uint64_t number = launched ? recorder_append(FRAME_LAUNCH, &launch->frame, sizeof launch->frame,
                                                 launch->arguments, arguments_size(launch))
                               : 0;
    if (!launched)
        launch->kernel->launches--;
    if (!job)
        return;
    job->launch = number;
    job->probed = launch->frame.probed;
    job->queue = launch->stream == CU_STREAM_PER_THREAD ? (uintptr_t)pthread_self()
                 : launch->stream == CU_STREAM_LEGACY   ? (uintptr_t)job->context
                                                        : (uintptr_t)launch->stream;
    job->recorded = driver.cuEventRecord(job->end, launch->stream);
    drain_submit(job);
}

static CUresult launch_in_context(const struct launch_call *call, CUstream stream, CUcontext handle)
{
    struct error err;
    struct launch launch = {.call = call, .stream = stream};
    struct context *context = context_get(handle, &err);
    if (context) {
        error_set(&err, "its kernel could not be identified");
        launch.instance = registry_instance(call->function, context);
    }
    if (launch.instance)
        launch.kernel =
            instance_kernel(launch.instance, call->function, &call->shape, &launch.frame.blocks_per_sm);
    if (!launch.kernel) {
        CUresult result = issue_original(call);
        if (result == CUDA_SUCCESS)
            recorder_notice(false, "a launch was neither probed nor listed: %s", err.message);
        return result;
    }
    copy_arguments(&launch);
    describe(&launch);
    CUresult result = issue(&launch, choose_function(&launch));
    follow(&launch, result == CUDA_SUCCESS);
    free(launch.params);
    return result;
}

CUresult launch_intercept(const struct launch_call *call)
{
    CUstream stream = call->stream       ? call->stream
                      : call->per_thread ? CU_STREAM_PER_THREAD
                                         : CU_STREAM_LEGACY;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUcontext handle = NULL;
    struct context_scope scope;
    /* A captured call launches nothing. One that fails these questions is going to fail. */
    if (!call->function || FORWARD(cuStreamIsCapturing, stream, &capture) != CUDA_SUCCESS ||
        capture != CU_STREAM_CAPTURE_STATUS_NONE ||
        FORWARD(cuStreamGetCtx, stream, &handle) != CUDA_SUCCESS || !session_is_on() ||
        !context_enter(handle, &scope))
        return issue_original(call);
    CUresult result = launch_in_context(call, stream, handle);
    context_leave(&scope);
    return result;
}
