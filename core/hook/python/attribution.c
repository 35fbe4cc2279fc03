#include "hook/python/attribution.h"

#include "base/table.h"
#include "hook/device/allocations.h"
#include "hook/python/python.h"
#include "hook/python/python_frames.h"
#include "hook/python/pytorch.h"
#include "hook/record/session.h"

#include <stdlib.h>

_Atomic bool attribution_is_on;

/* Borrowed from the Python layer, for as long as it is inside a framework's launcher. */
static THREAD_LOCAL struct {
    const struct launch_description *words;
    const char *addresses;
    unsigned operator_depth;
} described;

static THREAD_LOCAL int trial_depth;

void neutrino_describe_launch(const struct launch_description *words, const char *addresses)
{
    described.words = words;
    described.addresses = addresses;
    described.operator_depth = pytorch_operator_depth();
}

void neutrino_count_trials(int change)
{
    trial_depth += change;
}

bool attribution_is_trial(void)
{
    return trial_depth > 0;
}

static uint32_t text_or_none(const char *string)
{
    return string && *string ? recorder_text(text_of(string)) : 0;
}

struct attribution *attribution_of_thread(void)
{
    static const struct launch_description nothing;
    /* A launcher may call an operator on its way, whose kernel is not the one described. */
    bool is_described = described.words && described.operator_depth == pytorch_operator_depth();
    const struct launch_description *words = is_described ? described.words : &nothing;
    const char *lines = words->tensors ? words->tensors : "";
    size_t lines_size = strlen(lines) + 1;
    size_t size = sizeof(struct attribution) + words->tensor_count * sizeof(struct frame_tensor) + lines_size;
    struct attribution *attribution = malloc(size);
    if (!attribution)
        return NULL;
    struct python_line line = python_user_line();
    *attribution = (struct attribution){.file = line.file,
                                        .line = line.number,
                                        .operator_name = text_or_none(pytorch_operator()),
                                        .label = text_or_none(words->label),
                                        .source = text_or_none(words->source),
                                        .tensors = text_or_none(words->tensors),
                                        .tensor_count = words->tensor_count,
                                        .size = size};
    memcpy(attribution->places + words->tensor_count, lines, lines_size);
    for (uint32_t i = 0; i < words->tensor_count; i++) {
        uint64_t address;
        memcpy(&address, described.addresses + i * sizeof address, sizeof address);
        attribution->places[i] = allocations_find_tensor(address);
    }
    return attribution;
}

struct attribution *attribution_copy(const struct attribution *attribution)
{
    struct attribution *copy = attribution ? malloc(attribution->size) : NULL;
    return copy ? memcpy(copy, attribution, attribution->size) : NULL;
}

struct attributed_node {
    uint32_t grid[3];
    struct attribution *attribution;
};

/* The driver does not say when a node ends. Handles come round again, and past this many all are forgotten.
 */
enum { MOST_NODES = 1 << 18 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table nodes;

static void free_node(struct attributed_node *node)
{
    if (node)
        free(node->attribution);
    free(node);
}

/* NULL unless the stream is capturing. The newest call has then left its node as the only dependency. */
static CUgraphNode last_node_of(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode *last = NULL;
    const CUgraphEdgeData *edges = NULL;
    size_t count = 0;
    CUresult result =
        driver.cuStreamGetCaptureInfo_v3
            ? driver.cuStreamGetCaptureInfo_v3(stream, &status, NULL, NULL, &last, &edges, &count)
            : FORWARD(cuStreamGetCaptureInfo_v2, stream, &status, NULL, NULL, &last, &count);
    return result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE && count == 1 ? *last : NULL;
}

static void keep_node(CUgraphNode handle, struct attributed_node *node)
{
    pthread_mutex_lock(&lock);
    if (nodes.count >= MOST_NODES) {
        TABLE_EACH (slot, &nodes)
            free_node(slot->value);
        table_free(&nodes);
    }
    free_node(table_remove_id(&nodes, (uintptr_t)handle));
    if (!table_put_id(&nodes, (uintptr_t)handle, node))
        free_node(node);
    pthread_mutex_unlock(&lock);
}

void attribution_note_stream_capture(CUstream stream, const uint32_t grid[3])
{
    CUgraphNode handle = session_is_running && recorder_records ? last_node_of(stream) : NULL;
    struct attributed_node *node = handle ? malloc(sizeof *node) : NULL;
    if (!node)
        return;
    thread_hook_depth++;
    *node = (struct attributed_node){{grid[0], grid[1], grid[2]}, attribution_of_thread()};
    keep_node(handle, node);
    thread_hook_depth--;
}

struct attribution *attribution_of_node(CUgraphNode handle, const uint32_t grid[3])
{
    pthread_mutex_lock(&lock);
    const struct attributed_node *node = table_get_id(&nodes, (uintptr_t)handle);
    bool is_same = node && memcmp(node->grid, grid, sizeof node->grid) == 0;
    struct attribution *copy = is_same ? attribution_copy(node->attribution) : NULL;
    pthread_mutex_unlock(&lock);
    return copy;
}
