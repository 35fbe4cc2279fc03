/* The driver cannot size a recursive kernel's stack, and gives it the context's limit. Probes make each level
 * of the recursion larger, by 3.3 times for dmat in a small function, so the limit is raised to match. */
#include "hook/context.h"

enum { GROWTH = 4, LARGEST_STACK = 256 << 10 };

static bool raise_limit(struct context *context, struct error *err)
{
    size_t limit = 0;
    if (!DRIVER_TRY(err, cuCtxGetLimit, &limit, CU_LIMIT_STACK_SIZE))
        return false;
    if (limit == context->raised_stack || limit >= LARGEST_STACK)
        return true;
    limit = limit * GROWTH < LARGEST_STACK ? limit * GROWTH : LARGEST_STACK;
    if (!DRIVER_TRY(err, cuCtxSetLimit, CU_LIMIT_STACK_SIZE, limit) ||
        !DRIVER_TRY(err, cuCtxGetLimit, &limit, CU_LIMIT_STACK_SIZE))
        return error_prefix(err,
                            "it is recursive, and there is no memory for the larger stack that probes need");
    context->raised_stack = limit;
    return true;
}

/* Two threads must not raise it twice. Only launches of recursive kernels can wait here. */
bool stack_make_room(struct context *context, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool ok = raise_limit(context, err);
    pthread_mutex_unlock(&lock);
    return ok;
}
