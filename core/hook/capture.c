#include "hook/capture.h"

bool capture_is_wanted;

bool capture_claim(const struct launch *launch, bool chosen)
{
    return launch && chosen && capture_is_wanted;
}

CUresult capture_launch(const struct launch *launch)
{
    const struct launch_call *call = launch->call;
    return call->issue(call, call->function, call->params, call->extra);
}

CUresult capture_graph_launch(const struct launch *launch, const struct graph *graph,
                              const struct graph_call *call, size_t part, size_t kernel)
{
    (void)launch, (void)graph, (void)part, (void)kernel;
    return call->real(call->executable, call->stream);
}
