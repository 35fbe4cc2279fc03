/* The inner loop, and the table of one build of the lane code. */
#ifndef NEUTRINO_CPU_ENGINE_EXECUTE_H
#define NEUTRINO_CPU_ENGINE_EXECUTE_H

#include "cpu/engine/lanes/arithmetic.h"
#include "cpu/engine/lanes/tiles.h"
#include "cpu/engine/lanes/words.h"
#include "cpu/engine/memory/backing.h"

/* A lane that reads from one that takes no part gets garbage. */
static void shuffle(struct warp *warp, const struct step *step)
{
    const uint32_t *a = input(warp, step, 0), *members = input(warp, step, 3);
    const words table[VECTORS] = {VECTORS_OF(a)[0], VECTORS_OF(a)[1], VECTORS_OF(a)[2], VECTORS_OF(a)[3]};
    enum shuffle_mode mode = step->mode.op;
    EACH_VECTOR (v) {
        words lane = lane_numbers(v), b = VECTORS_OF(input(warp, step, 1))[v] & 31,
              c = VECTORS_OF(input(warp, step, 2))[v];
        words segment = c >> 8 & 31, first = lane & segment, limit = first | (c & 31 & ~segment);
        words from = mode == SHUFFLE_UP          ? lane - b
                     : mode == SHUFFLE_DOWN      ? lane + b
                     : mode == SHUFFLE_BUTTERFLY ? lane ^ b
                                                 : first | (b & ~segment);
        words within = (words)(mode == SHUFFLE_UP ? (signed_words)from >= (signed_words)limit
                                                  : (signed_words)from <= (signed_words)limit);
        from = (from & within) | (lane & ~within);
        words present = -((VECTORS_OF(members)[v] & warp->mask) >> from & 1);
        put(warp, operand(warp, step, 0), v, (look_up(table, from) & present) | (GARBAGE & ~present));
        put(warp, operand(warp, step, 1), v, within);
    }
}

/* Keeps, of each lane's `peers`, those that have the same word. */
ALWAYS_INLINE void keep_equals(words peers[VECTORS], const uint32_t *row)
{
    if (equal_lanes(row, row[0]) == ALL_LANES)
        return;
    words equals[VECTORS] = {0};
    for (uint32_t other = LANES; other-- > 0;) {
        EACH_VECTOR (v)
            equals[v] += equals[v] - (words)(VECTORS_OF(row)[v] == row[other]);
    }
    EACH_VECTOR (v)
        peers[v] &= equals[v];
}

static void match_any(struct warp *warp, const struct step *step)
{
    words peers[VECTORS];
    EACH_VECTOR (v)
        peers[v] = VECTORS_OF(input(warp, step, 2))[v] & warp->mask;
    keep_equals(peers, input(warp, step, 0));
    keep_equals(peers, input(warp, step, 1));
    EACH_VECTOR (v)
        put(warp, operand(warp, step, 0), v, peers[v]);
}

/* A pure step writes every lane, so the inactive ones are put back afterwards. */
static NEVER_INLINE void run_in_some_lanes(struct warp *warp, const struct step *step, uint32_t mask)
{
    _Alignas(32) uint32_t saved[2][LANES];
    uint32_t *low = operand(warp, step, 0);
    copy_row(saved[0], low);
    if (step->destination_count == 2) {
        uint32_t *high = operand(warp, step, 1);
        copy_row(saved[1], high);
        step->run(warp, step);
        blend(high, saved[1], ~mask);
    } else {
        step->run(warp, step);
    }
    blend(low, saved[0], ~mask);
}

ALWAYS_INLINE uint32_t guarded_lanes(const struct warp *warp, const struct step *step, uint32_t lanes)
{
    if (!step->guarded)
        return lanes;
    const uint32_t *guard = (const uint32_t *)(warp->banks[bank_of(step->guard)] + step->guard);
    return lanes & (true_lanes(guard) ^ -(uint32_t)step->inverted);
}

ALWAYS_INLINE bool is_complete_sync(const struct warp *warp, const struct step *step, uint32_t mask)
{
    return step->kind == STEP_SYNC && mask == warp->alive &&
           step->rows[step->destination_count + step->source_count - 1] == ROW_ONES;
}

static void execute(struct warp *warp)
{
    const struct step *step = warp->path.next;
    const uint32_t lanes = warp->path.lanes;
    const bool converged = lanes == warp->alive;
    uint32_t tally = 0;
    uint32_t mask;
    for (;; step++) {
        for (; converged && step->plain; step++) {
            tally += step->tally;
            step->run(warp, step);
        }
        tally += step->tally;
        mask = guarded_lanes(warp, step, lanes);
        if (!mask)
            continue;
        if (step->kind == STEP_MASKED || is_complete_sync(warp, step, mask)) {
            warp->step = step;
            warp->mask = mask;
            step->run(warp, step);
        } else if (step->kind == STEP_PURE) {
            if (mask == warp->alive)
                step->run(warp, step);
            else
                run_in_some_lanes(warp, step, mask);
        } else if (step->kind == STEP_BRANCH) {
            if ((step->target <= 0 && (--warp->fuel <= 0 || warp->spin)) || mask != lanes)
                break;
            step += step->target - 1;
        } else if (step->kind != STEP_LABEL || warp->join_count) {
            break;
        }
    }
    warp->step = step;
    warp->mask = mask;
    warp->clock += warp->block->model ? 0 : tally;
    warp->executed += tally;
    warp->worker->instructions += tally;
}

#define X(name, ...) run_##name,
static const struct lane_code this_lane_code = {
    .ops = {WORD_OPS(X) PAIR_OPS(X) PAIR_TESTS(X) DOUBLE_OPS(X)},
    .load = load,
    .store = store,
    .load_word = load_word,
    .store_word = store_word,
    .load_indexed = load_indexed,
    .store_indexed = store_indexed,
    .load_ordered = load_ordered,
    .store_ordered = store_ordered,
    .locate_cells = locate_cells,
    .shuffle = shuffle,
    .match_any = match_any,
    .execute = execute,
    .blend = blend,
    .fill = fill,
    .equal_lanes = equal_lanes,
    .true_lanes = true_lanes,
    .multiply = multiply,
    .multiply_tiles = multiply_tiles,
    .multiply_doubles = multiply_doubles,
    .widen_halves = widen_halves,
};
#undef X

#endif
