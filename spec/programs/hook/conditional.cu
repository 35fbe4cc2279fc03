// A graph with a loop that runs five times, and then a choice between two bodies and one among three.
#include <cstdio>

__global__ void begin(int *state)
{
    state[0] = 0;
    state[1] += 1;
}

__global__ void iterate(int *state, cudaGraphConditionalHandle loop)
{
    state[2] += ++state[0];
    cudaGraphSetConditional(loop, state[0] < 5);
}

__global__ void decide(const int *state, cudaGraphConditionalHandle choice, cudaGraphConditionalHandle turn)
{
    cudaGraphSetConditional(turn, state[1]);
    cudaGraphSetConditional(choice, state[1] % 2);
}

__global__ void tally(int *counter)
{
    *counter += 1;
}

static cudaGraph_t graph;
static cudaGraphNode_t last;

template <typename Launch> static void capture(cudaGraph_t into, Launch launch)
{
    cudaStream_t stream;
    const cudaGraphNode_t *frontier;
    cudaStreamCaptureStatus status;
    cudaStreamCreate(&stream);
    cudaStreamBeginCaptureToGraph(stream, into, &last, nullptr, into == graph && last,
                                  cudaStreamCaptureModeGlobal);
    launch(stream);
    cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &frontier);
    last = into == graph ? frontier[0] : last;
    cudaStreamEndCapture(stream, &into);
}

static cudaGraph_t *add_conditional(cudaGraphConditionalHandle handle, cudaGraphConditionalNodeType type,
                                    unsigned bodies)
{
    cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
    cudaGraphNode_t before = last;
    params.conditional = {handle, type, bodies};
    cudaGraphAddNode(&last, graph, &before, nullptr, 1, &params);
    return params.conditional.phGraph_out;
}

int main()
{
    int *state, host[8];
    cudaGraphConditionalHandle loop, choice, turn;
    cudaGraphExec_t executable;
    cudaMalloc(&state, sizeof host);
    cudaMemset(state, 0, sizeof host);
    cudaGraphCreate(&graph, 0);
    cudaGraphConditionalHandleCreate(&loop, graph, 1, cudaGraphCondAssignDefault);
    cudaGraphConditionalHandleCreate(&choice, graph);
    cudaGraphConditionalHandleCreate(&turn, graph);

    capture(graph, [&](cudaStream_t stream) { begin<<<1, 1, 0, stream>>>(state); });
    cudaGraph_t *bodies = add_conditional(loop, cudaGraphCondTypeWhile, 1);
    capture(bodies[0], [&](cudaStream_t stream) { iterate<<<1, 1, 0, stream>>>(state, loop); });
    capture(graph, [&](cudaStream_t stream) { decide<<<1, 1, 0, stream>>>(state, choice, turn); });
    bodies = add_conditional(choice, cudaGraphCondTypeIf, 2);
    for (int i = 0; i < 2; i++)
        capture(bodies[i], [&](cudaStream_t stream) { tally<<<1, 1, 0, stream>>>(state + 3 + i); });
    bodies = add_conditional(turn, cudaGraphCondTypeSwitch, 3);
    for (int i = 0; i < 3; i++)
        capture(bodies[i], [&](cudaStream_t stream) { tally<<<1, 1, 0, stream>>>(state + 5 + i); });

    cudaGraphInstantiate(&executable, graph);
    for (int i = 0; i < 3; i++)
        cudaGraphLaunch(executable, 0);
    cudaMemcpy(host, state, sizeof host, cudaMemcpyDeviceToHost);
    printf("sum %d, odd %d, even %d, turns %d %d %d, %s\n", host[2], host[3], host[4], host[5], host[6],
           host[7], cudaGetErrorName(cudaGetLastError()));
}
