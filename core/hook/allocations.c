#include "hook/allocations.h"

#include "base/list.h"
#include "capture/ranges.h"
#include "hook/memory_kind.h"
#include "hook/recorder.h"
#include "hook/session.h"
#include "splice/spliced.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

struct allocation {
    struct frame_allocation frame;
    CUcontext context; /* that it ends with, or NULL */
    unsigned users;
    bool is_mapping;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;

/* Ranges that overlap are equal, so a search finds whatever is in the way. */
static int compare(const void *left, const void *right)
{
    const struct frame_allocation *a = left, *b = right;
    return a->base + a->bytes <= b->base ? -1 : b->base + b->bytes <= a->base;
}

static struct allocation *overlapping(uint64_t base, uint64_t bytes)
{
    struct allocation **found =
        tfind(&(struct frame_allocation){.base = base, .bytes = bytes}, &tree, compare);
    return found ? *found : NULL;
}

static void drop(struct allocation *allocation)
{
    allocation->frame.time_ns = session_now_ns();
    recorder_append(FRAME_RELEASE, &allocation->frame, sizeof allocation->frame, NULL, 0);
    tdelete(allocation, &tree, compare);
    free(allocation);
}

enum source { FROM_CONTEXT, FROM_POOL, FROM_MAPPING };

static void add(uint64_t base, uint64_t bytes, const char *name, enum source source)
{
    struct memory_home home = memory_home_of(base);
    /* A graph's memory is unknown to the driver until the graph runs. */
    CUdevice device = 0;
    if (source == FROM_POOL && home.kind == MEMORY_KIND_PAGEABLE &&
        driver.cuCtxGetDevice(&device) == CUDA_SUCCESS)
        home = (struct memory_home){MEMORY_KIND_DEVICE, device};
    struct allocation fresh = {.frame = {.base = base,
                                         .bytes = bytes,
                                         .name = name ? recorder_text(text_of(name)) : 0,
                                         .kind = home.kind,
                                         .time_ns = session_now_ns(),
                                         .device = home.device},
                               .users = 1,
                               .is_mapping = source == FROM_MAPPING};
    if (bytes == 0)
        return;
    if (source == FROM_CONTEXT)
        driver.cuCtxGetCurrent(&fresh.context);
    pthread_mutex_lock(&lock);
    struct allocation *allocation = overlapping(base, bytes);
    if (name && allocation && allocation->frame.base == base && allocation->frame.name == fresh.frame.name) {
        allocation->users++;
    } else {
        /* Whatever is in the way was released by a route that we did not see. */
        for (; allocation; allocation = overlapping(base, bytes))
            drop(allocation);
        if ((allocation = malloc(sizeof *allocation)) &&
            tsearch(memcpy(allocation, &fresh, sizeof fresh), &tree, compare)) {
            recorder_append(FRAME_ALLOCATION, &fresh.frame, sizeof fresh.frame, NULL, 0);
        } else {
            free(allocation);
            recorder_note_no_memory();
        }
    }
    pthread_mutex_unlock(&lock);
}

void allocations_add(uint64_t base, uint64_t bytes, const char *name)
{
    add(base, bytes, name, FROM_CONTEXT);
}

void allocations_add_mapping(uint64_t base, uint64_t bytes)
{
    add(base, bytes, NULL, FROM_MAPPING);
}

void allocations_add_pooled(uint64_t base, uint64_t bytes)
{
    add(base, bytes, NULL, FROM_POOL);
}

void allocations_remove(uint64_t base, uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    for (struct allocation *allocation; (allocation = overlapping(base, bytes)) &&
                                        allocation->frame.base >= base && --allocation->users == 0;)
        drop(allocation);
    pthread_mutex_unlock(&lock);
}

static void collect(const void *node, VISIT visit, void *list)
{
    if (visit == postorder || visit == leaf)
        buffer_append(list, node, sizeof(struct allocation *));
}

void allocations_remove_context(CUcontext context)
{
    struct buffer all = {0};
    pthread_mutex_lock(&lock);
    twalk_r(tree, collect, &all);
    EACH_POINTER (struct allocation *, allocation, all)
        if (allocation->context == context)
            drop(allocation);
    pthread_mutex_unlock(&lock);
    buffer_free(&all);
}

/* Neighbours are joined, since one access may span two mappings of a growing range. */
static void list_range(const void *node, VISIT visit, void *context)
{
    struct buffer *table = context;
    const struct frame_allocation *frame = *(const struct frame_allocation *const *)node;
    struct region_allocation range = {frame->base, frame->base + frame->bytes};
    size_t count = BUFFER_COUNT(*table, struct region_allocation);
    if (visit != postorder && visit != leaf)
        return;
    if (count && BUFFER_ITEMS(*table, struct region_allocation)[count - 1].end == range.start)
        BUFFER_ITEMS(*table, struct region_allocation)[count - 1].end = range.end;
    else
        buffer_append(table, &range, sizeof range);
}

void allocations_list(struct buffer *table)
{
    pthread_mutex_lock(&lock);
    twalk_r(tree, list_range, table);
    pthread_mutex_unlock(&lock);
}

static void list_apart(const void *node, VISIT visit, void *context)
{
    struct buffer *ranges = context;
    const struct allocation *allocation = *(const struct allocation *const *)node;
    struct address_range range = {allocation->frame.base, allocation->frame.bytes, allocation->is_mapping};
    size_t count = BUFFER_COUNT(*ranges, struct address_range);
    struct address_range *last = count ? &BUFFER_ITEMS(*ranges, struct address_range)[count - 1] : NULL;
    if ((visit != postorder && visit != leaf) || allocation->frame.name)
        return;
    if (last && last->value && range.value && last->address + last->size == range.address)
        last->size += range.size;
    else
        buffer_append(ranges, &range, sizeof range);
}

void allocations_list_apart(struct buffer *ranges)
{
    pthread_mutex_lock(&lock);
    twalk_r(tree, list_apart, ranges);
    pthread_mutex_unlock(&lock);
}
