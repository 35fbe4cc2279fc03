#include "hook/device/unwritten.h"

#include "hook/record/session.h"

/* Past these, the gaps between writes count as written too, so that the list stays short. */
enum { MOST_ROWS = 4096, MOST_EXTENTS = 16384 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer all; /* struct unwritten, in order */
static _Atomic uint64_t next_birth = 1;

static size_t count(void)
{
    return BUFFER_COUNT(all, struct unwritten);
}

static struct unwritten *at(size_t index)
{
    return BUFFER_ITEMS(all, struct unwritten) + index;
}

/* The first that ends above the address. */
static size_t first_above(uint64_t address)
{
    size_t low = 0, high = count();
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (at(middle)->end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct span {
    size_t first, end;
};

static struct span overlapping(uint64_t start, uint64_t end)
{
    struct span span = {first_above(start), first_above(start)};
    while (span.end < count() && at(span.end)->start < end)
        span.end++;
    return span;
}

/* With the rest of their allocations, which an extent may also meet in a part that has been written. */
static struct span allocations_in(uint64_t start, uint64_t end)
{
    struct span span = overlapping(start, end);
    while (span.first > 0 && span.first < count() && at(span.first - 1)->birth == at(span.first)->birth)
        span.first--;
    while (span.end > span.first && span.end < count() && at(span.end - 1)->birth == at(span.end)->birth)
        span.end++;
    return span;
}

static void erase(struct span span)
{
    if (span.first >= span.end)
        return;
    memmove(at(span.first), at(span.end), (count() - span.end) * sizeof(struct unwritten));
    buffer_truncate(&all, all.length - (span.end - span.first) * sizeof(struct unwritten));
}

static void insert(size_t index, struct unwritten fresh)
{
    size_t after = count() - index;
    if (!buffer_extend(&all, sizeof fresh)) {
        recorder_note_no_memory();
        return;
    }
    memmove(at(index + 1), at(index), after * sizeof fresh);
    *at(index) = fresh;
}

static void cut(uint64_t start, uint64_t end)
{
    struct span span = overlapping(start, end);
    if (start >= end || span.first == span.end)
        return;
    struct unwritten head = *at(span.first), tail = *at(span.end - 1);
    head.end = start;
    tail.start = end;
    if (head.start < head.end)
        *at(span.first++) = head;
    if (tail.start < tail.end && span.first < span.end)
        *at(--span.end) = tail;
    else if (tail.start < tail.end && count() < MOST_EXTENTS)
        insert(span.end, tail);
    erase(span);
}

bool unwritten_is_followed(void)
{
    return session_is_running && recorder_records && session.has_lasting_shadow;
}

static bool enter(void)
{
    return unwritten_is_followed() && pthread_mutex_lock(&lock) == 0;
}

void unwritten_add(uint64_t base, uint64_t bytes)
{
    if (bytes == 0 || !enter())
        return;
    erase(allocations_in(base, base + bytes));
    insert(first_above(base), (struct unwritten){base, base + bytes, .birth = next_birth++});
    pthread_mutex_unlock(&lock);
}

void unwritten_remove(uint64_t base, uint64_t bytes)
{
    unwritten_remove_box((struct written_box){base, bytes, .rows = 1, .layers = 1});
}

void unwritten_remove_box(struct written_box box)
{
    if (!box.width || !box.rows || !box.layers || !enter())
        return;
    if (box.rows > MOST_ROWS || box.layers > MOST_ROWS / box.rows) {
        cut(box.start,
            box.start + (box.layers - 1) * box.layer_pitch + (box.rows - 1) * box.row_pitch + box.width);
    } else {
        for (uint64_t row = 0; row < box.rows * box.layers; row++) {
            uint64_t start = box.start + row / box.rows * box.layer_pitch + row % box.rows * box.row_pitch;
            cut(start, start + box.width);
        }
    }
    pthread_mutex_unlock(&lock);
}

void unwritten_remove_since(uint64_t birth)
{
    if (!enter())
        return;
    size_t kept = 0;
    for (size_t i = 0; i < count(); i++)
        if (at(i)->birth < birth)
            *at(kept++) = *at(i);
    erase((struct span){kept, count()});
    pthread_mutex_unlock(&lock);
}

uint64_t unwritten_next_birth(void)
{
    return next_birth;
}

void unwritten_list(uint64_t start, uint64_t end, struct buffer *list)
{
    if (!enter())
        return;
    struct span span = allocations_in(start, end);
    if (span.first < span.end)
        buffer_append(list, at(span.first), (span.end - span.first) * sizeof(struct unwritten));
    pthread_mutex_unlock(&lock);
}

void unwritten_place(const struct unwritten *first, uint64_t end)
{
    if (!enter())
        return;
    struct span span = overlapping(first->start, end);
    for (size_t i = span.first; i < span.end; i++) {
        if (at(i)->birth == first->birth) {
            at(i)->context = first->context;
            at(i)->bias = first->bias;
        }
    }
    pthread_mutex_unlock(&lock);
}

bool unwritten_has(uint64_t birth, uint64_t start, uint64_t end)
{
    if (!enter())
        return false;
    struct span span = overlapping(start, end);
    while (span.first < span.end && at(span.first)->birth != birth)
        span.first++;
    pthread_mutex_unlock(&lock);
    return span.first < span.end;
}
