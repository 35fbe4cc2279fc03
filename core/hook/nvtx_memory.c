/* NVTX's memory API, by which a pool tells tools of the pieces that it hands out. The structs are the leading
 * fields of those in nvToolsExtMem.h, which not every toolkit has. A region's handle is its address. */
#include "hook/allocations.h"
#include "hook/nvtx.h"

#include <stdlib.h>

enum { MEMORY_MODULE = 1, USAGE_SUB_ALLOCATOR = 1, TYPE_VIRTUAL_ADDRESS = 1 };

struct virtual_range {
    size_t size;
    uintptr_t start;
};

struct heap_description {
    uint32_t version_and_size, reserved, usage, type;
    size_t range_size;
    const struct virtual_range *range;
};

struct register_batch {
    uint32_t version_and_size, type;
    void *heap;
    size_t count, element_size;
    const char *elements;
    uintptr_t *handles;
};

/* For resizing, unregistering and naming. Only the first has a `type` of memory. */
struct batch {
    uint32_t version_and_size, type;
    size_t count, element_size;
    const char *elements;
};

struct region_name {
    uint32_t reference_type, name_type;
    uintptr_t region;
    nvtxMessageValue_t name;
};

#define ELEMENT(type, batch, index) ((const type *)(const void *)((batch)->elements + (index) * (batch)->element_size))

/* A heap's handle is its range, which lives until it is unregistered. NULL is the process-wide heap. */
static struct virtual_range *register_heap(void *domain, const struct heap_description *heap)
{
    (void)domain;
    bool is_pool = heap && heap->usage == USAGE_SUB_ALLOCATOR && heap->type == TYPE_VIRTUAL_ADDRESS && heap->range;
    struct virtual_range *range = calloc(1, sizeof *range);
    if (range && is_pool) {
        *range = *heap->range;
        allocations_clear(range->start, range->size);
    }
    return range;
}

static void reset_heap(void *domain, const struct virtual_range *heap)
{
    (void)domain;
    if (heap)
        allocations_remove_pieces(heap->start, heap->size);
}

/* Its memory is then ordinary memory again. */
static void unregister_heap(void *domain, struct virtual_range *heap)
{
    (void)domain;
    if (heap)
        allocations_fill(heap->start, heap->size);
    free(heap);
}

static void register_regions(void *domain, const struct register_batch *batch)
{
    (void)domain;
    for (size_t i = 0; batch && batch->type == TYPE_VIRTUAL_ADDRESS && i < batch->count; i++) {
        const struct virtual_range *range = ELEMENT(struct virtual_range, batch, i);
        allocations_clear(range->start, range->size);
        allocations_add_piece(range->start, range->size);
        if (batch->handles)
            batch->handles[i] = range->start;
    }
}

static void resize_regions(void *domain, const struct batch *batch)
{
    (void)domain;
    for (size_t i = 0; batch && batch->type == TYPE_VIRTUAL_ADDRESS && i < batch->count; i++) {
        const struct virtual_range *range = ELEMENT(struct virtual_range, batch, i);
        allocations_resize_piece(range->start, range->size);
    }
}

static void unregister_regions(void *domain, const struct batch *batch)
{
    (void)domain;
    for (size_t i = 0; batch && i < batch->count; i++)
        allocations_remove_pieces(*ELEMENT(uintptr_t, batch, i), 1);
}

static void name_regions(void *domain, const struct batch *batch)
{
    (void)domain;
    for (size_t i = 0; batch && i < batch->count; i++) {
        const struct region_name *given = ELEMENT(struct region_name, batch, i);
        struct buffer scratch = {0};
        allocations_name(given->region, nvtx_message((int)given->name_type, given->name, &scratch));
        buffer_free(&scratch);
    }
}

struct extension_segment {
    size_t id, slot_count;
    intptr_t *slots;
};

struct extension {
    uint16_t nvtx_version, size, module, compatibility;
    size_t segment_count;
    struct extension_segment *segments;
};

/* Each library calls this once for each extension that it uses. Slots that are left alone do nothing. */
__attribute__((visibility("default"))) int InitializeInjectionNvtxExtension(const struct extension *extension)
{
    const intptr_t handlers[] = {(intptr_t)register_heap,    (intptr_t)unregister_heap, (intptr_t)reset_heap,
                                 (intptr_t)register_regions, (intptr_t)resize_regions,  (intptr_t)unregister_regions,
                                 (intptr_t)name_regions};
    if (extension->module == MEMORY_MODULE && extension->segment_count > 0 &&
        extension->segments->slot_count >= COUNT_OF(handlers))
        memcpy(extension->segments->slots, handlers, sizeof handlers);
    return 1;
}
