#include "capture/chunks.h"

#include "base/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The lowest level that codes literals, which is all that floating-point data gains from. */
enum { LEVEL = 1, FRAME_BYTES = ZSTD_COMPRESSBOUND(CHUNK_BYTES) };

void chunks_open(struct chunk_store *store, int file, struct buffer *entries)
{
    *store = (struct chunk_store){.file = file, .entries = entries};
}

void chunks_close(struct chunk_store *store)
{
    if (!store->entries)
        return;
    close(store->file);
    table_free(&store->numbers);
    ZSTD_freeCCtx(store->compressor);
    ZSTD_freeDCtx(store->decompressor);
    free(store->frame);
    for (size_t i = 0; i < CHUNKS_CACHED; i++)
        free(store->cache[i].bytes);
    *store = (struct chunk_store){0};
}

static const struct capture_chunk *entry_of(const struct chunk_store *store, size_t number)
{
    return &BUFFER_ITEMS(*store->entries, struct capture_chunk)[number];
}

static bool allocate_frame(struct chunk_store *store, struct error *err)
{
    if (!store->frame)
        store->frame = malloc(FRAME_BYTES);
    return store->frame || error_set(err, "out of memory");
}

bool chunks_put(struct chunk_store *store, const void *data, size_t size, uint32_t *number, struct error *err)
{
    struct hash128 hash = hash_bytes128(data, size);
    uintptr_t known = (uintptr_t)table_get_id(&store->numbers, hash.low);
    if (known && entry_of(store, known - 1)->hash_high == hash.high &&
        entry_of(store, known - 1)->size == size) {
        *number = (uint32_t)known - 1;
        return true;
    }
    if (!store->compressor)
        store->compressor = ZSTD_createCCtx();
    if (!store->compressor || !allocate_frame(store, err))
        return error_set(err, "out of memory");
    size_t stored = ZSTD_compressCCtx(store->compressor, store->frame, FRAME_BYTES, data, size, LEVEL);
    if (ZSTD_isError(stored))
        return error_set(err, "cannot compress: %s", ZSTD_getErrorName(stored));
    if (!file_write_all(store->file, store->frame, stored))
        return error_set(err, "cannot write the memory to disk: %s", strerror(errno));
    struct capture_chunk entry = {hash.low,    hash.high,        hash_bytes(store->frame, stored),
                                  store->size, (uint32_t)stored, (uint32_t)size};
    store->size += stored;
    *number = (uint32_t)BUFFER_COUNT(*store->entries, struct capture_chunk);
    return (buffer_append(store->entries, &entry, sizeof entry) &&
            table_put_id(&store->numbers, hash.low, (void *)((uintptr_t)*number + 1))) ||
           error_set(err, "out of memory");
}

static bool damaged(struct error *err, size_t number)
{
    return error_set(err, CAPTURE_CHUNKS " is damaged: chunk %zu does not match its checksum", number);
}

static bool read_frame(struct chunk_store *store, size_t number, struct error *err)
{
    const struct capture_chunk *entry = entry_of(store, number);
    if (!allocate_frame(store, err))
        return false;
    if (entry->stored > FRAME_BYTES || entry->offset > INT64_MAX - FRAME_BYTES)
        return damaged(err, number);
    ssize_t got = pread(store->file, store->frame, entry->stored, (off_t)entry->offset);
    if (got < 0)
        return error_set(err, "cannot read " CAPTURE_CHUNKS ": %s", strerror(errno));
    return (got == entry->stored && hash_bytes(store->frame, entry->stored) == entry->checksum) ||
           damaged(err, number);
}

static bool decompress(struct chunk_store *store, uint32_t number, char **bytes, struct error *err)
{
    const struct capture_chunk *entry = entry_of(store, number);
    if (!*bytes)
        *bytes = malloc(CHUNK_BYTES);
    if (!store->decompressor)
        store->decompressor = ZSTD_createDCtx();
    if (!*bytes || !store->decompressor)
        return error_set(err, "out of memory");
    if (!read_frame(store, number, err))
        return false;
    size_t size = ZSTD_decompressDCtx(store->decompressor, *bytes, CHUNK_BYTES, store->frame, entry->stored);
    return size == entry->size || damaged(err, number);
}

const char *chunks_get(struct chunk_store *store, uint32_t number, struct error *err)
{
    for (size_t i = 0; i < CHUNKS_CACHED; i++)
        if (store->cache[i].number == number + 1)
            return store->cache[i].bytes;
    unsigned slot = store->oldest++ % CHUNKS_CACHED;
    bool ok = decompress(store, number, &store->cache[slot].bytes, err);
    store->cache[slot].number = ok ? number + 1 : 0;
    return ok ? store->cache[slot].bytes : NULL;
}

bool chunks_verify(struct chunk_store *store, struct error *err)
{
    size_t count = BUFFER_COUNT(*store->entries, struct capture_chunk);
    uint64_t expected = 0;
    struct stat status = {0};
    for (size_t i = 0; i < count; i++) {
        if (entry_of(store, i)->offset != expected)
            return damaged(err, i);
        expected += entry_of(store, i)->stored;
    }
    if (fstat(store->file, &status) != 0 || (uint64_t)status.st_size != expected)
        return error_set(err, CAPTURE_CHUNKS " is damaged: it has %jd bytes, and should have %" PRIu64,
                         (intmax_t)status.st_size, expected);
    for (size_t i = 0; i < count; i++)
        if (!read_frame(store, i, err))
            return false;
    return true;
}
