/* The addresses that are allocated, as nt.allocated searches them. Mappings that adjoin are joined, since
 * one array may span them.
 *
 * They are kept as a long list that seldom changes, and two short ones of the changes since. So a launch need
 * send only the short ones to the device. */
#ifndef NEUTRINO_HOOK_DEVICE_ALLOCATED_H
#define NEUTRINO_HOOK_DEVICE_ALLOCATED_H

#include "base/buffer.h"
#include "splice/spliced.h"

/* Each list holds struct region_allocation, in order. */
struct allocated {
    struct buffer older;
    struct buffer released; /* those of `older` that no longer hold */
    struct buffer recent;
    uint64_t edition; /* of `older` */
};

/* The next three are for allocations.c, under its lock. The extents that are added never overlap, and one
 * that is removed was added. */
void allocated_add(uint64_t start, uint64_t end, bool joins_before, bool joins_after);
void allocated_remove(uint64_t start, uint64_t end);

/* Fills in a zeroed `copy`, which the caller frees. It leaves out `older` if that is still `known_edition`.
 */
void allocated_copy(struct allocated *copy, uint64_t known_edition);
void allocated_free(struct allocated *copy);

/* At least as many pages of SHADOW_PAGE_BYTES as they touch. */
uint64_t allocated_pages(void);

static inline uint64_t pages_touched(uint64_t start, uint64_t end)
{
    return (end - 1) / SHADOW_PAGE_BYTES - start / SHADOW_PAGE_BYTES + 1;
}

#endif
