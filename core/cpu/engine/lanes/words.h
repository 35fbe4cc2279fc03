/* The commonest loads and stores, in which a whole warp takes successive words, or reads one. Any other is
 * passed on. */
#ifndef NEUTRINO_CPU_ENGINE_WORDS_H
#define NEUTRINO_CPU_ENGINE_WORDS_H

#include "cpu/engine/lanes/transfer.h"

/* Whether each lane has `distance` more than the last, with no overflow. */
ALWAYS_INLINE bool ascends(const uint32_t *row, uint32_t distance)
{
    uint32_t first = row[0];
    if (row[LANES - 1] != (uint64_t)first + (LANES - 1) * distance)
        return false;
    words irregular = splat(0);
    EACH_VECTOR (v)
        irregular |= (VECTORS_OF(row)[v] - first) ^ lane_numbers(v) * distance;
    return !any_bits(irregular);
}

static NEVER_INLINE void charge_merged_row(struct warp *warp, uint32_t address)
{
    _Alignas(32) uint32_t addresses[LANES];
    EACH_VECTOR (v)
        VECTORS_OF(addresses)[v] = lane_numbers(v) * 4 + address;
    charge_shared(warp, addresses, ALL_LANES, 4);
}

/* These give the host's view of a row of words, and charge for it, or else NULL. */

ALWAYS_INLINE uint32_t *shared_words(struct warp *warp, uint32_t address)
{
    if (address % 4 || address < SHARED_START ||
        (uint64_t)address + ROW_BYTES > warp->worker->launch->shared_end)
        return NULL;
    if (warp->block->model && warp->step->touching.merged <= 4)
        charge_one_wavefront(warp, address - SHARED_START);
    else if (warp->block->model)
        charge_merged_row(warp, address - SHARED_START);
    return (uint32_t *)(warp->block->shared + address);
}

ALWAYS_INLINE uint32_t *global_words(struct warp *warp, uint64_t address, bool writes)
{
    if (address % 4 || (address >> 32) - space_origin < APERTURE_COUNT)
        return NULL;
    const struct window *window = window_at(warp, address);
    if (!window || (writes && !window->writable) || window->size - (address - window->start) < ROW_BYTES)
        return NULL;
    char *host = window->host + (address - window->start);
    /* The next block is likely to want what follows, which the host cannot foresee in a tiled kernel. */
    __builtin_prefetch(host + ROW_BYTES);
    __builtin_prefetch(host + ROW_BYTES + ROW_BYTES / 2);
    if (warp->block->model)
        charge_global_words(warp, address, LANES);
    return (uint32_t *)host;
}

ALWAYS_INLINE uint32_t *addressed_words(struct warp *warp, const struct step *step, bool writes)
{
    const uint32_t *low = operand(warp, step, !writes), *high = operand(warp, step, !writes + 1);
    if (warp->mask != ALL_LANES || !ascends(low, 4))
        return NULL;
    if (step->mode.space == PTX_SPACE_SHARED)
        return shared_words(warp, low[0] + (uint32_t)step->offset);
    return ascends(high, 0)
               ? global_words(warp, ((uint64_t)high[0] << 32 | low[0]) + (uint64_t)step->offset, writes)
               : NULL;
}

/* The word that all lanes read, with the checks and charges of `load`, or else NULL. */
ALWAYS_INLINE const uint32_t *common_word(struct warp *warp, const struct step *step)
{
    const uint32_t *low = operand(warp, step, 1), *high = operand(warp, step, 2);
    bool is_shared = step->mode.space == PTX_SPACE_SHARED, is_timed = warp->block->model;
    if (warp->mask != ALL_LANES || !ascends(low, 0) || !(is_shared || ascends(high, 0)))
        return NULL;
    uint64_t address = ((uint64_t)high[0] << 32 | low[0]) + (uint64_t)step->offset;
    if (address % 4)
        return NULL;
    if (is_shared) {
        address = (uint32_t)address;
        bool is_free = !is_timed || (step->touching.merged <= 4 && step->touching.touch == TOUCH_LOAD);
        return is_free && address >= SHARED_START && address + 4 <= warp->worker->launch->shared_end
                   ? (const uint32_t *)(warp->block->shared + address)
                   : NULL;
    }
    const struct window *window =
        (address >> 32) - space_origin < APERTURE_COUNT ? NULL : window_at(warp, address);
    if (!window || window->size - (address - window->start) < 4)
        return NULL;
    if (is_timed)
        charge_global_words(warp, address, 1);
    return (const uint32_t *)(window->host + (address - window->start));
}

static void load_word(struct warp *warp, const struct step *step)
{
    const uint32_t *row = addressed_words(warp, step, false), *word = row ? NULL : common_word(warp, step);
    if (row)
        copy_row(operand(warp, step, 0), row);
    else if (word)
        fill(operand(warp, step, 0), *word, ALL_LANES);
    else
        load(warp, step);
}

static void store_word(struct warp *warp, const struct step *step)
{
    uint32_t *row = addressed_words(warp, step, true);
    if (row)
        copy_row(row, operand(warp, step, 2));
    else
        store(warp, step);
}

static void store_ordered(struct warp *warp, const struct step *step)
{
    atomic_thread_fence(memory_order_release);
    (is_word_access(step->mode) ? store_word : store)(warp, step);
}

enum { INDEX_OPERAND = 3 };

/* An index with its top bit set is left to the general case, since it may be signed. */
ALWAYS_INLINE uint32_t *indexed_words(struct warp *warp, const struct step *step, bool writes)
{
    const uint32_t *index = operand(warp, step, INDEX_OPERAND);
    if (warp->mask != ALL_LANES || !ascends(index, 1) || index[LANES - 1] >> 31)
        return NULL;
    uint64_t array = operand(warp, step, !writes)[0] | (uint64_t)operand(warp, step, !writes + 1)[0] << 32;
    return global_words(warp, array + index[0] * UINT64_C(4) + (uint64_t)step->offset, writes);
}

/* Computes the lanes' addresses after all. */
static NEVER_INLINE void access_by_address(struct warp *warp, const struct step *step, bool writes)
{
    const uint32_t *index = operand(warp, step, INDEX_OPERAND);
    uint32_t low = input(warp, step, 0)[0], high = input(warp, step, 1)[0];
    uint32_t(*address)[LANES] = warp->worker->scratch;
    bool has_sign = step->mode.from == PTX_S32;
    EACH_VECTOR (v) {
        words i = VECTORS_OF(index)[v], sum = (i << 2) + low;
        VECTORS_OF(address[0])[v] = sum;
        VECTORS_OF(address[1])
        [v] = (has_sign ? (words)((signed_words)i >> 30) : i >> 30) + high - (words)(sum < low);
    }
    warp->banks[BANK_SCRATCH] = (char *)address - BANK_SCRATCH;
    row_id rows[] = {step->rows[0], row_in(BANK_SCRATCH, 0), row_in(BANK_SCRATCH, 1), step->rows[2]};
    struct step plain = *step;
    plain.rows = rows + writes;
    plain.source_count--;
    (writes ? store : load)(warp, &plain);
}

static void load_indexed(struct warp *warp, const struct step *step)
{
    const uint32_t *row = indexed_words(warp, step, false);
    if (row)
        copy_row(operand(warp, step, 0), row);
    else
        access_by_address(warp, step, false);
}

static void store_indexed(struct warp *warp, const struct step *step)
{
    uint32_t *row = indexed_words(warp, step, true);
    if (row)
        copy_row(row, operand(warp, step, 2));
    else
        access_by_address(warp, step, true);
}

#endif
