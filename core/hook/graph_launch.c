/* Each enabled kernel node of each launch of a graph is a launch of its own. */
#include "hook/capture.h"
#include "hook/context.h"
#include "hook/graph.h"
#include "hook/recorder.h"

#include <stdlib.h>

static const char node_is_gone[] = "its node was removed from the graph that was instantiated";

/* A part's kernels, and the launch of each. A launch has no `kernel` if it is not listed. */
struct part_launch {
    const struct graph_call *call;
    const struct graph_part *part;
    const struct graph_kernel *kernels;
    struct launch *launches;
    size_t count;
};

static const char *obstacle_to(const struct part_launch *part, const struct graph_kernel *kernel)
{
    if (part->call->obstacle || kernel->obstacle)
        return part->call->obstacle ? part->call->obstacle : kernel->obstacle;
    if (kernel->context != part->call->place.context)
        return launch_in_other_context;
    return part->part->node ? NULL : node_is_gone;
}

/* The function is looked up anew, since its handle may have come to stand for other code. */
static void choose(const struct part_launch *part, size_t index)
{
    const struct graph_kernel *kernel = &part->kernels[index];
    struct launch *launch = &part->launches[index];
    struct context_scope scope;
    struct error err = {"the kernel of a graph's node could not be identified"};
    *launch =
        (struct launch){.call = &kernel->call, .stream = part->call->place.stream, .frame.in_graph = true};
    if (kernel->kernel && registry_function(kernel->call.function) &&
        context_enter(kernel->context, &scope)) {
        launch->expected = kernel->kernel;
        if (launch_identify(launch, kernel->context, &err))
            launch_choose(launch, obstacle_to(part, kernel));
        context_leave(&scope);
    }
    if (!launch->kernel)
        launch_note_unlisted(&err);
}

static CUresult set_kernel(const struct part_launch *part, size_t index, bool probed)
{
    const struct graph_kernel *kernel = &part->kernels[index];
    const struct launch *launch = &part->launches[index];
    const struct launch_shape *shape = &kernel->call.shape;
    CUDA_KERNEL_NODE_PARAMS params = {probed ? launch->probed : launch->instance->original,
                                      shape->grid[0],
                                      shape->grid[1],
                                      shape->grid[2],
                                      shape->block[0],
                                      shape->block[1],
                                      shape->block[2],
                                      shape->shared,
                                      .kernelParams = launch->params};
    return kernel->node
               ? driver.cuGraphKernelNodeSetParams_v2(kernel->node, &params)
               : driver.cuGraphExecKernelNodeSetParams_v2(part->call->executable, part->part->node, &params);
}

static CUresult set_child(const struct part_launch *part)
{
    return driver.cuGraphExecChildGraphNodeSetParams(part->call->executable, part->part->node,
                                                     part->part->child);
}

/* With a refusal, the launches also become unprobed ones. */
static void put_back(const struct part_launch *part, CUresult refusal)
{
    struct error err;
    bool any = false, ok = true;
    for (size_t i = 0; i < part->count; i++) {
        if (!part->launches[i].probed)
            continue;
        any = true;
        ok = driver_check(set_kernel(part, i, false), "restoring a graph's node", &err) && ok;
        if (refusal)
            launch_fall_back(&part->launches[i], refusal);
    }
    if (any && part->part->child)
        ok = driver_check(set_child(part), "restoring a child graph", &err) && ok;
    if (!ok)
        recorder_notice(true, "%s", err.message);
}

/* False if the part runs as it was. */
static bool put_probes_in(const struct part_launch *part)
{
    bool any = false;
    for (size_t i = 0; i < part->count; i++) {
        choose(part, i);
        CUresult result = part->launches[i].probed ? set_kernel(part, i, true) : CUDA_SUCCESS;
        if (result != CUDA_SUCCESS)
            launch_fall_back(&part->launches[i], result);
        any |= part->launches[i].probed != NULL;
    }
    CUresult result = any && part->part->child ? set_child(part) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        put_back(part, result);
    return any && result == CUDA_SUCCESS;
}

static size_t kernels_in(const struct graph_part *part)
{
    return part->disabled ? 0 : BUFFER_COUNT(part->kernels, struct graph_kernel);
}

/* A refused launch has run nothing. The original is either refused too, or runs as it would have. */
static CUresult launch_parts(const struct graph *graph, const struct graph_call *call, const struct part_launch *parts, size_t count)
{
    bool any_probed = false;
    for (size_t i = 0; i < count; i++)
        any_probed |= put_probes_in(&parts[i]);
    for (size_t i = 0; capture_is_wanted && i < count; i++)
        for (size_t j = 0; j < parts[i].count; j++)
            if (parts[i].launches[j].captured)
                return capture_graph_launch(&parts[i].launches[j], graph, call, i, j);
    CUresult result = call->real(call->executable, call->stream);
    for (size_t i = 0; any_probed && i < count; i++)
        put_back(&parts[i], result);
    return result != CUDA_SUCCESS && any_probed ? call->real(call->executable, call->stream) : result;
}

CUresult graph_launch(const struct graph *graph, const struct graph_call *call)
{
    size_t total = 0;
    for (size_t i = 0; i < graph->part_count; i++) {
        total += kernels_in(&graph->parts[i]);
        if (graph->parts[i].has_conditional)
            recorder_notice(false,
                            "the kernels in a graph's conditional nodes are neither probed nor listed, "
                            "as only the device knows how often they run");
    }
    struct launch *launches = calloc(total + 1, sizeof *launches), *next = launches;
    struct part_launch *parts = calloc(graph->part_count + 1, sizeof *parts);
    size_t part_count = launches && parts ? graph->part_count : 0;
    if (part_count < graph->part_count)
        launch_note_unlisted(&(struct error){"out of memory"});
    for (size_t i = 0; i < part_count; next += parts[i++].count) {
        const struct graph_part *part = &graph->parts[i];
        parts[i] = (struct part_launch){call, part, BUFFER_ITEMS(part->kernels, struct graph_kernel), next,
                                        kernels_in(part)};
    }
    CUresult result = launch_parts(graph, call, parts, part_count);
    for (struct launch *launch = launches; launch != next; launch++)
        if (launch->kernel)
            launch_finish(launch, result == CUDA_SUCCESS);
    free(parts);
    free(launches);
    return result;
}
