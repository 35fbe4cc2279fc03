/* Each case tries one thing that the hook assumes of the driver, with no hook present. Its name states the
 * fact. What it prints is an observation that the hook can live with either way. */
#ifndef NEUTRINO_SPEC_FACTS_H
#define NEUTRINO_SPEC_FACTS_H

#include "../cases.h"

#include <cuda.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define VERSIONED(version) ".version " version "\n.target sm_75\n.address_size 64\n"
#define HEADER VERSIONED("7.0")

/* The kernel NAME(out, ...), which has `out` in %out, and scratch registers. */
#define KERNEL(name, more_parameters, body)                                                     \
    ".visible .entry " name "(.param .u64 out" more_parameters ")\n{\n"                         \
    ".reg .u64 %out, %a, %b, %c; .reg .u32 %r; .reg .pred %p; ld.param.u64 %out, [out];\n" body \
    "\nret;\n}\n"

/* Adds `amount` to *out. */
#define ADD KERNEL("add", ", .param .u32 amount", "ld.param.u32 %r, [amount]; red.global.add.u32 [%out], %r;")

/* Runs until *out is not 0. */
#define SPIN \
    KERNEL("spin", "", "again: ld.volatile.global.u32 %r, [%out]; setp.eq.u32 %p, %r, 0; @%p bra again;")

static CUcontext context;
static CUdeviceptr out; /* 4,096 bytes, which start as 0 */

static inline void start(void)
{
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuMemAlloc(&out, 4096));
    OK(cuMemsetD8(out, 0, 4096));
    OK(cuCtxSynchronize());
}

static inline CUmodule module_of(const char *ptx)
{
    CUmodule module = NULL;
    OK(cuModuleLoadData(&module, ptx));
    return module;
}

static inline CUfunction function_in(CUmodule module, const char *name)
{
    CUfunction function = NULL;
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

static inline CUfunction function_of(const char *ptx, const char *name)
{
    return function_in(module_of(ptx), name);
}

static inline CUkernel kernel_of(const char *ptx, const char *name, CUlibrary *library)
{
    CUkernel kernel = NULL;
    OK(cuLibraryLoadData(library, ptx, NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&kernel, *library, name));
    return kernel;
}

static inline CUstream new_stream(void)
{
    CUstream stream = NULL;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

#define LAUNCH(function, threads, stream, ...) \
    cuLaunchKernel((CUfunction)(function), 1, 1, 1, threads, 1, 1, 0, stream, (void *[]){__VA_ARGS__}, NULL)

static inline uint32_t word_at(CUdeviceptr address)
{
    uint32_t word = 0;
    OK(cuCtxSynchronize());
    OK(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
}

/* A word of host memory, which starts as 0 and which kernels reach at `*address`. */
static inline volatile uint32_t *mapped_word(CUdeviceptr *address)
{
    static void *host;
    OK(cuMemHostAlloc(&host, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
    OK(cuMemHostGetDevicePointer(address, host, 0));
    return memset(host, 0, sizeof(uint32_t));
}

#endif
