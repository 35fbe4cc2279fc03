#include "splice/calls/family.h"

#include "base/list.h"
#include "ptx/effects.h"
#include "splice/calls/children.h"

#define GET_BUFFER "__cudaCDP2GetParameterBuffer"

enum { MOST_CHILD_PARAM_BYTES = 4096, MOST_PLAIN_ALIGNMENT = 16 };

struct survey {
    struct buffer kernels; /* whose addresses are taken */
    struct buffer takers;
    const struct ptx_function *function;
};

static void note_kernel(void *context, const struct ptx_operand *operand)
{
    struct survey *survey = context;
    if (operand->kind != PTX_OPERAND_FUNCTION || !operand->function->is_kernel ||
        children_is_runtimes_own(operand->function))
        return;
    if (!list_has(&survey->kernels, operand->function))
        list_add(&survey->kernels, operand->function);
    if (!list_has(&survey->takers, survey->function))
        list_add(&survey->takers, survey->function);
}

/* A stored address could lead an unprobed kernel to a copy, which would get no maps; or a probed one to an
 * original, which would go uncounted. So all of the module counts. */
static bool are_addresses_confined(struct ptx_module *module)
{
    struct error err;
    struct survey survey = {0};
    bool ok = true;
    for (uint32_t i = 0; ok && i < module->function_count; i++) {
        survey.function = module->functions[i];
        ok = ptx_parse_body(module, module->functions[i], &err);
        for (uint32_t at = 0; ok && at < survey.function->statement_count; at++)
            if (survey.function->statements[at].kind == PTX_INSTRUCTION)
                ptx_walk_operands(&survey.function->statements[at], note_kernel, &survey);
    }
    ok = ok && !survey.kernels.failed && !survey.takers.failed;
    EACH_POINTER (struct ptx_function *, kernel, survey.kernels)
        ok = ok && target_is_confined(&(struct target){.function = kernel, .takers = survey.takers});
    buffer_free(&survey.kernels);
    buffer_free(&survey.takers);
    return ok;
}

/* The first version of the call is not told which kernel the buffer is for. */
static bool names_kernels_of_buffers(const struct reach *reach)
{
    EACH_POINTER (const struct ptx_function *, function, reach->functions)
        if (text_starts(function->name, GET_BUFFER) &&
            (!text_is(function->name, GET_BUFFER "V2") || function->body_text.length))
            return false;
    return true;
}

bool family_adopt(struct plan *plan, struct error *err)
{
    struct reach *children = &plan->targets.children;
    plan->has_family = children->launched.length && names_kernels_of_buffers(&plan->reach) &&
                       names_kernels_of_buffers(children) && are_addresses_confined(plan->module);
    if (!plan->has_family)
        return true;
    EACH_POINTER (const struct ptx_function *, function, children->functions)
        if (!reach_note(&plan->reach, &plan->reach.functions, function))
            return error_set(err, "out of memory");
    buffer_free(&children->functions);
    return true;
}

bool family_can_share(const struct plan *plan)
{
    for (uint32_t region = 0; region < REGION_COUNT; region++)
        if (plan->region_slots[region] && region != REGION_CLOCK &&
            (region > REGION_CLOCK || !plan->probes->suits_any_grid[region / 2]))
            return false;
    EACH_POINTER (const struct ptx_function *, child, plan->targets.children.launched) {
        if (plan_param_offset(child) + plan_regions_size(plan) > MOST_CHILD_PARAM_BYTES)
            return false;
        /* Those after such a parameter may not be where the PTX would have them. */
        for (uint32_t i = 0; i < child->param_count; i++)
            if (child->params[i]->align > MOST_PLAIN_ALIGNMENT)
                return false;
    }
    return true;
}

bool family_is_child(const struct plan *plan, const struct ptx_function *function)
{
    return plan->has_family && list_has(&plan->targets.children.launched, function);
}

bool family_replaces(const struct plan *plan, const struct ptx_function *function)
{
    return plan->has_family && text_is(function->name, GET_BUFFER "V2");
}

void family_write_suffix(struct buffer *out, const struct plan *plan, const struct ptx_function *kernel)
{
    if (!plan->has_family || kernel != plan->kernel)
        buffer_printf(out, "%s" SPLICED_CHILD, plan->suffix);
}

static void pass_on_arguments(struct emitter *e)
{
    emit(e, "{ .param .b64 $nt_its_kernel; .param .align 4 .b8 $nt_its_grid[12]; .param .align 4 .b8 "
            "$nt_its_block[12];");
    emit(e, ".param .b32 $nt_its_shared; .param .b64 $nt_its_buffer;");
    emit(e, "st.param.b64 [$nt_its_kernel], %%nt_kernel;");
    for (unsigned at = 0; at < 12; at += 4) {
        emit(e, "ld.param.b32 %%nt_word, [$nt_grid+%u]; st.param.b32 [$nt_its_grid+%u], %%nt_word;", at, at);
        emit(e, "ld.param.b32 %%nt_word, [$nt_block+%u]; st.param.b32 [$nt_its_block+%u], %%nt_word;", at,
             at);
    }
    emit(e, "ld.param.b32 %%nt_word, [$nt_shared]; st.param.b32 [$nt_its_shared], %%nt_word;");
    emit(e, "call ($nt_its_buffer), " GET_BUFFER
            "V2, ($nt_its_kernel, $nt_its_grid, $nt_its_block, $nt_its_shared);");
    emit(e, "ld.param.b64 %%nt_buffer, [$nt_its_buffer]; }");
}

/* Sets %nt_at to where the child's appended parameter goes, if %nt_fills. */
static void find_parameter(struct emitter *e)
{
    emit(e, "mov.b64 %%nt_at, 0;");
    EACH_POINTER (const struct ptx_function *, child, e->plan->targets.children.launched) {
        buffer_printf(e->out, "\tmov.u64 %%nt_value, %.*s", TEXT_ARGS(child->name));
        family_write_suffix(e->out, e->plan, child);
        buffer_add_string(e->out, ";\n");
        emit(e,
             "setp.eq.u64 %%nt_fills, %%nt_kernel, %%nt_value; @%%nt_fills add.u64 %%nt_at, %%nt_buffer, %u;",
             plan_param_offset(child));
    }
    emit(e, "setp.ne.u64 %%nt_fills, %%nt_at, 0; setp.ne.and.u64 %%nt_fills, %%nt_buffer, 0, %%nt_fills;");
}

void family_write_get_buffer(struct emitter *e)
{
    bool is_called = false;
    EACH_POINTER (const struct ptx_function *, function, e->plan->reach.functions)
        is_called |= family_replaces(e->plan, function);
    if (!is_called)
        return;
    buffer_printf(e->out,
                  "\n.func (.param .b64 $nt_result) " SPLICED_GET_BUFFER "%s(.param .b64 $nt_kernel,\n"
                  "\t.param .align 4 .b8 $nt_grid[12], .param .align 4 .b8 $nt_block[12],\n"
                  "\t.param .b32 $nt_shared, .param .b64 $nt_caller_frame)\n{\n",
                  e->plan->suffix);
    emit(e, ".reg .b64 %%nt_kernel, %%nt_buffer, %%nt_frame, %%nt_at, %%nt_value;");
    emit(e, ".reg .b32 %%nt_word; .reg .pred %%nt_fills;");
    emit(e, "ld.param.b64 %%nt_kernel, [$nt_kernel]; ld.param.b64 %%nt_frame, [$nt_caller_frame];");
    pass_on_arguments(e);
    find_parameter(e);
    for (size_t at = 0; at < plan_regions_size(e->plan); at += 8)
        emit(e, "ld.local.b64 %%nt_value, [%%nt_frame+%zu]; @%%nt_fills st.b64 [%%nt_at+%zu], %%nt_value;",
             at, at);
    emit(e, "st.param.b64 [$nt_result], %%nt_buffer; ret;");
    buffer_add_string(e->out, "}\n");
}
