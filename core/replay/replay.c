/* Runs the original, and perhaps a variant: once to warm up, and then timed, always from the captured memory.
 */
#include "replay/replayer.h"

#include "base/clock.h"

#include <dlfcn.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

/* In seconds. A variant that is this much slower than the original is taken to be stuck. */
#define LONGEST_HOLD 0.02
#define LEAST_PATIENCE 10.0
#define PATIENCE_FACTOR 100.0

enum { ORIGINAL, VARIANT };

/* What became of one program's runs. */
struct trial {
    struct program program;
    uint32_t *first;     /* these two are as TABLE_AFTER */
    uint32_t *different; /* a repeat beyond the tolerance, or else the first that differs at all */
    bool is_unsteady;    /* it is beyond */
    uint32_t runs_differing;
    uint64_t stray_bytes;
    double longest_wait;
    char failure[96];
    struct buffer times; /* double, in ns */
};

static struct replay {
    struct capture *capture;
    const struct options *options;
    struct device device;
    struct state state;
    struct trial trials[2];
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
    void *library = dlopen(replay.options->driver, RTLD_NOW);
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

/* The old addresses are taken first, before anything of ours can land on them. */
static bool start(enum placing placing, struct error *err)
{
    struct device *device = &replay.device;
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

static bool open_state(const struct program *first, const struct program *second, const char *scratch,
                       struct error *err)
{
    struct pairing pairing = {.captures = {replay.capture, replay.capture},
                              .traces = {first->trace, second->trace}};
    bool ok = (pairing_make(&pairing) || error_set(err, "out of memory")) &&
              findings_check_names(&pairing, &replay.options->comparing, err) &&
              state_open(&replay.state, &pairing, scratch, err);
    pairing_free(&pairing);
    return ok;
}

static atomic_bool is_queued;

/* Holds the stream until the launch is queued too, or its time would include the host's. The wait is bounded,
 * as the driver may itself wait for the stream. */
static void CUDA_CB hold(void *unused)
{
    (void)unused;
    for (double began = now(); !is_queued && now() - began < LONGEST_HOLD;)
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

/* False sets the trial's failure. */
static bool await(struct trial *trial, double patience)
{
    double began = now(), waited = 0;
    CUresult result;
    while ((result = CUDA_CALL(cuStreamQuery, replay.device.stream)) == CUDA_ERROR_NOT_READY &&
           (waited = now() - began) < patience)
        nanosleep(&(struct timespec){.tv_nsec = (long)(fmin(waited / 8, 0.01) * 1e9)}, NULL);
    trial->longest_wait = fmax(trial->longest_wait, waited);
    if (result == CUDA_ERROR_NOT_READY)
        snprintf(trial->failure, sizeof trial->failure, "did not end within %.3g s; see --max-wait",
                 patience);
    else if (result != CUDA_SUCCESS)
        snprintf(trial->failure, sizeof trial->failure, "faulted with %s", cuda_error_name(result));
    return result == CUDA_SUCCESS;
}

static struct outcome replayed(const uint32_t *after)
{
    return state_outcome(&replay.state, after);
}

static bool compare_runs(const struct trial *trial, const struct outcome outcomes[SIDES], bool *has_mismatch,
                         struct error *err)
{
    const struct trace *const traces[SIDES] = {replay.trials[ORIGINAL].program.trace, trial->program.trace};
    struct comparison comparison = {0};
    bool ok = compare_outcomes(&comparison, outcomes, traces, &replay.options->comparing, err);
    *has_mismatch = comparison_has_mismatch(&comparison);
    comparison_free(&comparison);
    return ok;
}

/* Equal chunks have equal numbers. */
static bool note_outputs(struct trial *trial, bool everything, struct error *err)
{
    uint32_t *after = NULL;
    bool ok = state_collect(&replay.state, everything, &after, err);
    bool differs =
        ok && trial->first && memcmp(after, trial->first, replay.capture->tables[TABLE_AFTER].length) != 0;
    uint32_t **kept = trial->first ? NULL : &trial->first;
    trial->runs_differing += differs;
    if (differs && !trial->is_unsteady) {
        ok = compare_runs(trial, (struct outcome[]){replayed(trial->first), replayed(after)},
                          &trial->is_unsteady, err);
        kept = trial->is_unsteady || !trial->different ? &trial->different : NULL;
    }
    free(kept ? *kept : after);
    if (kept)
        *kept = after;
    return ok;
}

/* All the memory is read after the first and the last run. Between them, only what was seen to change. */
static bool run_trial(struct trial *trial, double patience, struct error *err)
{
    uint32_t repeats = replay.options->repeats;
    if (!state_bind(&replay.state, &trial->program, err))
        return false;
    for (uint32_t run = 0; run <= repeats; run++) {
        float milliseconds = 0;
        if (!state_restore(&replay.state, run == 0, err) || !queue(&trial->program, err))
            return false;
        if (!await(trial, patience))
            return true;
        if (!CUDA_TRY(err, cuEventElapsedTime, &milliseconds, replay.device.start, replay.device.end) ||
            !note_outputs(trial, run == 0 || run == repeats, err))
            return false;
        if (run > 0)
            buffer_append(&trial->times, &(double){round(milliseconds * 1e6)}, sizeof(double));
    }
    return state_count_strays(&replay.state, &trial->stray_bytes, err);
}

static void describe_program(struct buffer *json, const struct program *program)
{
    static const struct {
        const char *key;
        CUfunction_attribute attribute;
    } resources[] = {{"registers", CU_FUNC_ATTRIBUTE_NUM_REGS},
                     {"stack_bytes", CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES},
                     {"shared_bytes", CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES}};
    int value = 0;
    json_string(json, "symbol", program->symbol);
    json_string(json, "code", program->is_from_ptx ? "ptx" : "cubin");
    json_triple(json, "grid", program->grid);
    json_triple(json, "block", program->block);
    json_number(json, "shared", program->shared);
    for (size_t i = 0; i < COUNT_OF(resources); i++)
        if (CUDA_CALL(cuFuncGetAttribute, &value, resources[i].attribute, program->function) == CUDA_SUCCESS)
            json_number(json, resources[i].key, value);
    if (CUDA_CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &value, program->function,
                  (int)(program->block[0] * program->block[1] * program->block[2]),
                  program->shared) == CUDA_SUCCESS)
        json_number(json, "blocks_per_sm", value);
}

static bool describe_runs(struct buffer *json, const struct trial *trial, struct outcome reference,
                          struct error *err)
{
    const struct trace *const traces[SIDES] = {replay.trials[ORIGINAL].program.trace, trial->program.trace};
    const struct compare_options *comparing = &replay.options->comparing;
    json_open(json, "times_ns", '[');
    for (size_t i = 0; i < BUFFER_COUNT(trial->times, double); i++)
        json_number(json, NULL, BUFFER_ITEMS(trial->times, double)[i]);
    json_close(json, ']');
    json_number(json, "stray_bytes", (double)trial->stray_bytes);
    json_number(json, "repeats_differing", trial->runs_differing);
    return findings_compare(json, "comparison", (struct outcome[]){reference, replayed(trial->first)}, traces,
                            comparing, err) &&
           (!trial->different ||
            findings_compare(json, "repeat_comparison",
                             (struct outcome[]){replayed(trial->first), replayed(trial->different)}, traces,
                             comparing, err));
}

static bool try(struct buffer *json, const char *key, struct trial *trial, struct outcome reference,
                double patience, struct error *err)
{
    json_open(json, key, '{');
    describe_program(json, &trial->program);
    if (!run_trial(trial, patience, err) || (!*trial->failure && !describe_runs(json, trial, reference, err)))
        return false;
    if (*trial->failure)
        json_string(json, "failure", trial->failure);
    json_close(json, '}');
    return true;
}

/* `*after` stays NULL if the run fails. Its comparison with `reference` goes under `key`. */
static bool run_poisoned(struct buffer *json, const char *key, struct trial *trial, struct outcome reference,
                         double patience, uint32_t **after, struct error *err)
{
    const struct trace *const traces[SIDES] = {replay.trials[ORIGINAL].program.trace, trial->program.trace};
    if (!state_bind(&replay.state, &trial->program, err) || !state_restore(&replay.state, true, err) ||
        !queue(&trial->program, err))
        return false;
    json_open(json, key, '{');
    if (!await(trial, patience))
        json_string(json, "failure", trial->failure);
    else if (!state_collect(&replay.state, true, after, err) ||
             !findings_compare(json, "comparison", (struct outcome[]){reference, replayed(*after)}, traces,
                               &replay.options->comparing, err))
        return false;
    json_close(json, '}');
    return true;
}

/* A store of the value that was there changes nothing, and nor does its absence. So each runs once more, with
 * other bytes in the arrays that the original only writes. That shows something only if the original still
 * gives its outputs, as it may read those bytes through another pointer. */
static bool try_poisoned(struct buffer *json, double patience, struct error *err)
{
    struct trial *original = &replay.trials[ORIGINAL], *variant = &replay.trials[VARIANT];
    struct outcome plain = replayed(original->first);
    uint32_t *after[2] = {NULL, NULL};
    bool has_changed = true;
    replay.state.is_poisoned = true;
    json_open(json, "poisoned", '{');
    bool ok =
        run_poisoned(json, "original", original, plain, patience, &after[ORIGINAL], err) &&
        (!after[ORIGINAL] ||
         compare_runs(original, (struct outcome[]){plain, replayed(after[ORIGINAL])}, &has_changed, err)) &&
        (has_changed || !replay.options->has_variant ||
         run_poisoned(json, "variant", variant, replayed(after[ORIGINAL]), patience, &after[VARIANT], err));
    json_close(json, '}');
    free(after[ORIGINAL]);
    free(after[VARIANT]);
    return ok;
}

static bool wants_poison(void)
{
    bool has_outputs = false;
    CAPTURE_EACH (uint32_t, after, replay.capture, TABLE_AFTER)
        has_outputs |= *after != UNCHANGED;
    return !replay.options->skips_poison && replay.state.write_only.length && !replay.capture->launch.fault &&
           !*replay.trials[VARIANT].failure && (replay.options->has_variant || !has_outputs);
}

/* A variant answers to the original on this device, which may round otherwise than the captured one. */
bool replay_and_compare(struct capture *capture, const struct options *options, const char *scratch,
                        struct buffer *json, struct error *err)
{
    struct trial *original = &replay.trials[ORIGINAL], *variant = &replay.trials[VARIANT];
    replay = (struct replay){.capture = capture, .options = options};
    if (!start(options->relocates ? ANYWHERE : AT_OLD_ADDRESSES, err) ||
        !CUDA_TRY(err, cuEventCreate, &replay.device.start, 0) ||
        !CUDA_TRY(err, cuEventCreate, &replay.device.end, 0) ||
        !program_load_original(&original->program, capture, &replay.device, options, false, err) ||
        (options->has_variant &&
         !program_load_variant(&variant->program, capture, &replay.device, options, false, err)) ||
        !open_state(&original->program, options->has_variant ? &variant->program : &original->program,
                    scratch, err))
        return false;
    json_number(json, "sm", replay.device.sm);
    json_number(json, "relocated", replay.state.placement.moved);
    json_open(json, "own_variables", '[');
    if (options->variant &&
        !state_keep_own_values(&replay.state, &original->program, &variant->program, json, err))
        return false;
    json_close(json, ']');
    double limit = options->max_wait;
    if (!try(json, "original", original, captured_outcome(capture), limit ? limit : INFINITY, err))
        return false;
    limit = limit ? limit : fmax(LEAST_PATIENCE, PATIENCE_FACTOR * original->longest_wait);
    return *original->failure ||
           ((!options->has_variant || try(json, "variant", variant, replayed(original->first), limit, err)) &&
            (!wants_poison() || try_poisoned(json, limit, err)));
}

/* Scripts ask which allocation an address is in. They get true answers if each is allocated anew, which is
 * safe where memory holds no pointers. */
static enum placing placing_for_scripts(void)
{
    CAPTURE_EACH (struct capture_link, link, replay.capture, TABLE_LINKS)
        if (link->from != IN_ARGUMENTS)
            return replay.options->relocates ? ANYWHERE : AT_OLD_ADDRESSES;
    return AS_ALLOCATIONS;
}

static bool keep_own_values(struct program *variant, struct error *err)
{
    struct program *original = &replay.trials[ORIGINAL].program;
    CAPTURE_EACH (struct capture_region, region, replay.capture, TABLE_REGIONS)
        if (region->kind == CAPTURED_VARIABLE)
            return program_load_original(original, replay.capture, &replay.device, replay.options, false,
                                         err) &&
                   state_keep_own_values(&replay.state, original, variant, NULL, err);
    return true;
}

bool replay_once(struct capture *capture, const struct options *options, const char *scratch,
                 struct error *err)
{
    struct trial *trial = &replay.trials[options->has_variant ? VARIANT : ORIGINAL];
    struct program *program = &trial->program;
    replay = (struct replay){.capture = capture, .options = options};
    return start(placing_for_scripts(), err) &&
           (options->has_variant ? program_load_variant : program_load_original)(
               program, capture, &replay.device, options, true, err) &&
           open_state(program, program, scratch, err) &&
           (!options->variant || keep_own_values(program, err)) && state_bind(&replay.state, program, err) &&
           state_restore(&replay.state, true, err) &&
           program_launch(program, capture, replay.state.arguments, replay.device.stream, err) &&
           (await(trial, INFINITY) || error_set(err, "%s %s", program->name, trial->failure));
}
