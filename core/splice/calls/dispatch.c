/* Writes what targets.h describes: the table of the original's addresses, and the two instructions that use
 * it.
 */
#include "splice/emit.h"

#include "base/list.h"
#include "ptx/effects.h"
#include "splice/calls/family.h"

/* Stands for a confined function. No index or address of code is this large. */
#define FIRST_STAND_IN UINT64_C(0x7FFFFFFF00000000)

void dispatch_write_table(struct buffer *out, const struct plan *plan)
{
    size_t count = list_count(&plan->targets.slots);
    if (!count)
        return;
    buffer_printf(out, ".visible .const .align 8 .u64 " SPLICED_FUNCTION_TABLE "%s[%zu] = {", plan->suffix,
                  count);
    for (size_t slot = 0; slot < count; slot++)
        buffer_printf(out, "%s0x%llx", slot ? ", " : "", (unsigned long long)(FIRST_STAND_IN + 8 * slot));
    buffer_add_string(out, "};\n");
}

static void list_anchors_of(struct plan *plan, const struct target *target, uint8_t flags,
                            struct buffer *variables)
{
    struct spliced_variable entry = {.anchor = flags | (target->has_slot ? ANCHOR_FIRST : 0)};
    if (!target->anchors && target->has_slot)
        buffer_append(variables, &entry, sizeof entry);
    for (const struct anchor *anchor = target->anchors; anchor; anchor = anchor->next) {
        entry.name = plan_intern(plan, anchor->variable->name);
        entry.managed = anchor->variable->managed;
        entry.anchor |= anchor_is_vtable(anchor) ? ANCHOR_STEADY : 0;
        entry.copy_bytes = anchor->offset;
        buffer_append(variables, &entry, sizeof entry);
        entry.anchor = flags;
    }
}

void dispatch_list_anchors(struct plan *plan, struct buffer *variables)
{
    uint8_t flags = ANCHOR_LISTED | ANCHOR_CLOSED;
    bool needs_evidence = false;
    EACH_POINTER (const struct target *, target, plan->targets.all) {
        flags = target->kind == TARGET_LOOSE ? ANCHOR_LISTED : flags;
        for (const struct anchor *anchor = target->anchors; anchor && target->has_slot; anchor = anchor->next)
            needs_evidence |= !anchor_is_vtable(anchor);
    }
    flags = needs_evidence ? flags : ANCHOR_LISTED;
    EACH_POINTER (const struct target *, target, plan->targets.all) {
        if (needs_evidence && !target->has_slot)
            list_anchors_of(plan, target, flags, variables);
    }
    EACH_POINTER (const struct target *, target, plan->targets.slots)
        list_anchors_of(plan, target, flags, variables);
}

static void load_address(struct emitter *e, struct text into, const struct target *target)
{
    emit(e, "ld.const.u64 %.*s, [" SPLICED_FUNCTION_TABLE "%s+%u];", TEXT_ARGS(into), e->plan->suffix,
         8 * target->slot);
}

bool dispatch_takes_address(struct emitter *e, const struct ptx_statement *move)
{
    if (move->opcode->op != PTX_OP_MOV || move->operand_count != 2 ||
        move->operands[1].kind != PTX_OPERAND_FUNCTION)
        return false;
    if (move->guard)
        buffer_add_text(e->out, text_between(move->text.at, text_end(move->guard->text)));
    const struct ptx_function *function = move->operands[1].function;
    if (function->is_kernel) {
        buffer_printf(e->out, "\tmov.u64 %.*s, %.*s", TEXT_ARGS(move->operands[0].text),
                      TEXT_ARGS(function->name));
        family_write_suffix(e->out, e->plan, function);
        buffer_add_string(e->out, ";\n");
    } else {
        load_address(e, move->operands[0].text, targets_find(&e->plan->targets, function));
    }
    return true;
}

static const char *after(struct text text, const char *from, char wanted)
{
    const char *found = memchr(from, wanted, (size_t)(text_end(text) - from));
    return found ? found + 1 : NULL;
}

/* `.callprototype (results) _ (parameters)`, in which both lists are optional, gains the frame. */
static void write_prototype(struct emitter *e, const struct ptx_statement *call)
{
    struct text text = call_prototype(e->routine->function, call)->text;
    const char *start = after(text, text.at, ':');
    /* nvcc writes an empty list of results for a function that has none. */
    const char *name = start[strcspn(start, "(_")] == '(' ? after(text, start, ')') : start;
    const char *opened = name ? after(text, name, '(') : NULL,
               *closed = opened ? after(text, opened, ')') : NULL;
    struct text head = text_between(start, closed ? closed - 1 : after(text, name ? name : start, '_') ?: start);
    bool has_parameters = closed && after(text_between(opened, closed), opened, '.');
    emit(e, "$nt_prototype: %.*s%s.param .b64 _);", TEXT_ARGS(head),
         has_parameters ? ", "
         : closed       ? ""
                        : " (");
}

/* It has no branch, which could not come between a call and its arguments. */
void dispatch_choose_callee(struct emitter *e, const struct ptx_statement *call)
{
    struct text pointer = ptx_callee(call)->text;
    emit(e, ".reg .b64 %%nt_callee, %%nt_original, %%nt_copy; .reg .pred %%nt_leads_there;");
    emit(e, "mov.u64 %%nt_callee, 0;");
    /* The loose one comes first, and takes all but a null pointer. */
    for (int known = 0; known <= 1; known++) {
        EACH_POINTER (const struct target *, target, e->plan->targets.all) {
            if (target->has_slot != known || !target_suits(target, call))
                continue;
            if (known)
                load_address(e, text_of("%nt_original"), target);
            emit(e, "setp.%s.u64 %%nt_leads_there, %.*s, %s;", known ? "eq" : "ne", TEXT_ARGS(pointer),
                 known ? "%nt_original" : "0");
            emit(e,
                 "mov.u64 %%nt_copy, %.*s%s; selp.b64 %%nt_callee, %%nt_copy, %%nt_callee, %%nt_leads_there;",
                 TEXT_ARGS(target->function->name), e->plan->suffix);
        }
    }
    write_prototype(e, call);
}
