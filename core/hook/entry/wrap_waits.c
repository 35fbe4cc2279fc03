/* The calls by which a program waits for the device, or asks after it. */
#include "hook/drain/calls.h"

#define WAITS(name, parameters, purpose, subject, ...)                                   \
    CUresult name parameters                                                             \
    {                                                                                    \
        return calls_save_ended(RECORDED(purpose, subject, FORWARD(name, __VA_ARGS__))); \
    }

/* Programs ask in loops, so these are not journalled. */
#define ASKS(name, parameters, ...)                          \
    CUresult name parameters                                 \
    {                                                        \
        return calls_save_ended(FORWARD(name, __VA_ARGS__)); \
    }

/* clang-format off */
WAITS(cuCtxSynchronize, (void), CALL_WAITS_FOR_CONTEXT, NULL, )
WAITS(cuCtxSynchronize_v2, (CUcontext ctx), CALL_WAITS_FOR_CONTEXT, ctx, ctx)
WAITS(cuEventSynchronize, (CUevent hEvent), CALL_WAITS_FOR_EVENT, NULL, hEvent)
WAITS(cuStreamSynchronize, (CUstream hStream), CALL_WAITS_FOR_STREAM, hStream ? hStream : CU_STREAM_LEGACY, hStream)
WAITS(cuStreamSynchronize_ptsz, (CUstream hStream), CALL_WAITS_FOR_STREAM, hStream ? hStream : CU_STREAM_PER_THREAD,
      hStream)
ASKS(cuEventQuery, (CUevent hEvent), hEvent)
ASKS(cuEventElapsedTime, (float *pMilliseconds, CUevent hStart, CUevent hEnd), pMilliseconds, hStart, hEnd)
ASKS(cuEventElapsedTime_v2, (float *pMilliseconds, CUevent hStart, CUevent hEnd), pMilliseconds, hStart, hEnd)
ASKS(cuStreamQuery, (CUstream hStream), hStream)
ASKS(cuStreamQuery_ptsz, (CUstream hStream), hStream)
/* clang-format on */
