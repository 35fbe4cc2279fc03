// With unit_device.cu: code that needs linking, as a program or as a library that exports `main`.
#include <cstdio>

extern __device__ int base;
__device__ int triple(int value);

__global__ void compute(int *result)
{
    *result = triple(base);
}

int main()
{
    int *result = nullptr;
    if (cudaError_t error = cudaMallocManaged(&result, sizeof *result))
        return printf("%s\n", cudaGetErrorName(error)) > 0;
    compute<<<1, 1>>>(result);
    cudaError_t error = cudaDeviceSynchronize();
    printf("%d\n", *result);
    return error;
}
