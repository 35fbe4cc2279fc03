/* The calls for one type of node, in terms of the three that take any type. */
#include "cpu/driver/driver.h"

/* Room for the general parameters, until the end of the caller's block. */
#define ROOM(kind) (&(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_##kind})

/* Each structure of its own is the start of a member of the general one. NULL passes through. */
static CUgraphNodeParams *holding(CUgraphNodeParams *room, const void *params, size_t size)
{
    if (!params)
        return NULL;
    memcpy(room->reserved1, params, size);
    return room;
}

#define HOLDING(kind, params) holding(ROOM(kind), params, sizeof *(params))

static CUgraphNodeParams *copying(CUgraphNodeParams *room, const CUDA_MEMCPY3D *params, CUcontext context)
{
    if (!params)
        return NULL;
    room->memcpy = (CUDA_MEMCPY_NODE_PARAMS){.copyCtx = context, .copyParams = *params};
    return room;
}

static CUgraphNodeParams *filling(CUgraphNodeParams *room, const CUDA_MEMSET_NODE_PARAMS *params,
                                  CUcontext context)
{
    room->memset.ctx = context;
    return holding(room, params, sizeof *params);
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                 const CUDA_KERNEL_NODE_PARAMS *params)
{
    return cuGraphAddNode(node, graph, after, count, HOLDING(KERNEL, params));
}

CUresult cuGraphKernelNodeSetParams_v2(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *params)
{
    return cuGraphNodeSetParams(node, HOLDING(KERNEL, params));
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *params)
{
    return cuGraphExecNodeSetParams(executable, node, HOLDING(KERNEL, params));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_MEMCPY3D *params, CUcontext context)
{
    return cuGraphAddNode(node, graph, after, count, copying(ROOM(MEMCPY), params, context));
}

CUresult cuGraphMemcpyNodeSetParams(CUgraphNode node, const CUDA_MEMCPY3D *params)
{
    return cuGraphNodeSetParams(node, copying(ROOM(MEMCPY), params, NULL));
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D *params,
                                        CUcontext context)
{
    return cuGraphExecNodeSetParams(executable, node, copying(ROOM(MEMCPY), params, context));
}

CUresult cuGraphAddMemsetNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_MEMSET_NODE_PARAMS *params, CUcontext context)
{
    return cuGraphAddNode(node, graph, after, count, filling(ROOM(MEMSET), params, context));
}

CUresult cuGraphMemsetNodeSetParams(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *params)
{
    return cuGraphNodeSetParams(node, filling(ROOM(MEMSET), params, NULL));
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS *params, CUcontext context)
{
    return cuGraphExecNodeSetParams(executable, node, filling(ROOM(MEMSET), params, context));
}

CUresult cuGraphAddHostNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                            const CUDA_HOST_NODE_PARAMS *params)
{
    return cuGraphAddNode(node, graph, after, count, HOLDING(HOST, params));
}

CUresult cuGraphHostNodeSetParams(CUgraphNode node, const CUDA_HOST_NODE_PARAMS *params)
{
    return cuGraphNodeSetParams(node, HOLDING(HOST, params));
}

CUresult cuGraphExecHostNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                      const CUDA_HOST_NODE_PARAMS *params)
{
    return cuGraphExecNodeSetParams(executable, node, HOLDING(HOST, params));
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                  CUgraph child)
{
    return cuGraphAddNode(node, graph, after, count, HOLDING(GRAPH, &child));
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph child)
{
    return cuGraphExecNodeSetParams(executable, node, HOLDING(GRAPH, &child));
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                   CUevent event)
{
    return cuGraphAddNode(node, graph, after, count, HOLDING(EVENT_RECORD, &event));
}

CUresult cuGraphEventRecordNodeSetEvent(CUgraphNode node, CUevent event)
{
    return cuGraphNodeSetParams(node, HOLDING(EVENT_RECORD, &event));
}

CUresult cuGraphExecEventRecordNodeSetEvent(CUgraphExec executable, CUgraphNode node, CUevent event)
{
    return cuGraphExecNodeSetParams(executable, node, HOLDING(EVENT_RECORD, &event));
}

CUresult cuGraphAddEventWaitNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                 CUevent event)
{
    return cuGraphAddNode(node, graph, after, count, HOLDING(WAIT_EVENT, &event));
}

CUresult cuGraphEventWaitNodeSetEvent(CUgraphNode node, CUevent event)
{
    return cuGraphNodeSetParams(node, HOLDING(WAIT_EVENT, &event));
}

CUresult cuGraphExecEventWaitNodeSetEvent(CUgraphExec executable, CUgraphNode node, CUevent event)
{
    return cuGraphExecNodeSetParams(executable, node, HOLDING(WAIT_EVENT, &event));
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count)
{
    return cuGraphAddNode(node, graph, after, count, ROOM(EMPTY));
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    CUgraphNodeParams *general = HOLDING(MEM_ALLOC, params);
    REQUIRE(general);
    TRY(cuGraphAddNode(node, graph, after, count, general));
    params->dptr = general->alloc.dptr;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                               CUdeviceptr address)
{
    return cuGraphAddNode(node, graph, after, count, HOLDING(MEM_FREE, &address));
}
