#include "splice/tags.h"

#include <stdio.h>

enum { MOST_PASSES = 64, LARGEST_RECORD = 32, NEAR_STATEMENTS = 24 };

static bool carries(const bool *carriers, const struct ptx_operand *operand)
{
    return operand && operand->kind == PTX_OPERAND_REGISTER && carriers[operand->index];
}

static bool reads_memory(const struct ptx_statement *instruction)
{
    struct ptx_access accesses[PTX_MAX_ACCESSES];
    if (!ptx_accesses(instruction, accesses))
        return false;
    enum ptx_space space = accesses[0].space;
    return space != PTX_SPACE_PARAM && space != PTX_SPACE_CONST && space != PTX_SPACE_LOCAL;
}

/* Results that depend on other lanes or on memory start with no tag, but for shuffles and matrices. */
static bool inherits(const struct ptx_opcode *opcode)
{
    enum ptx_class class = ptx_class_of(opcode);
    return class == PTX_CLASS_ARITHMETIC || class == PTX_CLASS_LOGIC || class == PTX_CLASS_COMPARE ||
           class == PTX_CLASS_MOVE || class == PTX_CLASS_CONVERT || opcode->op == PTX_OP_SELP ||
           opcode->op == PTX_OP_SHFL || opcode->op == PTX_OP_MMA;
}

static bool has_tagged_input(const bool *carriers, const struct ptx_statement *instruction)
{
    struct ptx_value values[PTX_MAX_VALUES];
    for (unsigned i = ptx_inputs(instruction, values); i-- > 0;)
        if (carries(carriers, values[i].operand))
            return true;
    return false;
}

/* Stopping early only loses tags. */
const bool *tags_trace(struct plan *plan, const struct ptx_function *function)
{
    bool *carriers = arena_alloc(&plan->arena, (size_t)function->register_count + 1), has_grown = true;
    if (carriers)
        memset(carriers, 0, (size_t)function->register_count + 1);
    for (int pass = 0; carriers && has_grown && pass < MOST_PASSES; pass++) {
        has_grown = false;
        for (uint32_t i = 0; i < function->statement_count; i++) {
            const struct ptx_statement *statement = &function->statements[i];
            struct ptx_value values[PTX_MAX_VALUES];
            if (statement->kind != PTX_INSTRUCTION || !ptx_destination(statement) ||
                !(inherits(statement->opcode) ? has_tagged_input(carriers, statement)
                                              : reads_memory(statement)))
                continue;
            for (unsigned k = ptx_outputs(statement, values); k-- > 0;)
                if (values[k].operand->kind == PTX_OPERAND_REGISTER && !carriers[values[k].operand->index])
                    has_grown = carriers[values[k].operand->index] = true;
        }
    }
    return carriers;
}

/* The registers that decide whether and where an instruction acts. Returns their count. */
static unsigned steering_of(const struct ptx_statement *instruction,
                            const struct ptx_operand *steering[PTX_MAX_ACCESSES + 1])
{
    unsigned count = 0;
    steering[count++] = instruction->guard;
    if (instruction->opcode->op == PTX_OP_BRX && instruction->operand_count)
        steering[count++] = instruction->operands;
    for (uint32_t i = 0; i < instruction->operand_count && count <= PTX_MAX_ACCESSES; i++)
        if (instruction->operands[i].kind == PTX_OPERAND_ADDRESS && instruction->operands[i].count)
            steering[count++] = instruction->operands[i].elements;
    return count;
}

uint16_t tags_flags(const bool *carriers, const struct ptx_statement *instruction)
{
    const struct ptx_operand *steering[PTX_MAX_ACCESSES + 1];
    uint16_t flags = has_tagged_input(carriers, instruction) ? SITE_TAGGED_INPUTS : 0;
    for (unsigned i = steering_of(instruction, steering); i-- > 0;)
        flags |= carries(carriers, steering[i]) ? SITE_STEERED : 0;
    return flags;
}

static bool is_tagged(const struct emitter *e, const struct ptx_operand *operand)
{
    return e->plan->gives_tags && e->routine->carriers && carries(e->routine->carriers, operand);
}

void tags_declare(struct emitter *e)
{
    const bool *carriers = e->routine->carriers;
    if (!e->plan->gives_tags || !carriers)
        return;
    emit(e, ".reg .b64 %%nt_tag, %%nt_other_tag; .reg .b32 %%nt_tag_low, %%nt_tag_high; .reg .pred "
            "%%nt_tag_test;");
    for (uint32_t i = 0; i < e->routine->function->register_count; i++)
        if (carriers[i])
            emit(e, ".reg .b64 %%nt_tag_of%u; mov.b64 %%nt_tag_of%u, 0;", i, i);
}

struct tag_name {
    char text[32];
};

static struct tag_name tag_of(const struct emitter *e, const struct ptx_operand *operand)
{
    struct tag_name name = {"0"};
    if (is_tagged(e, operand))
        snprintf(name.text, sizeof name.text, "%%nt_tag_of%u", operand->index);
    return name;
}

/* Sets `into` to the largest of the operands' tags, or with "min" to one that is 0 unless all have one. */
static void combine(struct emitter *e, const char *into, const char *how, const struct ptx_value *values,
                    unsigned count)
{
    bool is_first = true;
    for (unsigned i = 0; i < count; i++) {
        const struct ptx_operand *operand = values[i].operand;
        bool counts = strcmp(how, "min") == 0 ? operand->kind == PTX_OPERAND_REGISTER : is_tagged(e, operand);
        if (counts && is_first)
            emit(e, "mov.b64 %s, %s;", into, tag_of(e, operand).text);
        else if (counts && !values[i].part)
            emit(e, "%s.u64 %s, %s, %s;", how, into, into, tag_of(e, operand).text);
        is_first &= !counts;
    }
    if (is_first)
        emit(e, "mov.b64 %s, 0;", into);
}

/* One side of an `and` or an `or` that has no tag may decide it alone. */
static void pass_through_logic(struct emitter *e, const struct ptx_statement *instruction)
{
    const struct ptx_operand *sides = instruction->operands + 1;
    const char *type = ptx_types[instruction->opcode->types[0]].name;
    emit(e, "mov.b64 %%nt_tag, %s; min.u64 %%nt_tag, %%nt_tag, %s;", tag_of(e, sides).text,
         tag_of(e, sides + 1).text);
    for (int side = 0; side < 2; side++) {
        struct text other = sides[!side].text;
        if (!is_tagged(e, &sides[side]))
            continue;
        if (instruction->opcode->types[0] == PTX_PRED)
            emit(e, "and.pred %%nt_tag_test, %.*s, %.*s;", TEXT_ARGS(other), TEXT_ARGS(other));
        else
            emit(e, "setp.ne.%s %%nt_tag_test, %.*s, 0;", type, TEXT_ARGS(other));
        emit(e, "@%s%%nt_tag_test max.u64 %%nt_tag, %%nt_tag, %s;",
             instruction->opcode->op == PTX_OP_OR ? "!" : "", tag_of(e, &sides[side]).text);
    }
}

static void emit_guard(struct emitter *e, const struct ptx_statement *instruction)
{
    const struct ptx_operand *guard = instruction->guard;
    if (guard)
        buffer_printf(e->out, "\t@%s%.*s", guard->negated && guard->text.at[0] != '!' ? "!" : "",
                      TEXT_ARGS(guard->text));
}

static void pass_through_shuffle(struct emitter *e, const struct ptx_statement *instruction)
{
    const struct ptx_operand *operands = instruction->operands;
    struct text rest =
        text_between(operands[2].text.at, text_end(operands[instruction->operand_count - 1].text));
    emit(e, "mov.b64 %%nt_tag, %s; mov.b64 {%%nt_tag_low, %%nt_tag_high}, %%nt_tag;",
         tag_of(e, &operands[1]).text);
    for (int half = 0; half < 2; half++) {
        const char *name = half ? "%nt_tag_high" : "%nt_tag_low";
        emit_guard(e, instruction);
        emit(e, "%.*s %s, %s, %.*s;", TEXT_ARGS(instruction->opcode->text), name, name, TEXT_ARGS(rest));
    }
    emit(e, "mov.b64 %%nt_tag, {%%nt_tag_low, %%nt_tag_high};");
}

/* Part of a tile is often left unset, and gives results that are dropped. So a factor passes on a tag only if
 * all of it has one. */
static void pass_through_factors(struct emitter *e, const struct ptx_statement *instruction)
{
    emit(e, "mov.b64 %%nt_tag, 0;");
    for (const struct ptx_operand *factor = instruction->operands + 1; factor <= instruction->operands + 2;
         factor++) {
        if (factor->kind != PTX_OPERAND_VECTOR || !factor->count || !is_tagged(e, factor->elements))
            continue;
        emit(e, "mov.b64 %%nt_other_tag, %s;", tag_of(e, factor->elements).text);
        for (uint32_t i = 1; i < factor->count; i++)
            emit(e, "min.u64 %%nt_other_tag, %%nt_other_tag, %s;", tag_of(e, &factor->elements[i]).text);
        emit(e, "setp.ne.u64 %%nt_tag_test, %%nt_other_tag, 0;");
        emit_guard(e, instruction);
        emit(e, "vote.sync.all.pred %%nt_tag_test, %%nt_tag_test, -1;");
        emit(e, "@%%nt_tag_test max.u64 %%nt_tag, %%nt_tag, %%nt_other_tag;");
    }
}

/* Its parts may be taken apart again, and only one of them used. */
static bool packs(const struct ptx_statement *instruction)
{
    enum ptx_op op = instruction->opcode->op;
    return op == PTX_OP_PRMT || op == PTX_OP_BFI || op == PTX_OP_MOV || op == PTX_OP_CVT;
}

/* Leaves in %nt_tag what the results inherit. */
static void inherit(struct emitter *e, const struct ptx_statement *instruction)
{
    const struct ptx_operand *operands = instruction->operands;
    struct ptx_value values[PTX_MAX_VALUES];
    unsigned count = ptx_inputs(instruction, values);
    enum ptx_op op = instruction->opcode->op;
    bool is_logic = op == PTX_OP_AND || (op == PTX_OP_OR && instruction->opcode->types[0] == PTX_PRED);
    if (op == PTX_OP_SELP && instruction->operand_count == 4) {
        emit(e, "selp.b64 %%nt_tag, %s, %s, %.*s;", tag_of(e, &operands[1]).text,
             tag_of(e, &operands[2]).text, TEXT_ARGS(operands[3].text));
        if (is_tagged(e, &operands[3]))
            emit(e, "max.u64 %%nt_tag, %%nt_tag, %s;", tag_of(e, &operands[3]).text);
    } else if (is_logic && count == 2 && operands[1].kind == PTX_OPERAND_REGISTER &&
               operands[2].kind == PTX_OPERAND_REGISTER) {
        pass_through_logic(e, instruction);
    } else if (op == PTX_OP_SHFL && instruction->operand_count >= 4) {
        pass_through_shuffle(e, instruction);
    } else if (op == PTX_OP_MMA && instruction->operand_count >= 4) {
        pass_through_factors(e, instruction);
    } else {
        combine(e, "%nt_tag", packs(instruction) ? "min" : "max", values, count);
    }
}

void tags_pass_on(struct emitter *e, const struct ptx_statement *instruction)
{
    struct ptx_value results[PTX_MAX_VALUES];
    unsigned count = e->plan->gives_tags ? ptx_outputs(instruction, results) : 0;
    enum ptx_op op = instruction->opcode->op;
    const char *tag = NULL;
    for (unsigned i = 0; i < count; i++) {
        const struct ptx_operand *result = results[i].operand;
        if (!is_tagged(e, result) || results[i].part)
            continue;
        if (!tag && inherits(instruction->opcode) && has_tagged_input(e->routine->carriers, instruction)) {
            inherit(e, instruction);
            tag = "%nt_tag";
        }
        /* A shuffle's second result says only whether its lane was in range. */
        if (!tag || (op == PTX_OP_SHFL && i > 0))
            tag = "0";
        const struct ptx_operand *sums = op == PTX_OP_MMA && tag[0] == '%' ? &instruction->operands[3] : NULL;
        const struct ptx_operand *written = ptx_destination(instruction);
        emit_guard(e, instruction);
        if (sums && sums->kind == PTX_OPERAND_VECTOR && written->kind == PTX_OPERAND_VECTOR &&
            sums->count == written->count)
            emit(e, "max.u64 %s, %s, %s;", tag_of(e, result).text, tag,
                 tag_of(e, &sums->elements[result - written->elements]).text);
        else
            emit(e, "mov.b64 %s, %s;", tag_of(e, result).text, tag);
    }
}

/* Whether its value was only fetched, as far as the nearest assignment shows. */
static bool is_copied(const struct ptx_function *function, const struct ptx_statement *statement,
                      const struct ptx_operand *operand)
{
    while (statement-- > function->statements) {
        struct ptx_value results[PTX_MAX_VALUES];
        for (unsigned i = statement->kind == PTX_INSTRUCTION ? ptx_outputs(statement, results) : 0;
             i-- > 0;) {
            enum ptx_op op = statement->opcode->op;
            if (results[i].operand->kind == PTX_OPERAND_REGISTER &&
                results[i].operand->index == operand->index)
                return op == PTX_OP_LD || op == PTX_OP_MOV || op == PTX_OP_SHFL || op == PTX_OP_SELP ||
                       op == PTX_OP_PRMT;
        }
    }
    return false;
}

static bool have_one_base(const struct ptx_operand *a, const struct ptx_operand *b)
{
    return a->kind == PTX_OPERAND_ADDRESS && b->kind == PTX_OPERAND_ADDRESS &&
           a->elements->kind == b->elements->kind && a->elements->variable == b->elements->variable &&
           a->elements->index == b->elements->index;
}

/* A struct is copied with its padding, which follows a member. So a value that is only copied shows its tag
 * only if all that is stored just below it has one too. */
static void excuse_padding(struct emitter *e, const char *name, const struct ptx_statement *store,
                           unsigned position, unsigned count)
{
    const struct ptx_function *function = e->routine->function;
    int64_t bytes = (int64_t)store->opcode->vector * ptx_type_bytes(store->opcode->types[0]);
    int64_t offset = store->operands->value + bytes * position / count, here = store - function->statements;
    int64_t first = here, end = here + 1;
    while (first > 0 && here - first < NEAR_STATEMENTS && !function->statements[first - 1].targeted)
        first--;
    while (end < function->statement_count && end - here < NEAR_STATEMENTS &&
           !function->statements[end].targeted)
        end++;
    for (const struct ptx_statement *other = function->statements + first; other < function->statements + end;
         other++) {
        struct ptx_value values[PTX_MAX_VALUES];
        if (other->kind != PTX_INSTRUCTION || other->opcode->op != PTX_OP_ST || other->operand_count < 2 ||
            !have_one_base(store->operands, other->operands))
            continue;
        unsigned other_count = ptx_inputs(other, values);
        int64_t other_bytes = (int64_t)other->opcode->vector * ptx_type_bytes(other->opcode->types[0]);
        for (unsigned i = 0; i < other_count; i++) {
            int64_t below = offset - other->operands->value - other_bytes * i / other_count;
            if (below > 0 && below < LARGEST_RECORD)
                emit(e,
                     "min.u64 %%nt_other_tag, %s, %s; setp.eq.u64 %%nt_tag_test, %%nt_other_tag, 0; "
                     "selp.b64 %s, 0, %s, %%nt_tag_test;",
                     name, tag_of(e, values[i].operand).text, name, name);
        }
    }
}

static void read_input(struct emitter *e, const struct firing *firing, const char *name, unsigned position)
{
    const struct ptx_statement *instruction = firing->statement;
    struct ptx_value values[PTX_MAX_VALUES];
    unsigned count = ptx_inputs(instruction, values);
    if (position >= count || !is_tagged(e, values[position].operand))
        return;
    emit(e, "mov.b64 %s, %s;", name, tag_of(e, values[position].operand).text);
    if (instruction->opcode->op == PTX_OP_ST && firing->space != PTX_SPACE_SHARED &&
        is_copied(e->routine->function, instruction, values[position].operand))
        excuse_padding(e, name, instruction, position, count);
}

void tags_open(struct emitter *e, const struct firing *firing)
{
    for (uint32_t i = 0; i < firing->fragment->import_count; i++) {
        struct import import = firing->fragment->imports[i];
        const struct ptx_operand *steering[PTX_MAX_ACCESSES + 1];
        char name[32];
        if (import.family != IMPORT_STEERING && import.family != IMPORT_INPUT_TAG &&
            import.family != IMPORT_OUTPUT_TAG)
            continue;
        snprintf(name, sizeof name, import.family == IMPORT_STEERING ? "%s" : "%s%u",
                 import_infos[import.family].name, import.index);
        emit(e, ".reg .b64 %s; mov.b64 %s, 0;", name, name);
        if (import.family == IMPORT_INPUT_TAG)
            read_input(e, firing, name, import.index);
        for (unsigned k = import.family == IMPORT_STEERING ? steering_of(firing->statement, steering) : 0;
             k-- > 0;)
            if (is_tagged(e, steering[k]))
                emit(e, "max.u64 %s, %s, %s;", name, name, tag_of(e, steering[k]).text);
    }
}

void tags_close(struct emitter *e, const struct firing *firing)
{
    struct ptx_value results[PTX_MAX_VALUES];
    for (uint32_t i = 0; i < firing->fragment->import_count; i++) {
        struct import import = firing->fragment->imports[i];
        if (import.family != IMPORT_OUTPUT_TAG || import.index >= ptx_outputs(firing->statement, results) ||
            !is_tagged(e, results[import.index].operand))
            continue;
        struct tag_name tag = tag_of(e, results[import.index].operand);
        emit(e, "max.u64 %s, %s, %s%u;", tag.text, tag.text, import_infos[import.family].name, import.index);
    }
}
