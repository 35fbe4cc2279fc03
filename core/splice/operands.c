#include "splice/operands.h"

#include "splice/tags.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

enum { CLUSTER_SM = 90 };

void emit(struct emitter *e, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_append(e->out, "\t", 1);
    buffer_vprintf(e->out, format, arguments);
    buffer_append(e->out, "\n", 1);
    va_end(arguments);
}

static bool is_half(enum ptx_type type)
{
    return type == PTX_F16 || type == PTX_F16X2 || type == PTX_BF16 || type == PTX_BF16X2;
}

/* The width of one part of the value. */
static unsigned part_bits(const struct ptx_value *value)
{
    return value->type == PTX_B128 ? 64 : ptx_types[value->type].bits / ptx_types[value->type].packed;
}

char operands_letter(const struct ptx_value *value)
{
    enum ptx_kind kind = ptx_types[value->type].kind;
    bool wide = part_bits(value) == 64;
    if (kind == PTX_KIND_PRED)
        return 'p';
    /* Eight-bit floats are given as their bits. */
    if (kind == PTX_KIND_FLOAT && part_bits(value) >= 16)
        return wide ? 'd' : 'f';
    if (kind == PTX_KIND_SIGNED)
        return wide ? 'I' : 'i';
    return wide ? 'U' : 'u';
}

static unsigned register_bits(const struct ptx_operand *operand)
{
    return ptx_types[operand->variable->type].bits;
}

/* A register's name without negation, selector or offset. */
static struct text bare_name(const struct ptx_operand *operand)
{
    const char *start = operand->text.at + strspn(operand->text.at, "!- \t\r\n");
    const char *end = start;
    while (end < text_end(operand->text) && !strchr("+-[ \t\r\n", *end))
        end++;
    return text_between(start, end - (operand->value ? 0 : operand->selector_length));
}

/* Puts the operand's bits in %nt_raw, or in %nt_raw and %nt_high if there are 128. */
static void load_raw(struct emitter *e, const struct ptx_value *value)
{
    const struct ptx_operand *operand = value->operand;
    if (operand->kind == PTX_OPERAND_SPECIAL) {
        /* Special registers can be read only by a move of their own width. */
        unsigned bits = ptx_types[value->type].bits;
        emit(e, ".reg .b%u %%nt_special; mov.u%u %%nt_special, %.*s; cvt.u64.u%u %%nt_raw, %%nt_special;",
             bits, bits, TEXT_ARGS(operand->text), bits);
    } else if (operand->kind == PTX_OPERAND_F64 && value->type == PTX_F32) {
        emit(e, "mov.f32 %%nt_word, %.*s; cvt.u64.u32 %%nt_raw, %%nt_word;", TEXT_ARGS(operand->text));
    } else if (operand->kind != PTX_OPERAND_REGISTER) {
        emit(e, "mov.b64 %%nt_raw, %" PRId64 ";", operand->value);
    } else {
        const char *components[] = {".x", ".y", ".z", ".w"};
        const char *component =
            operand->variable->vector > 1 && !operand->component ? components[value->component % 4] : "";
        struct text name = bare_name(operand);
        unsigned bits = register_bits(operand);
        if (bits == 128)
            emit(e, "mov.b128 {%%nt_raw, %%nt_high}, %.*s;", TEXT_ARGS(name));
        else if (bits == 8)
            emit(e, "cvt.u64.u8 %%nt_raw, %.*s%s;", TEXT_ARGS(name), component);
        else
            emit(e, ".reg .b%u %%nt_bits; mov.b%u %%nt_bits, %.*s%s; cvt.u64.u%u %%nt_raw, %%nt_bits;", bits,
                 bits, TEXT_ARGS(name), component, bits);
    }
}

/* ptxas folds the moves through 64 bits away. */
static void convert_raw(struct emitter *e, const char *destination, const struct ptx_value *value)
{
    unsigned bits = part_bits(value);
    if (bits == 64) {
        emit(e, "mov.b64 %s, %s;", destination, value->part ? "%nt_high" : "%nt_raw");
        return;
    }
    if (value->part)
        emit(e, "shr.u64 %%nt_raw, %%nt_raw, %u;", value->part * bits);
    emit(e, "cvt.u32.u64 %s, %%nt_raw;", destination);
    if (value->type == PTX_BF16 || value->type == PTX_BF16X2)
        emit(e, "shl.b32 %s, %s, 16;", destination, destination);
    else if (is_half(value->type))
        emit(e, ".reg .b16 %%nt_half; cvt.u16.u32 %%nt_half, %s; cvt.f32.f16 %s, %%nt_half;", destination,
             destination);
    else if (bits < 32)
        emit(e, "bfe.%c32 %s, %s, 0, %u;", operands_letter(value) == 'i' ? 's' : 'u', destination,
             destination, bits);
}

static void read_value(struct emitter *e, const char *destination, const struct ptx_value *value)
{
    const struct ptx_operand *operand = value->operand;
    bool is_whole_register = operand->kind == PTX_OPERAND_REGISTER && operand->variable->vector == 1 &&
                             register_bits(operand) == part_bits(value) && part_bits(value) >= 32;
    if (is_whole_register) {
        emit(e, "mov.b%u %s, %.*s;", part_bits(value), destination, TEXT_ARGS(bare_name(operand)));
    } else if (value->type == PTX_PRED &&
               (operand->kind == PTX_OPERAND_REGISTER || operand->kind == PTX_OPERAND_SPECIAL)) {
        emit(e, "{ .reg .pred %%nt_flag; mov.pred %%nt_flag, %.*s; selp.b32 %s, %d, %d, %%nt_flag; }",
             TEXT_ARGS(bare_name(operand)), destination, !operand->negated, operand->negated);
    } else {
        emit(e, "{ .reg .b64 %%nt_raw, %%nt_high; .reg .b32 %%nt_word;");
        load_raw(e, value);
        convert_raw(e, destination, value);
        emit(e, "}");
    }
}

static void read_values(struct emitter *e, const struct firing *firing, bool outputs)
{
    enum import_family narrow = outputs ? IMPORT_OUTPUT32 : IMPORT_INPUT32;
    struct ptx_value values[PTX_MAX_VALUES];
    unsigned count = 0;
    for (uint32_t i = 0; i < firing->fragment->import_count; i++) {
        struct import import = firing->fragment->imports[i];
        if (import.family != narrow && import.family != narrow + 1)
            continue;
        if (count == 0)
            count = (outputs ? ptx_outputs : ptx_inputs)(firing->statement, values);
        char name[32];
        snprintf(name, sizeof name, "%s%u", import_infos[import.family].name, import.index);
        emit(e, ".reg .%s %s;", import_infos[import.family].type, name);
        if (import.index < count)
            read_value(e, name, &values[import.index]);
    }
}

void operands_region(struct emitter *e, struct import import)
{
    const struct import_info *info = &import_infos[import.family];
    size_t offset = (e->plan->region_slots[import.index] - 1) * sizeof(struct region);
    offset += import.family == IMPORT_BASE    ? offsetof(struct region, base)
              : import.family == IMPORT_LIMIT ? offsetof(struct region, limit)
                                              : offsetof(struct region, span);
    bool in_kernel = e->routine->function->is_kernel;
    emit(e, ".reg .%s %s%u; ld.%s.%s %s%u, [%s+%zu];", info->type, info->name, import.index,
         in_kernel ? "param" : "local", info->type, info->name, import.index,
         in_kernel ? "$nt_regions" : "%nt_frame", offset);
}

void operands_pointer(struct emitter *e, const char *destination, const struct ptx_operand *operand,
                      int64_t offset)
{
    const struct redirect *redirect = plan_redirect(e->plan, operand);
    if (operand->kind == PTX_OPERAND_REGISTER && register_bits(operand) < 64) {
        /* A 32-bit address wraps at 32 bits. */
        emit(e, "cvt.u64.u%u %s, %.*s;", register_bits(operand), destination, TEXT_ARGS(bare_name(operand)));
        if (offset)
            emit(e, "add.s64 %s, %s, %" PRId64 "; and.b64 %s, %s, 0xFFFFFFFF;", destination, destination,
                 offset, destination, destination);
        return;
    }
    if (redirect)
        emit(e, "ld.const.u64 %s, [$nt_variables%s+%u];", destination, e->plan->suffix, redirect->slot * 8);
    else if (operand->kind == PTX_OPERAND_REGISTER)
        emit(e, "mov.b64 %s, %.*s;", destination, TEXT_ARGS(bare_name(operand)));
    else if (operand->kind != PTX_OPERAND_VARIABLE)
        emit(e, "mov.b64 %s, %" PRId64 ";", destination, operand->value);
    else if (operand->variable->space == PTX_SPACE_PARAM)
        /* The parameters of a call have no address. */
        emit(e, "mov.b64 %s, %u;", destination, operand->variable->offset);
    else
        emit(e, "mov.u64 %s, %.*s;", destination, TEXT_ARGS(operand->variable->name));
    if (offset)
        emit(e, "add.s64 %s, %s, %" PRId64 ";", destination, destination, offset);
}

static void apply_bank(struct emitter *e, const char *op, const char *address)
{
    emit(e,
         "{ .reg .b64 %%nt_bank; ld.const.u64 %%nt_bank, [$nt_variables%s+%zu]; %s.s64 %s, %s, %%nt_bank; }",
         e->plan->suffix, BUFFER_COUNT(e->plan->redirects, struct redirect) * 8, op, address, address);
}

void operands_leave_bank(struct emitter *e, const char *address)
{
    emit(e, "and.b64 %s, %s, 0xFFFFFFFF;", address, address);
    apply_bank(e, "add", address);
}

void operands_enter_bank(struct emitter *e, const char *address)
{
    apply_bank(e, "sub", address);
}

bool operands_imports(const struct firing *firing, enum import_family family)
{
    for (uint32_t i = 0; i < firing->fragment->import_count; i++)
        if (firing->fragment->imports[i].family == family)
            return true;
    return false;
}

void operands_guard(struct emitter *e, const char *destination, const struct ptx_operand *guard)
{
    if (guard)
        emit(e, ".reg .pred %s; %s.pred %s, %.*s;", destination, guard->negated ? "not" : "mov", destination,
             TEXT_ARGS(bare_name(guard)));
    else
        emit(e, ".reg .pred %s; mov.pred %s, 1;", destination, destination);
}

static void read_bytes(struct emitter *e, const struct ptx_access *access)
{
    const struct ptx_operand *size = access->size;
    if (!size || size->kind != PTX_OPERAND_REGISTER)
        emit(e, "mov.b32 %%nt_bytes, %u;", access->bytes);
    else if (size->variable->type == PTX_PRED)
        emit(e, "selp.b32 %%nt_bytes, %u, %u, %.*s;", size->negated ? access->bytes : 0,
             size->negated ? 0 : access->bytes, TEXT_ARGS(bare_name(size)));
    else
        emit(e, "cvt.u32.u%u %%nt_bytes, %.*s;", register_bits(size), TEXT_ARGS(size->text));
}

/* Lane N stands for row N. */
static void read_row(struct emitter *e, const struct ptx_access *access)
{
    emit(
        e,
        ".reg .b32 %%nt_row; mov.u32 %%nt_row, %%laneid; setp.lt.and.u32 %%nt_fire, %%nt_row, %u, %%nt_fire;",
        access->rows);
    if (access->shape != PTX_ACCESS_TILE)
        return;
    emit(e, ".reg .b64 %%nt_pitch;");
    if (access->stride) {
        operands_pointer(e, "%nt_pitch", access->stride, 0);
        emit(e, "mul.lo.u64 %%nt_pitch, %%nt_pitch, %u; shr.u64 %%nt_pitch, %%nt_pitch, 3;",
             access->element_bits);
    } else {
        emit(e, "mov.b64 %%nt_pitch, %u;", access->bytes);
    }
    emit(e, ".reg .b64 %%nt_wide_row; cvt.u64.u32 %%nt_wide_row, %%nt_row; mad.lo.u64 %%nt_addr, "
            "%%nt_wide_row, %%nt_pitch, %%nt_addr;");
}

/* Parameters lie inside the global window, and so do the constants that we have redirected. */
static void leave_out_constants(struct emitter *e)
{
    enum { GENERIC_PARAM_VERSION = 77, GENERIC_PARAM_SM = 70 };
    const struct plan *plan = e->plan;
    emit(e, ".reg .pred %%nt_other; .reg .b64 %%nt_distance;");
    if (plan->target.version >= GENERIC_PARAM_VERSION && plan->target.sm >= GENERIC_PARAM_SM) {
        emit(e, "isspacep.param %%nt_other, %%nt_addr; not.pred %%nt_other, %%nt_other;");
        emit(e, "and.pred %%nt_inside, %%nt_inside, %%nt_other;");
    }
    for (size_t i = 0; plan->makes_constants_generic && i < BUFFER_COUNT(plan->redirects, struct redirect);
         i++) {
        const struct ptx_variable *variable = BUFFER_ITEMS(plan->redirects, struct redirect)[i].variable;
        if (variable->space != PTX_SPACE_CONST)
            continue;
        operands_pointer(e, "%nt_distance",
                         &(struct ptx_operand){.kind = PTX_OPERAND_VARIABLE, .variable = variable}, 0);
        emit(e, "sub.u64 %%nt_distance, %%nt_addr, %%nt_distance;");
        emit(e, "setp.ge.and.u64 %%nt_inside, %%nt_distance, %" PRIu64 ", %%nt_inside;", variable->bytes);
    }
}

static enum ptx_space widest_shared_space(const struct emitter *e)
{
    return e->plan->target.sm >= CLUSTER_SM ? PTX_SPACE_SHARED_CLUSTER : PTX_SPACE_SHARED;
}

static void read_space(struct emitter *e, enum ptx_space space)
{
    if (space == PTX_SPACE_SHARED)
        space = widest_shared_space(e);
    const char *name = ptx_space_name(space);
    emit(e, ".reg .pred %%nt_inside; isspacep.%s %%nt_inside, %%nt_addr;", name);
    if (space == PTX_SPACE_GLOBAL)
        leave_out_constants(e);
    emit(e, "and.pred %%nt_fire, %%nt_fire, %%nt_inside;");
    emit(e, "@%%nt_inside cvta.to.%s.u64 %%nt_addr, %%nt_addr;", name);
}

static bool find_access(const struct firing *firing, struct ptx_access *access)
{
    struct ptx_access accesses[PTX_MAX_ACCESSES];
    if (firing->access < 0)
        return false;
    ptx_accesses(firing->moved_from ? firing->moved_from : firing->statement, accesses);
    *access = accesses[firing->access];
    return true;
}

static void read_access(struct emitter *e, const struct firing *firing, const struct ptx_access *access)
{
    bool tests_space = access->space == PTX_SPACE_GENERIC && firing->space != PTX_SPACE_GENERIC;
    if (operands_imports(firing, IMPORT_BYTES)) {
        emit(e, ".reg .b32 %%nt_bytes;");
        read_bytes(e, access);
    }
    if (!operands_imports(firing, IMPORT_ADDRESS) && !tests_space && access->shape == PTX_ACCESS_PLAIN)
        return;
    emit(e, ".reg .b64 %%nt_addr;");
    operands_pointer(e, "%nt_addr", &access->address->elements[0], access->address->value);
    if (e->plan->needs_bank && access->space == PTX_SPACE_CONST &&
        access->address->elements[0].kind != PTX_OPERAND_VARIABLE)
        operands_leave_bank(e, "%nt_addr");
    if (access->shape != PTX_ACCESS_PLAIN)
        read_row(e, access);
    if (tests_space)
        read_space(e, firing->space);
}

/* In the same window as %nt_addr. */
static void read_variable(struct emitter *e, const struct firing *firing, const struct ptx_access *access)
{
    emit(e, ".reg .b64 %%nt_variable; mov.u64 %%nt_variable, %.*s;", TEXT_ARGS(firing->variable->name));
    if (access->space == PTX_SPACE_GENERIC && e->plan->target.sm >= CLUSTER_SM)
        emit(e, "cvta.shared.u64 %%nt_variable, %%nt_variable; "
                "cvta.to.shared::cluster.u64 %%nt_variable, %%nt_variable;");
}

static void read_mbarrier(struct emitter *e, const struct ptx_statement *statement)
{
    const struct ptx_operand *address = ptx_mbarrier(statement);
    emit(e, ".reg .b32 %%nt_mbarrier; { .reg .b64 %%nt_pointer;");
    operands_pointer(e, "%nt_pointer", &address->elements[0], address->value);
    /* tcgen05.commit takes the low word of a generic address, and Triton gives no more. */
    if (statement->opcode->space_count == 0 && statement->opcode->op != PTX_OP_TCGEN05 &&
        address->elements[0].kind != PTX_OPERAND_VARIABLE)
        emit(e, "cvta.to.%s.u64 %%nt_pointer, %%nt_pointer;", ptx_space_name(widest_shared_space(e)));
    emit(e, "cvt.u32.u64 %%nt_mbarrier, %%nt_pointer; }");
}

static void read_narrow_place(struct emitter *e, const struct ptx_operand *place)
{
    emit(e, ".reg .b32 %%nt_narrow; { .reg .b64 %%nt_pointer;");
    operands_pointer(e, "%nt_pointer", place, 0);
    emit(e, "cvt.u32.u64 %%nt_narrow, %%nt_pointer; and.b32 %%nt_narrow, %%nt_narrow, 3; }");
}

void operands_open(struct emitter *e, const struct firing *firing)
{
    bool at_instruction = firing->kind == AT_INSTRUCTION || firing->kind == AT_EXIT;
    const struct ptx_operand *guard = at_instruction ? firing->statement->guard : NULL;
    struct ptx_access access = {0};
    bool has_access = find_access(firing, &access);
    if (firing->site)
        emit(e, "{ // probe at site %u", firing->site);
    else
        emit(e, "{ // counters");
    if (operands_imports(firing, IMPORT_TAKEN))
        operands_guard(e, "%nt_taken", guard);
    if (operands_imports(firing, IMPORT_FIRE) || has_access)
        operands_guard(e, "%nt_fire", guard);
    if (operands_imports(firing, IMPORT_SITE))
        emit(e, ".reg .b32 %%nt_site; mov.b32 %%nt_site, %u;", firing->site);
    if (has_access && access.shape != PTX_ACCESS_TENSOR && access.shape != PTX_ACCESS_MATRIX)
        read_access(e, firing, &access);
    if (firing->variable && operands_imports(firing, IMPORT_VARIABLE))
        read_variable(e, firing, &access);
    if (firing->narrow_place && operands_imports(firing, IMPORT_NARROW))
        read_narrow_place(e, firing->narrow_place);
    if (operands_imports(firing, IMPORT_MBARRIER))
        read_mbarrier(e, firing->statement);
    if (at_instruction) {
        read_values(e, firing, false);
        tags_open(e, firing);
    }
}

void operands_close(struct emitter *e, const struct firing *firing)
{
    const struct fragment *fragment = firing->fragment;
    if (firing->after)
        read_values(e, firing, true);
    for (uint32_t i = 0; i < fragment->import_count; i++)
        if (fragment->imports[i].family >= IMPORT_BASE && fragment->imports[i].family <= IMPORT_SPAN)
            operands_region(e, fragment->imports[i]);
    for (uint32_t i = 0; i < fragment->tallies; i++)
        emit(e, ".reg .b32 %%nt_tally%u; mov.b32 %%nt_tally%u, %%nt_kept%u;", i, i, firing->first_tally + i);
    struct ptx_access access = {0};
    if (find_access(firing, &access) && access.shape == PTX_ACCESS_TENSOR)
        tensor_rows_emit(e, firing, &access);
    else if (access.shape == PTX_ACCESS_MATRIX)
        matrix_rows_emit(e, firing, &access);
    else
        buffer_add_text(e->out, fragment->text);
    for (uint32_t i = 0; i < fragment->tallies; i++)
        emit(e, "mov.b32 %%nt_kept%u, %%nt_tally%u;", firing->first_tally + i, i);
    tags_close(e, firing);
    emit(e, "}");
}
