/* How many blocks and clusters can be resident at once. */
#include "cpu/driver/stream/launch.h"

uint32_t occupancy_of(CUfunction function, uint64_t threads, uint64_t dynamic_shared_bytes)
{
    const struct engine_resources *used = &function->code->resources;
    int shared_limit = function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    if (threads > settings.device.threads_per_block || dynamic_shared_bytes > (uint64_t)shared_limit)
        return 0;
    return engine_occupancy(&settings.device, (uint32_t)threads, used->registers,
                            used->shared_bytes + dynamic_shared_bytes);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function, int threads,
                                                              size_t shared_bytes, unsigned flags)
{
    ENTER_CONTEXT(context);
    REQUIRE(blocks && threads > 0 && flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE);
    TRY(function_find(&function, context));
    *blocks = (int)occupancy_of(function, (uint64_t)threads, shared_bytes);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes)
{
    return cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared_bytes, 0);
}

static CUresult largest_block(CUfunction function, int *threads)
{
    ENTER_CONTEXT(context);
    TRY(function_find(&function, context));
    *threads = function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    return CUDA_SUCCESS;
}

/* Takes no lock of its own, since `shared_for` is the program's code. */
CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int *grid, int *block, CUfunction function,
                                                   CUoccupancyB2DSize shared_for, size_t shared_bytes,
                                                   int limit, unsigned flags)
{
    int threads = 0;
    TRY(largest_block(function, &threads));
    REQUIRE(grid && block && limit >= 0);
    *grid = *block = 0;
    int most = 0;
    for (threads = limit && limit < threads ? limit : threads; threads > 0;
         threads = (threads - 1) / 32 * 32) {
        int blocks = 0;
        TRY(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
            &blocks, function, threads, shared_for ? shared_for(threads) : shared_bytes, flags));
        if (blocks * threads > most) {
            most = blocks * threads;
            *block = threads;
            *grid = blocks * (int)settings.device.sm_count;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialBlockSize(int *grid, int *block, CUfunction function,
                                          CUoccupancyB2DSize shared_for, size_t shared_bytes, int limit)
{
    return cuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, function, shared_for, shared_bytes, limit,
                                                     0);
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t *shared_bytes, CUfunction function, int blocks,
                                                 int threads)
{
    ENTER_CONTEXT(context);
    TRY(function_find(&function, context));
    REQUIRE(shared_bytes && blocks > 0 && threads > 0 &&
            occupancy_of(function, threads, 0) >= (uint32_t)blocks);
    size_t fits = 0, too_much = settings.device.shared_per_sm + 1;
    while (too_much - fits > 1) {
        size_t middle = (fits + too_much) / 2;
        *(occupancy_of(function, threads, middle) >= (uint32_t)blocks ? &fits : &too_much) = middle;
    }
    *shared_bytes = fits;
    return CUDA_SUCCESS;
}

static CUresult read_cluster_query(const int *answer, CUfunction *function, const CUlaunchConfig *config,
                                   struct shape *shape)
{
    CUcontext context = NULL;
    REQUIRE(answer);
    TRY(context_current(&context));
    TRY(function_find(function, context));
    TRY(shape_from_config(config, shape));
    if (settings.device.max_cluster == 0)
        return REFUSE(CUDA_ERROR_INVALID_CLUSTER_SIZE, "clusters need sm_90");
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *config)
{
    ENTER();
    struct shape shape;
    uint32_t cluster[3];
    TRY(read_cluster_query(clusters, &function, config, &shape));
    TRY(shape_cluster(function, &shape, cluster));
    uint64_t size = volume(cluster);
    if (size == 0)
        return REFUSE(CUDA_ERROR_INVALID_CLUSTER_SIZE,
                      "neither the function nor the launch has a cluster size");
    *clusters = (int)(occupancy_of(function, volume(shape.block), shape.shared_bytes) *
                      settings.device.sm_count / size);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialClusterSize(int *size, CUfunction function, const CUlaunchConfig *config)
{
    ENTER();
    struct shape shape;
    TRY(read_cluster_query(size, &function, config, &shape));
    *size = 1;
    for (int i = 0; i < 3; i++)
        *size *= function_attribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + i);
    bool large = function_attribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
    if (*size == 0)
        *size = (int)(large ? settings.device.max_cluster : settings.device.portable_cluster);
    return CUDA_SUCCESS;
}
