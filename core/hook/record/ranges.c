#include "hook/record/ranges.h"

#include "base/table.h"
#include "hook/record/caller.h"

#include <stdlib.h>

/* A process that never uses CUDA keeps its first ranges for ever. */
enum { MOST_EARLY_RANGES = 1 << 16 };

struct range {
    struct range *outer; /* in its thread's stack, among the started ones, or among the early ones */
    struct range *next_open, **open_link;
    const char *domain;
    uint64_t id;              /* of a started one */
    struct frame_range frame; /* with times since 1970, and without its texts */
    _Atomic uint32_t text;    /* 0 until it is wanted */
    char name[];
};

THREAD_LOCAL struct range *ranges_pushed;
_Atomic(struct range *) ranges_started;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range *open_ranges; /* of every thread */
static struct range *early, **last_early = &early;
static uint64_t early_count;
static uint64_t last_id;
static enum { BEFORE_SESSION, RECORDING, NOT_RECORDING } phase;
static struct table kept_texts;

static void acquire(void)
{
    thread_hook_depth++;
    pthread_mutex_lock(&lock);
}

static void release(void)
{
    pthread_mutex_unlock(&lock);
    thread_hook_depth--;
}

/* Forked workers, as PyTorch's data loaders are, go on marking ranges. */
__attribute__((constructor)) static void survive_forks(void)
{
    pthread_atfork(acquire, release, release);
}

const char *ranges_keep_text(struct text text)
{
    acquire();
    char *kept = table_get(&kept_texts, text);
    if (!kept) {
        kept = strndup(text.at, text.length);
        if (kept)
            table_put(&kept_texts, text_of(kept), kept);
    }
    release();
    return kept;
}

static uint32_t thread_id(void)
{
    const struct caller *caller = caller_get();
    return caller ? caller->id : 0;
}

struct range *range_new(struct text name, const char *domain, uint32_t category, uint32_t color)
{
    struct range *range = malloc(sizeof *range + name.length + 1);
    if (!range)
        return NULL;
    *range = (struct range){.domain = domain,
                            .frame = {.thread = thread_id(), .category = category, .color = color}};
    memcpy(range->name, name.at, name.length);
    range->name[name.length] = 0;
    range->frame.start_ns = thread_real_time_ns();
    return range;
}

static uint32_t text_for(struct range *range)
{
    if (range && !range->text)
        range->text = recorder_text(text_of(range->name));
    return range ? range->text : 0;
}

static void write_range(struct range *range)
{
    struct frame_range frame = range->frame;
    frame.start_ns -= (int64_t)session.started_ns;
    frame.end_ns -= (int64_t)session.started_ns;
    frame.text = text_for(range);
    frame.domain = range->domain ? recorder_text(text_of(range->domain)) : 0;
    recorder_append(FRAME_RANGE, &frame, sizeof frame, NULL, 0);
}

/* The next two need the lock. */
static void open_range(struct range *range, enum range_kind kind)
{
    range->frame.kind = kind;
    range->open_link = &open_ranges;
    range->next_open = open_ranges;
    if (open_ranges)
        open_ranges->open_link = &range->next_open;
    open_ranges = range;
}

static void close_range(struct range *range, int64_t now, uint32_t thread)
{
    range->frame.end_ns = now;
    range->frame.end_thread = thread;
    if (range->open_link)
        *range->open_link = range->next_open;
    if (range->next_open)
        range->next_open->open_link = range->open_link;
    if (phase == BEFORE_SESSION)
        early_count++;
    if (phase == BEFORE_SESSION && early_count <= MOST_EARLY_RANGES) {
        range->outer = NULL;
        *last_early = range;
        last_early = &range->outer;
        return;
    }
    if (phase == RECORDING && recorder_has_started())
        write_range(range);
    free(range);
}

static struct range **innermost_in(const char *domain)
{
    struct range **link = &ranges_pushed;
    while (*link && (*link)->domain != domain)
        link = &(*link)->outer;
    return link;
}

int ranges_push(struct range *range)
{
    if (!range)
        return -1;
    const struct range *outer = *innermost_in(range->domain);
    range->frame.depth = outer ? outer->frame.depth + 1 : 0;
    range->outer = ranges_pushed;
    ranges_pushed = range;
    acquire();
    open_range(range, RANGE_PUSHED);
    release();
    return (int)range->frame.depth;
}

int ranges_pop(const char *domain)
{
    int64_t now = thread_real_time_ns();
    struct range **link = innermost_in(domain), *range = *link;
    if (!range)
        return -1;
    int depth = (int)range->frame.depth;
    *link = range->outer;
    acquire();
    close_range(range, now, range->frame.thread);
    release();
    return depth;
}

uint64_t ranges_start(struct range *range)
{
    if (!range)
        return 0;
    acquire();
    uint64_t id = range->id = ++last_id;
    open_range(range, RANGE_STARTED);
    range->outer = ranges_started;
    ranges_started = range;
    release();
    return id;
}

void ranges_end(uint64_t id)
{
    int64_t now = thread_real_time_ns();
    uint32_t thread = thread_id();
    acquire();
    struct range *first = ranges_started, **link = &first;
    while (*link && (*link)->id != id)
        link = &(*link)->outer;
    struct range *range = *link;
    if (range) {
        *link = range->outer;
        ranges_started = first;
        close_range(range, now, thread);
    }
    release();
}

void ranges_mark(struct range *range)
{
    if (!range)
        return;
    acquire();
    close_range(range, range->frame.start_ns, range->frame.thread);
    release();
}

void ranges_begin(void)
{
    acquire();
    phase = session.times ? RECORDING : NOT_RECORDING;
    while (early) {
        struct range *range = early;
        early = range->outer;
        if (phase == RECORDING)
            write_range(range);
        free(range);
    }
    if (phase == RECORDING && early_count > MOST_EARLY_RANGES)
        recorder_notice(false,
                        "of the NVTX ranges that ended before the device was first used, only the first %d "
                        "are listed",
                        MOST_EARLY_RANGES);
    release();
}

static void write_open(void)
{
    int64_t now = thread_real_time_ns();
    for (struct range *range = open_ranges; range && phase == RECORDING; range = range->next_open) {
        range->frame.end_ns = now;
        range->frame.end_thread = range->frame.thread;
        range->frame.unfinished = true;
        write_range(range);
        range->frame.unfinished = false;
    }
}

void ranges_write_open(void)
{
    acquire();
    write_open();
    release();
}

void ranges_finish(void)
{
    acquire();
    write_open();
    phase = NOT_RECORDING;
    release();
}

uint32_t ranges_find_innermost(void)
{
    if (ranges_pushed)
        return text_for(ranges_pushed);
    acquire();
    uint32_t text = text_for(ranges_started);
    release();
    return text;
}

static bool has_name(const struct range *range, const char *name)
{
    while (range && strcmp(range->name, name) != 0)
        range = range->outer;
    return range != NULL;
}

bool ranges_include(const char *name)
{
    acquire();
    bool found = has_name(ranges_pushed, name) || has_name(ranges_started, name);
    release();
    return found;
}
