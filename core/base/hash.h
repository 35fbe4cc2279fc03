/* xxHash, compiled in, so that the preloaded library needs no libxxhash. */
#ifndef NEUTRINO_BASE_HASH_H
#define NEUTRINO_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

struct hash128 {
    uint64_t low;
    uint64_t high;
};

/* Both give the same value in every process and release. */
uint64_t hash_bytes(const void *data, size_t size);
struct hash128 hash_bytes128(const void *data, size_t size);

/* What hash_bytes calls for a long input, if the processor allows. */
uint64_t hash_bytes_avx2(const void *data, size_t size);

#endif
