/* Finds which shared variable an address is computed from. Like pointers.c, it looks at every assignment,
 * whatever the path, and says nothing of a register that two of them disagree on. */
#include "splice/accesses/shared_variables.h"

#include "base/list.h"

#include <stdlib.h>

enum { MOST_PASSES = 64, CLUSTER_SM = 90 };

/* What a register holds is a variable's address plus offsets, or one of these two, or NULL while it has held
 * only constants. */
static const struct ptx_variable NUMBER, MIXED;

typedef const struct ptx_variable *origin;

static bool is_offset(origin held)
{
    return !held || held == &NUMBER;
}

static origin origin_of(const struct shared_variables *trace, const struct ptx_operand *operand)
{
    if (operand->kind == PTX_OPERAND_REGISTER)
        return trace->registers[operand->index].origin;
    if (operand->kind == PTX_OPERAND_VARIABLE)
        return operand->variable->space == PTX_SPACE_SHARED ? operand->variable : &MIXED;
    return operand->kind == PTX_OPERAND_INTEGER ? NULL : &NUMBER;
}

static origin either(origin a, origin b)
{
    if (!a || !b)
        return a ? a : b;
    return a == b ? a : &MIXED;
}

static origin sum(origin a, origin b)
{
    if (is_offset(a))
        return b ? b : a;
    return is_offset(b) ? a : &MIXED;
}

/* A compiler may reach one array from another by their distance, so no other use of an address is an offset.
 */
static origin scaled(const struct shared_variables *trace, const struct ptx_statement *instruction,
                     uint32_t end)
{
    for (uint32_t i = 1; i < end; i++)
        if (!is_offset(origin_of(trace, &instruction->operands[i])))
            return &MIXED;
    return &NUMBER;
}

static bool only_aligns(const struct ptx_operand *mask)
{
    return mask->kind == PTX_OPERAND_INTEGER && (uint32_t)mask->value >> 16 == UINT16_MAX;
}

static bool only_finds_byte(const struct ptx_operand *mask)
{
    return mask->kind == PTX_OPERAND_INTEGER && (uint64_t)mask->value < sizeof(uint32_t);
}

static origin result_of(const struct shared_variables *trace, const struct ptx_statement *instruction)
{
    const struct ptx_operand *operands = instruction->operands;
    uint32_t count = instruction->operand_count;
    origin first = count > 1 ? origin_of(trace, &operands[1]) : &NUMBER;
    origin second = count > 2 ? origin_of(trace, &operands[2]) : NULL;
    switch (instruction->opcode->op) {
    case PTX_OP_MOV:
    case PTX_OP_CVT:
    case PTX_OP_CVTA:
        return first;
    case PTX_OP_ADD:
    case PTX_OP_OR:
    case PTX_OP_XOR:
        return sum(first, second);
    case PTX_OP_SUB:
        return is_offset(second) ? sum(first, second) : &MIXED;
    case PTX_OP_AND:
        if (count == 3 && only_finds_byte(&operands[2]))
            return &NUMBER;
        return count == 3 && only_aligns(&operands[2]) ? first : scaled(trace, instruction, count);
    case PTX_OP_SELP:
        return either(first, second);
    case PTX_OP_MAD:
        return count == 4 ? sum(scaled(trace, instruction, 3), origin_of(trace, &operands[3])) : &MIXED;
    default:
        return scaled(trace, instruction, count);
    }
}

struct assignment {
    struct shared_variables *trace;
    origin value;
    bool has_changed;
};

static void assign(void *context, const struct ptx_operand *operand)
{
    struct assignment *assignment = context;
    if (operand->kind != PTX_OPERAND_REGISTER)
        return;
    origin *held = &assignment->trace->registers[operand->index].origin;
    origin merged = either(*held, assignment->value);
    assignment->has_changed |= merged != *held;
    *held = merged;
}

static bool spread(struct shared_variables *trace)
{
    struct assignment assignment = {trace, NULL, false};
    for (uint32_t i = 0; i < trace->function->statement_count; i++) {
        const struct ptx_statement *statement = &trace->function->statements[i];
        if (statement->kind != PTX_INSTRUCTION || !ptx_destination(statement))
            continue;
        assignment.value = result_of(trace, statement);
        ptx_walk_operand(ptx_destination(statement), assign, &assignment);
    }
    return assignment.has_changed;
}

static void note_read(void *context, const struct ptx_operand *operand)
{
    struct shared_variables *trace = context;
    if (operand->kind == PTX_OPERAND_REGISTER)
        trace->registers[operand->index].is_read = true;
}

/* Every name for dynamic shared memory has one address. */
static origin sole_among(origin sole, struct ptx_variable *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (list[i]->space == PTX_SPACE_SHARED && !(sole && sole->unsized && list[i]->unsized))
            sole = either(sole, list[i]);
    return sole;
}

static origin sole_variable(const struct plan *plan)
{
    static const char reserved[] = "%reserved_smem";
    const struct buffer *variables = &plan->reach.variables;
    origin sole = sole_among(NULL, BUFFER_ITEMS(*variables, struct ptx_variable *),
                             BUFFER_COUNT(*variables, struct ptx_variable *));
    EACH_POINTER (const struct ptx_function *, function, plan->reach.functions) {
        struct text body = function->body_text;
        if (body.length && memmem(body.at, body.length, reserved, strlen(reserved)))
            return NULL;
        sole = sole_among(sole, function->variables, function->variable_count);
    }
    return sole == &MIXED ? NULL : sole;
}

bool shared_variables_trace(struct shared_variables *trace, const struct plan *plan,
                            const struct ptx_function *function)
{
    *trace = (struct shared_variables){
        .function = function,
        .registers = calloc((size_t)function->register_count + 1, sizeof *trace->registers),
        .sole = sole_variable(plan),
        .has_clusters = plan->target.sm >= CLUSTER_SM};
    if (!trace->registers)
        return false;
    for (int pass = 0; !trace->is_settled && pass < MOST_PASSES; pass++)
        trace->is_settled = !spread(trace);
    for (uint32_t i = 0; i < function->statement_count; i++) {
        const struct ptx_statement *statement = &function->statements[i];
        for (uint32_t k = 0; statement->kind == PTX_INSTRUCTION && k < statement->operand_count; k++)
            if (&statement->operands[k] != ptx_destination(statement))
                ptx_walk_operand(&statement->operands[k], note_read, trace);
    }
    return true;
}

/* Whether its name means the variable at that statement. */
static bool is_visible(const struct ptx_function *function, origin variable, const struct ptx_statement *at)
{
    for (uint32_t i = 0; i < function->variable_count; i++)
        if (function->variables[i] != variable && text_equal(function->variables[i]->name, variable->name))
            return false;
    int depth = 0;
    for (const struct ptx_statement *statement = function->statements;
         !variable->module_scope && statement < at; statement++) {
        depth += (statement->kind == PTX_SCOPE_OPEN) - (statement->kind == PTX_SCOPE_CLOSE);
        if (statement->text.at == variable->head.at)
            return depth == 0;
    }
    return variable->module_scope;
}

const struct ptx_variable *shared_variables_find(const struct shared_variables *trace,
                                                 const struct ptx_statement *statement,
                                                 const struct ptx_access *access)
{
    origin found = trace->is_settled ? origin_of(trace, &access->address->elements[0]) : NULL;
    if (is_offset(found) || found == &MIXED)
        found = access->space == PTX_SPACE_SHARED || !trace->has_clusters ? trace->sole : NULL;
    return found && is_visible(trace->function, found, statement) ? found : NULL;
}

uint32_t shared_variables_needed(const struct shared_variables *trace, const struct ptx_statement *statement)
{
    const struct ptx_operand *loaded = ptx_destination(statement);
    if (statement->opcode->op != PTX_OP_LD || !loaded)
        return 0;
    if (statement->used_bytes)
        return ptx_needed_bytes(statement);
    uint32_t last = statement->opcode->vector - 1u;
    for (; last > 0 && loaded->kind == PTX_OPERAND_VECTOR && last < loaded->count; last--)
        if (loaded->elements[last].kind == PTX_OPERAND_REGISTER &&
            trace->registers[loaded->elements[last].index].is_read)
            break;
    return last * ptx_type_bytes(statement->opcode->types[0]) + 1;
}
