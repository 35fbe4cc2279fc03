/* The memory that the program's kernels may address. Changes go to the journal, in order with its launches.
 *
 * A pool, such as PyTorch's, divides the driver's allocations into pieces. Those are then listed in their
 * place. */
#ifndef NEUTRINO_HOOK_DEVICE_ALLOCATIONS_H
#define NEUTRINO_HOOK_DEVICE_ALLOCATIONS_H

#include "base/buffer.h"
#include "hook/device/allocated.h"
#include "hook/driver/driver.h"
#include "splice/spliced.h"
#include "store/frames.h"

/* `name` is NULL unless it is a module's variable, which each of its users adds and removes. */
void allocations_add(uint64_t base, uint64_t bytes, const char *name);

/* For cuMemMap. One array may span several mappings that adjoin. */
void allocations_add_mapping(uint64_t base, uint64_t bytes);

/* For memory of the driver's own pools, or a graph's. Like a mapping, it outlives every context. */
void allocations_add_pooled(uint64_t base, uint64_t bytes);

/* Removes those that start within the extent. */
void allocations_remove(uint64_t base, uint64_t bytes);
void allocations_remove_context(CUcontext context);

/* The rest of the allocations that the piece lies in is taken to be its pool's too, and unused. */
void allocations_add_piece(uint64_t base, uint64_t bytes);

/* Removes the pieces that start within the extent. */
void allocations_remove_pieces(uint64_t base, uint64_t bytes);

/* Each changes what starts at `base`, if anything does. */
void allocations_name(uint64_t base, struct text name);
void allocations_resize_piece(uint64_t base, uint64_t bytes);

/* For a pool that has only part of an allocation: the extent becomes unused, and what lies around it stays.
 */
void allocations_clear(uint64_t base, uint64_t bytes);

/* Undoes that: as much of the extent as the driver has allocated is in use again. */
void allocations_fill(uint64_t base, uint64_t bytes);

/* The memory that a framework's tensor at `address` is a view of. Its `bytes` are 0 if that is not known. */
struct frame_tensor allocations_find_tensor(uint64_t address);

/* What a kernel may reach through this argument. That is all memory, unless it is surely a pointer into one
 * allocation. */
struct region_allocation allocations_reach_of(uint64_t argument);

/* For unwritten.h: the allocation that a pointer is into may have been written; or another process may write
 * it from now on. */
void allocations_note_written(uint64_t address);
void allocations_note_exported(uint64_t address);

/* As allocated_copy. */
void allocations_copy_lists(struct allocated *copy, uint64_t known_edition);

/* Appends them in order as struct extent, with mappings that adjoin as one, and without variables. */
void allocations_list_apart(struct buffer *extents);

#endif
