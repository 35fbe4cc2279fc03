/* Stream-ordered allocation. Pools keep accounts but no spare memory, so a use after a free faults. */
#include "cpu/driver/graph/stream_capture.h"
#include "cpu/driver/memory/memory.h"

struct CUmemPoolHandle_st {
    CUdevice device;
    uint64_t attributes[CU_MEMPOOL_ATTR_USED_MEM_HIGH + 1];
};

struct free_work {
    struct work work;
    struct engine_allocation allocation;
};

static CUmemoryPool default_pools[MAX_DEVICES], current_pools[MAX_DEVICES];

static CUresult new_pool(CUdevice device, CUmemoryPool *pool)
{
    *pool = handle_new(HANDLE_POOL, sizeof **pool);
    if (!*pool)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*pool)->device = device;
    for (int reuse = CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES;
         reuse < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD; reuse++)
        (*pool)->attributes[reuse] = true;
    return CUDA_SUCCESS;
}

static CUresult pool_of(CUdevice device, bool current, CUmemoryPool *pool)
{
    REQUIRE(pool);
    TRY(device_check(device));
    if (!default_pools[device])
        TRY(new_pool(device, &default_pools[device]));
    *pool = current && current_pools[device] ? current_pools[device] : default_pools[device];
    return CUDA_SUCCESS;
}

static void account(CUmemoryPool pool, uint64_t change)
{
    uint64_t *values = pool->attributes, used = values[CU_MEMPOOL_ATTR_USED_MEM_CURRENT] + change;
    values[CU_MEMPOOL_ATTR_USED_MEM_CURRENT] = values[CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT] = used;
    values[CU_MEMPOOL_ATTR_USED_MEM_HIGH] = larger(values[CU_MEMPOOL_ATTR_USED_MEM_HIGH], used);
    values[CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH] = larger(values[CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH], used);
}

/* A destroyed pool lasts until its last allocation is freed. */
static void free_if_unused(CUmemoryPool pool)
{
    if (!handle_is(HANDLE_POOL, pool) && pool->attributes[CU_MEMPOOL_ATTR_USED_MEM_CURRENT] == 0)
        free(pool);
}

void pool_forget(const struct engine_allocation *allocation)
{
    if (!allocation->owner.data)
        return;
    account(allocation->owner.data, -allocation->size);
    free_if_unused(allocation->owner.data);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    ENTER();
    return pool_of(device, false, pool);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
    ENTER();
    return pool_of(device, true, pool);
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool)
{
    ENTER();
    TRY(handle_check(HANDLE_POOL, pool));
    REQUIRE(pool->device == device);
    current_pools[device] = pool;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    ENTER();
    REQUIRE(pool && properties);
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || properties->handleTypes ||
        properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED)
        return UNSUPPORTED("pools of host, managed or shareable memory");
    TRY(device_check(properties->location.id));
    return new_pool(properties->location.id, pool);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    ENTER();
    TRY(handle_check(HANDLE_POOL, pool));
    REQUIRE(pool != default_pools[pool->device]);
    if (current_pools[pool->device] == pool)
        current_pools[pool->device] = NULL;
    handle_retire(HANDLE_POOL, pool);
    free_if_unused(pool);
    return CUDA_SUCCESS;
}

static CUresult check_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, const void *value)
{
    TRY(handle_check(HANDLE_POOL, pool));
    REQUIRE(value && attribute > 0 && attribute < COUNT_OF(pool->attributes));
    return CUDA_SUCCESS;
}

static size_t size_of(CUmemPool_attribute attribute)
{
    return attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? sizeof(int) : sizeof(cuuint64_t);
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    ENTER();
    TRY(check_attribute(pool, attribute, value));
    memcpy(value, &pool->attributes[attribute], size_of(attribute));
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    ENTER();
    TRY(check_attribute(pool, attribute, value));
    REQUIRE(attribute != CU_MEMPOOL_ATTR_USED_MEM_CURRENT &&
            attribute != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    memcpy(&pool->attributes[attribute], value, size_of(attribute));
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    (void)keep;
    ENTER();
    return handle_check(HANDLE_POOL, pool);
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream)
{
    REQUIRE(address);
    *address = 0;
    TRY(stream_capture_forbid_legacy(stream));
    if (bytes == 0)
        return CUDA_SUCCESS;
    struct engine_owner owner = context_owner(stream->context, stream->capture ? MEMORY_OF_GRAPH : 0);
    owner.device = (uint32_t)pool->device;
    owner.data = stream->capture ? NULL : pool;
    TRY(memory_allocate(ENGINE_MEMORY_DEVICE, bytes, owner, address));
    if (stream->capture)
        return stream_capture_node(
            stream, (struct node_content){.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .address = *address});
    account(pool, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream)
{
    ENTER_STREAM(stream);
    TRY(handle_check(HANDLE_POOL, pool));
    return allocate(address, bytes, pool, stream);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream)
{
    ENTER_STREAM(stream);
    CUmemoryPool pool = NULL;
    TRY(pool_of(stream->context->device, true, &pool));
    return allocate(address, bytes, pool, stream);
}

static uint64_t run_free(const struct work *work, uint64_t start_ns)
{
    (void)start_ns;
    memory_free(&((const struct free_work *)work)->allocation);
    return 0;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER_STREAM(stream);
    struct engine_allocation allocation;
    if (!address)
        return CUDA_SUCCESS;
    TRY(memory_find_freeable(address, &allocation));
    if (stream->capture && !(allocation.owner.flags & MEMORY_OF_GRAPH))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "a graph can free only memory that a graph allocated");
    if (stream->capture)
        return stream_capture_node(
            stream, (struct node_content){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .address = address});
    struct work header = {.context = stream->context, .unit = UNIT_HOST, .run = run_free};
    struct free_work *work = work_new(header, sizeof *work);
    if (!work)
        return CUDA_ERROR_OUT_OF_MEMORY;
    work->allocation = allocation;
    return stream_submit(stream, &work->work);
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    ENTER();
    struct engine_allocation allocation;
    TRY(handle_check(HANDLE_NODE, node));
    REQUIRE(params && node->content.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    REQUIRE(engine_find(node->content.address, &allocation));
    *params = (CUDA_MEM_ALLOC_NODE_PARAMS){
        .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, (int)allocation.owner.device}},
        .bytesize = allocation.size,
        .dptr = allocation.address};
    return CUDA_SUCCESS;
}
