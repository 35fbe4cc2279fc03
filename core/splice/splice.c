/* Builds whole modules out of plans. */
#include "splice/emit.h"

#include "base/list.h"
#include "base/numbers.h"
#include "splice/calls/family.h"

#include <stdio.h>
#include <stdlib.h>

/* What the kernels of one output share. */
struct output {
    struct ptx_module *module;
    struct reach unchanged; /* printed as it is: unprobed kernels and all that they use */
    struct reach
        declared; /* what probed kernels use as it is: shared memory, literals, the driver's functions */
    struct buffer probed; /* their text */
    struct buffer files;  /* see struct emitter */
    uint32_t version;
    bool out_of_memory;
};

static void declare(struct output *output, struct buffer *list, const void *item)
{
    output->out_of_memory |= !reach_note(&output->declared, list, item);
}

static void write_declarator(struct buffer *out, const struct ptx_variable *variable, const char *suffix)
{
    buffer_printf(out, " %.*s%s", TEXT_ARGS(variable->name), suffix);
    for (unsigned i = 0; i < variable->dimension_count; i++) {
        if (variable->dimensions[i])
            buffer_printf(out, "[%llu]", (unsigned long long)variable->dimensions[i]);
        else
            buffer_add_string(out, "[]");
    }
    if (variable->initializer.length) {
        buffer_add_string(out, " =");
        buffer_add_text(out, variable->initializer);
    }
    buffer_add_string(out, ";\n");
}

enum { COPY_SUFFIX_BYTES = 64 };

/* Variables inside functions may share a name. */
static const char *copy_suffix(const struct plan *plan, const struct redirect *redirect,
                               char suffix[COPY_SUFFIX_BYTES])
{
    if (redirect->variable->module_scope)
        snprintf(suffix, COPY_SUFFIX_BYTES, "$nt_copy%s", plan->suffix);
    else
        snprintf(suffix, COPY_SUFFIX_BYTES, "$nt_copy%u_%s", redirect->slot, plan->suffix);
    return suffix;
}

static void write_variable_table(struct buffer *out, const struct plan *plan)
{
    const struct redirect *redirects = BUFFER_ITEMS(plan->redirects, struct redirect);
    size_t count = BUFFER_COUNT(plan->redirects, struct redirect);
    char suffix[COPY_SUFFIX_BYTES];
    for (size_t i = 0; i < count; i++) {
        const struct ptx_variable *variable = redirects[i].variable;
        if (!redirects[i].has_copy)
            continue;
        buffer_printf(out, ".global .align %u", variable->align);
        if (variable->vector > 1)
            buffer_printf(out, " .v%u", variable->vector);
        buffer_printf(out, " .%s", ptx_types[variable->type].name);
        write_declarator(out, variable, copy_suffix(plan, &redirects[i], suffix));
    }
    buffer_printf(out, ".visible .const .align 8 .u64 $nt_variables%s[%zu] = {", plan->suffix,
                  count + plan->needs_bank);
    for (size_t i = 0; i < count; i++) {
        buffer_add_string(out, i ? ", " : "");
        if (redirects[i].has_copy)
            buffer_printf(out, "generic(%.*s%s)", TEXT_ARGS(redirects[i].variable->name),
                          copy_suffix(plan, &redirects[i], suffix));
        else
            buffer_add_string(out, "0");
    }
    buffer_add_string(out, count ? "};\n" : "0};\n");
}

static void add_children(struct output *output, const struct plan *plan)
{
    struct emitter e = {.out = &output->probed, .plan = plan, .in_child = true, .files = &output->files};
    if (plan->reach.calls_runtime)
        buffer_add_string(e.out, SPLICED_NEEDS_RUNTIME);
    EACH_POINTER (const struct ptx_function *, function, plan->targets.children.functions) {
        if (function->body_text.length)
            emit_prototype(&e, function);
        else
            declare(output, &output->declared.functions, function);
    }
    EACH_POINTER (const struct ptx_function *, function, plan->targets.children.functions)
        if (function->body_text.length)
            emit_function(&e, function);
}

static void add_probed(struct output *output, const struct plan *plan)
{
    struct emitter e = {.out = &output->probed, .plan = plan, .files = &output->files};
    if (plan->target.version > output->version)
        output->version = plan->target.version;
    EACH_POINTER (const struct ptx_variable *, variable, plan->reach.variables) {
        if (!table_get_id(&plan->redirects_by_variable, (uintptr_t)variable))
            declare(output, &output->declared.variables, variable);
    }
    if (plan->redirects.length || plan->needs_bank)
        write_variable_table(e.out, plan);
    dispatch_write_table(e.out, plan);
    add_children(output, plan);
    for (size_t i = family_is_child(plan, plan->kernel) ? 0 : 1; i < plan->routine_count; i++) {
        if (plan->routines[i].function->body_text.length)
            emit_prototype(&e, plan->routines[i].function);
        else
            declare(output, &output->declared.functions, plan->routines[i].function);
    }
    family_write_get_buffer(&e);
    for (size_t i = plan->routine_count; i-- > 0;)
        if (plan->routines[i].function->body_text.length)
            emit_function(&e, plan->routines[i].function);
}

static bool is_wanted_alias(const struct output *output, const struct ptx_function *function)
{
    return function->alias_of && reach_has(&output->unchanged, function->alias_of);
}

static void write_file(struct buffer *out, size_t number, const char *path)
{
    buffer_printf(out, ".file %zu \"", number);
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        buffer_printf(out, *at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? "\\%03o" : "%c", *at);
    buffer_add_string(out, "\"\n");
}

static int compare_functions(const void *left, const void *right)
{
    const struct ptx_function *const *a = left, *const *b = right;
    return ((*a)->index > (*b)->index) - ((*a)->index < (*b)->index);
}

static int compare_variables(const void *left, const void *right)
{
    const struct ptx_variable *const *a = left, *const *b = right;
    return ((*a)->index > (*b)->index) - ((*a)->index < (*b)->index);
}

/* Adds `more` to what is declared, and puts it all in the module's order. */
static void complete(struct output *output, struct buffer *list, const struct buffer *more,
                     int (*compare)(const void *, const void *))
{
    for (size_t i = 0; i < BUFFER_COUNT(*more, void *); i++)
        declare(output, list, BUFFER_ITEMS(*more, void *)[i]);
    if (list->length)
        qsort(list->data, BUFFER_COUNT(*list, void *), sizeof(void *), compare);
}

/* A probed kernel alone costs only what it uses, since a module may hold thousands. */
static void complete_declarations(struct output *output)
{
    const struct ptx_module *module = output->module;
    for (uint32_t i = 0; output->unchanged.functions.length && i < module->function_count; i++)
        if (is_wanted_alias(output, module->functions[i]))
            declare(output, &output->declared.functions, module->functions[i]);
    complete(output, &output->declared.functions, &output->unchanged.functions, compare_functions);
    complete(output, &output->declared.variables, &output->unchanged.variables, compare_variables);
}

/* Debug sections describe code that is no longer there, so they go, and `debug` goes from the target. */
static void write_module(struct output *output, struct buffer *out)
{
    complete_declarations(output);
    struct ptx_function **functions = BUFFER_ITEMS(output->declared.functions, struct ptx_function *);
    size_t function_count = BUFFER_COUNT(output->declared.functions, struct ptx_function *);
    const struct ptx_module *module = output->module;
    struct emitter e = {.out = out};
    buffer_printf(out, ".version %u.%u\n.target sm_%u%.1s\n.address_size %u\n", output->version / 10,
                  output->version % 10, module->target.sm, &module->target.suffix, module->address_size);
    for (uint32_t i = 0; i < module->directive_count; i++)
        buffer_printf(out, "%.*s\n", TEXT_ARGS(module->directives[i]));
    for (size_t i = 0; i < BUFFER_COUNT(output->files, char *); i++)
        write_file(out, i + 1, BUFFER_ITEMS(output->files, const char *)[i]);
    for (size_t i = 0; i < function_count; i++)
        emit_prototype(&e, functions[i]);
    EACH_POINTER (const struct ptx_variable *, variable, output->declared.variables) {
        if (!variable->module_scope)
            continue;
        buffer_add_text(out, variable->head);
        write_declarator(out, variable, "");
    }
    for (size_t i = 0; i < function_count; i++)
        if (functions[i]->body_text.length && reach_has(&output->unchanged, functions[i]))
            emit_function(&e, functions[i]);
    for (size_t i = 0; i < function_count; i++)
        if (is_wanted_alias(output, functions[i]))
            buffer_printf(out, ".alias %.*s, %.*s;\n", TEXT_ARGS(functions[i]->name),
                          TEXT_ARGS(functions[i]->alias_of->name));
    buffer_add_text(out, buffer_text(&output->probed));
    out->failed |= output->out_of_memory || output->probed.failed;
}

static void output_free(struct output *output)
{
    reach_free(&output->unchanged);
    reach_free(&output->declared);
    buffer_free(&output->probed);
    buffer_free(&output->files);
}

static struct spliced_array pack_array(struct buffer *block, const struct buffer *items, size_t item_size)
{
    buffer_align(block, 8);
    struct spliced_array array = {(uint32_t)block->length, (uint32_t)(items->length / item_size)};
    buffer_append(block, items->data, items->length);
    block->failed |= items->failed;
    return array;
}

/* The name by which the driver may know the variable. */
static uint32_t intern_symbol(struct plan *plan, const struct ptx_variable *variable)
{
    if (variable->module_scope)
        return plan_intern(plan, variable->name);
    struct buffer symbol = {0};
    plan->out_of_memory |=
        !buffer_printf(&symbol, PTX_INNER_SYMBOL, TEXT_ARGS(variable->name), variable->line);
    uint32_t offset = plan_intern(plan, buffer_text(&symbol));
    buffer_free(&symbol);
    return offset;
}

/* With `output`, its module is the result's PTX. NULL means out of memory. */
static struct spliced *pack(struct plan *plan, struct output *output)
{
    struct buffer variables = {0};
    for (size_t i = 0; i < BUFFER_COUNT(plan->redirects, struct redirect); i++) {
        const struct redirect *redirect = &BUFFER_ITEMS(plan->redirects, struct redirect)[i];
        struct spliced_variable variable = {.name = intern_symbol(plan, redirect->variable),
                                            .managed = redirect->variable->managed,
                                            .has_copy = redirect->has_copy,
                                            .copy_bytes = (uint32_t)redirect->variable->bytes};
        buffer_append(&variables, &variable, sizeof variable);
    }
    for (uint32_t i = 0; plan->needs_bank && i < plan->module->variable_count; i++) {
        const struct ptx_variable *constant = plan->module->variables[i];
        if (constant->space != PTX_SPACE_CONST)
            continue;
        struct spliced_variable mark = {.name = plan_intern(plan, constant->name), .marks_bank = true};
        buffer_append(&variables, &mark, sizeof mark);
    }
    const uint32_t *cluster = plan->kernel->tuning.reqnctapercluster;
    if (plan_inserts_code(plan))
        dispatch_list_anchors(plan, &variables);
    struct spliced header = {
        .cluster_blocks = (uint16_t)(cluster[0] * larger(cluster[1], 1) * larger(cluster[2], 1)),
        .param_offset = plan_param_offset(plan->kernel),
        .may_round_differently = plan->may_round_differently,
        .probes_recursion = plan->probes_recursion,
        .history_slots = plan->history.slots,
        .history_slots_per_warp = plan->history.slots_per_warp,
        .variable_table = plan_intern(plan, text_of("$nt_variables")),
    };
    struct buffer block = {0};
    buffer_extend(&block, sizeof header);
    header.sites = pack_array(&block, &plan->sites, sizeof(struct site));
    header.gaps = pack_array(&block, &plan->gaps, sizeof(struct site_gap));
    header.variables = pack_array(&block, &variables, sizeof(struct spliced_variable));
    header.regions = pack_array(&block, &plan->regions, sizeof(uint32_t));
    header.strings = pack_array(&block, &plan->strings, 1);
    header.ptx.offset = (uint32_t)block.length;
    if (output) {
        write_module(output, &block);
        buffer_append(&block, "", 1);
    }
    header.ptx.count = (uint32_t)block.length - header.ptx.offset;
    header.size = (uint32_t)block.length;
    buffer_free(&variables);
    if (block.failed || plan->out_of_memory || block.length > UINT32_MAX) {
        buffer_free(&block);
        return NULL;
    }
    struct spliced *spliced = memcpy(block.data, &header, sizeof header);
    spliced->checksum = spliced_checksum(spliced);
    return spliced;
}

enum splice_status splice_kernel(struct ptx_module *module, struct ptx_function *kernel,
                                 struct probe_set *probes, const struct splice_options *options,
                                 struct spliced **result, struct error *err)
{
    struct plan plan = {.module = module, .kernel = kernel, .probes = probes, .options = options};
    struct output output = {.module = module};
    enum splice_status status = plan_kernel(&plan, err);
    *result = NULL;
    if (status == SPLICE_OK) {
        if (plan_inserts_code(&plan))
            add_probed(&output, &plan);
        *result = pack(&plan, plan_inserts_code(&plan) ? &output : NULL);
        if (!*result) {
            error_set(err, "out of memory");
            status = SPLICE_FAILED;
        }
    }
    output_free(&output);
    plan_free(&plan);
    return status;
}

bool splice_module(struct ptx_module *module, struct ptx_function **kernels, size_t count,
                   struct probe_set *probes, const struct splice_options *options, struct buffer *text,
                   void (*report)(void *context, const struct ptx_function *, const struct spliced *,
                                  const char *refusal),
                   void *context, struct error *err)
{
    struct output output = {.module = module, .version = module->version};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        struct plan plan = {.module = module, .kernel = kernels[i], .probes = probes, .options = options};
        snprintf(plan.suffix, sizeof plan.suffix, "$%zu", i + 1);
        enum splice_status status = plan_kernel(&plan, err);
        struct spliced *summary = status == SPLICE_OK ? pack(&plan, NULL) : NULL;
        ok = summary || status == SPLICE_REFUSED || (status == SPLICE_OK && error_set(err, "out of memory"));
        if (ok)
            report(context, kernels[i], summary, summary ? NULL : err->message);
        if (summary && plan_inserts_code(&plan))
            add_probed(&output, &plan);
        else if (ok)
            ok = reach_add(&output.unchanged, module, kernels[i], true, err);
        free(summary);
        plan_free(&plan);
    }
    if (ok)
        write_module(&output, text);
    output_free(&output);
    return ok && (!text->failed || error_set(err, "out of memory"));
}
