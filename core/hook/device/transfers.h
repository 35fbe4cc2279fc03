/* Describes copies and memsets, from a call's arguments or a graph's node. `operation` is left for the
 * caller. */
#ifndef NEUTRINO_HOOK_DEVICE_TRANSFERS_H
#define NEUTRINO_HOOK_DEVICE_TRANSFERS_H

#include "hook/driver/driver.h"
#include "store/frames.h"

/* One end of a copy, as the program gave it. */
struct copy_end {
    CUmemorytype type;
    uint64_t address;
};

/* Of any of the driver's structs for copies; `side` is src or dst. */
#define COPY_END(params, side)                                                                      \
    ((struct copy_end){(params)->side##MemoryType, (params)->side##MemoryType == CU_MEMORYTYPE_HOST \
                                                       ? (uintptr_t)(params)->side##Host            \
                                                       : (params)->side##Device})

/* `device` is the stream's. */
struct frame_copy transfer_copy(struct copy_end to, struct copy_end from, uint64_t bytes, uint32_t device);
struct frame_copy transfer_batched_box(const CUDA_MEMCPY3D_BATCH_OP *box, uint32_t device);
struct frame_memset transfer_memset(const CUDA_MEMSET_NODE_PARAMS *params);

#endif
