#include "splice/reach.h"

#include "base/list.h"
#include "ptx/effects.h"
#include "splice/join.h"

enum { OLDEST_TARGET = 30 };

struct walk {
    struct reach *reach;
    const struct ptx_statement *statement;
    bool follows_launches;
    bool out_of_memory;
};

void reach_refuse(struct reach *reach, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!reach->refused)
        error_vset(&reach->refusal, format, arguments);
    va_end(arguments);
    reach->refused = true;
}

bool reach_note(struct reach *reach, struct buffer *list, const void *item)
{
    return reach_has(reach, item) ||
           (table_put_id(&reach->seen, (uintptr_t)item, reach) && buffer_append(list, &item, sizeof item));
}

static void add(struct walk *walk, struct buffer *list, const void *item)
{
    walk->out_of_memory |= !reach_note(walk->reach, list, item);
}

static void add_symbol(struct walk *walk, const struct ptx_operand *operand)
{
    struct buffer *launched = &walk->reach->launched;
    if (operand->kind == PTX_OPERAND_FUNCTION && operand->function->is_kernel && !walk->follows_launches)
        walk->out_of_memory |=
            !list_has(launched, operand->function) && !list_add(launched, operand->function);
    else if (operand->kind == PTX_OPERAND_FUNCTION)
        add(walk, &walk->reach->functions, operand->function);
    else if (operand->kind == PTX_OPERAND_VARIABLE &&
             (operand->variable->module_scope || ptx_is_static(operand->variable)))
        add(walk, &walk->reach->variables, operand->variable);
}

bool is_in_device_runtime(struct text name)
{
    return text_starts(name, "__cudaCDP2") || text_starts(name, "cudaCG");
}

bool is_in_driver(struct text name)
{
    static const char *const names[] = {"vprintf", "__assertfail", "malloc", "free",
                                        "cudaGraphSetConditional"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_is(name, names[i]))
            return true;
    return false;
}

static void check_undefined(struct reach *reach, const struct ptx_function *function)
{
    if (is_in_driver(function->name))
        return;
    if (is_in_device_runtime(function->name))
        reach->calls_runtime = true;
    else if (text_starts(function->name, "cuda") || text_starts(function->name, "__cuda"))
        reach_refuse(reach, "it uses the device runtime for %.*s, which probed code cannot call",
                     TEXT_ARGS(function->name));
    else
        reach_refuse(reach, "it calls %.*s, which is in a file whose PTX is not at hand; " JOIN_CURE,
                     TEXT_ARGS(function->name));
}

static void visit_operand(void *context, const struct ptx_operand *operand)
{
    struct walk *walk = context;
    const struct ptx_opcode *opcode = walk->statement->opcode;
    add_symbol(walk, operand);
    if (operand->kind == PTX_OPERAND_FUNCTION && opcode && operand->function->is_kernel) {
        if (opcode->op != PTX_OP_MOV || walk->statement->operand_count != 2 ||
            operand != &walk->statement->operands[1])
            reach_refuse(walk->reach, "it takes the address of %.*s other than by a mov",
                         TEXT_ARGS(operand->function->name));
    } else if (operand->kind == PTX_OPERAND_FUNCTION && opcode) {
        walk->reach->uses_function_addresses |=
            opcode->op != PTX_OP_CALL || operand != ptx_callee(walk->statement);
    }
    if (operand->kind == PTX_OPERAND_VARIABLE && ptx_types[operand->variable->type].kind == PTX_KIND_NONE)
        reach_refuse(walk->reach,
                     "it uses the texture or surface reference %.*s; use a texture or surface object",
                     TEXT_ARGS(operand->variable->name));
}

static void check_variable(struct reach *reach, const struct ptx_variable *variable)
{
    if (text_starts(variable->name, "%nt_") || text_starts(variable->name, "$nt_"))
        reach_refuse(reach, "it holds probes already");
}

bool calls_through_pointer(const struct ptx_statement *statement)
{
    const struct ptx_operand *callee =
        statement->opcode && statement->opcode->op == PTX_OP_CALL ? ptx_callee(statement) : NULL;
    return callee && callee->kind != PTX_OPERAND_FUNCTION;
}

static void visit_function(struct walk *walk, const struct ptx_function *function)
{
    if (!function->body_text.length)
        check_undefined(walk->reach, function);
    for (uint32_t i = 0; i < function->variable_count; i++)
        check_variable(walk->reach, function->variables[i]);
    for (uint32_t i = 0; i < function->statement_count; i++) {
        const struct ptx_statement *statement = walk->statement = &function->statements[i];
        if (statement->opcode && statement->opcode->op == PTX_OP_CALL && !ptx_callee(statement))
            reach_refuse(walk->reach, "it has a call that names nothing to call");
        walk->reach->uses_function_addresses |= calls_through_pointer(statement);
        ptx_walk_operands(statement, visit_operand, walk);
    }
}

static bool visit_initial_value(void *context, const struct ptx_initial_value *value, struct error *err)
{
    (void)err;
    add_symbol(context, &value->operand);
    return true;
}

bool reach_add(struct reach *reach, struct ptx_module *module, struct ptx_function *kernel, bool initializers,
               struct error *err)
{
    struct walk walk = {.reach = reach, .follows_launches = initializers};
    size_t next_function = BUFFER_COUNT(reach->functions, struct ptx_function *);
    size_t next_variable = BUFFER_COUNT(reach->variables, struct ptx_variable *);
    if (module->address_size != 64)
        reach_refuse(reach, "it uses 32-bit addresses; compile with -m64");
    if (module->target.sm < OLDEST_TARGET)
        reach_refuse(reach, "its PTX is for sm_%u, which has no warp shuffles; compile for sm_50 or later",
                     module->target.sm);
    add(&walk, &reach->functions, kernel);
    while (!walk.out_of_memory) {
        if (next_function < BUFFER_COUNT(reach->functions, struct ptx_function *)) {
            struct ptx_function *function =
                BUFFER_ITEMS(reach->functions, struct ptx_function *)[next_function++];
            if (!ptx_parse_body(module, function, err))
                return false;
            visit_function(&walk, function);
        } else if (initializers && next_variable < BUFFER_COUNT(reach->variables, struct ptx_variable *)) {
            const struct ptx_variable *variable =
                BUFFER_ITEMS(reach->variables, struct ptx_variable *)[next_variable++];
            if (!ptx_read_initializer(module, variable, visit_initial_value, &walk, err))
                return false;
        } else {
            return true;
        }
    }
    return error_set(err, "out of memory");
}

void reach_free(struct reach *reach)
{
    buffer_free(&reach->functions);
    buffer_free(&reach->variables);
    buffer_free(&reach->launched);
    table_free(&reach->seen);
}

static bool is_number(void *context, const struct ptx_initial_value *value, struct error *err)
{
    (void)context;
    (void)err;
    return value->operand.kind != PTX_OPERAND_VARIABLE && value->operand.kind != PTX_OPERAND_FUNCTION;
}

bool initializer_names_symbol(struct ptx_module *module, const struct ptx_variable *variable)
{
    return !ptx_read_initializer(module, variable, is_number, NULL, NULL);
}
