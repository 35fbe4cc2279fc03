#include "splice/calls/children.h"

#include "base/list.h"
#include "splice/splice.h"

#define LAUNCH "__cudaCDP2LaunchDevice"

bool children_is_runtimes_own(const struct ptx_function *kernel)
{
    static const char file[] = "cuda_device_runtime_cu";
    return memmem(kernel->name.at, kernel->name.length, file, strlen(file)) != NULL;
}

static bool is_no_kernel(void *context, const struct ptx_initial_value *value, struct error *err)
{
    (void)err;
    bool is_kernel = value->operand.kind == PTX_OPERAND_FUNCTION && value->operand.function->is_kernel &&
                     !children_is_runtimes_own(value->operand.function);
    if (is_kernel)
        reach_refuse(context,
                     "it uses dynamic parallelism, and a variable holds the address of the kernel %.*s",
                     TEXT_ARGS(value->operand.function->name));
    return !is_kernel;
}

static bool may_launch(const struct reach *reach)
{
    EACH_POINTER (const struct ptx_function *, function, reach->functions)
        if (text_starts(function->name, LAUNCH))
            return true;
    return false;
}

bool children_reach(struct reach *parent, struct reach *children, struct ptx_module *module,
                    struct error *err)
{
    EACH_POINTER (struct ptx_function *, kernel, parent->launched)
        if (!list_add(&children->launched, kernel))
            return error_set(err, "out of memory");
    for (size_t i = 0; i < list_count(&children->launched); i++)
        if (!reach_add(children, module, BUFFER_ITEMS(children->launched, struct ptx_function *)[i], false,
                       err))
            return false;
    parent->calls_runtime |= children->calls_runtime;
    if (children->refused)
        reach_refuse(parent, "it launches a kernel that cannot be copied: %s", children->refusal.message);
    EACH_POINTER (const struct ptx_function *, kernel, children->launched)
        if (!kernel->body_text.length)
            reach_refuse(parent, "it launches %.*s, whose PTX is not at hand", TEXT_ARGS(kernel->name));
    if (children->uses_function_addresses)
        reach_refuse(parent, "it launches a kernel that uses pointers to functions");
    /* That address is the original's, and a launch cannot be relied on to reach another module. */
    bool launches = may_launch(parent);
    for (uint32_t i = 0; launches && i < module->variable_count; i++)
        if (module->variables[i]->initializer.length)
            ptx_read_initializer(module, module->variables[i], is_no_kernel, parent, NULL);
    EACH_POINTER (const struct ptx_variable *, variable, children->variables) {
        if (!variable->module_scope)
            reach_refuse(parent, "it launches a kernel that declares %.*s inside a function",
                         TEXT_ARGS(variable->name));
        if (!reach_note(parent, &parent->variables, variable))
            return error_set(err, "out of memory");
    }
    return true;
}

const char *children_unseen_call(const struct ptx_statement *instruction, bool are_probed,
                                 const char **reason, bool *is_barrier)
{
    static const struct {
        const char *start, *name, *reason;
    } calls[] = {
        {"cudaCGSynchronize", "cudaCGSynchronize", "the grid's barrier is inside the device runtime"},
        {LAUNCH, SPLICED_CHILD_LAUNCH,
         "the kernels that it launches (dynamic parallelism) run unprobed, as they cannot share its maps, "
         "such as a log or an array"},
        {"__cudaCDP2Memcpy", "cudaMemcpyAsync", "the device runtime makes the copy"},
        {"__cudaCDP2Memset", "cudaMemsetAsync", "the device runtime fills the memory"},
    };
    const struct ptx_operand *callee =
        instruction->opcode->op == PTX_OP_CALL ? ptx_callee(instruction) : NULL;
    if (!callee || callee->kind != PTX_OPERAND_FUNCTION ||
        (are_probed && text_starts(callee->function->name, LAUNCH)))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        if (text_starts(callee->function->name, calls[i].start)) {
            *reason = calls[i].reason;
            *is_barrier = i == 0;
            return calls[i].name;
        }
    }
    return NULL;
}
