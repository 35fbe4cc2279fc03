#include "hook/drain/fetch.h"

#include "hook/drain/drain.h"

enum { MOST_AHEAD = 256 };

static struct fetched {
    CUdeviceptr address;
    uint64_t bytes;
    const char *copy;
} ahead[MOST_AHEAD];
static const struct fetched *current = ahead;

static bool start_copy(const struct context *context, char *to, CUdeviceptr from, uint64_t bytes,
                       struct error *err)
{
    return DRIVER_TRY(err, cuMemcpyDtoHAsync_v2, to, from, bytes, context->drain_stream);
}

/* What fails here is tried again by fetch_bytes, which tells why. */
size_t fetch_ahead(struct job *const *jobs, size_t count)
{
    struct error err;
    struct context *context = jobs[0]->context;
    uint64_t used = 0;
    size_t served = 0;
    for (; served < count && served < MOST_AHEAD; served++) {
        const struct job *job = jobs[served];
        ahead[served] = (struct fetched){0};
        if (job->outcome != CUDA_SUCCESS || job->wanted_bytes == 0 || job->wanted_bytes > CONTEXT_AHEAD_BYTES)
            continue;
        if (used + job->wanted_bytes > CONTEXT_AHEAD_BYTES)
            break;
        char *copy = (char *)context->staging + CONTEXT_STAGING_BYTES + used;
        if (start_copy(context, copy, job->wanted, job->wanted_bytes, &err)) {
            ahead[served] = (struct fetched){job->wanted, job->wanted_bytes, copy};
            used += job->wanted_bytes;
        }
    }
    if (used && !drain_await_copy(context, &err))
        memset(ahead, 0, sizeof ahead);
    return served;
}

void fetch_turn_to(size_t index)
{
    current = &ahead[index];
}

const char *fetch_bytes(struct context *context, CUdeviceptr address, uint64_t bytes, struct error *err)
{
    if (current->copy && address >= current->address && address + bytes <= current->address + current->bytes)
        return current->copy + (address - current->address);
    bool ok = start_copy(context, context->staging, address, bytes, err) && drain_await_copy(context, err);
    return ok ? context->staging : NULL;
}
