/* The fields of cudaDeviceProp that CUDA 12 and 13 share, though at different offsets, and their attributes.
 * Those of features that the device lacks are left at 0. */
#ifndef NEUTRINO_CPU_RUNTIME_PROPERTIES_H
#define NEUTRINO_CPU_RUNTIME_PROPERTIES_H

#include "cpu/runtime/runtime.h"

#define SHARED_PROPERTIES(X)                                                \
    X(sharedMemPerBlock, MaxSharedMemoryPerBlock)                           \
    X(regsPerBlock, MaxRegistersPerBlock)                                   \
    X(warpSize, WarpSize)                                                   \
    X(memPitch, MaxPitch)                                                   \
    X(maxThreadsPerBlock, MaxThreadsPerBlock)                               \
    X(maxThreadsDim[0], MaxBlockDimX)                                       \
    X(maxThreadsDim[1], MaxBlockDimY)                                       \
    X(maxThreadsDim[2], MaxBlockDimZ)                                       \
    X(maxGridSize[0], MaxGridDimX)                                          \
    X(maxGridSize[1], MaxGridDimY)                                          \
    X(maxGridSize[2], MaxGridDimZ)                                          \
    X(totalConstMem, TotalConstantMemory)                                   \
    X(major, ComputeCapabilityMajor)                                        \
    X(minor, ComputeCapabilityMinor)                                        \
    X(textureAlignment, TextureAlignment)                                   \
    X(texturePitchAlignment, TexturePitchAlignment)                         \
    X(multiProcessorCount, MultiProcessorCount)                             \
    X(canMapHostMemory, CanMapHostMemory)                                   \
    X(surfaceAlignment, SurfaceAlignment)                                   \
    X(concurrentKernels, ConcurrentKernels)                                 \
    X(pciBusID, PciBusId)                                                   \
    X(asyncEngineCount, AsyncEngineCount)                                   \
    X(unifiedAddressing, UnifiedAddressing)                                 \
    X(memoryBusWidth, GlobalMemoryBusWidth)                                 \
    X(l2CacheSize, L2CacheSize)                                             \
    X(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor)             \
    X(streamPrioritiesSupported, StreamPrioritiesSupported)                 \
    X(globalL1CacheSupported, GlobalL1CacheSupported)                       \
    X(localL1CacheSupported, LocalL1CacheSupported)                         \
    X(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor)         \
    X(regsPerMultiprocessor, MaxRegistersPerMultiprocessor)                 \
    X(managedMemory, ManagedMemory)                                         \
    X(concurrentManagedAccess, ConcurrentManagedAccess)                     \
    X(computePreemptionSupported, ComputePreemptionSupported)               \
    X(canUseHostPointerForRegisteredMem, CanUseHostPointerForRegisteredMem) \
    X(cooperativeLaunch, CooperativeLaunch)                                 \
    X(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin)                 \
    X(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor)               \
    X(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock)              \
    X(hostRegisterSupported, HostRegisterSupported)                         \
    X(memoryPoolsSupported, MemoryPoolsSupported)                           \
    X(clusterLaunch, ClusterLaunch)

/* Needs `properties` and `device` in scope. */
#define READ_PROPERTY(field, attribute) properties->field = property_of(cudaDevAttr##attribute, device);

/* For a device that is known to exist. */
int property_of(enum cudaDeviceAttr attribute, int device);

#endif
