/* The structure of graphs: nodes, edges and clones. */
#include "cpu/driver/graph/graph.h"

CUgraph graph_new(void)
{
    return handle_new(HANDLE_GRAPH, sizeof(struct CUgraph_st));
}

void content_release(struct node_content *content)
{
    work_release(content->work);
    if (content->child)
        graph_free(content->child);
    *content = (struct node_content){.type = content->type};
}

static void free_node(CUgraphNode node)
{
    handle_retire(HANDLE_NODE, node);
    content_release(&node->content);
    buffer_free(&node->dependencies);
    buffer_free(&node->special_edges);
    free(node);
}

void graph_free(CUgraph graph)
{
    handle_retire(HANDLE_GRAPH, graph);
    EACH_POINTER (CUgraphNode, node, graph->nodes)
        free_node(node);
    graph_release_objects(graph);
    buffer_free(&graph->nodes);
    buffer_free(&graph->conditions);
    table_free(&graph->clones);
    free(graph);
}

CUresult graph_check_nodes(CUgraph graph, const CUgraphNode *nodes, size_t count)
{
    TRY(handle_check(HANDLE_GRAPH, graph));
    REQUIRE(count == 0 || nodes);
    for (size_t i = 0; i < count; i++) {
        TRY(handle_check(HANDLE_NODE, nodes[i]));
        if (nodes[i]->graph != graph)
            return REFUSE(CUDA_ERROR_INVALID_VALUE, "node %p belongs to another graph", (void *)nodes[i]);
    }
    return CUDA_SUCCESS;
}

static CUresult add_edge(CUgraphNode from, CUgraphNode to)
{
    if (from == to || list_has(&to->dependencies, from))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "the edge exists already, or joins a node to itself");
    return list_add(&to->dependencies, from) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static struct special_edge *special_edge(CUgraphNode from, CUgraphNode to)
{
    for (size_t i = 0; i < BUFFER_COUNT(to->special_edges, struct special_edge); i++)
        if (BUFFER_ITEMS(to->special_edges, struct special_edge)[i].from == from)
            return &BUFFER_ITEMS(to->special_edges, struct special_edge)[i];
    return NULL;
}

static CUgraphEdgeData edge_data(CUgraphNode from, CUgraphNode to)
{
    const struct special_edge *edge = special_edge(from, to);
    return edge ? edge->data : (CUgraphEdgeData){0};
}

static bool same_data(CUgraphEdgeData a, const CUgraphEdgeData *b)
{
    return memcmp(&a, b ? b : &(CUgraphEdgeData){0}, sizeof a) == 0;
}

CUresult graph_set_edge(CUgraphNode from, CUgraphNode to, const CUgraphEdgeData *data)
{
    if (!data || same_data(*data, NULL))
        return CUDA_SUCCESS;
    if (from->content.type != CU_GRAPH_NODE_TYPE_KERNEL ||
        (data->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC &&
         to->content.type != CU_GRAPH_NODE_TYPE_KERNEL))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "only kernels have ports and programmatic edges");
    struct special_edge edge = {from, *data};
    return buffer_append(&to->special_edges, &edge, sizeof edge) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static bool remove_edge(CUgraphNode from, CUgraphNode to)
{
    struct special_edge *edge = special_edge(from, to);
    if (edge)
        edge->from = NULL;
    return list_remove(&to->dependencies, from);
}

CUresult graph_add(CUgraph graph, const CUgraphNode *after, size_t count, struct node_content content,
                   CUgraphNode *result)
{
    CUgraphNode node = handle_new(HANDLE_NODE, sizeof *node);
    if (!node) {
        content_release(&content);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *node = (struct CUgraphNode_st){graph, list_count(&graph->nodes), driver_new_id(), .content = content};
    CUresult status = CUDA_SUCCESS;
    for (size_t i = 0; i < count && !status; i++)
        status = add_edge(after[i], node);
    if (!status && !list_add(&graph->nodes, node))
        status = CUDA_ERROR_OUT_OF_MEMORY;
    if (status)
        free_node(node);
    else
        *result = node;
    return status;
}

static bool copy_into(CUgraph clone, CUgraph original)
{
    EACH_POINTER (CUgraphNode, node, original->nodes) {
        struct node_content content = node->content;
        content.child = content.child ? graph_clone(content.child) : NULL;
        if (node->content.child && !content.child)
            return false;
        if (content.type != CU_GRAPH_NODE_TYPE_CONDITIONAL)
            work_retain(content.work);
        else if (!(content.work = conditional_work_clone(content.work)))
            return false;
        CUgraphNode copy = NULL;
        if (graph_add(clone, NULL, 0, content, &copy) || !table_put_id(&clone->clones, node->id, copy))
            return false;
    }
    CUgraphNode *copies = BUFFER_ITEMS(clone->nodes, CUgraphNode);
    EACH_POINTER (CUgraphNode, node, original->nodes)
        EACH_POINTER (CUgraphNode, dependency, node->dependencies) {
            CUgraphEdgeData data = edge_data(dependency, node);
            if (!list_add(&copies[node->index]->dependencies, copies[dependency->index]) ||
                graph_set_edge(copies[dependency->index], copies[node->index], &data))
                return false;
        }
    return original->conditions.length == 0 ||
           buffer_add_text(&clone->conditions, buffer_text(&original->conditions));
}

CUgraph graph_clone(CUgraph original)
{
    CUgraph clone = graph_new();
    if (!clone)
        return NULL;
    clone->is_child = true; /* cuGraphClone clears it; every other clone has an owner */
    if (copy_into(clone, original) && graph_copy_objects(clone, original))
        return clone;
    graph_free(clone);
    return NULL;
}

/* Edges nearly always point to earlier nodes, so one backward pass usually finds everything. */
void graph_mark_ancestors(CUgraph graph, const struct buffer *nodes)
{
    EACH_POINTER (CUgraphNode, node, graph->nodes)
        node->mark = false;
    EACH_POINTER (CUgraphNode, node, *nodes)
        node->mark = true;
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = list_count(&graph->nodes); i-- > 0;) {
            CUgraphNode node = BUFFER_ITEMS(graph->nodes, CUgraphNode)[i];
            EACH_POINTER (CUgraphNode, dependency, node->dependencies)
                if (node->mark && !dependency->mark)
                    dependency->mark = changed = true;
        }
    }
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    ENTER();
    REQUIRE(graph && flags == 0);
    *graph = graph_new();
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER();
    TRY(handle_check(HANDLE_GRAPH, graph));
    REQUIRE(!graph->is_child && !graph->capturing);
    graph_free(graph);
    return CUDA_SUCCESS;
}

CUresult graph_check_clonable(CUgraph graph)
{
    EACH_POINTER (CUgraphNode, node, graph->nodes)
        if (node->content.address || node->content.type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
            return REFUSE(
                CUDA_ERROR_NOT_SUPPORTED,
                "a graph that allocates or frees memory, or has conditional nodes, cannot be cloned");
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph original)
{
    ENTER();
    REQUIRE(clone);
    TRY(handle_check(HANDLE_GRAPH, original));
    TRY(graph_check_clonable(original));
    *clone = graph_clone(original);
    if (!*clone)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*clone)->is_child = false;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeFindInClone(CUgraphNode *found, CUgraphNode original, CUgraph clone)
{
    ENTER();
    REQUIRE(found);
    TRY(handle_check(HANDLE_NODE, original));
    TRY(handle_check(HANDLE_GRAPH, clone));
    *found = table_get_id(&clone->clones, original->id);
    return graph_check_nodes(clone, found, 1);
}

void graph_remove(CUgraphNode node)
{
    CUgraph graph = node->graph;
    list_remove(&graph->nodes, node);
    EACH_POINTER (CUgraphNode, other, graph->nodes) {
        remove_edge(node, other);
        other->index -= other->index > node->index;
    }
    free_node(node);
}

CUresult cuGraphDestroyNode(CUgraphNode node)
{
    ENTER();
    TRY(handle_check(HANDLE_NODE, node));
    REQUIRE(!node->graph->capturing);
    graph_remove(node);
    return CUDA_SUCCESS;
}

static CUresult check_edges(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count)
{
    TRY(graph_check_nodes(graph, from, count));
    return graph_check_nodes(graph, to, count);
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edges, size_t count)
{
    ENTER();
    TRY(check_edges(graph, from, to, count));
    for (size_t i = 0; i < count; i++) {
        TRY(add_edge(from[i], to[i]));
        CUresult result = graph_set_edge(from[i], to[i], edges ? &edges[i] : NULL);
        if (result)
            return remove_edge(from[i], to[i]), result;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphRemoveDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                      const CUgraphEdgeData *edges, size_t count)
{
    ENTER();
    TRY(check_edges(graph, from, to, count));
    for (size_t i = 0; i < count; i++)
        if (!same_data(edge_data(from[i], to[i]), edges ? &edges[i] : NULL) || !remove_edge(from[i], to[i]))
            return REFUSE(CUDA_ERROR_INVALID_VALUE, "there is no such edge");
    return CUDA_SUCCESS;
}

/* The answer to a query that fills the caller's array, or without one only counts. */
struct listing {
    CUgraphNode *nodes;
    CUgraphEdgeData *edges;
    size_t room;
    size_t count;
    bool is_lossy;
};

static CUresult start_listing(struct listing *listing, CUgraphNode *nodes, CUgraphEdgeData *edges,
                              const size_t *count)
{
    REQUIRE(count && (nodes || !edges));
    *listing = (struct listing){.nodes = nodes, .edges = edges, .room = nodes ? *count : SIZE_MAX};
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = NULL;
    return CUDA_SUCCESS;
}

static void list_node(struct listing *listing, CUgraphNode node, CUgraphEdgeData data)
{
    if (listing->count == listing->room)
        return;
    if (listing->nodes)
        listing->nodes[listing->count] = node;
    if (listing->edges)
        listing->edges[listing->count] = data;
    listing->is_lossy |= listing->nodes && !listing->edges && !same_data(data, NULL);
    listing->count++;
}

static CUresult end_listing(const struct listing *listing, size_t *count)
{
    *count = listing->count;
    return listing->is_lossy ? REFUSE(CUDA_ERROR_LOSSY_QUERY, "an edge has data that was not asked for")
                             : CUDA_SUCCESS;
}

static CUresult list_nodes(CUgraph graph, bool roots_only, CUgraphNode *nodes, size_t *count)
{
    struct listing listing;
    TRY(handle_check(HANDLE_GRAPH, graph));
    TRY(start_listing(&listing, nodes, NULL, count));
    EACH_POINTER (CUgraphNode, node, graph->nodes)
        if (!roots_only || list_count(&node->dependencies) == 0)
            list_node(&listing, node, (CUgraphEdgeData){0});
    *count = listing.count;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    ENTER();
    return list_nodes(graph, false, nodes, count);
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    ENTER();
    return list_nodes(graph, true, nodes, count);
}

CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *edges,
                            size_t *count)
{
    ENTER();
    struct listing sources, targets;
    REQUIRE(!from == !to);
    TRY(handle_check(HANDLE_GRAPH, graph));
    TRY(start_listing(&sources, from, edges, count));
    TRY(start_listing(&targets, to, NULL, count));
    EACH_POINTER (CUgraphNode, node, graph->nodes)
        EACH_POINTER (CUgraphNode, dependency, node->dependencies) {
            list_node(&sources, dependency, edge_data(dependency, node));
            list_node(&targets, node, (CUgraphEdgeData){0});
        }
    return end_listing(&sources, count);
}

CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *edges,
                                       size_t *count)
{
    ENTER();
    struct listing listing;
    TRY(handle_check(HANDLE_NODE, node));
    TRY(start_listing(&listing, nodes, edges, count));
    EACH_POINTER (CUgraphNode, dependency, node->dependencies)
        list_node(&listing, dependency, edge_data(dependency, node));
    return end_listing(&listing, count);
}

CUresult cuGraphNodeGetDependentNodes_v2(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *edges,
                                         size_t *count)
{
    ENTER();
    struct listing listing;
    TRY(handle_check(HANDLE_NODE, node));
    TRY(start_listing(&listing, nodes, edges, count));
    EACH_POINTER (CUgraphNode, other, node->graph->nodes)
        if (list_has(&other->dependencies, node))
            list_node(&listing, other, edge_data(node, other));
    return end_listing(&listing, count);
}
