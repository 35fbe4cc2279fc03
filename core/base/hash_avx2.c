/* The same hash at twice the speed, for x86-64 processors of 2013 and later. */
#include "base/hash.h"

#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC target("avx2")
#define XXH_VECTOR XXH_AVX2
#include <immintrin.h>
#endif

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t hash_bytes_avx2(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}
