#include "hook/launch/result.h"

#include "hook/maps/maps.h"
#include "hook/record/session.h"
#include "hook/record/stop.h"

static void save(struct job *job, CUresult outcome)
{
    struct frame_result result = {.launch = job->launch};
    struct error why;
    job_time(job, outcome, &result.span);
    if (outcome == CUDA_ERROR_NOT_READY)
        error_set(&why, "it was still running when the program ended its context, exited or was stopped");
    else if (outcome != CUDA_SUCCESS)
        error_set(&why, "the device failed with %s", driver_error_name(outcome));
    if (job->probed &&
        !maps_save(job->context, job->kernel, job->maps, outcome != CUDA_SUCCESS, &result, &why))
        result.lost = recorder_text(text_of(why.message));
    recorder_append(FRAME_RESULT, &result, sizeof result, NULL, 0);
    if (job->probed && session.wants_result) {
        session_lock();
        session_call("result", &result);
        session_unlock();
    }
}

void launch_save_result(struct job *job, CUresult outcome)
{
    if (job->launch)
        save(job, outcome);
    if (job->has_ticket)
        stop_ticket_done();
    maps_release(job->context, job->maps, outcome == CUDA_SUCCESS);
}
