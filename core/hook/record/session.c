#include "hook/record/session.h"

#include "base/file.h"
#include "hook/drain/drain.h"
#include "hook/driver/thread.h"
#include "hook/python/python.h"
#include "hook/record/caller.h"
#include "hook/record/ranges.h"
#include "hook/record/recorder.h"
#include "hook/record/stop.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct script_settings session;
_Atomic bool session_is_running;

static struct script *script;
static struct hash128 fingerprint;
static _Atomic pid_t owner;
static atomic_bool is_finishing;
static atomic_bool has_finished;
static atomic_bool is_being_stopped;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void append_for_lua(uint32_t type, const void *head, size_t head_size, const void *tail,
                           size_t tail_size)
{
    recorder_append(type, head, head_size, tail, tail_size);
}

/* A child of vfork shares our memory, but the results are not its own. */
static bool begin_to_finish(void)
{
    return owner && owner == getpid() && recorder_has_started() && !atomic_exchange(&is_finishing, true);
}

static void end_journal(void)
{
    recorder_finish();
    has_finished = true;
}

static void await(bool (*is_done)(void))
{
    int64_t deadline = thread_clock_ns() + (int64_t)session.max_wait_ns;
    while (!is_done() && thread_clock_ns() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static bool is_not_being_stopped(void)
{
    return !is_being_stopped || has_finished || owner != getpid();
}

void session_finish_hastily(void)
{
    await(is_not_being_stopped);
    if (!begin_to_finish())
        return;
    await(drain_is_idle);
    if (drain_is_idle())
        end_journal();
}

static void finish(void)
{
    drain_stop();
    ranges_finish();
    session_lock();
    session_call("finish", NULL);
    session_unlock();
    end_journal();
}

void session_finish(void)
{
    /* Only a signal handler, or a script, leaves from inside the hook, whose locks this thread may hold. */
    if (thread_hook_depth > 0)
        session_finish_hastily();
    if (begin_to_finish())
        finish();
    await(is_not_being_stopped);
}

static bool is_not_finishing(void)
{
    return !is_finishing || has_finished;
}

void session_finish_now(void)
{
    is_being_stopped = true;
    recorder_take_no_more();
    drain_abandon_all();
    if (begin_to_finish())
        finish();
    await(is_not_finishing);
}

static void take_fingerprint(void)
{
    char binary[PATH_MAX];
    struct stat status = {0};
    if (script_own_binary(binary, sizeof binary))
        stat(binary, &status);
    uint64_t parts[] = {session.fingerprint[0], session.fingerprint[1], (uint64_t)status.st_size,
                        (uint64_t)status.st_mtim.tv_sec, (uint64_t)status.st_mtim.tv_nsec};
    fingerprint = hash_bytes128(parts, sizeof parts);
}

static bool load_scripts(struct error *err)
{
    if (driver_missing())
        return error_set(err, "the driver is too old: it has no %s", driver_missing());
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/raw/setup.json", recorder_run());
    struct buffer setup = {0};
    if (file_read(path, &setup, err)) {
        session = (struct script_settings){
            .setup = setup.data, .journal = recorder_path(), .append = append_for_lua};
        script = script_start(HOOK_DEPTH, &session, err);
        session.setup = NULL;
    }
    buffer_free(&setup);
    return script != NULL;
}

static void start(void)
{
    struct error err;
    if (load_scripts(&err) && drain_start(&err) && stop_start(&err)) {
        take_fingerprint();
        owner = getpid();
        /* Registered this late, it runs before the handlers with which the runtime and the driver shut down.
         */
        atexit(session_finish);
        caller_flush_names();
        python_flush_notices();
        ranges_begin();
        session_is_running = true;
        return;
    }
    recorder_notice(true, "%s; the process ran unprobed", err.message);
    recorder_stop();
}

bool session_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved_errno = errno;
    if (recorder_is_on())
        pthread_once(&once, start);
    errno = saved_errno;
    return recorder_is_on();
}

bool session_has_exited(void)
{
    return has_finished && !is_being_stopped;
}

void session_lock(void)
{
    pthread_mutex_lock(&lock);
}

void session_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool session_call(const char *function, void *argument)
{
    struct error err;
    bool ok = script_call(script, function, argument, &err);
    if (!ok)
        recorder_notice(true, "%s", err.message);
    return ok;
}

struct hash128 session_fingerprint(void)
{
    return fingerprint;
}
