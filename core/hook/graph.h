/* What the hook knows of an executable graph, which the driver gives no way to read back.
 *
 * Outside our cuGraphLaunch, the executable is always as the program made it. Inside, each chosen node gets
 * its probed function and fresh maps, the graph is launched, and the nodes are put back: updates affect only
 * later launches. */
#ifndef NEUTRINO_HOOK_GRAPH_H
#define NEUTRINO_HOOK_GRAPH_H

#include "hook/launch.h"

struct graph_kernel {
    CUgraphNode node;        /* in its part's child graph; NULL if it is the part itself */
    struct launch_call call; /* owns its `params` */
    CUcontext context;
    const struct kernel *kernel; /* NULL if it could not be identified */
    const char *obstacle;        /* why it cannot be probed, or NULL */
};

/* A node at the top level. Only those can be named in an update. */
struct graph_part {
    CUgraphNode node; /* in the graph that was instantiated; NULL if the node cannot be named */
    bool disabled;
    bool has_conditional;
    CUDA_HOST_NODE_PARAMS host; /* of a host node */
    CUgraph child;         /* our own clone of a child graph */
    struct buffer kernels; /* struct graph_kernel */
};

struct graph {
    struct graph_part *parts;
    size_t part_count;
    uint64_t topology; /* equal where an update pairs the nodes in the order of their creation */
};

/* graph_read.c. After a failure there is nothing to free. */
bool graph_read(struct graph *graph, CUgraph source, struct error *err);
void graph_free(struct graph *graph);

/* Each replaces what a part runs. */
bool graph_read_kernel(struct graph_part *part, const CUDA_KERNEL_NODE_PARAMS *params, struct error *err);
bool graph_read_child(struct graph_part *part, CUgraph child, struct error *err);

/* graph_launch.c */

struct graph_call {
    CUgraphExec executable;
    CUstream stream;
    __typeof__(cuGraphLaunch) *real;
    struct launch_place place; /* its context is current */
    const char *obstacle;      /* why none of its kernels can be probed, or NULL */
};

CUresult graph_launch(const struct graph *graph, const struct graph_call *call);

#endif
