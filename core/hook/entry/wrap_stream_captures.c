/* Counts the stream captures that are open. What they capture passes through untouched. */
#include "hook/device/streams.h"

/* It counts from before the call, so that there is no moment at which it is open and unknown. */
#define BEGINS(name, parameters, ...)                 \
    CUresult name parameters                          \
    {                                                 \
        streams_count_stream_captures(1);             \
        CUresult result = FORWARD(name, __VA_ARGS__); \
        if (result != CUDA_SUCCESS)                   \
            streams_count_stream_captures(-1);        \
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
static CUresult end(__typeof__(cuStreamEndCapture) *real, CUstream stream, bool per_thread, CUgraph *graph)
{
    if (!real)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUstream meant = stream_or_default(stream, per_thread);
    bool was_capturing = is_capturing(meant);
    CUresult result = real(stream, graph);
    if (was_capturing && !is_capturing(meant))
        streams_count_stream_captures(-1);
    return result;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    return end(driver_find() ? driver.cuStreamEndCapture : NULL, hStream, false, phGraph);
}

CUresult cuStreamEndCapture_ptsz(CUstream hStream, CUgraph *phGraph)
{
    return end(driver_find() ? driver.cuStreamEndCapture_ptsz : NULL, hStream, true, phGraph);
}
