#include "splice/sites/describe.h"

#include "model/costs.h"
#include "splice/calls/family.h"
#include "splice/loops.h"
#include "splice/operands.h"
#include "splice/tags.h"

#include <inttypes.h>
#include <stdlib.h>

static uint32_t intern(struct cursor *at, const char *string)
{
    return plan_intern(at->plan, text_of(string));
}

static const char *class_name(const struct ptx_opcode *opcode)
{
    static const char *const names[] = {
        [PTX_CLASS_OTHER] = "other",     [PTX_CLASS_ARITHMETIC] = "integer", [PTX_CLASS_LOGIC] = "logic",
        [PTX_CLASS_COMPARE] = "compare", [PTX_CLASS_MOVE] = "move",          [PTX_CLASS_CONVERT] = "convert",
        [PTX_CLASS_MEMORY] = "memory",   [PTX_CLASS_TEXTURE] = "texture",    [PTX_CLASS_TENSOR] = "tensor",
        [PTX_CLASS_WARP] = "warp",       [PTX_CLASS_BARRIER] = "barrier",    [PTX_CLASS_FENCE] = "fence",
        [PTX_CLASS_BRANCH] = "branch",   [PTX_CLASS_CALL] = "call",          [PTX_CLASS_EXIT] = "exit",
        [PTX_CLASS_UNKNOWN] = "unknown",
    };
    enum ptx_class class = ptx_class_of(opcode);
    return class == PTX_CLASS_ARITHMETIC && ptx_computes_float(opcode) ? "float" : names[class];
}

static uint32_t intern_letters(struct cursor *at, const struct ptx_value *values, unsigned count)
{
    char letters[PTX_MAX_VALUES];
    for (unsigned i = 0; i < count; i++)
        letters[i] = operands_letter(&values[i]);
    return plan_intern(at->plan, (struct text){letters, count});
}

static struct cost cost_here(struct cursor *at)
{
    const struct ptx_function *function = at->routine->function;
    const struct buffer *variables = &at->plan->reach.variables;
    if (!at->costs)
        at->costs = costs_predict(function, BUFFER_ITEMS(*variables, struct ptx_variable *),
                                  BUFFER_COUNT(*variables, struct ptx_variable *));
    at->plan->out_of_memory |= !at->costs;
    /* A return that is not written is none of the function's statements. */
    uintptr_t index = ((uintptr_t)at->statement - (uintptr_t)function->statements) / sizeof *at->statement;
    return at->costs && index < function->statement_count ? at->costs[index] : (struct cost){.merged = -1};
}

static void describe_merge(struct cursor *at, struct site *site)
{
    struct cost cost = cost_here(at);
    if (cost.merged >= 0) {
        site->flags |= cost.unrolled ? SITE_UNROLLED : SITE_MERGED;
        site->merged_bytes = (uint32_t)cost.merged;
    }
}

static const struct ptx_operand *register_of_address(const struct ptx_access *access)
{
    const struct ptx_operand *address = access->address;
    bool has_register =
        address && address->kind == PTX_OPERAND_ADDRESS && address->elements[0].kind == PTX_OPERAND_REGISTER;
    return has_register ? &address->elements[0] : NULL;
}

static void describe_pointer(struct cursor *at, const struct ptx_access *access, struct site *site)
{
    const struct ptx_operand *address = register_of_address(access);
    if (at->routine->function != at->plan->kernel || family_is_child(at->plan, at->plan->kernel) ||
        access->shape == PTX_ACCESS_TENSOR || !address)
        return;
    if (!at->pointers)
        at->pointers = pointers_trace(at->routine->function);
    at->plan->out_of_memory |= !at->pointers;
    site->pointer = at->pointers ? at->pointers[address->index] : 0;
}

const struct ptx_variable *cursor_variable(struct cursor *at, struct place place)
{
    if (place.access < 0 || place.space != PTX_SPACE_SHARED || !at->accesses[place.access].address)
        return NULL;
    if (!at->variables.registers &&
        !shared_variables_trace(&at->variables, at->plan, at->routine->function)) {
        at->plan->out_of_memory = true;
        return NULL;
    }
    return shared_variables_find(&at->variables, at->statement, &at->accesses[place.access]);
}

const struct ptx_operand *cursor_narrow_place(struct cursor *at, struct place place)
{
    if (place.access < 0 || !narrow_atomics_may_be(at->statement, &at->accesses[place.access]))
        return NULL;
    if (!at->register_uses)
        at->register_uses = narrow_atomics_survey(at->routine->function);
    at->plan->out_of_memory |= !at->register_uses;
    return at->register_uses ? narrow_atomics_place(at->register_uses, &at->accesses[place.access]) : NULL;
}

/* As text, which lua/neutrino/script/site.lua reads. Dynamic shared memory has 0 bytes, and a
 * widened load from no known variable has 0 for a name too. */
static void describe_variable(struct cursor *at, const struct ptx_variable *variable, struct site *site)
{
    struct buffer text = {0};
    if (variable)
        buffer_printf(&text, "%.*s %" PRIu64 " %u", TEXT_ARGS(variable->name),
                      variable->unsized ? 0 : variable->bytes,
                      shared_variables_needed(&at->variables, at->statement));
    else
        buffer_printf(&text, "0 0 %u", ptx_needed_bytes(at->statement));
    at->plan->out_of_memory |= text.failed;
    site->body = plan_intern(at->plan, buffer_text(&text));
    buffer_free(&text);
}

static void describe_access(struct cursor *at, struct place place, struct site *site)
{
    static const char *const kinds[] = {[PTX_LOAD] = "load", [PTX_STORE] = "store", [PTX_ATOMIC] = "atomic"};
    const struct ptx_access *access = &at->accesses[place.access];
    site->space = intern(at, ptx_space_name(place.space));
    site->access = intern(at, kinds[access->kind]);
    site->bytes = access->bytes;
    if (access->shape != PTX_ACCESS_PLAIN || place.space != plain_space(access->space))
        site->flags |= SITE_GUARDED;
    if (access->shape == PTX_ACCESS_TILE || access->shape == PTX_ACCESS_TENSOR || access->descriptor)
        site->flags |= SITE_TILED;
    if (access->size || access->shape == PTX_ACCESS_TENSOR)
        site->flags |= SITE_SIZED_AT_RUN_TIME;
    if (access->space == PTX_SPACE_SHARED)
        describe_merge(at, site);
    if (place.space == PTX_SPACE_GLOBAL)
        describe_pointer(at, access, site);
    const struct ptx_variable *variable = cursor_variable(at, place);
    if (variable || at->statement->used_bytes)
        describe_variable(at, variable, site);
    if (cursor_narrow_place(at, place))
        site->flags |= SITE_NARROW;
    twins_match(&at->twins, at->statement, access, site);
}

uint32_t surface_bytes(const struct ptx_opcode *opcode)
{
    bool is_surface = opcode->op == PTX_OP_SULD || opcode->op == PTX_OP_SUST || opcode->op == PTX_OP_SURED;
    return is_surface && ptx_has_modifier(opcode, "b") ? opcode->vector * ptx_type_bytes(opcode->types[0])
                                                       : 0;
}

static void describe_instruction(struct cursor *at, struct place place, struct site *site)
{
    const struct ptx_statement *statement = at->statement;
    const struct ptx_opcode *opcode = statement->opcode;
    struct ptx_value values[PTX_MAX_VALUES];
    site->opcode = plan_intern(at->plan, opcode->text);
    site->class_name = intern(at, class_name(opcode));
    site->type = intern(at, ptx_types[opcode->types[0]].name);
    const struct ptx_operand *callee = opcode->op == PTX_OP_CALL ? ptx_callee(statement) : NULL;
    if (callee && callee->kind == PTX_OPERAND_FUNCTION)
        site->callee = plan_intern(at->plan, callee->function->name);
    site->flops = ptx_flops(opcode);
    site->bytes = surface_bytes(opcode);
    site->inputs = intern_letters(at, values, ptx_inputs(statement, values));
    site->outputs = intern_letters(at, values, ptx_outputs(statement, values));
    if (ptx_class_of(opcode) == PTX_CLASS_BRANCH)
        site->flags |= SITE_BRANCH | (statement->guard || opcode->op == PTX_OP_BRX ? SITE_CONDITIONAL : 0);
    else if (statement->guard)
        site->flags |= SITE_GUARDED | SITE_PREDICATED;
    if (ptx_mbarrier(statement))
        site->flags |= SITE_HAS_MBARRIER;
    if (!at->routine->carriers)
        at->routine->carriers = tags_trace(at->plan, at->routine->function);
    at->plan->out_of_memory |= !at->routine->carriers;
    if (at->routine->carriers)
        site->flags |= tags_flags(at->routine->carriers, statement);
    if (place.access >= 0)
        describe_access(at, place, site);
}

struct site describe_site(struct cursor *at, struct place place, uint32_t id)
{
    static const char *const kinds[] = {[AT_ENTRY] = "entry",
                                        [AT_BASIC_BLOCK] = "basic_block",
                                        [AT_INSTRUCTION] = "instruction",
                                        [AT_EXIT] = "exit"};
    struct site site = {
        .id = id,
        .kind = intern(at, kinds[place.kind]),
        .function_name = plan_intern(at->plan, at->routine->function->name),
        .file = intern(at, at->file),
        .line = at->line,
        .ptx_line = at->statement->line,
        .flags = place.kind == AT_BASIC_BLOCK && at->block_has_tensor ? SITE_HAS_TENSOR : 0,
        .flops = place.kind == AT_BASIC_BLOCK ? at->block_flops : 0,
        .instructions = at->block_instructions,
        .position = at->position,
    };
    if (place.kind != AT_ENTRY && place.kind != AT_EXIT && loops_may_repeat(at->routine, at->statement))
        site.flags |= SITE_REPEATS;
    sources_note_inlined(at->plan, at->statement, at->file, &site);
    if (place.kind == AT_INSTRUCTION || place.kind == AT_EXIT)
        describe_instruction(at, place, &site);
    return site;
}

/* A block's instructions are text, which lua/neutrino/script/site.lua reads. As sites, they would each take a
 * slot in every counter. */
void describe_in_body(struct cursor *at, struct buffer *body)
{
    const struct ptx_opcode *opcode = at->statement->opcode;
    uint32_t space = at->access_count ? intern(at, ptx_space_name(plain_space(at->accesses[0].space))) : 0;
    struct cost cost = cost_here(at);
    buffer_printf(body, "%u %u %u %u %u %u %u %u %d,%u,%u,%u,%u,%d,%u,%u;",
                  plan_intern(at->plan, opcode->text), intern(at, class_name(opcode)),
                  intern(at, ptx_types[opcode->types[0]].name), space, intern(at, at->file), at->line,
                  at->statement->line, ptx_flops(opcode), is_predicated(at->statement),
                  intern(at, pipe_names[cost.pipe]), cost.slots, cost.passes, cost.delay, cost.stalls,
                  cost.merged > 0    ? (uint32_t)cost.merged
                  : at->access_count ? at->accesses[0].bytes
                                     : 0,
                  cost.unrolled ? cost.unrolled : 1u);
}

void describe_gap(struct cursor *at, struct text name, const char *reason, uint32_t scripts)
{
    struct buffer opcode = {0};
    buffer_add_text(&opcode, name);
    if (scripts)
        buffer_printf(&opcode, " %u", scripts);
    at->plan->out_of_memory |= opcode.failed;
    struct site_gap gap = {
        .opcode = plan_intern(at->plan, buffer_text(&opcode)),
        .reason = intern(at, reason),
        .file = intern(at, at->file),
        .line = at->line,
        .ptx_line = at->statement->line,
    };
    at->plan->out_of_memory |= !buffer_append(&at->plan->gaps, &gap, sizeof gap);
    buffer_free(&opcode);
}

void cursor_free(struct cursor *at)
{
    free(at->costs);
    free(at->pointers);
    free(at->register_uses);
    free(at->variables.registers);
}
