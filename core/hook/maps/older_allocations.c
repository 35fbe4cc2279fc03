#include "hook/maps/older_allocations.h"

#include "hook/device/allocations.h"

#include <stdlib.h>

/* No stream may wait for another, as the program's work on that one may be waiting for it. So until the copy
 * is known to have arrived, it serves only its own stream. */
static struct older_allocations *share_current(struct context *context, uint32_t stream_number)
{
    pthread_mutex_lock(&context->lock);
    struct older_allocations *current = context->older_allocations;
    bool serves = current && (current->has_arrived || current->stream == stream_number);
    if (serves)
        current->users++;
    pthread_mutex_unlock(&context->lock);
    return serves ? current : NULL;
}

static void make_current(struct context *context, struct older_allocations *fresh)
{
    pthread_mutex_lock(&context->lock);
    struct older_allocations *replaced = context->older_allocations;
    bool is_newer = !replaced || replaced->edition < fresh->edition;
    if (is_newer) {
        context->older_allocations = fresh;
        fresh->users++;
    }
    pthread_mutex_unlock(&context->lock);
    if (is_newer)
        older_allocations_release(context, replaced, false);
}

bool older_allocations_take(struct context *context, CUstream stream, uint32_t stream_number,
                            struct allocated *lists, struct older_allocations **shared, struct error *err)
{
    *shared = share_current(context, stream_number);
    allocations_copy_lists(lists, *shared ? (*shared)->edition : 0);
    if (lists->older.failed || lists->released.failed || lists->recent.failed)
        return error_set(err, "out of memory");
    if (*shared && (*shared)->edition == lists->edition)
        return true;
    older_allocations_release(context, *shared, false);
    *shared = NULL;
    if (lists->older.length == 0)
        return true;
    struct older_allocations *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return error_set(err, "out of memory");
    *fresh =
        (struct older_allocations){.edition = lists->edition,
                                   .count = (uint32_t)BUFFER_COUNT(lists->older, struct region_allocation),
                                   .stream = stream_number,
                                   .users = 1};
    *shared = fresh;
    if (!pool_take(context, lists->older.length, BLOCK_DEVICE, &fresh->block, err))
        return false;
    if (!block_upload(fresh->block.address, &lists->older, stream, err)) {
        /* The stream may yet write to it, so it is not reused. */
        fresh->block = (struct block){0};
        return false;
    }
    make_current(context, fresh);
    return true;
}

void older_allocations_release(struct context *context, struct older_allocations *shared, bool has_ended)
{
    if (!shared)
        return;
    pthread_mutex_lock(&context->lock);
    shared->has_arrived |= has_ended;
    bool is_unused = --shared->users == 0;
    pthread_mutex_unlock(&context->lock);
    if (!is_unused)
        return;
    if (shared->has_arrived && !shared->is_abandoned)
        pool_return(context, shared->block);
    free(shared);
}

void older_allocations_abandon(struct context *context, struct older_allocations *shared)
{
    pthread_mutex_lock(&context->lock);
    shared->is_abandoned = true;
    pthread_mutex_unlock(&context->lock);
    older_allocations_release(context, shared, false);
}
