/* NVTX's memory API, by which a pool tells tools of the pieces that it hands out. A region's handle is its
 * address. */
#include "hook/device/allocations.h"
#include "hook/entry/nvtx.h"

#include <nvtx3/nvToolsExtMem.h>
#include <stdlib.h>

typedef nvtxMemVirtualRangeDesc_t virtual_range;

/* A later version's elements may be longer than ours. */
static const void *element_at(const void *elements, size_t size, size_t index)
{
    return (const char *)elements + index * size;
}

/* A heap's handle is a copy of its range, which lives until it is unregistered. */
static virtual_range *register_heap(void *domain, const nvtxMemHeapDesc_t *heap)
{
    (void)domain;
    virtual_range *range = calloc(1, sizeof *range);
    if (range && heap && heap->usage == NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR &&
        heap->type == NVTX_MEM_TYPE_VIRTUAL_ADDRESS && heap->typeSpecificDesc) {
        *range = *(const virtual_range *)heap->typeSpecificDesc;
        allocations_clear((uintptr_t)range->ptr, range->size);
    }
    return range;
}

static void reset_heap(void *domain, const virtual_range *heap)
{
    (void)domain;
    if (heap)
        allocations_remove_pieces((uintptr_t)heap->ptr, heap->size);
}

/* Its memory is then ordinary memory again. */
static void unregister_heap(void *domain, virtual_range *heap)
{
    (void)domain;
    if (heap)
        allocations_fill((uintptr_t)heap->ptr, heap->size);
    free(heap);
}

static void register_regions(void *domain, const nvtxMemRegionsRegisterBatch_t *batch)
{
    (void)domain;
    for (size_t i = 0; batch && batch->regionType == NVTX_MEM_TYPE_VIRTUAL_ADDRESS && i < batch->regionCount;
         i++) {
        const virtual_range *range = element_at(batch->regionDescElements, batch->regionDescElementSize, i);
        allocations_clear((uintptr_t)range->ptr, range->size);
        allocations_add_piece((uintptr_t)range->ptr, range->size);
        if (batch->regionHandleElementsOut)
            batch->regionHandleElementsOut[i] = (nvtxMemRegionHandle_t)range->ptr;
    }
}

static void resize_regions(void *domain, const nvtxMemRegionsResizeBatch_t *batch)
{
    (void)domain;
    for (size_t i = 0;
         batch && batch->regionType == NVTX_MEM_TYPE_VIRTUAL_ADDRESS && i < batch->regionDescCount; i++) {
        const virtual_range *range = element_at(batch->regionDescElements, batch->regionDescElementSize, i);
        allocations_resize_piece((uintptr_t)range->ptr, range->size);
    }
}

static void unregister_regions(void *domain, const nvtxMemRegionsUnregisterBatch_t *batch)
{
    (void)domain;
    for (size_t i = 0; batch && i < batch->refCount; i++) {
        const nvtxMemRegionRef_t *region = element_at(batch->refElements, batch->refElementSize, i);
        allocations_remove_pieces((uintptr_t)region->pointer, 1);
    }
}

static void name_regions(void *domain, const nvtxMemRegionsNameBatch_t *batch)
{
    (void)domain;
    for (size_t i = 0; batch && i < batch->regionCount; i++) {
        const nvtxMemRegionNameDesc_t *given = element_at(batch->regionElements, batch->regionElementSize, i);
        struct buffer scratch = {0};
        allocations_name((uintptr_t)given->region.pointer,
                         nvtx_message((int)given->nameType, given->name, &scratch));
        buffer_free(&scratch);
    }
}

/* Each library calls this once for each extension that it uses. Slots that are left alone do nothing. */
__attribute__((visibility("default"))) int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module)
{
    const intptr_t handlers[] = {
        [NVTX3EXT_CBID_nvtxMemHeapRegister] = (intptr_t)register_heap,
        [NVTX3EXT_CBID_nvtxMemHeapUnregister] = (intptr_t)unregister_heap,
        [NVTX3EXT_CBID_nvtxMemHeapReset] = (intptr_t)reset_heap,
        [NVTX3EXT_CBID_nvtxMemRegionsRegister] = (intptr_t)register_regions,
        [NVTX3EXT_CBID_nvtxMemRegionsResize] = (intptr_t)resize_regions,
        [NVTX3EXT_CBID_nvtxMemRegionsUnregister] = (intptr_t)unregister_regions,
        [NVTX3EXT_CBID_nvtxMemRegionsName] = (intptr_t)name_regions,
    };
    if (module->moduleId == NVTX_EXT_MODULEID_MEM && module->segmentsCount > 0 &&
        module->segments->slotCount >= COUNT_OF(handlers))
        memcpy(module->segments->functionSlots, handlers, sizeof handlers);
    return 1;
}
