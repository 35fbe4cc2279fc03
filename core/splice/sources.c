/* What probes and reports are told of the source that a kernel came from. */
#include "splice/plan.h"

/* A damaged line table could chain all its rows. */
enum { DEEPEST_INLINING = 64 };

struct source_line sources_line_of(const struct plan *plan, const struct ptx_statement *statement)
{
    const struct splice_options *options = plan->options;
    struct source_line found = {.line = statement->source.line};
    if (found.line)
        found.file = ptx_file_name(plan->module, statement->source.file);
    if (found.file || (options->find_line && options->find_line(options->find_line_context, statement->line,
                                                                &found.file, &found.line)))
        return found;
    return (struct source_line){.file = ""};
}

/* The list has "FILE LINE;" for each, innermost first, where FILE is the offset of a string. */
void sources_note_inlined(struct plan *plan, const struct ptx_statement *statement, const char *file,
                          struct site *site)
{
    const struct splice_options *options = plan->options;
    const struct source_line *line = statement->source.inlined;
    if (!statement->source.line && options->find_inlined)
        line = options->find_inlined(options->find_line_context, statement->line);
    if (!line || !*file)
        return;
    struct buffer list = {0};
    buffer_append(&list, file, strlen(file) + 1);
    for (int depth = 0; line && line->caller && depth < DEEPEST_INLINING; line = line->caller, depth++)
        if (line->file && line->line)
            buffer_printf(&list, "%u %u;", plan_intern(plan, text_of(line->file)), line->line);
    if (!list.failed) {
        site->file = plan_intern(plan, buffer_text(&list));
        site->flags |= SITE_INLINED;
    }
    plan->out_of_memory |= list.failed;
    buffer_free(&list);
}

/* lua/neutrino/compiler/arguments.lua reads the text. Its lines are the symbol, the number of the first
 * source line, the parameters, that line's file, and then the parameters as they are written. */
void sources_describe_kernel(struct plan *plan)
{
    const struct ptx_function *kernel = plan->kernel;
    struct buffer *facts = &plan->kernel_facts;
    struct source_line first = {.file = ""};
    for (uint32_t i = 0; i < kernel->statement_count && !first.line; i++)
        if (kernel->statements[i].kind == PTX_INSTRUCTION)
            first = sources_line_of(plan, &kernel->statements[i]);
    buffer_printf(facts, "%.*s\n%u\n", TEXT_ARGS(kernel->name), first.line);
    for (uint32_t i = 0; i < kernel->param_count; i++) {
        const struct ptx_variable *param = kernel->params[i];
        buffer_printf(facts, "%u %u %s %.*s;", (unsigned)param->offset, (unsigned)param->bytes,
                      param->dimension_count ? "bytes" : ptx_types[param->type].name, TEXT_ARGS(param->name));
    }
    buffer_printf(facts, "\n%s\n", strchr(first.file, '\n') ? "" : first.file);
    if (kernel->params_text.length)
        buffer_add_text(facts, kernel->params_text);
    plan->out_of_memory |= facts->failed;
    plan->target.kernel_facts = facts->failed ? NULL : facts->data;
}
