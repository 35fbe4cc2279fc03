/* The commonest slips in hand-written PTX, which would otherwise show only when the driver compiles a kernel.
 */
#include "splice/probes/probes.h"

/* Operands of the instructions whose form never varies; 0 for the rest. */
static unsigned operand_count_of(enum ptx_op op)
{
    static const uint8_t counts[PTX_OP_COUNT] = {
        [PTX_OP_ABS] = 2, [PTX_OP_BREV] = 2,  [PTX_OP_CLZ] = 2,  [PTX_OP_COS] = 2,  [PTX_OP_EX2] = 2,
        [PTX_OP_LG2] = 2, [PTX_OP_MOV] = 2,   [PTX_OP_NEG] = 2,  [PTX_OP_NOT] = 2,  [PTX_OP_POPC] = 2,
        [PTX_OP_RCP] = 2, [PTX_OP_RSQRT] = 2, [PTX_OP_SIN] = 2,  [PTX_OP_SQRT] = 2, [PTX_OP_ADD] = 3,
        [PTX_OP_AND] = 3, [PTX_OP_DIV] = 3,   [PTX_OP_MUL] = 3,  [PTX_OP_OR] = 3,   [PTX_OP_REM] = 3,
        [PTX_OP_SHL] = 3, [PTX_OP_SHR] = 3,   [PTX_OP_SUB] = 3,  [PTX_OP_XOR] = 3,  [PTX_OP_BFE] = 4,
        [PTX_OP_FMA] = 4, [PTX_OP_MAD] = 4,   [PTX_OP_PRMT] = 4, [PTX_OP_SELP] = 4,
    };
    return counts[op];
}

const char *operands_mistake(const struct ptx_statement *instruction)
{
    const struct ptx_opcode *opcode = instruction->opcode;
    unsigned count = operand_count_of(opcode->op);
    if (count == 0)
        return NULL;
    if (instruction->operand_count != count)
        return "has the wrong number of operands";
    if (opcode->type_count == 0)
        return "needs a type, such as .u32";
    for (unsigned i = 0; opcode->type_count == 1 && opcode->vector == 1 && i < count; i++) {
        const struct ptx_operand *operand = &instruction->operands[i];
        enum ptx_type wanted = opcode->op == PTX_OP_SELP && i == 3 ? PTX_PRED : ptx_operand_type(opcode, i);
        if (operand->kind == PTX_OPERAND_SPECIAL && opcode->op != PTX_OP_MOV)
            return "reads a special register, which only mov can do";
        if (operand->kind == PTX_OPERAND_REGISTER &&
            ptx_types[operand->variable->type].bits != ptx_types[wanted].bits)
            return "has an operand of another width than its type";
    }
    return NULL;
}
