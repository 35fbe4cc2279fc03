/* A capture in memory, and its one reader, which trusts nothing. */
#ifndef NEUTRINO_CAPTURE_MANIFEST_H
#define NEUTRINO_CAPTURE_MANIFEST_H

#include "base/extents.h"
#include "base/numbers.h"
#include "capture/chunks.h"

/* A zeroed one is empty. It must not move once its store is open. */
struct capture {
    struct capture_launch launch;
    struct buffer tables[TABLE_COUNT];
    struct chunk_store store;

    /* These are filled by reading. */
    struct buffer by_address; /* struct extent, whose values are the regions' numbers */
    struct buffer cubin;
    bool ptx_was_edited;
};

#define CAPTURE_ITEMS(capture, table, type) BUFFER_ITEMS((capture)->tables[table], type)
#define CAPTURE_COUNT(capture, table, type) BUFFER_COUNT((capture)->tables[table], type)
#define CAPTURE_EACH(type, item, capture, table)                                             \
    for (const type *item = CAPTURE_ITEMS(capture, table, const type), *item##_first = item; \
         item && (size_t)(item - item##_first) < CAPTURE_COUNT(capture, table, type); item++)

static inline const char *capture_string(const struct capture *capture, uint32_t offset)
{
    return capture->tables[TABLE_STRINGS].data + offset;
}

static inline const struct capture_region *capture_region(const struct capture *capture, size_t number)
{
    return &CAPTURE_ITEMS(capture, TABLE_REGIONS, struct capture_region)[number];
}

static inline uint32_t capture_region_count(const struct capture *capture)
{
    return (uint32_t)CAPTURE_COUNT(capture, TABLE_REGIONS, struct capture_region);
}

static inline uint64_t region_chunks(const struct capture_region *region)
{
    return divide_up(region->size, CHUNK_BYTES);
}

static inline size_t region_chunk_size(const struct capture_region *region, uint64_t chunk)
{
    return smaller(region->size - chunk * CHUNK_BYTES, CHUNK_BYTES);
}

uint32_t capture_add_string(struct capture *capture, const char *string);

/* Appends the manifest's bytes. False when out of memory. */
bool capture_encode(const struct capture *capture, struct buffer *manifest);

/* On success, every number, offset and size in the tables is within what it refers to. The caller calls
 * capture_free after this and after capture_load, even if they fail. */
bool capture_decode(struct capture *capture, const void *manifest, size_t size, struct error *err);

/* Reads and checks a whole folder. It follows no symbolic link inside it. */
bool capture_load(struct capture *capture, const char *folder, struct error *err);

void capture_free(struct capture *capture);

/* The memory after one run of a capture's launch: the captured run, or a replay. */
struct outcome {
    struct capture *capture;
    struct chunk_store *store;
    const uint32_t *after; /* as TABLE_AFTER, but in `store` */
    /* struct extent, sorted: where the run began with other bytes than the captured ones. Or NULL. */
    const struct buffer *poison;
};

static inline struct outcome captured_outcome(struct capture *capture)
{
    return (struct outcome){capture, &capture->store, CAPTURE_ITEMS(capture, TABLE_AFTER, uint32_t), NULL};
}

/* Some bytes of a region. */
struct region_part {
    uint32_t region;
    uint64_t offset;
    uint64_t size;
};

/* False only if the run left them as they were. */
bool outcome_may_differ(const struct outcome *outcome, struct region_part part);
bool outcome_read(const struct outcome *outcome, struct region_part part, bool after, char *into,
                  struct error *err);

#endif
