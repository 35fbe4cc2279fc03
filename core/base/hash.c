#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t hash_bytes(const void *data, size_t size)
{
#ifdef __x86_64__
    enum { LONG = 4096 };
    if (size >= LONG && __builtin_cpu_supports("avx2"))
        return hash_bytes_avx2(data, size);
#endif
    return XXH3_64bits(data, size);
}

struct hash128 hash_bytes128(const void *data, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(data, size);
    return (struct hash128){hash.low64, hash.high64};
}
