/* Launches the original or a variant, always from the captured memory. Lua decides which, and how often. */
#include "replay/replayer.h"

#include "base/clock.h"
#include "ptx/ptx.h"
#include "replay/touches.h"

#include <dlfcn.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#define LONGEST_HOLD_SECONDS 0.02

static struct replay {
    struct capture *capture;
    struct replay_options options;
    struct device device;
    struct state state;
    struct program programs[PROGRAMS];
} replay;

static double now(void)
{
    return (double)clock_now_ns(CLOCK_MONOTONIC) * 1e-9;
}

static void raise_limit(CUlimit limit, uint64_t wanted)
{
    size_t value = 0;
    if (CUDA_CALL(cuCtxGetLimit, &value, limit) == CUDA_SUCCESS && value < wanted)
        CUDA_CALL(cuCtxSetLimit, limit, wanted);
}

static bool open_device(struct device *device, struct error *err)
{
    void *library = dlopen(replay.options.driver, RTLD_NOW);
    CUcontext context = NULL;
    int major = 0, minor = 0;
    if (!library)
        return error_set(err, "%s", dlerror());
    capture_calls_find(library, dlsym);
    if (!CUDA_TRY(err, cuInit, 0) || !CUDA_TRY(err, cuDeviceGet, &device->handle, 0) ||
        !CUDA_TRY(err, cuDevicePrimaryCtxRetain, &context, device->handle) ||
        !CUDA_TRY(err, cuCtxSetCurrent, context))
        return false;
    CUDA_CALL(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device->handle);
    CUDA_CALL(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device->handle);
    device->sm = (uint32_t)(major * 10 + minor);
    return true;
}

/* A device that runs PTX has the host's memory, and would take more than there is. A small capture can ask
 * for any amount, as equal chunks are stored once. */
static bool fits_in_host(const struct capture *capture, struct error *err)
{
    const double gib = 1 << 30, room = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    struct text ptx = buffer_text(&capture->tables[TABLE_PTX]);
    struct error ignored;
    struct ptx_module *module = ptx.length ? ptx_parse(ptx, &ignored) : NULL;
    double needed = 0;
    for (uint32_t i = 0; module && i < module->variable_count; i++)
        needed += (double)module->variables[i]->bytes;
    ptx_free(module);
    CAPTURE_EACH (struct capture_region, region, capture, TABLE_REGIONS)
        needed += (double)region->size;
    return needed <= room || error_set(err, "the capture needs %.1f GiB of memory, and this machine has %.1f",
                                       needed / gib, room / gib);
}

/* The old addresses are taken first, before anything of ours can land on them. */
static bool place_memory(enum placing placing, struct error *err)
{
    struct device *device = &replay.device;
    if (replay.options.runs_ptx && !fits_in_host(replay.capture, err))
        return false;
    if (!open_device(device, err) ||
        !placement_make(&replay.state.placement, replay.capture, device->handle, placing, err) ||
        !CUDA_TRY(err, cuStreamCreate, &device->stream, CU_STREAM_NON_BLOCKING))
        return false;
    raise_limit(CU_LIMIT_STACK_SIZE, replay.capture->launch.stack_limit);
    raise_limit(CU_LIMIT_MALLOC_HEAP_SIZE, replay.capture->launch.heap_limit);
    replay.state.capture = replay.capture;
    replay.state.stream = device->stream;
    return true;
}

static bool load_program(enum program_role role, bool is_probed, struct error *err)
{
    return program_load(&replay.programs[role], role, replay.capture, &replay.device, &replay.options,
                        is_probed, err);
}

static bool open_state(enum program_role first, enum program_role second, const char *scratch,
                       struct error *err)
{
    struct pairing pairing = {.captures = {replay.capture, replay.capture},
                              .traces = {replay.programs[first].trace, replay.programs[second].trace}};
    bool ok = pairing_make(&pairing) ? state_open(&replay.state, &pairing, scratch, err)
                                     : error_set(err, "out of memory");
    pairing_free(&pairing);
    return ok;
}

static enum placing placing_wanted(void)
{
    return replay.options.relocates ? ANYWHERE : AT_OLD_ADDRESSES;
}

bool replay_start(struct capture *capture, const struct replay_options *options, const char *scratch,
                  struct replay_view *view, struct error *err)
{
    struct program *original = &replay.programs[ORIGINAL], *variant = &replay.programs[VARIANT];
    bool has_variant = options->names[VARIANT] != NULL;
    replay = (struct replay){.capture = capture, .options = *options};
    if (!place_memory(placing_wanted(), err) || !CUDA_TRY(err, cuEventCreate, &replay.device.start, 0) ||
        !CUDA_TRY(err, cuEventCreate, &replay.device.end, 0) || !load_program(ORIGINAL, false, err))
        return false;
    if (has_variant && !load_program(VARIANT, false, err))
        return false;
    if (!open_state(ORIGINAL, has_variant ? VARIANT : ORIGINAL, scratch, err))
        return false;
    if (options->variant_file && !state_keep_own_values(&replay.state, original, variant, err))
        return false;
    *view = (struct replay_view){
        .programs[ORIGINAL] = program_describe(original),
        .sm = replay.device.sm,
        .relocated = replay.state.placement.moved,
        .own_variables = BUFFER_ITEMS(variant->own_variables, uint32_t),
        .own_variable_count = BUFFER_COUNT(variant->own_variables, uint32_t),
    };
    if (has_variant)
        view->programs[VARIANT] = program_describe(variant);
    return true;
}

static atomic_bool is_queued;

/* Holds the stream until the launch is queued too, or its time would include the host's. The wait is bounded,
 * as the driver may itself wait for the stream. */
static void CUDA_CB hold(void *unused)
{
    (void)unused;
    for (double began = now(); !is_queued && now() - began < LONGEST_HOLD_SECONDS;)
        sched_yield();
}

static bool queue(const struct program *program, struct error *err)
{
    const struct device *device = &replay.device;
    is_queued = false;
    bool ok = CUDA_TRY(err, cuLaunchHostFunc, device->stream, hold, NULL) &&
              CUDA_TRY(err, cuEventRecord, device->start, device->stream) &&
              program_launch(program, replay.capture, replay.state.arguments, device->stream, err) &&
              CUDA_TRY(err, cuEventRecord, device->end, device->stream);
    is_queued = true;
    return ok;
}

/* Polls, since a wait in the driver has no time limit. */
static void await(struct trial *trial)
{
    double began = now();
    CUresult result = CUDA_CALL(cuStreamQuery, replay.device.stream);
    trial->waited = 0;
    while (result == CUDA_ERROR_NOT_READY) {
        trial->waited = now() - began;
        if (trial->waited >= trial->max_wait)
            break;
        nanosleep(&(struct timespec){.tv_nsec = (long)(fmin(trial->waited / 8, 0.01) * 1e9)}, NULL);
        result = CUDA_CALL(cuStreamQuery, replay.device.stream);
    }
    trial->timed_out = result == CUDA_ERROR_NOT_READY;
    trial->fault = result == CUDA_SUCCESS || trial->timed_out ? NULL : cuda_error_name(result);
}

bool replay_trial(struct trial *trial, struct error *err)
{
    const struct program *program = &replay.programs[trial->role];
    float milliseconds = 0;
    trial->outcome = NULL;
    if (!state_poison(&replay.state, trial->poison, trial->poison_count, err))
        return false;
    if (trial->restores_all && !state_bind(&replay.state, program, err))
        return false;
    if (!state_restore(&replay.state, trial->restores_all, err) || !queue(program, err))
        return false;
    await(trial);
    if (trial->timed_out || trial->fault)
        return true;
    if (!CUDA_TRY(err, cuEventElapsedTime, &milliseconds, replay.device.start, replay.device.end))
        return false;
    trial->time_ns = round(milliseconds * 1e6);
    trial->outcome = state_collect(&replay.state, trial->reads_all, err);
    return trial->outcome != NULL;
}

bool replay_count_stray_bytes(uint64_t *count, struct error *err)
{
    return state_count_stray_bytes(&replay.state, count, err);
}

/* The trials share one store, in which equal chunks have equal numbers. */
bool replay_outcomes_equal(const struct outcome *a, const struct outcome *b)
{
    return memcmp(a->after, b->after, replay.capture->tables[TABLE_AFTER].length) == 0;
}

void replay_free_outcome(struct outcome *outcome)
{
    free(outcome);
}

/* Scripts ask which allocation an address is in. They get true answers if each is allocated anew, which is
 * safe where memory holds no pointers. */
static enum placing placing_for_scripts(void)
{
    CAPTURE_EACH (struct capture_link, link, replay.capture, TABLE_LINKS)
        if (link->from != IN_ARGUMENTS)
            return placing_wanted();
    return AS_ALLOCATIONS;
}

static bool has_variables(const struct capture *capture)
{
    CAPTURE_EACH (struct capture_region, region, capture, TABLE_REGIONS)
        if (region->kind == CAPTURED_VARIABLE)
            return true;
    return false;
}

bool replay_once(struct capture *capture, const struct replay_options *options, const char *scratch,
                 struct trial *trial, struct error *err)
{
    enum program_role role = trial->role;
    struct program *program = &replay.programs[role];
    replay = (struct replay){.capture = capture, .options = *options};
    if (!place_memory(placing_for_scripts(), err) || !load_program(role, true, err) ||
        !open_state(role, role, scratch, err))
        return false;
    if (options->variant_file && has_variables(capture)) {
        if (!load_program(ORIGINAL, false, err) ||
            !state_keep_own_values(&replay.state, &replay.programs[ORIGINAL], program, err))
            return false;
    }
    if (!state_bind(&replay.state, program, err) || !state_restore(&replay.state, true, err) ||
        !program_launch(program, capture, replay.state.arguments, replay.device.stream, err))
        return false;
    await(trial);
    return true;
}

static bool copy_table(uint64_t to, uint64_t from, size_t count, struct error *err)
{
    return CUDA_TRY(err, cuMemcpyAsync, to, from, count * sizeof(struct touch), replay.device.stream) &&
           CUDA_TRY(err, cuStreamSynchronize, replay.device.stream);
}

bool replay_find_touched(struct capture *capture, const struct replay_options *options, const char *scratch,
                         struct trial *trial, bool *touched, struct error *err)
{
    struct program *program = &replay.programs[ORIGINAL];
    size_t count = capture_region_count(capture);
    struct touch *touches = NULL;
    CUdeviceptr table = 0;
    replay = (struct replay){.capture = capture, .options = *options};
    if (!place_memory(placing_wanted(), err) ||
        !program_load_marked(program, capture, options->names[ORIGINAL], err) ||
        !open_state(ORIGINAL, ORIGINAL, scratch, err) || !state_bind(&replay.state, program, err) ||
        !state_restore(&replay.state, true, err) ||
        !CUDA_TRY(err, cuModuleGetGlobal_v2, &table, NULL, program->module, TOUCHES_TABLE) ||
        !CUDA_TRY(err, cuMemHostAlloc, (void **)&touches, count * sizeof *touches, 0) || !touches)
        return false;
    const struct extent *places = BUFFER_ITEMS(replay.state.placement.by_new, struct extent);
    for (size_t i = 0; i < count; i++)
        touches[i] = (struct touch){places[i].address, places[i].address + places[i].size, false};
    if (!copy_table(table, (uintptr_t)touches, count, err) ||
        !program_launch(program, capture, replay.state.arguments, replay.device.stream, err))
        return false;
    await(trial);
    if (trial->timed_out || trial->fault)
        return true;
    if (!copy_table((uintptr_t)touches, table, count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        touched[places[i].value] |= touches[i].was_touched != 0;
    return true;
}
