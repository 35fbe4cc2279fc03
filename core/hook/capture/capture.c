/* Which launch is captured, and the waits around it. The capture goes into a folder of the run, from which
 * `neutrino capture` takes it. */
#include "hook/capture/capture.h"

#include "base/demangle.h"
#include "base/file.h"
#include "hook/capture/capture_state.h"
#include "hook/device/context.h"
#include "hook/drain/drain.h"
#include "hook/driver/symbols.h"
#include "hook/driver/thread.h"
#include "hook/record/recorder.h"
#include "hook/record/session.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Only the end of the program shows whether -k names one kernel. So the first launch that it matches is
 * saved, and also the first whose whole name it is. */
enum match { PART_OF_NAME, WHOLE_NAME, MATCHES };

#define OTHER_STREAMS_NS INT64_C(2000000000)
#define LONGEST_NAP_NS INT64_C(1000000)

bool capture_is_wanted;
static char *wanted_name;
static uint64_t wanted_reach;

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER; /* held from a claim to the capture's end */
static bool is_taken[MATCHES];
static char folder[PATH_MAX - NAME_MAX];
static enum match claimed_as;
static _Thread_local const struct launch *claimed;

__attribute__((constructor)) static void read_request(void)
{
    const char *name = getenv("NEUTRINO_CAPTURE"), *reach = getenv("NEUTRINO_CAPTURE_REACH");
    wanted_reach = reach ? strtoull(reach, NULL, 10) : 0;
    wanted_name = name ? strdup(name) : NULL;
    capture_is_wanted = wanted_name != NULL;
}

/* With -rdc, nvcc puts a counted tag of its file before a static kernel's symbol. */
static const char *without_tag(const char *symbol)
{
    static const char prefix[] = "__nv_static_";
    char *rest = NULL;
    size_t length = text_starts(text_of(symbol), prefix) ? strtoul(symbol + strlen(prefix), &rest, 10) : 0;
    return length && length < strlen(rest) && strlen(rest) - length > 2 ? rest + length + 2 : symbol;
}

static enum match match_of(const char *symbol)
{
    char demangled[PATH_MAX];
    const char *plain = without_tag(symbol),
               *name = demangle(plain, demangled, sizeof demangled) ? demangled : plain;
    return strcmp(symbol, wanted_name) == 0 || strcmp(name, wanted_name) == 0 ? WHOLE_NAME : PART_OF_NAME;
}

/* Of the run's processes, the one that makes the folder gets the capture. */
static bool take(enum match match)
{
    char path[sizeof folder];
    snprintf(path, sizeof path, "%s/%s", recorder_run(), match == WHOLE_NAME ? "whole" : "part");
    if (is_taken[match])
        return false;
    is_taken[match] = true;
    if (mkdir(path, S_IRWXU) != 0)
        return false;
    memcpy(folder, path, sizeof path);
    claimed_as = match;
    return true;
}

/* A later node of the same graph may have the better claim. */
bool capture_claim(const struct launch *launch, bool chosen)
{
    int saved_errno = errno;
    if (!claimed)
        pthread_mutex_lock(&turn);
    bool wins = chosen && !is_taken[WHOLE_NAME] && take(match_of(launch->instance->function->symbol));
    if (wins)
        claimed = launch;
    if (!claimed)
        pthread_mutex_unlock(&turn);
    errno = saved_errno;
    return wins;
}

/* Polls `is_done` for as long as launches keep ending. */
static bool await(bool (*is_done)(void *), void *argument, int64_t patience_ns)
{
    uint64_t finished = drain_finished();
    int64_t began = thread_clock_ns(), moved = began;
    while (!is_done(argument)) {
        int64_t now = thread_clock_ns();
        if (finished != drain_finished()) {
            finished = drain_finished();
            moved = now;
        }
        if (now - moved > patience_ns)
            return false;
        nanosleep(&(struct timespec){.tv_nsec = (long)smaller((uint64_t)(now - began) / 8, LONGEST_NAP_NS)},
                  NULL);
    }
    return true;
}

static bool stream_is_idle(void *stream)
{
    return CUDA_CALL(cuStreamQuery, stream) != CUDA_ERROR_NOT_READY;
}

static bool launches_have_ended(void *unused)
{
    (void)unused;
    return drain_is_idle();
}

CUresult capture_wait(CUstream stream)
{
    await(stream_is_idle, stream, (int64_t)session.max_wait_ns);
    return CUDA_CALL(cuStreamQuery, stream);
}

void capture_note(struct capture_state *state, const char *format, ...)
{
    struct error note;
    va_list arguments;
    va_start(arguments, format);
    error_vset(&note, format, arguments);
    va_end(arguments);
    CAPTURE_EACH (uint32_t, earlier, &state->capture, TABLE_NOTES)
        if (strcmp(capture_string(&state->capture, *earlier), note.message) == 0)
            return;
    uint32_t string = capture_add_string(&state->capture, note.message);
    if (string)
        buffer_append(&state->capture.tables[TABLE_NOTES], &string, sizeof string);
}

/* -1 sets `err`. */
static int create(const char *name, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        error_set(err, "cannot write %s: %s", name, strerror(errno));
    return file;
}

static bool write_file(const char *name, struct text contents, struct error *err)
{
    int file = create(name, err);
    if (file < 0)
        return false;
    bool ok = file_write_all(file, contents.at, contents.length);
    if (close(file) != 0 || !ok)
        return error_set(err, "cannot write %s: %s", name, strerror(errno));
    return true;
}

void capture_begin(struct capture_state *state)
{
    *state = (struct capture_state){.launch = claimed, .reach = wanted_reach};
    capture_calls_find(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), real_dlsym);
    dlerror();
    state->failed = !CUDA_TRY(&state->err, cuStreamCreate, &state->stream, CU_STREAM_NON_BLOCKING);
}

/* An idle stream may still have to wait for the legacy stream, or the other way round. An event that is
 * recorded on it makes that wait part of the stream's work. */
static CUresult wait_for_earlier_work(const struct launch *launch)
{
    CUevent event = NULL;
    CUresult result = CUDA_CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    if (result != CUDA_SUCCESS)
        return result;
    result = CUDA_CALL(cuEventRecord, event, launch->stream);
    if (result == CUDA_SUCCESS)
        result = capture_wait(launch->stream);
    CUDA_CALL(cuEventDestroy_v2, event);
    return result;
}

static bool save_before(struct capture_state *state)
{
    CUresult earlier = wait_for_earlier_work(state->launch);
    if (earlier == CUDA_ERROR_NOT_READY)
        return error_set(&state->err,
                         "the work before it did not end, and may be waiting for later work; if it is "
                         "only slow, raise --max-wait");
    if (!cuda_check(earlier, "the work before it", &state->err))
        return false;
    if (!await(launches_have_ended, NULL, (int64_t)smaller(OTHER_STREAMS_NS, session.max_wait_ns)))
        capture_note(state,
                     "other streams were still running, so what they wrote may pass for this kernel's");
    int chunks = create(CAPTURE_CHUNKS, &state->err);
    if (chunks < 0)
        return false;
    chunks_open(&state->capture.store, chunks, &state->capture.tables[TABLE_CHUNKS]);
    capture_list_allocations(state);
    return capture_describe(state) && capture_read_before(state);
}

void capture_save_before(struct capture_state *state)
{
    if (!state->failed)
        state->failed = !save_before(state);
    state->launched_ns = thread_clock_ns();
}

/* A kernel that faults is still saved, with no memory from after it. */
static bool save_after(struct capture_state *state)
{
    CUresult result = capture_wait(state->launch->stream);
    uint64_t duration = (uint64_t)(thread_clock_ns() - state->launched_ns);
    buffer_append(&state->capture.tables[TABLE_DURATION], &duration, sizeof duration);
    if (result == CUDA_ERROR_NOT_READY)
        return error_set(&state->err,
                         "it did not end, and may be waiting for later work, without which it cannot "
                         "be replayed; if it is only slow, raise --max-wait");
    if (result == CUDA_SUCCESS)
        return capture_read_after(state);
    state->capture.launch.fault = capture_add_string(&state->capture, cuda_error_name(result));
    return true;
}

void capture_save_after(struct capture_state *state)
{
    if (!state->failed)
        state->failed = !save_after(state);
}

static bool write_capture(struct capture_state *state)
{
    struct buffer manifest = {0};
    struct text ptx = buffer_text(&state->capture.tables[TABLE_PTX]);
    bool ok = capture_encode(&state->capture, &manifest);
    if (!ok)
        error_set(&state->err, "out of memory");
    if (ok && ptx.length)
        ok = write_file(CAPTURE_PTX, ptx, &state->err);
    if (ok && state->cubin.length)
        ok = write_file(CAPTURE_CUBIN, buffer_text(&state->cubin), &state->err);
    if (ok)
        ok = write_file(CAPTURE_MANIFEST, buffer_text(&manifest), &state->err);
    buffer_free(&manifest);
    return ok;
}

static void discard_memory(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" CAPTURE_CHUNKS, folder);
    unlink(path);
}

void capture_end(struct capture_state *state, CUresult launched)
{
    bool saved = launched == CUDA_SUCCESS && !state->failed && write_capture(state);
    capture_free(&state->capture);
    if (!saved)
        discard_memory();
    if (launched != CUDA_SUCCESS)
        is_taken[claimed_as] = rmdir(folder) != 0;
    else if (!saved)
        write_file("problem", text_of(state->err.message), NULL);
    if (state->stream)
        CUDA_CALL(cuStreamDestroy_v2, state->stream);
    buffer_free(&state->known);
    buffer_free(&state->candidates);
    buffer_free(&state->pieces);
    buffer_free(&state->cubin);
    claimed = NULL;
    pthread_mutex_unlock(&turn);
}

CUresult capture_launch(const struct launch *launch)
{
    const struct launch_call *call = launch->call;
    struct capture_state state;
    int saved_errno = errno;
    capture_begin(&state);
    capture_save_before(&state);
    CUresult result = launch_issue_original(call);
    if (result == CUDA_SUCCESS)
        capture_save_after(&state);
    capture_end(&state, result);
    errno = saved_errno;
    return result;
}
