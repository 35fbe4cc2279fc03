/* Copies the kernels of a graph, with their arguments. */
#include "hook/graph.h"

#include "base/hash.h"
#include "base/table.h"
#include "hook/context.h"

#include <stdlib.h>

static const char updated_by_device[] = "its graph node can be updated from the device";
static const char in_moved_child[] =
    "its child graph allocates memory or has conditional nodes, so it cannot "
    "be cloned; add its nodes to the parent graph";

static void clear_part(struct graph_part *part)
{
    struct graph_kernel *kernels = BUFFER_ITEMS(part->kernels, struct graph_kernel);
    for (size_t i = 0; kernels && i < BUFFER_COUNT(part->kernels, struct graph_kernel); i++)
        free(kernels[i].call.params);
    buffer_free(&part->kernels);
    if (part->child)
        driver.cuGraphDestroy(part->child);
    part->child = NULL;
    part->has_conditional = false;
}

/* Where the program's arguments are too short-lived to keep, the kernel's PTX says how much to copy. */
static void identify(struct graph_kernel *kernel, const CUDA_KERNEL_NODE_PARAMS *params)
{
    struct launch_call *call = &kernel->call;
    struct launch launch = {.call = call};
    struct context_scope scope;
    struct error err;
    call->function = params->func ? params->func : (CUfunction)params->kern;
    call->shape = (struct launch_shape){{params->gridDimX, params->gridDimY, params->gridDimZ},
                                        {params->blockDimX, params->blockDimY, params->blockDimZ},
                                        params->sharedMemBytes,
                                        call->shape.cooperative};
    call->params = params->kernelParams;
    call->extra = params->extra;
    CUcontext home = registry_context_of(call->function);
    kernel->context = home ? home : params->ctx && !params->func ? params->ctx : kernel->context;
    if (!kernel->context)
        driver.cuCtxGetCurrent(&kernel->context);
    if (kernel->context && context_enter(kernel->context, &scope)) {
        launch_identify(&launch, kernel->context, &err);
        context_leave(&scope);
    }
    if (!launch.arguments)
        free(launch.params);
    kernel->kernel = launch.kernel;
    call->params = launch.arguments ? launch.params : NULL;
    call->extra = NULL;
}

static bool add_kernel(struct graph_part *part, struct graph_kernel kernel,
                       const CUDA_KERNEL_NODE_PARAMS *params, struct error *err)
{
    identify(&kernel, params);
    if (buffer_append(&part->kernels, &kernel, sizeof kernel))
        return true;
    free(kernel.call.params);
    return error_set(err, "out of memory");
}

/* An older driver refuses to tell of an attribute that it lacks. */
static CUkernelNodeAttrValue attribute_of(CUgraphNode node, CUkernelNodeAttrID id)
{
    CUkernelNodeAttrValue value = {0};
    driver.cuGraphKernelNodeGetAttribute(node, id, &value);
    return value;
}

static bool add_kernel_node(struct graph_part *part, CUgraphNode node, bool is_nested, struct error *err)
{
    CUDA_KERNEL_NODE_PARAMS params = {0};
    struct graph_kernel kernel = {.node = is_nested ? node : NULL};
    kernel.call.shape.cooperative = attribute_of(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative;
    if (attribute_of(node, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE)
            .deviceUpdatableKernelNode.deviceUpdatable)
        kernel.obstacle = updated_by_device;
    else if (is_nested && !part->child)
        kernel.obstacle = in_moved_child;
    return DRIVER_TRY(err, cuGraphKernelNodeGetParams_v2, node, &params) &&
           add_kernel(part, kernel, &params, err);
}

bool graph_read_kernel(struct graph_part *part, const CUDA_KERNEL_NODE_PARAMS *params, struct error *err)
{
    struct graph_kernel kept = {0};
    if (part->kernels.length) {
        const struct graph_kernel *old = BUFFER_ITEMS(part->kernels, struct graph_kernel);
        kept = (struct graph_kernel){.context = old->context, .obstacle = old->obstacle};
        kept.call.shape.cooperative = old->call.shape.cooperative;
    }
    clear_part(part);
    return add_kernel(part, kept, params, err);
}

/* The caller frees the result. NULL sets `err`. */
static CUgraphNode *nodes_of(CUgraph graph, size_t *count, struct error *err)
{
    if (!DRIVER_TRY(err, cuGraphGetNodes, graph, NULL, count))
        return NULL;
    CUgraphNode *nodes = calloc(*count + 1, sizeof(CUgraphNode));
    error_set(err, "out of memory");
    if (nodes && (*count == 0 || DRIVER_TRY(err, cuGraphGetNodes, graph, nodes, count)))
        return nodes;
    free(nodes);
    return NULL;
}

static bool add_nested(struct graph_part *part, CUgraph graph, struct error *err);

static bool add_node(struct graph_part *part, CUgraphNode node, bool is_nested, struct error *err)
{
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    CUgraph child = NULL;
    if (!DRIVER_TRY(err, cuGraphNodeGetType, node, &type))
        return false;
    part->has_conditional |= type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL)
        return add_kernel_node(part, node, is_nested, err);
    if (type == CU_GRAPH_NODE_TYPE_HOST && !is_nested)
        return DRIVER_TRY(err, cuGraphHostNodeGetParams, node, &part->host);
    if (type != CU_GRAPH_NODE_TYPE_GRAPH)
        return true;
    return DRIVER_TRY(err, cuGraphChildGraphNodeGetGraph, node, &child) &&
           (is_nested ? add_nested(part, child, err) : graph_read_child(part, child, err));
}

static bool add_nested(struct graph_part *part, CUgraph graph, struct error *err)
{
    size_t count = 0;
    CUgraphNode *nodes = nodes_of(graph, &count, err);
    bool ok = nodes != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = add_node(part, nodes[i], true, err);
    free(nodes);
    return ok;
}

bool graph_read_child(struct graph_part *part, CUgraph child, struct error *err)
{
    clear_part(part);
    if (driver.cuGraphClone(&part->child, child) != CUDA_SUCCESS)
        part->child = NULL;
    return add_nested(part, part->child ? part->child : child, err);
}

/* The first version refuses a node whose edges carry data. */
static CUresult dependencies_of(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *edges, size_t *count)
{
    return driver.cuGraphNodeGetDependencies_v2
               ? driver.cuGraphNodeGetDependencies_v2(node, nodes, edges, count)
               : driver.cuGraphNodeGetDependencies(node, nodes, count);
}

/* An update pairs the last nodes of two graphs in order, and then their dependencies in order. So where every
 * node has the same dependencies by position, it pairs nodes by position. */
static bool hash_topology(struct graph *graph, struct error *err)
{
    struct table parts = {0};
    CUgraphNode *before = calloc(graph->part_count + 1, sizeof(CUgraphNode));
    CUgraphEdgeData *edges = calloc(graph->part_count + 1, sizeof *edges);
    bool ok = before && edges;
    for (size_t i = 0; ok && i < graph->part_count; i++)
        ok = table_put_id(&parts, (uintptr_t)graph->parts[i].node, &graph->parts[i]);
    error_set(err, "out of memory");
    for (size_t i = 0; ok && i < graph->part_count; i++) {
        size_t count = 0;
        CUresult result = dependencies_of(graph->parts[i].node, NULL, NULL, &count);
        if (result == CUDA_SUCCESS && count)
            result = dependencies_of(graph->parts[i].node, before, edges, &count);
        ok = driver_check(result, "cuGraphNodeGetDependencies", err);
        for (size_t j = 0; ok && j < count; j++) {
            const struct graph_part *from = table_get_id(&parts, (uintptr_t)before[j]);
            uint64_t edge[] = {graph->topology, i, from ? (uint64_t)(from - graph->parts) : UINT64_MAX};
            graph->topology = hash_bytes(edge, sizeof edge);
        }
    }
    table_free(&parts);
    free(before);
    free(edges);
    return ok;
}

bool graph_read(struct graph *graph, CUgraph source, struct error *err)
{
    *graph = (struct graph){0};
    size_t count = 0;
    if (!driver.cuGraphKernelNodeGetParams_v2)
        return error_set(err, "the driver is older than CUDA 12");
    CUgraphNode *nodes = nodes_of(source, &count, err);
    bool ok = nodes &&
              ((graph->parts = calloc(count + 1, sizeof *graph->parts)) || error_set(err, "out of memory"));
    while (ok && graph->part_count < count) {
        struct graph_part *part = &graph->parts[graph->part_count];
        part->node = nodes[graph->part_count++];
        ok = add_node(part, part->node, false, err);
    }
    free(nodes);
    if (ok && hash_topology(graph, err))
        return true;
    graph_free(graph);
    return false;
}

void graph_free(struct graph *graph)
{
    for (size_t i = 0; graph->parts && i < graph->part_count; i++)
        clear_part(&graph->parts[i]);
    free(graph->parts);
    *graph = (struct graph){0};
}
