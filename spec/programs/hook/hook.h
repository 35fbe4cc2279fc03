/* What the hook's cases share. Each checks its own results, so it also passes without Neutrino. */
#ifndef NEUTRINO_SPEC_HOOK_H
#define NEUTRINO_SPEC_HOOK_H

#include "../cases.h"

#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

enum { COUNT = 100, BLOCK = 64, GRID = 2 };

static CUcontext context;
static CUmodule module;
static CUdeviceptr data; /* COUNT ints, which start as 0 */

static inline CUdeviceptr zeros(int count)
{
    CUdeviceptr address = 0;
    OK(cuMemAlloc(&address, count * sizeof(int)));
    OK(cuMemsetD32(address, 0, count));
    OK(cuStreamSynchronize(NULL));
    return address;
}

static inline void load(void)
{
    OK(cuModuleLoad(&module, getenv("KERNELS")));
    data = zeros(COUNT);
}

static inline void start(void)
{
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    load();
}

static inline CUfunction function_of(CUmodule owner, const char *name)
{
    CUfunction function = NULL;
    OK(cuModuleGetFunction(&function, owner, name));
    return function;
}

static inline CUfunction kernel(const char *name)
{
    return function_of(module, name);
}

static inline CUstream new_stream(void)
{
    CUstream stream = NULL;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

/* The arguments of `add` and `scale`. */
#define ARGUMENTS(target, count, operand) ((void *[]){&(target), &(int){count}, &(int){operand}})

static inline CUresult apply(CUfunction function, CUdeviceptr target, int count, int operand, CUstream stream)
{
    return cuLaunchKernel(function, (count + BLOCK - 1) / BLOCK, 1, 1, BLOCK, 1, 1, 0, stream,
                          ARGUMENTS(target, count, operand), NULL);
}

static inline void add(int amount, CUstream stream)
{
    OK(apply(kernel("add"), data, COUNT, amount, stream));
}

static inline void expect_range(CUdeviceptr address, int first, int end, int value)
{
    int *host = (int *)malloc(end * sizeof *host);
    OK(cuCtxSynchronize());
    OK(cuMemcpyDtoH(host, address, end * sizeof *host));
    for (int i = first; i < end; i++)
        EQUAL(value, host[i]);
    free(host);
}

static inline void expect_all(int value)
{
    expect_range(data, 0, COUNT, value);
}

/* The next call overwrites the bytes. */
static inline char *read_file(const char *path)
{
    enum { LARGEST = 1 << 20 };
    static char bytes[LARGEST] __attribute__((aligned(16)));
    memset(bytes, 0, LARGEST);
    FILE *file = fopen(path, "rb");
    EXPECT(file && fread(bytes, 1, LARGEST, file) < LARGEST);
    fclose(file);
    return bytes;
}

#endif
