/* A pool that tells of its pieces through NVTX. `add` is given 100 or more ints. */
#include "hook.h"

#include <nvtx3/nvToolsExtMem.h>

enum { PIECE = COUNT * sizeof(int), HEAP = 8 * PIECE, OUTSIDE = 2 * PIECE };

static nvtxDomainHandle_t domain;
static nvtxMemHeapHandle_t heap;
static CUdeviceptr pool;

static const void *as_pointer(CUdeviceptr address)
{
    return (const void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The heap is the start of an allocation, whose end stays ordinary memory. */
static void open_pool(void)
{
    start();
    pool = zeros((HEAP + OUTSIDE) / sizeof(int));
    domain = nvtxDomainCreateA("pool");
    nvtxMemVirtualRangeDesc_t range = {HEAP, as_pointer(pool)};
    heap = nvtxMemHeapRegister(domain, &(nvtxMemHeapDesc_t){NVTX_EXT_COMPATID_MEM, sizeof(nvtxMemHeapDesc_t),
                                                            .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                                                            .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                                            .typeSpecificDescSize = sizeof range,
                                                            .typeSpecificDesc = &range});
}

static CUdeviceptr take(int index, const char *name)
{
    nvtxMemVirtualRangeDesc_t range = {PIECE, as_pointer(pool + (size_t)index * PIECE)};
    nvtxMemRegionHandle_t handle = NULL;
    nvtxMemRegionsRegister(domain, &(nvtxMemRegionsRegisterBatch_t){NVTX_EXT_COMPATID_MEM,
                                                                    sizeof(nvtxMemRegionsRegisterBatch_t),
                                                                    NVTX_MEM_TYPE_VIRTUAL_ADDRESS, heap, 1,
                                                                    sizeof range, &range, &handle});
    nvtxMemRegionNameDesc_t naming = {NVTX_MEM_REGION_REF_TYPE_HANDLE, NVTX_MESSAGE_TYPE_ASCII,
                                      .region.handle = handle, .name.ascii = name};
    nvtxMemRegionsName(domain, &(nvtxMemRegionsNameBatch_t){
                                   NVTX_EXT_COMPATID_MEM, sizeof(nvtxMemRegionsNameBatch_t), .regionCount = 1,
                                   .regionElementSize = sizeof naming, .regionElements = &naming});
    return (uintptr_t)range.ptr;
}

static void add_to(CUdeviceptr target, int count)
{
    OK(apply(kernel("add"), target, count, 1, NULL));
    OK(cuCtxSynchronize());
}

CASE(sound)
{
    open_pool();
    CUdeviceptr first = take(0, "first"), second = take(1, "second");
    add_to(first, COUNT);
    add_to(second, COUNT);
    add_to(pool + HEAP, 2 * COUNT);
    nvtxMemVirtualRangeDesc_t grown = {(size_t)2 * PIECE, as_pointer(second)};
    nvtxMemRegionsResize(
        domain, &(nvtxMemRegionsResizeBatch_t){NVTX_EXT_COMPATID_MEM, sizeof(nvtxMemRegionsResizeBatch_t),
                                               NVTX_MEM_TYPE_VIRTUAL_ADDRESS, 1, sizeof grown, &grown});
    add_to(second, 2 * COUNT);
    nvtxMemHeapUnregister(domain, heap);
    add_to(pool, 8 * COUNT);
}

CASE(overrun)
{
    open_pool();
    CUdeviceptr first = take(0, "first");
    take(1, "second");
    add_to(first, COUNT + 3);
}

CASE(given_back)
{
    open_pool();
    nvtxMemRegionRef_t first = {.pointer = as_pointer(take(0, "first"))};
    CUdeviceptr second = take(1, "second");
    nvtxMemRegionsUnregister(domain, &(nvtxMemRegionsUnregisterBatch_t){
                                         NVTX_EXT_COMPATID_MEM, sizeof(nvtxMemRegionsUnregisterBatch_t),
                                         NVTX_MEM_REGION_REF_TYPE_POINTER, 1, sizeof first, &first});
    add_to(pool, 10);
    add_to(second, COUNT);
    nvtxMemHeapReset(domain, heap);
    add_to(second, 20);
}
