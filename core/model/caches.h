/* A GPU's caches: an L1 for each SM, and the L2 that they share. docs/internals/model.md gives the rules.
 * A line is an address over LINE_BYTES, and a set of its sectors is a mask of four bits. */
#ifndef NEUTRINO_MODEL_CACHES_H
#define NEUTRINO_MODEL_CACHES_H

#include <stdbool.h>
#include <stdint.h>

enum { SECTOR_BYTES = 32, LINE_BYTES = 128, ALL_SECTORS = 15 };

enum touch {
    TOUCH_LOAD,
    TOUCH_STORE,
    TOUCH_ATOMIC,
    TOUCH_PAST_L1 = 4, /* added to any of those */
};

/* A zeroed one has no room, and may be freed. */
struct tags {
    uint64_t *entries; /* each set's, from the most recently used */
    void *memory;      /* in which they lie */
    uint64_t room;
    uint32_t sets;
    uint32_t ways;
};

/* Empties it, and makes it hold that many lines, or at least one. False if memory ran out. */
bool tags_reset(struct tags *tags, uint64_t lines);
void tags_free(struct tags *tags);

/* Neighbouring lines spread evenly over the sets. Folding the upper bits in does the same for rows whose
 * length is a power of two. The multiplier is the fraction of the square root of 2. In a large cache, runs of
 * lines take neighbouring sets, which the host reads much faster. */
static inline uint64_t *tags_set(const struct tags *tags, uint64_t line)
{
    enum { MANY_SETS = 4096, RUN_BITS = 5 };
    uint32_t shift = tags->sets >= MANY_SETS ? RUN_BITS : 0, run = (uint32_t)(line >> shift);
    uint32_t fraction = (run ^ run >> 5 ^ run >> 10) * UINT32_C(0x6a09e667);
    uint64_t set = ((uint64_t)fraction * tags->sets >> 32) + (line & ((1u << shift) - 1));
    return tags->entries + (set < tags->sets ? set : set - tags->sets) * tags->ways;
}

static inline uint32_t count_sectors(uint32_t sectors)
{
    return UINT64_C(0x4332322132212110) >> 4 * sectors & 7;
}

struct l1_outcome {
    uint8_t hits;
    uint8_t passed; /* on to L2 */
};

/* `warp` tells warps apart by its low 16 bits. */
struct l1_outcome l1_touch(struct tags *l1, uint64_t line, uint32_t sectors, enum touch touch, uint32_t warp);

struct l2 {
    struct tags halves[2];
    uint32_t half_count;
};

bool l2_reset(struct l2 *l2, uint64_t lines, uint32_t half_count);
void l2_free(struct l2 *l2);

/* The half that is joined to the line's DRAM. */
static inline uint32_t l2_home(const struct l2 *l2, uint64_t line)
{
    return (uint32_t)__builtin_parity((uint32_t)line >> 5) & (l2->half_count - 1);
}

/* Has the host fetch the line's tags, of which there are more than its own caches hold. */
static inline __attribute__((always_inline)) void l2_expect(const struct l2 *l2, uint64_t line)
{
    const uint64_t *set = tags_set(l2->halves, line);
    __builtin_prefetch(set);
    __builtin_prefetch(l2->halves[l2->half_count - 1].entries + (set - l2->halves->entries));
}

/* Counts of sectors. Each of up to two lines that are pushed out is charged to its last writer. */
struct l2_outcome {
    uint32_t read;
    uint16_t written[2];
    uint32_t writers[2];
};

/* `writer` is the caller's own number for whoever stores. */
struct l2_outcome l2_touch(struct l2 *l2, uint32_t sm, uint64_t line, uint32_t sectors, enum touch touch,
                           uint16_t writer);

/* Where those sectors are, without changing anything. */
struct l2_places {
    uint8_t far; /* only in the half that this SM is not beside */
    uint8_t absent;
};

struct l2_places l2_find(const struct l2 *l2, uint32_t sm, uint64_t line, uint32_t sectors);

#endif
