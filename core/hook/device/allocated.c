#include "hook/device/allocated.h"

#include <stdatomic.h>

/* Past this many, the changes are folded into the long list. */
enum { MOST_CHANGES = 512 };

typedef struct region_allocation extent;

static struct allocated all;
static _Atomic uint64_t pages;

static size_t count_of(const struct buffer *list)
{
    return BUFFER_COUNT(*list, extent);
}

/* How many of the list start at or below the address. */
static size_t rank_in(const struct buffer *list, uint64_t address)
{
    size_t low = 0, high = count_of(list);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (BUFFER_ITEMS(*list, extent)[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static extent *find(const struct buffer *list, uint64_t address)
{
    size_t rank = rank_in(list, address);
    extent *found = rank ? BUFFER_ITEMS(*list, extent) + rank - 1 : NULL;
    return found && address < found->end ? found : NULL;
}

static void insert(struct buffer *list, extent fresh)
{
    size_t rank = rank_in(list, fresh.start), count = count_of(list);
    if (fresh.start >= fresh.end || !buffer_extend(list, sizeof fresh))
        return;
    extent *place = BUFFER_ITEMS(*list, extent) + rank;
    memmove(place + 1, place, (count - rank) * sizeof fresh);
    *place = fresh;
}

/* Removes the extent that holds the address, and returns it. Without one, the result is empty. */
static extent take(uint64_t address)
{
    extent *recent = find(&all.recent, address), *older = find(&all.older, address), taken = {0};
    if (recent) {
        taken = *recent;
        extent *end = BUFFER_ITEMS(all.recent, extent) + count_of(&all.recent);
        memmove(recent, recent + 1, (size_t)(end - recent - 1) * sizeof taken);
        buffer_truncate(&all.recent, all.recent.length - sizeof taken);
    } else if (older && !find(&all.released, address)) {
        taken = *older;
        insert(&all.released, taken);
    }
    return taken;
}

static void fold_changes(void)
{
    if (count_of(&all.recent) + count_of(&all.released) <= MOST_CHANGES)
        return;
    const extent *recent = BUFFER_ITEMS(all.recent, extent), *released = BUFFER_ITEMS(all.released, extent);
    size_t next_recent = 0, next_released = 0;
    struct buffer merged = {0};
    for (size_t i = 0; i < count_of(&all.older); i++) {
        const extent *older = BUFFER_ITEMS(all.older, extent) + i;
        while (next_recent < count_of(&all.recent) && recent[next_recent].start < older->start)
            buffer_append(&merged, &recent[next_recent++], sizeof *recent);
        if (next_released < count_of(&all.released) && released[next_released].start == older->start)
            next_released++;
        else
            buffer_append(&merged, older, sizeof *older);
    }
    while (next_recent < count_of(&all.recent))
        buffer_append(&merged, &recent[next_recent++], sizeof *recent);
    merged.failed |= all.older.failed;
    buffer_free(&all.older);
    all.older = merged;
    buffer_truncate(&all.recent, 0);
    buffer_truncate(&all.released, 0);
    all.edition++;
}

void allocated_add(uint64_t start, uint64_t end, bool joins_before, bool joins_after)
{
    pages += pages_touched(start, end);
    extent before = joins_before ? take(start - 1) : (extent){0},
           after = joins_after ? take(end) : (extent){0};
    insert(&all.recent, (extent){before.end ? before.start : start, after.end ? after.end : end});
    fold_changes();
}

void allocated_remove(uint64_t start, uint64_t end)
{
    pages -= pages_touched(start, end);
    extent around = take(start);
    if (around.end) {
        insert(&all.recent, (extent){around.start, start});
        insert(&all.recent, (extent){end, around.end});
    }
    fold_changes();
}

static void copy_list(struct buffer *copy, const struct buffer *list)
{
    if (list->length)
        buffer_append(copy, list->data, list->length);
    copy->failed |= list->failed;
}

void allocated_copy(struct allocated *copy, uint64_t known_edition)
{
    copy->edition = all.edition;
    if (all.edition != known_edition)
        copy_list(&copy->older, &all.older);
    copy_list(&copy->released, &all.released);
    copy_list(&copy->recent, &all.recent);
}

void allocated_free(struct allocated *copy)
{
    buffer_free(&copy->older);
    buffer_free(&copy->released);
    buffer_free(&copy->recent);
}

uint64_t allocated_pages(void)
{
    return pages;
}
