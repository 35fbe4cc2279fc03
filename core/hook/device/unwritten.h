/* The device memory that nothing but a probed kernel can have written since it was handed out. A lasting
 * shadow has marks only for that, and all other memory counts as marked.
 *
 * A write counts from the moment that the program asks for it, and each launch takes a copy of the list. So
 * copies need no work on the device, and what happens later does not reach a launch that is still queued. */
#ifndef NEUTRINO_HOOK_DEVICE_UNWRITTEN_H
#define NEUTRINO_HOOK_DEVICE_UNWRITTEN_H

#include "base/buffer.h"
#include "hook/driver/driver.h"

struct unwritten {
    uint64_t start;
    uint64_t end;
    uint64_t birth;   /* numbers its allocation, from 1 */
    uint32_t context; /* that has its marks, or 0 */
    uint32_t bias;    /* as in struct region_unwritten */
};

/* Rows of `width` bytes, in layers. */
struct written_box {
    uint64_t start;
    uint64_t width;
    uint64_t rows, row_pitch;
    uint64_t layers, layer_pitch;
};

/* Of any of the driver's structs for copies. An array as the target gives an empty box. */
#define WRITTEN_BY_COPY(copy, z, height, depth)                                                         \
    ((struct written_box){                                                                              \
        (copy)->dstDevice + (copy)->dstXInBytes + ((z) * (height) + (copy)->dstY) * (copy)->dstPitch,   \
        (copy)->dstMemoryType == CU_MEMORYTYPE_DEVICE || (copy)->dstMemoryType == CU_MEMORYTYPE_UNIFIED \
            ? (copy)->WidthInBytes                                                                      \
            : 0,                                                                                        \
        (copy)->Height, (copy)->dstPitch, (depth), (height) * (copy)->dstPitch})
#define WRITTEN_BY_3D_COPY(copy) WRITTEN_BY_COPY(copy, (copy)->dstZ, (copy)->dstHeight, (copy)->Depth)

static inline struct written_box written_by_memset(const CUDA_MEMSET_NODE_PARAMS *params)
{
    return (struct written_box){
        params->dst, params->width * params->elementSize, params->height, params->pitch, 1, 0};
}

/* Whether the run has a lasting shadow. If not, the rest do nothing. */
bool unwritten_is_followed(void);

/* Memory has been handed out. What is left of any allocation that it overlaps counts as written. */
void unwritten_add(uint64_t base, uint64_t bytes);

/* Each says what has been written, or freed. */
void unwritten_remove(uint64_t base, uint64_t bytes);
void unwritten_remove_box(struct written_box box);
void unwritten_remove_since(uint64_t birth);

static inline void unwritten_remove_all(void)
{
    unwritten_remove_since(0);
}

/* The birth of the next allocation. */
uint64_t unwritten_next_birth(void);

/* Appends as struct unwritten, in order, all of each allocation that overlaps the extent. */
void unwritten_list(uint64_t start, uint64_t end, struct buffer *list);

/* Says where the marks are of the allocation that `first` begins. */
void unwritten_place(const struct unwritten *first, uint64_t end);

/* Whether any of that allocation is left within the extent. */
bool unwritten_has(uint64_t birth, uint64_t start, uint64_t end);

#endif
