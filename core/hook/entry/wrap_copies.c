/* Every way to copy. The program's call is made as it came, in the program's own context and capture mode. */
#include "hook/device/transfers.h"
#include "hook/device/unwritten.h"
#include "hook/drain/calls.h"
#include "hook/drain/operation.h"

struct copy {
    struct copy_end to;
    struct copy_end from;
    uint64_t bytes;
    struct written_box box; /* if it has rows */
};

static void note_written(const struct copy *copy)
{
    if (copy->box.rows)
        unwritten_remove_box(copy->box);
    else if (copy->to.type == CU_MEMORYTYPE_DEVICE || copy->to.type == CU_MEMORYTYPE_UNIFIED)
        unwritten_remove(copy->to.address, copy->bytes);
}

/* An empty copy is no work for the device, and events would order streams that it does not. */
static bool begin(struct operation *operation, struct constant_text *name, CUstream stream, bool per_thread,
                  uint64_t bytes)
{
    if (bytes == 0 || !operation_open(operation, FRAME_COPY, name, stream, per_thread))
        return false;
    /* Even an asynchronous one does, with pageable memory. */
    operation->may_block = true;
    operation_start(operation);
    return true;
}

/* By NVIDIA's rules for synchronous behaviour, whether the call may have waited for its stream. */
static bool is_a_wait(const struct frame_copy *copy)
{
    if (copy->kind == COPY_HOST_TO_HOST || copy->to_kind == MEMORY_KIND_PAGEABLE)
        return true;
    return copy->blocking && (copy->from_kind != MEMORY_KIND_DEVICE || copy->to_kind != MEMORY_KIND_DEVICE);
}

static CUresult close_copies(struct operation *operation, CUresult result, struct frame_copy *frames,
                             size_t count)
{
    for (size_t i = 0; i < count; i++)
        operation->has_waited |= is_a_wait(&frames[i]);
    operation_close(operation, frames, sizeof *frames, count);
    return operation->has_waited || result != CUDA_SUCCESS ? calls_save_ended(result) : result;
}

static CUresult end(struct operation *operation, CUresult result, const struct copy *copy, bool blocking)
{
    struct frame_copy frame = {0};
    operation_stop(operation);
    if (result == CUDA_SUCCESS)
        frame = transfer_copy(copy->to, copy->from, copy->bytes, operation->frame.place.device);
    frame.blocking = blocking;
    return close_copies(operation, result, &frame, result == CUDA_SUCCESS);
}

#define LIST(...) __VA_ARGS__
#define END(type, address) ((struct copy_end){CU_MEMORYTYPE_##type, (uintptr_t)(address)})
#define BOX(box, depth)                                                                   \
    (box) ? COPY_END(box, dst) : END(HOST, 0), (box) ? COPY_END(box, src) : END(HOST, 0), \
        (box) ? (box)->WidthInBytes *(box)->Height *(depth) : 0
#define PLANE(box)                                                            \
    BOX(box, 1), (box) ? WRITTEN_BY_COPY(box, 0, 0, 1) : (struct written_box) \
    {                                                                         \
        0                                                                     \
    }
#define VOLUME(box)                                                                \
    BOX(box, (box)->Depth), (box) ? WRITTEN_BY_3D_COPY(box) : (struct written_box) \
    {                                                                              \
        0                                                                          \
    }

#define COPY(name, stream, per_thread, blocking, parameters, arguments, ...)          \
    CUresult name parameters                                                          \
    {                                                                                 \
        struct operation operation;                                                   \
        const struct copy copy = {.to = __VA_ARGS__};                                 \
        note_written(&copy);                                                          \
        bool recorded = begin(&operation, CALL_NAME, stream, per_thread, copy.bytes); \
        CUresult result = FORWARD(name, LIST arguments);                              \
        return recorded ? end(&operation, result, &copy, blocking)                    \
                        : calls_save_ended(place_forwarded(result));                  \
    }

/* Each with its twin for the per-thread default stream. */
#define BLOCKING_COPY(name, ...) \
    COPY(name, NULL, false, true, __VA_ARGS__) COPY(name##_ptds, NULL, true, true, __VA_ARGS__)
#define ASYNC_COPY(name, ...) \
    COPY(name, hStream, false, false, __VA_ARGS__) COPY(name##_ptsz, hStream, true, false, __VA_ARGS__)

/* clang-format off */
BLOCKING_COPY(cuMemcpy, (CUdeviceptr dst, CUdeviceptr src, size_t ByteCount),
    (dst, src, ByteCount), END(UNIFIED, dst), END(UNIFIED, src), ByteCount)
ASYNC_COPY(cuMemcpyAsync, (CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream),
    (dst, src, ByteCount, hStream), END(UNIFIED, dst), END(UNIFIED, src), ByteCount)
BLOCKING_COPY(cuMemcpyPeer, (CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice, CUcontext srcContext, size_t ByteCount),
    (dstDevice, dstContext, srcDevice, srcContext, ByteCount), END(DEVICE, dstDevice), END(DEVICE, srcDevice), ByteCount)
ASYNC_COPY(cuMemcpyPeerAsync, (CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice, CUcontext srcContext, size_t ByteCount, CUstream hStream),
    (dstDevice, dstContext, srcDevice, srcContext, ByteCount, hStream), END(DEVICE, dstDevice), END(DEVICE, srcDevice), ByteCount)
BLOCKING_COPY(cuMemcpyHtoD_v2, (CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount),
    (dstDevice, srcHost, ByteCount), END(DEVICE, dstDevice), END(HOST, srcHost), ByteCount)
ASYNC_COPY(cuMemcpyHtoDAsync_v2, (CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream),
    (dstDevice, srcHost, ByteCount, hStream), END(DEVICE, dstDevice), END(HOST, srcHost), ByteCount)
BLOCKING_COPY(cuMemcpyDtoH_v2, (void *dstHost, CUdeviceptr srcDevice, size_t ByteCount),
    (dstHost, srcDevice, ByteCount), END(HOST, dstHost), END(DEVICE, srcDevice), ByteCount)
ASYNC_COPY(cuMemcpyDtoHAsync_v2, (void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream),
    (dstHost, srcDevice, ByteCount, hStream), END(HOST, dstHost), END(DEVICE, srcDevice), ByteCount)
BLOCKING_COPY(cuMemcpyDtoD_v2, (CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount),
    (dstDevice, srcDevice, ByteCount), END(DEVICE, dstDevice), END(DEVICE, srcDevice), ByteCount)
ASYNC_COPY(cuMemcpyDtoDAsync_v2, (CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream),
    (dstDevice, srcDevice, ByteCount, hStream), END(DEVICE, dstDevice), END(DEVICE, srcDevice), ByteCount)
BLOCKING_COPY(cuMemcpyHtoA_v2, (CUarray dstArray, size_t dstOffset, const void *srcHost, size_t ByteCount),
    (dstArray, dstOffset, srcHost, ByteCount), END(ARRAY, 0), END(HOST, srcHost), ByteCount)
ASYNC_COPY(cuMemcpyHtoAAsync_v2, (CUarray dstArray, size_t dstOffset, const void *srcHost, size_t ByteCount, CUstream hStream),
    (dstArray, dstOffset, srcHost, ByteCount, hStream), END(ARRAY, 0), END(HOST, srcHost), ByteCount)
BLOCKING_COPY(cuMemcpyAtoH_v2, (void *dstHost, CUarray srcArray, size_t srcOffset, size_t ByteCount),
    (dstHost, srcArray, srcOffset, ByteCount), END(HOST, dstHost), END(ARRAY, 0), ByteCount)
ASYNC_COPY(cuMemcpyAtoHAsync_v2, (void *dstHost, CUarray srcArray, size_t srcOffset, size_t ByteCount, CUstream hStream),
    (dstHost, srcArray, srcOffset, ByteCount, hStream), END(HOST, dstHost), END(ARRAY, 0), ByteCount)
BLOCKING_COPY(cuMemcpyDtoA_v2, (CUarray dstArray, size_t dstOffset, CUdeviceptr srcDevice, size_t ByteCount),
    (dstArray, dstOffset, srcDevice, ByteCount), END(ARRAY, 0), END(DEVICE, srcDevice), ByteCount)
BLOCKING_COPY(cuMemcpyAtoD_v2, (CUdeviceptr dstDevice, CUarray srcArray, size_t srcOffset, size_t ByteCount),
    (dstDevice, srcArray, srcOffset, ByteCount), END(DEVICE, dstDevice), END(ARRAY, 0), ByteCount)
BLOCKING_COPY(cuMemcpyAtoA_v2, (CUarray dstArray, size_t dstOffset, CUarray srcArray, size_t srcOffset, size_t ByteCount),
    (dstArray, dstOffset, srcArray, srcOffset, ByteCount), END(ARRAY, 0), END(ARRAY, 0), ByteCount)
BLOCKING_COPY(cuMemcpy2D_v2, (const CUDA_MEMCPY2D *pCopy),
    (pCopy), PLANE(pCopy))
ASYNC_COPY(cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *pCopy, CUstream hStream),
    (pCopy, hStream), PLANE(pCopy))
BLOCKING_COPY(cuMemcpy2DUnaligned_v2, (const CUDA_MEMCPY2D *pCopy),
    (pCopy), PLANE(pCopy))
BLOCKING_COPY(cuMemcpy3D_v2, (const CUDA_MEMCPY3D *pCopy),
    (pCopy), VOLUME(pCopy))
ASYNC_COPY(cuMemcpy3DAsync_v2, (const CUDA_MEMCPY3D *pCopy, CUstream hStream),
    (pCopy, hStream), VOLUME(pCopy))
BLOCKING_COPY(cuMemcpy3DPeer, (const CUDA_MEMCPY3D_PEER *pCopy),
    (pCopy), VOLUME(pCopy))
ASYNC_COPY(cuMemcpy3DPeerAsync, (const CUDA_MEMCPY3D_PEER *pCopy, CUstream hStream),
    (pCopy, hStream), VOLUME(pCopy))
/* clang-format on */

/* One of `boxes` and the three arrays is given. */
struct batch {
    size_t count;
    const CUDA_MEMCPY3D_BATCH_OP *boxes;
    const CUdeviceptr *targets;
    const CUdeviceptr *sources;
    const size_t *sizes;
};

/* A batch with more kinds of copy than this has the rest in its last frame, as of unknown kind. */
enum { MOST_KINDS = 16 };

static bool are_alike(const struct frame_copy *a, const struct frame_copy *b)
{
    return a->kind == b->kind && a->from_kind == b->from_kind && a->to_kind == b->to_kind &&
           a->from_device == b->from_device && a->to_device == b->to_device;
}

/* A box of a batch counts in elements, which are bytes unless it comes from an array. */
static CUresult note_batch(CUresult result, const struct batch *batch)
{
    for (size_t i = 0; result == CUDA_SUCCESS && unwritten_is_followed() && i < batch->count; i++) {
        const CUDA_MEMCPY3D_BATCH_OP *box = batch->boxes ? &batch->boxes[i] : NULL;
        if (!box) {
            unwritten_remove(batch->targets[i], batch->sizes[i]);
            continue;
        }
        CUextent3D extent = box->extent;
        if (box->dst.type != CU_MEMCPY_OPERAND_TYPE_POINTER || !extent.width || !extent.height ||
            !extent.depth)
            continue;
        uint64_t element = transfer_batched_box(box, 0).bytes / extent.width / extent.height / extent.depth;
        uint64_t pitch = element * (box->dst.op.ptr.rowLength ? box->dst.op.ptr.rowLength : extent.width);
        uint64_t height = box->dst.op.ptr.layerHeight ? box->dst.op.ptr.layerHeight : extent.height;
        unwritten_remove_box((struct written_box){box->dst.op.ptr.ptr, element * extent.width, extent.height,
                                                  pitch, extent.depth, pitch * height});
    }
    return result;
}

static CUresult end_batch(struct operation *operation, CUresult result, const struct batch *batch)
{
    struct frame_copy frames[MOST_KINDS + 1] = {[MOST_KINDS] = {.from_kind = MEMORY_KIND_UNKNOWN,
                                                                .to_kind = MEMORY_KIND_UNKNOWN,
                                                                .from_device = -1,
                                                                .to_device = -1}};
    size_t kinds = 0;
    uint32_t device = operation->frame.place.device;
    operation_stop(operation);
    for (size_t i = 0; result == CUDA_SUCCESS && i < batch->count; i++) {
        struct frame_copy copy =
            batch->boxes ? transfer_batched_box(&batch->boxes[i], device)
                         : transfer_copy(END(UNIFIED, batch->targets[i]), END(UNIFIED, batch->sources[i]),
                                         batch->sizes[i], device);
        size_t at = 0;
        while (at < kinds && !are_alike(&frames[at], &copy))
            at++;
        if (at == kinds && kinds < MOST_KINDS) {
            frames[kinds++] = copy;
        } else {
            frames[at].bytes += copy.bytes;
            frames[at].count++;
        }
    }
    return close_copies(operation, result, frames, kinds + (frames[MOST_KINDS].count > 0));
}

#define BATCH(name, per_thread, parameters, arguments, ...)                                                  \
    CUresult name parameters                                                                                 \
    {                                                                                                        \
        struct operation operation;                                                                          \
        const struct batch batch = {__VA_ARGS__};                                                            \
        bool recorded = begin(&operation, CALL_NAME, hStream, per_thread, batch.count);                      \
        CUresult result = note_batch(FORWARD(name, LIST arguments), &batch);                                 \
        return recorded ? end_batch(&operation, result, &batch) : calls_save_ended(place_forwarded(result)); \
    }
#define ASYNC_BATCH(name, ...) BATCH(name, false, __VA_ARGS__) BATCH(name##_ptsz, true, __VA_ARGS__)

/* clang-format off */
ASYNC_BATCH(cuMemcpyBatchAsync, (CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
    CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs, size_t *failIdx, CUstream hStream),
    (dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs, failIdx, hStream), count, NULL, dsts, srcs, sizes)
ASYNC_BATCH(cuMemcpyBatchAsync_v2, (CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
    CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs, CUstream hStream),
    (dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs, hStream), count, NULL, dsts, srcs, sizes)
ASYNC_BATCH(cuMemcpy3DBatchAsync,
    (size_t numOps, CUDA_MEMCPY3D_BATCH_OP *opList, size_t *failIdx, unsigned long long flags, CUstream hStream),
    (numOps, opList, failIdx, flags, hStream), numOps, .boxes = opList)
ASYNC_BATCH(cuMemcpy3DBatchAsync_v2,
    (size_t numOps, CUDA_MEMCPY3D_BATCH_OP *opList, unsigned long long flags, CUstream hStream),
    (numOps, opList, flags, hStream), numOps, .boxes = opList)
/* clang-format on */
