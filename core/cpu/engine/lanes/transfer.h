/* Loads and stores whose lanes all fall within one allocation, checked and moved together. */
#ifndef NEUTRINO_CPU_ENGINE_TRANSFER_H
#define NEUTRINO_CPU_ENGINE_TRANSFER_H

#include "cpu/engine/lanes/vector.h"
#include "cpu/engine/state/address.h"
#include "cpu/engine/state/formats.h"
#include "cpu/engine/state/grid.h"
#include "cpu/engine/state/timing.h"

/* The memory that the first lane reaches, as far as the low words of addresses can tell. */
struct reach {
    char *host;
    uint64_t start; /* the address of `host` */
    uint64_t size;
    bool global;
};

ALWAYS_INLINE bool same_in_lanes(const uint32_t *row, uint32_t mask)
{
    return (equal_lanes(row, row[first_lane(mask)]) & mask) == mask;
}

ALWAYS_INLINE bool reach_shared(const struct warp *warp, struct reach *reach)
{
    const struct launch *launch = warp->worker->launch;
    *reach = (struct reach){warp->block->shared + SHARED_START, SHARED_START,
                            launch->shared_end - SHARED_START, false};
    return true;
}

ALWAYS_INLINE bool find_reach(struct warp *warp, const struct step *step, bool writes, struct reach *reach)
{
    enum ptx_space space = step->mode.space;
    if (space == PTX_SPACE_SHARED)
        return reach_shared(warp, reach);
    uint64_t unshifted = wide_input(warp, step, 0, first_lane(warp->mask));
    if (space == PTX_SPACE_CONST)
        unshifted = aperture_base(APERTURE_CONST) + (uint32_t)unshifted;
    else if (space > PTX_SPACE_GLOBAL || !same_in_lanes(input(warp, step, 1), warp->mask))
        return false;
    uint64_t address = unshifted + (uint64_t)step->offset;
    if (space == PTX_SPACE_GENERIC && (address >> 32) - space_origin < APERTURE_CONST)
        return address >> 32 == space_origin + APERTURE_SHARED && reach_shared(warp, reach);
    const struct window *window = window_at(warp, address);
    if (!window || (writes && !window->writable))
        return false;
    /* Keep to the part of the window that registers with this high word can name. */
    uint64_t floor = (unshifted >> 32 << 32) + (uint64_t)step->offset, ceiling = floor + UINT32_MAX;
    uint64_t start = larger(window->start, floor), end = window->start + window->size;
    end = smaller(end, ceiling);
    *reach = (struct reach){window->host + (start - window->start), start, end > start ? end - start : 0,
                            space != PTX_SPACE_CONST};
    return true;
}

/* The first lane, and those that differ from the lane before. */
ALWAYS_INLINE uint32_t changes_in(const uint32_t *row)
{
    uint32_t changes = 1;
    words before = splat(0);
    EACH_VECTOR (v) {
        words here = VECTORS_OF(row)[v];
        words previous = __builtin_shufflevector(before, here, 7, 8, 9, 10, 11, 12, 13, 14);
        changes |= sign_bits((words)(here != previous)) << v * WIDTH;
        before = here;
    }
    return changes;
}

ALWAYS_INLINE bool find_offsets(const struct warp *warp, const struct step *step, struct reach reach,
                                struct spread *spread)
{
    const uint32_t *low = input(warp, step, 0);
    uint32_t size = step->mode.bytes, mask = warp->mask;
    uint32_t shift = (uint32_t)step->offset - (uint32_t)reach.start, first = low[first_lane(mask)] + shift;
    spread->consecutive = false;
    spread->uniform = same_in_lanes(low, mask);
    if (spread->uniform) {
        EACH_VECTOR (v)
            VECTORS_OF(spread->offsets)[v] = splat(first);
        return first <= (uint32_t)(reach.size - size) && !((first + reach.start) & (size - 1));
    }
    words highest = splat(0), bits = splat(0), irregular = splat(0);
    words expected = lane_numbers(0) * size + first;
    EACH_VECTOR (v) {
        words offsets = VECTORS_OF(low)[v] + shift;
        if (mask != ALL_LANES)
            offsets = choose(mask, v, offsets, splat(first));
        VECTORS_OF(spread->offsets)[v] = offsets;
        highest |= (words)(offsets > (uint32_t)(reach.size - size));
        bits |= offsets + (uint32_t)reach.start;
        irregular |= offsets ^ (expected + v * WIDTH * size);
    }
    spread->consecutive = !any_bits(irregular);
    return !any_bits(highest | (bits & (size - 1)));
}

/* Whether a shared access can take more than one wavefront. */
ALWAYS_INLINE bool may_conflict(const struct step *step, const struct spread *spread)
{
    bool is_narrow = step->mode.bytes <= 4 && step->touching.merged <= 4;
    bool is_shared = spread->uniform && step->touching.touch == TOUCH_LOAD;
    return step->touching.merged != 0 && !(is_narrow && (spread->consecutive || is_shared));
}

ALWAYS_INLINE bool has_a_bank_each(const struct spread *spread, uint32_t mask)
{
    words banks = splat(0);
    EACH_VECTOR (v)
        banks |= splat(1) << (VECTORS_OF(spread->offsets)[v] / 4 % LANES);
    banks |= __builtin_shufflevector(banks, banks, 4, 5, 6, 7, 0, 1, 2, 3);
    banks |= __builtin_shufflevector(banks, banks, 2, 3, 0, 1, 6, 7, 4, 5);
    return count_lanes(banks[0] | banks[1]) == count_lanes(mask);
}

ALWAYS_INLINE void charge_banks(struct warp *warp, const struct step *step, const struct spread *spread)
{
    if (step->mode.bytes <= 4 && step->touching.merged <= 4 && has_a_bank_each(spread, warp->mask))
        charge_one_wavefront(warp, spread->offsets[first_lane(warp->mask)]);
    else
        charge_shared(warp, spread->offsets, warp->mask, step->mode.bytes);
}

/* False if any lane needs the slow path, which is also the one that reports faults. */
ALWAYS_INLINE bool find_spread(struct warp *warp, const struct step *step, bool writes, struct spread *spread)
{
    struct reach reach;
    if (!find_reach(warp, step, writes, &reach) || reach.size < step->mode.bytes ||
        !find_offsets(warp, step, reach, spread))
        return false;
    spread->base = reach.host;
    spread->global = reach.global;
    if (warp->block->model && reach.global)
        charge_global(warp, reach.start, spread->offsets, warp->mask, step->mode.bytes);
    else if (warp->block->model && step->mode.space != PTX_SPACE_CONST && may_conflict(step, spread))
        charge_banks(warp, step, spread);
    return true;
}

/* The rows of local memory that are accessed, if all lanes access the same whole words. */
static inline uint32_t *find_local_rows(struct warp *warp, const struct step *step)
{
    uint32_t lane = first_lane(warp->mask);
    uint64_t address = wide_input(warp, step, 0, lane) + (uint64_t)step->offset;
    bool local = step->mode.space == PTX_SPACE_LOCAL ||
                 (step->mode.space == PTX_SPACE_GENERIC && address >> 32 == space_origin + APERTURE_LOCAL &&
                  same_in_lanes(input(warp, step, 1), warp->mask));
    uint64_t offset = (uint32_t)address;
    if (!local || bits_of(step->mode.type) < 32 || offset & (step->mode.bytes - 1u) ||
        offset + step->mode.bytes > warp->local_top[lane] ||
        !same_in_lanes(input(warp, step, 0), warp->mask) || !same_in_lanes(warp->local_top, warp->mask))
        return NULL;
    return warp->local.rows[offset / 4];
}

#define AT(type, spread, lane) (*(type *)((spread)->base + (spread)->offsets[lane]))

#define GATHER(type, base, offsets)                                                          \
    ((words){*(const type *)((base) + (offsets)[0]), *(const type *)((base) + (offsets)[1]), \
             *(const type *)((base) + (offsets)[2]), *(const type *)((base) + (offsets)[3]), \
             *(const type *)((base) + (offsets)[4]), *(const type *)((base) + (offsets)[5]), \
             *(const type *)((base) + (offsets)[6]), *(const type *)((base) + (offsets)[7])})

/* Stores `value`, which depends on `lane`, for the active lanes in order. */
#define SCATTER(type, warp, spread, skipped, value)                                  \
    do {                                                                             \
        char *const base = (spread)->base + (skipped) * sizeof(type);                \
        if ((warp)->mask == ALL_LANES) {                                             \
            _Pragma("GCC unroll 32") for (uint32_t lane = 0; lane < LANES; lane++) * \
                (type *)(base + (spread)->offsets[lane]) = (type)(value);            \
        } else {                                                                     \
            EACH_LANE (lane, (warp)->mask)                                           \
                *(type *)(base + (spread)->offsets[lane]) = (type)(value);           \
        }                                                                            \
    } while (0)

ALWAYS_INLINE void put(const struct warp *warp, uint32_t *row, uint32_t vector, words value)
{
    words *to = &VECTORS_OF(row)[vector];
    *to = warp->mask == warp->alive ? value : choose(warp->mask, vector, value, *to);
}

ALWAYS_INLINE void load_words(struct warp *warp, const struct step *step, const struct spread *spread)
{
    uint32_t *row = operand(warp, step, 0);
    const char *base = spread->base;
    EACH_VECTOR (v)
        put(warp, row, v,
            spread->consecutive ? VECTORS_OF(base + spread->offsets[0])[v]
                                : GATHER(uint32_t, base, spread->offsets + v * WIDTH));
}

ALWAYS_INLINE void load_pairs(struct warp *warp, const struct step *step, const struct spread *spread)
{
    typedef uint64_t pairs __attribute__((vector_size(32)));
    uint32_t *low = operand(warp, step, 0), *high = operand(warp, step, 1);
    EACH_VECTOR (v) {
        uint32_t i = v * WIDTH;
        words a = (words)(pairs){AT(uint64_t, spread, i), AT(uint64_t, spread, i + 1),
                                 AT(uint64_t, spread, i + 4), AT(uint64_t, spread, i + 5)};
        words b = (words)(pairs){AT(uint64_t, spread, i + 2), AT(uint64_t, spread, i + 3),
                                 AT(uint64_t, spread, i + 6), AT(uint64_t, spread, i + 7)};
        put(warp, low, v, __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14));
        put(warp, high, v, __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15));
    }
}

ALWAYS_INLINE void load_quads(struct warp *warp, const struct step *step, const struct spread *spread,
                              uint32_t first)
{
    uint32_t *rows[4] = {operand(warp, step, first), operand(warp, step, first + 1),
                         operand(warp, step, first + 2), operand(warp, step, first + 3)};
    for (uint32_t v = 0; v < VECTORS; v++) {
        words parts[4];
        EACH_VECTOR (i)
            parts[i] = join_quads(AT(quad, spread, v * WIDTH + i), AT(quad, spread, v * WIDTH + i + 4));
        transpose_quads(parts);
        EACH_VECTOR (i)
            put(warp, rows[i], v, parts[i]);
    }
}

static void load_narrow(struct warp *warp, const struct step *step, const struct spread *spread)
{
    uint32_t bits = bits_of(step->mode.type), sign = is_signed(step->mode.type) ? 1u << (bits - 1) : 0;
    const char *base = spread->base;
    for (uint32_t i = 0; i < step->destination_count; i++, base += bits / 8) {
        uint32_t *row = operand(warp, step, i);
        EACH_VECTOR (v) {
            const uint32_t *offsets = spread->offsets + v * WIDTH;
            words value = bits == 8 ? GATHER(uint8_t, base, offsets) : GATHER(uint16_t, base, offsets);
            put(warp, row, v, (value ^ sign) - sign);
        }
    }
}

static void load_elsewhere(struct warp *warp, const struct step *step)
{
    const uint32_t *local = find_local_rows(warp, step);
    if (!local)
        load_each_lane(warp, step);
    for (size_t i = 0; local && i < step->destination_count; i++)
        blend(operand(warp, step, i), local + i * LANES, warp->mask);
}

static NEVER_INLINE void load(struct warp *warp, const struct step *step)
{
    struct spread spread;
    if (!find_spread(warp, step, false, &spread)) {
        load_elsewhere(warp, step);
    } else if (step->mode.bytes != 4 * step->destination_count) {
        load_narrow(warp, step, &spread);
    } else if (spread.uniform) {
        for (uint32_t i = 0; i < step->destination_count; i++) {
            words value = splat((&AT(uint32_t, &spread, 0))[i]);
            uint32_t *row = operand(warp, step, i);
            EACH_VECTOR (v)
                put(warp, row, v, value);
        }
    } else if (step->destination_count == 1) {
        load_words(warp, step, &spread);
    } else if (step->destination_count == 2) {
        load_pairs(warp, step, &spread);
    } else {
        for (uint32_t first = 0; first < step->destination_count; first += 4, spread.base += sizeof(quad))
            load_quads(warp, step, &spread, first);
    }
}

ALWAYS_INLINE void store_quads(struct warp *warp, const struct step *step, const struct spread *spread,
                               uint32_t first)
{
    const uint32_t *rows[4] = {input(warp, step, first + 2), input(warp, step, first + 3),
                               input(warp, step, first + 4), input(warp, step, first + 5)};
    quad lanes[LANES];
    for (uint32_t v = 0; v < VECTORS; v++) {
        words parts[4];
        EACH_VECTOR (i)
            parts[i] = VECTORS_OF(rows[i])[v];
        transpose_quads(parts);
        EACH_VECTOR (i) {
            lanes[v * WIDTH + i] = __builtin_shufflevector(parts[i], parts[i], 0, 1, 2, 3);
            lanes[v * WIDTH + i + 4] = __builtin_shufflevector(parts[i], parts[i], 4, 5, 6, 7);
        }
    }
    EACH_LANE (lane, warp->mask)
        AT(quad, spread, lane) = lanes[lane];
}

static void store_narrow(struct warp *warp, const struct step *step, const struct spread *spread)
{
    bool bytes = bits_of(step->mode.type) == 8;
    for (uint32_t i = 0; i + 2 < step->source_count; i++) {
        const uint32_t *row = input(warp, step, 2 + i);
        if (bytes)
            SCATTER(uint8_t, warp, spread, i, row[lane]);
        else
            SCATTER(uint16_t, warp, spread, i, row[lane]);
    }
}

static void store_elsewhere(struct warp *warp, const struct step *step)
{
    uint32_t *local = find_local_rows(warp, step);
    if (!local)
        store_each_lane(warp, step);
    for (size_t i = 0; local && i + 2 < step->source_count; i++)
        blend(local + i * LANES, input(warp, step, 2 + i), warp->mask);
}

static NEVER_INLINE void store(struct warp *warp, const struct step *step)
{
    struct spread spread;
    const uint32_t *low = input(warp, step, 2);
    uint32_t count = step->source_count - 2u;
    if (!find_spread(warp, step, true, &spread)) {
        store_elsewhere(warp, step);
    } else if (step->mode.bytes != 4 * count) {
        store_narrow(warp, step, &spread);
    } else if (count == 1 && spread.consecutive) {
        copy_row(&AT(uint32_t, &spread, 0), low);
    } else if (count == 1) {
        SCATTER(uint32_t, warp, &spread, 0, low[lane]);
    } else if (count == 2) {
        const uint32_t *high = input(warp, step, 3);
        SCATTER(uint64_t, warp, &spread, 0, low[lane] | (uint64_t)high[lane] << 32);
    } else {
        for (uint32_t first = 0; first < count; first += 4, spread.base += sizeof(quad))
            store_quads(warp, step, &spread, first);
    }
}

ALWAYS_INLINE bool may_reach_grid_barrier(const struct warp *warp, const struct step *step)
{
    uint64_t workspace = warp->worker->launch->grid_workspace;
    uint32_t barrier = (uint32_t)(workspace + GRID_BARRIER_OFFSET - (uint64_t)step->offset);
    return workspace && (equal_lanes(input(warp, step, 0), barrier) & warp->mask);
}

/* Whether neighbours that read one address saw one value, which another host thread could prevent. */
ALWAYS_INLINE bool neighbours_agree(const struct warp *warp, const struct spread *spread, const uint32_t *row)
{
    return !(changes_in(row) & ~changes_in(spread->offsets) & warp->mask & warp->mask << 1);
}

ALWAYS_INLINE uint64_t hash_lanes(const struct warp *warp, const struct spread *spread, const uint32_t *low,
                                  const uint32_t *high)
{
    words sum = splat(0);
    EACH_VECTOR (v) {
        words seen = VECTORS_OF(low)[v] + (VECTORS_OF(high)[v] << 7) + (VECTORS_OF(spread->offsets)[v] << 13);
        sum += (sum << 2) + choose(warp->mask, v, seen, splat(0));
    }
    uint64_t hash = (uintptr_t)spread->base;
    for (uint32_t i = 0; i < WIDTH; i++)
        hash = hash * 9 + sum[i];
    return hash;
}

static void load_ordered(struct warp *warp, const struct step *step)
{
    struct spread spread;
    if (step->mode.bytes != 4 * step->destination_count || step->destination_count > 2 ||
        may_reach_grid_barrier(warp, step) || !find_spread(warp, step, false, &spread)) {
        load_each_lane(warp, step);
        return;
    }
    bool is_wide = step->destination_count == 2;
    uint32_t *low = operand(warp, step, 0), *high = operand(warp, step, is_wide);
    if (spread.uniform) {
        uint64_t value = is_wide ? AT(volatile uint64_t, &spread, 0) : AT(volatile uint32_t, &spread, 0);
        fill(high, (uint32_t)(value >> 32), warp->mask);
        fill(low, (uint32_t)value, warp->mask);
    }
    for (bool is_done = spread.uniform; !is_done;) {
        if (is_wide)
            load_pairs(warp, step, &spread);
        else
            load_words(warp, step, &spread);
        is_done = neighbours_agree(warp, &spread, low) && neighbours_agree(warp, &spread, high);
    }
    atomic_thread_fence(memory_order_acquire);
    note_poll(warp, hash_lanes(warp, &spread, low, high));
}

static bool locate_cells(struct warp *warp, const struct step *step, struct spread *spread)
{
    return !may_reach_grid_barrier(warp, step) && find_spread(warp, step, true, spread);
}

#endif
