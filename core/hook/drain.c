#include "hook/drain.h"

#include "hook/recorder.h"
#include "hook/session.h"
#include "hook/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_JOBS = 4096, SHORTEST_NAP_NS = 20000, LONGEST_NAP_NS = 1000000, MOST_QUEUES = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t submitted = PTHREAD_COND_INITIALIZER;
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;
static pthread_t thread;

/* Others only append to this list; the drain alone unlinks, so it can walk it with the lock released. */
static struct job *jobs;
static struct job **last_link = &jobs;
static _Atomic size_t job_count;
static uint64_t submissions;
static uint64_t finished;
static uint64_t stalled_at = UINT64_MAX;
static int64_t moved_ns; /* when a job last ended, or the first came */
static bool is_saving;
static uint64_t sweeps_asked;
static uint64_t sweeps_answered; /* a sweep that began after that many requests found nothing to save */
static bool stopping;
static bool stopped;
static bool abandons_all;

static bool is_abandoned(const struct job *job)
{
    return abandons_all || job->context->abandoned;
}

static void time_job(struct job *job, struct frame_result *result)
{
    float ms = 0;
    result->timed = driver.cuEventElapsedTime(&ms, job->start, job->end) == CUDA_SUCCESS &&
                    timebase_read(job->context, &job->start, &result->start_ns);
    result->end_ns = result->start_ns + (int64_t)((double)ms * 1e6 + 0.5);
}

static void save(struct job *job, CUresult outcome)
{
    struct frame_result result = {.launch = job->launch};
    struct error why;
    if (outcome == CUDA_SUCCESS && job->start)
        time_job(job, &result);
    if (outcome == CUDA_ERROR_NOT_READY)
        error_set(&why, "it was still running when the program ended its context or exited");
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

/* Called and returns with the lock held. */
static bool try_to_finish(struct job *job)
{
    bool give_up = is_abandoned(job);
    pthread_mutex_unlock(&lock);
    struct context_scope scope;
    bool entered = context_enter(job->context->handle, &scope);
    CUresult outcome = entered ? job->recorded : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (outcome == CUDA_SUCCESS)
        outcome = driver.cuEventQuery(job->end);
    bool ended = outcome != CUDA_ERROR_NOT_READY || give_up;
    if (ended && job->launch) {
        pthread_mutex_lock(&lock);
        is_saving = true;
        pthread_mutex_unlock(&lock);
        save(job, outcome);
    }
    /* A kernel that is not known to have ended may go on writing its maps, so they are not reused. */
    if (ended && outcome != CUDA_SUCCESS) {
        free(job->maps);
        job->maps = NULL;
    }
    if (entered)
        context_leave(&scope);
    pthread_mutex_lock(&lock);
    is_saving = false;
    return ended;
}

/* Only the first job of each queue is worth asking about. */
static bool sweep(void)
{
    uintptr_t busy[MOST_QUEUES];
    size_t busy_count = 0;
    bool any = false;
    for (struct job **link = &jobs; *link;) {
        struct job *job = *link;
        bool waits = false;
        for (size_t i = 0; i < busy_count && !is_abandoned(job); i++)
            waits |= busy[i] == job->queue;
        if (!waits && try_to_finish(job)) {
            if (!(*link = job->next))
                last_link = link;
            drain_discard(job);
            job_count--;
            finished++;
            moved_ns = thread_clock_ns();
            any = true;
            pthread_cond_broadcast(&progressed);
            /* Earlier jobs may have ended meanwhile, and should not wait behind a long run of later ones. */
            if (busy_count)
                break;
            continue;
        }
        if (!waits && busy_count < MOST_QUEUES)
            busy[busy_count++] = job->queue;
        link = &job->next;
    }
    return any;
}

static void *run(void *unused)
{
    uint64_t nap = SHORTEST_NAP_NS;
    pthread_mutex_lock(&lock);
    while (jobs || !stopping) {
        uint64_t asked = sweeps_asked;
        if (!jobs) {
            pthread_cond_wait(&submitted, &lock);
            nap = SHORTEST_NAP_NS;
        } else if (sweep()) {
            nap = SHORTEST_NAP_NS;
        } else if (asked > sweeps_answered) {
            sweeps_answered = asked;
            pthread_cond_broadcast(&progressed);
        } else if (asked == sweeps_asked) {
            struct timespec deadline = thread_deadline(nap);
            pthread_cond_clockwait(&submitted, &lock, CLOCK_MONOTONIC, &deadline);
            nap = 2 * nap < LONGEST_NAP_NS ? 2 * nap : LONGEST_NAP_NS;
        }
    }
    stopped = true;
    pthread_cond_broadcast(&progressed);
    pthread_mutex_unlock(&lock);
    return unused;
}

bool drain_start(struct error *err)
{
    return thread_start(&thread, "neutrino-drain", run, NULL, err);
}

/* With the lock held. Time that the drain spends saving is not a stall: that always ends. */
static bool await_progress(uint64_t seen)
{
    while (finished == seen && job_count > 0 && stalled_at != seen) {
        struct timespec deadline = thread_deadline(session.max_wait_ns);
        bool timed_out = pthread_cond_clockwait(&progressed, &lock, CLOCK_MONOTONIC, &deadline) == ETIMEDOUT;
        if (timed_out && finished == seen && !is_saving)
            stalled_at = seen;
    }
    return finished != seen;
}

bool drain_await_progress(uint64_t seen)
{
    pthread_mutex_lock(&lock);
    bool progress = await_progress(seen);
    pthread_mutex_unlock(&lock);
    return progress;
}

uint64_t drain_finished(void)
{
    pthread_mutex_lock(&lock);
    uint64_t count = finished;
    pthread_mutex_unlock(&lock);
    return count;
}

bool drain_has_stalled(void)
{
    pthread_mutex_lock(&lock);
    int64_t idle_ns = thread_clock_ns() - moved_ns;
    bool stalled = job_count > 0 && !is_saving && idle_ns > (int64_t)session.max_wait_ns;
    pthread_mutex_unlock(&lock);
    return stalled;
}

bool drain_is_idle(void)
{
    return job_count == 0;
}

void drain_save_ended(void)
{
    pthread_mutex_lock(&lock);
    uint64_t request = ++sweeps_asked, newest = submissions;
    pthread_cond_signal(&submitted);
    while (jobs && jobs->serial <= newest && sweeps_answered < request && !stopped)
        pthread_cond_wait(&progressed, &lock);
    pthread_mutex_unlock(&lock);
}

struct job *drain_new_job(struct context *context, struct kernel *kernel, bool timed)
{
    pthread_mutex_lock(&lock);
    while (job_count >= MOST_JOBS && await_progress(finished))
        continue;
    bool has_room = job_count < MOST_JOBS && !stopping;
    pthread_mutex_unlock(&lock);
    struct job *job = has_room ? malloc(sizeof *job) : NULL;
    if (!job)
        return NULL;
    *job = (struct job){.context = context,
                        .kernel = kernel,
                        .start = timed ? context_take_event(context) : NULL,
                        .end = context_take_event(context)};
    if ((job->start || !timed) && job->end)
        return job;
    drain_discard(job);
    return NULL;
}

void drain_submit(struct job *job)
{
    pthread_mutex_lock(&lock);
    job->serial = ++submissions;
    *last_link = job;
    last_link = &job->next;
    if (job_count++ == 0) {
        moved_ns = thread_clock_ns();
        pthread_cond_signal(&submitted);
    }
    pthread_mutex_unlock(&lock);
}

void drain_discard(struct job *job)
{
    maps_release(job->context, job->maps);
    context_return_event(job->context, job->start);
    context_return_event(job->context, job->end);
    free(job);
}

static bool has_jobs(const struct context *context)
{
    const struct job *job = jobs;
    while (job && job->context != context)
        job = job->next;
    return job != NULL;
}

void drain_close_context(struct context *context)
{
    pthread_mutex_lock(&lock);
    stalled_at = UINT64_MAX;
    while (has_jobs(context) && await_progress(finished))
        continue;
    context->abandoned = true;
    while (has_jobs(context) && !stopped)
        pthread_cond_wait(&progressed, &lock);
    context->abandoned = false;
    pthread_mutex_unlock(&lock);
}

void drain_stop(void)
{
    pthread_mutex_lock(&lock);
    stopping = true;
    stalled_at = UINT64_MAX;
    while (await_progress(finished))
        continue;
    abandons_all = true;
    pthread_cond_signal(&submitted);
    pthread_mutex_unlock(&lock);
    pthread_join(thread, NULL);
}
