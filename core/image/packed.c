/* One choice of code as a file: a header, then its options, its reason for having no PTX, its cubin and each
 * unit's PTX. Every part is a zstd frame. */
#include "image/packed.h"

#include "image/cubin.h"
#include "image/fatbin.h"

#include <stdlib.h>
#include <zstd.h>

#define MAGIC "NTCODE\0\1"

enum { MOST_UNITS = 1 << 16, QUICK_LEVEL = 1 };

struct header {
    char magic[8];
    uint32_t sm;
    uint32_t unit_count;
    uint32_t suffix;
    uint32_t ptx_from_cubin;
};

struct unpacked {
    struct image_code code;
    struct arena arena;
};

struct unpacker {
    struct bytes rest;
    size_t allowance;
    struct arena *arena;
};

static void add_part(struct buffer *file, const void *data, size_t size)
{
    size_t start = file->length, most = ZSTD_compressBound(size);
    void *room = buffer_extend(file, most);
    size_t packed = room ? ZSTD_compress(room, most, data ? data : "", size, QUICK_LEVEL) : 0;
    file->failed |= ZSTD_isError(packed);
    if (!file->failed)
        buffer_truncate(file, start + packed);
}

bool image_code_pack(const struct image_code *code, struct buffer *file)
{
    struct header header = {MAGIC, code->target.sm, (uint32_t)code->unit_count, (uint8_t)code->target.suffix,
                            code->ptx_from_cubin};
    buffer_append(file, &header, sizeof header);
    add_part(file, code->ptxas_options, strlen(code->ptxas_options));
    add_part(file, code->why_no_ptx, code->why_no_ptx ? strlen(code->why_no_ptx) : 0);
    add_part(file, code->cubin, code->cubin_size);
    for (size_t i = 0; i < code->unit_count; i++)
        add_part(file, code->units[i].ptx, code->units[i].size);
    return !file->failed;
}

bool image_code_is_packed(const void *data, size_t size)
{
    return size >= sizeof(struct header) && memcmp(data, MAGIC, sizeof MAGIC - 1) == 0;
}

/* NUL-terminated, or NULL. */
static char *take_part(struct unpacker *from, size_t *size)
{
    size_t packed = ZSTD_findFrameCompressedSize(from->rest.at, from->rest.size);
    unsigned long long claimed = ZSTD_getFrameContentSize(from->rest.at, from->rest.size);
    bool is_credible =
        !ZSTD_isError(packed) && claimed <= from->allowance && claimed <= packed * ZSTD_BEST_RATIO;
    char *part = is_credible ? arena_alloc(from->arena, claimed + 1) : NULL;
    if (!part || ZSTD_decompress(part, claimed, from->rest.at, packed) != claimed)
        return NULL;
    part[claimed] = 0;
    *size = claimed;
    from->allowance -= claimed;
    from->rest = (struct bytes){from->rest.at + packed, from->rest.size - packed};
    return part;
}

static bool take_parts(struct unpacker *from, struct image_code *code)
{
    size_t size = 0;
    struct image_unit *units = arena_alloc(from->arena, (code->unit_count + 1) * sizeof *units);
    if (!units)
        return false;
    code->ptxas_options = take_part(from, &size);
    code->why_no_ptx = take_part(from, &size);
    code->cubin = take_part(from, &code->cubin_size);
    if (!code->ptxas_options || !code->why_no_ptx || !code->cubin)
        return false;
    for (size_t i = 0; i < code->unit_count; i++) {
        units[i].ptx = take_part(from, &size);
        if (!units[i].ptx)
            return false;
        units[i].size = strlen(units[i].ptx);
    }
    code->units = units;
    code->cubin = code->cubin_size ? code->cubin : NULL;
    code->ptx_from_cubin &= code->cubin != NULL;
    if (code->unit_count == 1) {
        code->ptx = units[0].ptx;
        code->ptx_size = units[0].size;
    }
    struct cubin cubin;
    if (code->cubin && cubin_open(&cubin, (struct bytes){code->cubin, code->cubin_size}, NULL)) {
        code->kernels = cubin_index_kernels(&cubin, from->arena);
        cubin_close(&cubin);
    }
    return true;
}

struct image_code *image_code_unpack(const void *data, size_t size, struct error *err)
{
    struct header header = {.unit_count = UINT32_MAX};
    if (image_code_is_packed(data, size))
        memcpy(&header, data, sizeof header);
    struct unpacked *unpacked = header.unit_count <= MOST_UNITS ? calloc(1, sizeof *unpacked) : NULL;
    if (unpacked) {
        unpacked->code = (struct image_code){.target = {header.sm, (char)header.suffix},
                                             .ptx_from_cubin = header.ptx_from_cubin,
                                             .unit_count = header.unit_count};
        struct unpacker from = {
            {(const uint8_t *)data + sizeof header, size - sizeof header}, IMAGE_MAX_BYTES, &unpacked->arena};
        if (take_parts(&from, &unpacked->code))
            return &unpacked->code;
        image_code_free(&unpacked->code);
    }
    error_set(err, "the saved code is damaged or cut short");
    return NULL;
}

void image_code_free(struct image_code *code)
{
    struct unpacked *unpacked = (struct unpacked *)code;
    if (unpacked)
        arena_free(&unpacked->arena);
    free(unpacked);
}
