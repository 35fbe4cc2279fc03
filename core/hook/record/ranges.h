/* The program's NVTX ranges and marks. They may come before CUDA starts, or in a process that never uses it.
 */
#ifndef NEUTRINO_HOOK_RECORD_RANGES_H
#define NEUTRINO_HOOK_RECORD_RANGES_H

#include "base/text.h"
#include "hook/driver/thread.h"

struct range;

/* A copy that is never freed, and is the same for equal texts. */
const char *ranges_keep_text(struct text text);

/* It begins now. `domain` is a kept text, or NULL. NULL when out of memory. */
struct range *range_new(struct text name, const char *domain, uint32_t category, uint32_t color);

/* As NVTX's calls. Those that are given a range take it, and it may be NULL. */
int ranges_push(struct range *range);
int ranges_pop(const char *domain);
uint64_t ranges_start(struct range *range);
void ranges_end(uint64_t id);
void ranges_mark(struct range *range);

/* Journal the ranges that ended before the session began, and those that are open when it ends. */
void ranges_begin(void);
void ranges_finish(void);

/* Writes those that are open as unfinished, and goes on recording. */
void ranges_write_open(void);

extern THREAD_LOCAL struct range *ranges_pushed;
extern _Atomic(struct range *) ranges_started;
uint32_t ranges_find_innermost(void);

/* The text of the innermost range that the calling thread has pushed; else of the newest that any thread has
 * started and not ended; else 0. */
static inline uint32_t ranges_innermost(void)
{
    return ranges_pushed || ranges_started ? ranges_find_innermost() : 0;
}

/* Whether any of those, innermost or not, has this name. */
bool ranges_include(const char *name);

#endif
