/* Ways to write device memory that are neither kernels, copies nor memsets. */
#include "hook/device/allocations.h"
#include "hook/device/unwritten.h"

#define WRITE_VALUE(name, type)                                                      \
    CUresult name(CUstream stream, CUdeviceptr addr, type value, unsigned int flags) \
    {                                                                                \
        unwritten_remove(addr, sizeof value);                                        \
        return FORWARD(name, stream, addr, value, flags);                            \
    }

WRITE_VALUE(cuStreamWriteValue32_v2, cuuint32_t)
WRITE_VALUE(cuStreamWriteValue32_v2_ptsz, cuuint32_t)
WRITE_VALUE(cuStreamWriteValue64_v2, cuuint64_t)
WRITE_VALUE(cuStreamWriteValue64_v2_ptsz, cuuint64_t)

static void note_batch(unsigned int count, const CUstreamBatchMemOpParams *batch)
{
    for (unsigned int i = 0; batch && unwritten_is_followed() && i < count; i++) {
        if (batch[i].operation == CU_STREAM_MEM_OP_WRITE_VALUE_32)
            unwritten_remove(batch[i].writeValue.address, sizeof(cuuint32_t));
        else if (batch[i].operation == CU_STREAM_MEM_OP_WRITE_VALUE_64)
            unwritten_remove(batch[i].writeValue.address, sizeof(cuuint64_t));
    }
}

#define WRITE_BATCH(name)                                                                    \
    CUresult name(CUstream stream, unsigned int count, CUstreamBatchMemOpParams *paramArray, \
                  unsigned int flags)                                                        \
    {                                                                                        \
        note_batch(count, paramArray);                                                       \
        return FORWARD(name, stream, count, paramArray, flags);                              \
    }

WRITE_BATCH(cuStreamBatchMemOp_v2)
WRITE_BATCH(cuStreamBatchMemOp_v2_ptsz)

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    allocations_note_exported(dptr);
    return FORWARD(cuIpcGetMemHandle, pHandle, dptr);
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *shareData_out, CUdeviceptr ptr)
{
    allocations_note_exported(ptr);
    return FORWARD(cuMemPoolExportPointer, shareData_out, ptr);
}
