/* Every way to set memory. */
#include "hook/device/transfers.h"
#include "hook/device/unwritten.h"
#include "hook/drain/calls.h"
#include "hook/drain/operation.h"

static bool begin(struct operation *operation, struct constant_text *name, CUstream stream, bool per_thread,
                  const CUDA_MEMSET_NODE_PARAMS *params)
{
    unwritten_remove_box(written_by_memset(params));
    if (params->width == 0 || params->height == 0 ||
        !operation_open(operation, FRAME_MEMSET, name, stream, per_thread))
        return false;
    /* One without Async in its name does, on the host's memory. */
    operation->may_block = !stream;
    operation_start(operation);
    return true;
}

static CUresult end(struct operation *operation, CUresult result, const CUDA_MEMSET_NODE_PARAMS *params)
{
    operation_stop(operation);
    struct frame_memset frame = transfer_memset(params);
    operation->has_waited = operation->may_block && frame.memory_kind != MEMORY_KIND_DEVICE;
    operation_close(operation, &frame, sizeof frame, result == CUDA_SUCCESS);
    return operation->has_waited ? calls_save_ended(result) : result;
}

#define LIST(...) __VA_ARGS__
#define MEMSET(name, stream, per_thread, parameters, arguments, ...)                                    \
    CUresult name parameters                                                                            \
    {                                                                                                   \
        struct operation operation;                                                                     \
        const CUDA_MEMSET_NODE_PARAMS params = {__VA_ARGS__};                                           \
        bool recorded = begin(&operation, CALL_NAME, stream, per_thread, &params);                      \
        CUresult result = FORWARD(name, LIST arguments);                                                \
        return recorded ? end(&operation, result, &params) : calls_save_ended(place_forwarded(result)); \
    }

/* Each with its twin for the per-thread default stream. */
#define BLOCKING_MEMSET(name, ...) \
    MEMSET(name, NULL, false, __VA_ARGS__) MEMSET(name##_ptds, NULL, true, __VA_ARGS__)
#define ASYNC_MEMSET(name, ...) \
    MEMSET(name, hStream, false, __VA_ARGS__) MEMSET(name##_ptsz, hStream, true, __VA_ARGS__)

/* clang-format off */
BLOCKING_MEMSET(cuMemsetD8_v2, (CUdeviceptr dstDevice, unsigned char uc, size_t N),
    (dstDevice, uc, N), dstDevice, 0, uc, 1, N, 1)
ASYNC_MEMSET(cuMemsetD8Async, (CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream),
    (dstDevice, uc, N, hStream), dstDevice, 0, uc, 1, N, 1)
BLOCKING_MEMSET(cuMemsetD2D8_v2, (CUdeviceptr dstDevice, size_t dstPitch, unsigned char uc, size_t Width, size_t Height),
    (dstDevice, dstPitch, uc, Width, Height), dstDevice, dstPitch, uc, 1, Width, Height)
ASYNC_MEMSET(cuMemsetD2D8Async, (CUdeviceptr dstDevice, size_t dstPitch, unsigned char uc, size_t Width, size_t Height, CUstream hStream),
    (dstDevice, dstPitch, uc, Width, Height, hStream), dstDevice, dstPitch, uc, 1, Width, Height)
BLOCKING_MEMSET(cuMemsetD16_v2, (CUdeviceptr dstDevice, unsigned short us, size_t N),
    (dstDevice, us, N), dstDevice, 0, us, 2, N, 1)
ASYNC_MEMSET(cuMemsetD16Async, (CUdeviceptr dstDevice, unsigned short us, size_t N, CUstream hStream),
    (dstDevice, us, N, hStream), dstDevice, 0, us, 2, N, 1)
BLOCKING_MEMSET(cuMemsetD2D16_v2, (CUdeviceptr dstDevice, size_t dstPitch, unsigned short us, size_t Width, size_t Height),
    (dstDevice, dstPitch, us, Width, Height), dstDevice, dstPitch, us, 2, Width, Height)
ASYNC_MEMSET(cuMemsetD2D16Async, (CUdeviceptr dstDevice, size_t dstPitch, unsigned short us, size_t Width, size_t Height, CUstream hStream),
    (dstDevice, dstPitch, us, Width, Height, hStream), dstDevice, dstPitch, us, 2, Width, Height)
BLOCKING_MEMSET(cuMemsetD32_v2, (CUdeviceptr dstDevice, unsigned int ui, size_t N),
    (dstDevice, ui, N), dstDevice, 0, ui, 4, N, 1)
ASYNC_MEMSET(cuMemsetD32Async, (CUdeviceptr dstDevice, unsigned int ui, size_t N, CUstream hStream),
    (dstDevice, ui, N, hStream), dstDevice, 0, ui, 4, N, 1)
BLOCKING_MEMSET(cuMemsetD2D32_v2, (CUdeviceptr dstDevice, size_t dstPitch, unsigned int ui, size_t Width, size_t Height),
    (dstDevice, dstPitch, ui, Width, Height), dstDevice, dstPitch, ui, 4, Width, Height)
ASYNC_MEMSET(cuMemsetD2D32Async, (CUdeviceptr dstDevice, size_t dstPitch, unsigned int ui, size_t Width, size_t Height, CUstream hStream),
    (dstDevice, dstPitch, ui, Width, Height, hStream), dstDevice, dstPitch, ui, 4, Width, Height)
/* clang-format on */
