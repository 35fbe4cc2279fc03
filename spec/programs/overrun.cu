/* With an argument, the host reads one element too far. */
#include <cstdio>
__global__ void fill(int *out)
{
    out[threadIdx.x] = threadIdx.x;
}
int main(int argc, char **)
{
    int *device, *host = new int[32];
    cudaMalloc(&device, 128);
    fill<<<1, 32>>>(device);
    cudaMemcpy(host, device, 128, cudaMemcpyDeviceToHost);
    printf("%d\n", host[30 + argc]);
    delete[] host;
    return cudaFree(device);
}
