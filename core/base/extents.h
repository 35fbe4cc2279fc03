/* Finds which of some extents of memory a word points into. */
#ifndef NEUTRINO_BASE_EXTENTS_H
#define NEUTRINO_BASE_EXTENTS_H

#include "base/buffer.h"

#include <stdint.h>
#include <stdlib.h>

struct extent {
    uint64_t address;
    uint64_t size;
    uint64_t value; /* the user's */
};

static inline int extent_order(const void *left, const void *right)
{
    const struct extent *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static inline void extents_sort(struct buffer *extents)
{
    if (extents->length)
        qsort(extents->data, BUFFER_COUNT(*extents, struct extent), sizeof(struct extent), extent_order);
}

/* How many of the sorted extents start at or below `address`. */
static inline size_t extents_up_to(const struct buffer *extents, uint64_t address)
{
    const struct extent *items = BUFFER_ITEMS(*extents, const struct extent);
    size_t low = 0, high = BUFFER_COUNT(*extents, struct extent);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (items[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* After any that start at the same address. */
static inline bool extents_insert(struct buffer *extents, struct extent extent)
{
    size_t place = extents_up_to(extents, extent.address), count = BUFFER_COUNT(*extents, struct extent);
    if (!buffer_extend(extents, sizeof extent))
        return false;
    struct extent *items = BUFFER_ITEMS(*extents, struct extent);
    memmove(&items[place + 1], &items[place], (count - place) * sizeof extent);
    items[place] = extent;
    return true;
}

/* A pointer may be one past the end of its extent. Most words of data fail the first test. */
static inline struct extent *extents_find(const struct buffer *extents, uint64_t word)
{
    struct extent *items = BUFFER_ITEMS(*extents, struct extent);
    size_t count = BUFFER_COUNT(*extents, struct extent);
    if (count == 0 ||
        word - items[0].address > items[count - 1].address + items[count - 1].size - items[0].address)
        return NULL;
    size_t below = extents_up_to(extents, word);
    return below && word - items[below - 1].address <= items[below - 1].size ? &items[below - 1] : NULL;
}

static inline uint64_t word_at(const void *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

#endif
