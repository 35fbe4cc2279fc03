#include "hook/record/session.h"

#include "base/file.h"
#include "hook/driver/driver.h"
#include "hook/driver/thread.h"
#include "hook/record/recorder.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>

struct script_settings session;
_Atomic bool session_is_running;
_Atomic bool session_has_exited;

static struct script *script;
static struct hash128 fingerprint;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void append_for_lua(uint32_t type, const void *head, size_t head_size, const void *tail,
                           size_t tail_size)
{
    recorder_append(type, head, head_size, tail, tail_size);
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

bool session_load_scripts(struct error *err)
{
    if (driver_missing())
        return error_set(err, "the driver is too old: it has no %s", driver_missing());
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/raw/setup.json", recorder_run());
    struct buffer setup = {0};
    if (file_read(path, &setup, err)) {
        session = (struct script_settings){.setup = setup.data,
                                           .journal = recorder_path(),
                                           .secret_settings = recorder_secret_settings(),
                                           .append = append_for_lua};
        script = script_start(HOOK_DEPTH, &session, err);
        session.setup = NULL;
    }
    buffer_free(&setup);
    if (script)
        take_fingerprint();
    return script != NULL;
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
