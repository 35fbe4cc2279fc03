/* atom and red. Lanes take their turns in order. */
#include "cpu/engine/ops/atomic.h"

#include "cpu/engine/decode/families.h"
#include "cpu/engine/state/address.h"
#include "cpu/engine/state/grid.h"

#include <inttypes.h>
#include <math.h>

enum { FLUSHES = 1 };

static uint64_t combine_floats(struct mode mode, uint64_t old, uint64_t b)
{
    if (mode.type == PTX_F32 && mode.flags & FLUSHES)
        return flush_subnormal(PTX_F32, f32_result(as_f32((uint32_t)flush_subnormal(PTX_F32, old)) +
                                                   as_f32((uint32_t)flush_subnormal(PTX_F32, b))));
    enum ptx_type type = element_type(mode.type);
    uint64_t packed = 0;
    for (unsigned shift = 0; shift < bits_of(mode.type); shift += bits_of(type)) {
        double x = float_value(type, old >> shift), y = float_value(type, b >> shift);
        double result = mode.op == ATOMIC_ADD ? x + y : mode.op == ATOMIC_MIN ? fmin(x, y) : fmax(x, y);
        packed |= float_bits(type, result, ROUND_NEAREST, false) << shift;
    }
    return packed;
}

uint64_t atomic_combine(struct mode mode, uint64_t old, uint64_t b, uint64_t c)
{
    if (is_float(mode.type))
        return combine_floats(mode, old, b);
    old = extend_integer(mode.type, old);
    b = extend_integer(mode.type, b);
    bool less = is_signed(mode.type) ? (int64_t)old < (int64_t)b : old < b;
    switch (mode.op) {
    case ATOMIC_ADD:
        return old + b;
    case ATOMIC_MIN:
        return less ? old : b;
    case ATOMIC_MAX:
        return less ? b : old;
    case ATOMIC_AND:
        return old & b;
    case ATOMIC_OR:
        return old | b;
    case ATOMIC_XOR:
        return old ^ b;
    case ATOMIC_INC:
        return old >= b ? 0 : old + 1;
    case ATOMIC_DEC:
        return old == 0 || old > b ? b : old - 1;
    case ATOMIC_EXCH:
        return b;
    default:
        return old == b ? c : old;
    }
}

static uint64_t load_cell(const void *host, uint32_t size)
{
    return size == 2   ? __atomic_load_n((const uint16_t *)host, __ATOMIC_ACQUIRE)
           : size == 4 ? __atomic_load_n((const uint32_t *)host, __ATOMIC_ACQUIRE)
                       : __atomic_load_n((const uint64_t *)host, __ATOMIC_ACQUIRE);
}

static bool swap_cell(void *host, uint32_t size, uint64_t old, uint64_t value)
{
    return size == 2   ? __sync_bool_compare_and_swap((uint16_t *)host, (uint16_t)old, (uint16_t)value)
           : size == 4 ? __sync_bool_compare_and_swap((uint32_t *)host, (uint32_t)old, (uint32_t)value)
                       : __sync_bool_compare_and_swap((uint64_t *)host, old, value);
}

uint64_t atomic_update(void *host, struct mode mode, uint64_t b, uint64_t c)
{
    uint32_t size = ptx_type_bytes(mode.type);
    for (;;) {
        uint64_t old = load_cell(host, size);
        if (swap_cell(host, size, old, atomic_combine(mode, old, b, c)))
            return old;
    }
}

static struct place locate_atomic(struct warp *warp, uint32_t lane, struct access access)
{
    struct place place = locate(warp, lane, access);
    if (place.space == PTX_SPACE_LOCAL)
        fault(warp, lane, ENGINE_INVALID_SPACE, "an atomic cannot reach local memory, as at 0x%" PRIx64,
              access.address);
    return place;
}

/* What each lane found, as the rows of the result. */
struct olds {
    uint32_t words[2][LANES];
};

static inline void note_old(struct olds *olds, uint32_t lane, uint64_t value)
{
    olds->words[0][lane] = (uint32_t)value;
    olds->words[1][lane] = (uint32_t)(value >> 32);
}

/* All of `lanes` update one cell, with a single exchange on the host. True if that changed it. */
static bool update_cell(struct warp *warp, const struct step *step, struct place place, uint32_t lanes,
                        struct olds *olds)
{
    struct mode mode = step->mode;
    mode.flags = place.space == PTX_SPACE_GLOBAL ? FLUSHES : 0;
    for (;;) {
        uint64_t first = load_cell(place.host, mode.bytes), value = first;
        EACH_LANE (lane, lanes) {
            note_old(olds, lane, value);
            value =
                atomic_combine(mode, value, wide_input(warp, step, 2, lane), wide_input(warp, step, 4, lane));
        }
        if (low_bits(value, 8u * mode.bytes) == first)
            return false;
        if (place.space == PTX_SPACE_SHARED)
            memcpy(place.host, &value, mode.bytes);
        if (place.space == PTX_SPACE_SHARED || swap_cell(place.host, mode.bytes, first, value))
            return true;
    }
}

static void finish_update(struct warp *warp, const struct step *step, const struct olds *olds, bool changed,
                          uint64_t hash)
{
    for (uint32_t word = 0; word < step->destination_count; word++)
        warp->worker->launch->code->blend(operand(warp, step, word), olds->words[word], warp->mask);
    warp->changed_memory |= changed;
    if (!changed && step->destination_count)
        note_poll(warp, hash);
}

static void update_each_cell(struct warp *warp, const struct step *step)
{
    const struct lane_code *code = warp->worker->launch->code;
    const uint32_t *low = input(warp, step, 0), *high = input(warp, step, 1);
    struct olds olds;
    uint64_t hash = warp->mask;
    struct traffic traffic = {0};
    bool changed = false;
    for (uint32_t left = warp->mask; left;) {
        uint32_t lane = first_lane(left);
        uint32_t lanes = left & code->equal_lanes(low, low[lane]) & code->equal_lanes(high, high[lane]);
        struct access access = access_of(warp, step, lane, true);
        struct place place = locate_atomic(warp, lane, access);
        warp->block->grid_arrivals += is_grid_barrier(warp, access.address);
        changed |= update_cell(warp, step, place, lanes, &olds);
        traffic_add(&traffic, place.space, access.address);
        hash =
            mix_poll(hash, access.address + (olds.words[0][lane] | (uint64_t)olds.words[1][lane] << 32) * 3);
        left &= ~lanes;
    }
    traffic_charge(warp, &traffic, step->mode.bytes);
    finish_update(warp, step, &olds, changed, hash);
}

#define ALWAYS_INLINE static inline __attribute__((always_inline))

ALWAYS_INLINE uint64_t combine_unsigned(int op, uint64_t old, uint64_t b)
{
    return op == ATOMIC_ADD ? old + b : op == ATOMIC_MAX ? larger(old, b) : op == ATOMIC_OR ? old | b : b;
}

/* With constants for `op` and `bytes`. Neighbours that update one cell share an exchange on the host. */
ALWAYS_INLINE void update_spread(struct warp *warp, const struct step *step, const struct spread *spread,
                                 int op, uint32_t bytes)
{
    const uint32_t *low = input(warp, step, 2), *high = input(warp, step, 3);
    struct olds olds;
    uint64_t hash = warp->mask;
    bool changed = false;
    for (uint32_t left = warp->mask; left;) {
        uint32_t offset = spread->offsets[first_lane(left)], rest = left;
        uint64_t first = load_cell(spread->base + offset, bytes), value = first;
        do {
            uint32_t lane = first_lane(rest);
            note_old(&olds, lane, value);
            value =
                combine_unsigned(op, value, bytes == 8 ? low[lane] | (uint64_t)high[lane] << 32 : low[lane]);
            rest &= rest - 1;
        } while (rest && spread->offsets[first_lane(rest)] == offset);
        if (low_bits(value, 8 * bytes) != first) {
            if (!spread->global)
                memcpy(spread->base + offset, &value, bytes);
            else if (!swap_cell(spread->base + offset, bytes, first, value))
                continue;
            changed = true;
        }
        hash = hash * 5 + first * 3 + offset;
        left = rest;
    }
    finish_update(warp, step, &olds, changed, hash);
}

ALWAYS_INLINE void update_quickly(struct warp *warp, const struct step *step, int op)
{
    struct spread spread;
    if (!warp->worker->launch->code->locate_cells(warp, step, &spread))
        update_each_cell(warp, step);
    else if (step->mode.bytes == 8)
        update_spread(warp, step, &spread, op, 8);
    else
        update_spread(warp, step, &spread, op, 4);
}

/* The sources are the address, b and c. The commonest operations have code of their own. */
static void update(struct warp *warp, const struct step *step)
{
    int op = step->mode.op;
    if (op == ATOMIC_ADD && !is_float(step->mode.type))
        update_quickly(warp, step, ATOMIC_ADD);
    else if (op == ATOMIC_MAX && (step->mode.type == PTX_U32 || step->mode.type == PTX_U64))
        update_quickly(warp, step, ATOMIC_MAX);
    else if (op == ATOMIC_OR)
        update_quickly(warp, step, ATOMIC_OR);
    else if (op == ATOMIC_EXCH)
        update_quickly(warp, step, ATOMIC_EXCH);
    else
        update_each_cell(warp, step);
}

/* Atomic among themselves, which is all that the host can promise everywhere. */
static void exchange_128(struct warp *warp, const struct step *step)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    uint64_t hash = warp->mask;
    EACH_LANE (lane, warp->mask) {
        char *host = locate_atomic(warp, lane, access_of(warp, step, lane, true)).host;
        uint32_t old[4], b[4], c[4];
        for (uint32_t i = 0; i < 4; i++) {
            b[i] = input(warp, step, 2 + i)[lane];
            c[i] = input(warp, step, step->source_count - 4 + i)[lane];
        }
        pthread_mutex_lock(&lock);
        memcpy(old, host, sizeof old);
        if (step->mode.op == ATOMIC_EXCH || memcmp(old, b, sizeof old) == 0)
            memcpy(host, c, sizeof c);
        pthread_mutex_unlock(&lock);
        for (uint32_t i = 0; i < 4; i++)
            hash = mix_poll(hash, operand(warp, step, i)[lane] = old[i]);
    }
    warp->clock += warp->worker->launch->device->gpu.l2_cycles;
    note_poll(warp, hash);
}

static void emit_128(struct decoder *d, struct mode mode, struct address address)
{
    struct row_list to = {0}, from = {2, {address.base.low, address.base.high}};
    add_destinations(d, &to, d->operands, 1, PTX_B128);
    for (uint32_t i = 0; i <= (mode.op == ATOMIC_CAS); i++)
        add_sources(d, &from, &d->operands[2 + i], 1, PTX_B128);
    struct step *step = emit(d, STEP_MASKED, exchange_128, rows_of(&to), rows_of(&from));
    step->mode = mode;
    step->offset = address.offset;
}

/* A vector's elements are atomic one by one. */
static void emit_element(struct decoder *d, struct mode mode, struct address address, uint32_t index)
{
    bool returns = d->opcode->op == PTX_OP_ATOM;
    struct ptx_operand result = element_of(d->operands, index),
                       given = element_of(&d->operands[1 + returns], index);
    struct value b = source_of(d, &given, mode.type), c = mode.op == ATOMIC_CAS ? source(d, 3, mode.type) : b;
    struct value to = returns ? destination_of(d, &result, mode.type) : narrow(ROW_ZERO);
    struct step *step = emit(d, STEP_MASKED, update,
                             (struct rows){(row_id[]){to.low, to.high}, returns ? 1 + (mode.bytes == 8) : 0},
                             ROWS(address.base.low, address.base.high, b.low, b.high, c.low, c.high));
    step->mode = mode;
    step->offset = address.offset + (int64_t)index * mode.bytes;
}

static uint64_t types_for(int op, bool vector)
{
    if (vector)
        return op == ATOMIC_ADD ? TYPE(F32) | HALF_TYPES : HALF_TYPES;
    if (op == ATOMIC_ADD)
        return WORD_INTEGER_TYPES | TYPE(U64) | FLOAT_TYPES | HALF_TYPES;
    if (op == ATOMIC_MIN || op == ATOMIC_MAX)
        return LONG_INTEGER_TYPES;
    if (op == ATOMIC_INC || op == ATOMIC_DEC)
        return TYPE(U32);
    return TYPE(B32) | TYPE(B64) | (op >= ATOMIC_EXCH ? TYPE(B128) : 0) | (op == ATOMIC_CAS ? TYPE(B16) : 0);
}

void decode_atomic(struct decoder *d)
{
    if (d->opcode->op == PTX_OP_RED && take(d, "async") && !is_async_release(d)) {
        decode_async_store(d);
        return;
    }
    bool returns = d->opcode->op == PTX_OP_ATOM, vector = take_choice(d, "v2 v4 v8") >= 0;
    int op = take_choice(d, returns && !vector ? REDUCTIONS " exch cas"
                            : vector           ? "add min max"
                                               : REDUCTIONS);
    require(d, op >= 0, "expected an atomic operation");
    struct mode mode = {.op = (uint8_t)op, .type = take_type(d, types_for(op, vector))};
    mode.space = take_space(d, SPACE(GENERIC) | SPACE(GLOBAL) | SPACE(SHARED) | SPACE(SHARED_CLUSTER));
    mode.bytes = (uint8_t)ptx_type_bytes(mode.type);
    take_ordering(d);
    require(d, take(d, "noftz") == (HALF_TYPES >> mode.type & 1),
            ".noftz goes with the 16-bit types, and only those");
    if (vector)
        require_target(d, 90, 81, text_of("a vector"));
    uint32_t count = 2 + returns + (op == ATOMIC_CAS);
    if (!expect_operands(d, count, count + take(d, "L2::cache_hint")))
        return;
    struct address address = address_of(d, &d->operands[returns], mode.space);
    if (mode.type == PTX_B128)
        emit_128(d, mode, address);
    for (uint32_t i = 0; mode.type != PTX_B128 && i < d->opcode->vector; i++)
        emit_element(d, mode, address, i);
}
