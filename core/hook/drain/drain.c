#include "hook/drain/drain.h"

#include "hook/driver/thread.h"
#include "hook/record/recorder.h"
#include "hook/record/session.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_JOBS = 4096, MOST_QUEUES = 64, MOST_OVERTAKERS = 256, ROUNDING_NS = 125 };

/* Waking the drain would cost a launch a system call, so it naps, and sleeps only after a time with no work.
 */
enum { SHORTEST_NAP_NS = 20000, LONGEST_NAP_NS = 1000000, WAKEFUL_NS = 50000000 };

struct constant_text drain_is_full = {
    "too many earlier operations were in flight and none was finishing, or memory ran out", 0};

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
static bool is_held_up; /* by a copy of maps, which is then no longer saving */
static bool is_asleep;
static uint64_t sweeps_asked;
static uint64_t sweeps_answered; /* a sweep that began after that many requests found nothing to save */
static _Atomic bool stopping;
static bool stopped;
static bool abandons_all;

static bool is_abandoned(const struct job *job)
{
    return abandons_all || job->context->abandoned;
}

/* Both ends are read against the timebase, so that operations which touch on the device touch here too. Only
 * where it was re-anchored between them can rounding make them overlap. */
void drain_time_job(struct job *job, CUresult outcome, struct device_span *span)
{
    static struct constant_text unfinished = {"the device failed, or the program ended first", 0};
    static struct constant_text unreadable = {"the driver would not read its events", 0};
    static struct {
        uint64_t queue;
        int64_t end_ns;
    } latest[MOST_QUEUES];
    struct timebase *timebase = &job->context->timebase;
    *span = (struct device_span){0};
    if (outcome != CUDA_SUCCESS) {
        span->untimed = recorder_constant(&unfinished);
        return;
    }
    if (!job->timed)
        return;
    if (!timebase_read(timebase, &job->start, &span->start_ns) ||
        !timebase_read(timebase, &job->end, &span->end_ns)) {
        *span = (struct device_span){.untimed = recorder_constant(&unreadable)};
        return;
    }
    span->timed = true;
    __typeof__(*latest) *last = &latest[job->queue % MOST_QUEUES];
    if (last->queue == job->queue && span->start_ns < last->end_ns &&
        last->end_ns - span->start_ns <= ROUNDING_NS)
        span->start_ns = last->end_ns;
    span->end_ns = span->end_ns > span->start_ns ? span->end_ns : span->start_ns;
    last->queue = job->queue;
    last->end_ns = span->end_ns;
}

/* Returns whether to wait on. */
static bool note_hold_up(const struct context *context, bool held_up)
{
    pthread_mutex_lock(&lock);
    is_held_up = held_up;
    is_saving = !held_up;
    bool is_wanted = !abandons_all && !context->abandoned;
    pthread_cond_broadcast(&progressed);
    pthread_mutex_unlock(&lock);
    return is_wanted;
}

bool drain_await_copy(struct context *context, struct error *err)
{
    CUresult result = context_await(context->drain_stream, context->is_held_up ? 0 : session.max_wait_ns);
    if (result == CUDA_ERROR_NOT_READY) {
        while (result == CUDA_ERROR_NOT_READY && note_hold_up(context, true))
            result = context_await(context->drain_stream, UINT64_C(10) * LONGEST_NAP_NS);
        note_hold_up(context, false);
    }
    context->is_held_up = result == CUDA_ERROR_NOT_READY;
    return context->is_held_up ? error_set(err, "the copy of its maps stood behind work that did not end")
                               : driver_check(result, "copying its maps", err);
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
    if (ended) {
        pthread_mutex_lock(&lock);
        is_saving = true;
        pthread_mutex_unlock(&lock);
        job->finish(job, outcome);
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
    uint64_t busy[MOST_QUEUES];
    size_t busy_count = 0, overtakers = 0;
    bool any = false;
    for (struct job **link = &jobs; *link;) {
        struct job *job = *link;
        bool waits = false;
        for (size_t i = 0; i < busy_count && !is_abandoned(job); i++)
            waits |= busy[i] == job->queue;
        if (!waits && try_to_finish(job)) {
            *link = job->next;
            if (!job->next)
                last_link = link;
            overtakers += job->probed ? MOST_OVERTAKERS : 1;
            drain_discard(job);
            job_count--;
            finished++;
            moved_ns = thread_clock_ns();
            any = true;
            pthread_cond_broadcast(&progressed);
            /* Earlier jobs may have ended meanwhile, and should not wait behind a long run of later ones. */
            if (busy_count && overtakers >= MOST_OVERTAKERS)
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
    /* Maps are worth getting back soon. Times can wait, and asking for them contends for the driver's locks.
     */
    const uint64_t first_nap = session.map_count ? SHORTEST_NAP_NS : LONGEST_NAP_NS;
    uint64_t nap = first_nap;
    pthread_mutex_lock(&lock);
    while (jobs || !stopping) {
        uint64_t asked = sweeps_asked;
        if (!jobs && thread_clock_ns() - moved_ns > WAKEFUL_NS) {
            is_asleep = true;
            pthread_cond_wait(&submitted, &lock);
            is_asleep = false;
            nap = first_nap;
        } else if (sweep()) {
            nap = first_nap;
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

/* With the lock held. Time that the drain spends saving is not a stall, unless a copy is held up. */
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

bool drain_await_earlier(void)
{
    pthread_mutex_lock(&lock);
    uint64_t newest = submissions;
    while (jobs && jobs->serial <= newest && await_progress(finished))
        continue;
    bool have_ended = !jobs || jobs->serial > newest;
    pthread_mutex_unlock(&lock);
    return have_ended;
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
    while (jobs && jobs->serial <= newest && sweeps_answered < request && !stopped && !is_held_up)
        pthread_cond_wait(&progressed, &lock);
    pthread_mutex_unlock(&lock);
}

static bool await_room(void)
{
    pthread_mutex_lock(&lock);
    while (job_count >= MOST_JOBS && await_progress(finished))
        continue;
    bool has_room = job_count < MOST_JOBS;
    pthread_mutex_unlock(&lock);
    return has_room;
}

static struct job *make_job(struct context *context)
{
    struct context_scope scope;
    struct job *job = calloc(1, sizeof *job);
    if (job && context_enter(context->handle, &scope)) {
        if (driver.cuEventCreate(&job->start, CU_EVENT_DEFAULT) == CUDA_SUCCESS &&
            driver.cuEventCreate(&job->end, CU_EVENT_DEFAULT) == CUDA_SUCCESS)
            job->context = context;
        else if (job->start)
            driver.cuEventDestroy_v2(job->start);
        context_leave(&scope);
    }
    if (job && job->context)
        return job;
    free(job);
    return NULL;
}

struct job *drain_new_job(struct context *context)
{
    if (stopping || (job_count >= MOST_JOBS && !await_room()))
        return NULL;
    pthread_mutex_lock(&context->lock);
    struct job *job = context->idle_jobs;
    if (job)
        context->idle_jobs = job->next;
    pthread_mutex_unlock(&context->lock);
    return job ? job : make_job(context);
}

void drain_submit(struct job *job, const struct device_place *place, job_finisher *finish)
{
    job->finish = finish;
    job->next = NULL;
    job->queue = (uint64_t)place->context << 32 | place->stream;
    pthread_mutex_lock(&lock);
    job->serial = ++submissions;
    *last_link = job;
    last_link = &job->next;
    if (job_count == 0)
        moved_ns = thread_clock_ns();
    job_count++;
    if (is_asleep)
        pthread_cond_signal(&submitted);
    pthread_mutex_unlock(&lock);
}

void drain_discard(struct job *job)
{
    struct context *context = job->context;
    if (job->room.failed)
        buffer_free(&job->room);
    buffer_truncate(&job->room, 0);
    *job = (struct job){.context = context, .start = job->start, .end = job->end, .room = job->room};
    pthread_mutex_lock(&context->lock);
    job->next = context->idle_jobs;
    context->idle_jobs = job;
    pthread_mutex_unlock(&context->lock);
}

void drain_free_jobs(struct context *context)
{
    while (context->idle_jobs) {
        struct job *job = context->idle_jobs;
        context->idle_jobs = job->next;
        buffer_free(&job->room);
        free(job);
    }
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

void drain_abandon_all(void)
{
    pthread_mutex_lock(&lock);
    abandons_all = true;
    pthread_cond_signal(&submitted);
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
