/* What nodes do: making it from the program's parameters, and reading those back. */
#include "cpu/driver/graph/graph.h"
#include "cpu/driver/memory/memory.h"
#include "cpu/driver/stream/launch.h"

/* `kern` and `ctx` count only when `func` is NULL. */
static CUresult make_kernel(const CUDA_KERNEL_NODE_PARAMS_v3 *params, const struct node_content *previous,
                            struct work **work)
{
    CUfunction function = params->func ? params->func : (CUfunction)params->kern;
    CUcontext context = params->func ? NULL : params->ctx;
    if (function && handle_is(HANDLE_FUNCTION, function))
        context = function->module->context;
    TRY(context_or_current(&context));
    TRY(function_find(&function, context));
    struct shape shape = {{params->gridDimX, params->gridDimY, params->gridDimZ},
                          {params->blockDimX, params->blockDimY, params->blockDimZ},
                          .shared_bytes = params->sharedMemBytes};
    if (previous)
        shape.options = ((const struct kernel_work *)previous->work)->shape.options;
    return kernel_work_new(function, &shape, params->kernelParams, params->extra, work);
}

static CUresult make_copy(const CUDA_MEMCPY_NODE_PARAMS *params, struct work **work)
{
    CUcontext context = params->copyCtx;
    TRY(context_or_current(&context));
    return copy_work_new(context, &params->copyParams, work);
}

static CUresult make_fill(const CUDA_MEMSET_NODE_PARAMS_v2 *params, struct work **work)
{
    CUcontext context = params->ctx;
    CUDA_MEMSET_NODE_PARAMS fill;
    memcpy(&fill, params, sizeof fill);
    TRY(context_or_current(&context));
    return fill_work_new(context, &fill, work);
}

static CUresult make_host(const CUDA_HOST_NODE_PARAMS_v2 *params, struct work **work)
{
    CUcontext context = NULL;
    REQUIRE(params->fn);
    TRY(context_current(&context));
    *work = host_work_new(context, params->fn, params->userData);
    return *work ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult make_child(const CUDA_CHILD_GRAPH_NODE_PARAMS *params, CUgraph *child)
{
    TRY(handle_check(HANDLE_GRAPH, params->graph));
    if (params->ownership != CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE)
        return UNSUPPORTED("moving a graph into its parent");
    TRY(graph_check_clonable(params->graph));
    *child = graph_clone(params->graph);
    return *child ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult make_allocation(CUDA_MEM_ALLOC_NODE_PARAMS_v2 *params, CUdeviceptr *address)
{
    CUcontext context = NULL;
    TRY(context_current(&context));
    TRY(device_check(params->poolProps.location.id));
    struct engine_owner owner = context_owner(context, MEMORY_OF_GRAPH);
    owner.device = (uint32_t)params->poolProps.location.id;
    TRY(memory_allocate(ENGINE_MEMORY_DEVICE, params->bytesize, owner, address));
    params->dptr = *address;
    return CUDA_SUCCESS;
}

static CUresult make_free(const CUDA_MEM_FREE_NODE_PARAMS *params, CUdeviceptr *address)
{
    struct engine_allocation allocation;
    TRY(memory_find_freeable(params->dptr, &allocation));
    REQUIRE(allocation.owner.flags & MEMORY_OF_GRAPH);
    *address = params->dptr;
    return CUDA_SUCCESS;
}

CUresult content_from_params(CUgraphNodeParams *params, const struct node_content *previous,
                             struct node_content *content)
{
    REQUIRE(params);
    if (previous && (previous->type != params->type || previous->address ||
                     params->type == CU_GRAPH_NODE_TYPE_CONDITIONAL))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "these parameters cannot be set on a node of type %u",
                      previous->type);
    *content = (struct node_content){.type = params->type};
    switch (params->type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return make_kernel(&params->kernel, previous, &content->work);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return make_copy(&params->memcpy, &content->work);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return make_fill(&params->memset, &content->work);
    case CU_GRAPH_NODE_TYPE_HOST:
        return make_host(&params->host, &content->work);
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return make_child(&params->graph, &content->child);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        content->event = params->eventRecord.event;
        return handle_check(HANDLE_EVENT, content->event);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return make_allocation(&params->alloc, &content->address);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return make_free(&params->free, &content->address);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        return conditional_work_new(&params->conditional, &content->work);
    default:
        return UNSUPPORTED("semaphore or memory-operation nodes");
    }
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *params)
{
    ENTER();
    REQUIRE(node);
    struct node_content content;
    TRY(graph_check_nodes(graph, after, count));
    TRY(content_from_params(params, NULL, &content));
    TRY(graph_add(graph, after, count, content, node));
    for (size_t i = 0; edges && i < count; i++) {
        CUresult result = graph_set_edge(after[i], *node, &edges[i]);
        if (result)
            return graph_remove(*node), result;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams *params)
{
    ENTER();
    struct node_content content;
    TRY(handle_check(HANDLE_NODE, node));
    TRY(content_from_params(params, &node->content, &content));
    content_release(&node->content);
    node->content = content;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
    ENTER();
    REQUIRE(type);
    TRY(handle_check(HANDLE_NODE, node));
    *type = node->content.type;
    return CUDA_SUCCESS;
}

static CUresult check_node(CUgraphNode node, CUgraphNodeType type, const void *answer)
{
    TRY(handle_check(HANDLE_NODE, node));
    REQUIRE(answer && node->content.type == type);
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *params)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_KERNEL, params));
    struct kernel_work *kernel = (struct kernel_work *)node->content.work;
    const uint32_t *grid = kernel->shape.grid, *block = kernel->shape.block;
    *params = (CUDA_KERNEL_NODE_PARAMS){kernel->function,
                                        grid[0],
                                        grid[1],
                                        grid[2],
                                        block[0],
                                        block[1],
                                        block[2],
                                        kernel->shape.shared_bytes,
                                        .kernelParams = kernel->params,
                                        .kern = function_kernel(kernel->function),
                                        .ctx = kernel->work.context};
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id, CUkernelNodeAttrValue *value)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_KERNEL, value));
    REQUIRE(id < CU_LAUNCH_ATTRIBUTE_MAX);
    const struct launch_options *options = &((struct kernel_work *)node->content.work)->shape.options;
    memset(value, 0, sizeof *value);
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
        value->cooperative = options->cooperative;
    else if (id == CU_LAUNCH_ATTRIBUTE_PRIORITY)
        value->priority = options->priority;
    else if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        memcpy(&value->clusterDim, options->cluster, sizeof options->cluster);
    return CUDA_SUCCESS;
}

static CUresult set_options(CUgraphNode node, struct launch_options options)
{
    struct kernel_work *old = (struct kernel_work *)node->content.work;
    struct shape shape = old->shape;
    shape.options = options;
    TRY(kernel_work_new(old->function, &shape, old->params, NULL, &node->content.work));
    work_release(&old->work);
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue *value)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_KERNEL, value));
    struct launch_options options = ((struct kernel_work *)node->content.work)->shape.options;
    TRY(launch_options_set(&options, id, value));
    return set_options(node, options);
}

CUresult cuGraphKernelNodeCopyAttributes(CUgraphNode to, CUgraphNode from)
{
    ENTER();
    TRY(check_node(to, CU_GRAPH_NODE_TYPE_KERNEL, from));
    TRY(check_node(from, CU_GRAPH_NODE_TYPE_KERNEL, to));
    return set_options(to, ((struct kernel_work *)from->content.work)->shape.options);
}

CUresult cuGraphHostNodeGetParams(CUgraphNode node, CUDA_HOST_NODE_PARAMS *params)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_HOST, params));
    const struct host_work *host = (const struct host_work *)node->content.work;
    *params = (CUDA_HOST_NODE_PARAMS){host->function, host->data};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *params)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_MEMCPY, params));
    *params = ((const struct copy_work *)node->content.work)->params;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *params)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_MEMSET, params));
    *params = ((const struct fill_work *)node->content.work)->params;
    return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_GRAPH, graph));
    *graph = node->content.child;
    return CUDA_SUCCESS;
}

CUresult cuGraphEventRecordNodeGetEvent(CUgraphNode node, CUevent *event)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event));
    *event = node->content.event;
    return CUDA_SUCCESS;
}

CUresult cuGraphEventWaitNodeGetEvent(CUgraphNode node, CUevent *event)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event));
    *event = node->content.event;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *address)
{
    ENTER();
    TRY(check_node(node, CU_GRAPH_NODE_TYPE_MEM_FREE, address));
    *address = node->content.address;
    return CUDA_SUCCESS;
}
