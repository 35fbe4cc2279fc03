/* Allocation. Unlike the driver, the runtime answers a request for no bytes with NULL. */
#include "cpu/runtime/runtime.h"

static cudaError_t allocate_nothing(void **address)
{
    REQUIRE(address);
    *address = NULL;
    return runtime_finish(runtime_activate());
}

static CUmemLocation location_of(struct cudaMemLocation location)
{
    return (CUmemLocation){.type = (CUmemLocationType)location.type, .id = location.id};
}

cudaError_t cudaMallocPitch(void **address, size_t *pitch, size_t width, size_t height)
{
    REQUIRE(pitch);
    *pitch = 0;
    if (width == 0 || height == 0)
        return allocate_nothing(address);
    return FORWARD(cuMemAllocPitch, (CUdeviceptr *)address, pitch, width, height, 4);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer)
{
    REQUIRE(attributes);
    unsigned type = 0, managed = 0;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                   CU_POINTER_ATTRIBUTE_HOST_POINTER};
    void *answers[] = {&type, &managed, &attributes->device, &attributes->devicePointer,
                       &attributes->hostPointer};
    TRY(FORWARD_PLAIN(cuPointerGetAttributes, COUNT_OF(asked), asked, answers, address_of(pointer)));
    attributes->type = managed ? cudaMemoryTypeManaged : (enum cudaMemoryType)type;
    if (attributes->type == cudaMemoryTypeUnregistered)
        attributes->hostPointer = (void *)pointer;
    return cudaSuccess;
}

struct cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                                   enum cudaChannelFormatKind kind)
{
    return (struct cudaChannelFormatDesc){x, y, z, w, kind};
}

cudaError_t cudaMalloc(void **address, size_t bytes)
{
    return bytes ? FORWARD(cuMemAlloc, (CUdeviceptr *)address, bytes) : allocate_nothing(address);
}

cudaError_t cudaMallocManaged(void **address, size_t bytes, unsigned flags)
{
    return bytes ? FORWARD(cuMemAllocManaged, (CUdeviceptr *)address, bytes, flags)
                 : allocate_nothing(address);
}

cudaError_t cudaMalloc3D(struct cudaPitchedPtr *pitched, struct cudaExtent extent)
{
    REQUIRE(pitched && extent.height <= INT32_MAX && extent.depth <= INT32_MAX);
    *pitched = (struct cudaPitchedPtr){.xsize = extent.width, .ysize = extent.height};
    return cudaMallocPitch(&pitched->ptr, &pitched->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaFree(void *address)
{
    return FORWARD(cuMemFree, address_of(address));
}

cudaError_t cudaMallocHost(void **host, size_t bytes)
{
    return cudaHostAlloc(host, bytes, cudaHostAllocDefault);
}

cudaError_t cudaHostAlloc(void **host, size_t bytes, unsigned flags)
{
    return FORWARD(cuMemHostAlloc, host, bytes, flags);
}

cudaError_t cudaFreeHost(void *host)
{
    return FORWARD(cuMemFreeHost, host);
}

cudaError_t cudaHostRegister(void *host, size_t bytes, unsigned flags)
{
    return FORWARD(cuMemHostRegister, host, bytes, flags);
}

cudaError_t cudaHostUnregister(void *host)
{
    return FORWARD(cuMemHostUnregister, host);
}

cudaError_t cudaHostGetDevicePointer(void **address, void *host, unsigned flags)
{
    return FORWARD(cuMemHostGetDevicePointer, (CUdeviceptr *)address, host, flags);
}

cudaError_t cudaHostGetFlags(unsigned *flags, void *host)
{
    return FORWARD(cuMemHostGetFlags, flags, host);
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    return FORWARD(cuMemGetInfo, available, total);
}

cudaError_t cudaMemAdvise(const void *address, size_t bytes, enum cudaMemoryAdvise advice,
                          struct cudaMemLocation location)
{
    return FORWARD(cuMemAdvise, address_of(address), bytes, (CUmem_advise)advice, location_of(location));
}

cudaError_t cudaMemPrefetchAsync(const void *address, size_t bytes, struct cudaMemLocation location,
                                 unsigned flags, cudaStream_t stream)
{
    return FORWARD(cuMemPrefetchAsync, address_of(address), bytes, location_of(location), flags, stream);
}

cudaError_t cudaMallocAsync(void **address, size_t bytes, cudaStream_t stream)
{
    return FORWARD(cuMemAllocAsync, (CUdeviceptr *)address, bytes, stream);
}

cudaError_t cudaMallocFromPoolAsync(void **address, size_t bytes, cudaMemPool_t pool, cudaStream_t stream)
{
    return FORWARD(cuMemAllocFromPoolAsync, (CUdeviceptr *)address, bytes, pool, stream);
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream)
{
    return FORWARD(cuMemFreeAsync, address_of(address), stream);
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device)
{
    return FORWARD_PLAIN(cuDeviceGetDefaultMemPool, pool, device);
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int device)
{
    return FORWARD_PLAIN(cuDeviceGetMemPool, pool, device);
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool)
{
    return FORWARD_PLAIN(cuDeviceSetMemPool, device, pool);
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties)
{
    return FORWARD_PLAIN(cuMemPoolCreate, pool, (const CUmemPoolProps *)properties);
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool)
{
    return FORWARD_PLAIN(cuMemPoolDestroy, pool);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep)
{
    return FORWARD_PLAIN(cuMemPoolTrimTo, pool, keep);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)
{
    return FORWARD_PLAIN(cuMemPoolGetAttribute, pool, (CUmemPool_attribute)attribute, value);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)
{
    return FORWARD_PLAIN(cuMemPoolSetAttribute, pool, (CUmemPool_attribute)attribute, value);
}
