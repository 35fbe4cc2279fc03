/* Devices and their settings. */
#include "cpu/runtime/properties.h"

int property_of(enum cudaDeviceAttr attribute, int device)
{
    int value = 0;
    DRIVER(cuDeviceGetAttribute, &value, (CUdevice_attribute)attribute, device);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    REQUIRE(properties);
    memset(properties, 0, sizeof *properties);
    TRY(FORWARD_PLAIN(cuDeviceGetName, properties->name, sizeof properties->name, device));
    TRY(DRIVER(cuDeviceGetUuid, &properties->uuid, device));
    TRY(DRIVER(cuDeviceTotalMem, &properties->totalGlobalMem, device));
    SHARED_PROPERTIES(READ_PROPERTY)
    return cudaSuccess;
}

/* The devices are all alike. */
cudaError_t cudaChooseDevice(int *device, const struct cudaDeviceProp *properties)
{
    REQUIRE(device && properties);
    *device = 0;
    return runtime_finish(runtime_start());
}

cudaError_t cudaInitDevice(int device, unsigned device_flags, unsigned flags)
{
    CUcontext context = NULL;
    TRY(runtime_start());
    if (flags & cudaInitDeviceFlagsAreValid)
        TRY(DRIVER(cuDevicePrimaryCtxSetFlags, device, device_flags));
    return runtime_finish(runtime_primary_context(device, &context));
}

cudaError_t cudaGetDeviceCount(int *count)
{
    REQUIRE(count);
    *count = 0;
    return FORWARD_PLAIN(cuDeviceGetCount, count);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    return FORWARD_PLAIN(cuDeviceGetAttribute, value, (CUdevice_attribute)attribute, device);
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int length, int device)
{
    return FORWARD_PLAIN(cuDeviceGetPCIBusId, id, length, device);
}

cudaError_t cudaDeviceGetByPCIBusId(int *device, const char *id)
{
    return FORWARD_PLAIN(cuDeviceGetByPCIBusId, device, id);
}

cudaError_t cudaSetDeviceFlags(unsigned flags)
{
    int device = 0;
    TRY(cudaGetDevice(&device));
    return FORWARD_PLAIN(cuDevicePrimaryCtxSetFlags, device, flags);
}

cudaError_t cudaGetDeviceFlags(unsigned *flags)
{
    int device = 0, active = 0;
    TRY(cudaGetDevice(&device));
    return FORWARD_PLAIN(cuDevicePrimaryCtxGetState, device, flags, &active);
}

cudaError_t cudaDeviceSynchronize(void)
{
    return FORWARD(cuCtxSynchronize_v2, NULL);
}

cudaError_t cudaDeviceGetLimit(size_t *value, enum cudaLimit limit)
{
    return FORWARD(cuCtxGetLimit, value, (CUlimit)limit);
}

cudaError_t cudaDeviceSetLimit(enum cudaLimit limit, size_t value)
{
    return FORWARD(cuCtxSetLimit, (CUlimit)limit, value);
}

cudaError_t cudaDeviceGetCacheConfig(enum cudaFuncCache *config)
{
    return FORWARD(cuCtxGetCacheConfig, (CUfunc_cache *)config);
}

cudaError_t cudaDeviceSetCacheConfig(enum cudaFuncCache config)
{
    return FORWARD(cuCtxSetCacheConfig, (CUfunc_cache)config);
}

cudaError_t cudaDeviceGetSharedMemConfig(enum cudaSharedMemConfig *config)
{
    return FORWARD(cuCtxGetSharedMemConfig, (CUsharedconfig *)config);
}

cudaError_t cudaDeviceSetSharedMemConfig(enum cudaSharedMemConfig config)
{
    return FORWARD(cuCtxSetSharedMemConfig, (CUsharedconfig)config);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    return FORWARD(cuCtxGetStreamPriorityRange, least, greatest);
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
    return FORWARD_PLAIN(cuDeviceCanAccessPeer, can, device, peer);
}

cudaError_t cudaDeviceGetP2PAttribute(int *value, enum cudaDeviceP2PAttr attribute, int device, int peer)
{
    return FORWARD_PLAIN(cuDeviceGetP2PAttribute, value, (CUdevice_P2PAttribute)attribute, device, peer);
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    CUcontext context = NULL;
    TRY(runtime_start() ?: runtime_primary_context(peer, &context));
    return FORWARD(cuCtxEnablePeerAccess, context, flags);
}

cudaError_t cudaDeviceDisablePeerAccess(int peer)
{
    CUcontext context = NULL;
    TRY(runtime_start() ?: runtime_primary_context(peer, &context));
    return FORWARD(cuCtxDisablePeerAccess, context);
}

cudaError_t cudaProfilerStart(void)
{
    return FORWARD(cuProfilerStart, );
}

cudaError_t cudaProfilerStop(void)
{
    return FORWARD(cuProfilerStop, );
}

cudaError_t cudaCtxResetPersistingL2Cache(void)
{
    return FORWARD(cuCtxResetPersistingL2Cache, );
}
