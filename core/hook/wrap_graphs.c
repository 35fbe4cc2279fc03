/* Follows executable graphs from their instantiation, through every update, to their launches. */
#include "base/table.h"
#include "hook/context.h"
#include "hook/graph.h"
#include "hook/recorder.h"
#include "hook/session.h"

#include <stdlib.h>

/* An update names a node of the graph that was instantiated. Programs often destroy that graph at once, so
 * its end is put off until that of its last executable. */
struct origin {
    CUgraph graph;
    size_t executables;
    bool destroyed;
};

struct executable {
    pthread_mutex_t lock;
    struct origin *origin;
    struct graph graph;
    struct table parts; /* by node */
    const char *obstacle;
    bool is_known; /* else `failure` says why not */
    struct error failure;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table executables;
static struct table origins;

static struct origin *hold_origin(CUgraph graph)
{
    pthread_mutex_lock(&lock);
    struct origin *origin = table_get_id(&origins, (uintptr_t)graph);
    if (!origin && (origin = calloc(1, sizeof *origin)) &&
        !table_put_id(&origins, (uintptr_t)graph, origin)) {
        free(origin);
        origin = NULL;
    }
    if (origin) {
        origin->graph = graph;
        origin->executables++;
    }
    pthread_mutex_unlock(&lock);
    return origin;
}

static void release_origin(struct origin *origin)
{
    pthread_mutex_lock(&lock);
    bool is_last = origin && --origin->executables == 0;
    if (is_last)
        table_remove_id(&origins, (uintptr_t)origin->graph);
    pthread_mutex_unlock(&lock);
    if (!is_last)
        return;
    if (origin->destroyed)
        driver.cuGraphDestroy(origin->graph);
    free(origin);
}

static void free_executable(struct executable *executable)
{
    if (!executable)
        return;
    graph_free(&executable->graph);
    table_free(&executable->parts);
    release_origin(executable->origin);
    pthread_mutex_destroy(&executable->lock);
    free(executable);
}

static struct executable *take_executable(CUgraphExec handle)
{
    pthread_mutex_lock(&lock);
    struct executable *executable = table_remove_id(&executables, (uintptr_t)handle);
    pthread_mutex_unlock(&lock);
    return executable;
}

/* The caller unlocks the result, if there is one. */
static struct executable *lock_executable(CUgraphExec handle)
{
    if (!recorder_has_started())
        return NULL;
    pthread_mutex_lock(&lock);
    struct executable *executable = table_get_id(&executables, (uintptr_t)handle);
    pthread_mutex_unlock(&lock);
    if (executable)
        pthread_mutex_lock(&executable->lock);
    return executable;
}

static bool index_parts(struct executable *executable)
{
    table_free(&executable->parts);
    for (size_t i = 0; i < executable->graph.part_count; i++) {
        struct graph_part *part = &executable->graph.parts[i];
        if (part->node && !table_put_id(&executable->parts, (uintptr_t)part->node, part))
            return error_set(&executable->failure, "out of memory");
    }
    return true;
}

static CUresult instantiated(CUresult result, const CUgraphExec *handle, CUgraph graph, uint64_t flags)
{
    struct executable *executable =
        result == CUDA_SUCCESS && session_is_on() ? calloc(1, sizeof *executable) : NULL;
    if (!executable)
        return result;
    free_executable(take_executable(*handle));
    pthread_mutex_init(&executable->lock, NULL);
    if (flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) {
        executable->obstacle = "its graph can be launched from the device";
        recorder_notice(false, "the launches of a graph from the device are neither probed nor listed");
    }
    executable->origin = hold_origin(graph);
    executable->is_known =
        graph_read(&executable->graph, graph, &executable->failure) && index_parts(executable);
    pthread_mutex_lock(&lock);
    bool kept = executable->origin && table_put_id(&executables, (uintptr_t)*handle, executable);
    pthread_mutex_unlock(&lock);
    if (!kept)
        free_executable(executable);
    return result;
}

CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, CUgraphNode *phErrorNode,
                            char *logBuffer, size_t bufferSize)
{
    return instantiated(FORWARD(cuGraphInstantiate, phGraphExec, hGraph, phErrorNode, logBuffer, bufferSize),
                        phGraphExec, hGraph, 0);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *phGraphExec, CUgraph hGraph, CUgraphNode *phErrorNode,
                               char *logBuffer, size_t bufferSize)
{
    return instantiated(
        FORWARD(cuGraphInstantiate_v2, phGraphExec, hGraph, phErrorNode, logBuffer, bufferSize), phGraphExec,
        hGraph, 0);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags)
{
    return instantiated(FORWARD(cuGraphInstantiateWithFlags, phGraphExec, hGraph, flags), phGraphExec, hGraph,
                        flags);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *phGraphExec, CUgraph hGraph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams)
{
    return instantiated(FORWARD(cuGraphInstantiateWithParams, phGraphExec, hGraph, instantiateParams),
                        phGraphExec, hGraph, instantiateParams ? instantiateParams->flags : 0);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *phGraphExec, CUgraph hGraph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams)
{
    return instantiated(FORWARD(cuGraphInstantiateWithParams_ptsz, phGraphExec, hGraph, instantiateParams),
                        phGraphExec, hGraph, instantiateParams ? instantiateParams->flags : 0);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    struct executable *executable = recorder_has_started() ? take_executable(hGraphExec) : NULL;
    CUresult result = FORWARD(cuGraphExecDestroy, hGraphExec);
    free_executable(executable);
    return result;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    if (!recorder_has_started())
        return FORWARD(cuGraphDestroy, hGraph);
    pthread_mutex_lock(&lock);
    struct origin *origin = table_get_id(&origins, (uintptr_t)hGraph);
    CUresult result = origin && origin->destroyed ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    if (origin)
        origin->destroyed = true;
    pthread_mutex_unlock(&lock);
    return origin ? result : FORWARD(cuGraphDestroy, hGraph);
}

CUresult cuGraphDestroyNode(CUgraphNode hNode)
{
    CUresult result = FORWARD(cuGraphDestroyNode, hNode);
    if (result != CUDA_SUCCESS || !recorder_has_started())
        return result;
    pthread_mutex_lock(&lock);
    TABLE_EACH (slot, &executables) {
        struct executable *executable = slot->value;
        pthread_mutex_lock(&executable->lock);
        struct graph_part *part = table_remove_id(&executable->parts, (uintptr_t)hNode);
        if (part)
            part->node = NULL;
        pthread_mutex_unlock(&executable->lock);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* One of the three is set. */
struct change {
    const CUDA_KERNEL_NODE_PARAMS *kernel;
    CUgraph child;
    const unsigned *enabled;
};

static bool change_part(struct executable *executable, CUgraphNode node, struct change change)
{
    struct graph_part *part = table_get_id(&executable->parts, (uintptr_t)node);
    if (!part)
        return error_set(&executable->failure,
                         "its graph was updated through a node that Neutrino cannot place");
    if (change.kernel)
        return graph_read_kernel(part, change.kernel, &executable->failure);
    if (change.child)
        return graph_read_child(part, change.child, &executable->failure);
    part->disabled = change.enabled && !*change.enabled;
    return true;
}

static CUresult changed(CUresult result, CUgraphExec handle, CUgraphNode node, struct change change)
{
    struct executable *executable = result == CUDA_SUCCESS ? lock_executable(handle) : NULL;
    if (executable) {
        executable->is_known = executable->is_known && change_part(executable, node, change);
        pthread_mutex_unlock(&executable->lock);
    }
    return result;
}

/* Each version of the parameters begins with the one before. */
static CUresult kernel_changed(CUresult result, CUgraphExec handle, CUgraphNode node, const void *given,
                               size_t size)
{
    CUDA_KERNEL_NODE_PARAMS params = {0};
    if (result == CUDA_SUCCESS)
        memcpy(&params, given, size);
    return changed(result, handle, node, (struct change){.kernel = &params});
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    return kernel_changed(FORWARD(cuGraphExecKernelNodeSetParams, hGraphExec, hNode, nodeParams), hGraphExec,
                          hNode, nodeParams, sizeof *nodeParams);
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec hGraphExec, CUgraphNode hNode,
                                           const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    return kernel_changed(FORWARD(cuGraphExecKernelNodeSetParams_v2, hGraphExec, hNode, nodeParams),
                          hGraphExec, hNode, nodeParams, sizeof *nodeParams);
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode, CUgraph childGraph)
{
    return changed(FORWARD(cuGraphExecChildGraphNodeSetParams, hGraphExec, hNode, childGraph), hGraphExec,
                   hNode, (struct change){.child = childGraph});
}

CUresult cuGraphExecNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    CUresult result = FORWARD(cuGraphExecNodeSetParams, hGraphExec, hNode, nodeParams);
    if (result == CUDA_SUCCESS && nodeParams->type == CU_GRAPH_NODE_TYPE_KERNEL)
        kernel_changed(result, hGraphExec, hNode, &nodeParams->kernel, sizeof(CUDA_KERNEL_NODE_PARAMS));
    else if (result == CUDA_SUCCESS && nodeParams->type == CU_GRAPH_NODE_TYPE_GRAPH)
        changed(result, hGraphExec, hNode, (struct change){.child = nodeParams->graph.graph});
    return result;
}

CUresult cuGraphNodeSetEnabled(CUgraphExec hGraphExec, CUgraphNode hNode, unsigned int isEnabled)
{
    return changed(FORWARD(cuGraphNodeSetEnabled, hGraphExec, hNode, isEnabled), hGraphExec, hNode,
                   (struct change){.enabled = &isEnabled});
}

/* The executable's nodes keep their names, and whether they are enabled. */
static bool update(struct executable *executable, CUgraph source)
{
    struct graph fresh, *old = &executable->graph;
    if (!graph_read(&fresh, source, &executable->failure))
        return false;
    bool paired = fresh.part_count == old->part_count && fresh.topology == old->topology;
    for (size_t i = 0; i < fresh.part_count; i++) {
        fresh.parts[i].node = paired ? old->parts[i].node : NULL;
        fresh.parts[i].disabled = paired && old->parts[i].disabled;
    }
    if (!paired)
        executable->obstacle = "its graph was updated from one whose nodes were added in another order";
    graph_free(old);
    *old = fresh;
    return index_parts(executable);
}

static CUresult updated(CUresult result, CUgraphExec handle, CUgraph graph)
{
    struct executable *executable = result == CUDA_SUCCESS ? lock_executable(handle) : NULL;
    if (executable) {
        executable->is_known = executable->is_known && update(executable, graph);
        pthread_mutex_unlock(&executable->lock);
    }
    return result;
}

CUresult cuGraphExecUpdate(CUgraphExec hGraphExec, CUgraph hGraph, CUgraphNode *hErrorNode_out,
                           CUgraphExecUpdateResult *updateResult_out)
{
    return updated(FORWARD(cuGraphExecUpdate, hGraphExec, hGraph, hErrorNode_out, updateResult_out),
                   hGraphExec, hGraph);
}

CUresult cuGraphExecUpdate_v2(CUgraphExec hGraphExec, CUgraph hGraph, CUgraphExecUpdateResultInfo *resultInfo)
{
    return updated(FORWARD(cuGraphExecUpdate_v2, hGraphExec, hGraph, resultInfo), hGraphExec, hGraph);
}

static CUresult launch(__typeof__(cuGraphLaunch) *real, CUgraphExec handle, CUstream stream, bool per_thread)
{
    struct graph_call call = {.executable = handle, .stream = stream, .real = real};
    struct context_scope scope;
    if (!real)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!launch_find_place(stream, per_thread, &call.place) || !context_enter(call.place.context, &scope))
        return launch_forwarded(real(handle, stream));
    CUresult result;
    struct executable *executable = lock_executable(handle);
    if (executable && executable->is_known) {
        call.obstacle = executable->obstacle;
        result = graph_launch(&executable->graph, &call);
    } else if ((result = real(handle, stream)) == CUDA_SUCCESS) {
        launch_note_unlisted(executable ? &executable->failure : &(struct error){"its graph is not known"});
    }
    if (executable)
        pthread_mutex_unlock(&executable->lock);
    context_leave(&scope);
    return result;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    return launch(driver_find() ? driver.cuGraphLaunch : NULL, hGraphExec, hStream, false);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec hGraphExec, CUstream hStream)
{
    return launch(driver_find() ? driver.cuGraphLaunch_ptsz : NULL, hGraphExec, hStream, true);
}
