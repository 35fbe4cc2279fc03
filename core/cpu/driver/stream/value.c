/* Streams that write a word of memory, or wait for one. */
#include "cpu/driver/memory/memory.h"

#include <time.h>

enum { POLL_NS = 50000 };

struct value_work {
    struct work work;
    CUdeviceptr address;
    uint64_t value;
    size_t bytes;
    unsigned condition; /* a CUstreamWaitValue_flags */
};

static uint64_t run_write(const struct work *work, uint64_t start_ns)
{
    (void)start_ns;
    const struct value_work *word = (const struct value_work *)work;
    void *view = work->context->cancel ? NULL : memory_view_for(work, word->address, word->bytes);
    if (view && word->bytes == sizeof(uint32_t))
        atomic_store((_Atomic uint32_t *)view, (uint32_t)word->value);
    else if (view)
        atomic_store((_Atomic uint64_t *)view, word->value);
    return 0;
}

/* Both numbers go to the top of 64 bits, so that one cyclic comparison serves both widths. */
static bool is_met(const struct value_work *word, void *view)
{
    unsigned shift = 64 - 8 * (unsigned)word->bytes;
    uint64_t found = shift ? atomic_load((_Atomic uint32_t *)view) : atomic_load((_Atomic uint64_t *)view);
    switch (word->condition) {
    case CU_STREAM_WAIT_VALUE_GEQ:
        return (int64_t)((found - word->value) << shift) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ:
        return found == word->value;
    case CU_STREAM_WAIT_VALUE_AND:
        return (found & word->value) != 0;
    default:
        return ~(found | word->value) << shift != 0;
    }
}

static uint64_t run_wait(const struct work *work, uint64_t start_ns)
{
    (void)start_ns;
    const struct value_work *word = (const struct value_work *)work;
    while (!work->context->cancel) {
        void *view = memory_view_for(work, word->address, word->bytes);
        if (!view || is_met(word, view))
            break;
        driver_unlock();
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        driver_lock();
    }
    return 0;
}

static CUresult submit(CUstream stream, bool waits, CUdeviceptr address, uint64_t value, size_t bytes,
                       unsigned flags)
{
    TRY(stream_find(&stream));
    REQUIRE(address % bytes == 0 && engine_host_view(address, bytes));
    REQUIRE(flags <= (waits ? (unsigned)CU_STREAM_WAIT_VALUE_NOR : CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER));
    struct work header = {.type = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
                          .context = stream->context,
                          .unit = UNIT_HOST,
                          .run = waits ? run_wait : run_write};
    struct value_work *word = work_new(header, sizeof *word);
    if (!word)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *word = (struct value_work){word->work, address, value, bytes, flags};
    return stream_submit(stream, &word->work);
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    ENTER();
    return submit(stream, false, address, value, sizeof value, flags);
}

CUresult cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags)
{
    ENTER();
    return submit(stream, false, address, value, sizeof value, flags);
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    ENTER();
    return submit(stream, true, address, value, sizeof value, flags);
}

CUresult cuStreamWaitValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags)
{
    ENTER();
    return submit(stream, true, address, value, sizeof value, flags);
}
