/* PTX has no module-scope registers, so probe state crosses calls through a frame in local memory: the
 * kernel's regions, then its 64-bit state, then its 32-bit state. Each function keeps the state in registers
 * of its own, and moves it to and from the frame at its entry, calls and returns. */
#include "splice/emit.h"

#include "splice/accesses/tensor_edits.h"
#include "splice/calls/family.h"
#include "splice/loops.h"
#include "splice/tags.h"

enum state_action { STATE_DECLARE, STATE_CLEAR, STATE_LOAD, STATE_STORE };

/* Returns the size of the frame. */
static size_t emit_states(struct emitter *e, enum state_action action)
{
    size_t offset = plan_regions_size(e->plan);
    for (unsigned bits = 64; bits >= 32; bits /= 2) {
        const bool *used = bits == 64 ? e->plan->states64 : e->plan->states32;
        for (unsigned i = 0; i < SPLICE_MAX_STATES; i++) {
            if (!used[i])
                continue;
            if (action == STATE_DECLARE)
                emit(e, ".reg .b%u %%nt_state%u_%u;", bits, bits, i);
            else if (action == STATE_CLEAR)
                emit(e, "mov.b%u %%nt_state%u_%u, 0;", bits, bits, i);
            else if (action == STATE_LOAD)
                emit(e, "ld.local.b%u %%nt_state%u_%u, [%%nt_frame+%zu];", bits, bits, i, offset);
            else
                emit(e, "st.local.b%u [%%nt_frame+%zu], %%nt_state%u_%u;", bits, offset, bits, i);
            offset += bits / 8;
        }
    }
    return offset;
}

static void emit_prologue(struct emitter *e)
{
    bool is_kernel = e->routine->function->is_kernel;
    if (!is_kernel && !e->routine->needs_frame)
        return;
    size_t frame_size = emit_states(e, STATE_DECLARE);
    if (!is_kernel) {
        emit(e, ".reg .b64 %%nt_frame; ld.param.b64 %%nt_frame, [$nt_caller_frame];");
        emit_states(e, STATE_LOAD);
        return;
    }
    emit_states(e, STATE_CLEAR);
    if (!e->routine->needs_frame)
        return;
    emit(e, ".local .align 8 .b8 $nt_frame[%zu];", frame_size ? frame_size : 8);
    emit(e, ".reg .b64 %%nt_frame, %%nt_copied; mov.u64 %%nt_frame, $nt_frame;");
    for (size_t offset = 0; offset < plan_regions_size(e->plan); offset += 8)
        emit(e, "ld.param.b64 %%nt_copied, [$nt_regions+%zu]; st.local.b64 [%%nt_frame+%zu], %%nt_copied;",
             offset, offset);
}

static void emit_firing(struct emitter *e, const struct firing *firing)
{
    operands_open(e, firing);
    operands_close(e, firing);
}

/* Saves the counters of the lanes that leave here. A flush always tests %nt_fire, which ptxas folds if it
 * can. */
static void emit_flush(struct emitter *e, const struct ptx_statement *exit)
{
    if (e->plan->flush)
        emit_firing(e, &(struct firing){
                           .fragment = e->plan->flush, .statement = exit, .kind = AT_EXIT, .access = -1});
}

static void emit_with_multiplies(struct emitter *e, const struct ptx_statement *statement)
{
    const struct routine *routine = e->routine;
    struct sunk_multiplies sunk = {0};
    if (routine->sunk && statement != routine->implicit_return)
        sunk = routine->sunk[statement - routine->function->statements];
    for (size_t i = 0; i < COUNT_OF(sunk.arrive) && sunk.arrive[i]; i++)
        rewrite_instruction(e, sunk.arrive[i]);
    if (!sunk.has_left)
        rewrite_instruction(e, statement);
}

static void emit_probed_instruction(struct emitter *e, const struct ptx_statement *statement,
                                    const struct firing *firings, size_t count)
{
    enum ptx_op op = statement->opcode->op;
    bool passes_frame = calls_passes_frame(e->plan, statement);
    for (size_t i = 0; i < count; i++)
        if (!firings[i].after)
            emit_firing(e, &firings[i]);
    loops_emit_end(e, statement, firings + count);
    /* Scopes nest, so the probe that fires first is opened last. */
    for (size_t i = count; i-- > 0;)
        if (firings[i].after)
            operands_open(e, &firings[i]);
    if (plan_ends_thread(e->routine, statement))
        emit_flush(e, statement);
    else if (passes_frame || (op == PTX_OP_RET && e->routine->needs_frame))
        emit_states(e, STATE_STORE);
    tags_pass_on(e, statement);
    tensor_edits_before(e, statement);
    emit_with_multiplies(e, statement);
    tensor_edits_after(e, statement);
    if (passes_frame)
        emit_states(e, STATE_LOAD);
    for (size_t i = 0; i < count; i++)
        if (firings[i].after)
            operands_close(e, &firings[i]);
}

void emit_used_bytes(struct emitter *e, const struct ptx_statement *statement)
{
    if (statement->used_bytes)
        emit(e, ".pragma \"used_bytes_mask %u\";", statement->used_bytes);
}

static void emit_plain(struct emitter *e, const struct ptx_statement *statement)
{
    bool is_label = statement->kind == PTX_LABEL;
    emit_used_bytes(e, statement);
    buffer_append(e->out, "\t", !is_label);
    buffer_add_text(e->out, statement->text);
    buffer_add_string(e->out, is_label ? ":\n" : "\n");
}

/* PTX from a cubin has lost its .loc directives. They are put back, so that a fault names its source line. */
static struct ptx_location recover_location(struct emitter *e, uint32_t ptx_line)
{
    const struct splice_options *options = e->plan->options;
    struct ptx_location found = {0};
    const char *path = NULL;
    if (!options->find_line || e->plan->module->files.count ||
        !options->find_line(options->find_line_context, ptx_line, &path, &found.line))
        return (struct ptx_location){0};
    /* Files are numbered from 1. */
    for (found.file = 1; found.file <= BUFFER_COUNT(*e->files, char *); found.file++)
        if (strcmp(BUFFER_ITEMS(*e->files, const char *)[found.file - 1], path) == 0)
            return found;
    return buffer_append(e->files, (const void *)&path, sizeof path) ? found : (struct ptx_location){0};
}

static void emit_location(struct emitter *e, const struct ptx_statement *statement)
{
    struct ptx_location source = statement->source;
    if (!source.line && e->plan)
        source = recover_location(e, statement->line);
    if (statement->kind == PTX_INSTRUCTION && source.line &&
        (source.line != e->location.line || source.file != e->location.file)) {
        emit(e, ".loc %u %u 0", source.file, source.line);
        e->location = source;
    }
}

static void emit_probed_body(struct emitter *e)
{
    const struct routine *routine = e->routine;
    const struct ptx_function *function = routine->function;
    const struct firing *firings = BUFFER_ITEMS(e->plan->firings, struct firing);
    size_t next = routine->first_firing;
    emit_prologue(e);
    tags_declare(e);
    tensor_edits_declare(e);
    loops_declare(e);
    loops_emit_turn(e, routine->turn);
    if (function->is_kernel && e->plan->start)
        emit_firing(e, &(struct firing){.fragment = e->plan->start, .kind = AT_ENTRY, .access = -1});
    for (; next < routine->end_firing && firings[next].kind == AT_ENTRY; next++)
        emit_firing(e, &firings[next]);
    for (uint32_t i = 0; i < function->statement_count + (routine->implicit_return != NULL); i++) {
        const struct ptx_statement *statement = routine->implicit_return;
        if (i < function->statement_count)
            statement = &function->statements[routine->order ? routine->order[i] : i];
        size_t first = next;
        while (next < routine->end_firing && firings[next].statement == statement)
            next++;
        emit_location(e, statement);
        if (statement->kind == PTX_INSTRUCTION)
            emit_probed_instruction(e, statement, firings + first, next - first);
        else if (!statement->declares_statics)
            emit_plain(e, statement);
    }
}

/* Only the device knows a child's block, so its probes must leave room for the largest. 0 is no limit. */
static uint32_t register_limit(const struct emitter *e, const struct ptx_function *function)
{
    enum { FOR_ANY_BLOCK = 64 };
    if (!function->is_kernel || !e->plan || e->in_child)
        return 0;
    uint32_t limit = function == e->plan->kernel ? e->plan->options->max_registers : 0;
    bool has_bounds = function->tuning.maxntid[0] || function->tuning.reqntid[0];
    if (family_is_child(e->plan, function) && !has_bounds && (limit == 0 || limit > FOR_ANY_BLOCK))
        return FOR_ANY_BLOCK;
    return limit;
}

/* The kernel's own limit stays unless ours is lower. */
static void emit_tuning(struct emitter *e, const struct ptx_function *function)
{
    struct text tuning = function->tuning_text;
    uint32_t limit = register_limit(e, function);
    if (limit == 0 || (function->tuning.maxnreg && function->tuning.maxnreg <= limit)) {
        buffer_add_text(e->out, tuning);
        return;
    }
    static const char directive[] = ".maxnreg";
    const char *own =
        function->tuning.maxnreg ? memmem(tuning.at, tuning.length, directive, strlen(directive)) : NULL;
    if (own) {
        buffer_add_text(e->out, text_between(tuning.at, own));
        own += strlen(directive);
        own += strspn(own, " \t\r\n");
        tuning = text_between(own + strspn(own, "0123456789abcdefABCDEFxXU"), text_end(tuning));
    }
    buffer_printf(e->out, "%.*s\n.maxnreg %u", TEXT_ARGS(tuning), limit);
}

static void emit_signature(struct emitter *e, const struct ptx_function *function)
{
    buffer_add_string(e->out, "\n");
    if (!e->plan) {
        buffer_add_text(e->out, text_between(function->text.at, function->tuning_text.at));
        return;
    }
    buffer_add_text(e->out, text_between(function->text.at, text_end(function->name)));
    if (e->in_child) {
        buffer_printf(e->out, "%s" SPLICED_CHILD, e->plan->suffix);
        buffer_add_text(e->out, text_between(text_end(function->name), function->tuning_text.at));
        return;
    }
    bool takes_frame = !function->is_kernel && plan_routine(e->plan, function)->needs_frame;
    struct text params = function->params_text.at ? function->params_text : text_of("");
    if (function->is_kernel && e->plan->has_family)
        family_write_suffix(e->out, e->plan, function);
    buffer_printf(e->out, "%s(", function->is_kernel ? "" : e->plan->suffix);
    if (takes_frame && ptx_is_variadic(function)) {
        const char *last = function->params[function->param_count - 1]->text.at;
        buffer_printf(e->out, "%.*s.param .b64 $nt_caller_frame, %.*s)",
                      TEXT_ARGS(text_between(params.at, last)),
                      TEXT_ARGS(text_between(last, text_end(params))));
        return;
    }
    buffer_add_text(e->out, params);
    const char *comma = function->param_count ? "," : "";
    if (function->is_kernel && e->plan->regions.length)
        buffer_printf(e->out, "%s\n\t.param .align 8 .b8 $nt_regions[%zu]", comma,
                      plan_regions_size(e->plan));
    else if (takes_frame)
        buffer_printf(e->out, "%s\n\t.param .b64 $nt_caller_frame", comma);
    buffer_add_string(e->out, "\n)");
}

void emit_prototype(struct emitter *e, const struct ptx_function *function)
{
    emit_signature(e, function);
    if (!function->is_kernel)
        emit_tuning(e, function);
    buffer_add_string(e->out, ";\n");
}

void emit_function(struct emitter *e, const struct ptx_function *function)
{
    emit_signature(e, function);
    emit_tuning(e, function);
    buffer_add_string(e->out, "\n{\n");
    e->location = (struct ptx_location){0};
    if (e->plan && !e->in_child) {
        e->routine = plan_routine(e->plan, function);
        emit_probed_body(e);
    } else {
        for (uint32_t i = 0; i < function->statement_count; i++) {
            emit_location(e, &function->statements[i]);
            if (e->in_child && function->statements[i].kind == PTX_INSTRUCTION)
                rewrite_instruction(e, &function->statements[i]);
            else
                emit_plain(e, &function->statements[i]);
        }
    }
    buffer_add_string(e->out, "}\n");
}
