#include "cpu/driver/code/resting_text.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

static bool pack(struct resting_text *resting, struct text text)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = align_up((uintptr_t)text.at, page) - (uintptr_t)text.at;
    if (text.length < skipped + page)
        return false;
    size_t size = (text.length - skipped) / page * page, room = ZSTD_compressBound(size);
    void *scratch = malloc(room);
    size_t packed_size = scratch ? ZSTD_compress(scratch, room, text.at + skipped, size, 1) : 0;
    void *packed = scratch && !ZSTD_isError(packed_size) ? malloc(packed_size) : NULL;
    if (packed)
        *resting = (struct resting_text){.pages = (char *)text.at + skipped,
                                         .size = size,
                                         .packed = memcpy(packed, scratch, packed_size),
                                         .packed_size = packed_size};
    free(scratch);
    return packed != NULL;
}

void resting_text_rest(struct resting_text *resting, struct text text)
{
    if (resting->is_resting || (!resting->packed && !pack(resting, text)))
        return;
    resting->is_resting = true;
    madvise(resting->pages, resting->size, MADV_DONTNEED);
}

bool resting_text_wake(struct resting_text *resting)
{
    if (resting->is_resting && ZSTD_decompress(resting->pages, resting->size, resting->packed,
                                               resting->packed_size) == resting->size)
        resting->is_resting = false;
    return !resting->is_resting;
}

void resting_text_free(struct resting_text *resting)
{
    free(resting->packed);
}
