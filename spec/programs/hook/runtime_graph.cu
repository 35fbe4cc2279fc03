// A graph that the runtime captures, with a fork, a join, and memory of its own.
#include <cstdio>

__global__ void fill(int *data, int value)
{
    data[threadIdx.x] = value;
}

__global__ void accumulate(int *total, const int *data)
{
    total[threadIdx.x] += data[threadIdx.x] + data[32 + threadIdx.x];
}

int main()
{
    int *total, *scratch, host[32];
    cudaStream_t first, second;
    cudaEvent_t fork, join;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaMalloc(&total, sizeof host);
    cudaMemset(total, 0, sizeof host);
    cudaStreamCreate(&first);
    cudaStreamCreate(&second);
    cudaEventCreate(&fork);
    cudaEventCreate(&join);

    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    cudaMallocAsync(&scratch, 2 * sizeof host, first);
    cudaEventRecord(fork, first);
    cudaStreamWaitEvent(second, fork);
    fill<<<1, 32, 0, first>>>(scratch, 3);
    fill<<<1, 32, 0, second>>>(scratch + 32, 4);
    cudaEventRecord(join, second);
    cudaStreamWaitEvent(first, join);
    accumulate<<<1, 32, 0, first>>>(total, scratch);
    cudaFreeAsync(scratch, first);
    cudaStreamEndCapture(first, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphDestroy(graph);

    for (int i = 0; i < 5; i++)
        cudaGraphLaunch(executable, first);
    cudaMemcpy(host, total, sizeof host, cudaMemcpyDeviceToHost);
    printf("%d %d %s\n", host[0], host[31], cudaGetErrorName(cudaGetLastError()));
}
