#include "cpu/engine/memory/regions.h"

#include <stdlib.h>

static struct region **items_of(const struct region_list *list)
{
    return BUFFER_ITEMS(list->pointers, struct region *);
}

static size_t count_of(const struct region_list *list)
{
    return BUFFER_COUNT(list->pointers, struct region *);
}

static uint64_t end_of(const struct region *region)
{
    return region->allocation.address + region->allocation.size;
}

static size_t position_of(const struct region_list *list, uint64_t address)
{
    size_t low = 0, high = count_of(list);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (end_of(items_of(list)[middle]) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct region *regions_from(const struct region_list *list, uint64_t address)
{
    size_t position = position_of(list, address);
    return position < count_of(list) ? items_of(list)[position] : NULL;
}

struct region *regions_before(const struct region_list *list, uint64_t address)
{
    size_t position = position_of(list, address);
    return position ? items_of(list)[position - 1] : NULL;
}

struct region *regions_holding(const struct region_list *list, uint64_t address)
{
    struct region *region = regions_from(list, address);
    return region && region->allocation.address <= address ? region : NULL;
}

bool regions_overlap(const struct region_list *list, uint64_t address, uint64_t size)
{
    const struct region *region = regions_from(list, address);
    return size > UINT64_MAX - address || (region && region->allocation.address < address + size);
}

struct region *regions_add(struct region_list *list, struct region region)
{
    if (regions_overlap(list, region.allocation.address, region.allocation.size))
        return NULL;
    size_t position = position_of(list, region.allocation.address), count = count_of(list);
    struct region *copy = malloc(sizeof *copy);
    if (!copy || !buffer_extend(&list->pointers, sizeof(struct region *))) {
        list->pointers.failed = false;
        free(copy);
        return NULL;
    }
    *copy = region;
    struct region **at = items_of(list) + position;
    memmove(at + 1, at, (count - position) * sizeof(struct region *));
    *at = copy;
    return copy;
}

void regions_remove(struct region_list *list, const struct region *region)
{
    size_t position = position_of(list, region->allocation.address), left = count_of(list) - 1;
    struct region **at = items_of(list) + position;
    memmove(at, at + 1, (left - position) * sizeof(struct region *));
    buffer_truncate(&list->pointers, left * sizeof(struct region *));
}

uint64_t regions_find_room(const struct region_list *list, struct address_pool *pool, uint64_t size,
                           uint64_t alignment, uint64_t gap)
{
    if (size > pool->end - pool->start || alignment > pool->end - pool->start)
        return 0;
    for (int pass = 0; pass < 2; pass++) {
        uint64_t address = align_up((pass == 0 && pool->next ? pool->next : pool->start) + gap, alignment);
        while (address + size + gap <= pool->end) {
            if (!regions_overlap(list, address - gap, size + 2 * gap)) {
                pool->next = address + size;
                return address;
            }
            address = align_up(end_of(regions_from(list, address - gap)) + gap, alignment);
        }
    }
    return 0;
}
