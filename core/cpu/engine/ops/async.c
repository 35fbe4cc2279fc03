/* cp.async, and the groups in which each thread waits for its copies. */
#include "cpu/engine/ops/async.h"

#include "cpu/engine/ops/atomic.h"

#include <stdlib.h>

enum queue { PLAIN_QUEUE, BULK_QUEUE, QUEUES };
enum { NAN_FILL = 0x7ff7 };

struct grouped_piece {
    struct piece piece;
    uint32_t lane;
    uint32_t group;
    uint64_t serial;
};

struct async_copies {
    struct buffer pending[QUEUES];
    uint32_t committed[QUEUES][LANES]; /* which is also the number of each lane's open group */
    uint64_t serial;
    uint64_t done_at; /* the modelled cycle */
};

static void reduce_into(const struct piece *piece)
{
    struct mode mode = {.op = piece->op, .type = piece->type};
    for (uint32_t at = 0, size = ptx_type_bytes(mode.type); at < piece->size; at += size) {
        uint64_t value = 0;
        memcpy(&value, piece->from + at, size);
        atomic_update(piece->to + at, mode, value, 0);
    }
}

void land(const struct piece *piece)
{
    if (piece->landing == LAND_COPY && piece->size == 16 && piece->read == 16) {
        memmove(piece->to, piece->from, 16);
        return;
    }
    if (piece->landing == LAND_REDUCE) {
        reduce_into(piece);
        return;
    }
    if (piece->read)
        memmove(piece->to, piece->from, piece->read);
    for (uint32_t at = piece->read; at < piece->size; at++)
        piece->to[at] = (char)(piece->landing == LAND_WITH_NAN_FILL ? NAN_FILL >> at % 2 * 8 : 0);
    for (uint32_t *word = (uint32_t *)piece->to;
         piece->landing == LAND_AS_TF32 && (char *)word < piece->to + piece->read; word++)
        *word = (uint32_t)float_bits(PTX_TF32, as_f32(*word), ROUND_NEAREST, false);
}

static struct async_copies *copies_of(struct warp *warp)
{
    if (!warp->copies && !(warp->copies = calloc(1, sizeof *warp->copies)))
        fault_out_of_memory(warp->worker);
    return warp->copies;
}

static struct grouped_piece *add_entries(struct warp *warp, enum queue queue, size_t count)
{
    struct async_copies *copies = copies_of(warp);
    struct grouped_piece *entries = buffer_extend(&copies->pending[queue], count * sizeof *entries);
    if (!entries)
        fault_out_of_memory(warp->worker);
    copies->done_at = warp->clock + CYCLES_GLOBAL_LOAD;
    return entries;
}

static struct grouped_piece *fill_entry(struct async_copies *copies, enum queue queue,
                                        struct grouped_piece *entry, uint32_t lane)
{
    entry->lane = lane;
    entry->group = copies->committed[queue][lane];
    entry->serial = copies->serial++;
    return entry;
}

void defer(struct completion completion, struct piece piece)
{
    if (completion.mbarrier) {
        defer_to_mbarrier(completion, piece);
        return;
    }
    struct grouped_piece *entry = add_entries(completion.warp, BULK_QUEUE, 1);
    fill_entry(completion.warp->copies, BULK_QUEUE, entry, completion.lane)->piece = piece;
}

/* Lands what these lanes issued before `serial`, but for their `spared` newest groups, the open one among
 * them. True if nothing is left. */
static bool land_some(struct async_copies *copies, enum queue queue, uint32_t lanes, uint64_t serial,
                      uint32_t spared)
{
    struct grouped_piece *entries = BUFFER_ITEMS(copies->pending[queue], struct grouped_piece);
    size_t count = BUFFER_COUNT(copies->pending[queue], struct grouped_piece), kept = 0;
    for (size_t i = 0; i < count; i++) {
        const struct grouped_piece *entry = &entries[i];
        if ((lanes >> entry->lane & 1) && entry->serial < serial &&
            copies->committed[queue][entry->lane] - entry->group >= spared)
            land(&entry->piece);
        else
            entries[kept++] = *entry;
    }
    buffer_truncate(&copies->pending[queue], kept * sizeof *entries);
    return count && !kept;
}

uint64_t copies_issued(const struct warp *warp)
{
    return warp->copies ? warp->copies->serial : 0;
}

void land_copies_before(struct warp *warp, uint32_t lane, uint64_t serial)
{
    if (warp->copies)
        land_some(warp->copies, PLAIN_QUEUE, 1u << lane, serial, 0);
}

void async_finish(struct warp *warp)
{
    for (int queue = 0; warp->copies && queue < QUEUES; queue++)
        land_some(warp->copies, queue, ALL_LANES, UINT64_MAX, 0);
}

void async_free(struct async_copies *copies)
{
    for (int queue = 0; copies && queue < QUEUES; queue++)
        buffer_free(&copies->pending[queue]);
    free(copies);
}

static void commit_group(struct warp *warp, const struct step *step)
{
    uint32_t *committed = copies_of(warp)->committed[step->mode.op];
    EACH_LANE (lane, warp->mask)
        committed[lane]++;
}

/* Only a wait for the newest copy takes modelled time. The older ones are taken to have arrived. */
static void wait_for_groups(struct warp *warp, const struct step *step)
{
    struct async_copies *copies = copies_of(warp);
    if (land_some(copies, step->mode.op, warp->mask, UINT64_MAX, (uint32_t)step->offset))
        warp->clock = later(warp->clock, copies->done_at);
}

/* The sources are the shared address, the global one, and how many bytes to read. */
static void issue_copy(struct warp *warp, const struct step *step)
{
    const uint32_t *to = input(warp, step, 0), *low = input(warp, step, 1), *high = input(warp, step, 2);
    const uint32_t *reads = input(warp, step, 3), size = step->mode.bytes;
    struct grouped_piece *entry = add_entries(warp, PLAIN_QUEUE, count_lanes(warp->mask));
    struct traffic traffic = {0};
    EACH_LANE (lane, warp->mask) {
        uint64_t address = low[lane] | (uint64_t)high[lane] << 32;
        uint32_t read = reads[lane];
        if (read > size)
            fault(warp, lane, ENGINE_ILLEGAL_INSTRUCTION, "a copy of %u bytes cannot read %u", size, read);
        char *host = own_shared(warp, lane, to[lane], size, true);
        const char *from = read ? readable_global(warp, lane, address, read, size) : NULL;
        if (read)
            traffic_add(&traffic, PTX_SPACE_GLOBAL, address);
        fill_entry(warp->copies, PLAIN_QUEUE, entry++, lane)->piece =
            (struct piece){.to = host, .from = from, .size = size, .read = read};
    }
    traffic_charge(warp, &traffic, false);
}

static void decode_plain_copy(struct decoder *d)
{
    int level = take_choice(d, "ca cg");
    require(d, level >= 0, "expected .ca or .cg");
    take_space(d, SPACE(SHARED));
    take_space(d, SPACE(GLOBAL));
    take_choice(d, "L2::64B L2::128B L2::256B");
    bool has_policy = take(d, "L2::cache_hint");
    if (!expect_operands(d, 3, 4 + has_policy))
        return;
    int64_t size = immediate(d, 2);
    require(d, size == 16 || (level == 0 && (size == 4 || size == 8)),
            "the size must be 16, or with .ca 4 or 8");
    row_id read = constant(d, (uint32_t)size);
    if (d->statement->operand_count > 3u + has_policy)
        read = register_bits(&d->operands[3]) == 1
                   ? compute(d, LANE_SELECT, ROWS(ROW_ZERO, read, source(d, 3, PTX_PRED).low))
                   : word_source(d, 3);
    struct value from = folded_address(d, 1, PTX_SPACE_GLOBAL);
    emit(d, STEP_TIMED, issue_copy, NO_ROWS,
         ROWS(folded_address(d, 0, PTX_SPACE_SHARED).low, from.low, from.high, read))
        ->mode.bytes = (uint8_t)size;
}

static void decode_group(struct decoder *d, enum queue queue, int action)
{
    enum { COMMIT, WAIT, WAIT_FOR_ALL };
    if (!expect_operands(d, action == WAIT, action == WAIT))
        return;
    if (action != WAIT)
        emit(d, STEP_MASKED, commit_group, NO_ROWS, NO_ROWS)->mode.op = queue;
    if (action == COMMIT)
        return;
    if (queue == BULK_QUEUE)
        take(d, "read");
    int64_t unfinished = action == WAIT ? immediate(d, 0) : 0;
    struct step *step = emit(d, STEP_TIMED, wait_for_groups, NO_ROWS, NO_ROWS);
    step->mode.op = queue;
    step->offset = unfinished + 1;
}

void decode_copy(struct decoder *d)
{
    bool reduces = take(d, "reduce"), bulk = take(d, "bulk");
    require(d, take(d, "async"), "expected .async");
    int action = take_choice(d, "commit_group wait_group wait_all");
    if (action >= 0)
        decode_group(d, bulk ? BULK_QUEUE : PLAIN_QUEUE, action);
    else if (bulk)
        decode_bulk_copy(d, reduces);
    else if (take(d, "mbarrier"))
        decode_copy_arrival(d);
    else
        decode_plain_copy(d);
}
