/* An address given to cuMemAddressReserve is only a hint, so each answer is checked. Neighbours that share a
 * page of the device are mapped together, and move together if they must. */
#include "replay/replayer.h"

#include <inttypes.h>

enum {
    /* Drivers take addresses from the system in blocks, and may follow only a hint that is aligned to one. */
    BLOCK_BYTES = 32 << 20,
    ALLOCATION_ALIGNMENT = 256
};

/* Allocations from `first` up to `end`, in order of address, and the aligned extent that holds them. */
struct span {
    size_t first;
    size_t end;
    uint64_t address;
    uint64_t size;
};

struct placer {
    struct placement *placement;
    struct buffer allocations; /* struct extent */
    CUmemAllocationProp properties;
    size_t granule;
    struct error *err;
};

static const struct extent *allocation_at(const struct placer *placer, size_t index)
{
    return &BUFFER_ITEMS(placer->allocations, struct extent)[index];
}

static struct span span_from(const struct placer *placer, size_t first, size_t limit, uint64_t granule)
{
    struct span span = {first, first, allocation_at(placer, first)->address / granule * granule, 0};
    for (; span.end < limit; span.end++) {
        const struct extent *next = allocation_at(placer, span.end);
        if (next->address / granule * granule > span.address + span.size)
            break;
        span.size = align_up(next->address + next->size, granule) - span.address;
    }
    return span;
}

static void add_gap(const struct placer *placer, uint64_t from, uint64_t to)
{
    if (to > from)
        buffer_append(&placer->placement->gaps, &(struct extent){from, to - from, 0}, sizeof(struct extent));
}

static void assign_addresses(const struct placer *placer, struct span span, uint64_t address)
{
    for (size_t i = span.first; i < span.end; i++) {
        const struct extent *allocation = allocation_at(placer, i);
        placer->placement->addresses[allocation->value] = allocation->address - span.address + address;
        placer->placement->moved += address != span.address;
    }
}

static bool out_of_room(const struct placer *placer, struct span span)
{
    return error_prefix(placer->err, "cannot make room for %" PRIu64 " bytes of the capture's memory",
                        span.size);
}

static bool map(const struct placer *placer, struct span span, uint64_t address)
{
    CUmemGenericAllocationHandle memory = 0;
    CUmemAccessDesc access = {placer->properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (!CUDA_TRY(placer->err, cuMemCreate, &memory, span.size, &placer->properties, 0) ||
        !CUDA_TRY(placer->err, cuMemMap, address, span.size, 0, memory, 0) ||
        !CUDA_TRY(placer->err, cuMemRelease, memory) ||
        !CUDA_TRY(placer->err, cuMemSetAccess, address, span.size, &access, 1))
        return out_of_room(placer, span);
    assign_addresses(placer, span, address);
    uint64_t covered = address;
    for (size_t i = span.first; i < span.end; i++) {
        uint64_t start = placer->placement->addresses[allocation_at(placer, i)->value];
        add_gap(placer, covered, start);
        covered = start + allocation_at(placer, i)->size;
    }
    add_gap(placer, covered, address + span.size);
    return true;
}

static bool reserve_exactly(struct span span)
{
    CUdeviceptr address = 0;
    if (CUDA_CALL(cuMemAddressReserve, &address, span.size, 0, span.address, 0) != CUDA_SUCCESS)
        return false;
    if (address != span.address)
        CUDA_CALL(cuMemAddressFree, address, span.size);
    return address == span.address;
}

/* Every old address is asked for before any extent goes elsewhere, where it could be in another's way. */
static bool map_at_old_addresses(const struct placer *placer)
{
    size_t count = BUFFER_COUNT(placer->allocations, struct extent);
    for (size_t i = 0; i < count;) {
        struct span block = span_from(placer, i, count, larger(placer->granule, BLOCK_BYTES));
        bool is_reserved = reserve_exactly(block);
        while (i < block.end) {
            struct span span = span_from(placer, i, block.end, placer->granule);
            bool has_address = is_reserved || reserve_exactly(span);
            if (has_address && !map(placer, span, span.address))
                return false;
            i = span.end;
        }
    }
    return true;
}

static bool map_anywhere(const struct placer *placer, struct span span)
{
    CUdeviceptr address = 0;
    if (!CUDA_TRY(placer->err, cuMemAddressReserve, &address, span.size, placer->granule, 0, 0))
        return out_of_room(placer, span);
    return map(placer, span, address);
}

static bool map_the_rest(const struct placer *placer)
{
    size_t count = BUFFER_COUNT(placer->allocations, struct extent);
    for (size_t i = 0; i < count;) {
        struct span span = span_from(placer, i, count, placer->granule);
        bool is_placed = placer->placement->addresses[allocation_at(placer, i)->value] != 0;
        if (!is_placed && !map_anywhere(placer, span))
            return false;
        i = span.end;
    }
    return true;
}

/* Adjacent allocations stay together, since a pointer to one's end is also a pointer to the next. */
static bool allocate_all(const struct placer *placer)
{
    size_t count = BUFFER_COUNT(placer->allocations, struct extent);
    for (size_t i = 0; i < count;) {
        struct span span = span_from(placer, i, count, 1);
        uint64_t skew = span.address % ALLOCATION_ALIGNMENT;
        CUdeviceptr address = 0;
        if (!CUDA_TRY(placer->err, cuMemAlloc_v2, &address, span.size + skew))
            return out_of_room(placer, span);
        assign_addresses(placer, span, address + skew);
        i = span.end;
    }
    return true;
}

static bool has_virtual_memory(struct placer *placer, CUdevice device)
{
    int supported = 0;
    CUDA_CALL(cuDeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
              device);
    return supported &&
           CUDA_CALL(cuMemGetAllocationGranularity, &placer->granule, &placer->properties,
                     CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS &&
           placer->granule;
}

static bool place(struct placer *placer, CUdevice device, enum placing placing)
{
    if (placing == AS_ALLOCATIONS || !has_virtual_memory(placer, device))
        return allocate_all(placer);
    if (placing == AT_OLD_ADDRESSES && !map_at_old_addresses(placer))
        return false;
    return map_the_rest(placer);
}

bool placement_make(struct placement *placement, const struct capture *capture, CUdevice device,
                    enum placing placing, struct error *err)
{
    struct placer placer = {.placement = placement,
                            .properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                           .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}},
                            .err = err};
    *placement = (struct placement){.capture = capture,
                                    .addresses = calloc(capture_region_count(capture) + 1, sizeof(uint64_t))};
    for (size_t i = 0; i < BUFFER_COUNT(capture->by_address, struct extent); i++) {
        const struct extent *extent = &BUFFER_ITEMS(capture->by_address, struct extent)[i];
        if (capture_region(capture, extent->value)->kind != CAPTURED_VARIABLE)
            buffer_append(&placer.allocations, extent, sizeof *extent);
    }
    bool ok = placement->addresses && !placer.allocations.failed ? place(&placer, device, placing)
                                                                 : error_set(err, "out of memory");
    buffer_free(&placer.allocations);
    return ok;
}

/* A variable that the module lacks still gets memory, so that a comparison shows it unwritten. */
static bool bind_variable(struct placement *placement, const struct program *program, uint32_t number,
                          struct error *err)
{
    const struct capture_region *region = capture_region(placement->capture, number);
    const char *name = capture_string(placement->capture, region->name);
    CUdeviceptr address = 0;
    size_t size = region->size;
    if (CUDA_CALL(cuModuleGetGlobal_v2, &address, &size, program->module, name) != CUDA_SUCCESS) {
        size = region->size;
        if (!CUDA_TRY(err, cuMemAlloc_v2, &address, size))
            return false;
    }
    placement->addresses[number] = address;
    return size == region->size ||
           error_set(err, "%s: its variable %s has %zu bytes, but the captured one has %" PRIu64,
                     program->name, name, size, region->size);
}

bool placement_bind(struct placement *placement, const struct program *program, struct error *err)
{
    buffer_truncate(&placement->by_new, 0);
    placement->any_moved = false;
    for (uint32_t i = 0; i < capture_region_count(placement->capture); i++) {
        const struct capture_region *region = capture_region(placement->capture, i);
        if (region->kind == CAPTURED_VARIABLE && !bind_variable(placement, program, i, err))
            return false;
        placement->any_moved |= placement->addresses[i] != region->address;
        buffer_append(&placement->by_new, &(struct extent){placement->addresses[i], region->size, i},
                      sizeof(struct extent));
    }
    extents_sort(&placement->by_new);
    return !(placement->by_new.failed || placement->gaps.failed) || error_set(err, "out of memory");
}

uint64_t placement_to_new(const struct placement *placement, uint64_t word)
{
    const struct extent *old = extents_find(&placement->capture->by_address, word);
    return old ? word - old->address + placement->addresses[old->value] : word;
}

uint64_t placement_to_old(const struct placement *placement, uint64_t word)
{
    const struct extent *now = extents_find(&placement->by_new, word);
    return now ? word - now->address + capture_region(placement->capture, now->value)->address : word;
}
