/* Pieces of memory, compressed into one file, in which equal pieces are stored once. */
#ifndef NEUTRINO_CAPTURE_CHUNKS_H
#define NEUTRINO_CAPTURE_CHUNKS_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/table.h"
#include "capture/format.h"

#include <zstd.h>

enum { CHUNKS_CACHED = 4 };

struct chunk_store {
    int file;
    struct buffer *entries; /* struct capture_chunk; borrowed */
    uint64_t size;          /* of what has been put */
    struct table numbers;   /* plus 1, by the low half of the hash */
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    char *frame;
    struct {
        uint32_t number; /* plus 1 */
        char *bytes;
    } cache[CHUNKS_CACHED];
    unsigned oldest;
};

/* Takes `file`. A zeroed store needs no closing. */
void chunks_open(struct chunk_store *store, int file, struct buffer *entries);
void chunks_close(struct chunk_store *store);

/* `size` is from 1 to CHUNK_BYTES. */
bool chunks_put(struct chunk_store *store, const void *data, size_t size, uint32_t *number,
                struct error *err);

/* The contents, until the next call. NULL sets `err`. */
const char *chunks_get(struct chunk_store *store, uint32_t number, struct error *err);

/* Checks every byte of the file against the entries, without decompressing. */
bool chunks_verify(struct chunk_store *store, struct error *err);

#endif
