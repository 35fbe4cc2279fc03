/* ptxas fuses a multiply with the add that uses it, which changes the last bit of the result, but often only
 * within a basic block; and a probe that writes to a map ends one. A multiply that such a probe would part
 * from its add is therefore moved down to that add. Where it cannot be, or a probe reads the product, the
 * kernel is flagged. */
#include "splice/plan.h"

#include <stdlib.h>

/* What is known of a register. Positions are statements, from 1. */
struct product {
    uint32_t written;  /* by anything */
    uint32_t multiply; /* by a fusable multiply, if that was the last */
    uint32_t scope;
    uint32_t splits; /* how many splitting probes came before its multiply */
    bool used;
    bool observed;
};

struct scan {
    struct plan *plan;
    struct routine *routine;
    struct product *registers;
    uint32_t position;
    uint32_t block_start; /* in the kernel as it was */
    uint32_t splits;
    uint32_t scopes[PTX_MAX_SCOPES + 1]; /* each changes whenever what its names mean may have */
    uint32_t depth;
};

static bool reads(const struct firing *firing, enum import_family narrow)
{
    for (uint32_t i = 0; i < firing->fragment->import_count; i++)
        if (firing->fragment->imports[i].family == narrow ||
            firing->fragment->imports[i].family == narrow + 1)
            return true;
    return false;
}

static struct product *product_in(const struct scan *scan, const struct ptx_operand *operand)
{
    struct product *product = operand->kind == PTX_OPERAND_REGISTER ? &scan->registers[operand->index] : NULL;
    return product && product->multiply > scan->block_start ? product : NULL;
}

static bool can_sink(const struct scan *scan, const struct product *product)
{
    const struct ptx_statement *multiply = &scan->routine->function->statements[product->multiply - 1];
    for (int i = 1; i < 3; i++)
        if (multiply->operands[i].kind == PTX_OPERAND_REGISTER &&
            scan->registers[multiply->operands[i].index].written > product->multiply)
            return false;
    return !product->used && !product->observed && !multiply->guard &&
           product->scope == scan->scopes[scan->depth];
}

static void sink(struct scan *scan, struct product *product)
{
    struct routine *routine = scan->routine;
    if (!routine->sunk)
        routine->sunk =
            arena_alloc(&scan->plan->arena, routine->function->statement_count * sizeof *routine->sunk);
    if (!routine->sunk) {
        scan->plan->out_of_memory = true;
        return;
    }
    struct sunk_multiplies *at_add = &routine->sunk[scan->position - 1];
    at_add->arrive[at_add->arrive[0] != NULL] = &routine->function->statements[product->multiply - 1];
    routine->sunk[product->multiply - 1].has_left = true;
    product->splits = scan->splits;
    product->used = true;
}

/* Both of an add's products move, in their order, so that ptxas still picks the same one to fuse. */
static void keep_fused(struct scan *scan, const struct ptx_statement *add, bool inputs_read)
{
    struct product *products[] = {product_in(scan, &add->operands[1]), product_in(scan, &add->operands[2])};
    bool reversed = products[0] && products[1] && products[0]->multiply > products[1]->multiply;
    bool parted = (products[0] && products[0]->splits != scan->splits) ||
                  (products[1] && products[1]->splits != scan->splits);
    for (int i = 0; i < 2; i++) {
        struct product *product = products[i ^ reversed];
        if (product && parted && !inputs_read && can_sink(scan, product))
            sink(scan, product);
        if (product && (inputs_read || product->observed || product->splits != scan->splits))
            scan->plan->may_round_differently = true;
    }
}

static void note_use(void *context, const struct ptx_operand *operand)
{
    struct scan *scan = context;
    if (operand->kind == PTX_OPERAND_REGISTER)
        scan->registers[operand->index].used = true;
}

static void note_write(void *context, const struct ptx_operand *operand)
{
    struct scan *scan = context;
    if (operand->kind == PTX_OPERAND_REGISTER)
        scan->registers[operand->index] = (struct product){.written = scan->position};
}

static void scan_instruction(struct scan *scan, const struct ptx_statement *statement,
                             const struct firing *firings, size_t count)
{
    bool inputs_read = false, outputs_read = false, splits_after = false;
    for (const struct firing *firing = firings; firing < firings + count; firing++) {
        inputs_read |= reads(firing, IMPORT_INPUT32);
        outputs_read |= reads(firing, IMPORT_OUTPUT32);
        scan->splits += firing->fragment->splits && !firing->after;
        splits_after |= firing->fragment->splits && firing->after;
    }
    bool fusable = statement->operand_count == 3 && statement->operands[0].kind == PTX_OPERAND_REGISTER &&
                   ptx_may_fuse(statement->opcode);
    if (fusable && statement->opcode->op != PTX_OP_MUL)
        keep_fused(scan, statement, inputs_read);
    ptx_walk_operands(statement, note_use, scan);
    if (ptx_destination(statement))
        ptx_walk_operand(ptx_destination(statement), note_write, scan);
    if (fusable && statement->opcode->op == PTX_OP_MUL)
        scan->registers[statement->operands[0].index] = (struct product){
            scan->position, scan->position, scan->scopes[scan->depth], scan->splits, false, outputs_read};
    scan->splits += splits_after;
}

static void scan_function(struct scan *scan, const struct firing *firing, const struct firing *end)
{
    const struct ptx_function *function = scan->routine->function;
    while (firing < end && !firing->statement)
        firing++;
    for (scan->position = 1; scan->position <= function->statement_count; scan->position++) {
        const struct ptx_statement *statement = &function->statements[scan->position - 1];
        const struct firing *first = firing;
        while (firing < end && firing->statement == statement)
            firing++;
        if (statement->kind == PTX_INSTRUCTION)
            scan_instruction(scan, statement, first, (size_t)(firing - first));
        else if (statement->kind == PTX_SCOPE_CLOSE)
            scan->depth--;
        else if (statement->kind == PTX_SCOPE_OPEN || statement->kind == PTX_DECLARATION)
            scan->scopes[scan->depth += statement->kind == PTX_SCOPE_OPEN] = scan->position;
        if (statement_splits(statement))
            scan->block_start = scan->position;
    }
}

void fusion_preserve(struct plan *plan, struct routine *routine)
{
    const struct firing *firings = BUFFER_ITEMS(plan->firings, struct firing);
    bool suspect = false;
    for (size_t i = routine->first_firing; !suspect && i < routine->end_firing; i++)
        suspect = firings[i].fragment->splits || reads(&firings[i], IMPORT_INPUT32) ||
                  reads(&firings[i], IMPORT_OUTPUT32);
    if (!suspect || plan->options->no_fused_multiply_add || plan->module->debug)
        return;
    struct scan scan = {plan, routine,
                        .registers = calloc(routine->function->register_count + 1, sizeof *scan.registers)};
    if (scan.registers)
        scan_function(&scan, firings + routine->first_firing, firings + routine->end_firing);
    plan->out_of_memory |= !scan.registers;
    free(scan.registers);
}
