/* The end of a context or a stream. A context's results are saved first, and its handles forgotten after,
 * since they will be reused. */
#include "hook/code/registry.h"
#include "hook/device/allocations.h"
#include "hook/device/context.h"
#include "hook/device/streams.h"
#include "hook/drain/drain.h"
#include "hook/entry/wrap_graphs.h"
#include "hook/record/recorder.h"

enum { MOST_DEVICES = 256 };

/* Only the last release destroys a primary context, and the others must not wait for its kernels. */
static _Atomic int retained[MOST_DEVICES];

static void before_end(CUcontext handle, bool is_certain)
{
    if (is_certain)
        graphs_forget_context(handle, true);
    struct context *context = handle && recorder_has_started() ? context_find(handle) : NULL;
    if (context)
        drain_close_context(context);
}

/* A green context's memory is its primary context's. */
static void after_end(CUcontext handle, bool frees_memory)
{
    graphs_forget_context(handle, false);
    if (!handle || !recorder_has_started())
        return;
    registry_remove_context(handle);
    if (frees_memory)
        allocations_remove_context(handle);
    struct context *context = context_find(handle);
    if (context)
        job_free_all(context);
    context_forget(handle);
}

CUresult cuStreamDestroy(CUstream hStream)
{
    streams_remove(hStream);
    return FORWARD(cuStreamDestroy, hStream);
}

CUresult cuStreamDestroy_v2(CUstream hStream)
{
    streams_remove(hStream);
    return FORWARD(cuStreamDestroy_v2, hStream);
}

static CUresult destroy(CUresult (*real)(CUcontext), CUcontext context)
{
    if (!real)
        return CUDA_ERROR_NOT_SUPPORTED;
    before_end(context, true);
    CUresult result = real(context);
    if (result == CUDA_SUCCESS)
        after_end(context, true);
    return result;
}

CUresult cuCtxDestroy(CUcontext ctx)
{
    return destroy(driver_find() ? driver.cuCtxDestroy : NULL, ctx);
}

CUresult cuCtxDestroy_v2(CUcontext ctx)
{
    return destroy(driver_find() ? driver.cuCtxDestroy_v2 : NULL, ctx);
}

/* Attachments are not told apart by context: programs that still make them have only one. */
static _Atomic int attachments;

CUresult cuCtxAttach(CUcontext *pctx, unsigned int flags)
{
    CUresult result = FORWARD(cuCtxAttach, pctx, flags);
    if (result == CUDA_SUCCESS)
        attachments++;
    return result;
}

/* This is how PyCUDA destroys a context. */
CUresult cuCtxDetach(CUcontext ctx)
{
    if (attachments == 0)
        return destroy(driver_find() ? driver.cuCtxDetach : NULL, ctx);
    CUresult result = FORWARD(cuCtxDetach, ctx);
    if (result == CUDA_SUCCESS)
        attachments--;
    return result;
}

CUresult cuGreenCtxDestroy(CUgreenCtx hCtx)
{
    CUcontext context = NULL;
    if (!recorder_has_started() || FORWARD(cuCtxFromGreenCtx, &context, hCtx) != CUDA_SUCCESS)
        context = NULL;
    before_end(context, true);
    CUresult result = FORWARD(cuGreenCtxDestroy, hCtx);
    if (result == CUDA_SUCCESS)
        after_end(context, false);
    return result;
}

static bool is_active(CUdevice device)
{
    unsigned flags = 0;
    int active = 0;
    return driver.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && active;
}

static _Atomic(CUcontext) primaries[MOST_DEVICES];

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    CUresult result = FORWARD(cuDevicePrimaryCtxRetain, pctx, dev);
    if (result == CUDA_SUCCESS && (unsigned)dev < MOST_DEVICES) {
        primaries[dev] = *pctx;
        retained[dev]++;
    }
    return result;
}

/* A runtime may have retained it by a private route, and then the driver is asked. */
static CUcontext primary_of(CUdevice device)
{
    CUcontext primary = primaries[device];
    if (!primary && is_active(device) && driver.cuDevicePrimaryCtxRetain(&primary, device) == CUDA_SUCCESS)
        driver.cuDevicePrimaryCtxRelease_v2(device);
    return primary;
}

static CUresult end_primary(CUresult (*real)(CUdevice), CUdevice device, bool resets)
{
    if (!real)
        return CUDA_ERROR_NOT_SUPPORTED;
    if ((unsigned)device >= MOST_DEVICES)
        return real(device);
    bool may_end = true;
    if (!resets)
        may_end = --retained[device] <= 0;
    CUcontext primary = NULL;
    if (may_end)
        primary = recorder_has_started() ? primary_of(device) : primaries[device];
    before_end(primary, resets);
    CUresult result = real(device);
    if (primary && result == CUDA_SUCCESS && (resets || !is_active(device)))
        after_end(primary, true);
    return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    return end_primary(driver_find() ? driver.cuDevicePrimaryCtxRelease : NULL, dev, false);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
    return end_primary(driver_find() ? driver.cuDevicePrimaryCtxRelease_v2 : NULL, dev, false);
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
    return end_primary(driver_find() ? driver.cuDevicePrimaryCtxReset : NULL, dev, true);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
    return end_primary(driver_find() ? driver.cuDevicePrimaryCtxReset_v2 : NULL, dev, true);
}
