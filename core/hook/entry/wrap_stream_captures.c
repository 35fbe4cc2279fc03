/* Counts the stream captures that are open. What they capture passes through untouched. */
#include "hook/device/streams.h"

static _Atomic int open_captures;

bool streams_are_capturing(void)
{
    return open_captures > 0;
}

/* It counts from before the call, so that there is no moment at which it is open and unknown. */
#define BEGINS(name, parameters, ...)                 \
    CUresult name parameters                          \
    {                                                 \
        open_captures++;                              \
        CUresult result = FORWARD(name, __VA_ARGS__); \
        open_captures -= result != CUDA_SUCCESS;      \
        return result;                                \
    }
#define BOTH_BEGIN(name, ...) BEGINS(name, __VA_ARGS__) BEGINS(name##_ptsz, __VA_ARGS__)

/* clang-format off */
BOTH_BEGIN(cuStreamBeginCapture, (CUstream hStream), hStream)
BOTH_BEGIN(cuStreamBeginCapture_v2, (CUstream hStream, CUstreamCaptureMode mode), hStream, mode)
BOTH_BEGIN(cuStreamBeginCaptureToGraph, (CUstream hStream, CUgraph hGraph, const CUgraphNode *dependencies,
    const CUgraphEdgeData *dependencyData, size_t numDependencies, CUstreamCaptureMode mode),
    hStream, hGraph, dependencies, dependencyData, numDependencies, mode)
/* clang-format on */

static bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Some errors end the capture and some do not, so the stream is asked. */
static CUresult end(__typeof__(cuStreamEndCapture) *real, CUstream stream, CUstream null, CUgraph *graph)
{
    if (!real)
        return CUDA_ERROR_NOT_SUPPORTED;
    bool was_capturing = is_capturing(stream ? stream : null);
    CUresult result = real(stream, graph);
    open_captures -= was_capturing && !is_capturing(stream ? stream : null);
    return result;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    return end(driver_find() ? driver.cuStreamEndCapture : NULL, hStream, CU_STREAM_LEGACY, phGraph);
}

CUresult cuStreamEndCapture_ptsz(CUstream hStream, CUgraph *phGraph)
{
    return end(driver_find() ? driver.cuStreamEndCapture_ptsz : NULL, hStream, CU_STREAM_PER_THREAD, phGraph);
}
