/* The arguments that made each of the program's tensor maps, kept only when a capture is wanted. */
#ifndef NEUTRINO_HOOK_DEVICE_TENSOR_RECIPES_H
#define NEUTRINO_HOOK_DEVICE_TENSOR_RECIPES_H

#include "base/buffer.h"
#include "capture/format.h"

/* The arrays are those that the driver has just accepted. */
void tensor_recipes_add(const void *map, struct capture_tensor_map recipe, const uint64_t *sizes,
                        const uint64_t *strides, const uint32_t *steps);
void tensor_recipes_move(const void *before, const void *after, uint64_t address);

/* Appends a struct capture_tensor_map for each map among bytes that lie at `address`, with its offset there.
 */
void tensor_recipes_find(const char *bytes, size_t size, uint64_t address, struct buffer *found);

#endif
