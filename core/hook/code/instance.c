#include "hook/code/instance.h"

#include "base/demangle.h"
#include "base/list.h"
#include "hook/code/load.h"
#include "hook/code/stack.h"
#include "hook/device/allocations.h"
#include "hook/device/context.h"
#include "hook/drain/calls.h"
#include "hook/record/recorder.h"

#include <stdlib.h>

/* ptxas raises a lower limit to this, with a warning. */
enum { FEWEST_REGISTERS = 24 };

enum { MOST_REGISTERS = 255, FORMS = 4, NAME_BYTES = 200 };

static _Atomic uint64_t attribute_changes = 1;

/* The instances with a load that was put off. The lock comes before an instance's own. */
static pthread_mutex_t put_off_lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer put_off;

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

static void identify(struct instance *instance, CUfunction handle)
{
    CUkernel kernel = instance->function->kernel;
    instance->original = handle;
    if ((void *)handle == (void *)kernel &&
        driver.cuKernelGetFunction(&instance->original, kernel) != CUDA_SUCCESS)
        return;
    int registers = 0;
    instance->is_invalid = driver.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS,
                                                     instance->original) == CUDA_ERROR_INVALID_PTX;
    instance->resources = (struct resources){
        .registers = registers,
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
    const struct launch_shape runs = kernel ? kernel_shape(kernel, shape) : *shape;
    if (kernel &&
        (instance->occupancy.threads != shape_threads(&runs) || instance->occupancy.shared != runs.shared)) {
        instance->occupancy.threads = shape_threads(&runs);
        instance->occupancy.shared = runs.shared;
        instance->occupancy.blocks_per_sm = residency_per_sm(instance->original, &runs);
    }
    *blocks_per_sm = instance->occupancy.blocks_per_sm;
    pthread_mutex_unlock(&instance->lock);
    return kernel;
}

static void note_family(const struct instance *instance)
{
    char name[NAME_BYTES];
    struct error remark;
    const char *symbol = instance->function->symbol;
    error_set(&remark, "the counts of %s include those of the kernels that it launches, as its time does",
              demangle(symbol, name, sizeof name) ? name : symbol);
    recorder_remark(remark.message);
}

static bool load_spliced(struct instance *instance, struct replacement *replacement, struct load *load,
                         struct error *err)
{
    if (replacement->spliced->ptx.count == 0) {
        replacement->function = instance->original;
        return true;
    }
    /* The probed form would fail too, and the probes would be blamed. */
    if (instance->is_invalid)
        return error_set(err, "the driver refuses the kernel even without probes");
    load->ptx = SPLICED_ITEMS(replacement->spliced, ptx, char);
    replacement->has_children = strstr(load->ptx, SPLICED_CHILD) != NULL;
    load->instance = instance;
    load->spliced = replacement->spliced;
    load->symbol = instance->function->symbol;
    load->assembler = replacement->assembler;
    bool is_loaded = load_function(instance->context, load, err);
    replacement->module = load->module;
    if (!is_loaded || !variables_share(instance, load->module, replacement->spliced, err))
        return false;
    if (strstr(load->ptx, SPLICED_GET_BUFFER))
        note_family(instance);
    replacement->function = load->function;
    replacement->max_threads = attribute_of(load->function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    return true;
}

/* A load that is put off keeps its PTX, to be tried again. */
static void build(struct instance *instance, struct replacement *replacement, struct probed_form form)
{
    struct error err;
    struct load load = {.is_put_off = replacement->spliced != NULL};
    if (!replacement->spliced)
        replacement->spliced = kernel_splice(instance->kernel, instance->function, instance->context->sm,
                                             form, &replacement->assembler, &err);
    bool ok = replacement->spliced && load_spliced(instance, replacement, &load, &err);
    replacement->reason = ok ? 0 : recorder_text(text_of(err.message));
    if (load.is_put_off)
        return;
    free(replacement->spliced);
    replacement->spliced = NULL;
}

/* False if any is put off again. */
static bool load_put_off(struct instance *instance)
{
    struct context_scope scope;
    bool are_done = true;
    if (!context_enter(instance->context->handle, &scope))
        return false;
    pthread_mutex_lock(&instance->lock);
    for (size_t i = 0; i < FORMS; i++) {
        struct replacement *replacement = &instance->replacements[i / 2][i % 2];
        if (replacement->spliced)
            build(instance, replacement, (struct probed_form){0});
        are_done &= !replacement->spliced;
    }
    pthread_mutex_unlock(&instance->lock);
    context_leave(&scope);
    return are_done;
}

/* A kernel that others wait for may never be launched in an idle context. The program's own waits leave one.
 */
static void load_all_put_off(void)
{
    if (pthread_mutex_trylock(&put_off_lock) != 0)
        return;
    for (size_t i = list_count(&put_off); i-- > 0;) {
        struct instance *instance = BUFFER_ITEMS(put_off, struct instance *)[i];
        if (instance->context->job_count == 0 && load_put_off(instance))
            list_remove(&put_off, instance);
    }
    if (list_count(&put_off) == 0)
        calls_after_wait = NULL;
    pthread_mutex_unlock(&put_off_lock);
}

static void list_as_put_off(struct instance *instance, bool is_listed)
{
    pthread_mutex_lock(&put_off_lock);
    list_remove(&put_off, instance);
    if (is_listed && list_add(&put_off, instance))
        calls_after_wait = load_all_put_off;
    pthread_mutex_unlock(&put_off_lock);
}

/* An attribute that is compiled in is the same in both, and so is never set. */
static void match_attributes(CUfunction copy, CUfunction original)
{
    for (size_t i = 0; i < COUNT_OF(settable_attributes); i++) {
        int wanted = attribute_of(original, settable_attributes[i]);
        if (wanted != attribute_of(copy, settable_attributes[i]))
            driver.cuFuncSetAttribute(copy, settable_attributes[i], wanted);
    }
}

/* The copies of the kernels that it launches may need the shared memory that their originals were allowed. */
static void match_children(const struct instance *instance, CUmodule copies)
{
    unsigned count = 0;
    CUmodule module = NULL;
    if (FORWARD(cuModuleGetFunctionCount, &count, copies) ||
        driver.cuFuncGetModule(&module, instance->original))
        return;
    CUfunction *functions = calloc(count, sizeof(CUfunction));
    if (!functions || FORWARD(cuModuleEnumerateFunctions, functions, count, copies))
        count = 0;
    for (unsigned i = 0; i < count; i++) {
        const char *name = "";
        const char *end = FORWARD(cuFuncGetName, &name, functions[i]) ? NULL : strstr(name, SPLICED_CHILD);
        char *own = end ? strndup(name, (size_t)(end - name)) : NULL;
        CUfunction original = NULL, copy = NULL;
        if (own && !driver.cuModuleGetFunction(&original, module, own) &&
            !driver.cuModuleGetFunction(&copy, copies, name))
            match_attributes(copy, original);
        free(own);
    }
    free(functions);
}

static void copy_attributes(const struct instance *instance, struct replacement *replacement)
{
    replacement->attributes_seen = attribute_changes;
    replacement->residencies.count = 0;
    match_attributes(replacement->function, instance->original);
    if (replacement->has_children)
        match_children(instance, replacement->module);
    int cache_config = instance->function->cache_config;
    if (cache_config >= 0)
        driver.cuFuncSetCacheConfig(replacement->function, (CUfunc_cache)cache_config);
}

static bool prepare(struct instance *instance, struct replacement *replacement, struct probed_form form)
{
    if (replacement->spliced || (!replacement->function && !replacement->reason))
        build(instance, replacement, form);
    if (replacement->function && replacement->module && replacement->attributes_seen != attribute_changes)
        copy_attributes(instance, replacement);
    return replacement->function != NULL;
}

/* Whether the added registers leave room for the block, and for the whole grid at once if the original has.
 */
static bool fits(const struct instance *instance, struct replacement *replacement,
                 const struct launch_shape *shape, struct frame_launch *frame)
{
    frame->probed_blocks_per_sm = frame->blocks_per_sm;
    if (!replacement->module)
        return true;
    if (shape_threads(shape) > (uint32_t)replacement->max_threads)
        return false;
    struct residency residency = residency_of(&replacement->residencies, instance->context,
                                              instance->original, replacement->function, shape);
    frame->probed_blocks_per_sm = residency.blocks_per_sm;
    return shape_blocks(shape) <= residency.probed_blocks || shape_blocks(shape) > residency.original_blocks;
}

CUfunction instance_probed(struct instance *instance, const struct launch_shape *shape,
                           struct frame_launch *frame)
{
    static struct constant_text no_room = {"its probes leave no room for its block, or for all its blocks at "
                                           "once, which may wait for each other; "
                                           "use fewer probes",
                                           0};
    /* Registers are handed out in eights, so the original's count may as well be rounded up. */
    uint32_t rounded = ((uint32_t)instance->resources.registers + 7) / 8 * 8;
    uint32_t own_registers = (uint32_t)smaller(larger(rounded, FEWEST_REGISTERS), MOST_REGISTERS);
    CUfunction function = NULL;
    bool is_light = frame->is_light, is_put_off = false;
    pthread_mutex_lock(&instance->lock);
    for (int is_tight = 0; is_tight < 2 && !function && !frame->reason; is_tight++) {
        struct replacement *replacement = &instance->replacements[is_light][is_tight];
        if (prepare(instance, replacement, (struct probed_form){is_tight ? own_registers : 0, is_light}) &&
            fits(instance, replacement, shape, frame))
            function = replacement->function;
        frame->reason = replacement->reason;
        is_put_off = replacement->spliced != NULL;
    }
    pthread_mutex_unlock(&instance->lock);
    if (!function && !frame->reason)
        frame->reason = recorder_constant(&no_room);
    if (is_put_off)
        list_as_put_off(instance, true);
    struct error err;
    if (!function || !instance->kernel->spliced->probes_recursion || stack_make_room(instance->context, &err))
        return function;
    frame->reason = recorder_text(text_of(err.message));
    return NULL;
}

void instance_note_attribute_change(void)
{
    attribute_changes++;
}

void instance_give_up_modules(struct instance *instance, struct buffer *modules)
{
    list_as_put_off(instance, false);
    pthread_mutex_lock(&instance->lock);
    for (size_t i = 0; i < FORMS; i++) {
        struct replacement *replacement = &instance->replacements[i / 2][i % 2];
        struct loaded_module loaded = {instance->context->handle, replacement->module};
        if (loaded.module && buffer_append(modules, &loaded, sizeof loaded))
            *replacement = (struct replacement){0};
    }
    pthread_mutex_unlock(&instance->lock);
}

void instance_free(struct instance *instance)
{
    list_as_put_off(instance, false);
    for (size_t i = 0; i < BUFFER_COUNT(instance->variables, CUdeviceptr); i++)
        allocations_remove(BUFFER_ITEMS(instance->variables, CUdeviceptr)[i], 1);
    buffer_free(&instance->variables);
    for (size_t i = 0; i < FORMS; i++)
        free(instance->replacements[i / 2][i % 2].spliced);
    pthread_mutex_destroy(&instance->lock);
    free(instance);
}
