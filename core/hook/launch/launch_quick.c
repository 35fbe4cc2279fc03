/* Most launches are of a kernel that the thread has launched before, and that is not to be probed. Those need
 * no look-up under a lock and no question to Lua, and their frames are written straight into the journal. */
#include "hook/capture/capture.h"
#include "hook/device/dependents.h"
#include "hook/drain/drain.h"
#include "hook/record/ranges.h"

enum { MOST_ARGUMENT_BYTES = 4096 };

static bool is_passed_over(const struct kernel *kernel)
{
    return session.probe_count == 0 || kernel->chosen == 0 ||
           (session.range ? kernel->launches_in_range : kernel->launches) >= session.last_launch;
}

static bool is_simple(const struct launch_call *call, const struct kernel *kernel)
{
    return !session.wants_launch && !capture_is_wanted && !attribution_is_on && !call->extra &&
           is_passed_over(kernel) && (call->params || kernel->param_count == 0) &&
           kernel->param_bytes <= MOST_ARGUMENT_BYTES;
}

/* What the frame needs besides the call. */
struct listing {
    struct host_call call;
    const struct stream *stream;
    struct kernel *kernel;
    uint32_t blocks_per_sm;
    uint32_t untimed;
    uint32_t range;
};

/* The frame is zeros. The driver has taken the arguments, so they can be read. */
__attribute__((always_inline)) static inline void
fill(struct frame_launch *frame, const struct launch_call *call, const struct listing *listing)
{
    struct kernel *kernel = listing->kernel;
    frame->call = listing->call;
    frame->place = listing->stream->place;
    frame->nth = ++kernel->launches;
    frame->kernel = kernel->number;
    memcpy(frame->grid, call->shape.grid, sizeof frame->grid);
    memcpy(frame->block, call->shape.block, sizeof frame->block);
    memcpy(frame->cluster, call->cluster, sizeof frame->cluster);
    frame->shared = call->shape.shared;
    frame->blocks_per_sm = listing->blocks_per_sm;
    frame->untimed = listing->untimed;
    frame->range = listing->range;
    frame->cooperative = call->shape.cooperative;
    frame->programmatic = call->programmatic;
    void **given = call->params;
    for (const struct frame_param *param = kernel->params, *end = param + kernel->param_count; param != end;
         param++)
        launch_copy_argument((char *)(frame + 1) + param->offset, *given++, param->size);
}

__attribute__((noinline)) static uint64_t append(const struct launch_call *call, struct listing listing)
{
    uint64_t room[(sizeof(struct frame_launch) + MOST_ARGUMENT_BYTES) / sizeof(uint64_t)];
    uint32_t bytes = listing.kernel->param_bytes;
    struct frame_launch *frame = memset(room, 0, sizeof *frame + bytes);
    fill(frame, call, &listing);
    return recorder_append(FRAME_LAUNCH, frame, sizeof *frame, frame + 1, bytes);
}

/* NULL sets `*untimed`. */
static struct job *start_timing(const struct launch_call *call, const struct place *place,
                                struct kernel *kernel, uint32_t *untimed)
{
    struct job *job = NULL;
    if (!session.times)
        *untimed = recorder_constant(&launch_timing_is_off);
    else if (dependents_note(place->ours, kernel, call->programmatic))
        *untimed = recorder_constant(&launch_is_dependent);
    else if (!(job = drain_new_job(place->ours->context)))
        *untimed = recorder_constant(&drain_is_full);
    else
        job->timed = driver.cuEventRecord(job->start, place->stream) == CUDA_SUCCESS;
    return job;
}

static CUresult launch_quickly(const struct launch_call *call, const struct place *place,
                               const struct known_function *known)
{
    struct listing listing = {host_call_begin(place->caller, call->name), place->ours,
                              known->instance->kernel, known->blocks_per_sm, .range = ranges_innermost()};
    struct job *job = start_timing(call, place, listing.kernel, &listing.untimed);
    CUresult result = launch_issue_original(call);
    if (job)
        job->recorded = driver.cuEventRecord(job->end, place->stream);
    host_call_end(&listing.call);
    uint64_t number = 0;
    uint32_t bytes = listing.kernel->param_bytes;
    struct frame_launch *frame = result == CUDA_SUCCESS ? recorder_reserve_launch(bytes) : NULL;
    if (frame) {
        fill(frame, call, &listing);
        number = recorder_commit_launch(bytes);
    } else if (result == CUDA_SUCCESS) {
        number = append(call, listing);
    } else {
        launch_note_refused(listing.kernel, result);
    }
    if (job) {
        job->launch = number;
        drain_submit(job, &place->ours->place);
    }
    return result;
}

/* By value, so that the quick way can keep it in registers. */
__attribute__((noinline)) static CUresult launch_slowly(const struct launch_call *call, struct place place)
{
    return launch_in_full(call, &place);
}

__attribute__((noinline)) static CUresult launch_unrecorded(const struct launch_call *call)
{
    CUresult result = launch_forwarded(launch_issue_original(call));
    if (result == CUDA_SUCCESS && attribution_is_on && streams_are_capturing())
        attribution_note_captured(!call->stream && call->per_thread ? CU_STREAM_PER_THREAD : call->stream,
                                  call->shape.grid);
    return result;
}

CUresult launch_intercept(const struct launch_call *call)
{
    struct place place;
    /* In this order, since place_find also finds the driver. */
    if (!place_find(call->stream, call->per_thread, &place) || !call->function)
        return launch_unrecorded(call);
    thread_hook_depth++;
    const struct known_function *known = place.is_current ? launch_known(call, &place) : NULL;
    CUresult result = known && is_simple(call, known->instance->kernel) ? launch_quickly(call, &place, known)
                                                                        : launch_slowly(call, place);
    thread_hook_depth--;
    return result;
}
