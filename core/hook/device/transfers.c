#include "hook/device/transfers.h"

#include "hook/driver/memory_kind.h"

enum side { SIDE_HOST, SIDE_DEVICE, SIDE_ARRAY };

static struct memory_home home_of(struct copy_end end, uint32_t device)
{
    if (end.type == CU_MEMORYTYPE_ARRAY)
        return (struct memory_home){MEMORY_KIND_ARRAY, (int32_t)device};
    struct memory_home home = memory_home_of(end.address);
    /* A graph's memory is unknown to the driver until the graph runs. */
    if (end.type == CU_MEMORYTYPE_DEVICE && home.kind == MEMORY_KIND_PAGEABLE)
        return (struct memory_home){MEMORY_KIND_DEVICE, (int32_t)device};
    return home;
}

static enum side side_of(struct copy_end end, struct memory_home home)
{
    if (home.kind == MEMORY_KIND_ARRAY)
        return SIDE_ARRAY;
    bool on_host = home.kind == MEMORY_KIND_PAGEABLE || home.kind == MEMORY_KIND_PINNED;
    return on_host || end.type == CU_MEMORYTYPE_HOST ? SIDE_HOST : SIDE_DEVICE;
}

struct frame_copy transfer_copy(struct copy_end to, struct copy_end from, uint64_t bytes, uint32_t device)
{
    static const enum copy_kind kinds[3][3] = {
        [SIDE_HOST] = {COPY_HOST_TO_HOST, COPY_HOST_TO_DEVICE, COPY_HOST_TO_ARRAY},
        [SIDE_DEVICE] = {COPY_DEVICE_TO_HOST, COPY_DEVICE_TO_DEVICE, COPY_DEVICE_TO_ARRAY},
        [SIDE_ARRAY] = {COPY_ARRAY_TO_HOST, COPY_ARRAY_TO_DEVICE, COPY_ARRAY_TO_ARRAY},
    };
    struct memory_home source = home_of(from, device), target = home_of(to, device);
    enum copy_kind kind = kinds[side_of(from, source)][side_of(to, target)];
    if (source.kind == MEMORY_KIND_DEVICE && target.kind == MEMORY_KIND_DEVICE &&
        source.device != target.device)
        kind = COPY_PEER_TO_PEER;
    return (struct frame_copy){.bytes = bytes,
                               .count = 1,
                               .kind = kind,
                               .from_kind = source.kind,
                               .to_kind = target.kind,
                               .from_device = source.device,
                               .to_device = target.device};
}

/* Packed and compressed formats count as one byte a channel. */
static uint64_t element_bytes(CUarray array)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {0};
    if (!driver.cuArray3DGetDescriptor_v2 || driver.cuArray3DGetDescriptor_v2(&shape, array) != CUDA_SUCCESS)
        return 1;
    switch (shape.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return UINT64_C(4) * shape.NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return UINT64_C(2) * shape.NumChannels;
    default:
        return shape.NumChannels;
    }
}

static struct copy_end end_of(const CUmemcpy3DOperand *operand, uint64_t *element)
{
    if (operand->type != CU_MEMCPY_OPERAND_TYPE_ARRAY)
        return (struct copy_end){CU_MEMORYTYPE_UNIFIED, operand->op.ptr.ptr};
    *element = element_bytes(operand->op.array.array);
    return (struct copy_end){CU_MEMORYTYPE_ARRAY, 0};
}

struct frame_copy transfer_batched_box(const CUDA_MEMCPY3D_BATCH_OP *box, uint32_t device)
{
    uint64_t element = 1;
    struct copy_end to = end_of(&box->dst, &element), from = end_of(&box->src, &element);
    return transfer_copy(to, from, box->extent.width * box->extent.height * box->extent.depth * element,
                         device);
}

struct frame_memset transfer_memset(const CUDA_MEMSET_NODE_PARAMS *params)
{
    struct copy_end end = {CU_MEMORYTYPE_DEVICE, params->dst};
    return (struct frame_memset){.bytes = (uint64_t)params->width * params->height * params->elementSize,
                                 .value = params->value,
                                 .element_bytes = (uint8_t)params->elementSize,
                                 .memory_kind = home_of(end, 0).kind};
}
