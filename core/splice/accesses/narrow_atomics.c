#include "splice/accesses/narrow_atomics.h"

#include <stdlib.h>

enum { WORD = 4, MOST_STEPS = 6 };

static bool is_swap(const struct ptx_statement *instruction)
{
    return instruction->opcode->op == PTX_OP_ATOM && ptx_has_modifier(instruction->opcode, "cas");
}

bool narrow_atomics_may_be(const struct ptx_statement *instruction, const struct ptx_access *access)
{
    const struct ptx_operand *address = access->address;
    return (instruction->opcode->op == PTX_OP_LD || is_swap(instruction)) && access->bytes == WORD &&
           address && address->kind == PTX_OPERAND_ADDRESS &&
           address->elements[0].kind == PTX_OPERAND_REGISTER && address->value % WORD == 0;
}

struct survey {
    struct register_use *uses;
    const struct ptx_statement *definition; /* NULL in an inner scope, whose registers a site may not see */
};

static void note_definition(void *context, const struct ptx_operand *operand)
{
    struct survey *survey = context;
    if (operand->kind != PTX_OPERAND_REGISTER)
        return;
    struct register_use *use = &survey->uses[operand->index];
    use->definition = use->is_defined ? NULL : survey->definition;
    use->is_defined = true;
}

struct register_use *narrow_atomics_survey(const struct ptx_function *function)
{
    struct survey survey = {calloc((size_t)function->register_count + 1, sizeof *survey.uses), NULL};
    int depth = 0;
    for (uint32_t i = 0; survey.uses && i < function->statement_count; i++) {
        const struct ptx_statement *statement = &function->statements[i];
        depth += (statement->kind == PTX_SCOPE_OPEN) - (statement->kind == PTX_SCOPE_CLOSE);
        if (statement->kind != PTX_INSTRUCTION)
            continue;
        survey.definition = depth == 0 ? statement : NULL;
        if (ptx_destination(statement))
            ptx_walk_operand(ptx_destination(statement), note_definition, &survey);
        struct ptx_access accesses[PTX_MAX_ACCESSES];
        if (is_swap(statement) && ptx_accesses(statement, accesses) &&
            narrow_atomics_may_be(statement, accesses))
            survey.uses[accesses[0].address->elements[0].index].is_swapped = true;
    }
    return survey.uses;
}

static const struct ptx_statement *definition_of(const struct register_use *uses,
                                                 const struct ptx_operand *operand)
{
    const struct ptx_statement *definition =
        operand->kind == PTX_OPERAND_REGISTER ? uses[operand->index].definition : NULL;
    return definition && definition->operand_count > 1 ? definition : NULL;
}

/* The constant of an `and` with a register, as 32 bits; or 0. */
static uint32_t mask_of(const struct ptx_statement *definition)
{
    bool is_masked = definition && definition->opcode->op == PTX_OP_AND && definition->operand_count == 3 &&
                     definition->operands[1].kind == PTX_OPERAND_REGISTER &&
                     definition->operands[2].kind == PTX_OPERAND_INTEGER;
    return is_masked ? (uint32_t)definition->operands[2].value : 0;
}

static bool is_place_in_word(const struct register_use *uses, const struct ptx_operand *operand)
{
    const struct ptx_statement *definition = definition_of(uses, operand);
    if (definition && definition->opcode->op == PTX_OP_CVT)
        definition = definition_of(uses, &definition->operands[1]);
    return mask_of(definition) == 2 || mask_of(definition) == 3;
}

/* Follows a sum back to where the low bits were masked off or subtracted. */
static const struct ptx_operand *find_rounding(const struct register_use *uses,
                                               const struct ptx_operand *operand, int steps)
{
    const struct ptx_statement *definition = steps ? definition_of(uses, operand) : NULL;
    if (!definition)
        return NULL;
    const struct ptx_operand *first = &definition->operands[1];
    const struct ptx_operand *last = &definition->operands[definition->operand_count - 1], *found = NULL;
    switch (definition->opcode->op) {
    case PTX_OP_AND:
        return ~mask_of(definition) == 2 || ~mask_of(definition) == 3 ? first : NULL;
    case PTX_OP_NEG:
        return is_place_in_word(uses, first) ? first : NULL;
    case PTX_OP_SUB:
        return is_place_in_word(uses, last) ? last : find_rounding(uses, first, steps - 1);
    case PTX_OP_ADD:
        found = find_rounding(uses, first, steps - 1);
        return found ? found : find_rounding(uses, last, steps - 1);
    case PTX_OP_MOV:
    case PTX_OP_CVT:
    case PTX_OP_CVTA:
        return find_rounding(uses, first, steps - 1);
    default:
        return NULL;
    }
}

const struct ptx_operand *narrow_atomics_place(const struct register_use *uses,
                                               const struct ptx_access *access)
{
    const struct ptx_operand *address = &access->address->elements[0];
    const struct ptx_operand *place =
        uses[address->index].is_swapped ? find_rounding(uses, address, MOST_STEPS) : NULL;
    /* One that is assigned again, as in a loop, may have moved on by the time of the access. */
    return place && uses[place->index].definition && place->variable->vector == 1 ? place : NULL;
}
