/* Allocating and freeing. An extent is forgotten before it is freed, as another thread may get it at once. */
#include "hook/device/allocations.h"
#include "hook/device/unwritten.h"
#include "hook/drain/calls.h"
#include "hook/driver/memory_kind.h"
#include "hook/maps/pool.h"
#include "hook/record/recorder.h"

/* The program's memory comes before ours: where there is none left, we give ours back and it asks again. */
#define ALLOCATE(name, ...)                                                                        \
    RECORDED(CALL_ALLOCATES, NULL, __extension__({                                                 \
                 CUresult attempt = FORWARD(name, __VA_ARGS__);                                    \
                 attempt == CUDA_ERROR_OUT_OF_MEMORY &&pool_give_back() ? driver.name(__VA_ARGS__) \
                                                                        : attempt;                 \
             }))
#define PROVIDE(...) RECORDED(CALL_ALLOCATES, NULL, FORWARD(__VA_ARGS__))

/* Freeing waits for the device, unless it is in a stream's order. */
#define FREE_IN_ORDER(...) RECORDED(CALL_FREES, NULL, FORWARD(__VA_ARGS__))
#define FREE(...) calls_save_ended(FREE_IN_ORDER(__VA_ARGS__))

static CUresult allocated(CUresult result, const CUdeviceptr *base, size_t bytes)
{
    if (result == CUDA_SUCCESS && session_is_on())
        allocations_add(*base, bytes, NULL);
    return result;
}

/* The host cannot write such memory unseen, as it can managed or pinned memory. */
static CUresult unset(CUresult result, const CUdeviceptr *base, size_t bytes)
{
    if (result == CUDA_SUCCESS)
        unwritten_add(*base, bytes);
    return result;
}

static bool is_open_to_host(CUdeviceptr address)
{
    struct memory_home home = memory_home_of(address);
    return home.kind == MEMORY_KIND_PINNED || home.kind == MEMORY_KIND_MANAGED;
}

static CUresult pooled(CUresult result, const CUdeviceptr *base, size_t bytes)
{
    if (result == CUDA_SUCCESS && session_is_on())
        allocations_add_pooled(*base, bytes);
    bool may_be_hosts = result == CUDA_SUCCESS && unwritten_is_followed() && is_open_to_host(*base);
    return may_be_hosts ? result : unset(result, base, bytes);
}

static CUdeviceptr device_address_of(void *host)
{
    CUdeviceptr address = 0;
    return driver.cuMemHostGetDevicePointer_v2(&address, host, 0) == CUDA_SUCCESS ? address : (uintptr_t)host;
}

static CUresult pinned(CUresult result, void *const *host, size_t bytes)
{
    if (result == CUDA_SUCCESS && session_is_on())
        allocations_add(device_address_of(*host), bytes, NULL);
    return result;
}

static void releasing(CUdeviceptr base, size_t bytes)
{
    if (base && recorder_has_started())
        allocations_remove(base, bytes);
}

/* A graph's memory is back at the same address in each of its launches. */
static void releasing_on(CUstream stream, CUdeviceptr base)
{
    CUstreamCaptureStatus stream_capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (FORWARD(cuStreamIsCapturing, stream, &stream_capture) == CUDA_SUCCESS &&
        stream_capture == CU_STREAM_CAPTURE_STATUS_NONE)
        releasing(base, 1);
}

static void unpinning(void *host)
{
    if (host && recorder_has_started())
        allocations_remove(device_address_of(host), 1);
}

CUresult cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
    return unset(allocated(ALLOCATE(cuMemAlloc_v2, dptr, bytesize), dptr, bytesize), dptr, bytesize);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes, size_t Height,
                            unsigned int ElementSizeBytes)
{
    CUresult result = ALLOCATE(cuMemAllocPitch_v2, dptr, pPitch, WidthInBytes, Height, ElementSizeBytes);
    size_t bytes = result == CUDA_SUCCESS ? *pPitch * Height : 0;
    return unset(allocated(result, dptr, bytes), dptr, bytes);
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    return allocated(ALLOCATE(cuMemAllocManaged, dptr, bytesize, flags), dptr, bytesize);
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return pooled(ALLOCATE(cuMemAllocAsync, dptr, bytesize, hStream), dptr, bytesize);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return pooled(ALLOCATE(cuMemAllocAsync_ptsz, dptr, bytesize, hStream), dptr, bytesize);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool, CUstream hStream)
{
    return pooled(ALLOCATE(cuMemAllocFromPoolAsync, dptr, bytesize, pool, hStream), dptr, bytesize);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool, CUstream hStream)
{
    return pooled(ALLOCATE(cuMemAllocFromPoolAsync_ptsz, dptr, bytesize, pool, hStream), dptr, bytesize);
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                size_t numDependencies, CUDA_MEM_ALLOC_NODE_PARAMS *nodeParams)
{
    CUresult result =
        FORWARD(cuGraphAddMemAllocNode, phGraphNode, hGraph, dependencies, numDependencies, nodeParams);
    return result == CUDA_SUCCESS ? pooled(result, &nodeParams->dptr, nodeParams->bytesize) : result;
}

static CUresult added_node(CUresult result, const CUgraphNodeParams *params)
{
    bool allocates = result == CUDA_SUCCESS && params->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    return allocates ? pooled(result, &params->alloc.dptr, params->alloc.bytesize) : result;
}

CUresult cuGraphAddNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                        size_t numDependencies, CUgraphNodeParams *nodeParams)
{
    return added_node(FORWARD(cuGraphAddNode, phGraphNode, hGraph, dependencies, numDependencies, nodeParams),
                      nodeParams);
}

CUresult cuGraphAddNode_v2(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                           const CUgraphEdgeData *dependencyData, size_t numDependencies,
                           CUgraphNodeParams *nodeParams)
{
    return added_node(FORWARD(cuGraphAddNode_v2, phGraphNode, hGraph, dependencies, dependencyData,
                              numDependencies, nodeParams),
                      nodeParams);
}

/* It gives no address yet, but it is where PyTorch's expandable segments run out of memory. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
                     unsigned long long flags)
{
    CUresult result = FORWARD(cuMemCreate, handle, size, prop, flags);
    return result == CUDA_ERROR_OUT_OF_MEMORY && pool_give_back()
               ? driver.cuMemCreate(handle, size, prop, flags)
               : result;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    CUresult result = PROVIDE(cuMemMap, ptr, size, offset, handle, flags);
    if (result == CUDA_SUCCESS && session_is_on())
        allocations_add_mapping(ptr, size);
    return result;
}

CUresult cuMemAllocHost_v2(void **pp, size_t bytesize)
{
    return pinned(PROVIDE(cuMemAllocHost_v2, pp, bytesize), pp, bytesize);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    return pinned(PROVIDE(cuMemHostAlloc, pp, bytesize, Flags), pp, bytesize);
}

CUresult cuMemHostRegister_v2(void *p, size_t bytesize, unsigned int Flags)
{
    return pinned(PROVIDE(cuMemHostRegister_v2, p, bytesize, Flags), &p, bytesize);
}

CUresult cuMemFree_v2(CUdeviceptr dptr)
{
    releasing(dptr, 1);
    return FREE(cuMemFree_v2, dptr);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    releasing_on(hStream, dptr);
    return FREE_IN_ORDER(cuMemFreeAsync, dptr, hStream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr dptr, CUstream hStream)
{
    releasing_on(hStream ? hStream : CU_STREAM_PER_THREAD, dptr);
    return FREE_IN_ORDER(cuMemFreeAsync_ptsz, dptr, hStream);
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    releasing(ptr, size);
    return FREE(cuMemUnmap, ptr, size);
}

CUresult cuMemFreeHost(void *p)
{
    unpinning(p);
    return FREE(cuMemFreeHost, p);
}

CUresult cuMemHostUnregister(void *p)
{
    unpinning(p);
    return FREE(cuMemHostUnregister, p);
}
