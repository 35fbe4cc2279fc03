// Built with -rdc=true, unit_kernels.cu and unit_device.cu.
#include <cstdio>

extern __device__ int total;
extern __constant__ int weights[4];
extern "C" __global__ void calling(int *data);
extern "C" __global__ void alone(int *data);

int main()
{
    int *data = nullptr, host[33] = {}, threads = 0, last_weight = 5;
    cudaMalloc(&data, sizeof host);
    cudaMemcpyToSymbol(weights, &last_weight, sizeof(int), 3 * sizeof(int));
    calling<<<1, 32>>>(data);
    alone<<<1, 1>>>(data + 32);
    cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost);
    cudaMemcpyFromSymbol(&threads, total, sizeof threads);
    printf("%d %d %d\n", host[31], host[32], threads);
}
