/* ptxas fuses a multiply into the add that uses it, unless something else wants the product or a branch comes
 * between them. A probe that does either can change the last bit of a result, and the kernel is flagged. */
#include "splice/plan.h"

#include <stdlib.h>

enum product { NO_PRODUCT, PRODUCT, DISTURBED_PRODUCT };

struct pending {
    enum product state;
    uint32_t branches; /* the branching probes before its multiply */
};

static bool reads(const struct firing *firing, enum import_family narrow, enum import_family wide)
{
    for (uint32_t i = 0; i < firing->fragment->import_count; i++)
        if (firing->fragment->imports[i].family == narrow || firing->fragment->imports[i].family == wide)
            return true;
    return false;
}

static bool could_disturb(const struct firing *firing)
{
    return firing->fragment->branches || reads(firing, IMPORT_INPUT32, IMPORT_INPUT64) ||
           reads(firing, IMPORT_OUTPUT32, IMPORT_OUTPUT64);
}

static bool scan(const struct ptx_function *function, const struct firing *firing, const struct firing *end,
                 struct pending *registers)
{
    uint32_t branches = 0;
    for (const struct ptx_statement *statement = function->statements;
         statement < function->statements + function->statement_count; statement++) {
        bool inputs_read = false, outputs_read = false, branches_after = false;
        for (; firing < end && (!firing->statement || firing->statement == statement); firing++) {
            inputs_read |= reads(firing, IMPORT_INPUT32, IMPORT_INPUT64);
            outputs_read |= reads(firing, IMPORT_OUTPUT32, IMPORT_OUTPUT64);
            branches += firing->fragment->branches && !firing->after;
            branches_after |= firing->fragment->branches && firing->after;
        }
        if (statement->kind == PTX_INSTRUCTION && statement->operand_count == 3 &&
            ptx_may_fuse(statement->opcode)) {
            const struct ptx_operand *operands = statement->operands;
            bool multiplies = statement->opcode->op == PTX_OP_MUL;
            for (int i = 1; !multiplies && i < 3; i++) {
                const struct pending *source =
                    operands[i].kind == PTX_OPERAND_REGISTER ? &registers[operands[i].index] : NULL;
                if (source && source->state != NO_PRODUCT &&
                    (inputs_read || source->state == DISTURBED_PRODUCT || source->branches != branches))
                    return true;
            }
            if (operands[0].kind == PTX_OPERAND_REGISTER)
                registers[operands[0].index] = (struct pending){!multiplies    ? NO_PRODUCT
                                                                : outputs_read ? DISTURBED_PRODUCT
                                                                               : PRODUCT,
                                                                branches};
        }
        branches += branches_after;
    }
    return false;
}

bool rounding_may_change(const struct plan *plan, const struct routine *routine)
{
    const struct firing *firings = BUFFER_ITEMS(plan->firings, struct firing);
    bool suspect = false;
    for (size_t i = routine->first_firing; !suspect && i < routine->end_firing; i++)
        suspect = could_disturb(&firings[i]);
    if (!suspect || plan->options->no_fused_multiply_add)
        return false;
    struct pending *registers = calloc(routine->function->register_count + 1, sizeof *registers);
    bool may_change = !registers || scan(routine->function, firings + routine->first_firing,
                                         firings + routine->end_firing, registers);
    free(registers);
    return may_change;
}
