// Built with -rdc=true and unit_device.cu. One kernel calls into that unit, and one does not.
#include <cstdio>

__device__ int twice(int value);
__device__ int values[32];

__global__ void alone()
{
    values[threadIdx.x] = threadIdx.x;
}

__global__ void calling()
{
    values[threadIdx.x] = twice(values[threadIdx.x]);
}

int main()
{
    int host[32] = {};
    alone<<<1, 32>>>();
    calling<<<1, 32>>>();
    cudaMemcpyFromSymbol(host, values, sizeof host);
    printf("%d\n", host[31]);
}
