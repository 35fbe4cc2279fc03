/* The memory that the program's kernels may address. Changes go to the journal, in order with its launches.
 */
#ifndef NEUTRINO_HOOK_ALLOCATIONS_H
#define NEUTRINO_HOOK_ALLOCATIONS_H

#include "base/buffer.h"
#include "hook/driver.h"

/* `name` is NULL unless it is a module's variable, which each of its users adds and removes. */
void allocations_add(uint64_t base, uint64_t bytes, const char *name);

/* For cuMemMap. One array may span several mappings that adjoin. */
void allocations_add_mapping(uint64_t base, uint64_t bytes);

/* For a pool's or a graph's memory. Like a mapping, it outlives every context. */
void allocations_add_pooled(uint64_t base, uint64_t bytes);

/* Removes those that start within the range. */
void allocations_remove(uint64_t base, uint64_t bytes);
void allocations_remove_context(CUcontext context);

/* Appends them to `table` in order, as struct region_allocation. */
void allocations_list(struct buffer *table);

/* Likewise as struct address_range, but joining only mappings, and without variables. */
void allocations_list_apart(struct buffer *ranges);

#endif
