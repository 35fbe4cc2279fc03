/* The verifier: nothing is inserted into a kernel unless it passes.
 *
 * A fragment is parsed alone, so the kernel's registers, variables and labels do not exist for it. The rest
 * is checked here: it writes only its own registers and probe state, waits for no lane that is not already
 * with it, and writes memory only as
 *
 *     setp.lt[.and].u32 %ok, %index, %nt_limitR[, %condition];
 *     mul.wide.u32 %offset, %index, STRIDE;  add.s64 %address, %offset, %nt_baseR;
 *     @%ok st.global... [%address+OFFSET], ...;
 *
 * with the stride of region R, the access inside one slot, and each of those registers assigned once.
 * A lane may go on to pick a word of the slot: min.u32 %word, ..., LAST; mad.wide.u32 %at, %word, 8,
 * %address.
 *
 * It branches only forward, but for the compiler's counted loops. Such a loop is entered at its top, has no
 * warp operation, and ends with
 *
 *     add.u32 %turn, %turn, 1;  setp.lt.and.u32 %again, %turn, MOST, %condition;  @%again bra TOP;
 *
 * where nothing else in the loop assigns %turn. */
#include "splice/probes/probes.h"

#include <stdlib.h>

const struct import_info import_infos[IMPORT_FAMILY_COUNT] = {
    [IMPORT_FIRE] = {"%nt_fire", "pred", 0},
    [IMPORT_TAKEN] = {"%nt_taken", "pred", 0},
    [IMPORT_SITE] = {"%nt_site", "b32", 0},
    [IMPORT_BYTES] = {"%nt_bytes", "b32", 0},
    [IMPORT_BOX_ROWS] = {"%nt_box_rows", "b32", 0},
    [IMPORT_ADDRESS] = {"%nt_addr", "b64", 0},
    [IMPORT_VARIABLE] = {"%nt_variable", "b64", 0},
    [IMPORT_MBARRIER] = {"%nt_mbarrier", "b32", 0},
    [IMPORT_NARROW] = {"%nt_narrow", "b32", 0},
    [IMPORT_INPUT32] = {"%nt_in32_", "b32", PTX_MAX_VALUES},
    [IMPORT_INPUT64] = {"%nt_in64_", "b64", PTX_MAX_VALUES},
    [IMPORT_OUTPUT32] = {"%nt_out32_", "b32", PTX_MAX_VALUES},
    [IMPORT_OUTPUT64] = {"%nt_out64_", "b64", PTX_MAX_VALUES},
    [IMPORT_STEERING] = {"%nt_steering", "b64", 0},
    [IMPORT_INPUT_TAG] = {"%nt_in_tag", "b64", PTX_MAX_VALUES},
    [IMPORT_OUTPUT_TAG] = {"%nt_out_tag", "b64", PTX_MAX_VALUES},
    [IMPORT_TALLY] = {"%nt_tally", "b32", MOST_TALLIES},
    [IMPORT_BASE] = {"%nt_base", "b64", REGION_COUNT},
    [IMPORT_LIMIT] = {"%nt_limit", "b32", REGION_COUNT},
    [IMPORT_SPAN] = {"%nt_span", "b32", REGION_COUNT},
    [IMPORT_STATE32] = {"%nt_state32_", "b32", SPLICE_MAX_STATES},
    [IMPORT_STATE64] = {"%nt_state64_", "b64", SPLICE_MAX_STATES},
};

/* By prefix. Any other undeclared name could turn out to be one of the kernel's registers. */
static const char *const special_registers[] = {
    "%tid.",
    "%ntid.",
    "%ctaid.",
    "%nctaid.",
    "%laneid",
    "%warpid",
    "%nwarpid",
    "%smid",
    "%nsmid",
    "%gridid",
    "%lanemask_",
    "%clock",
    "%globaltimer",
    "%clusterid.",
    "%nclusterid.",
    "%cluster_",
    "%is_explicit_cluster",
    "%total_smem_size",
    "%aggr_smem_size",
    "%dynamic_smem_size",
    "%envreg",
};

struct register_facts {
    const struct ptx_statement *definition;    /* the first so far */
    uint32_t assignments;                      /* in the whole fragment */
    const struct ptx_statement *certain_until; /* from here on, a lane may have jumped over its definition */
    bool imported;                             /* already listed */
};

struct jump {
    const struct ptx_statement *from;
    const struct ptx_statement *to;
};

struct verifier {
    const struct probe_set *set; /* NULL for hand-written code */
    struct ptx_module *module;
    const struct ptx_function *function;
    struct register_facts *registers;
    const struct ptx_statement *statement;
    struct buffer jumps; /* struct jump: those seen so far that have not landed */
    struct buffer landed;
    const struct ptx_statement *last_warp_operation;
    struct buffer imports;
    bool pure;
    bool splits;
    bool failed;
    struct error *err;
};

static void reject(struct verifier *v, const char *why)
{
    if (!v->failed)
        error_set(v->err, "'%.*s' %s", TEXT_ARGS(v->statement->text), why);
    v->failed = true;
}

/* Imports are the function's first declarations. */
static bool as_import(const struct verifier *v, const struct ptx_operand *operand, struct import *import)
{
    for (uint16_t family = 0; v->set && operand->kind == PTX_OPERAND_REGISTER && family < IMPORT_FAMILY_COUNT;
         family++) {
        *import = (struct import){family, (uint16_t)(operand->index - operand->variable->first_register)};
        if (operand->variable == v->function->variables[family])
            return true;
    }
    return false;
}

static void check_name(void *context, const struct ptx_operand *operand)
{
    struct verifier *v = context;
    struct import import;
    if (as_import(v, operand, &import) && !v->registers[operand->index].imported) {
        v->registers[operand->index].imported = true;
        buffer_append(&v->imports, &import, sizeof import);
    }
    bool known = operand->kind != PTX_OPERAND_SPECIAL && operand->kind != PTX_OPERAND_FUNCTION;
    for (size_t i = 0; !known && i < COUNT_OF(special_registers); i++)
        known = text_starts(operand->text, special_registers[i]);
    if (!known)
        reject(v, "names a register that is neither its own nor one of its operands");
}

static void count_assignment(void *context, const struct ptx_operand *operand)
{
    struct verifier *v = context;
    if (operand->kind == PTX_OPERAND_REGISTER)
        v->registers[operand->index].assignments++;
}

static void note_assignment(void *context, const struct ptx_operand *operand)
{
    struct verifier *v = context;
    struct import import;
    if (operand->kind == PTX_OPERAND_SPECIAL ||
        (as_import(v, operand, &import) && import.family < IMPORT_STATE32))
        reject(v, "writes a register that is not its own");
    if (operand->kind != PTX_OPERAND_REGISTER)
        return;
    struct register_facts *facts = &v->registers[operand->index];
    if (facts->definition)
        return;
    facts->definition = v->statement;
    facts->certain_until =
        v->statement->guard ? v->statement : v->function->statements + v->function->statement_count;
    for (size_t i = 0; i < BUFFER_COUNT(v->jumps, struct jump); i++)
        if (BUFFER_ITEMS(v->jumps, struct jump)[i].to < facts->certain_until)
            facts->certain_until = BUFFER_ITEMS(v->jumps, struct jump)[i].to;
}

/* The one instruction that gives the register its value, if it has certainly run by now. */
static const struct ptx_statement *definition_of(const struct verifier *v, const struct ptx_operand *operand)
{
    struct import import;
    if (!operand || operand->kind != PTX_OPERAND_REGISTER || operand->negated || operand->value ||
        as_import(v, operand, &import))
        return NULL;
    const struct register_facts *facts = &v->registers[operand->index];
    bool sole = facts->assignments == 1 && facts->definition && v->statement < facts->certain_until &&
                facts->definition->operands[0].kind == PTX_OPERAND_REGISTER;
    return sole ? facts->definition : NULL;
}

static bool is(const struct ptx_statement *statement, const char *opcode, uint32_t operand_count)
{
    return statement && text_is(statement->opcode->text, opcode) && statement->operand_count == operand_count;
}

/* Looks through an address that picks a word of a slot, and adds the most that it can add to `offset`. */
static const struct ptx_statement *slot_address(const struct verifier *v, const struct ptx_statement *address,
                                                int64_t *offset)
{
    const struct ptx_statement *pick =
        is(address, "mad.wide.u32", 4) ? definition_of(v, &address->operands[1]) : NULL;
    if (!is(pick, "min.u32", 3) || pick >= address || pick->operands[2].kind != PTX_OPERAND_INTEGER ||
        address->operands[2].kind != PTX_OPERAND_INTEGER || address->operands[2].value != 8)
        return address;
    const struct ptx_statement *slot = definition_of(v, &address->operands[3]);
    if (!slot || slot >= address)
        return address;
    *offset += 8 * (int64_t)(uint32_t)pick->operands[2].value;
    return slot;
}

static bool write_is_bounded(const struct verifier *v, const struct ptx_access *access)
{
    if (access->shape != PTX_ACCESS_PLAIN || access->space != PTX_SPACE_GLOBAL || access->size)
        return false;
    int64_t offset = access->address->value, furthest = 0;
    const struct ptx_statement *address =
        slot_address(v, definition_of(v, &access->address->elements[0]), &furthest);
    const struct ptx_statement *test = definition_of(v, v->statement->guard);
    struct import base, limit;
    const struct ptx_statement *product =
        is(address, "add.s64", 3) ? definition_of(v, &address->operands[1]) : NULL;
    if (!is(product, "mul.wide.u32", 3) || product >= address ||
        !(is(test, "setp.lt.u32", 3) || is(test, "setp.lt.and.u32", 4)) ||
        !as_import(v, &address->operands[2], &base) || !as_import(v, &test->operands[2], &limit) ||
        base.family != IMPORT_BASE || limit.family != IMPORT_LIMIT || base.index != limit.index ||
        address->operands[2].value || test->operands[2].value)
        return false;
    const struct ptx_statement *index = definition_of(v, &product->operands[1]);
    const struct ptx_operand *stride = &product->operands[2];
    return index && index == definition_of(v, &test->operands[1]) && index < product && index < test &&
           stride->kind == PTX_OPERAND_INTEGER && stride->value == v->set->strides[base.index] &&
           offset >= 0 && offset <= stride->value - access->bytes - furthest;
}

static void check_write(struct verifier *v)
{
    struct ptx_access accesses[PTX_MAX_ACCESSES];
    if (!v->set)
        reject(v, "writes memory; a probe may write only to its maps, with save, add, min and max");
    else if (ptx_accesses(v->statement, accesses) != 1 || !write_is_bounded(v, accesses))
        reject(v, "may write outside its map");
}

/* The lanes of an activemask are here already, so naming them waits for nobody. */
static void check_warp_operation(struct verifier *v)
{
    const struct ptx_statement *statement = v->statement;
    const struct ptx_statement *mask =
        statement->operand_count ? definition_of(v, &statement->operands[statement->operand_count - 1])
                                 : NULL;
    bool some_have_left = false;
    v->last_warp_operation = statement;
    for (size_t i = 0; mask && i < BUFFER_COUNT(v->jumps, struct jump); i++)
        some_have_left |= BUFFER_ITEMS(v->jumps, struct jump)[i].from > mask;
    if (!v->set)
        reject(v, "could wait for lanes that never come; use nt.ballot, nt.match, nt.shuffle or nt.reduce");
    else if (!is(mask, "activemask.b32", 1) || statement->guard || some_have_left)
        reject(v, "could wait for lanes that never come");
}

static bool are_same_register(const struct ptx_operand *a, const struct ptx_operand *b)
{
    return a->kind == PTX_OPERAND_REGISTER && b->kind == PTX_OPERAND_REGISTER && a->index == b->index &&
           !a->value && !b->value;
}

static bool is_plain(const struct ptx_statement *statement, const char *opcode, uint32_t operand_count)
{
    return statement->kind == PTX_INSTRUCTION && !statement->guard && is(statement, opcode, operand_count);
}

/* Whether the branch that is being checked closes a counted loop that starts at `top`. */
static bool closes_counted_loop(const struct verifier *v, const struct ptx_statement *top)
{
    if (!v->set || v->statement - top <= 2 || (v->last_warp_operation && v->last_warp_operation > top))
        return false;
    const struct ptx_statement *step = v->statement - 2, *test = v->statement - 1;
    if (!is_plain(step, "add.u32", 3) || !is_plain(test, "setp.lt.and.u32", 4) ||
        definition_of(v, v->statement->guard) != test)
        return false;
    const struct ptx_operand *turn = &step->operands[0], *stride = &step->operands[2];
    if (!are_same_register(turn, &step->operands[1]) || !are_same_register(turn, &test->operands[1]) ||
        stride->kind != PTX_OPERAND_INTEGER || stride->value != 1)
        return false;
    const struct jump *landed = BUFFER_ITEMS(v->landed, struct jump);
    for (size_t i = 0; i < BUFFER_COUNT(v->landed, struct jump); i++)
        if (landed[i].from < top && landed[i].to > top)
            return false;
    return v->registers[turn->index].assignments == 2 && v->registers[turn->index].definition < top;
}

static void check_branch(struct verifier *v)
{
    const struct ptx_statement *target =
        v->statement->operand_count == 1 ? v->function->statements + v->statement->operands->index : NULL;
    if (target && target > v->statement)
        buffer_append(&v->jumps, &(struct jump){v->statement, target}, sizeof(struct jump));
    else if (!target || !closes_counted_loop(v, target))
        reject(v, "branches backward, so it could loop without bound");
}

static void check_effect(struct verifier *v)
{
    const struct ptx_opcode *opcode = v->statement->opcode;
    v->pure = false;
    switch (opcode->op) {
    case PTX_OP_BRA:
        check_branch(v);
        return;
    case PTX_OP_ST:
    case PTX_OP_ATOM:
    case PTX_OP_RED:
        check_write(v);
        return;
    case PTX_OP_VOTE:
    case PTX_OP_MATCH:
    case PTX_OP_SHFL:
    case PTX_OP_REDUX:
        check_warp_operation(v);
        return;
    case PTX_OP_ACTIVEMASK:
        v->last_warp_operation = v->statement;
        return;
    case PTX_OP_LD:
    case PTX_OP_MEMBAR:
    case PTX_OP_FENCE:
    case PTX_OP_NANOSLEEP:
        return;
    default:
        break;
    }
    enum ptx_class class = ptx_class_of(opcode);
    if (text_is(opcode->text, "bar.warp.sync"))
        check_warp_operation(v);
    else if (class == PTX_CLASS_BARRIER)
        reject(v, "is a barrier, at which a probe may not wait");
    else if (class == PTX_CLASS_BRANCH || class == PTX_CLASS_CALL || class == PTX_CLASS_EXIT)
        reject(v, "leaves the probe's own control flow");
    else
        reject(v, class == PTX_CLASS_UNKNOWN ? "is not a known instruction"
                                             : "has effects that a probe may not have");
}

static void check_instruction(struct verifier *v)
{
    const struct ptx_statement *statement = v->statement;
    unsigned effects = ptx_ops[statement->opcode->op].effects;
    if ((effects & PTX_CARRY) || ptx_has_modifier(statement->opcode, "cc"))
        reject(v, "uses the carry flag, which belongs to the kernel");
    v->splits |= statement_splits(statement);
    if (statement->guard)
        check_name(v, statement->guard);
    ptx_walk_operands(statement, check_name, v);
    if (!(effects & PTX_ONLY))
        check_effect(v);
    if (ptx_destination(statement))
        ptx_walk_operand(ptx_destination(statement), note_assignment, v);
    if (!v->set && operands_mistake(statement))
        reject(v, operands_mistake(statement));
}

static void land_jumps(struct verifier *v)
{
    struct jump *jumps = BUFFER_ITEMS(v->jumps, struct jump);
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(v->jumps, struct jump); i++) {
        if (jumps[i].to == v->statement)
            buffer_append(&v->landed, &jumps[i], sizeof *jumps);
        else
            jumps[kept++] = jumps[i];
    }
    buffer_truncate(&v->jumps, kept * sizeof *jumps);
}

static bool check_function(struct verifier *v)
{
    const struct ptx_function *function = v->function;
    for (uint32_t i = 0; i < function->variable_count; i++)
        if (function->variables[i]->space != PTX_SPACE_REG)
            return error_set(v->err, "'%.*s' declares memory; a probe may declare only registers",
                             TEXT_ARGS(function->variables[i]->text));
    v->registers = calloc(function->register_count + 1, sizeof *v->registers);
    if (!v->registers)
        return error_set(v->err, "out of memory");
    for (uint32_t i = 0; i < function->statement_count; i++) {
        const struct ptx_statement *statement = &function->statements[i];
        if (statement->kind == PTX_INSTRUCTION && ptx_destination(statement))
            ptx_walk_operand(ptx_destination(statement), count_assignment, v);
    }
    for (uint32_t i = 0; i < function->statement_count; i++) {
        v->statement = &function->statements[i];
        if (v->statement->kind == PTX_INSTRUCTION)
            check_instruction(v);
        else
            land_jumps(v);
    }
    if (!v->failed && (v->imports.failed || v->jumps.failed || v->landed.failed))
        return error_set(v->err, "out of memory");
    return !v->failed;
}

/* `declarations` is on the first line with the text, so that line numbers are the text's own. */
static bool verify(struct verifier *v, const char *declarations, const char *text)
{
    struct buffer source = {0};
    buffer_printf(&source, ".version 9.0 .target sm_90 .entry $nt_fragment() { %s { %s\n}}", declarations,
                  text);
    bool ok = !source.failed || error_set(v->err, "out of memory");
    if (ok) {
        v->module = ptx_parse(buffer_text(&source), v->err);
        ok = v->module != NULL;
    }
    struct ptx_function *function = ok ? v->module->functions[0] : NULL;
    ok = ok && ptx_parse_body(v->module, function, v->err);
    if (ok) {
        /* Closing the scope that it was given would put the text among the kernel's own statements. */
        uint32_t depth = 0, closings = 0;
        for (uint32_t i = 0; i < function->statement_count; i++) {
            depth += function->statements[i].kind == PTX_SCOPE_OPEN;
            closings += function->statements[i].kind == PTX_SCOPE_CLOSE && --depth == 0;
        }
        ok = (closings == 1 && text_end(function->text) == text_end(v->module->text)) ||
             error_set(v->err, "it has a '}' with no '{'");
    }
    v->function = function;
    v->pure = true;
    ok = ok && check_function(v);
    free(v->registers);
    buffer_free(&v->jumps);
    buffer_free(&v->landed);
    ptx_free(v->module);
    buffer_free(&source);
    return ok;
}

bool fragment_verify_assembly(const char *declarations, const char *text, bool *pure, struct error *err)
{
    struct verifier v = {.err = err};
    bool ok = verify(&v, declarations, text);
    *pure = v.pure;
    return ok;
}

const struct fragment *fragment_verify(struct probe_set *set, const char *text, const struct fragment *drain,
                                       struct error *err)
{
    struct buffer declarations = {0};
    for (const struct import_info *info = import_infos; info < import_infos + IMPORT_FAMILY_COUNT; info++) {
        buffer_printf(&declarations, ".reg .%s %s", info->type, info->name);
        if (info->count)
            buffer_printf(&declarations, "<%u>", info->count);
        buffer_add_string(&declarations, ";");
    }
    struct verifier v = {.set = set, .err = err};
    struct fragment *kept = NULL;
    error_set(err, "out of memory");
    if (!declarations.failed && verify(&v, declarations.data, text)) {
        struct fragment fragment = {
            .text = {arena_string(&set->arena, text_of(text)), strlen(text)},
            .imports = arena_copy(&set->arena, v.imports.data, v.imports.length),
            .import_count = (uint32_t)BUFFER_COUNT(v.imports, struct import),
            .splits = v.splits,
            .drain = drain,
        };
        for (uint32_t i = 0; i < fragment.import_count; i++)
            fragment.tallies += BUFFER_ITEMS(v.imports, struct import)[i].family == IMPORT_TALLY;
        if (fragment.text.at && fragment.imports)
            kept = arena_copy(&set->arena, &fragment, sizeof fragment);
    }
    buffer_free(&v.imports);
    buffer_free(&declarations);
    return kept;
}
