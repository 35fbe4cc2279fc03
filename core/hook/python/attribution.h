/* What a launch is in a Python program's own words: its line, its operator, its variant and its tensors. */
#ifndef NEUTRINO_HOOK_PYTHON_ATTRIBUTION_H
#define NEUTRINO_HOOK_PYTHON_ATTRIBUTION_H

#include "hook/driver/driver.h"
#include "store/frames.h"

#include <stdbool.h>

/* One block of memory, which its holder frees. Each name is a text, as in struct frame_launch. */
struct attribution {
    uint32_t file;
    uint32_t line;
    uint32_t operator_name;
    uint32_t label;
    uint32_t source;
    uint32_t tensors;
    uint32_t tensor_count;
    size_t size;
    struct frame_tensor places[]; /* and then the bytes of `tensors`, with a NUL */
};

static inline const char *attribution_tensor_lines(const struct attribution *attribution)
{
    return (const char *)(attribution->places + attribution->tensor_count);
}

/* Set once the Python layer has found a framework. Until then there is nothing to attribute. */
extern _Atomic bool attribution_is_on;

/* Of the launch that this thread is making. NULL when out of memory. */
struct attribution *attribution_of_thread(void);

/* Whether an autotuner is timing what this thread launches. */
bool attribution_is_trial(void);

/* A launch has just succeeded. If a stream capture made a node of it, the node keeps its attribution. */
void attribution_note_stream_capture(CUstream stream, const uint32_t grid[3]);

/* Each gives a copy, or NULL. The grid tells a node from a later one that has its handle. */
struct attribution *attribution_of_node(CUgraphNode node, const uint32_t grid[3]);
struct attribution *attribution_copy(const struct attribution *attribution);

#endif
