#include "cpu/engine/decode/decoder.h"

#include "cpu/engine/state/specials.h"

enum { MAX_ROWS = 1 << 24, MAX_SCALAR_SOURCES = 4 };

row_id new_rows(struct decoder *d, enum row_use use, uint32_t count)
{
    size_t first = d->row_uses.length;
    require(d, first + count < MAX_ROWS, "too many registers");
    void *uses = d->failed || !count ? NULL : buffer_extend(&d->row_uses, count);
    if (uses)
        memset(uses, use, count);
    else if (count)
        lack_memory(d);
    return row_in(BANK_FRAME, uses ? (uint32_t)first : 0);
}

row_id temporary(struct decoder *d)
{
    return new_rows(d, ROW_TEMPORARY, 1);
}

struct value temporary_pair(struct decoder *d)
{
    row_id low = new_rows(d, ROW_TEMPORARY, 2);
    return (struct value){low, low + ROW_BYTES};
}

/* The row for `key`, which is the next of its bank if `item` has to be added to `items`. */
static row_id shared_row(struct decoder *d, uint64_t key, enum bank bank, struct buffer *items,
                         const void *item, size_t size)
{
    struct builder *builder = d->builder;
    const row_id *known = table_get_id(&builder->shared_rows, key);
    if (known)
        return *known;
    row_id row = row_in(bank, (uint32_t)(items->length / size));
    row_id *kept = arena_copy(&builder->scratch, &row, sizeof row);
    if (!kept || !buffer_append(items, item, size) || !table_put_id(&builder->shared_rows, key, kept))
        lack_memory(d);
    return row;
}

row_id constant(struct decoder *d, uint32_t word)
{
    if (word == 0 || word == UINT32_MAX)
        return word ? ROW_ONES : ROW_ZERO;
    return shared_row(d, word, BANK_CONSTANT, &d->builder->constants, &word, sizeof word);
}

struct value constant_pair(struct decoder *d, uint64_t value)
{
    row_id low = constant(d, (uint32_t)value);
    return (struct value){low, constant(d, (uint32_t)(value >> 32))};
}

row_id input_row(struct decoder *d, struct input input)
{
    enum bank bank = input.special < FIRST_THREAD_SPECIAL  ? BANK_LAUNCH
                     : input.special < FIRST_BLOCK_SPECIAL ? BANK_WARP
                                                           : BANK_BLOCK;
    return shared_row(d, (uint64_t)(input.special + 1) << 32 | input.index, bank,
                      &d->builder->program->inputs[bank], &input, sizeof input);
}

void add_row(struct decoder *d, struct row_list *list, row_id row)
{
    require(d, list->count < COUNT_OF(list->ids), "too many operands");
    if (!d->failed)
        list->ids[list->count++] = row;
}

static bool are_temporaries(const struct decoder *d, struct rows rows)
{
    for (size_t i = 0; i < rows.count; i++)
        if (d->row_uses.data[index_of(rows.ids[i])] != ROW_TEMPORARY)
            return false;
    return true;
}

struct step *emit(struct decoder *d, enum step_kind kind, step_function *run, struct rows to,
                  struct rows from)
{
    struct program *program = d->builder->program;
    bool syncs = kind == STEP_SYNC || kind == STEP_BARRIER;
    require(d, to.count + from.count <= (syncs ? MAX_SYNC_OPERANDS : UINT16_MAX), "too many operands");
    if (d->failed)
        return &d->spare;
    struct step step = d->pattern;
    step.kind = kind;
    step.run = run;
    step.first_row = BUFFER_COUNT(program->rows, row_id);
    step.destination_count = (uint16_t)to.count;
    step.source_count = (uint16_t)from.count;
    if (kind == STEP_LABEL || (kind == STEP_PURE && are_temporaries(d, to)))
        step.guarded = false;
    if (to.count)
        buffer_append(&program->rows, to.ids, to.count * sizeof(row_id));
    if (from.count)
        buffer_append(&program->rows, from.ids, from.count * sizeof(row_id));
    if (program->rows.failed || !buffer_append(&program->steps, &step, sizeof step)) {
        lack_memory(d);
        return &d->spare;
    }
    return BUFFER_ITEMS(program->steps, struct step) + BUFFER_COUNT(program->steps, struct step) - 1;
}

struct step *emit_lanes(struct decoder *d, enum lane_op op, struct rows to, struct rows from)
{
    return emit(d, STEP_PURE, lane_code()->ops[op], to, from);
}

void emit_move(struct decoder *d, row_id to, row_id from)
{
    if (to != from)
        emit_lanes(d, LANE_MOVE, ROWS(to), ROWS(from));
}

void emit_move_pair(struct decoder *d, struct value to, struct value from)
{
    emit_move(d, to.low, from.low);
    if (to.high != ROW_ZERO)
        emit_move(d, to.high, from.high);
}

void emit_nothing(struct decoder *d)
{
    emit(d, STEP_PURE, NULL, NO_ROWS, NO_ROWS);
}

row_id compute(struct decoder *d, enum lane_op op, struct rows from)
{
    row_id result = temporary(d);
    emit_lanes(d, op, ROWS(result), from);
    return result;
}

static void run_scalar(struct warp *warp, const struct step *step)
{
    const uint32_t *rows[2 * MAX_SCALAR_SOURCES];
    for (uint32_t i = 0; i < 2 * MAX_SCALAR_SOURCES; i++)
        rows[i] = input(warp, step, i < step->source_count ? i : 0);
    uint32_t *low = operand(warp, step, 0), *high = operand(warp, step, step->destination_count - 1u);
    EACH_LANE (lane, warp->mask) {
        uint64_t sources[MAX_SCALAR_SOURCES];
        for (size_t i = 0; i < MAX_SCALAR_SOURCES; i++)
            sources[i] = rows[2 * i][lane] | (uint64_t)rows[2 * i + 1][lane] << 32;
        uint64_t result = step->scalar(step->mode, sources);
        high[lane] = (uint32_t)(result >> 32);
        low[lane] = (uint32_t)result;
    }
}

/* The host rounds as the instruction does. */
static void run_scalar_directed(struct warp *warp, const struct step *step)
{
    set_host_rounding(step->mode.rounding);
    run_scalar(warp, step);
    set_host_rounding(ROUND_NEAREST);
}

static void run_lanes_directed(struct warp *warp, const struct step *step)
{
    set_host_rounding(step->mode.rounding);
    warp->worker->launch->code->ops[step->mode.op](warp, step);
    set_host_rounding(ROUND_NEAREST);
}

void emit_rounded(struct decoder *d, enum lane_op op, enum rounding rounding, struct rows to,
                  struct rows from)
{
    if (rounding == ROUND_NEAREST)
        emit_lanes(d, op, to, from);
    else
        emit(d, STEP_PURE, run_lanes_directed, to, from)->mode =
            (struct mode){.op = op, .rounding = rounding};
}

void emit_scalar(struct decoder *d, scalar_function *function, struct mode mode, struct value to,
                 const struct value *from, size_t count)
{
    row_id sources[2 * MAX_SCALAR_SOURCES];
    for (size_t i = 0; i < count; i++) {
        sources[2 * i] = from[i].low;
        sources[2 * i + 1] = from[i].high;
    }
    bool directed = mode.rounding != ROUND_NEAREST && mode.rounding != ROUND_AWAY &&
                    (mode.type == PTX_F32 || mode.type == PTX_F64);
    struct step *step = emit(d, STEP_MASKED, directed ? run_scalar_directed : run_scalar,
                             (struct rows){(row_id[]){to.low, to.high}, to.high == ROW_ZERO ? 1 : 2},
                             (struct rows){sources, 2 * count});
    step->scalar = function;
    step->mode = mode;
}

uint32_t new_label(struct decoder *d)
{
    return d->label_count++;
}

void emit_label(struct decoder *d, uint32_t label)
{
    emit(d, STEP_LABEL, NULL, NO_ROWS, NO_ROWS)->target = (int32_t)label;
}

struct step *emit_branch(struct decoder *d, uint32_t label)
{
    struct step *step = emit(d, STEP_BRANCH, NULL, NO_ROWS, NO_ROWS);
    step->target = (int32_t)label;
    return step;
}

const void *keep_detail(struct decoder *d, const void *detail, size_t size)
{
    const void *kept = arena_copy(&d->builder->program->arena, detail, size);
    if (!kept)
        lack_memory(d);
    return kept;
}
