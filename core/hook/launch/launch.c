/* Whatever goes wrong on our side, the program's own launch is made, once, and its result returned. */
#include "hook/launch/launch.h"

#include "hook/capture/capture.h"
#include "hook/device/allocations.h"
#include "hook/device/dependents.h"
#include "hook/drain/drain.h"
#include "hook/record/ranges.h"
#include "hook/record/recorder.h"
#include "hook/record/session.h"
#include "hook/record/stop.h"

#include <stdlib.h>

const char launch_in_other_context[] =
    "its function belongs to another context than its stream, or than the calling thread";

struct constant_text launch_is_dependent = {
    "it may overlap a neighbour by programmatic dependent launch, which an event between them would prevent",
    0};
struct constant_text launch_timing_is_off = {"--no-timing was given", 0};

enum { ROOM_ON_STACK = 1024 };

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

/* Machine code aligns a parameter within the constant bank, where the first is aligned to only 16 bytes. So
 * for more than that, a packed buffer is not laid out as the PTX is. NULL if the driver will not say how it
 * is. */
static const char *find_in_packed(const struct launch *launch, size_t index, const char *packed, size_t size)
{
    const struct frame_param *param = &launch->kernel->params[index];
    size_t offset = param->offset, bytes = 0;
    if (launch->kernel->is_overaligned &&
        FORWARD(cuFuncGetParamInfo, launch->instance->original, index, &offset, &bytes) != CUDA_SUCCESS)
        return NULL;
    return offset + param->size <= size ? packed + offset : NULL;
}

void launch_copy_arguments(struct launch *launch, void *room)
{
    const struct kernel *kernel = launch->kernel;
    void **given = launch->call->params, **params = room;
    size_t packed_size = 0, count = kernel->param_count;
    const char *packed = find_packed_arguments(launch->call->extra, &packed_size);
    if (given ? packed != NULL : count > 0 && !packed)
        return;
    params[count] = NULL;
    char *arguments = memset(params + count + 1, 0, kernel->param_bytes);
    const struct frame_param *param = kernel->params;
    for (size_t i = 0; i < count; i++, param++) {
        const void *from = given ? given[i] : find_in_packed(launch, i, packed, packed_size);
        if (!from)
            return;
        launch_copy_argument(params[i] = arguments + param->offset, from, param->size);
    }
    launch->params = params;
    launch->arguments = arguments;
}

static size_t arguments_size(const struct launch *launch)
{
    return launch->arguments ? launch->kernel->param_bytes : 0;
}

/* Without a `launch` callback, the answer is the same for all of a kernel's launches that have no label. */
static bool ask_scripts(struct launch *launch, bool in_range)
{
    struct kernel *kernel = launch->kernel;
    bool is_labelled = launch->frame.label != 0;
    if (!session.wants_launch && !session.chooses_kernels)
        return in_range;
    if (!session.wants_launch && !is_labelled && kernel->chosen >= 0)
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
    if (!session.wants_launch && !is_labelled)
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
    return true;
}

bool launch_recall(struct launch *launch, const struct place *place)
{
    const struct known_function *known = launch_known(launch->call, place);
    if (!known || (launch->expected && launch->expected != known->instance->kernel))
        return false;
    launch->instance = known->instance;
    launch->kernel = known->instance->kernel;
    launch->frame.blocks_per_sm = known->blocks_per_sm;
    return true;
}

void launch_remember(const struct launch *launch, const struct place *place, uint64_t epoch)
{
    const struct launch_call *call = launch->call;
    *launch_slot(call, place) = (struct known_function){epoch,
                                                        call->function,
                                                        launch->instance,
                                                        shape_threads(&call->shape),
                                                        call->shape.shared,
                                                        launch->frame.blocks_per_sm};
}

static void attribute(struct launch *launch)
{
    struct frame_launch *frame = &launch->frame;
    frame->is_trial = attribution_is_trial();
    launch->is_uncounted = frame->is_trial && !session.probes_trials;
    if (!launch->attribution) {
        launch->own_attribution = attribution_of_thread();
        launch->attribution = launch->own_attribution;
    }
    const struct attribution *words = launch->attribution;
    if (!words)
        return;
    frame->file = words->file;
    frame->line = words->line;
    frame->operator_name = words->operator_name;
    frame->label = words->label;
    frame->source = words->source;
    frame->tensors = words->tensors;
    if (words->tensor_count && (session.wants_launch || (session.probe_count && !launch->is_uncounted)))
        frame->tensor_places = recorder_text(
            (struct text){(const char *)words->places, words->tensor_count * sizeof *words->places});
}

static void describe(struct launch *launch, const char *obstacle)
{
    const struct launch_shape *shape = &launch->call->shape;
    struct frame_launch *frame = &launch->frame;
    frame->kernel = launch->kernel->number;
    if (attribution_is_on)
        attribute(launch);
    frame->nth = launch->is_uncounted ? ++launch->kernel->trials : ++launch->kernel->launches;
    frame->shared = shape->shared;
    frame->cooperative = shape->cooperative;
    frame->programmatic = launch->call->programmatic;
    memcpy(frame->cluster, launch->call->cluster, sizeof frame->cluster);
    memcpy(frame->grid, shape->grid, sizeof frame->grid);
    memcpy(frame->block, shape->block, sizeof frame->block);
    frame->range = ranges_innermost();
    uint64_t position = launch->is_uncounted ? 0 : frame->nth;
    if (session.range && !launch->is_uncounted) {
        launch->is_in_range = ranges_include(session.range);
        position = launch->is_in_range ? ++launch->kernel->launches_in_range : 0;
    }
    bool in_range = position >= session.first_launch && position <= session.last_launch;
    bool chosen = ask_scripts(launch, in_range);
    frame->chosen = chosen && session.probe_count > 0;
    launch->captured =
        capture_is_wanted && obstacle != launch_in_other_context && capture_claim(launch, chosen);
}

static bool prepare_maps(struct launch *launch)
{
    struct error err;
    struct job *job = launch->job;
    if (!job)
        launch->frame.reason = recorder_constant(&drain_is_full);
    else if (!(job->maps = maps_prepare(job->context, launch->kernel, &launch->call->shape, launch->arguments,
                                        launch->attribution, launch->stream, &job->room, &err)))
        leave_unprobed(launch, err.message);
    else
        launch->params[launch->kernel->param_count] = job->maps->regions;
    return job && job->maps;
}

/* Under --stop-after, a launch that comes too late is not chosen after all. */
static bool take_ticket(struct launch *launch)
{
    if (!session.stop_after)
        return true;
    launch->has_ticket = stop_take_ticket();
    launch->frame.chosen = launch->has_ticket;
    return launch->has_ticket;
}

/* A graph's node may outlive the pieces that its tensors had when it was captured. */
static void keep_tensors_listed(const struct launch *launch)
{
    const struct attribution *words = launch->attribution;
    for (uint32_t i = 0; words && !launch->own_attribution && i < words->tensor_count; i++)
        allocations_find_tensor(words->places[i].address);
}

/* This may load code and allocate. */
static void try_to_probe(struct launch *launch, const char *obstacle)
{
    struct context *context = launch->instance->context;
    struct context_scope scope;
    if (launch->kernel->no_ptx) {
        launch->frame.reason = launch->kernel->no_ptx;
    } else if (!launch->arguments && launch->kernel->is_overaligned && !driver.cuFuncGetParamInfo) {
        leave_unprobed(
            launch,
            "its arguments are packed and aligned to more than 16 bytes, which needs a driver for CUDA 12.4");
    } else if (obstacle || !launch->arguments) {
        leave_unprobed(launch, obstacle ? obstacle : "its arguments do not match its parameters");
    } else if (context_enter(context->handle, &scope)) {
        CUfunction probed = instance_probed(launch->instance, &launch->call->shape, &launch->frame.reason);
        if (probed && take_ticket(launch)) {
            keep_tensors_listed(launch);
            launch->job = drain_new_job(context);
            launch->probed = prepare_maps(launch) ? probed : NULL;
        }
        context_leave(&scope);
    } else {
        leave_unprobed(launch, "its context cannot be made current");
    }
}

void launch_choose(struct launch *launch, const char *obstacle)
{
    struct frame_launch *frame = &launch->frame;
    describe(launch, obstacle);
    if (frame->chosen)
        try_to_probe(launch, obstacle);
    if (launch->job && !launch->probed && launch->shuns_events) {
        drain_discard(launch->job);
        launch->job = NULL;
    }
    if (frame->untimed || launch->job)
        return;
    if (launch->shuns_events)
        frame->untimed = recorder_constant(&launch_is_dependent);
    else if (!(launch->job = drain_new_job(launch->instance->context)))
        frame->untimed = recorder_constant(&drain_is_full);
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
    if (job && !(launched && launch->is_bracketed))
        job->recorded = driver.cuEventRecord(job->end, launch->stream);
    if (!launch->frame.place.graph)
        host_call_end(&launch->frame.call);
    launch->frame.probed = launch->probed != NULL;
    uint64_t number = launched ? recorder_append(FRAME_LAUNCH, &launch->frame, sizeof launch->frame,
                                                 launch->arguments, arguments_size(launch))
                               : 0;
    if (!launched) {
        launch->kernel->trials -= launch->is_uncounted;
        launch->kernel->launches -= !launch->is_uncounted;
        launch->kernel->launches_in_range -= launch->is_in_range;
    }
    free(launch->own_attribution);
    if (session.stop_after)
        stop_ticket_launched();
    if (!job && launch->has_ticket)
        stop_ticket_done();
    if (!job)
        return;
    job->has_ticket = launch->has_ticket;
    job->launch = number;
    job->kernel = launch->kernel;
    job->probed = launch->frame.probed;
    drain_submit(job, &launch->frame.place);
}

void launch_note_unlisted(const struct error *why)
{
    recorder_notice(false, "a launch was neither probed nor listed: %s", why->message);
}

void launch_note_refused(const struct kernel *kernel, CUresult refusal)
{
    struct frame_refusal frame = {kernel->number, recorder_text(text_of(driver_error_name(refusal)))};
    recorder_append(FRAME_REFUSAL, &frame, sizeof frame, NULL, 0);
}

/* A refused launch has run nothing. The original is either refused too, or runs as it would have. */
static CUresult issue(struct launch *launch)
{
    if (launch->job && !launch->frame.untimed)
        launch->job->timed = driver.cuEventRecord(launch->job->start, launch->stream) == CUDA_SUCCESS;
    if (launch->probed) {
        CUresult result = launch->call->issue(launch->call, launch->probed, launch->params, NULL);
        if (result == CUDA_SUCCESS &&
            (launch->call->programmatic || launch->kernel->sequel == SEQUEL_DEPENDENT))
            dependents_report(true);
        if (result == CUDA_SUCCESS)
            return result;
        launch_fall_back(launch, result);
    }
    return launch->captured ? capture_launch(launch) : launch_issue_original(launch->call);
}

/* `made` is for a call that the driver has taken already. */
static CUresult launch_identified(struct launch *launch, const struct place *place, bool made)
{
    void *on_stack[ROOM_ON_STACK / sizeof(void *)];
    size_t size = launch_room(launch->kernel);
    void *room = size <= sizeof on_stack ? on_stack : malloc(size);
    if (room)
        launch_copy_arguments(launch, room);
    if (!session.times)
        launch->frame.untimed = recorder_constant(&launch_timing_is_off);
    else
        launch->shuns_events = dependents_note(place->ours, launch->kernel, launch->call->programmatic);
    launch_choose(launch, made ? launch_in_other_context : NULL);
    CUresult result = made ? CUDA_SUCCESS : issue(launch);
    if (result != CUDA_SUCCESS)
        launch_note_refused(launch->kernel, result);
    launch_finish(launch, result == CUDA_SUCCESS);
    if (room != on_stack)
        free(room);
    return result;
}

/* Only the driver knows whether such a launch is allowed, as it is between a green context and its primary
 * one, so it sees the call exactly as it was made. */
static CUresult launch_across_contexts(struct launch *launch, const struct place *place, CUcontext home)
{
    struct error err;
    struct context_scope scope;
    CUresult result = launch_issue_original(launch->call);
    if (result != CUDA_SUCCESS || !(context_enter(home, &scope) || place_lose()))
        return place_forwarded(result);
    launch->frame.untimed = recorder_text(text_of(launch_in_other_context));
    if (launch_identify(launch, home, &err))
        launch_identified(launch, place, true);
    else
        launch_note_unlisted(&err);
    context_leave(&scope);
    return result;
}

static CUresult launch_unknown(struct launch *launch, const struct place *place)
{
    struct error err;
    struct context_scope scope;
    uint64_t epoch = registry_epoch;
    /* A CUkernel has no context of its own, and runs in its stream's. */
    CUcontext home = registry_context_of(launch->call->function);
    if (home && (!place->is_current || home != place->context))
        return launch_across_contexts(launch, place, home);
    if (!(context_enter(place->context, &scope) || place_lose()))
        return place_forwarded(launch_issue_original(launch->call));
    CUresult result;
    if (launch_identify(launch, place->context, &err)) {
        launch_remember(launch, place, epoch);
        result = launch_identified(launch, place, false);
    } else if ((result = launch_issue_original(launch->call)) == CUDA_SUCCESS) {
        launch_note_unlisted(&err);
    }
    context_leave(&scope);
    return result;
}

CUresult launch_forwarded(CUresult result)
{
    if (result == CUDA_SUCCESS && session_has_exited())
        recorder_notice(false, "kernels that were launched while the process was exiting are neither probed "
                               "nor listed");
    return place_forwarded(result);
}

CUresult launch_in_full(const struct launch_call *call, const struct place *place)
{
    struct launch launch = {
        .call = call,
        .stream = place->stream,
        .frame = {.call = host_call_begin(place->caller, call->name), .place = place->ours->place}};
    return place->is_current && !capture_is_wanted && launch_recall(&launch, place)
               ? launch_identified(&launch, place, false)
               : launch_unknown(&launch, place);
}
