/* Calls CUDA 12's runtime as a program built with that toolkit does. The offsets are those of 12.8's headers.
 */
#include "../../../programs/cases.h"

#include <dlfcn.h>

static void *find(const char *name)
{
    void *library = dlopen("libcudart.so.12", RTLD_NOW);
    void *function = library ? dlvsym(library, name, "libcudart.so.12") : NULL;
    EXPECT(function);
    return function;
}

static int int_at(const char *bytes, size_t offset)
{
    int value = 0;
    memcpy(&value, bytes + offset, sizeof value);
    return value;
}

CASE(lays_out_device_properties_as_cuda_12_does)
{
    _Alignas(8) char properties[1032];
    int (*get)(void *, int) = find("cudaGetDeviceProperties_v2");
    OK(get(properties, 0));
    EQUAL(8, int_at(properties, 360));
    EQUAL(2048, int_at(properties, 624));
    EQUAL(163 * 1024, int_at(properties, 696));
    EQUAL(1, int_at(properties, 744));
}

CASE(keeps_the_signatures_of_cuda_12)
{
    int (*allocate)(void **, size_t, unsigned) = find("cudaMallocManaged");
    int (*prefetch)(const void *, size_t, int, void *) = find("cudaMemPrefetchAsync_ptsz");
    int (*get_version)(int *) = find("cudaRuntimeGetVersion");
    int (*synchronize)(void) = find("cudaThreadSynchronize");
    void *memory = NULL;
    int version = 0;
    OK(allocate(&memory, 64, 1));
    OK(prefetch(memory, 64, -1, NULL));
    EQUAL(101, prefetch(memory, 64, 5, NULL));
    OK(synchronize());
    OK(get_version(&version));
    EQUAL(12, version / 1000);
}
