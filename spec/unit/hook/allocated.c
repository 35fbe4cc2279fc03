/* Allocates and frees extents that often adjoin, and compares the lists of core/hook/device/allocated.c with
 * an array of who holds each cell. Prints how many answers agreed, and how often the long list was rebuilt.
 */
#include "hook/device/allocated.h"

#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 20000, STEPS = 60000, STEPS_PER_CHECK = 200, LONGEST = 6 };

/* The start of the extent that holds each cell, or 0. */
static uint64_t holders[CELLS + 2 * LONGEST];

static const struct region_allocation *holding(const struct buffer *list, uint64_t cell)
{
    for (size_t i = 0; i < BUFFER_COUNT(*list, struct region_allocation); i++) {
        const struct region_allocation *extent = BUFFER_ITEMS(*list, struct region_allocation) + i;
        if (i > 0 && extent[-1].end > extent->start)
            exit(2);
        if (extent->start <= cell && cell < extent->end)
            return extent;
    }
    return NULL;
}

/* Where the allocated cells from this one on end. */
static uint64_t listed_end(const struct allocated *lists, uint64_t cell)
{
    const struct region_allocation *found = holding(&lists->recent, cell);
    if (!found && !holding(&lists->released, cell))
        found = holding(&lists->older, cell);
    return found ? found->end : cell;
}

static void change(uint64_t cell, uint64_t length)
{
    uint64_t holder = holders[cell], start = holder ? holder : cell, end = start;
    while (holders[end] == holder && (holder || end < start + length))
        holders[end++] = holder ? 0 : start;
    if (holder)
        allocated_remove(start, end);
    else
        allocated_add(start, end, true, true);
}

int main(void)
{
    unsigned seed = 1, agreed = 0;
    uint64_t edition = 0;
    for (int step = 1; step <= STEPS; step++) {
        change(1 + (uint64_t)rand_r(&seed) % CELLS, 1 + (uint64_t)rand_r(&seed) % LONGEST);
        if (step % STEPS_PER_CHECK)
            continue;
        struct allocated lists = {0};
        allocated_copy(&lists, 0);
        for (int question = 0; question < 100; question++) {
            uint64_t cell = 1 + (uint64_t)rand_r(&seed) % CELLS, end = cell;
            while (holders[end])
                end++;
            agreed += listed_end(&lists, cell) == end;
        }
        edition = lists.edition;
        allocated_free(&lists);
    }
    printf("%u %u\n", agreed, (unsigned)edition);
    return 0;
}
