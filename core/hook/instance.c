#include "hook/instance.h"

#include "hook/allocations.h"
#include "hook/context.h"
#include "hook/recorder.h"

#include <stdlib.h>

/* ptxas raises a lower limit to this, with a warning. */
enum { FEWEST_REGISTERS = 24 };

static _Atomic uint64_t attribute_changes = 1;

struct instance *instance_new(struct function *function, struct context *context)
{
    struct instance *instance = calloc(1, sizeof *instance);
    if (instance) {
        instance->function = function;
        instance->context = context;
        pthread_mutex_init(&instance->lock, NULL);
    }
    return instance;
}

static int attribute_of(CUfunction function, CUfunction_attribute attribute)
{
    int value = 0;
    driver.cuFuncGetAttribute(&value, attribute, function);
    return value;
}

static uint32_t occupancy_of(CUfunction function, const struct launch_shape *shape)
{
    int blocks = 0;
    driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, (int)shape_threads(shape),
                                                       shape->shared);
    return (uint32_t)blocks;
}

static void identify(struct instance *instance, CUfunction handle)
{
    CUkernel kernel = instance->function->kernel;
    instance->original = handle;
    if ((void *)handle == (void *)kernel &&
        driver.cuKernelGetFunction(&instance->original, kernel) != CUDA_SUCCESS)
        return;
    instance->resources = (struct resources){
        .registers = attribute_of(instance->original, CU_FUNC_ATTRIBUTE_NUM_REGS),
        .local_bytes = attribute_of(instance->original, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES),
        .shared_bytes = attribute_of(instance->original, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES),
    };
    instance->kernel = kernel_find(instance->function, instance->context->sm, instance->resources);
}

struct kernel *instance_kernel(struct instance *instance, CUfunction handle, const struct launch_shape *shape,
                               uint32_t *blocks_per_sm)
{
    pthread_mutex_lock(&instance->lock);
    if (!instance->kernel)
        identify(instance, handle);
    struct kernel *kernel = instance->kernel;
    if (kernel && (instance->occupancy.threads != shape_threads(shape) ||
                   instance->occupancy.shared != shape->shared)) {
        instance->occupancy.threads = shape_threads(shape);
        instance->occupancy.shared = shape->shared;
        instance->occupancy.blocks_per_sm = occupancy_of(instance->original, shape);
    }
    *blocks_per_sm = instance->occupancy.blocks_per_sm;
    pthread_mutex_unlock(&instance->lock);
    return kernel;
}

static void *option_value(size_t number)
{
    return (void *)number; /* NOLINT(performance-no-int-to-ptr): the driver takes numbers so */
}

static bool compile(const char *ptx, struct assembler_options assembler, CUmodule *module, struct error *err)
{
    char log[512] = "";
    CUjit_option names[5] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[5] = {log, option_value(sizeof log)};
    unsigned count = 2;
    if (assembler.optimization >= 0) {
        names[count] = CU_JIT_OPTIMIZATION_LEVEL;
        values[count++] = option_value((size_t)assembler.optimization);
    }
    if (assembler.max_registers) {
        names[count] = CU_JIT_MAX_REGISTERS;
        values[count++] = option_value(assembler.max_registers);
    }
    if (assembler.loads_bypass_l1) {
        names[count] = CU_JIT_CACHE_MODE;
        values[count++] = option_value(CU_JIT_CACHE_OPTION_CG);
    }
    CUresult result = driver.cuModuleLoadDataEx(module, ptx, count, names, values);
    if (result == CUDA_SUCCESS)
        return true;
    *module = NULL;
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return error_set(
            err, "its PTX is newer than the driver; update the driver, or build with an older toolkit");
    log[strcspn(log, "\n")] = '\0';
    return error_set(err, "the driver did not take the probed PTX: %s %s", driver_error_name(result), log);
}

static bool load(struct instance *instance, struct replacement *replacement, uint32_t max_registers,
                 struct error *err)
{
    struct assembler_options assembler;
    struct spliced *spliced = kernel_splice(instance->kernel, instance->function, instance->context->sm,
                                            max_registers, &assembler, err);
    if (!spliced)
        return false;
    CUfunction function = instance->original;
    bool ok =
        spliced->ptx.count == 0 ||
        (compile(SPLICED_ITEMS(spliced, ptx, char), assembler, &replacement->module, err) &&
         DRIVER_TRY(err, cuModuleGetFunction, &function, replacement->module, instance->function->symbol) &&
         variables_share(instance, replacement->module, spliced, err));
    if (ok) {
        replacement->function = function;
        replacement->max_threads = attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    }
    free(spliced);
    return ok;
}

/* An attribute that is compiled in is the same in both, and so is never set. */
static void copy_attributes(const struct instance *instance, struct replacement *replacement)
{
    static const CUfunction_attribute settable[] = {
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    };
    replacement->attributes_seen = attribute_changes;
    for (size_t i = 0; i < COUNT_OF(settable); i++) {
        int wanted = attribute_of(instance->original, settable[i]);
        if (wanted != attribute_of(replacement->function, settable[i]))
            driver.cuFuncSetAttribute(replacement->function, settable[i], wanted);
    }
    int cache_config = instance->function->cache_config;
    if (cache_config >= 0)
        driver.cuFuncSetCacheConfig(replacement->function, (CUfunc_cache)cache_config);
}

static bool prepare(struct instance *instance, struct replacement *replacement, uint32_t max_registers)
{
    struct error err;
    if (!replacement->function && !replacement->reason && !load(instance, replacement, max_registers, &err))
        replacement->reason = recorder_text(text_of(err.message));
    if (replacement->function && replacement->module && replacement->attributes_seen != attribute_changes)
        copy_attributes(instance, replacement);
    return replacement->function != NULL;
}

/* Whether the added registers leave room for the launch. */
static bool fits(const struct instance *instance, const struct replacement *replacement,
                 const struct launch_shape *shape)
{
    if (!replacement->module)
        return true;
    if (shape_threads(shape) > (uint32_t)replacement->max_threads)
        return false;
    return !shape->cooperative ||
           (uint64_t)occupancy_of(replacement->function, shape) * instance->context->multiprocessors >=
               shape_blocks(shape);
}

CUfunction instance_probed(struct instance *instance, const struct launch_shape *shape, uint32_t *reason)
{
    /* Registers are handed out in eights, so the original's count may as well be rounded up. */
    uint32_t own_registers = ((uint32_t)instance->resources.registers + 7) / 8 * 8;
    own_registers = own_registers < FEWEST_REGISTERS ? FEWEST_REGISTERS
                    : own_registers > 255            ? 255
                                                     : own_registers;
    pthread_mutex_lock(&instance->lock);
    struct replacement *chosen = &instance->roomy;
    if (prepare(instance, chosen, 0) && !fits(instance, chosen, shape))
        prepare(instance, chosen = &instance->tight, own_registers);
    CUfunction function = chosen->function;
    *reason = chosen->reason;
    pthread_mutex_unlock(&instance->lock);
    return function;
}

void instance_note_attribute_change(void)
{
    attribute_changes++;
}

void instance_unload(struct instance *instance)
{
    CUmodule modules[] = {instance->roomy.module, instance->tight.module};
    struct context_scope scope;
    if ((!modules[0] && !modules[1]) || !context_enter(instance->context->handle, &scope))
        return;
    for (size_t i = 0; i < COUNT_OF(modules); i++)
        if (modules[i])
            driver.cuModuleUnload(modules[i]);
    context_leave(&scope);
}

void instance_free(struct instance *instance)
{
    for (size_t i = 0; i < BUFFER_COUNT(instance->variables, CUdeviceptr); i++)
        allocations_remove(BUFFER_ITEMS(instance->variables, CUdeviceptr)[i], 1);
    buffer_free(&instance->variables);
    pthread_mutex_destroy(&instance->lock);
    free(instance);
}
