/* Captures a node of a graph by launching the program's executable three times, so that each node runs in one
 * of them: first what the node depends on, then the node, then the rest. This asks nothing of the device but
 * the order of a stream, and keeps every update that the program has made to the executable. */
#include "hook/capture/capture_state.h"
#include "hook/graph/graph.h"

#include <errno.h>

enum phase { EARLIER, ITSELF, LATER, PHASES, WHOLE = PHASES };

/* The nodes of one graph, without those of its children. */
struct level {
    CUgraphNode *nodes;
    size_t count;
    struct table is_earlier;
    CUgraphNode chosen; /* the kernel, or the child that holds it; NULL in any other child */
    enum phase phase;   /* of all the nodes, if none is chosen */
};

/* Worked out before the first launch, so that the later ones need no memory and ask the driver nothing. */
struct part_plan {
    CUgraphNodeType type;
    bool is_changed;
    CUgraph reduced[PHASES]; /* clones of a child */
};

struct plan {
    struct capture_state state;
    const struct graph *graph;
    const struct graph_call *call;
    struct level top;
    struct part_plan *parts;
    bool is_misread; /* the driver would not describe a node */
    size_t kernel;   /* its number among the kernels of the chosen part */
    CUfunction idle_kernel;
    CUdeviceptr scratch;
};

static const char idle_ptx[] = ".version 6.0\n.target sm_50\n.address_size 64\n"
                               ".visible .global .align 16 .b8 scratch[16];\n"
                               ".visible .entry idle()\n{\nret;\n}\n";

static void CUDA_CB idle_callback(void *unused)
{
    (void)unused;
}

/* Marks the node as earlier, and lists it among those whose dependencies are still to be followed. */
static bool add_earlier(struct level *level, CUgraphNode node, struct buffer *waiting, struct error *err)
{
    if (table_get_id(&level->is_earlier, (uintptr_t)node))
        return true;
    if (!table_put_id(&level->is_earlier, (uintptr_t)node, level) ||
        !buffer_append(waiting, &node, sizeof(CUgraphNode)))
        return error_set(err, "out of memory");
    return true;
}

static bool find_earlier(struct level *level, struct error *err)
{
    struct buffer waiting = {0}, found = {0}, edges = {0};
    if (!buffer_append(&waiting, &level->chosen, sizeof(CUgraphNode)))
        return error_set(err, "out of memory");
    bool ok = true;
    for (size_t next = 0; ok && next < BUFFER_COUNT(waiting, CUgraphNode); next++) {
        ok = graph_dependencies_of(BUFFER_ITEMS(waiting, CUgraphNode)[next], &found, &edges, err);
        for (size_t i = 0; ok && i < BUFFER_COUNT(found, CUgraphNode); i++)
            ok = add_earlier(level, BUFFER_ITEMS(found, CUgraphNode)[i], &waiting, err);
    }
    buffer_free(&waiting);
    buffer_free(&found);
    buffer_free(&edges);
    return ok;
}

static enum phase phase_of(const struct level *level, CUgraphNode node)
{
    if (!level->chosen)
        return level->phase;
    if (node == level->chosen)
        return ITSELF;
    return table_get_id(&level->is_earlier, (uintptr_t)node) ? EARLIER : LATER;
}

static void level_free(struct level *level)
{
    free(level->nodes);
    table_free(&level->is_earlier);
}

static bool level_read(struct level *level, CUgraph graph, struct error *err)
{
    level->nodes = graph_nodes_of(graph, &level->count, err);
    return level->nodes != NULL;
}

static CUgraphNodeType type_of(struct plan *plan, CUgraphNode node)
{
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    plan->is_misread |= CUDA_CALL(cuGraphNodeGetType, node, &type) != CUDA_SUCCESS;
    return type;
}

static CUgraph child_of(CUgraphNode node)
{
    CUgraph child = NULL;
    CUDA_CALL(cuGraphChildGraphNodeGetGraph, node, &child);
    return child;
}

static size_t count_kernels(struct plan *plan, CUgraphNode node)
{
    struct level level = {0};
    CUgraphNodeType type = type_of(plan, node);
    size_t count = type == CU_GRAPH_NODE_TYPE_KERNEL;
    if (type == CU_GRAPH_NODE_TYPE_GRAPH && !level_read(&level, child_of(node), NULL))
        plan->is_misread = true;
    for (size_t i = 0; level.nodes && i < level.count; i++)
        count += count_kernels(plan, level.nodes[i]);
    level_free(&level);
    return count;
}

static bool can_repeat(CUgraphNodeType type, struct error *err)
{
    if (type == CU_GRAPH_NODE_TYPE_EMPTY || type == CU_GRAPH_NODE_TYPE_EVENT_RECORD ||
        type == CU_GRAPH_NODE_TYPE_WAIT_EVENT)
        return true;
    return error_set(err,
                     "its graph has a conditional, semaphore or memory-operation node, which cannot be held "
                     "back; capture a launch outside the graph");
}

static bool load_idle_kernel(struct plan *plan, struct error *err)
{
    CUmodule module = NULL;
    size_t size = 0;
    if (plan->idle_kernel)
        return true;
    /* The module stays, as unloading would wait for every stream. */
    return CUDA_TRY(err, cuModuleLoadDataEx, &module, idle_ptx, 0, NULL, NULL) &&
           CUDA_TRY(err, cuModuleGetGlobal_v2, &plan->scratch, &size, module, "scratch") &&
           CUDA_TRY(err, cuModuleGetFunction, &plan->idle_kernel, module, "idle");
}

static bool idle_copy(const struct plan *plan, CUgraphNode node, struct error *err)
{
    static char host_scratch[16];
    CUDA_MEMCPY3D copy = {0};
    if (!CUDA_TRY(err, cuGraphMemcpyNodeGetParams, node, &copy))
        return false;
    copy.dstXInBytes = copy.dstY = copy.dstZ = 0;
    copy.WidthInBytes = copy.Height = copy.Depth = 1;
    copy.dstHost = host_scratch;
    copy.dstDevice = plan->scratch;
    return CUDA_TRY(err, cuGraphMemcpyNodeSetParams, node, &copy);
}

/* A child's nodes cannot be disabled, so they are given harmless work. */
static bool make_idle(struct plan *plan, CUgraphNode node, struct error *err)
{
    CUDA_KERNEL_NODE_PARAMS kernel = {0};
    CUDA_MEMSET_NODE_PARAMS fill = {0};
    if (!load_idle_kernel(plan, err))
        return false;
    switch (type_of(plan, node)) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        if (!CUDA_TRY(err, cuGraphKernelNodeGetParams_v2, node, &kernel))
            return false;
        /* The grid stays, to suit the node's clusters. */
        kernel = (CUDA_KERNEL_NODE_PARAMS){
            plan->idle_kernel,  kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ, 1, 1, 1,
            .sharedMemBytes = 0};
        return CUDA_TRY(err, cuGraphKernelNodeSetParams_v2, node, &kernel);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        if (!CUDA_TRY(err, cuGraphMemsetNodeGetParams, node, &fill))
            return false;
        fill.dst = plan->scratch;
        fill.width = fill.height = 1;
        return CUDA_TRY(err, cuGraphMemsetNodeSetParams, node, &fill);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return idle_copy(plan, node, err);
    case CU_GRAPH_NODE_TYPE_HOST:
        return CUDA_TRY(err, cuGraphHostNodeSetParams, node, &(CUDA_HOST_NODE_PARAMS){idle_callback, NULL});
    default:
        return can_repeat(type_of(plan, node), err);
    }
}

/* Leaves only the work of `phase` in a clone of a child. If `own` is ITSELF, the child holds the chosen
 * kernel, as its number `kernel`. */
static bool reduce(struct plan *plan, CUgraph graph, enum phase own, size_t kernel, enum phase phase)
{
    struct error *err = &plan->state.err;
    struct level level = {.phase = own};
    bool ok = level_read(&level, graph, err);
    for (size_t i = 0; ok && own == ITSELF && !level.chosen && i < level.count; i++) {
        size_t count = count_kernels(plan, level.nodes[i]);
        if (kernel < count)
            level.chosen = level.nodes[i];
        else
            kernel -= count;
    }
    if (ok && own == ITSELF)
        ok = level.chosen ? find_earlier(&level, err) : error_set(err, "its node was not found in its graph");
    for (size_t i = 0; ok && i < level.count; i++) {
        CUgraphNode node = level.nodes[i];
        if (type_of(plan, node) == CU_GRAPH_NODE_TYPE_GRAPH)
            ok = reduce(plan, child_of(node), phase_of(&level, node), kernel, phase);
        else if (phase_of(&level, node) != phase)
            ok = make_idle(plan, node, err);
    }
    level_free(&level);
    return ok;
}

static bool set_child(struct plan *plan, const struct graph_part *part, enum phase phase, struct error *err)
{
    CUgraphExec executable = plan->call->executable;
    if (!part->child)
        return error_set(err, "its graph has a child that cannot be cloned");
    if (phase == WHOLE)
        return CUDA_TRY(err, cuGraphExecChildGraphNodeSetParams, executable, part->node, part->child);
    CUgraph *clone = &plan->parts[part - plan->graph->parts].reduced[phase];
    if (!*clone) {
        if (!CUDA_TRY(err, cuGraphClone, clone, part->child) ||
            !reduce(plan, *clone, phase_of(&plan->top, part->node), plan->kernel, phase))
            return false;
    }
    return CUDA_TRY(err, cuGraphExecChildGraphNodeSetParams, executable, part->node, *clone);
}

static bool set_part(struct plan *plan, const struct graph_part *part, enum phase phase, struct error *err)
{
    CUgraphExec executable = plan->call->executable;
    bool runs = phase == WHOLE || phase == phase_of(&plan->top, part->node);
    CUgraphNodeType type = plan->parts[part - plan->graph->parts].type;
    switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
    case CU_GRAPH_NODE_TYPE_MEMCPY:
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return CUDA_TRY(err, cuGraphNodeSetEnabled, executable, part->node, runs && !part->disabled);
    case CU_GRAPH_NODE_TYPE_HOST:
        return CUDA_TRY(err, cuGraphExecHostNodeSetParams, executable, part->node,
                        runs ? &part->host : &(CUDA_HOST_NODE_PARAMS){idle_callback, NULL});
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return set_child(plan, part, phase, err);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return true;
    default:
        return can_repeat(type, err);
    }
}

/* Putting the graph back goes on past a failure, and keeps the first one's message. */
static bool set_phase(struct plan *plan, enum phase phase)
{
    bool ok = true;
    for (size_t i = 0; plan->parts && (ok || phase == WHOLE) && i < plan->graph->part_count; i++) {
        if (phase == WHOLE && !plan->parts[i].is_changed)
            continue;
        bool is_set =
            set_part(plan, &plan->graph->parts[i], phase, plan->state.failed ? NULL : &plan->state.err);
        plan->parts[i].is_changed |= is_set;
        ok = ok && is_set;
    }
    plan->state.failed |= !ok;
    return ok;
}

/* Memory of the graph's own does not outlast a launch, so it must be made and freed within one phase. */
static bool check_memory_nodes(const struct plan *plan, struct error *err)
{
    const struct level *top = &plan->top;
    struct table unfreed = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < top->count; i++) {
        CUDA_MEM_ALLOC_NODE_PARAMS made = {0};
        if (plan->parts[i].type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            ok = CUDA_CALL(cuGraphMemAllocNodeGetParams, top->nodes[i], &made) == CUDA_SUCCESS &&
                 !table_get_id(&unfreed, made.dptr) && table_put_id(&unfreed, made.dptr, top->nodes[i]);
        CUdeviceptr freed = 0;
        if (plan->parts[i].type != CU_GRAPH_NODE_TYPE_MEM_FREE)
            continue;
        CUDA_CALL(cuGraphMemFreeNodeGetParams, top->nodes[i], &freed);
        CUgraphNode maker = table_remove_id(&unfreed, freed);
        ok = maker && phase_of(top, maker) == phase_of(top, top->nodes[i]);
    }
    ok = ok && unfreed.count == 0;
    table_free(&unfreed);
    if (ok)
        return true;
    return error_set(err, "its graph allocates memory that is still in use when it runs, or outlives the "
                          "graph; capture a launch outside the graph");
}

static bool read_top(struct plan *plan, size_t part)
{
    struct level *top = &plan->top;
    struct error *err = &plan->state.err;
    const struct graph_part *parts = plan->graph->parts;
    const struct graph_kernel *kernel = &BUFFER_ITEMS(parts[part].kernels, struct graph_kernel)[plan->kernel];
    if (plan->call->obstacle || kernel->obstacle)
        return error_set(err, "%s",
                         obstacle_message(plan->call->obstacle ? plan->call->obstacle : kernel->obstacle));
    top->count = plan->graph->part_count;
    top->chosen = parts[part].node;
    top->nodes = calloc(top->count, sizeof(CUgraphNode));
    plan->parts = calloc(top->count, sizeof *plan->parts);
    if (!top->nodes || !plan->parts)
        return error_set(err, "out of memory");
    for (size_t i = 0; i < top->count; i++) {
        top->nodes[i] = parts[i].node;
        if (!top->nodes[i])
            return error_set(err, "a node was removed from the graph that was instantiated");
        if (!CUDA_TRY(err, cuGraphNodeGetType, parts[i].node, &plan->parts[i].type))
            return false;
    }
    capture_describe_node(&plan->state, kernel->node ? kernel->node : top->chosen);
    return find_earlier(top, err) && check_memory_nodes(plan, err);
}

/* Where there is no way back, a refusal gets a second try. */
static bool insist_on_phase(struct plan *plan, enum phase phase)
{
    bool is_set = set_phase(plan, phase);
    return is_set || set_phase(plan, phase);
}

/* A graph that has run in part, or is left with nodes held back, must not pass for one that worked. */
static CUresult fail_launch(void)
{
    recorder_notice(true,
                    "a graph's launch failed, as the driver stopped taking changes to it during the capture");
    return CUDA_ERROR_UNKNOWN;
}

/* Tries every phase before any is launched. Once a part of the graph has run, it is too late to give up and
 * launch it whole. */
static bool rehearse(struct plan *plan)
{
    if (!set_phase(plan, LATER) || !set_phase(plan, ITSELF) || !set_phase(plan, EARLIER))
        return false;
    if (plan->is_misread)
        return error_set(&plan->state.err, "its graph could not be read");
    return true;
}

static CUresult launch_phase(struct plan *plan, enum phase phase)
{
    return insist_on_phase(plan, phase) ? plan->call->real(plan->call->executable, plan->call->stream)
                                        : CUDA_ERROR_UNKNOWN;
}

/* After a kernel's fault every later call fails. This launch still succeeds then, so that the program hears
 * of the fault from the call that would have told it without us. */
static CUresult launch_in_phases(struct plan *plan)
{
    struct capture_state *state = &plan->state;
    CUresult first = plan->call->real(plan->call->executable, plan->call->stream), result = first;
    if (result == CUDA_SUCCESS) {
        capture_save_before(state);
        result = launch_phase(plan, ITSELF);
    }
    if (result == CUDA_SUCCESS)
        capture_save_after(state);
    else if (!state->failed)
        state->failed = !cuda_check(result, "launching its node alone", &state->err);
    bool failed = state->failed;
    if (result == CUDA_SUCCESS)
        result = launch_phase(plan, LATER);
    bool is_whole = insist_on_phase(plan, WHOLE);
    CUresult health = CUDA_CALL(cuStreamQuery, state->stream);
    if (health >= CUDA_ERROR_ILLEGAL_ADDRESS && health < CUDA_ERROR_NOT_PERMITTED) {
        state->failed = failed;
        result = first;
    } else if (first == CUDA_SUCCESS && (result != CUDA_SUCCESS || !is_whole)) {
        result = fail_launch();
    }
    capture_end(state, first);
    return result;
}

/* Finds the launch's node: kernel number `kernel` of part number `part`. */
static void locate(const struct graph *graph, const struct launch *launch, size_t *part, size_t *kernel)
{
    for (size_t i = 0; i < graph->part_count; i++) {
        for (size_t j = 0; j < BUFFER_COUNT(graph->parts[i].kernels, struct graph_kernel); j++) {
            if (&BUFFER_ITEMS(graph->parts[i].kernels, struct graph_kernel)[j].call == launch->call) {
                *part = i;
                *kernel = j;
            }
        }
    }
}

CUresult capture_graph_launch(const struct graph *graph, const struct graph_call *call)
{
    struct plan plan = {.graph = graph, .call = call};
    size_t part = 0;
    int saved_errno = errno;
    CUresult result;
    capture_begin(&plan.state);
    locate(graph, plan.state.launch, &part, &plan.kernel);
    if (!plan.state.failed && read_top(&plan, part) && rehearse(&plan)) {
        result = launch_in_phases(&plan);
    } else {
        plan.state.failed = true;
        result = insist_on_phase(&plan, WHOLE) ? call->real(call->executable, call->stream) : fail_launch();
        capture_end(&plan.state, result);
    }
    for (size_t i = 0; plan.parts && i < graph->part_count * PHASES; i++)
        if (plan.parts[i / PHASES].reduced[i % PHASES])
            CUDA_CALL(cuGraphDestroy, plan.parts[i / PHASES].reduced[i % PHASES]);
    free(plan.parts);
    level_free(&plan.top);
    errno = saved_errno;
    return result;
}
