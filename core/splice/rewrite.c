/* The kernel's own instructions are copied as text, with these edits:
 *  - a module variable's name becomes its address in the original module, loaded from a table;
 *  - constant memory, being among those variables, is read as global memory;
 *  - where constants.c finds that it matters, constant addresses stay offsets into the original's bank;
 *  - a call goes to the kernel's copy of the function, and hands over the frame;
 *  - a function's address is the original's, and a call through one goes to the copy as well;
 *  - with -fmad false, which the driver's compiler does not take, multiplies are rounded explicitly. */
#include "splice/emit.h"

#include "splice/calls/family.h"

#include <stdio.h>

struct rewrite {
    struct emitter *e;
    const char *copied; /* the instruction's text is out up to here */
    unsigned variables;
    const struct ptx_statement *instruction;
};

static void replace(struct rewrite *r, struct text old, const char *new)
{
    buffer_add_text(r->e->out, text_between(r->copied, old.at));
    buffer_add_string(r->e->out, new);
    r->copied = text_end(old);
}

static void insert(struct rewrite *r, const char *at, const char *new)
{
    replace(r, (struct text){at, 0}, new);
}

static void load_variable(void *context, const struct ptx_operand *operand)
{
    struct rewrite *r = context;
    if (!plan_redirect(r->e->plan, operand))
        return;
    char name[32];
    snprintf(name, sizeof name, "%%nt_variable%u", r->variables);
    const struct ptx_opcode *opcode = r->instruction->opcode;
    bool is_offset = r->e->plan->needs_bank && operand->variable->space == PTX_SPACE_CONST &&
                     opcode->op != PTX_OP_CVTA && ptx_class_of(opcode) != PTX_CLASS_MEMORY &&
                     !constants_address_operand(r->instruction);
    unsigned bits = is_offset && ptx_types[opcode->types[0]].bits == 32 ? 32 : 64;
    emit(r->e, "%s.reg .b%u %s;", r->variables++ ? "" : "{ ", bits, name);
    if (!is_offset) {
        operands_pointer(r->e, name, operand, operand->value);
        return;
    }
    emit(r->e, "{ .reg .b64 %%nt_offset;");
    operands_pointer(r->e, "%nt_offset", operand, operand->value);
    operands_enter_bank(r->e, "%nt_offset");
    emit(r->e, "cvt.u%u.u64 %s, %%nt_offset; }", bits, name);
}

/* Opens a scope with %nt_constant, if an operand must be moved into or out of the bank. Returns that operand.
 */
static const struct ptx_operand *convert_constant(struct rewrite *r)
{
    const struct ptx_statement *instruction = r->instruction;
    if (!r->e->plan->needs_bank || instruction->opcode->spaces[0] != PTX_SPACE_CONST)
        return NULL;
    const struct ptx_operand *operand = constants_address_operand(instruction);
    bool enters = !operand && instruction->opcode->op == PTX_OP_CVTA && instruction->operand_count == 2;
    if (enters)
        operand = &instruction->operands[1];
    const struct ptx_operand *base =
        operand && operand->kind == PTX_OPERAND_ADDRESS ? operand->elements : operand;
    if (!base || base->kind == PTX_OPERAND_VARIABLE)
        return NULL;
    emit(r->e, "{ .reg .b64 %%nt_constant;");
    operands_pointer(r->e, "%nt_constant", base, operand->kind == PTX_OPERAND_INTEGER ? 0 : operand->value);
    (enters ? operands_enter_bank : operands_leave_bank)(r->e, "%nt_constant");
    return operand;
}

static void replace_variable(void *context, const struct ptx_operand *operand)
{
    struct rewrite *r = context;
    char name[32];
    if (operand->kind == PTX_OPERAND_ADDRESS && operand->text.at[0] != '[' &&
        plan_redirect(r->e->plan, operand->elements)) {
        /* array[2] */
        snprintf(name, sizeof name, "[%%nt_variable%u+%d]", r->variables++, (int)operand->value);
        replace(r, operand->text, name);
    } else if (plan_redirect(r->e->plan, operand) && operand->text.at >= r->copied) {
        snprintf(name, sizeof name, "%%nt_variable%u", r->variables++);
        replace(r, operand->text, name);
    }
}

/* A tensor map is prefetched by its generic address, which is the same as its global one. */
static const char *global_spelling(enum ptx_op op)
{
    return op == PTX_OP_LD ? ".global.nc" : op == PTX_OP_PREFETCH ? "" : ".global";
}

static void rewrite_opcode(struct rewrite *r, const struct ptx_statement *instruction)
{
    const struct ptx_opcode *opcode = instruction->opcode;
    const struct plan *plan = r->e->plan;
    bool moves_constant = opcode->spaces[0] == PTX_SPACE_CONST && opcode->op != PTX_OP_ISSPACEP;
    bool rounds = plan->options->no_fused_multiply_add && opcode->op == PTX_OP_MUL && ptx_may_fuse(opcode);
    if ((!moves_constant && !rounds) || instruction->operand_count == 0)
        return;
    const char *start = instruction->guard ? text_end(instruction->guard->text) : instruction->text.at;
    replace(r, text_between(start, instruction->operands[0].text.at), instruction->guard ? " " : "");
    buffer_printf(r->e->out, "%s%s", ptx_ops[opcode->op].name, rounds ? ".rn" : "");
    for (unsigned i = 0; i < opcode->modifier_count; i++) {
        if (text_is(opcode->modifiers[i], "const"))
            buffer_add_string(r->e->out, global_spelling(opcode->op));
        else
            buffer_printf(r->e->out, ".%.*s", TEXT_ARGS(opcode->modifiers[i]));
    }
    buffer_add_string(r->e->out, " ");
}

static void rewrite_call(struct rewrite *r, const struct ptx_statement *call, bool passes_frame)
{
    const struct ptx_operand *name = ptx_callee(call), *last = &call->operands[call->operand_count - 1];
    const struct ptx_operand *arguments = name < last && name[1].kind == PTX_OPERAND_LIST ? name + 1 : NULL;
    bool is_direct = name->kind == PTX_OPERAND_FUNCTION;
    replace(r, name->text, is_direct ? "" : "%nt_callee");
    if (is_direct && family_replaces(r->e->plan, name->function))
        buffer_printf(r->e->out, SPLICED_GET_BUFFER "%s", r->e->plan->suffix);
    else if (is_direct)
        buffer_add_text(r->e->out, name->function->name);
    if (is_direct && name->function->body_text.length)
        buffer_printf(r->e->out, "%s%s", r->e->plan->suffix, r->e->in_child ? SPLICED_CHILD : "");
    if (arguments)
        ptx_walk_operand(arguments, replace_variable, r);
    if (!passes_frame)
        return;
    if (is_direct && ptx_is_variadic(name->function) && arguments &&
        arguments->count == name->function->param_count &&
        arguments->elements[arguments->count - 1].text.at >= r->copied)
        insert(r, arguments->elements[arguments->count - 1].text.at, "$nt_callee_frame, ");
    else if (arguments)
        insert(r, text_end(arguments->text) - 1,
               arguments->count ? ", $nt_callee_frame" : "$nt_callee_frame");
    else
        insert(r, text_end(name->text), ", ($nt_callee_frame)");
    if (!is_direct)
        replace(r, last->text, "$nt_prototype");
}

void rewrite_instruction(struct emitter *e, const struct ptx_statement *instruction)
{
    struct rewrite r = {e, instruction->text.at, 0, instruction};
    bool passes_frame = !e->in_child && calls_passes_frame(e->plan, instruction);
    if (dispatch_takes_address(e, instruction))
        return;
    if (e->plan->redirects.length)
        ptx_walk_operands(instruction, load_variable, &r);
    bool names_variables = r.variables > 0;
    r.variables = 0;
    const struct ptx_operand *converted = convert_constant(&r);
    if (passes_frame)
        emit(e, "{ .param .b64 $nt_callee_frame; st.param.b64 [$nt_callee_frame], %%nt_frame;");
    if (calls_through_pointer(instruction))
        dispatch_choose_callee(e, instruction);

    emit_used_bytes(e, instruction);
    buffer_append(e->out, "\t", 1);
    rewrite_opcode(&r, instruction);
    if (instruction->opcode->op == PTX_OP_CALL)
        rewrite_call(&r, instruction, passes_frame);
    else if (converted)
        replace(&r, converted->text,
                converted->kind == PTX_OPERAND_ADDRESS ? "[%nt_constant]" : "%nt_constant");
    else if (names_variables)
        ptx_walk_operands(instruction, replace_variable, &r);
    insert(&r, text_end(instruction->text), "");
    /* So that a fault can name it. What only computes has none, and the text stays short. */
    if (!(ptx_ops[instruction->opcode->op].effects & PTX_ONLY))
        buffer_printf(e->out, PTX_ORIGINAL_LINE "%u", instruction->line);
    buffer_add_string(e->out, "\n");

    for (int scopes = passes_frame + names_variables + (converted != NULL); scopes > 0; scopes--)
        emit(e, "}");
}
