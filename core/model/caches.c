#include "model/caches.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* A set is then one line of the host's cache. Only a tiny cache has another number of ways. */
enum { WAYS = 8, SET_BYTES = WAYS * sizeof(uint64_t) };

/* An entry is a tag, 16 bits for its last writer, 4 for the sectors that were written, and 4 for those held.
 */
enum { WRITTEN_SHIFT = 4, WRITER_SHIFT = 8, TAG_SHIFT = 24 };

bool tags_reset(struct tags *tags, uint64_t lines)
{
    tags->sets = (uint32_t)larger(lines / WAYS, 1);
    tags->ways = (uint32_t)larger((lines + tags->sets / 2) / tags->sets, 1);
    uint64_t wanted = (uint64_t)tags->sets * tags->ways;
    if (wanted <= tags->room) {
        memset(tags->entries, 0, wanted * sizeof *tags->entries);
        return true;
    }
    free(tags->memory);
    char *memory = tags->memory = calloc(wanted + WAYS, sizeof *tags->entries);
    tags->entries = memory ? (uint64_t *)(void *)(memory + -(uintptr_t)memory % SET_BYTES) : NULL;
    tags->room = memory ? wanted : 0;
    return memory != NULL;
}

void tags_free(struct tags *tags)
{
    free(tags->memory);
    *tags = (struct tags){0};
}

static bool is_of(uint64_t entry, uint64_t line)
{
    return entry >> TAG_SHIFT == line << TAG_SHIFT >> TAG_SHIFT;
}

ALWAYS_INLINE uint32_t held_in(const uint64_t *set, uint32_t ways, uint64_t line)
{
#pragma GCC unroll 8
    for (uint32_t way = 0; way < ways; way++)
        if (is_of(set[way], line))
            return set[way] & ALL_SECTORS;
    return 0;
}

ALWAYS_INLINE uint32_t held_sectors(const struct tags *tags, uint64_t line)
{
    const uint64_t *set = tags_set(tags, line);
    return tags->ways == WAYS ? held_in(set, WAYS, line) : held_in(set, tags->ways, line);
}

/* Moves the entries before the line's down by one. Returns the line's, or else the last. */
ALWAYS_INLINE uint64_t take_out(uint64_t *set, uint32_t ways, uint64_t line)
{
    uint64_t moving = set[0];
#pragma GCC unroll 8
    for (uint32_t way = 1; way < ways; way++) {
        if (is_of(moving, line))
            break;
        uint64_t next = set[way];
        set[way] = moving;
        moving = next;
    }
    return moving;
}

/* Makes the line the most recent of its set. `evicted` gets the entry that had to go, or 0. */
ALWAYS_INLINE uint64_t *use(struct tags *tags, uint64_t line, uint64_t *evicted)
{
    uint64_t *set = tags_set(tags, line);
    uint64_t taken = tags->ways == WAYS ? take_out(set, WAYS, line) : take_out(set, tags->ways, line);
    *evicted = is_of(taken, line) ? 0 : taken;
    set[0] = is_of(taken, line) ? taken : line << TAG_SHIFT;
    return set;
}

static uint32_t written_of(uint64_t entry)
{
    return entry >> WRITTEN_SHIFT & ALL_SECTORS;
}

static uint16_t writer_of(uint64_t entry)
{
    return (uint16_t)(entry >> WRITER_SHIFT);
}

static void set_written(uint64_t *entry, uint32_t sectors, uint16_t writer)
{
    *entry = (*entry >> TAG_SHIFT << TAG_SHIFT) | (uint64_t)writer << WRITER_SHIFT |
             sectors << WRITTEN_SHIFT | (*entry & ALL_SECTORS);
}

struct l1_outcome l1_touch(struct tags *l1, uint64_t line, uint32_t sectors, enum touch touch, uint32_t warp)
{
    if (touch != TOUCH_LOAD && touch != TOUCH_STORE)
        return (struct l1_outcome){0, (uint8_t)sectors};
    uint64_t evicted, *entry = use(l1, line, &evicted);
    uint32_t hits = *entry & sectors;
    *entry |= sectors;
    if (touch == TOUCH_LOAD) {
        set_written(entry, 0, 0);
        return (struct l1_outcome){(uint8_t)hits, (uint8_t)(sectors & ~hits)};
    }
    /* A store is written through, but every other one that a warp makes to a sector joins the one before. */
    uint32_t waiting = writer_of(*entry) == (uint16_t)warp ? written_of(*entry) : 0;
    set_written(entry, waiting ^ sectors, (uint16_t)warp);
    return (struct l1_outcome){(uint8_t)hits, (uint8_t)(sectors & ~waiting)};
}

bool l2_reset(struct l2 *l2, uint64_t lines, uint32_t half_count)
{
    l2->half_count = half_count;
    return tags_reset(&l2->halves[0], lines / half_count) &&
           (half_count == 1 || tags_reset(&l2->halves[1], lines / half_count));
}

void l2_free(struct l2 *l2)
{
    tags_free(&l2->halves[0]);
    tags_free(&l2->halves[1]);
}

ALWAYS_INLINE uint64_t *use_in_half(struct tags *half, uint64_t line, struct l2_outcome *outcome, int index)
{
    uint64_t evicted, *entry = use(half, line, &evicted);
    outcome->written[index] = (uint16_t)count_sectors(written_of(evicted));
    outcome->writers[index] = writer_of(evicted);
    return entry;
}

struct l2_outcome l2_touch(struct l2 *l2, uint32_t sm, uint64_t line, uint32_t sectors, enum touch touch,
                           uint16_t writer)
{
    struct l2_outcome outcome = {0};
    uint32_t home = l2_home(l2, line), near = sm & (l2->half_count - 1), missing = sectors;
    touch &= ~TOUCH_PAST_L1;
    if (touch == TOUCH_LOAD && near != home) {
        uint64_t *copy = use_in_half(&l2->halves[near], line, &outcome, 1);
        missing &= ~*copy;
        *copy |= sectors;
    }
    if (missing) {
        uint64_t *entry = use_in_half(&l2->halves[home], line, &outcome, 0);
        uint32_t asked = missing;
        missing = touch == TOUCH_STORE ? 0 : asked & ~*entry;
        *entry |= asked;
        if (touch != TOUCH_LOAD)
            set_written(entry, written_of(*entry) | sectors, writer);
    }
    outcome.read = count_sectors(missing);
    return outcome;
}

struct l2_places l2_find(const struct l2 *l2, uint32_t sm, uint64_t line, uint32_t sectors)
{
    uint32_t home = l2_home(l2, line), near = sm & (l2->half_count - 1);
    uint32_t missing = sectors & ~held_sectors(&l2->halves[near], line);
    uint32_t far = missing && near != home ? missing & held_sectors(&l2->halves[home], line) : 0;
    return (struct l2_places){(uint8_t)far, (uint8_t)(missing & ~far)};
}
