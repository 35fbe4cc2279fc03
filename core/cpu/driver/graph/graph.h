/* Graphs. An executable graph is a private clone. Every edge is a full dependency, whatever its data says. */
#ifndef NEUTRINO_CPU_DRIVER_GRAPH_GRAPH_H
#define NEUTRINO_CPU_DRIVER_GRAPH_GRAPH_H

#include "cpu/driver/stream/stream.h"

/* An edge that has data. */
struct special_edge {
    CUgraphNode from;
    CUgraphEdgeData data;
};

/* What a node does. The type says which one of the other fields is set, if any. */
struct node_content {
    CUgraphNodeType type;
    struct work *work;
    CUgraph child;
    CUevent event;
    CUdeviceptr address;
};

struct CUgraphNode_st {
    CUgraph graph;
    size_t index; /* in the graph's list */
    uint64_t id;
    struct node_content content;
    struct buffer dependencies;
    struct buffer special_edges; /* among those */
    bool disabled;

    /* Scratch space for walks and launches. */
    bool mark;
    struct task *entry, *exit;
};

struct CUgraph_st {
    struct buffer nodes;
    struct table clones;      /* its nodes, by the id of those that they were cloned from */
    struct buffer conditions; /* those of its conditional handles that have a default */
    struct buffer objects;    /* a user object for each reference that it has to one */
    bool is_child;            /* or an executable's */
    bool capturing;
};

CUgraph graph_new(void);
void graph_free(CUgraph graph);
CUgraph graph_clone(CUgraph original);

/* Whether `graph` is a graph and these are its nodes. */
CUresult graph_check_nodes(CUgraph graph, const CUgraphNode *nodes, size_t count);

/* Takes over `content`, even on failure. */
CUresult graph_add(CUgraph graph, const CUgraphNode *after, size_t count, struct node_content content,
                   CUgraphNode *node);

void graph_remove(CUgraphNode node);

/* For an edge that exists. `data` may be NULL. */
CUresult graph_set_edge(CUgraphNode from, CUgraphNode to, const CUgraphEdgeData *data);

/* Refuses one that allocates or frees memory, or has conditional nodes, as the program may not copy it. */
CUresult graph_check_clonable(CUgraph graph);

/* Queues its nodes, and returns a started task that follows them all, or NULL. */
struct task *graph_queue(CUgraph graph, CUstream stream, struct task *begin);

/* Takes its executables with a context. */
void executable_destroy_all(CUcontext context);

/* user_object.c. The second replaces those of `to`, and the third keeps them until `end` has ended. */
void graph_release_objects(CUgraph graph);
bool graph_copy_objects(CUgraph to, CUgraph from);
void graph_hold_objects(CUgraph graph, CUstream stream, struct task *end);

/* conditional.c */
CUresult conditional_work_new(CUDA_CONDITIONAL_NODE_PARAMS *params, struct work **work);
struct work *conditional_work_clone(const struct work *work);

/* What gives the graph's conditions their defaults; NULL if it has none. */
CUresult conditional_reset_new(CUgraph graph, CUcontext context, struct work **work);

/* Sets `mark` on these nodes and all that they depend on, and clears it on the rest. */
void graph_mark_ancestors(CUgraph graph, const struct buffer *nodes);

/* `previous` is what it will replace, or NULL. A kernel keeps the attributes that it had. */
CUresult content_from_params(CUgraphNodeParams *params, const struct node_content *previous,
                             struct node_content *content);
void content_release(struct node_content *content);

#endif
