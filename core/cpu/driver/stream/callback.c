/* The program's own functions, run in a stream's order. */
#include "cpu/driver/graph/stream_capture.h"

/* After a fault a host function is skipped, while a callback is told. */
static uint64_t run_on_host(const struct work *work, uint64_t start_ns)
{
    (void)start_ns;
    const struct host_work *host = (const struct host_work *)work;
    CUresult status = work->context->fault;
    context_flush_output(work->context);
    driver_unlock();
    if (host->function && status == CUDA_SUCCESS)
        host->function(host->data);
    else if (host->callback && status != CUDA_ERROR_DEINITIALIZED)
        host->callback(host->stream, status, host->data);
    driver_lock();
    return 0;
}

struct work *host_work_new(CUcontext context, CUhostFn function, void *data)
{
    struct work header = {
        .type = CU_GRAPH_NODE_TYPE_HOST, .context = context, .unit = UNIT_HOST, .run = run_on_host};
    struct host_work *host = work_new(header, sizeof *host);
    if (!host)
        return NULL;
    host->function = function;
    host->data = data;
    return &host->work;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
    ENTER_STREAM(stream);
    REQUIRE(function);
    return stream_submit(stream, host_work_new(stream->context, function, data));
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void *data, unsigned flags)
{
    CUstream stream = handle;
    ENTER_STREAM(stream);
    REQUIRE(callback && flags == 0);
    TRY(stream_capture_forbid_stream(stream));
    struct host_work *host = (struct host_work *)host_work_new(stream->context, NULL, data);
    if (!host)
        return CUDA_ERROR_OUT_OF_MEMORY;
    host->callback = callback;
    host->stream = handle;
    return stream_submit(stream, &host->work);
}
