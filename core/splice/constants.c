/* A probed kernel reads the original's constants as global memory. An address in the constant space is an
 * offset into its module's bank, and the global address can stand in for it only while it stays in registers,
 * on its way from a constant's name to a load. This finds the kernels in which one comes from elsewhere, such
 * as an initial value, or is put to another use. Those keep the original's offsets. */
#include "splice/plan.h"

#include <stdlib.h>

enum { MOST_PASSES = 64 };

struct search {
    bool *holds_address; /* by register */
    uint32_t seen;       /* addresses among an instruction's operands */
};

static bool is_address(const struct search *search, const struct ptx_operand *operand)
{
    if (operand->kind == PTX_OPERAND_VARIABLE)
        return operand->variable->space == PTX_SPACE_CONST;
    return operand->kind == PTX_OPERAND_REGISTER && search->holds_address[operand->index];
}

static void count_address(void *context, const struct ptx_operand *operand)
{
    struct search *search = context;
    search->seen += is_address(search, operand);
}

/* A bit for each of the first operands that is an address, or has one as its base. */
static unsigned addresses_in(const struct search *search, const struct ptx_statement *instruction)
{
    unsigned set = 0;
    for (uint32_t i = 0; i < instruction->operand_count && i < 4; i++) {
        const struct ptx_operand *operand = &instruction->operands[i];
        bool has_base = operand->kind == PTX_OPERAND_ADDRESS && operand->count;
        set |= (unsigned)is_address(search, has_base ? operand->elements : operand) << i;
    }
    return set;
}

/* Whether its result is an address, given the set of its operands that are. */
static bool makes_address(const struct ptx_statement *instruction, unsigned set)
{
    const struct ptx_opcode *opcode = instruction->opcode;
    unsigned sources = set & ~1u;
    switch (opcode->op) {
    case PTX_OP_CVTA:
        return opcode->spaces[0] == PTX_SPACE_CONST && ptx_has_modifier(opcode, "to") && !sources;
    case PTX_OP_MOV:
    case PTX_OP_SUB:
        return sources == 1 << 1;
    case PTX_OP_OR:
        return sources == 1 << 1 && instruction->operand_count == 3 &&
               instruction->operands[2].kind == PTX_OPERAND_INTEGER;
    case PTX_OP_ADD:
        return sources == 1 << 1 || sources == 1 << 2;
    case PTX_OP_MAD:
        return sources == 1 << 3;
    case PTX_OP_SELP:
        return sources == (1 << 1 | 1 << 2);
    default:
        return false;
    }
}

static bool keeps_to_itself(struct search *search, const struct ptx_statement *instruction)
{
    const struct ptx_opcode *opcode = instruction->opcode;
    const struct ptx_operand *operands = instruction->operands;
    if (instruction->operand_count == 0)
        return true;
    unsigned set = addresses_in(search, instruction);
    search->seen = 0;
    ptx_walk_operands(instruction, count_address, search);
    if (search->seen != (uint32_t)__builtin_popcount(set))
        return false;
    if (makes_address(instruction, set))
        return operands[0].kind == PTX_OPERAND_REGISTER && ptx_types[operands[0].variable->type].bits == 64;
    if (opcode->op == PTX_OP_SETP && set)
        return set == (1 << 1 | 1 << 2);
    const struct ptx_operand *used = constants_address_operand(instruction);
    if (used)
        return set == 1u << (used - operands);
    /* A generic access may name a constant. */
    return !set ||
           (set == 1 << 1 && operands[1].kind == PTX_OPERAND_ADDRESS &&
            operands[1].elements->kind == PTX_OPERAND_VARIABLE && ptx_class_of(opcode) == PTX_CLASS_MEMORY);
}

static bool spread_addresses(struct search *search, const struct ptx_function *function)
{
    bool grew = false;
    for (uint32_t i = 0; i < function->statement_count; i++) {
        const struct ptx_statement *statement = &function->statements[i];
        if (statement->kind != PTX_INSTRUCTION || !statement->operand_count ||
            statement->operands->kind != PTX_OPERAND_REGISTER || is_address(search, statement->operands))
            continue;
        if (makes_address(statement, addresses_in(search, statement)))
            grew = search->holds_address[statement->operands->index] = true;
    }
    return grew;
}

const struct ptx_operand *constants_address_operand(const struct ptx_statement *instruction)
{
    const struct ptx_opcode *opcode = instruction->opcode;
    if (opcode->spaces[0] != PTX_SPACE_CONST)
        return NULL;
    if (opcode->op == PTX_OP_CVTA && instruction->operand_count == 2)
        return ptx_has_modifier(opcode, "to") ? NULL : &instruction->operands[1];
    for (uint32_t i = 0; i < instruction->operand_count && i < 2; i++)
        if (instruction->operands[i].kind == PTX_OPERAND_ADDRESS && instruction->operands[i].count)
            return &instruction->operands[i];
    return NULL;
}

bool constants_need_bank(const struct ptx_function *function)
{
    struct search search = {calloc((size_t)function->register_count + 1, sizeof(bool)), 0};
    bool is_unsettled = true;
    for (int pass = 0; search.holds_address && is_unsettled && pass < MOST_PASSES; pass++)
        is_unsettled = spread_addresses(&search, function);
    bool needs_bank = is_unsettled;
    for (uint32_t i = 0; !needs_bank && i < function->statement_count; i++)
        needs_bank = function->statements[i].kind == PTX_INSTRUCTION &&
                     !keeps_to_itself(&search, &function->statements[i]);
    free(search.holds_address);
    return needs_bank;
}
