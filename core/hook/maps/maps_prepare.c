/* One device block holds, in order: cursors and counters, arrays (those two are cleared), tables that the
 * host fills, and the records of logs. A durable log has its cursors and records in a block of host memory
 * instead. */
#include "base/numbers.h"
#include "hook/device/allocations.h"
#include "hook/device/tensor_maps.h"
#include "hook/maps/device_timer.h"
#include "hook/maps/maps.h"
#include "hook/record/session.h"

enum {
    MOST_SHARDS = 32,
    BLOCKS_PER_LOG_SHARD = 64, /* with fewer blocks or SMs to each, shards would fill unequally */
    SMS_PER_LOG_SHARD = 4,
    COUNTER_BYTES = 256 << 10, /* above this, a per-site counter has fewer shards */
    GUESSED_RECORDS_PER_THREAD = 256,
    SMALLEST_GUESS = 32 << 20,
    LARGEST_GUESS = 512 << 20,
    DURABLE_GUESS = 1 << 20,
    ALIGNMENT = 256,
    LARGEST_UPLOAD = 64 << 10, /* a longer copy from pageable memory may wait for its stream */
};

enum part {
    PART_SMALL,
    PART_ARRAYS,
    PART_TABLES,
    PART_RECORDS,
    PART_HOST_CURSORS,
    PART_HOST_RECORDS,
    PART_NONE
};

/* The regions that the host fills. */
enum table_kind { OF_ALLOCATIONS, OF_TENSOR_MAPS, OF_POINTERS, TABLES };

struct layout {
    struct launch_maps *maps;
    struct kernel *kernel;
    const struct launch_shape *shape;
    uint32_t multiprocessors;
    uint64_t log_limit;
    const struct attribution *attribution; /* or NULL */
    struct buffer tables[TABLES];
    enum part parts[REGION_COUNT];
    uint64_t bytes[REGION_COUNT];
};

static uint32_t shards_for(uint64_t wanted)
{
    uint32_t shards = 1;
    while (shards < MOST_SHARDS && UINT64_C(2) * shards <= wanted)
        shards *= 2;
    return shards;
}

/* A kernel is never run twice to count, so the first launch gets a guess, and later ones what earlier ones
 * needed. */
static uint64_t log_bytes(const struct layout *layout, uint32_t map)
{
    const struct map_info *info = &session.maps[map];
    if (info->limit)
        return info->limit * info->stride;
    uint64_t threads = shape_blocks(layout->shape) * shape_threads(layout->shape);
    uint64_t guess = smaller(threads, LARGEST_GUESS) * GUESSED_RECORDS_PER_THREAD * info->stride;
    guess = info->durable ? DURABLE_GUESS : smaller(larger(guess, SMALLEST_GUESS), LARGEST_GUESS);
    uint64_t bytes = session.log_bytes ? session.log_bytes : smaller(guess, layout->log_limit);
    uint64_t needed = smaller(layout->kernel->log_bytes[map], layout->log_limit);
    return larger(needed, bytes);
}

static uint64_t array_slots(const struct launch_shape *shape, enum map_slots per)
{
    uint32_t threads = shape_threads(shape);
    if (per == PER_BLOCK)
        return shape_blocks(shape);
    return shape_blocks(shape) * (per == PER_WARP ? (threads + 31) / 32 : threads);
}

static bool size_map_region(struct layout *layout, uint32_t index, struct error *err)
{
    uint32_t id = layout->maps->ids[index];
    const struct map_info *info = &session.maps[id / 2];
    uint64_t slots, span = 0, stride = info->stride;
    if (info->kind == MAP_ARRAY) {
        layout->parts[index] = PART_ARRAYS;
        slots = array_slots(layout->shape, info->per);
    } else if (info->kind == MAP_COUNTER) {
        uint64_t totals = info->per == PER_SITE ? layout->kernel->spliced->sites.count : 1;
        layout->parts[index] = PART_SMALL;
        span = shards_for(smaller(shape_blocks(layout->shape), COUNTER_BYTES / (totals * stride)));
        slots = totals * span;
    } else {
        slots = shards_for(smaller(shape_blocks(layout->shape) / BLOCKS_PER_LOG_SHARD,
                                   layout->multiprocessors / SMS_PER_LOG_SHARD));
        slots = info->limit ? 1 : slots;
        if (id % 2 == 0) {
            layout->parts[index] = info->durable ? PART_HOST_CURSORS : PART_SMALL;
            stride = sizeof(struct log_cursor);
        } else {
            layout->parts[index] = info->durable ? PART_HOST_RECORDS : PART_RECORDS;
            span = smaller(log_bytes(layout, id / 2) / stride, INT32_MAX) / slots;
            slots *= span;
        }
    }
    layout->maps->regions[index] = (struct region){.limit = (uint32_t)slots, .span = (uint32_t)span};
    layout->bytes[index] = slots * stride;
    if (slots > UINT32_MAX)
        return error_set(err, "it has too many threads for an array; keep a slot per warp or block");
    return true;
}

static struct buffer *table_of(struct layout *layout, uint32_t id)
{
    if (id == REGION_ALLOCATIONS)
        return &layout->tables[OF_ALLOCATIONS];
    return &layout->tables[id == REGION_POINTERS ? OF_POINTERS : OF_TENSOR_MAPS];
}

static struct region_allocation reach_of(const struct attribution *attribution, uint64_t word)
{
    for (uint32_t i = 0; attribution && i < attribution->tensor_count; i++) {
        const struct frame_tensor *tensor = &attribution->places[i];
        if (tensor->address == word && tensor->bytes)
            return (struct region_allocation){tensor->base, tensor->base + tensor->bytes};
    }
    return allocations_reach_of(word);
}

static void list_pointers(const struct layout *layout, const char *arguments, struct buffer *table)
{
    for (size_t at = 0; at + sizeof(uint64_t) <= layout->kernel->param_bytes; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, arguments + at, sizeof word);
        struct region_allocation reach = reach_of(layout->attribution, word);
        buffer_append(table, &reach, sizeof reach);
    }
}

static bool size_table(struct layout *layout, uint32_t index, size_t item_bytes, struct error *err)
{
    const struct buffer *table = table_of(layout, layout->maps->ids[index]);
    layout->bytes[index] = table->length;
    layout->maps->regions[index].limit = (uint32_t)(table->length / item_bytes);
    if (table->failed)
        return error_set(err, "out of memory");
    return true;
}

static bool size_region(struct layout *layout, struct context *context, uint32_t index, const void *arguments,
                        struct error *err)
{
    struct region *region = &layout->maps->regions[index];
    layout->parts[index] = PART_TABLES;
    switch (layout->maps->ids[index]) {
    case REGION_CLOCK:
        layout->parts[index] = PART_NONE;
        return device_timer_at_start(context, &region->base, err);
    case REGION_UNKNOWN_TENSORS:
        layout->parts[index] = PART_SMALL;
        layout->bytes[index] = sizeof(uint64_t);
        return true;
    case REGION_TENSOR_MAPS:
        tensor_maps_list(arguments, layout->kernel->param_bytes, &layout->tables[OF_TENSOR_MAPS]);
        return size_table(layout, index, sizeof(struct region_tensor_map), err);
    case REGION_POINTERS:
        list_pointers(layout, arguments, &layout->tables[OF_POINTERS]);
        return size_table(layout, index, sizeof(struct region_allocation), err);
    case REGION_ALLOCATIONS:
        allocations_list(&layout->tables[OF_ALLOCATIONS]);
        if (BUFFER_COUNT(layout->tables[OF_ALLOCATIONS], struct region_allocation) > REGION_MAX_ALLOCATIONS)
            return error_set(err, "nt.allocated searches at most %d allocations", REGION_MAX_ALLOCATIONS);
        return size_table(layout, index, sizeof(struct region_allocation), err);
    default:
        return size_map_region(layout, index, err);
    }
}

/* Gives the regions of `part` their offsets, from `offset` on. Returns where they end. */
static uint64_t place(struct layout *layout, enum part part, uint64_t offset)
{
    for (uint32_t i = 0; i < layout->maps->count; i++) {
        if (layout->parts[i] == part) {
            layout->maps->regions[i].base = offset;
            offset += (layout->bytes[i] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        }
    }
    return offset;
}

static bool fill(struct layout *layout, uint64_t cleared, CUstream stream, struct error *err)
{
    struct launch_maps *maps = layout->maps;
    bool ok = cleared == 0 || DRIVER_TRY(err, cuMemsetD8Async, maps->device.address, 0, cleared, stream);
    for (uint32_t i = 0; ok && i < maps->count; i++) {
        if (layout->parts[i] != PART_NONE)
            maps->regions[i].base +=
                layout->parts[i] >= PART_HOST_CURSORS ? maps->host.address : maps->device.address;
        const struct buffer *table = table_of(layout, maps->ids[i]);
        for (size_t at = 0; ok && layout->parts[i] == PART_TABLES && at < table->length; at += LARGEST_UPLOAD)
            ok = DRIVER_TRY(err, cuMemcpyHtoDAsync_v2, maps->regions[i].base + at, table->data + at,
                            smaller(table->length - at, LARGEST_UPLOAD), stream);
    }
    return ok;
}

static bool lay_out(struct layout *layout, struct context *context, const void *arguments, CUstream stream,
                    struct error *err)
{
    struct launch_maps *maps = layout->maps;
    if (shape_blocks(layout->shape) > UINT32_MAX)
        return error_set(err, "it has 2^32 blocks or more");
    uint64_t logs = 0;
    for (uint32_t i = 0; i < maps->count; i++)
        if (maps->ids[i] < REGION_CLOCK && maps->ids[i] % 2 == 1)
            logs++;
    /* A block may be a quarter larger than what is asked of it. */
    layout->log_limit = session.max_memory / 4 * 3 / (logs ? logs : 1);
    for (uint32_t i = 0; i < maps->count; i++)
        if (!size_region(layout, context, i, arguments, err))
            return false;
    maps->small_bytes = place(layout, PART_SMALL, 0);
    uint64_t cleared = place(layout, PART_ARRAYS, maps->small_bytes);
    uint64_t device_bytes = place(layout, PART_RECORDS, place(layout, PART_TABLES, cleared));
    uint64_t host_cleared = place(layout, PART_HOST_CURSORS, 0);
    uint64_t host_bytes = place(layout, PART_HOST_RECORDS, host_cleared);
    if ((device_bytes && !pool_take(context, device_bytes, false, &maps->device, err)) ||
        (host_bytes && !pool_take(context, host_bytes, true, &maps->host, err)))
        return false;
    /* A fault can come between a record's cursor and its words, and zeros tell such a record from a whole
     * one. */
    if (host_bytes)
        memset(maps->host.host, 0, host_bytes);
    if (fill(layout, cleared, stream, err))
        return true;
    /* The stream may yet write to it, so it is not reused. */
    for (size_t i = 0; i < TABLES; i++)
        if (cleared && layout->tables[i].length > 0)
            maps->device = (struct block){0};
    return false;
}

struct launch_maps *maps_prepare(struct context *context, struct kernel *kernel,
                                 const struct launch_shape *shape, const void *arguments,
                                 const struct attribution *attribution, CUstream stream, struct buffer *room,
                                 struct error *err)
{
    const struct spliced *spliced = kernel->spliced;
    size_t size = sizeof(struct launch_maps) + spliced->regions.count * sizeof(struct region);
    struct launch_maps *maps = buffer_extend(room, size);
    if (!maps) {
        error_set(err, "out of memory");
        return NULL;
    }
    memset(maps, 0, size);
    maps->count = spliced->regions.count;
    maps->ids = SPLICED_ITEMS(spliced, regions, uint32_t);
    struct layout layout = {.maps = maps,
                            .kernel = kernel,
                            .shape = shape,
                            .attribution = attribution,
                            .multiprocessors = context->multiprocessors};
    bool ok = lay_out(&layout, context, arguments, stream, err);
    for (size_t i = 0; i < TABLES; i++)
        buffer_free(&layout.tables[i]);
    if (ok)
        return maps;
    maps_release(context, maps);
    return NULL;
}

void maps_release(struct context *context, struct launch_maps *maps)
{
    if (!maps)
        return;
    pool_return(context, maps->device);
    pool_return(context, maps->host);
}
