#include "splice/calls/targets.h"

#include "base/list.h"
#include "ptx/effects.h"
#include "splice/calls/children.h"
#include "splice/join.h"

/* Their table is in constant memory. */
enum { MOST_SLOTS = 4096 };

#define ANCHOR_CURE "give some __device__ variable its address as an initial value"

struct survey {
    struct targets *targets;
    const struct ptx_variable *variable;
    const struct ptx_function *function;
    const struct ptx_operand *callee;
    bool out_of_memory;
};

static struct target *target_for(struct survey *survey, struct ptx_function *function)
{
    struct targets *targets = survey->targets;
    struct target *target = targets_find(targets, function);
    /* A vtable has these in place of methods that cannot be called. */
    if (target || function->is_kernel || text_starts(function->name, "__cxa_"))
        return target;
    target = arena_copy(&targets->arena, &(struct target){.function = function}, sizeof *target);
    if (target && list_add(&targets->all, target) &&
        table_put_id(&targets->by_function, (uintptr_t)function, target))
        return target;
    survey->out_of_memory = true;
    return NULL;
}

/* Where an address is written a byte at a time, the mask 0xFF marks its first. */
static bool note_initial_value(void *context, const struct ptx_initial_value *value, struct error *err)
{
    (void)err;
    struct survey *survey = context;
    const struct ptx_variable *variable = survey->variable;
    struct target *target =
        value->operand.kind == PTX_OPERAND_FUNCTION ? target_for(survey, value->operand.function) : NULL;
    if (!target)
        return true;
    target->is_in_memory = true;
    uint64_t size = ptx_type_bytes(variable->type), offset = value->index * size;
    bool is_whole = value->mask ? value->mask == 0xFF && size == 1 : size == sizeof(uint64_t);
    bool has_own_name = join_original_name(variable->name).length == variable->name.length;
    if (!is_whole || !has_own_name || value->operand.value || offset > UINT32_MAX)
        return true;
    struct anchor anchor = {variable, (uint32_t)offset, target->anchors};
    const struct anchor *kept = arena_copy(&survey->targets->arena, &anchor, sizeof anchor);
    survey->out_of_memory |= !kept;
    target->anchors = kept ? kept : target->anchors;
    return true;
}

static void note_operand(void *context, const struct ptx_operand *operand)
{
    struct survey *survey = context;
    if (operand->kind != PTX_OPERAND_FUNCTION || operand == survey->callee)
        return;
    struct target *target = target_for(survey, operand->function);
    size_t count = target ? list_count(&target->takers) : 0;
    if (target && (!count || BUFFER_ITEMS(target->takers, const void *)[count - 1] != survey->function))
        survey->out_of_memory |= !list_add(&target->takers, survey->function);
}

/* Another kernel may have stored an address for this one, so all of the module counts. */
static bool survey_module(struct targets *targets, struct ptx_module *module, struct error *err)
{
    struct survey survey = {.targets = targets};
    for (uint32_t i = 0; i < module->variable_count; i++) {
        survey.variable = module->variables[i];
        if (survey.variable->initializer.length &&
            !ptx_read_initializer(module, survey.variable, note_initial_value, &survey, err))
            return false;
    }
    for (uint32_t i = 0; i < module->function_count; i++) {
        if (!ptx_parse_body(module, module->functions[i], err))
            return false;
        survey.function = module->functions[i];
        for (uint32_t at = 0; at < survey.function->statement_count; at++) {
            const struct ptx_statement *statement = &survey.function->statements[at];
            if (statement->kind != PTX_INSTRUCTION)
                continue;
            survey.callee = statement->opcode->op == PTX_OP_CALL ? ptx_callee(statement) : NULL;
            ptx_walk_operands(statement, note_operand, &survey);
        }
    }
    EACH_POINTER (struct target *, target, targets->all) {
        bool is_confined = !target->is_in_memory && target_is_confined(target);
        target->kind = target->anchors ? TARGET_ANCHORED : is_confined ? TARGET_CONFINED : TARGET_LOOSE;
    }
    return !survey.out_of_memory || error_set(err, "out of memory");
}

static bool sizes_agree(const struct ptx_operand *list, struct ptx_variable *const *declared, uint32_t count)
{
    if ((list ? list->count : 0) != count)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        const struct ptx_operand *item = &list->elements[i];
        bool has_size = item->kind == PTX_OPERAND_VARIABLE || item->kind == PTX_OPERAND_REGISTER;
        if (has_size && item->variable->bytes != declared[i]->bytes)
            return false;
    }
    return true;
}

bool target_suits(const struct target *target, const struct ptx_statement *call)
{
    const struct ptx_function *function = target->function;
    const struct ptx_operand *arguments = ptx_callee(call) + 1;
    bool has_arguments =
        arguments < call->operands + call->operand_count && arguments->kind == PTX_OPERAND_LIST;
    return sizes_agree(has_arguments ? arguments : NULL, function->params, function->param_count) &&
           sizes_agree(ptx_destination(call), function->results, function->result_count);
}

/* Under separate compilation, nvcc puts a prefix on the names that are private to a file. */
bool anchor_is_vtable(const struct anchor *anchor)
{
    struct text name = anchor->variable->name;
    return text_starts(name, "_ZTV") || text_starts(name, "_ZTC") ||
           (text_starts(name, "__nv_static_") && memmem(name.at, name.length, "__ZTV", strlen("__ZTV")));
}

const struct ptx_statement *call_prototype(const struct ptx_function *caller,
                                           const struct ptx_statement *call)
{
    const struct ptx_operand *last = &call->operands[call->operand_count - 1];
    const struct ptx_statement *named =
        last->kind == PTX_OPERAND_LABEL ? &caller->statements[last->index] : NULL;
    return named && named->kind == PTX_PROTOTYPE ? named : NULL;
}

struct follower {
    struct targets *targets;
    struct reach *reach;
    struct ptx_module *module;
    const struct ptx_statement *statement;
};

static void give_slot(struct targets *targets, struct target *target)
{
    if (target->has_slot || target->kind == TARGET_LOOSE)
        return;
    target->slot = (uint32_t)list_count(&targets->slots);
    target->has_slot = list_add(&targets->slots, target);
}

static void follow_address(void *context, const struct ptx_operand *operand)
{
    const struct follower *follower = context;
    const struct ptx_statement *statement = follower->statement;
    if (operand->kind != PTX_OPERAND_FUNCTION || operand->function->is_kernel ||
        (statement->opcode->op == PTX_OP_CALL && operand == ptx_callee(statement)))
        return;
    struct target *target = targets_find(follower->targets, operand->function);
    bool is_plain_move = statement->opcode->op == PTX_OP_MOV && statement->operand_count == 2 &&
                         operand == &statement->operands[1] && !operand->value &&
                         statement->operands[0].kind == PTX_OPERAND_REGISTER &&
                         ptx_types[statement->opcode->types[0]].bits == 64;
    if (!target || !is_plain_move)
        reach_refuse(follower->reach, "it takes the address of %.*s other than by a 64-bit mov",
                     TEXT_ARGS(operand->function->name));
    else if (target->kind == TARGET_LOOSE)
        reach_refuse(
            follower->reach,
            "it takes the address of %.*s, which may be stored, and cannot be looked up; " ANCHOR_CURE,
            TEXT_ARGS(operand->function->name));
    else
        give_slot(follower->targets, target);
}

static bool is_compared_with_null(const struct ptx_function *function, const struct ptx_operand *pointer)
{
    for (uint32_t i = 0; pointer->kind == PTX_OPERAND_REGISTER && i < function->statement_count; i++) {
        const struct ptx_statement *test = &function->statements[i];
        if (test->opcode && test->opcode->op == PTX_OP_SETP && test->operand_count >= 3 &&
            test->operands[1].kind == PTX_OPERAND_REGISTER && test->operands[1].index == pointer->index &&
            test->operands[2].kind == PTX_OPERAND_INTEGER && test->operands[2].value == 0)
            return true;
    }
    return false;
}

static bool follow_call(struct follower *follower, const struct ptx_function *caller, struct error *err)
{
    const struct target *loose = NULL;
    size_t earlier = follower->targets->choices;
    if (!call_prototype(caller, follower->statement)) {
        reach_refuse(follower->reach, "it calls through a pointer that has no .callprototype");
        return true;
    }
    EACH_POINTER (struct target *, target, follower->targets->all) {
        if (!target_suits(target, follower->statement))
            continue;
        if (target->kind == TARGET_LOOSE && loose)
            reach_refuse(
                follower->reach,
                "it calls through a pointer that may lead to %.*s or %.*s, whose addresses cannot be "
                "looked up; for each, " ANCHOR_CURE,
                TEXT_ARGS(loose->function->name), TEXT_ARGS(target->function->name));
        if (!target->function->body_text.length)
            reach_refuse(follower->reach,
                         "it calls through a pointer that may lead to %.*s, which has no PTX",
                         TEXT_ARGS(target->function->name));
        loose = target->kind == TARGET_LOOSE ? target : loose;
        follower->targets->choices++;
        give_slot(follower->targets, target);
        if (!target->is_called && !reach_add(follower->reach, follower->module, target->function, false, err))
            return false;
        target->is_called = true;
    }
    /* An optional callback that nothing could have set is NULL, as the destructors of numba's arrays are. */
    if (follower->targets->choices == earlier &&
        !is_compared_with_null(caller, ptx_callee(follower->statement)))
        reach_refuse(follower->reach,
                     "it calls through a pointer, and no function of its module has that type");
    return true;
}

static bool follow_function(struct follower *follower, const struct ptx_function *function, struct error *err)
{
    for (uint32_t i = 0; i < function->statement_count && !follower->reach->refused; i++) {
        const struct ptx_statement *statement = follower->statement = &function->statements[i];
        if (statement->kind != PTX_INSTRUCTION)
            continue;
        ptx_walk_operands(statement, follow_address, follower);
        if (calls_through_pointer(statement) && !follow_call(follower, function, err))
            return false;
    }
    return true;
}

static bool follow_pointers(struct targets *targets, struct reach *reach, struct ptx_module *module,
                            const struct splice_options *options, struct error *err)
{
    if (!reach->uses_function_addresses || reach->refused)
        return true;
    if (!survey_module(targets, module, err))
        return false;
    struct follower follower = {targets, reach, module, NULL};
    for (size_t i = 0; i < list_count(&reach->functions); i++)
        if (!follow_function(&follower, BUFFER_ITEMS(reach->functions, struct ptx_function *)[i], err))
            return false;
    if (list_count(&targets->slots) > MOST_SLOTS)
        reach_refuse(reach, "its pointers may lead to more than %d functions", MOST_SLOTS);
    const char *unseen = options->find_unseen ? options->find_unseen(options->find_line_context) : NULL;
    if (unseen)
        reach_refuse(
            reach,
            "it uses pointers to functions, and is linked with %s, whose PTX is not at hand; " JOIN_CURE,
            unseen);
    return !targets->slots.failed || error_set(err, "out of memory");
}

bool targets_reach(struct targets *targets, struct reach *reach, struct ptx_module *module,
                   struct ptx_function *kernel, const struct splice_options *options, struct error *err)
{
    return reach_add(reach, module, kernel, false, err) &&
           follow_pointers(targets, reach, module, options, err) &&
           children_reach(reach, &targets->children, module, err);
}

void targets_free(struct targets *targets)
{
    reach_free(&targets->children);
    EACH_POINTER (struct target *, target, targets->all)
        buffer_free(&target->takers);
    buffer_free(&targets->all);
    buffer_free(&targets->slots);
    table_free(&targets->by_function);
    arena_free(&targets->arena);
}
