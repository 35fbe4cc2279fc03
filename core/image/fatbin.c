#include "image/fatbin.h"

#include <inttypes.h>
#include <lz4.h>
#include <stdlib.h>
#include <zstd.h>

enum { HEADER_SIZE = 16, ENTRY_HEADER_SIZE = 64 };

/* Offsets in an entry's header. */
enum {
    AT_KIND = 0,
    AT_HEADER_SIZE = 4,
    AT_PADDED_SIZE = 8,
    AT_PACKED_SIZE = 16,
    AT_OPTIONS = 20,
    AT_ARCHITECTURE = 28,
    AT_FLAGS = 40,
    AT_UNPACKED_SIZE = 56,
};

enum { FLAG_LZ4 = 0x2000, FLAG_ZSTD = 0x8000, FLAG_TARGET_A = 0x100000, FLAG_TARGET_F = 0x200000 };

uint64_t fatbin_size(const uint8_t *header)
{
    return read_u16(header + 6) + read_u64(header + 8);
}

/* The options are a courtesy of the compiler, so a bad pointer to them only loses them. */
static struct text read_options(const uint8_t *header, uint32_t header_size)
{
    uint32_t pair = read_u32(header + AT_OPTIONS);
    if (pair == 0 || !lies_within(header_size, pair, 8))
        return text_of("");
    uint32_t offset = read_u32(header + pair), length = read_u32(header + pair + 4);
    if (!lies_within(header_size, offset, length))
        return text_of("");
    const char *options = (const char *)header + offset;
    return (struct text){options, strnlen(options, length)};
}

static bool read_packing(const uint8_t *header, struct entry *entry, struct error *err)
{
    uint64_t flags = read_u64(header + AT_FLAGS);
    entry->unpacked_size = entry->payload.size;
    if (!(flags & (FLAG_LZ4 | FLAG_ZSTD)))
        return true;
    uint32_t packed = read_u32(header + AT_PACKED_SIZE);
    if (packed > entry->payload.size)
        return error_set(err, "corrupt fatbin at byte %zu: %u compressed bytes in a payload of %zu",
                         entry->position, packed, entry->payload.size);
    entry->packing = flags & FLAG_ZSTD ? PACKING_ZSTD : PACKING_LZ4;
    entry->payload.size = packed;
    entry->unpacked_size = read_u64(header + AT_UNPACKED_SIZE);
    return true;
}

/* Reads the entry at `*offset` and moves past it. */
static bool read_entry(struct bytes fatbin, size_t *offset, struct entry *entry, struct error *err)
{
    if (!lies_within(fatbin.size, *offset, ENTRY_HEADER_SIZE))
        return error_set(err, "truncated fatbin at byte %zu: no room for an entry's header", *offset);
    const uint8_t *header = fatbin.at + *offset;
    uint32_t header_size = read_u32(header + AT_HEADER_SIZE);
    uint64_t padded_size = read_u64(header + AT_PADDED_SIZE), flags = read_u64(header + AT_FLAGS);
    if (header_size < ENTRY_HEADER_SIZE || !lies_within(fatbin.size, *offset, header_size))
        return error_set(err, "corrupt fatbin at byte %zu: an entry's header claims %u bytes", *offset,
                         header_size);
    entry->position = *offset + header_size;
    if (!lies_within(fatbin.size, entry->position, padded_size))
        return error_set(err, "corrupt fatbin at byte %zu: an entry claims %" PRIu64 " bytes, and %zu remain",
                         *offset, padded_size, fatbin.size - entry->position);
    entry->kind = read_u16(header + AT_KIND);
    entry->target.sm = read_u32(header + AT_ARCHITECTURE);
    if (flags & (FLAG_TARGET_A | FLAG_TARGET_F))
        entry->target.suffix = flags & FLAG_TARGET_A ? 'a' : 'f';
    entry->options = entry->kind == ENTRY_PTX ? read_options(header, header_size) : text_of("");
    entry->payload = (struct bytes){fatbin.at + entry->position, padded_size};
    *offset = entry->position + padded_size;
    return read_packing(header, entry, err);
}

bool fatbin_read(struct bytes fatbin, uint32_t object, struct buffer *entries, struct error *err)
{
    if (fatbin.size < HEADER_SIZE)
        return error_set(err, "truncated fatbin at byte %zu: its header needs 16 bytes", fatbin.size);
    size_t offset = read_u16(fatbin.at + 6);
    uint64_t body = read_u64(fatbin.at + 8);
    if (read_u32(fatbin.at) != FATBIN_MAGIC || offset < HEADER_SIZE)
        return error_set(err, "corrupt fatbin at byte 0: not a fatbin's header");
    if (!lies_within(fatbin.size, offset, body))
        return error_set(err, "truncated fatbin at byte %zu: its header promises %" PRIu64 " bytes of code",
                         fatbin.size, body);
    fatbin.size = offset + body;
    while (offset < fatbin.size) {
        struct entry entry = {.object = object};
        if (!read_entry(fatbin, &offset, &entry, err))
            return false;
        if (!buffer_append(entries, &entry, sizeof entry))
            return error_set(err, "out of memory");
    }
    return true;
}

static void write_entry(struct buffer *out, uint16_t kind, struct image_target target, struct text payload)
{
    uint8_t header[ENTRY_HEADER_SIZE] = {0};
    uint64_t padded = align_up(payload.length + 1, sizeof(uint64_t));
    uint64_t flags = (target.suffix == 'a' ? FLAG_TARGET_A : 0) | (target.suffix == 'f' ? FLAG_TARGET_F : 0);
    memcpy(header + AT_KIND, &kind, sizeof kind);
    memcpy(header + AT_HEADER_SIZE, &(uint32_t){ENTRY_HEADER_SIZE}, sizeof(uint32_t));
    memcpy(header + AT_PADDED_SIZE, &padded, sizeof padded);
    memcpy(header + AT_ARCHITECTURE, &target.sm, sizeof target.sm);
    memcpy(header + AT_FLAGS, &flags, sizeof flags);
    buffer_append(out, header, sizeof header);
    buffer_add_text(out, payload);
    buffer_append(out, &(uint64_t){0}, padded - payload.length);
}

bool fatbin_write(struct buffer *out, struct image_target target, struct text cubin, struct text ptx)
{
    struct {
        uint32_t magic;
        uint16_t version;
        uint16_t size;
        uint64_t body;
    } header = {FATBIN_MAGIC, 1, HEADER_SIZE, 0};
    size_t start = out->length;
    buffer_append(out, &header, sizeof header);
    write_entry(out, ENTRY_CUBIN, target, cubin);
    write_entry(out, ENTRY_PTX, target, ptx);
    if (out->failed)
        return false;
    header.body = out->length - start - sizeof header;
    memcpy(out->data + start, &header, sizeof header);
    return true;
}

static bool size_is_credible(const struct entry *entry)
{
    if (entry->packing == PACKING_LZ4)
        return entry->unpacked_size <= entry->payload.size * LZ4_BEST_RATIO;
    if (entry->packing == PACKING_NONE)
        return true;
    unsigned long long framed = ZSTD_getFrameContentSize(entry->payload.at, entry->payload.size);
    return entry->unpacked_size <= entry->payload.size * ZSTD_BEST_RATIO &&
           (framed == ZSTD_CONTENTSIZE_UNKNOWN || framed == entry->unpacked_size);
}

static bool unpack_into(const struct entry *entry, uint8_t *out)
{
    struct bytes in = entry->payload;
    switch (entry->packing) {
    case PACKING_LZ4:
        return LZ4_decompress_safe((const char *)in.at, (char *)out, (int)in.size,
                                   (int)entry->unpacked_size) == (int)entry->unpacked_size;
    case PACKING_ZSTD:
        return ZSTD_decompress(out, entry->unpacked_size, in.at, in.size) == entry->unpacked_size;
    case PACKING_NONE:
        break;
    }
    memcpy(out, in.at, in.size);
    return true;
}

uint8_t *fatbin_unpack(const struct entry *entry, struct error *err)
{
    uint8_t *out = NULL;
    if (size_is_credible(entry)) {
        out = malloc(entry->unpacked_size + 1);
        if (!out) {
            error_set(err, "out of memory");
            return NULL;
        }
        out[entry->unpacked_size] = 0;
        if (unpack_into(entry, out))
            return out;
    }
    free(out);
    error_set(err, "corrupt fatbin at byte %zu: the data does not decompress to its %" PRIu64 " bytes",
              entry->position, entry->unpacked_size);
    return NULL;
}
