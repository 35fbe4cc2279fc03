/* Finds which of some ranges of addresses a word points into. */
#ifndef NEUTRINO_CAPTURE_RANGES_H
#define NEUTRINO_CAPTURE_RANGES_H

#include "base/buffer.h"

#include <stdint.h>
#include <stdlib.h>

struct address_range {
    uint64_t address;
    uint64_t size;
    uint64_t value; /* the user's */
};

static inline int address_range_order(const void *left, const void *right)
{
    const struct address_range *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static inline void address_ranges_sort(struct buffer *ranges)
{
    if (ranges->length)
        qsort(ranges->data, BUFFER_COUNT(*ranges, struct address_range), sizeof(struct address_range),
              address_range_order);
}

/* How many of the sorted ranges start at or below `address`. */
static inline size_t address_ranges_up_to(const struct buffer *ranges, uint64_t address)
{
    const struct address_range *items = BUFFER_ITEMS(*ranges, const struct address_range);
    size_t low = 0, high = BUFFER_COUNT(*ranges, struct address_range);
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
static inline bool address_ranges_insert(struct buffer *ranges, struct address_range range)
{
    size_t place = address_ranges_up_to(ranges, range.address),
           count = BUFFER_COUNT(*ranges, struct address_range);
    if (!buffer_extend(ranges, sizeof range))
        return false;
    struct address_range *items = BUFFER_ITEMS(*ranges, struct address_range);
    memmove(&items[place + 1], &items[place], (count - place) * sizeof range);
    items[place] = range;
    return true;
}

/* A pointer may be one past the end of its range. Most words of data fail the first test. */
static inline struct address_range *address_ranges_find(const struct buffer *ranges, uint64_t word)
{
    struct address_range *items = BUFFER_ITEMS(*ranges, struct address_range);
    size_t count = BUFFER_COUNT(*ranges, struct address_range);
    if (count == 0 ||
        word - items[0].address > items[count - 1].address + items[count - 1].size - items[0].address)
        return NULL;
    size_t below = address_ranges_up_to(ranges, word);
    return below && word - items[below - 1].address <= items[below - 1].size ? &items[below - 1] : NULL;
}

static inline uint64_t word_at(const void *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

#endif
