/* The memory that maps live in. It is reused from launch to launch, and capped in each context. */
#ifndef NEUTRINO_HOOK_MAPS_POOL_H
#define NEUTRINO_HOOK_MAPS_POOL_H

#include "hook/device/context.h"

struct block {
    CUdeviceptr address;
    char *host; /* for mapped host memory, else NULL */
    uint64_t bytes;
};

/* When the cap is reached, waits for earlier launches to give theirs back, but only while they keep
 * finishing. */
bool pool_take(struct context *context, uint64_t bytes, bool in_host_memory, struct block *block,
               struct error *err);

/* Does nothing with a zeroed block. */
void pool_return(struct context *context, struct block block);

/* Frees what the current context's pool holds, once its launches have finished. False if that was nothing. */
bool pool_give_back(void);

#endif
