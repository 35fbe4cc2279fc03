/* The fatbin container: a list of PTX texts and cubins, each for one target and perhaps compressed. */
#ifndef NEUTRINO_IMAGE_FATBIN_H
#define NEUTRINO_IMAGE_FATBIN_H

#include "base/buffer.h"
#include "image/bytes.h"
#include "image/image.h"

#define FATBIN_MAGIC 0xBA55ED50u
#define FATBIN_WRAPPER_MAGIC 0x466243B1u

/* No honest data unpacks to more than this many times its size, so a greater claim gets no memory. */
enum { LZ4_BEST_RATIO = 255, ZSTD_BEST_RATIO = 32768 };

enum entry_kind { ENTRY_PTX = 1, ENTRY_CUBIN = 2 };
enum entry_packing { PACKING_NONE, PACKING_LZ4, PACKING_ZSTD };

/* One piece of code. Bare PTX and a bare cubin are images of one entry. */
struct entry {
    uint32_t kind; /* an entry_kind, or another such as LTO IR */
    struct image_target target;
    enum entry_packing packing;
    struct bytes payload;
    uint64_t unpacked_size;
    struct text options;
    size_t position;  /* of the payload, for messages */
    uint32_t object;  /* 0 in the image itself, or from 1 the object that -rdc linked it from */
    bool is_own_text; /* the image owns the payload, and a NUL follows it */
};

/* The size that a fatbin's 16-byte header claims. */
uint64_t fatbin_size(const uint8_t *header);

/* Appends a `struct entry` to `entries` for each one. They borrow `fatbin`. */
bool fatbin_read(struct bytes fatbin, uint32_t object, struct buffer *entries, struct error *err);

/* Appends a fatbin with a cubin and its PTX, as our own reader takes it. False when out of memory. */
bool fatbin_write(struct buffer *out, struct image_target target, struct text cubin, struct text ptx);

/* Returns `entry->unpacked_size` bytes, which the caller has limited, and a NUL. The caller frees them. */
uint8_t *fatbin_unpack(const struct entry *entry, struct error *err);

#endif
