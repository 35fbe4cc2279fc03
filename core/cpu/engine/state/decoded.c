/* A decoded kernel and its parsed body take ten times the memory of its text, so only the latest are kept.
 * The others are decoded again when they next run. */
#include "base/list.h"
#include "base/numbers.h"
#include "cpu/engine/state/module.h"

/* A few kernels are kept however large they are. The room grows for those that the program comes back to. */
enum { FEW_KERNELS = 64, FIRST_ROOM = 32 << 10, MOST_ROOM = 1 << 20 };

/* Under the lock on parsing. */
static struct buffer decoded; /* struct engine_kernel * */
static size_t step_count, room = FIRST_ROOM;

static size_t steps_of(const struct engine_kernel *kernel)
{
    return kernel->program->steps.capacity / sizeof(struct step);
}

static void drop_program(struct engine_kernel *kernel)
{
    step_count -= steps_of(kernel);
    program_free(kernel->program);
    kernel->program = NULL;
}

static bool is_parsed_for_one_of(const struct buffer *kernels, const struct ptx_module *ptx)
{
    EACH_POINTER (const struct engine_kernel *, kernel, *kernels)
        for (uint32_t i = 0; i < kernel->module->unit_count; i++)
            if (kernel->module->units[i].ptx == ptx)
                return true;
    return false;
}

static void drop_idle(void)
{
    struct buffer running = {0};
    EACH_POINTER (struct engine_kernel *, kernel, decoded) {
        if (kernel->launches > 0 && !list_add(&running, kernel)) {
            buffer_free(&running);
            return;
        }
    }
    EACH_POINTER (struct engine_kernel *, kernel, decoded) {
        /* Its launch may have ended since. */
        if (list_has(&running, kernel))
            continue;
        drop_program(kernel);
        for (uint32_t i = 0; i < kernel->module->unit_count; i++) {
            const struct engine_unit *unit = &kernel->module->units[i];
            if (!is_parsed_for_one_of(&running, unit->ptx) && ptx_forget_bodies(unit->ptx) && unit->rest)
                unit->rest(unit->context);
        }
    }
    buffer_free(&decoded);
    decoded = running;
}

static bool decode(struct engine_kernel *kernel, struct error *err)
{
    if (list_count(&decoded) >= FEW_KERNELS && step_count > room)
        drop_idle();
    for (uint32_t i = 0; i < kernel->module->unit_count; i++) {
        const struct engine_unit *unit = &kernel->module->units[i];
        if (unit->wake && !unit->wake(unit->context))
            return error_set(err, "out of memory");
    }
    kernel->program = program_build(kernel, err);
    if (!kernel->program)
        return false;
    step_count += steps_of(kernel);
    if (kernel->has_run)
        room = smaller(room + steps_of(kernel), MOST_ROOM);
    if (list_add(&decoded, kernel))
        return true;
    decoded.failed = false;
    drop_program(kernel);
    return error_set(err, "out of memory");
}

bool engine_kernel_prepare(struct engine_kernel *kernel, struct engine_resources *resources,
                           struct error *err)
{
    pthread_mutex_lock(&module_parsing);
    bool ok = kernel->program || decode(kernel, err);
    if (ok && resources)
        *resources = kernel->program->resources;
    pthread_mutex_unlock(&module_parsing);
    return ok;
}

const struct program *decoded_hold(struct engine_kernel *kernel, struct error *err)
{
    pthread_mutex_lock(&module_parsing);
    const struct program *program = kernel->program || decode(kernel, err) ? kernel->program : NULL;
    kernel->launches += program != NULL;
    kernel->has_run = true;
    pthread_mutex_unlock(&module_parsing);
    return program;
}

void decoded_release(struct engine_kernel *kernel)
{
    kernel->launches--;
}

void decoded_forget(const struct engine_module *module)
{
    struct engine_kernel **kernels = BUFFER_ITEMS(decoded, struct engine_kernel *);
    size_t kept = 0;
    for (size_t i = 0; i < list_count(&decoded); i++) {
        if (kernels[i]->module == module)
            drop_program(kernels[i]);
        else
            kernels[kept++] = kernels[i];
    }
    buffer_truncate(&decoded, kept * sizeof(void *));
    if (kept == 0)
        buffer_free(&decoded);
}
