/* Launches, and questions about kernels. NVIDIA's runtimes differ in whether they launch a CUkernel or a
 * CUfunction, so this one does both: the first for <<<>>> and cudaLaunchKernelEx, the second for the rest. */
#include "cpu/runtime/runtime.h"

_Static_assert(sizeof(cudaLaunchAttribute) == sizeof(CUlaunchAttribute), "launch attributes are passed on");

/* A launch's arguments may themselves launch kernels, between its push and its pop. */
enum { MAX_NESTING = 16 };
static _Thread_local cudaLaunchConfig_t pushed[MAX_NESTING];
static _Thread_local size_t pushed_count;

EXPORTED unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
{
    if (pushed_count == MAX_NESTING)
        return runtime_finish(cudaErrorMemoryAllocation);
    pushed[pushed_count++] = (cudaLaunchConfig_t){grid, block, shared_bytes, .stream = stream};
    return 0;
}

EXPORTED cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                                cudaStream_t *stream)
{
    if (pushed_count == 0)
        return runtime_finish(cudaErrorMissingConfiguration);
    const cudaLaunchConfig_t *config = &pushed[--pushed_count];
    *grid = config->gridDim;
    *block = config->blockDim;
    *shared_bytes = config->dynamicSmemBytes;
    *stream = config->stream;
    return cudaSuccess;
}

/* Compiled code keeps the answer for good, even a failure, so the stub stands for itself until the launch. */
EXPORTED cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *stub)
{
    *kernel = (cudaKernel_t)stub;
    return cudaSuccess;
}

cudaError_t describe_launch(const cudaLaunchConfig_t *config, CUlaunchConfig *launch)
{
    REQUIRE(config && config->dynamicSmemBytes <= UINT32_MAX);
    dim3 grid = config->gridDim, block = config->blockDim;
    *launch = (CUlaunchConfig){grid.x,
                               grid.y,
                               grid.z,
                               block.x,
                               block.y,
                               block.z,
                               (unsigned)config->dynamicSmemBytes,
                               config->stream,
                               (CUlaunchAttribute *)config->attrs,
                               config->numAttrs};
    return cudaSuccess;
}

/* The runtime has an error of its own for a shape that no device takes. */
static cudaError_t check_shape(const cudaLaunchConfig_t *config, CUlaunchConfig *launch)
{
    TRY(describe_launch(config, launch));
    dim3 grid = config->gridDim, block = config->blockDim;
    bool fits = grid.x - 1 < INT32_MAX && grid.y - 1 < UINT16_MAX && grid.z - 1 < UINT16_MAX &&
                block.x - 1 < 1024 && block.y - 1 < 1024 && block.z - 1 < 64 &&
                block.x * block.y * block.z <= 1024;
    return fits ? cudaSuccess : cudaErrorInvalidConfiguration;
}

static cudaError_t launch_plain(CUfunction function, cudaLaunchConfig_t config, void **arguments,
                                bool cooperative)
{
    CUlaunchConfig c;
    TRY(check_shape(&config, &c));
    if (cooperative)
        return DRIVER(cuLaunchCooperativeKernel, function, c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX,
                      c.blockDimY, c.blockDimZ, c.sharedMemBytes, c.hStream, arguments);
    return DRIVER(cuLaunchKernel, function, c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY,
                  c.blockDimZ, c.sharedMemBytes, c.hStream, arguments, NULL);
}

EXPORTED cudaError_t __cudaLaunchKernel(cudaKernel_t stub, dim3 grid, dim3 block, void **arguments,
                                        size_t shared_bytes, cudaStream_t stream)
{
    CUfunction kernel = NULL;
    TRY(registry_kernel(stub, &kernel, &(bool){false}));
    cudaLaunchConfig_t config = {grid, block, shared_bytes, .stream = stream};
    return runtime_finish(launch_plain(kernel, config, arguments, false));
}

static cudaError_t launch_function(const void *stub, cudaLaunchConfig_t config, void **arguments,
                                   bool cooperative)
{
    CUfunction function = NULL;
    return runtime_finish(registry_function(stub, &function)
                              ?: launch_plain(function, config, arguments, cooperative));
}

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                             cudaStream_t stream)
{
    return launch_function(stub, (cudaLaunchConfig_t){grid, block, shared_bytes, .stream = stream}, arguments,
                           false);
}

cudaError_t cudaLaunchCooperativeKernel(const void *stub, dim3 grid, dim3 block, void **arguments,
                                        size_t shared_bytes, cudaStream_t stream)
{
    return launch_function(stub, (cudaLaunchConfig_t){grid, block, shared_bytes, .stream = stream}, arguments,
                           true);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *stub, void **arguments)
{
    CUfunction kernel = NULL;
    CUlaunchConfig launch;
    TRY(registry_kernel(stub, &kernel, &(bool){false}));
    TRY(check_shape(config, &launch));
    return FORWARD_PLAIN(cuLaunchKernelEx, &launch, kernel, arguments, NULL);
}

cudaError_t cudaGetKernel(cudaKernel_t *kernel, const void *stub)
{
    bool is_kernel = false;
    REQUIRE(kernel);
    TRY(registry_kernel(stub, (CUfunction *)kernel, &is_kernel));
    return runtime_finish(is_kernel ? cudaSuccess : cudaErrorInvalidDeviceFunction);
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *stub)
{
    REQUIRE(function);
    return runtime_finish(registry_function(stub, function));
}

cudaError_t cudaFuncSetAttribute(const void *stub, enum cudaFuncAttribute attribute, int value)
{
    CUfunction kernel = NULL;
    bool is_kernel = false;
    int device = 0;
    TRY(registry_kernel(stub, &kernel, &is_kernel));
    if (!is_kernel)
        return FORWARD_PLAIN(cuFuncSetAttribute, kernel, (CUfunction_attribute)attribute, value);
    TRY(cudaGetDevice(&device));
    return cudaKernelSetAttributeForDevice((cudaKernel_t)kernel, attribute, value, device);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *stub)
{
    CUfunction function = NULL;
    int values[CU_FUNC_ATTRIBUTE_MAX];
    REQUIRE(attributes);
    TRY(registry_function(stub, &function));
    for (int i = 0; i < CU_FUNC_ATTRIBUTE_MAX; i++)
        TRY(DRIVER(cuFuncGetAttribute, &values[i], (CUfunction_attribute)i, function));
#define VALUE(name) values[CU_FUNC_ATTRIBUTE_##name]
    *attributes = (struct cudaFuncAttributes){
        .sharedSizeBytes = (size_t)VALUE(SHARED_SIZE_BYTES),
        .constSizeBytes = (size_t)VALUE(CONST_SIZE_BYTES),
        .localSizeBytes = (size_t)VALUE(LOCAL_SIZE_BYTES),
        .maxThreadsPerBlock = VALUE(MAX_THREADS_PER_BLOCK),
        .numRegs = VALUE(NUM_REGS),
        .ptxVersion = VALUE(PTX_VERSION),
        .binaryVersion = VALUE(BINARY_VERSION),
        .cacheModeCA = VALUE(CACHE_MODE_CA),
        .maxDynamicSharedSizeBytes = VALUE(MAX_DYNAMIC_SHARED_SIZE_BYTES),
        .preferredShmemCarveout = VALUE(PREFERRED_SHARED_MEMORY_CARVEOUT),
        .clusterDimMustBeSet = VALUE(CLUSTER_SIZE_MUST_BE_SET),
        .requiredClusterWidth = VALUE(REQUIRED_CLUSTER_WIDTH),
        .requiredClusterHeight = VALUE(REQUIRED_CLUSTER_HEIGHT),
        .requiredClusterDepth = VALUE(REQUIRED_CLUSTER_DEPTH),
        .clusterSchedulingPolicyPreference = VALUE(CLUSTER_SCHEDULING_POLICY_PREFERENCE),
        .nonPortableClusterSizeAllowed = VALUE(NON_PORTABLE_CLUSTER_SIZE_ALLOWED),
    };
#undef VALUE
    return cudaSuccess;
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, enum cudaFuncAttribute attribute, int value,
                                            int device)
{
    return FORWARD_PLAIN(cuKernelSetAttribute, (CUfunction_attribute)attribute, value, kernel, device);
}

cudaError_t cudaFuncSetCacheConfig(const void *stub, enum cudaFuncCache config)
{
    CUfunction function = NULL;
    TRY(registry_function(stub, &function));
    return FORWARD_PLAIN(cuFuncSetCacheConfig, function, (CUfunc_cache)config);
}

cudaError_t cudaFuncSetSharedMemConfig(const void *stub, enum cudaSharedMemConfig config)
{
    CUfunction function = NULL;
    TRY(registry_function(stub, &function));
    return FORWARD_PLAIN(cuFuncSetSharedMemConfig, function, (CUsharedconfig)config);
}

cudaError_t cudaFuncGetName(const char **name, const void *stub)
{
    CUfunction function = NULL;
    TRY(registry_function(stub, &function));
    return FORWARD_PLAIN(cuFuncGetName, name, function);
}

cudaError_t cudaFuncGetParamInfo(const void *stub, size_t index, size_t *offset, size_t *size)
{
    CUfunction function = NULL;
    TRY(registry_function(stub, &function));
    return FORWARD_PLAIN(cuFuncGetParamInfo, function, index, offset, size);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub, int threads,
                                                                   size_t shared_bytes, unsigned flags)
{
    CUfunction function = NULL;
    TRY(registry_function(stub, &function));
    return FORWARD_PLAIN(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, blocks, function, threads,
                         shared_bytes, flags);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *stub, int threads,
                                                          size_t shared_bytes)
{
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, stub, threads, shared_bytes, 0);
}

cudaError_t cudaOccupancyAvailableDynamicSMemPerBlock(size_t *shared_bytes, const void *stub, int blocks,
                                                      int threads)
{
    CUfunction function = NULL;
    TRY(registry_function(stub, &function));
    return FORWARD_PLAIN(cuOccupancyAvailableDynamicSMemPerBlock, shared_bytes, function, blocks, threads);
}

cudaError_t cudaOccupancyMaxActiveClusters(int *clusters, const void *stub, const cudaLaunchConfig_t *config)
{
    CUlaunchConfig launch;
    CUfunction function = NULL;
    TRY(registry_function(stub, &function));
    TRY(describe_launch(config, &launch));
    return FORWARD_PLAIN(cuOccupancyMaxActiveClusters, clusters, function, &launch);
}

cudaError_t cudaOccupancyMaxPotentialClusterSize(int *size, const void *stub,
                                                 const cudaLaunchConfig_t *config)
{
    CUlaunchConfig launch;
    CUfunction function = NULL;
    TRY(registry_function(stub, &function));
    TRY(describe_launch(config, &launch));
    return FORWARD_PLAIN(cuOccupancyMaxPotentialClusterSize, size, function, &launch);
}
