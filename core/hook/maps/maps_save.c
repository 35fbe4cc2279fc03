/* Copies the used parts of a launch's maps to the journal, a staging buffer at a time. */
#include "base/numbers.h"
#include "hook/drain/fetch.h"
#include "hook/maps/maps.h"
#include "hook/record/recorder.h"
#include "hook/record/session.h"
#include "store/journal.h"

#include <stdlib.h>

struct saver {
    struct context *context;
    struct kernel *kernel;
    const struct launch_maps *maps;
    uint64_t launch;
    char *small; /* a copy of the start of the device block */
    struct error *err;
};

static bool in_host_block(const struct launch_maps *maps, uint64_t address)
{
    return address - maps->host.address < maps->host.bytes;
}

/* Valid until the next call. `bytes` fits the staging buffer. */
static const char *fetch(const struct saver *saver, uint64_t address, uint64_t bytes)
{
    if (in_host_block(saver->maps, address))
        return saver->maps->host.host + (address - saver->maps->host.address);
    return fetch_bytes(saver->context, address, bytes, saver->err);
}

static bool fetch_small(struct saver *saver)
{
    const struct launch_maps *maps = saver->maps;
    saver->small = malloc(maps->small_bytes + 1);
    if (!saver->small)
        return error_set(saver->err, "out of memory");
    for (uint64_t done = 0; done < maps->small_bytes; done += CONTEXT_STAGING_BYTES) {
        uint64_t bytes = smaller(maps->small_bytes - done, CONTEXT_STAGING_BYTES);
        const char *piece = fetch(saver, maps->device.address + done, bytes);
        if (!piece)
            return false;
        memcpy(saver->small + done, piece, bytes);
    }
    return true;
}

static char *small_at(const struct saver *saver, uint64_t address)
{
    const struct launch_maps *maps = saver->maps;
    return in_host_block(maps, address) ? maps->host.host + (address - maps->host.address)
                                        : saver->small + (address - maps->device.address);
}

static void append(const struct saver *saver, uint32_t map, const void *records, uint64_t count,
                   uint64_t dropped)
{
    size_t bytes = count * session.maps[map].stride;
    struct frame_records frame = {.launch = saver->launch,
                                  .dropped = dropped,
                                  .map = map,
                                  .count = (uint32_t)count,
                                  .checksum = journal_checksum(saver->launch, map, records, bytes)};
    recorder_append(FRAME_RECORDS, &frame, sizeof frame, records, bytes);
}

static bool save_records(const struct saver *saver, uint32_t map, uint64_t address, uint64_t count)
{
    uint64_t stride = session.maps[map].stride;
    while (count > 0) {
        uint64_t batch = smaller(count, CONTEXT_STAGING_BYTES / stride);
        const char *records = fetch(saver, address, batch * stride);
        if (!records)
            return false;
        append(saver, map, records, batch, 0);
        address += batch * stride;
        count -= batch;
    }
    return true;
}

static const struct region *find_region(const struct launch_maps *maps, uint32_t id)
{
    uint32_t index = 0;
    while (index + 1 < maps->count && maps->ids[index] != id)
        index++;
    return &maps->regions[index];
}

static bool save_log(const struct saver *saver, uint32_t map, const struct region *records)
{
    const struct region *cursors = find_region(saver->maps, 2 * map);
    uint64_t stride = session.maps[map].stride, dropped = 0, fullest = 0;
    for (uint64_t shard = 0; shard < cursors->limit; shard++) {
        struct log_cursor cursor;
        memcpy(&cursor, small_at(saver, cursors->base + shard * sizeof cursor), sizeof cursor);
        uint64_t wanted = (uint64_t)cursor.wraps << 32 | cursor.next;
        uint64_t saved = smaller(wanted, records->span);
        if (!save_records(saver, map, records->base + shard * records->span * stride, saved))
            return false;
        dropped += wanted - saved;
        fullest = larger(fullest, wanted);
    }
    if (dropped && !session.maps[map].limit) {
        append(saver, map, NULL, 0, dropped);
        uint64_t needed = (fullest + fullest / 4) * cursors->limit * stride;
        if (needed > saver->kernel->log_bytes[map])
            saver->kernel->log_bytes[map] = needed;
    }
    return true;
}

union total {
    uint64_t whole;
    double real;
};

/* Adds up each total's shards, in place. */
static void save_counter(const struct saver *saver, uint32_t map, const struct region *region)
{
    const struct map_info *info = &session.maps[map];
    union total *slots = (union total *)(void *)small_at(saver, region->base);
    size_t fields = info->stride / sizeof *slots, totals = region->limit / region->span;
    for (size_t total = 0; total < totals; total++) {
        for (size_t field = 0; field < fields; field++) {
            const union total *shards = slots + total * region->span * fields + field;
            union total sum = shards[0];
            for (size_t shard = 1; shard < region->span; shard++) {
                if (info->float_fields >> field & 1)
                    sum.real += shards[shard * fields].real;
                else
                    sum.whole += shards[shard * fields].whole;
            }
            slots[total * fields + field] = sum;
        }
    }
    append(saver, map, slots, totals, 0);
}

static bool save_region(const struct saver *saver, uint32_t id, const struct region *region,
                        struct frame_result *result)
{
    if (id == REGION_UNKNOWN_TENSORS)
        memcpy(&result->unknown_tensor_copies, small_at(saver, region->base), sizeof(uint64_t));
    if (id >= REGION_CLOCK)
        return true;
    switch (session.maps[id / 2].kind) {
    case MAP_COUNTER:
        save_counter(saver, id / 2, region);
        return true;
    case MAP_ARRAY:
        return save_records(saver, id / 2, region->base, region->limit);
    default:
        /* A log has two regions: its cursors have the even id, and its records the odd one. */
        return id % 2 == 1 ? save_log(saver, id / 2, region) : true;
    }
}

bool maps_save(struct context *context, struct kernel *kernel, const struct launch_maps *maps, bool faulted,
               struct frame_result *result, struct error *err)
{
    struct saver saver = {context, kernel, maps, result->launch, NULL, err};
    bool device_ok = !faulted && fetch_small(&saver);
    for (uint32_t i = 0; i < maps->count; i++) {
        uint32_t id = maps->ids[i];
        if (id < REGION_CLOCK && session.maps[id / 2].durable)
            save_region(&saver, id, &maps->regions[i], result);
        else if (device_ok)
            device_ok = save_region(&saver, id, &maps->regions[i], result);
    }
    free(saver.small);
    return device_ok;
}
