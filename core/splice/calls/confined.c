/* Follows a function's address through registers and into the parameters of direct calls. The order of
 * instructions is ignored, and any use that is not known to be harmless lets the address escape. */
#include "splice/calls/targets.h"

#include "base/list.h"
#include "ptx/effects.h"

enum { MOST_PASSES = 64 };

struct flow {
    const struct ptx_function *target;
    struct arena arena;
    struct buffer functions; /* that the address reaches */
    struct table registers;  /* bool[], by function */
    struct table parameters; /* a set of the .param variables that hold it */
    bool *holds;             /* the registers of the function in hand */
    bool found;
    bool grew;
    bool escapes;
};

static void enter(struct flow *flow, const struct ptx_function *function)
{
    if (table_get_id(&flow->registers, (uintptr_t)function))
        return;
    bool *holds = arena_alloc(&flow->arena, (size_t)function->register_count + 1);
    flow->escapes |= !holds || !table_put_id(&flow->registers, (uintptr_t)function, holds) ||
                     !list_add(&flow->functions, function);
}

static void find_address(void *context, const struct ptx_operand *operand)
{
    struct flow *flow = context;
    if (operand->kind == PTX_OPERAND_FUNCTION)
        flow->found |= operand->function == flow->target;
    else if (operand->kind == PTX_OPERAND_REGISTER)
        flow->found |= flow->holds[operand->index];
    else if (operand->kind == PTX_OPERAND_VARIABLE)
        flow->found |= table_get_id(&flow->parameters, (uintptr_t)operand->variable) != NULL;
}

static bool holds_address(struct flow *flow, const struct ptx_operand *operand)
{
    flow->found = false;
    ptx_walk_operand(operand, find_address, flow);
    return flow->found;
}

static void into_register(struct flow *flow, const struct ptx_operand *operand)
{
    if (operand->kind != PTX_OPERAND_REGISTER || operand->variable->bytes != sizeof(uint64_t)) {
        flow->escapes = true;
        return;
    }
    flow->grew |= !flow->holds[operand->index];
    flow->holds[operand->index] = true;
}

/* A result is not followed back to the callers. */
static void into_parameter(struct flow *flow, const struct ptx_function *function,
                           const struct ptx_variable *variable)
{
    for (uint32_t i = 0; i < function->result_count; i++)
        flow->escapes |= function->results[i] == variable;
    if (table_get_id(&flow->parameters, (uintptr_t)variable))
        return;
    flow->grew = true;
    flow->escapes |=
        variable->space != PTX_SPACE_PARAM || !table_put_id(&flow->parameters, (uintptr_t)variable, flow);
}

static void follow_arguments(struct flow *flow, const struct ptx_statement *call)
{
    const struct ptx_operand *callee = ptx_callee(call), *end = call->operands + call->operand_count;
    const struct ptx_operand *arguments = callee && callee + 1 < end ? callee + 1 : NULL;
    for (uint32_t i = 0; arguments && arguments->kind == PTX_OPERAND_LIST && i < arguments->count; i++) {
        if (!holds_address(flow, &arguments->elements[i]))
            continue;
        const struct ptx_function *function = callee->kind == PTX_OPERAND_FUNCTION ? callee->function : NULL;
        if (function && flow->target->is_kernel && is_in_device_runtime(function->name))
            continue;
        if (!function || !function->body_text.length || i >= function->param_count) {
            flow->escapes = true;
            return;
        }
        enter(flow, function);
        into_parameter(flow, function, function->params[i]);
    }
}

static void follow_instruction(struct flow *flow, const struct ptx_function *function,
                               const struct ptx_statement *instruction)
{
    enum ptx_op op = instruction->opcode->op;
    const struct ptx_operand *first = instruction->operands;
    if (op == PTX_OP_CALL) {
        follow_arguments(flow, instruction);
        return;
    }
    bool is_parameter = instruction->opcode->spaces[0] == PTX_SPACE_PARAM, reads_address = false;
    bool stores_argument = op == PTX_OP_ST && is_parameter && instruction->operand_count == 2 &&
                           first->kind == PTX_OPERAND_ADDRESS && first->count &&
                           first->elements->kind == PTX_OPERAND_VARIABLE;
    for (uint32_t i = stores_argument || ptx_destination(instruction); i < instruction->operand_count; i++)
        reads_address |= holds_address(flow, &instruction->operands[i]);
    if (!reads_address)
        return;
    if (stores_argument)
        into_parameter(flow, function, first->elements->variable);
    else if (op == PTX_OP_MOV || op == PTX_OP_SELP || (op == PTX_OP_LD && is_parameter))
        into_register(flow, first);
    else
        flow->escapes |= op != PTX_OP_SETP || !(ptx_has_modifier(instruction->opcode, "eq") ||
                                                ptx_has_modifier(instruction->opcode, "ne"));
}

static void follow_function(struct flow *flow, const struct ptx_function *function)
{
    flow->holds = table_get_id(&flow->registers, (uintptr_t)function);
    for (uint32_t i = 0; i < function->statement_count; i++)
        if (function->statements[i].kind == PTX_INSTRUCTION)
            follow_instruction(flow, function, &function->statements[i]);
    for (uint32_t i = 0; i < function->result_count; i++)
        flow->escapes |= function->results[i]->space != PTX_SPACE_PARAM &&
                         flow->holds[function->results[i]->first_register];
}

/* GCC makes functions of the bodies of OpenMP constructs, and libgomp has some of its own. No source can name
 * one, and libgomp keeps their addresses with its teams and tasks, which end with their launch. */
static bool is_of_openmp(struct text name)
{
    static const char *const marks[] = {"$_omp_fn$", "$_omp_cpyfn$"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (memmem(name.at, name.length, marks[i], strlen(marks[i])))
            return true;
    return text_starts(name, "gomp_");
}

bool target_is_confined(const struct target *target)
{
    if (is_of_openmp(target->function->name))
        return true;
    struct flow flow = {.target = target->function, .grew = true};
    EACH_POINTER (const struct ptx_function *, taker, target->takers)
        enter(&flow, taker);
    for (int pass = 0; flow.grew && !flow.escapes && pass < MOST_PASSES; pass++) {
        flow.grew = false;
        for (size_t i = 0; i < list_count(&flow.functions) && !flow.escapes; i++)
            follow_function(&flow, BUFFER_ITEMS(flow.functions, const struct ptx_function *)[i]);
    }
    buffer_free(&flow.functions);
    table_free(&flow.registers);
    table_free(&flow.parameters);
    arena_free(&flow.arena);
    return !flow.grew && !flow.escapes;
}
