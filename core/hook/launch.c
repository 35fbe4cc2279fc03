/* Whatever goes wrong on our side, the program's own launch is made, once, and its result returned. */
#include "hook/launch.h"

#include "hook/capture.h"
#include "hook/drain.h"
#include "hook/ranges.h"
#include "hook/recorder.h"
#include "hook/session.h"

#include <stdlib.h>

const char launch_in_other_context[] =
    "its function belongs to another context than its stream, or than the calling thread";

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

bool launch_identify(struct launch *launch, CUcontext context, struct error *err)
{
    const struct launch_call *call = launch->call;
    struct context *ours = context_get(context, err);
    if (!ours)
        return false;
    if ((launch->instance = registry_instance(call->function, ours)))
        launch->kernel =
            instance_kernel(launch->instance, call->function, &call->shape, &launch->frame.blocks_per_sm);
    if (launch->expected && launch->kernel != launch->expected)
        launch->kernel = NULL;
    if (!launch->kernel)
        return error_set(err, "its kernel could not be identified");
    copy_arguments(launch);
    return true;
}

static void describe(struct launch *launch, const char *obstacle)
{
    const struct launch_shape *shape = &launch->call->shape;
    struct frame_launch *frame = &launch->frame;
    frame->kernel = launch->kernel->number;
    frame->nth = ++launch->kernel->launches;
    frame->stream = launch->stream == CU_STREAM_LEGACY ? 0 : (uint32_t)(uintptr_t)launch->stream;
    frame->issued_ns = (uint64_t)session_now_ns();
    frame->call.start_ns = frame->call.end_ns = session_now_ns();
    frame->shared = shape->shared;
    frame->device = (uint16_t)launch->instance->context->device;
    frame->place = (struct device_place){frame->device, 1, frame->stream, frame->in_graph, 0, 0};
    memcpy(frame->grid, shape->grid, sizeof frame->grid);
    memcpy(frame->block, shape->block, sizeof frame->block);
    frame->range = ranges_innermost();
    uint64_t position = frame->nth;
    if (session.range) {
        launch->is_in_range = ranges_include(session.range);
        position = launch->is_in_range ? ++launch->kernel->launches_in_range : 0;
    }
    bool in_range = position >= session.first_launch && position <= session.last_launch;
    bool chosen = ask_scripts(launch, in_range);
    frame->chosen = chosen && session.probe_count > 0;
    launch->captured = capture_is_wanted && obstacle != launch_in_other_context && capture_claim(launch, chosen);
}

static bool prepare_maps(struct launch *launch)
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
    return job && job->maps;
}

void launch_choose(struct launch *launch, const char *obstacle)
{
    CUfunction probed = NULL;
    describe(launch, obstacle);
    if (launch->frame.chosen && launch->kernel->no_ptx)
        launch->frame.reason = launch->kernel->no_ptx;
    else if (launch->frame.chosen && (obstacle || !launch->arguments))
        leave_unprobed(launch, obstacle ? obstacle : "its arguments do not match its parameters");
    else if (launch->frame.chosen)
        probed = instance_probed(launch->instance, &launch->call->shape, &launch->frame.reason);
    bool timed = !obstacle && !launch->frame.in_graph;
    if (probed || timed)
        launch->job = drain_new_job(launch->instance->context, launch->kernel, timed);
    launch->probed = probed && prepare_maps(launch) ? probed : NULL;
}

void launch_fall_back(struct launch *launch, CUresult refusal)
{
    struct error why;
    driver_check(refusal, "launching the probed kernel", &why);
    leave_unprobed(launch, why.message);
    launch->probed = NULL;
}

/* Even when the launch was refused, the stream may still be clearing its maps, so the drain returns them. */
void launch_finish(struct launch *launch, bool launched)
{
    struct job *job = launch->job;
    /* First, or a short kernel's time would include our write to the journal. */
    if (job)
        job->recorded = driver.cuEventRecord(job->end, launch->stream);
    launch->frame.probed = launch->probed != NULL;
    uint64_t number = launched ? recorder_append(FRAME_LAUNCH, &launch->frame, sizeof launch->frame,
                                                 launch->arguments, arguments_size(launch))
                               : 0;
    if (!launched) {
        launch->kernel->launches--;
        launch->kernel->launches_in_range -= launch->is_in_range;
    }
    free(launch->params);
    if (!job)
        return;
    job->launch = number;
    job->probed = launch->frame.probed;
    job->queue = launch->stream == CU_STREAM_PER_THREAD ? (uintptr_t)pthread_self() + job->context->device
                 : launch->stream == CU_STREAM_LEGACY   ? (uintptr_t)job->context
                                                        : (uintptr_t)launch->stream;
    drain_submit(job);
}

void launch_note_unlisted(const struct error *why)
{
    recorder_notice(false, "a launch was neither probed nor listed: %s", why->message);
}

/* A refused launch has run nothing. The original is either refused too, or runs as it would have. */
static CUresult issue(struct launch *launch)
{
    if (launch->job)
        driver.cuEventRecord(launch->job->start, launch->stream);
    if (launch->probed) {
        CUresult result = launch->call->issue(launch->call, launch->probed, launch->params, NULL);
        if (result == CUDA_SUCCESS)
            return result;
        launch_fall_back(launch, result);
    }
    return launch->captured ? capture_launch(launch) : issue_original(launch->call);
}

static CUresult launch_in_context(const struct launch_call *call, struct launch_place place)
{
    struct error err;
    struct launch launch = {.call = call, .stream = place.stream};
    if (!launch_identify(&launch, place.context, &err)) {
        CUresult result = issue_original(call);
        if (result == CUDA_SUCCESS)
            launch_note_unlisted(&err);
        return result;
    }
    launch_choose(&launch, NULL);
    CUresult result = issue(&launch);
    launch_finish(&launch, result == CUDA_SUCCESS);
    return result;
}

/* Only the driver knows whether such a launch is allowed, as it is between a green context and its primary
 * one, so it sees the call exactly as it was made. */
static CUresult launch_across_contexts(const struct launch_call *call, CUstream stream, CUcontext home)
{
    struct error err;
    struct context_scope scope;
    struct launch launch = {.call = call, .stream = stream};
    CUresult result = issue_original(call);
    if (result != CUDA_SUCCESS || !context_enter(home, &scope))
        return result;
    if (launch_identify(&launch, home, &err)) {
        launch_choose(&launch, launch_in_other_context);
        launch_finish(&launch, true);
    } else {
        launch_note_unlisted(&err);
    }
    context_leave(&scope);
    return result;
}

bool launch_find_place(CUstream stream, bool per_thread, struct launch_place *place)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    place->stream = stream ? stream : per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    return FORWARD(cuStreamIsCapturing, place->stream, &capture) == CUDA_SUCCESS &&
           capture == CU_STREAM_CAPTURE_STATUS_NONE &&
           FORWARD(cuStreamGetCtx, place->stream, &place->context) == CUDA_SUCCESS && session_is_on();
}

CUresult launch_forwarded(CUresult result)
{
    if (result == CUDA_SUCCESS && session_has_finished())
        recorder_notice(false, "kernels that were launched while the process was exiting are neither probed "
                               "nor listed");
    return result;
}

CUresult launch_intercept(const struct launch_call *call)
{
    struct launch_place place;
    struct context_scope scope;
    if (!call->function || !launch_find_place(call->stream, call->per_thread, &place) ||
        !context_enter(place.context, &scope))
        return launch_forwarded(issue_original(call));
    /* A CUkernel has no context of its own, and runs in its stream's. */
    CUcontext home = registry_context_of(call->function);
    if (home && (scope.pushed || home != place.context)) {
        context_leave(&scope);
        return launch_across_contexts(call, place.stream, home);
    }
    CUresult result = launch_in_context(call, place);
    context_leave(&scope);
    return result;
}
