#include "hook/record/recorder.h"

#include "base/arena.h"
#include "base/hash.h"
#include "base/table.h"
#include "hook/driver/thread.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* Results are large, so they have a file and a lock of their own, and a launch never waits behind them. */
struct file {
    const char *extension;
    struct quick_lock lock;
    struct journal journal;
};

static struct file launches = {"launches", {LOCK_FREE}, {.descriptor = -1, .failed = true}};
static struct file results = {"results", {LOCK_FREE}, {.descriptor = -1, .failed = true}};
static uint64_t counts[2 * FRAME_IN_RESULTS]; /* each under its file's lock */

_Atomic bool recorder_records;
_Atomic bool recorder_is_open;
static atomic_bool has_given_up;
static char run[PATH_MAX - 256];
static char *secret_settings; /* kept until the process ends */
static char base_path[PATH_MAX - 32];

enum { MOST_TEXTS = 1 << 15, MOST_LOCK_TRIES = 500 };

static pthread_mutex_t texts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct table texts;
static struct arena text_arena;

/* Read at load, as the program may clear its environment before it first uses CUDA. */
__attribute__((constructor)) static void find_run(void)
{
    const char *folder = getenv("NEUTRINO_RUN");
    if (folder && strlen(folder) < sizeof run)
        memcpy(run, folder, strlen(folder) + 1);
    const char *settings = getenv("NEUTRINO_SETTINGS");
    if (settings && !secret_settings)
        secret_settings = strdup(settings);
}

static int32_t find_rank(void)
{
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *rank = getenv(variables[i]);
        if (rank && rank[0] >= '0' && rank[0] <= '9')
            return (int32_t)strtol(rank, NULL, 10);
    }
    return -1;
}

static bool create(struct file *file, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.%s", base_path, file->extension);
    return journal_create(&file->journal, path, err);
}

/* CUDA does not work in a child of a process that has used it, and the files are the parent's. */
static void leave_to_parent(void)
{
    recorder_stop();
    journal_close(&launches.journal);
    journal_close(&results.journal);
}

/* Renaming needs neither a descriptor nor room on the disk, either of which may be what is lacking. */
static void tell_of_no_journal(int cause)
{
    char from[PATH_MAX], to[PATH_MAX];
    snprintf(from, sizeof from, "%s/raw/all_recorded", run);
    snprintf(to, sizeof to, "%s/raw/unrecorded.%d", run, cause);
    (void)rename(from, to);
}

static void open_files(void)
{
    find_run();
    if (!run[0])
        return;
    struct frame_process process = {.format = JOURNAL_FORMAT, .pid = (uint32_t)getpid(), .rank = find_rank()};
    gethostname(process.host, sizeof process.host - 1);
    struct error err;
    bool created = false;
    /* A process id comes round again after exec, or in another container. */
    for (unsigned attempt = 1; !created && (attempt == 1 || errno == EEXIST); attempt++) {
        snprintf(base_path, sizeof base_path, "%s/raw/%.*s-%u-%u", run, (int)strcspn(process.host, "/"),
                 process.host, process.pid, attempt);
        created = create(&launches, &err);
    }
    if (!created || !create(&results, &err)) {
        tell_of_no_journal(errno);
        warn_user("%s; this process runs unprobed", err.message);
        return;
    }
    /* It lasts as long as the process, so a report can tell that more may come. Nothing waits for it. */
    (void)flock(results.journal.descriptor, LOCK_EX | LOCK_NB);
    pthread_atfork(NULL, NULL, leave_to_parent);
    atomic_store(&recorder_is_open, true);
    atomic_store(&recorder_records, true);
    recorder_append(FRAME_PROCESS, &process, sizeof process, NULL, 0);
}

bool recorder_is_on(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (atomic_load_explicit(&recorder_records, memory_order_acquire))
        return true;
    int saved_errno = errno;
    pthread_once(&once, open_files);
    errno = saved_errno;
    return atomic_load(&recorder_records);
}

void recorder_take_no_more(void)
{
    atomic_store(&recorder_records, false);
}

void recorder_stop(void)
{
    atomic_store(&recorder_records, false);
    atomic_store(&recorder_is_open, false);
}

const char *recorder_path(void)
{
    return base_path;
}

const char *recorder_run(void)
{
    return run;
}

const char *recorder_secret_settings(void)
{
    return secret_settings;
}

/* A signal handler may have interrupted the lock's holder. */
static bool lock_soon(struct file *file)
{
    if (!thread_hook_depth) {
        quick_lock(&file->lock);
        return true;
    }
    for (int tries = 0; tries < MOST_LOCK_TRIES; tries++) {
        if (quick_try_lock(&file->lock))
            return true;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return false;
}

void recorder_finish(void)
{
    bool is_whole = recorder_is_open && !has_given_up;
    recorder_stop();
    struct frame_end end = {0};
    if (lock_soon(&launches)) {
        end.launches_bytes = launches.journal.length;
        journal_trim(&launches.journal);
        quick_unlock(&launches.lock);
    }
    if (lock_soon(&results)) {
        if (is_whole)
            journal_append(&results.journal, FRAME_END, &end, sizeof end, NULL, 0);
        journal_trim(&results.journal);
        quick_unlock(&results.lock);
    }
}

__attribute__((cold)) static void give_up(struct file *file)
{
    int cause = errno;
    if (!recorder_is_open || atomic_exchange(&has_given_up, true))
        return;
    atomic_store(&recorder_records, false);
    journal_note_write_error(&launches.journal, cause);
    warn_user("cannot write %s.%s: %s; the rest of this process runs unprobed", base_path, file->extension,
              strerror(cause));
}

uint64_t recorder_append(enum frame_type type, const void *head, size_t head_size, const void *tail,
                         size_t tail_size)
{
    struct file *file = type & FRAME_IN_RESULTS ? &results : &launches;
    thread_hook_depth++;
    quick_lock(&file->lock);
    if (!journal_append(&file->journal, type, head, head_size, tail, tail_size))
        give_up(file);
    uint64_t count = ++counts[type];
    quick_unlock(&file->lock);
    thread_hook_depth--;
    return count;
}

struct frame_launch *recorder_reserve_launch(uint32_t argument_bytes)
{
    quick_lock(&launches.lock);
    void *room = journal_reserve(&launches.journal, sizeof(struct frame_launch) + argument_bytes);
    if (!room)
        quick_unlock(&launches.lock);
    return room;
}

uint64_t recorder_commit_launch(uint32_t argument_bytes)
{
    const uint16_t size = sizeof(struct frame_launch);
    journal_commit(&launches.journal, (struct frame_header){FRAME_LAUNCH, size, size + argument_bytes});
    uint64_t count = ++counts[FRAME_LAUNCH];
    quick_unlock(&launches.lock);
    return count;
}

uint32_t recorder_text(struct text text)
{
    pthread_mutex_lock(&texts_lock);
    /* Ranges and labels may have a new name each time. */
    if (texts.count >= MOST_TEXTS) {
        table_free(&texts);
        arena_free(&text_arena);
    }
    uint32_t *known = table_get(&texts, text);
    uint32_t number = known ? *known : (uint32_t)recorder_append(FRAME_TEXT, NULL, 0, text.at, text.length);
    if (!known) {
        /* Without memory it is merely written again next time. */
        struct text key = {arena_string(&text_arena, text), text.length};
        known = arena_copy(&text_arena, &number, sizeof number);
        if (key.at && known)
            table_put(&texts, key, known);
    }
    pthread_mutex_unlock(&texts_lock);
    return number;
}

/* Some are given at every launch. */
static bool is_new_notice(const char *message)
{
    static struct table given;
    uint64_t hash = hash_bytes(message, strlen(message));
    pthread_mutex_lock(&texts_lock);
    bool is_new = !table_get_id(&given, hash);
    if (is_new)
        table_put_id(&given, hash, &given);
    pthread_mutex_unlock(&texts_lock);
    return is_new;
}

void recorder_notice(bool fails_run, const char *format, ...)
{
    struct error message;
    va_list arguments;
    va_start(arguments, format);
    error_vset(&message, format, arguments);
    va_end(arguments);
    if (!is_new_notice(message.message))
        return;
    struct frame_notice notice = {.fails_run = fails_run};
    recorder_append(FRAME_NOTICE, &notice, sizeof notice, message.message, strlen(message.message));
}

void recorder_remark(const char *message)
{
    struct frame_notice notice = {.is_remark = true};
    recorder_append(FRAME_NOTICE, &notice, sizeof notice, message, strlen(message));
}

void recorder_note_no_memory(void)
{
    recorder_notice(false,
                    "the process ran out of memory, so some kernels or allocations were not recognised");
}
