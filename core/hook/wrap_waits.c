/* The calls by which a program learns that kernels have ended. Under --sync, their results are saved before
 * it does. */
#include "hook/drain.h"
#include "hook/recorder.h"
#include "hook/session.h"
#include "hook/thread.h"

static CUresult waited(CUresult result)
{
    if (session.syncs && result != CUDA_ERROR_NOT_READY && recorder_has_started() && !thread_hook_depth) {
        thread_hook_depth++;
        drain_save_ended();
        thread_hook_depth--;
    }
    return result;
}

#define WAITS(name, parameters, ...)               \
    CUresult name parameters                       \
    {                                              \
        return waited(FORWARD(name, __VA_ARGS__)); \
    }

/* With its twin for the per-thread default stream. */
#define BOTH_WAIT(name, suffix, parameters, ...) \
    WAITS(name, parameters, __VA_ARGS__) WAITS(name##suffix, parameters, __VA_ARGS__)

/* clang-format off */
WAITS(cuCtxSynchronize, (void), )
WAITS(cuCtxSynchronize_v2, (CUcontext ctx), ctx)
WAITS(cuEventSynchronize, (CUevent hEvent), hEvent)
WAITS(cuEventQuery, (CUevent hEvent), hEvent)
BOTH_WAIT(cuStreamSynchronize, _ptsz, (CUstream hStream), hStream)
BOTH_WAIT(cuStreamQuery, _ptsz, (CUstream hStream), hStream)
BOTH_WAIT(cuMemcpy, _ptds, (CUdeviceptr dst, CUdeviceptr src, size_t ByteCount), dst, src, ByteCount)
BOTH_WAIT(cuMemcpy2D_v2, _ptds, (const CUDA_MEMCPY2D *pCopy), pCopy)
BOTH_WAIT(cuMemcpy2DUnaligned_v2, _ptds, (const CUDA_MEMCPY2D *pCopy), pCopy)
BOTH_WAIT(cuMemcpy3D_v2, _ptds, (const CUDA_MEMCPY3D *pCopy), pCopy)
BOTH_WAIT(cuMemcpyDtoH_v2, _ptds, (void *dstHost, CUdeviceptr srcDevice, size_t ByteCount),
          dstHost, srcDevice, ByteCount)
/* These two wait when they copy to pageable memory. */
BOTH_WAIT(cuMemcpyAsync, _ptsz, (CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream),
          dst, src, ByteCount, hStream)
BOTH_WAIT(cuMemcpyDtoHAsync_v2, _ptsz, (void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream),
          dstHost, srcDevice, ByteCount, hStream)
/* clang-format on */
