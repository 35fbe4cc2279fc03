/* Allocations, copies and memsets. */
#include "device.h"

#include <sys/resource.h>

CASE(starts_memory_as_garbage_that_costs_nothing_untouched)
{
    size_t before = 0, after = 0, total = 0;
    struct rusage usage;
    CUdeviceptr address = 0;
    start();
    OK(cuMemGetInfo(&before, &total));
    CUdeviceptr large = device_bytes(1 << 30);
    OK(cuMemGetInfo(&after, &total));
    EQUAL(1 << 30, before - after);
    EXPECT(read_int(large) != 0 && read_int(large + (1 << 29)) != 0);
    OK(getrusage(RUSAGE_SELF, &usage));
    EXPECT(usage.ru_maxrss < 200 * 1024);
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&address, total));
    FAILS(INVALID_VALUE, cuMemAlloc(&address, 0));
}

CASE(crashes_a_host_that_reads_device_memory)
{
    start();
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    printf("%d\n", *(volatile int *)device_bytes(4));
}

CASE(refuses_copies_and_frees_that_miss_an_allocation)
{
    char host[64] = {0};
    start();
    CUdeviceptr address = device_bytes(32);
    FAILS(INVALID_VALUE, cuMemcpyHtoD(address, host, 33));
    FAILS(INVALID_VALUE, cuMemcpyDtoH(host, address + 1, 32));
    FAILS(INVALID_VALUE, cuMemcpyHtoD((CUdeviceptr)host, host + 32, 32));
    FAILS(INVALID_VALUE, cuMemcpyDtoH((void *)address, address + 16, 16));
    FAILS(INVALID_VALUE, cuMemsetD32(address, 0, 9));
    FAILS(INVALID_VALUE, cuMemsetD32(address + 2, 0, 1));
    FAILS(INVALID_VALUE, cuMemFree(address + 4));
    OK(cuMemFree(address));
    FAILS(INVALID_VALUE, cuMemFree(address));
    FAILS(INVALID_VALUE, cuMemcpy((CUdeviceptr)host, address, 4));
}

CASE(copies_and_fills_rectangles)
{
    uint16_t patch[2][2] = {{1, 2}, {3, 4}}, result[4][5];
    CUdeviceptr address = 0;
    size_t pitch = 0;
    start();
    OK(cuMemAllocPitch(&address, &pitch, sizeof result[0], 4, 4));
    OK(cuMemsetD2D16(address, pitch, 0xabcd, 5, 4));
    OK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_HOST,
                                   .srcHost = patch,
                                   .srcPitch = 4,
                                   .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                   .dstDevice = address,
                                   .dstPitch = pitch,
                                   .dstXInBytes = 6,
                                   .dstY = 1,
                                   .WidthInBytes = 4,
                                   .Height = 2}));
    OK(cuMemcpy3D(&(CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                   .srcDevice = address,
                                   .srcPitch = pitch,
                                   .srcHeight = 2,
                                   .dstMemoryType = CU_MEMORYTYPE_HOST,
                                   .dstHost = result,
                                   .dstPitch = 10,
                                   .dstHeight = 2,
                                   .WidthInBytes = 10,
                                   .Height = 2,
                                   .Depth = 2}));
    for (int y = 0; y < 4; y++)
        for (int x = 0; x < 5; x++)
            EQUAL(x >= 3 && (y == 1 || y == 2) ? patch[y - 1][x - 3] : 0xabcd, result[y][x]);
}

CASE(reads_pageable_memory_at_once_and_pinned_memory_in_turn)
{
    int pageable = 1;
    start();
    int *pinned = pinned_int();
    CUdeviceptr address = device_bytes(8);
    volatile int *flag = block(NULL);
    OK(cuMemcpyHtoDAsync(address, &pageable, 4, NULL));
    OK(cuMemcpyHtoDAsync(address + 4, pinned, 4, NULL));
    pageable = *pinned = 2;
    *flag = 1;
    EQUAL(1, read_int(address));
    EQUAL(2, read_int(address + 4));
}

CASE(lets_kernels_reach_host_memory_only_while_it_is_registered)
{
    static int number = 4;
    start();
    OK(cuMemHostRegister(&number, sizeof number, 0));
    FAILS(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(&number, sizeof number, 0));
    OK(append(&number, 2, NULL));
    OK(cuMemHostUnregister(&number));
    EQUAL(42, number);
    OK(append(&number, 2, NULL));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

CASE(describes_pointers)
{
    CUdeviceptr base = 0;
    size_t bytes = 0;
    unsigned type = 0;
    start();
    CUdeviceptr address = device_bytes(100);
    OK(cuMemGetAddressRange(&base, &bytes, address + 99));
    EXPECT(base == address && bytes == 100);
    FAILS(NOT_FOUND, cuMemGetAddressRange(&base, &bytes, address + 100));
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
    EQUAL(CU_MEMORYTYPE_DEVICE, type);
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)pinned_int()));
    EQUAL(CU_MEMORYTYPE_HOST, type);
    FAILS(INVALID_VALUE,
          cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (CUdeviceptr)&type));
}

CASE(frees_in_stream_order)
{
    CUdeviceptr address = 0;
    CUmemoryPool pool = NULL;
    cuuint64_t used = 0;
    start();
    int *result = pinned_int();
    volatile int *flag = block(NULL);
    OK(cuDeviceGetMemPool(&pool, 0));
    OK(cuMemAllocAsync(&address, 4, NULL));
    OK(cuMemsetD32Async(address, 4, 1, NULL));
    OK(append((void *)address, 2, NULL));
    OK(cuMemcpyDtoHAsync(result, address, 4, NULL));
    OK(cuMemFreeAsync(address, NULL));
    OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
    EQUAL(4, used);
    *flag = 1;
    OK(cuCtxSynchronize());
    EQUAL(42, *result);
    OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
    EQUAL(0, used);
    OK(append((void *)address, 2, NULL));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

CASE(maps_one_physical_allocation_twice)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle physical = 0;
    CUdeviceptr address = 0;
    size_t granule = 0;
    start();
    OK(cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemCreate(&physical, granule, &properties, 0));
    OK(cuMemAddressReserve(&address, 2 * granule, 0, 0, 0));
    OK(cuMemMap(address, granule, 0, physical, 0));
    OK(cuMemMap(address + granule, granule, 0, physical, 0));
    OK(cuMemRelease(physical));
    OK(cuMemSetAccess(address, 2 * granule,
                      &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    OK(cuMemsetD32(address, 4, 1));
    OK(append((char *)address + granule, 2, NULL));
    EQUAL(42, read_int(address));
    FAILS(INVALID_VALUE, cuMemAddressFree(address, 2 * granule));
    OK(cuMemUnmap(address, 2 * granule));
    OK(cuMemAddressFree(address, 2 * granule));
}

CASE(needs_peer_access_between_two_devices)
{
    CUcontext other = NULL;
    OK(cuInit(0));
    OK(cuCtxCreate(&other, NULL, 0, 1));
    CUdeviceptr remote = device_bytes(4);
    OK(cuMemcpyHtoD(remote, &(int){4}, 4));
    start();
    CUdeviceptr local = device_bytes(4);
    OK(cuCtxEnablePeerAccess(other, 0));
    OK(append((void *)remote, 2, NULL));
    OK(cuMemcpyPeer(local, context, remote, other, 4));
    EQUAL(42, read_int(local));
    OK(cuCtxDisablePeerAccess(other));
    OK(append((void *)remote, 2, NULL));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
    OK(cuCtxSetCurrent(other));
    EQUAL(42, read_int(remote));
}
