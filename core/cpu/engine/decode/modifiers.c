#include "cpu/engine/decode/decoder.h"

#include <ctype.h>

void refuse(struct decoder *d, const char *format, ...)
{
    if (d->failed)
        return;
    d->failed = true;
    va_list arguments;
    va_start(arguments, format);
    error_vset(d->err, format, arguments);
    va_end(arguments);
    if (d->statement)
        error_prefix(d->err, "line %u: %.*s", d->statement->line, TEXT_ARGS(d->opcode->text));
    else
        error_prefix(d->err, "line %u: %.*s", d->routine->function->line,
                     TEXT_ARGS(d->routine->function->name));
}

void lack_memory(struct decoder *d)
{
    refuse(d, "out of memory");
}

void require(struct decoder *d, bool condition, const char *problem)
{
    if (!condition)
        refuse(d, "%s", problem);
}

bool expect_operands(struct decoder *d, uint32_t least, uint32_t most)
{
    uint32_t count = d->statement->operand_count;
    if (count < least || count > most)
        refuse(d, "expected %u operands, got %u", count < least ? least : most, count);
    return !d->failed;
}

static bool is_taken(const struct decoder *d, uint32_t index)
{
    return index >= 64 || (d->taken >> index & 1);
}

static bool take_text(struct decoder *d, struct text modifier)
{
    for (uint32_t i = 0; i < d->opcode->modifier_count; i++) {
        if (!is_taken(d, i) && text_equal(d->opcode->modifiers[i], modifier)) {
            d->taken |= UINT64_C(1) << i;
            return true;
        }
    }
    return false;
}

bool take(struct decoder *d, const char *modifier)
{
    return take_text(d, text_of(modifier));
}

static bool all_taken(const struct decoder *d)
{
    return d->taken == low_bits(UINT64_MAX, d->opcode->modifier_count);
}

int take_choice(struct decoder *d, const char *choices)
{
    for (int position = 0; *choices && !all_taken(d); position++) {
        const char *end = strchrnul(choices, ' ');
        if (take_text(d, text_between(choices, end)))
            return position;
        choices = *end ? end + 1 : end;
    }
    return -1;
}

void skip_choices(struct decoder *d, const char *choices)
{
    while (take_choice(d, choices) >= 0)
        continue;
}

enum ptx_type take_type(struct decoder *d, uint64_t allowed)
{
    for (uint32_t i = 0; i < d->opcode->modifier_count; i++) {
        enum ptx_type type = is_taken(d, i) ? PTX_NONE : ptx_type_named(d->opcode->modifiers[i]);
        if (type == PTX_NONE)
            continue;
        d->taken |= UINT64_C(1) << i;
        if (allowed >> type & 1)
            return type;
        refuse(d, "the CPU device does not implement this instruction for .%s", ptx_types[type].name);
    }
    refuse(d, "a type is missing, or is one that the CPU device does not implement");
    return (enum ptx_type)__builtin_ctzll(allowed);
}

enum ptx_space take_space(struct decoder *d, uint32_t allowed)
{
    enum ptx_space space = PTX_SPACE_GENERIC;
    for (uint32_t i = 0; i < d->opcode->modifier_count && space == PTX_SPACE_GENERIC; i++) {
        space = is_taken(d, i) ? PTX_SPACE_GENERIC : ptx_space_named(d->opcode->modifiers[i]);
        if (space != PTX_SPACE_GENERIC)
            d->taken |= UINT64_C(1) << i;
    }
    if (!(allowed >> space & 1))
        refuse(d, "the %s space is not allowed here", ptx_space_name(space));
    return space;
}

static uint32_t read_extent(const char **at, const char *end, char letter)
{
    uint32_t value = 0;
    if (*at == end || **at != letter)
        return 0;
    for (++*at; *at < end && isdigit((unsigned char)**at) && value < 1000; ++*at)
        value = value * 10 + (uint32_t)(**at - '0');
    return value;
}

struct shape take_shape(struct decoder *d)
{
    for (uint32_t i = 0; i < d->opcode->modifier_count; i++) {
        const char *at = d->opcode->modifiers[i].at, *end = text_end(d->opcode->modifiers[i]);
        struct shape shape;
        shape.m = read_extent(&at, end, 'm');
        shape.n = read_extent(&at, end, 'n');
        shape.k = read_extent(&at, end, 'k');
        if (shape.m && shape.n && at == end && take_text(d, d->opcode->modifiers[i]))
            return shape;
    }
    refuse(d, "a shape is missing");
    return (struct shape){8, 8, 8};
}

bool take_ordering(struct decoder *d)
{
    bool ordered = take_choice(d, "relaxed acquire release acq_rel") >= 0;
    bool scoped = take_choice(d, "cta cluster gpu sys") >= 0;
    require(d,
            scoped == ordered || (d->opcode->op != PTX_OP_LD && d->opcode->op != PTX_OP_ST) ||
                ptx_has_modifier(d->opcode, "async"),
            "memory semantics and a scope go together");
    return ordered;
}

void refuse_untaken_modifiers(struct decoder *d)
{
    for (uint32_t i = 0; i < d->opcode->modifier_count; i++)
        if (i >= 64 || !is_taken(d, i))
            refuse(d, "the CPU device does not implement .%.*s here", TEXT_ARGS(d->opcode->modifiers[i]));
}
