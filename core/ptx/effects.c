#include "ptx/effects.h"

#include <stdlib.h>

static bool first_modifier_is(const struct ptx_opcode *opcode, const char *modifier)
{
    return opcode->modifier_count && text_is(opcode->modifiers[0], modifier);
}

static bool is_float(enum ptx_type type)
{
    return ptx_types[type].kind == PTX_KIND_FLOAT;
}

enum ptx_class ptx_class_of(const struct ptx_opcode *opcode)
{
    switch (opcode->op) {
    case PTX_OP_WMMA:
        return first_modifier_is(opcode, "mma") ? PTX_CLASS_TENSOR : PTX_CLASS_MEMORY;
    case PTX_OP_WGMMA:
        return first_modifier_is(opcode, "mma_async") ? PTX_CLASS_TENSOR : PTX_CLASS_FENCE;
    case PTX_OP_TCGEN05:
        return first_modifier_is(opcode, "mma") ? PTX_CLASS_TENSOR : PTX_CLASS_OTHER;
    case PTX_OP_CP:
        return opcode->space_count && !ptx_has_modifier(opcode, "mbarrier") ? PTX_CLASS_MEMORY
                                                                            : PTX_CLASS_FENCE;
    default:
        return ptx_ops[opcode->op].class;
    }
}

bool ptx_computes_float(const struct ptx_opcode *opcode)
{
    if (opcode->op == PTX_OP_CVT)
        return is_float(opcode->types[0]) && is_float(opcode->types[1]);
    return ptx_ops[opcode->op].class == PTX_CLASS_ARITHMETIC && is_float(opcode->types[0]);
}

bool ptx_may_fuse(const struct ptx_opcode *opcode)
{
    bool fusable = opcode->op == PTX_OP_MUL || opcode->op == PTX_OP_ADD || opcode->op == PTX_OP_SUB;
    return fusable && is_float(opcode->types[0]) && !ptx_has_modifier(opcode, "rn") &&
           !ptx_has_modifier(opcode, "rz") && !ptx_has_modifier(opcode, "rm") &&
           !ptx_has_modifier(opcode, "rp");
}

bool ptx_matrix_shape(const struct ptx_opcode *opcode, uint32_t *m, uint32_t *n, uint32_t *k)
{
    for (unsigned i = 0; i < opcode->modifier_count; i++) {
        const char *at = opcode->modifiers[i].at;
        if (at[0] != 'm' || at[1] < '1' || at[1] > '9')
            continue;
        char *end;
        *m = (uint32_t)strtoul(at + 1, &end, 10);
        *n = *end == 'n' ? (uint32_t)strtoul(end + 1, &end, 10) : 0;
        *k = *end == 'k' ? (uint32_t)strtoul(end + 1, &end, 10) : 0;
        return true;
    }
    return false;
}

uint32_t ptx_flops(const struct ptx_opcode *opcode)
{
    if (ptx_class_of(opcode) != PTX_CLASS_TENSOR)
        return is_float(opcode->types[0]) ? ptx_ops[opcode->op].flops * ptx_types[opcode->types[0]].packed
                                          : 0;
    uint32_t m, n, k;
    if (!ptx_matrix_shape(opcode, &m, &n, &k))
        return 0;
    uint32_t group = opcode->op == PTX_OP_WGMMA ? 128 : 32;
    /* In half precision, this shape is four separate products of eight lanes each. */
    if (m == 8 && n == 8 && k == 4 && opcode->types[1] == PTX_F16)
        group = 8;
    return 2 * m * n * k / group;
}

const struct ptx_operand *ptx_destination(const struct ptx_statement *instruction)
{
    const struct ptx_opcode *opcode = instruction->opcode;
    const struct ptx_operand *first = instruction->operands;
    if (instruction->operand_count == 0 || first->kind == PTX_OPERAND_ADDRESS)
        return NULL;
    switch (opcode->op) {
    case PTX_OP_BAR:
    case PTX_OP_BARRIER:
        return ptx_has_modifier(opcode, "red") ? first : NULL;
    case PTX_OP_WGMMA:
        return first_modifier_is(opcode, "mma_async") ? first : NULL;
    case PTX_OP_TCGEN05:
        return first_modifier_is(opcode, "ld") ? first : NULL;
    case PTX_OP_CALL:
        return first->kind == PTX_OPERAND_LIST ? first : NULL;
    default:
        return ptx_ops[opcode->op].effects & PTX_WRITES ? first : NULL;
    }
}

const struct ptx_operand *ptx_callee(const struct ptx_statement *call)
{
    uint32_t index = ptx_destination(call) ? 1 : 0;
    return index < call->operand_count ? &call->operands[index] : NULL;
}

const struct ptx_operand *ptx_mbarrier(const struct ptx_statement *instruction)
{
    bool has_one = instruction->opcode->op == PTX_OP_MBARRIER;
    for (unsigned i = 0; i < instruction->opcode->modifier_count; i++)
        has_one |= text_starts(instruction->opcode->modifiers[i], "mbarrier");
    for (uint32_t i = instruction->operand_count; has_one && i-- > 0;)
        if (instruction->operands[i].kind == PTX_OPERAND_ADDRESS)
            return &instruction->operands[i];
    return NULL;
}

void ptx_walk_operand(const struct ptx_operand *operand, void (*visit)(void *, const struct ptx_operand *),
                      void *context)
{
    visit(context, operand);
    for (uint32_t i = 0; ptx_is_compound(operand) && i < operand->count; i++)
        ptx_walk_operand(&operand->elements[i], visit, context);
}

void ptx_walk_operands(const struct ptx_statement *statement,
                       void (*visit)(void *, const struct ptx_operand *), void *context)
{
    for (uint32_t i = 0; i < statement->operand_count; i++)
        ptx_walk_operand(&statement->operands[i], visit, context);
}
