/* Conditional nodes. A handle is the device address of its value, which cudaGraphSetConditional stores to. A
 * node holds a worker while its bodies run, since only then is it known what comes next. */
#include "cpu/driver/graph/graph.h"
#include "cpu/driver/memory/memory.h"

struct condition {
    CUdeviceptr address;
    uint32_t initial;
};

struct conditional_work {
    struct work work;
    CUdeviceptr condition;
    CUgraphConditionalNodeType type;
    unsigned count;
    CUgraph bodies[];
};

struct reset_work {
    struct work work;
    size_t count;
    struct condition conditions[];
};

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph graph, CUcontext context,
                                        unsigned initial, unsigned flags)
{
    ENTER();
    struct condition condition = {.initial = initial};
    REQUIRE(handle && flags <= CU_GRAPH_COND_ASSIGN_DEFAULT);
    TRY(handle_check(HANDLE_GRAPH, graph));
    TRY(handle_check(HANDLE_CONTEXT, context));
    TRY(memory_allocate(ENGINE_MEMORY_DEVICE, sizeof(uint32_t), context_owner(context, 0),
                        &condition.address));
    if (flags && !buffer_append(&graph->conditions, &condition, sizeof condition))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = condition.address;
    return CUDA_SUCCESS;
}

static uint64_t run_reset(const struct work *work, uint64_t start_ns)
{
    (void)start_ns;
    const struct reset_work *reset = (const struct reset_work *)work;
    for (size_t i = 0; i < reset->count && !work->context->cancel; i++) {
        uint8_t *value = memory_view_for(work, reset->conditions[i].address, sizeof(uint32_t));
        if (value)
            memcpy(value, &reset->conditions[i].initial, sizeof(uint32_t));
    }
    return 0;
}

CUresult conditional_reset_new(CUgraph graph, CUcontext context, struct work **work)
{
    if (graph->conditions.length == 0)
        return CUDA_SUCCESS;
    struct work header = {
        .type = CU_GRAPH_NODE_TYPE_EMPTY, .context = context, .unit = UNIT_HOST, .run = run_reset};
    struct reset_work *reset = work_new(header, sizeof *reset + graph->conditions.length);
    if (!reset)
        return CUDA_ERROR_OUT_OF_MEMORY;
    reset->count = BUFFER_COUNT(graph->conditions, struct condition);
    memcpy(reset->conditions, graph->conditions.data, graph->conditions.length);
    *work = &reset->work;
    return CUDA_SUCCESS;
}

/* NULL if there is none to run. */
static CUgraph choose_body(const struct conditional_work *node)
{
    uint32_t value = 0;
    const uint8_t *view =
        node->work.context->cancel ? NULL : memory_view_for(&node->work, node->condition, sizeof value);
    if (!view)
        return NULL;
    memcpy(&value, view, sizeof value);
    uint32_t index = node->type == CU_GRAPH_COND_TYPE_SWITCH ? value : value == 0;
    return index < node->count ? node->bodies[index] : NULL;
}

/* The tasks only count as the legacy stream's; they are in no stream's order. */
static bool run_body(CUgraph body, CUcontext context, uint64_t *now_ns)
{
    caller.clock_ns = *now_ns;
    struct task *end = graph_queue(body, context->legacy, NULL);
    if (!end) {
        context_fault(context, CUDA_ERROR_OUT_OF_MEMORY);
        return false;
    }
    task_wait(end);
    *now_ns = larger(*now_ns, end->time_ns);
    task_release(end);
    caller.clock_ns = 0;
    /* An empty body ends at once, and others must get the lock. */
    driver_unlock();
    driver_lock();
    return true;
}

static uint64_t run_conditional(const struct work *work, uint64_t start_ns)
{
    const struct conditional_work *node = (const struct conditional_work *)work;
    uint64_t now_ns = start_ns;
    for (CUgraph body; (body = choose_body(node)) && run_body(body, work->context, &now_ns);)
        if (node->type != CU_GRAPH_COND_TYPE_WHILE)
            break;
    return now_ns - start_ns;
}

static void destroy_conditional(struct work *work)
{
    struct conditional_work *node = (struct conditional_work *)work;
    for (unsigned i = 0; i < node->count && node->bodies[i]; i++)
        graph_free(node->bodies[i]);
}

/* Its bodies are clones of those of `model` if `clones`, and else empty. */
static struct conditional_work *make(const struct conditional_work *model, bool clones)
{
    struct conditional_work *node = work_new(model->work, sizeof *node + model->count * sizeof(CUgraph));
    if (!node)
        return NULL;
    node->condition = model->condition;
    node->type = model->type;
    node->count = model->count;
    for (unsigned i = 0; i < node->count; i++) {
        if (!(node->bodies[i] = clones ? graph_clone(model->bodies[i]) : graph_new())) {
            work_release(&node->work);
            return NULL;
        }
        node->bodies[i]->is_child = true;
    }
    return node;
}

struct work *conditional_work_clone(const struct work *work)
{
    return (struct work *)make((const struct conditional_work *)work, true);
}

CUresult conditional_work_new(CUDA_CONDITIONAL_NODE_PARAMS *params, struct work **work)
{
    REQUIRE(params->type <= CU_GRAPH_COND_TYPE_SWITCH && params->size > 0);
    REQUIRE(params->type == CU_GRAPH_COND_TYPE_SWITCH ||
            params->size <= (params->type == CU_GRAPH_COND_TYPE_IF ? 2 : 1));
    REQUIRE(engine_host_view(params->handle, sizeof(uint32_t)));
    TRY(handle_check(HANDLE_CONTEXT, params->ctx));
    const struct conditional_work model = {{.type = CU_GRAPH_NODE_TYPE_CONDITIONAL,
                                            .context = params->ctx,
                                            .unit = UNIT_HOST,
                                            .run = run_conditional,
                                            .destroy = destroy_conditional},
                                           params->handle,
                                           params->type,
                                           params->size};
    struct conditional_work *node = make(&model, false);
    if (!node)
        return CUDA_ERROR_OUT_OF_MEMORY;
    params->phGraph_out = node->bodies;
    *work = &node->work;
    return CUDA_SUCCESS;
}
