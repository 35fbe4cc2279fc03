#include "hook/code/load.h"

#include "hook/code/ptxas.h"
#include "hook/device/dependents.h"
#include "hook/drain/drain.h"
#include "hook/driver/thread.h"
#include "hook/record/recorder.h"
#include "hook/record/session.h"

#include <semaphore.h>
#include <stdlib.h>

enum { POLL_NS = 20000000, LOG_BYTES = 512, BLIND_WAITS = 6 };

struct load {
    _Atomic int owners;
    sem_t signal;
    bool ended; /* the signal has been taken */
    int64_t started_ns;
    CUcontext context;
    uint32_t sm;
    struct assembler_options assembler;
    const char *symbol;

    CUmodule module;
    CUfunction function;
    struct error failure;
    char ptx[]; /* and then the symbol */
};

static void *option_value(size_t number)
{
    return (void *)number; /* NOLINT(performance-no-int-to-ptr): the driver takes numbers so */
}

static bool assemble(struct load *load)
{
    struct buffer cubin = {0};
    CUmodule module = NULL;
    bool ok = ptxas_assemble(load->ptx, load->sm, load->assembler, &cubin, &load->failure) &&
              DRIVER_TRY(&load->failure, cuModuleLoadData, &module, cubin.data);
    buffer_free(&cubin);
    load->module = ok ? module : NULL;
    return ok;
}

static CUresult compile_in_driver(struct load *load, char log[LOG_BYTES])
{
    CUjit_option names[5] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[5] = {log, option_value(LOG_BYTES - 1)};
    unsigned count = 2;
    if (load->assembler.optimization >= 0) {
        names[count] = CU_JIT_OPTIMIZATION_LEVEL;
        values[count++] = option_value((size_t)load->assembler.optimization);
    }
    if (load->assembler.max_registers) {
        names[count] = CU_JIT_MAX_REGISTERS;
        values[count++] = option_value(load->assembler.max_registers);
    }
    if (load->assembler.loads_bypass_l1) {
        names[count] = CU_JIT_CACHE_MODE;
        values[count++] = option_value(CU_JIT_CACHE_OPTION_CG);
    }
    CUmodule module = NULL;
    CUresult result = driver.cuModuleLoadDataEx(&module, load->ptx, count, names, values);
    load->module = result == CUDA_SUCCESS ? module : NULL;
    return result;
}

/* Compilers write their own version, whatever the code needs. A driver refuses an instruction that is newer
 * than the version given, so claiming an older one is safe. No release has had a minor version of 9. */
static bool compile_as_older(struct load *load, char log[LOG_BYTES])
{
    char *major = load->ptx + strlen(".version "), *minor = major + 2;
    CUresult result = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    while (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION && major[1] == '.' && *major >= '7') {
        if (*minor == '0') {
            --*major;
            *minor = '8';
        } else {
            --*minor;
        }
        result = compile_in_driver(load, log);
    }
    return result == CUDA_SUCCESS;
}

static bool compile(struct load *load)
{
    char log[LOG_BYTES] = "";
    CUresult result = compile_in_driver(load, log);
    if (result == CUDA_SUCCESS)
        return true;
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
        if (assemble(load) || compile_as_older(load, log))
            return true;
        return error_prefix(&load->failure, "its PTX is newer than the driver");
    }
    if (result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND || result == CUDA_ERROR_JIT_COMPILATION_DISABLED) {
        if (assemble(load))
            return true;
        return error_prefix(&load->failure,
                            "the driver's compiler is missing, or CUDA_DISABLE_PTX_JIT is set");
    }
    log[strcspn(log, "\n")] = '\0';
    if (result == CUDA_ERROR_INVALID_PTX)
        recorder_notice(
            true,
            "the probed PTX of %s is not valid, perhaps through an nt.asm; `neutrino splice` prints it: %s",
            load->symbol, log);
    return error_set(&load->failure, "the driver did not take the probed PTX: %s %s",
                     driver_error_name(result), log);
}

/* With lazy loading, it is asking for the function that puts its code on the device. */
static void *run(void *argument)
{
    struct load *load = argument;
    struct context_scope scope;
    CUfunction function = NULL;
    error_set(&load->failure, "its context cannot be made current");
    if (context_enter(load->context, &scope)) {
        if (compile(load) &&
            DRIVER_TRY(&load->failure, cuModuleGetFunction, &function, load->module, load->symbol))
            load->function = function;
        context_leave(&scope);
    }
    sem_post(&load->signal);
    load_release(load);
    return NULL;
}

struct load *load_start(const struct context *context, const char *ptx, const char *symbol,
                        struct assembler_options assembler, struct error *err)
{
    size_t ptx_size = strlen(ptx) + 1, symbol_size = strlen(symbol) + 1;
    struct load *load = calloc(1, sizeof *load + ptx_size + symbol_size);
    if (!load) {
        error_set(err, "out of memory");
        return NULL;
    }
    load->owners = 2;
    load->started_ns = thread_clock_ns();
    load->context = context->handle;
    load->sm = context->sm;
    load->assembler = assembler;
    memcpy(load->ptx, ptx, ptx_size);
    load->symbol = memcpy(load->ptx + ptx_size, symbol, symbol_size);
    sem_init(&load->signal, 0, 0);
    pthread_t thread;
    if (!thread_start(&thread, "neutrino-load", run, load, err)) {
        free(load);
        return NULL;
    }
    pthread_detach(thread);
    return load;
}

/* A running kernel may hold up a load. The drain shows that, but only for kernels that have events. If some
 * have none, a load that is held up looks just like a slow compilation, so it gets several times as long. */
static bool is_held_up(const struct load *load)
{
    uint64_t waited = (uint64_t)(thread_clock_ns() - load->started_ns);
    if (waited <= session.max_wait_ns)
        return false;
    bool is_blind = !session.times || dependents_went_without_events;
    return drain_has_stalled() || (is_blind && waited / BLIND_WAITS > session.max_wait_ns);
}

bool load_wait(struct load *load, struct error *err)
{
    while (!load->ended) {
        bool gives_up = is_held_up(load);
        struct timespec deadline = thread_deadline(gives_up ? 0 : POLL_NS);
        load->ended = sem_clockwait(&load->signal, CLOCK_MONOTONIC, &deadline) == 0;
        if (gives_up && !load->ended)
            return error_set(err, "the driver would not load its probed code while an earlier kernel was "
                                  "running; raise --max-wait, unless that kernel waits for this one");
    }
    return true;
}

bool load_result(const struct load *load, CUmodule *module, CUfunction *function, struct error *err)
{
    *module = load->module;
    *function = load->function;
    if (!load->function)
        return error_set(err, "%s", load->failure.message);
    return true;
}

void load_release(struct load *load)
{
    if (!load || --load->owners > 0)
        return;
    sem_destroy(&load->signal);
    free(load);
}
