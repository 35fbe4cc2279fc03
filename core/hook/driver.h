/* The real driver's functions: those that the hook wraps, and those that it only calls. */
#ifndef NEUTRINO_HOOK_DRIVER_H
#define NEUTRINO_HOOK_DRIVER_H

#include "base/error.h"

/* This makes cuda.h declare every version of a function under its exported name, and rename nothing. */
#define __CUDA_API_VERSION_INTERNAL /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define CUDA_ENABLE_DEPRECATED
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

/* clang-format off */
#define WRAPPED_FUNCTIONS(X) \
    X(cuGetProcAddress) X(cuGetProcAddress_v2) \
    X(cuModuleLoad) X(cuModuleLoadData) X(cuModuleLoadDataEx) X(cuModuleLoadFatBinary) X(cuModuleUnload) \
    X(cuModuleGetFunction) X(cuLibraryLoadData) X(cuLibraryLoadFromFile) X(cuLibraryUnload) \
    X(cuLibraryGetKernel) X(cuLibraryEnumerateKernels) X(cuLibraryGetModule) X(cuKernelGetFunction) \
    X(cuLinkCreate) X(cuLinkCreate_v2) X(cuLinkAddData) X(cuLinkAddData_v2) X(cuLinkAddFile) \
    X(cuLinkAddFile_v2) X(cuLinkComplete) X(cuLinkDestroy) \
    X(cuFuncSetAttribute) X(cuKernelSetAttribute) X(cuFuncSetCacheConfig) X(cuKernelSetCacheConfig) \
    X(cuLaunchKernel) X(cuLaunchKernel_ptsz) X(cuLaunchKernelEx) X(cuLaunchKernelEx_ptsz) \
    X(cuLaunchCooperativeKernel) X(cuLaunchCooperativeKernel_ptsz) X(cuGraphLaunch) X(cuGraphLaunch_ptsz) \
    X(cuLaunch) X(cuLaunchGrid) X(cuLaunchGridAsync) X(cuLaunchCooperativeKernelMultiDevice) \
    X(cuGraphInstantiate) X(cuGraphInstantiate_v2) X(cuGraphInstantiateWithFlags) \
    X(cuGraphInstantiateWithParams) X(cuGraphInstantiateWithParams_ptsz) X(cuGraphExecDestroy) \
    X(cuGraphExecUpdate) X(cuGraphExecUpdate_v2) X(cuGraphExecKernelNodeSetParams) \
    X(cuGraphExecKernelNodeSetParams_v2) X(cuGraphExecChildGraphNodeSetParams) X(cuGraphExecNodeSetParams) \
    X(cuGraphNodeSetEnabled) X(cuGraphDestroy) X(cuGraphDestroyNode) \
    X(cuCtxSynchronize) X(cuCtxSynchronize_v2) X(cuEventSynchronize) X(cuEventQuery) X(cuStreamSynchronize) \
    X(cuStreamSynchronize_ptsz) X(cuStreamQuery) X(cuStreamQuery_ptsz) X(cuMemcpy) X(cuMemcpy_ptds) \
    X(cuMemcpy2D_v2) X(cuMemcpy2D_v2_ptds) X(cuMemcpy2DUnaligned_v2) X(cuMemcpy2DUnaligned_v2_ptds) \
    X(cuMemcpy3D_v2) X(cuMemcpy3D_v2_ptds) X(cuMemcpyDtoH_v2) X(cuMemcpyDtoH_v2_ptds) X(cuMemcpyAsync) \
    X(cuMemcpyAsync_ptsz) X(cuMemcpyDtoHAsync_v2) X(cuMemcpyDtoHAsync_v2_ptsz) X(cuGraphAddMemAllocNode) \
    X(cuMemAlloc_v2) X(cuMemAllocPitch_v2) X(cuMemAllocManaged) X(cuMemFree_v2) \
    X(cuMemAllocAsync) X(cuMemAllocAsync_ptsz) X(cuMemAllocFromPoolAsync) X(cuMemAllocFromPoolAsync_ptsz) \
    X(cuMemFreeAsync) X(cuMemFreeAsync_ptsz) X(cuMemAllocHost_v2) X(cuMemHostAlloc) X(cuMemFreeHost) \
    X(cuMemHostRegister_v2) X(cuMemHostUnregister) X(cuMemMap) X(cuMemUnmap) \
    X(cuTensorMapEncodeTiled) X(cuTensorMapReplaceAddress) \
    X(cuCtxAttach) X(cuCtxDetach) X(cuGreenCtxDestroy) \
    X(cuCtxDestroy) X(cuCtxDestroy_v2) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) \
    X(cuDevicePrimaryCtxRelease_v2) X(cuDevicePrimaryCtxReset) X(cuDevicePrimaryCtxReset_v2)

/* Every driver since CUDA 11 has these. */
#define NEEDED_FUNCTIONS(X) \
    X(cuCtxGetLimit) X(cuCtxSetLimit) \
    X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxPopCurrent_v2) X(cuCtxPushCurrent_v2) X(cuDeviceGetAttribute) \
    X(cuDeviceGetName) X(cuDevicePrimaryCtxGetState) X(cuEventCreate) X(cuEventElapsedTime) \
    X(cuEventRecord) X(cuFuncGetAttribute) X(cuFuncGetModule) X(cuGetErrorName) X(cuMemHostGetDevicePointer_v2) \
    X(cuMemcpyHtoDAsync_v2) X(cuMemsetD8Async) X(cuModuleGetGlobal_v2) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuStreamCreate) X(cuStreamGetCtx) X(cuStreamIsCapturing) \
    X(cuThreadExchangeStreamCaptureMode) X(cuDeviceTotalMem_v2) X(cuDeviceGetPCIBusId) X(cuPointerGetAttributes)

#define OPTIONAL_FUNCTIONS(X) \
    X(cuGraphChildGraphNodeGetGraph) X(cuGraphClone) X(cuGraphGetNodes) X(cuGraphKernelNodeGetAttribute) \
    X(cuGraphKernelNodeGetParams_v2) X(cuGraphKernelNodeSetParams_v2) X(cuGraphNodeGetDependencies) \
    X(cuGraphNodeGetDependencies_v2) X(cuGraphNodeGetType) X(cuGraphHostNodeGetParams) \
    X(cuCtxFromGreenCtx) X(cuFuncGetName) X(cuKernelGetName) X(cuLibraryGetKernelCount) \
    X(cuDeviceGetUuid_v2) X(cuLibraryGetGlobal) X(cuLibraryGetManaged)
/* clang-format on */

struct driver {
#define X(name) __typeof__(name) *(name);
    WRAPPED_FUNCTIONS(X)
    NEEDED_FUNCTIONS(X)
    OPTIONAL_FUNCTIONS(X)
#undef X
};

extern struct driver driver;

/* Fills `driver` from the libcuda that the program has loaded. False if it has loaded none. */
bool driver_find(void);

/* Names the first function that the hook needs and the driver lacks, or gives NULL. */
const char *driver_missing(void);

/* A wrapper's call to the function that it wraps. */
#define FORWARD(name, ...) \
    (driver_find() && driver.name ? driver.name(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)

const char *driver_error_name(CUresult result);

/* True on success; else sets `err` to "WHAT failed with CUDA_ERROR_...". */
bool driver_check(CUresult result, const char *what, struct error *err);

/* A call of the hook's own. */
#define DRIVER_TRY(err, name, ...) driver_check(driver.name(__VA_ARGS__), #name, err)

/* The C library's dlsym, rather than ours. */
void *real_dlsym(void *handle, const char *name);

#endif
