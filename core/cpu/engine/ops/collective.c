/* Instructions in which the lanes of a warp work together. The last source of each is the member mask.
 * One step may serve several groups of lanes, each with its own mask. */
#include "cpu/engine/decode/families.h"
#include "cpu/engine/ops/atomic.h"
#include "cpu/engine/state/machine.h"

#include <math.h>

enum { VOTE_ALL, VOTE_ANY, VOTE_UNIFORM, VOTE_BALLOT };
enum { MATCH_ANY, MATCH_ALL };

/* Visits the groups of executing lanes. It reads a group's mask before the body can overwrite it. */
#define EACH_GROUP(group, warp, step)                                                           \
    for (uint32_t ungrouped = (warp)->mask, group; (group = next_group(warp, step, ungrouped)); \
         ungrouped &= ~group)

static uint32_t next_group(const struct warp *warp, const struct step *step, uint32_t left)
{
    return left ? (input(warp, step, step->source_count - 1u)[first_lane(left)] & left) | (left & -left) : 0;
}

static void read_active_mask(struct warp *warp, const struct step *step)
{
    write_lanes(warp, step, 0, warp->mask, warp->mask);
}

void decode_activemask(struct decoder *d)
{
    take_type(d, TYPE(B32));
    if (expect_operands(d, 1, 1))
        emit(d, STEP_MASKED, read_active_mask, ROWS(destination(d, 0, PTX_B32).low), NO_ROWS);
}

/* The two results of `d|p`. */
static struct value word_and_flag(struct decoder *d)
{
    struct ptx_operand word = element_of(d->operands, 0), flag = element_of(d->operands, 1);
    row_id low = destination_of(d, &word, PTX_B32).low;
    return (struct value){low, destination_of(d, &flag, PTX_PRED).low};
}

static void take_sync(struct decoder *d)
{
    require(d, take(d, "sync"), "expected .sync");
}

/* For shfl and vote, whose old forms have no member mask and take whichever lanes are active. */
static row_id take_members(struct decoder *d, uint32_t position)
{
    if (take(d, "sync"))
        return expect_operands(d, position + 1, position + 1) ? word_source(d, position) : ROW_ZERO;
    require(d, d->ptx->target.sm < 70 || d->ptx->version < 64,
            "the form without .sync does not exist from sm_70 on");
    expect_operands(d, position, position);
    row_id active = temporary(d);
    emit(d, STEP_MASKED, read_active_mask, ROWS(active), NO_ROWS);
    return active;
}

void decode_shuffle(struct decoder *d)
{
    row_id members = take_members(d, 4);
    take_type(d, TYPE(B32));
    int op = take_choice(d, "up down bfly idx");
    require(d, op >= 0, "expected .up, .down, .bfly or .idx");
    if (d->failed)
        return;
    struct value to = word_and_flag(d);
    emit(d, STEP_SYNC, lane_code()->shuffle, ROWS(to.low, to.high),
         ROWS(word_source(d, 1), word_source(d, 2), word_source(d, 3), members))
        ->mode.op = (uint8_t)op;
}

static void vote(struct warp *warp, const struct step *step)
{
    uint32_t ballot = warp->worker->launch->code->true_lanes(input(warp, step, 0));
    EACH_GROUP(group, warp, step)
    {
        uint32_t ayes = ballot & group;
        uint32_t results[] = {predicate(ayes == group), predicate(ayes), predicate(!ayes || ayes == group),
                              ayes};
        write_lanes(warp, step, 0, group, results[step->mode.op]);
    }
}

void decode_vote(struct decoder *d)
{
    row_id members = take_members(d, 2);
    int op = take_choice(d, "all any uni ballot");
    require(d, op >= 0, "expected .all, .any, .uni or .ballot");
    enum ptx_type type = take_type(d, op == VOTE_BALLOT ? TYPE(B32) : TYPE(PRED));
    emit(d, STEP_SYNC, vote, ROWS(destination(d, 0, type).low), ROWS(source(d, 1, PTX_PRED).low, members))
        ->mode.op = (uint8_t)op;
}

static uint32_t peers_of(const struct warp *warp, const struct step *step, uint32_t lane)
{
    const struct lane_code *code = warp->worker->launch->code;
    const uint32_t *low = input(warp, step, 0), *high = input(warp, step, 1);
    return code->equal_lanes(low, low[lane]) & code->equal_lanes(high, high[lane]);
}

static void match_all(struct warp *warp, const struct step *step)
{
    EACH_GROUP(group, warp, step)
    {
        bool same = (peers_of(warp, step, first_lane(group)) & group) == group;
        write_lanes(warp, step, 0, group, same ? group : 0);
        write_lanes(warp, step, 1, group, predicate(same));
    }
}

void decode_match(struct decoder *d)
{
    take_sync(d);
    int op = take_choice(d, "any all");
    require(d, op >= 0, "expected .any or .all");
    enum ptx_type type = take_type(d, TYPE(B32) | TYPE(B64));
    if (!expect_operands(d, 3, 3))
        return;
    struct value to = word_and_flag(d), a = source(d, 1, type);
    emit(d, STEP_SYNC, op == MATCH_ANY ? lane_code()->match_any : match_all, ROWS(to.low, to.high),
         ROWS(a.low, a.high, word_source(d, 2)));
}

static uint32_t total_of(struct mode mode, const uint32_t *row, uint32_t lanes)
{
    uint32_t total = 0;
    if (mode.op == ATOMIC_ADD && lanes == ALL_LANES) {
#pragma omp simd reduction(+ : total)
        for (uint32_t lane = 0; lane < LANES; lane++)
            total += row[lane];
        return total;
    }
    total = row[first_lane(lanes)];
    EACH_LANE (lane, lanes & (lanes - 1))
        total =
            mode.op == ATOMIC_ADD ? total + row[lane] : (uint32_t)atomic_combine(mode, total, row[lane], 0);
    return total;
}

static void reduce(struct warp *warp, const struct step *step)
{
    EACH_GROUP(group, warp, step)
    {
        write_lanes(warp, step, 0, group, total_of(step->mode, input(warp, step, 0), group));
    }
}

enum { OF_MAGNITUDES = 1, KEEPS_NAN = 2 };

static void reduce_floats(struct warp *warp, const struct step *step)
{
    const uint32_t *a = input(warp, step, 0);
    EACH_GROUP(group, warp, step)
    {
        float best = NAN;
        bool has_nan = false;
        EACH_LANE (lane, group) {
            float value = as_f32(step->mode.flags & OF_MAGNITUDES ? a[lane] & ~F32_SIGN : a[lane]);
            bool is_less = value < best || (value == best && signbit(value));
            has_nan |= isnan(value);
            if (!isnan(value) && (isnan(best) || is_less == (step->mode.op == ATOMIC_MIN)))
                best = value;
        }
        write_lanes(warp, step, 0, group,
                    has_nan && step->mode.flags & KEEPS_NAN ? F32_NAN : f32_result(best));
    }
}

void decode_redux(struct decoder *d)
{
    take_sync(d);
    int op = take_choice(d, "add min max and or xor");
    require(d, op >= 0, "expected an operation");
    struct mode mode = {.op = (uint8_t)op,
                        .type = take_type(d, op >= ATOMIC_AND
                                                 ? TYPE(B32)
                                                 : WORD_INTEGER_TYPES | (op == ATOMIC_ADD ? 0 : TYPE(F32)))};
    if (mode.type == PTX_F32)
        mode.flags = (take(d, "abs") ? OF_MAGNITUDES : 0) | (take(d, "NaN") ? KEEPS_NAN : 0);
    if (expect_operands(d, 3, 3))
        emit(d, STEP_SYNC, mode.type == PTX_F32 ? reduce_floats : reduce,
             ROWS(destination(d, 0, mode.type).low), ROWS(source(d, 1, mode.type).low, word_source(d, 2)))
            ->mode = mode;
}

static void elect(struct warp *warp, const struct step *step)
{
    EACH_GROUP(group, warp, step)
    {
        write_lanes(warp, step, 0, group, first_lane(group));
        write_lanes(warp, step, 1, group, predicate(false));
        operand(warp, step, 1)[first_lane(group)] = predicate(true);
    }
}

void decode_elect(struct decoder *d)
{
    take_sync(d);
    if (!expect_operands(d, 2, 2))
        return;
    struct value to = word_and_flag(d);
    emit(d, STEP_SYNC, elect, ROWS(to.low, to.high), ROWS(word_source(d, 1)));
}
