/* What a function learns from those that it calls. Facts travel from callee to caller through a list of work,
 * so calls may be of any depth and in any order, and each is looked at once. */
#include "splice/plan.h"

#include "base/list.h"
#include "splice/calls/family.h"

struct call {
    struct node *caller;
    const struct call *next; /* of the same callee */
};

struct node {
    struct routine *routine;
    const struct call *callers;
    size_t open_calls; /* that are not yet known to end */
    bool ends_thread;
    struct node *next_in_work;
};

static void add_work(struct node **work, struct node *node)
{
    node->next_in_work = *work;
    *work = node;
}

static struct node *take_work(struct node **work)
{
    struct node *node = *work;
    *work = node ? node->next_in_work : NULL;
    return node;
}

static struct node *node_of(const struct plan *plan, struct node *nodes, const struct ptx_function *function)
{
    return &nodes[plan_routine(plan, function) - plan->routines];
}

static bool add_call(struct plan *plan, struct node *caller, struct node *callee)
{
    callee->callers = arena_copy(&plan->arena, &(struct call){caller, callee->callers}, sizeof(struct call));
    caller->open_calls++;
    return callee->callers != NULL;
}

/* A call through a pointer goes to one more node, after the routines', which calls all the targets. */
static bool list_calls(struct plan *plan, struct node *nodes, struct node *caller)
{
    const struct ptx_function *function = caller->routine->function;
    for (uint32_t i = 0; i < function->statement_count; i++) {
        const struct ptx_statement *statement = &function->statements[i];
        if (statement->kind != PTX_INSTRUCTION)
            continue;
        caller->ends_thread |= plan_ends_thread(caller->routine, statement);
        if (statement->opcode->op != PTX_OP_CALL)
            continue;
        struct node *callee = calls_through_pointer(statement)
                                  ? &nodes[plan->routine_count]
                                  : node_of(plan, nodes, ptx_callee(statement)->function);
        if (!add_call(plan, caller, callee))
            return false;
    }
    return true;
}

static void need_frame(struct node **work, struct node *node)
{
    if (!node->routine->needs_frame)
        add_work(work, node);
    node->routine->needs_frame = true;
}

/* A kernel's own probes need no frame. All targets take one, since they must have the same type. */
static void spread_frames(const struct plan *plan, struct node *nodes)
{
    struct node *work = NULL;
    for (struct node *node = nodes + 1; node < nodes + plan->routine_count; node++) {
        const struct routine *routine = node->routine;
        bool has_probes = routine->end_firing > routine->first_firing || (plan->flush && node->ends_thread);
        if ((has_probes && !routine->function->is_kernel) || family_replaces(plan, routine->function))
            need_frame(&work, node);
    }
    need_frame(&work, &nodes[plan->routine_count]);
    EACH_POINTER (const struct target *, target, plan->targets.all) {
        if (target->is_called)
            need_frame(&work, node_of(plan, nodes, target->function));
    }
    for (struct node *node = take_work(&work); node; node = take_work(&work))
        for (const struct call *call = node->callers; call; call = call->next)
            need_frame(&work, call->caller);
}

static bool probes_recursion(const struct plan *plan, struct node *nodes)
{
    struct node *work = NULL;
    for (struct node *node = nodes; node <= nodes + plan->routine_count; node++)
        if (node->open_calls == 0)
            add_work(&work, node);
    for (struct node *node = take_work(&work); node; node = take_work(&work)) {
        for (const struct call *call = node->callers; call; call = call->next) {
            call->caller->open_calls--;
            if (call->caller->open_calls == 0)
                add_work(&work, call->caller);
        }
    }
    for (struct node *node = nodes; node < nodes + plan->routine_count; node++)
        if (node->routine->function->is_kernel && node->routine->needs_frame && node->open_calls > 0)
            return true;
    return false;
}

void calls_follow(struct plan *plan)
{
    if (plan->routine_count == 1 && !plan->reach.uses_function_addresses)
        return;
    struct node *nodes = arena_alloc(&plan->arena, (plan->routine_count + 1) * sizeof *nodes);
    bool ok = nodes != NULL;
    for (size_t i = 0; ok && i < plan->routine_count; i++) {
        nodes[i].routine = &plan->routines[i];
        ok = list_calls(plan, nodes, &nodes[i]);
    }
    EACH_POINTER (const struct target *, target, plan->targets.all) {
        if (ok && target->is_called)
            ok = add_call(plan, &nodes[plan->routine_count], node_of(plan, nodes, target->function));
    }
    plan->out_of_memory |= !ok;
    if (!ok)
        return;
    struct routine any_target = {0};
    nodes[plan->routine_count].routine = &any_target;
    spread_frames(plan, nodes);
    plan->probes_recursion = probes_recursion(plan, nodes);
    nodes[plan->routine_count].routine = NULL;
}

bool calls_passes_frame(const struct plan *plan, const struct ptx_statement *instruction)
{
    return instruction->opcode->op == PTX_OP_CALL &&
           (calls_through_pointer(instruction) ||
            plan_routine(plan, ptx_callee(instruction)->function)->needs_frame);
}
