/* A kernel's id. It must not change with debug information, comments, layout or the kernel's neighbours in
 * the module, so the hash is taken over the parsed code, with labels and registers numbered by first use. */
#include "base/hash.h"
#include "base/list.h"
#include "ptx/effects.h"
#include "splice/join.h"
#include "splice/reach.h"
#include "splice/splice.h"

#include <stdlib.h>

struct digest {
    struct buffer bytes;
    const struct ptx_function *function;
    uint32_t *registers; /* by index: the order of first use, from 1 */
    uint32_t *positions; /* by statement: the instructions before it */
    uint32_t registers_seen;
    uint32_t instructions;
};

static void add_number(struct digest *digest, uint64_t number)
{
    buffer_append(&digest->bytes, &number, sizeof number);
}

static void add_text(struct digest *digest, struct text text)
{
    for (size_t i = 0; i < text.length; i++)
        if (text.at[i] <= ' ') {
            buffer_append(&digest->bytes, text.at, i);
            text = text_between(text.at + i + 1, text_end(text));
            i = (size_t)-1;
        }
    buffer_add_text(&digest->bytes, text);
    buffer_append(&digest->bytes, "", 1);
}

static void add_variable(struct digest *digest, const struct ptx_variable *variable)
{
    add_number(digest, (uint64_t)variable->align << 16 | (uint64_t)variable->space << 8 | variable->type);
    add_number(digest, variable->bytes);
    add_text(digest, variable->initializer);
}

static void add_operand(void *context, const struct ptx_operand *operand)
{
    struct digest *digest = context;
    uint64_t detail = ptx_is_compound(operand) ? operand->count : 0;
    if (operand->kind == PTX_OPERAND_REGISTER) {
        if (!digest->registers[operand->index])
            digest->registers[operand->index] = ++digest->registers_seen;
        detail = digest->registers[operand->index];
        if (operand->selector_length)
            add_text(digest, text_between(text_end(operand->text) - operand->selector_length,
                                          text_end(operand->text)));
    } else if (operand->kind == PTX_OPERAND_LABEL) {
        detail = digest->positions[operand->index];
    } else if (operand->kind == PTX_OPERAND_VARIABLE) {
        /* A stack frame is named after its function's place in the module. */
        if (!text_starts(operand->variable->name, "__local_depot"))
            add_text(digest, join_original_name(operand->variable->name));
    } else if (operand->kind == PTX_OPERAND_FUNCTION) {
        add_text(digest, join_original_name(operand->text));
    } else if (operand->kind == PTX_OPERAND_SPECIAL) {
        add_text(digest, operand->text);
    }
    uint64_t words[] = {detail << 16 | (uint64_t)operand->negated << 8 | operand->kind,
                        (uint64_t)operand->value};
    buffer_append(&digest->bytes, words, sizeof words);
}

static void add_body(struct digest *digest, const struct ptx_function *function)
{
    for (uint32_t i = 0; i < function->statement_count; i++) {
        digest->positions[i] = digest->instructions;
        digest->instructions += function->statements[i].kind == PTX_INSTRUCTION;
    }
    for (uint32_t i = 0; i < function->statement_count; i++) {
        const struct ptx_statement *statement = &function->statements[i];
        if (statement->opcode)
            buffer_append(&digest->bytes, statement->opcode->text.at, statement->opcode->text.length + 1);
        if (statement->guard)
            add_operand(digest, statement->guard);
        ptx_walk_operands(statement, add_operand, digest);
    }
}

static void add_function(struct digest *digest, const struct ptx_function *function)
{
    const struct ptx_tuning *tuning = &function->tuning;
    add_text(digest, join_original_name(function->name));
    buffer_append(&digest->bytes, tuning->maxntid, sizeof tuning->maxntid);
    buffer_append(&digest->bytes, tuning->reqntid, sizeof tuning->reqntid);
    buffer_append(&digest->bytes, tuning->reqnctapercluster, sizeof tuning->reqnctapercluster);
    add_number(digest, (uint64_t)tuning->maxnreg << 32 | tuning->minnctapersm);
    if (tuning->blocksareclusters)
        add_text(digest, text_of(".blocksareclusters"));
    for (uint32_t i = 0; i < function->param_count; i++)
        add_variable(digest, function->params[i]);
    for (uint32_t i = 0; i < function->variable_count; i++)
        if (function->variables[i]->space != PTX_SPACE_REG)
            add_variable(digest, function->variables[i]);

    digest->registers =
        calloc((size_t)function->register_count + function->statement_count + 1, sizeof(uint32_t));
    digest->registers_seen = 0;
    if (digest->registers) {
        digest->positions = digest->registers + function->register_count;
        add_body(digest, function);
    }
    digest->bytes.failed |= !digest->registers;
    free(digest->registers);
}

static uint64_t declared_local_bytes(const struct reach *reach)
{
    uint64_t bytes = 0;
    EACH_POINTER (const struct ptx_function *, function, reach->functions)
        for (uint32_t i = 0; i < function->variable_count; i++)
            bytes += function->variables[i]->space == PTX_SPACE_LOCAL ? function->variables[i]->bytes : 0;
    return bytes;
}

bool splice_identify(struct ptx_module *module, struct ptx_function *kernel, struct kernel_identity *identity,
                     struct error *err)
{
    struct reach reach = {0};
    struct digest digest = {0};
    bool ok = reach_add(&reach, module, kernel, false, err);
    size_t own_functions = list_count(&reach.functions);
    uint32_t own_instructions = 0;
    uint64_t local_bytes = ok ? declared_local_bytes(&reach) : 0;
    /* Its sites may be in the kernels that it launches. */
    for (size_t i = 0; ok && i < list_count(&reach.launched); i++)
        ok = reach_add(&reach, module, BUFFER_ITEMS(reach.launched, struct ptx_function *)[i], false, err);
    add_number(&digest, (uint64_t)module->target.sm << 8 | (uint8_t)module->target.suffix);
    for (size_t i = 0; ok && i < BUFFER_COUNT(reach.functions, struct ptx_function *); i++) {
        add_function(&digest, BUFFER_ITEMS(reach.functions, struct ptx_function *)[i]);
        own_instructions = i < own_functions ? digest.instructions : own_instructions;
    }
    for (size_t i = 0; ok && i < BUFFER_COUNT(reach.variables, struct ptx_variable *); i++)
        add_variable(&digest, BUFFER_ITEMS(reach.variables, struct ptx_variable *)[i]);
    ok = ok && (!digest.bytes.failed || error_set(err, "out of memory"));
    if (ok)
        *identity = (struct kernel_identity){hash_bytes(digest.bytes.data, digest.bytes.length),
                                             own_instructions, local_bytes, reach.launched.length > 0};
    buffer_free(&digest.bytes);
    reach_free(&reach);
    return ok;
}
