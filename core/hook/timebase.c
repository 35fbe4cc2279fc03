/* Puts a device's events on the run's clock. */
#include "hook/context.h"

/* The driver gives milliseconds as a float, which resolves 60 ns over this span. */
static const float longest_span_ms = 1000;

bool timebase_read(struct context *context, CUevent *event, int64_t *ns)
{
    float ms = 0;
    pthread_mutex_lock(&context->lock);
    bool ok = driver.cuEventElapsedTime(&ms, context->anchor, *event) == CUDA_SUCCESS;
    *ns = context->anchor_ns + (int64_t)((double)ms * 1e6 + (ms < 0 ? -0.5 : 0.5));
    if (ok && ms > longest_span_ms) {
        CUevent older = context->anchor;
        context->anchor = *event;
        context->anchor_ns = *ns;
        *event = older;
    }
    pthread_mutex_unlock(&context->lock);
    return ok;
}
