/* The settings of the current context. */
#include "cpu/driver/graph/stream_capture.h"
#include "cpu/driver/stream/stream.h"

enum { LARGEST_STACK = 512 << 10 };

CUresult cuCtxGetFlags(unsigned *flags)
{
    ENTER_CONTEXT(context);
    REQUIRE(flags);
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags)
{
    ENTER_CONTEXT(context);
    REQUIRE((flags & ~CU_CTX_FLAGS_MASK) == 0);
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit)
{
    ENTER_CONTEXT(context);
    REQUIRE(value && limit < CU_LIMIT_MAX);
    *value = context->limits[limit];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    ENTER_CONTEXT(context);
    REQUIRE(limit <= CU_LIMIT_PERSISTING_L2_CACHE_SIZE);
    REQUIRE(limit != CU_LIMIT_STACK_SIZE || value <= LARGEST_STACK);
    if (limit == CU_LIMIT_STACK_SIZE) {
        TRY(stream_capture_forbid_context_wait(context));
        TRY(context_wait(context));
    }
    context->limits[limit] = value;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCacheConfig(CUfunc_cache *config)
{
    ENTER_CONTEXT(context);
    REQUIRE(config);
    *config = context->cache_config;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCacheConfig(CUfunc_cache config)
{
    ENTER_CONTEXT(context);
    REQUIRE(config <= CU_FUNC_CACHE_PREFER_EQUAL);
    context->cache_config = config;
    return CUDA_SUCCESS;
}

/* The width of a bank is fixed on every architecture that the device models, and setting it has no effect. */
CUresult cuCtxGetSharedMemConfig(CUsharedconfig *config)
{
    ENTER_CONTEXT(context);
    REQUIRE(config);
    *config = CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetSharedMemConfig(CUsharedconfig config)
{
    ENTER_CONTEXT(context);
    REQUIRE(config <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
    return CUDA_SUCCESS;
}

/* The device keeps no lines in L2 for good, so there are none to reset. */
CUresult cuCtxResetPersistingL2Cache(void)
{
    ENTER_CONTEXT(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    ENTER_CONTEXT(context);
    GIVE(least, 0);
    GIVE(greatest, GREATEST_PRIORITY);
    return CUDA_SUCCESS;
}

static CUresult set_peer_access(CUcontext context, CUcontext peer, bool enabled)
{
    TRY(handle_check(HANDLE_CONTEXT, peer));
    if (peer->device == context->device)
        return REFUSE(CUDA_ERROR_INVALID_DEVICE, "a device is not its own peer");
    uint32_t bit = 1u << peer->device;
    if (((context->peers & bit) != 0) == enabled)
        return enabled ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    context->peers ^= bit;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    ENTER_CONTEXT(context);
    REQUIRE(flags == 0);
    return set_peer_access(context, peer, true);
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
    ENTER_CONTEXT(context);
    return set_peer_access(context, peer, false);
}
