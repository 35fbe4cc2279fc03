/* Stretches of a kernel in which probes must not branch, and so guard each of their instructions instead:
 *  - from a multiply to an add that ptxas may fuse it with, which it does only within a basic block;
 *  - from wgmma.fence to the commit, where a branch makes ptxas add fences;
 *  - from the first argument of a call to its last result, which PTX wants in one basic block. */
#include "splice/plan.h"

#include <stdlib.h>

struct stretches {
    int32_t *changes;   /* by statement: those that start here, less those that ended just before */
    uint32_t *products; /* by register: the statement of its multiply, from 1 */
};

static void add_stretch(struct stretches *stretches, uint32_t first, uint32_t last)
{
    stretches->changes[first]++;
    stretches->changes[last + 1]--;
}

static void follow_products(struct stretches *stretches, const struct ptx_statement *statement,
                            uint32_t index)
{
    const struct ptx_operand *operands = statement->operands;
    if (statement->operand_count != 3 || !ptx_may_fuse(statement->opcode))
        return;
    bool multiplies = statement->opcode->op == PTX_OP_MUL;
    for (int i = 1; !multiplies && i < 3; i++)
        if (operands[i].kind == PTX_OPERAND_REGISTER && stretches->products[operands[i].index])
            add_stretch(stretches, stretches->products[operands[i].index] - 1, index);
    if (operands[0].kind == PTX_OPERAND_REGISTER)
        stretches->products[operands[0].index] = multiplies ? index + 1 : 0;
}

static void find_stretches(const struct plan *plan, const struct ptx_function *function,
                           struct stretches *stretches)
{
    uint32_t fence = 0; /* from 1 */
    for (uint32_t i = 0; i < function->statement_count; i++) {
        const struct ptx_statement *statement = &function->statements[i];
        const struct ptx_opcode *opcode = statement->opcode;
        if (!opcode)
            continue;
        if (!plan->options->no_fused_multiply_add)
            follow_products(stretches, statement, i);
        if (opcode->op == PTX_OP_WGMMA && !fence && ptx_has_modifier(opcode, "fence"))
            fence = i + 1;
        if (opcode->op == PTX_OP_WGMMA && fence && ptx_has_modifier(opcode, "commit_group")) {
            add_stretch(stretches, fence - 1, i);
            fence = 0;
        }
        if (opcode->op == PTX_OP_CALL || opcode->spaces[0] == PTX_SPACE_PARAM)
            add_stretch(stretches, i, i);
    }
}

bool *delicate_find(const struct plan *plan, const struct ptx_function *function)
{
    struct stretches stretches = {
        .changes = calloc(function->statement_count + 1, sizeof *stretches.changes),
        .products = calloc(function->register_count + 1, sizeof *stretches.products),
    };
    bool *delicate = stretches.changes && stretches.products ? malloc(function->statement_count + 1) : NULL;
    if (delicate) {
        find_stretches(plan, function, &stretches);
        int32_t open = 0;
        for (uint32_t i = 0; i < function->statement_count; i++)
            delicate[i] = (open += stretches.changes[i]) > 0;
    }
    free(stretches.changes);
    free(stretches.products);
    return delicate;
}
