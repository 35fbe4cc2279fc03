/* The driver's functions for capturing and replaying. Calling one that the driver lacks gives an error. */
#ifndef NEUTRINO_CAPTURE_CALLS_H
#define NEUTRINO_CAPTURE_CALLS_H

#include "base/error.h"

/* This makes cuda.h declare every version of a function under its exported name, and rename nothing. */
#define __CUDA_API_VERSION_INTERNAL /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define CUDA_ENABLE_DEPRECATED
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

/* clang-format off */
#define CAPTURE_CALLS(X) \
    X(cuInit) X(cuGetErrorName) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetName) \
    X(cuDevicePrimaryCtxRetain) X(cuCtxSetCurrent) X(cuCtxGetDevice) X(cuCtxGetLimit) X(cuCtxSetLimit) \
    X(cuStreamCreate) X(cuStreamDestroy_v2) X(cuStreamQuery) X(cuStreamSynchronize) \
    X(cuEventCreate) X(cuEventRecord) X(cuEventDestroy_v2) X(cuEventElapsedTime) \
    X(cuMemAlloc_v2) X(cuMemHostAlloc) X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuPointerGetAttribute) \
    X(cuMemGetAddressRange_v2) X(cuMemGetAllocationGranularity) X(cuMemAddressReserve) X(cuMemAddressFree) \
    X(cuMemCreate) X(cuMemMap) X(cuMemSetAccess) X(cuMemRelease) \
    X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col) \
    X(cuModuleLoadDataEx) X(cuModuleGetFunction) X(cuModuleGetGlobal_v2) \
    X(cuFuncGetAttribute) X(cuFuncSetAttribute) X(cuFuncSetCacheConfig) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
    X(cuLaunchKernel) X(cuLaunchCooperativeKernel) X(cuLaunchKernelEx) X(cuLaunchHostFunc) \
    X(cuGraphClone) X(cuGraphDestroy) X(cuGraphNodeGetType) X(cuGraphNodeSetEnabled) \
    X(cuGraphChildGraphNodeGetGraph) X(cuGraphExecChildGraphNodeSetParams) X(cuGraphExecHostNodeSetParams) \
    X(cuGraphKernelNodeGetAttribute) X(cuGraphKernelNodeGetParams_v2) X(cuGraphKernelNodeSetParams_v2) \
    X(cuGraphMemcpyNodeGetParams) X(cuGraphMemcpyNodeSetParams) X(cuGraphMemsetNodeGetParams) \
    X(cuGraphMemsetNodeSetParams) X(cuGraphHostNodeSetParams) X(cuGraphMemAllocNodeGetParams) \
    X(cuGraphMemFreeNodeGetParams)
/* clang-format on */

struct capture_calls {
#define X(name) __typeof__(name) *(name);
    CAPTURE_CALLS(X)
#undef X
};

extern struct capture_calls capture_calls;

/* `look_up` is a dlsym. */
void capture_calls_find(void *library, void *(*look_up)(void *library, const char *name));

const char *cuda_error_name(CUresult result);

/* True on success; else sets `err` to "WHAT failed with CUDA_ERROR_...". */
bool cuda_check(CUresult result, const char *what, struct error *err);

#define CUDA_CALL(name, ...) (capture_calls.name ? capture_calls.name(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)
#define CUDA_TRY(err, name, ...) cuda_check(CUDA_CALL(name, __VA_ARGS__), #name, err)

#endif
