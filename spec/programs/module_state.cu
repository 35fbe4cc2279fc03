// Kernels that use their module's variables, printf and assert. Prints what the host then sees.
#include <cassert>
#include <cstdio>

__constant__ int steps[4] = {1, 2, 3, 4};
__device__ int total;
__device__ int __const_scale = 0; // Named as compilers name their own tables.
__device__ int *pointer_to_total = &total;
__managed__ int last_thread;

__device__ __noinline__ int step_of(const int *table, int index)
{
    static int calls;
    return atomicAdd(&calls, 1) < 64 ? table[index % 4] : 1000;
}

__global__ void accumulate()
{
    atomicAdd(pointer_to_total, __const_scale * steps[threadIdx.x % 4] + step_of(steps, threadIdx.x));
    atomicMax(&last_thread, (int)threadIdx.x);
}

static __global__ void announce(int limit)
{
    assert(total < limit);
    printf("%s %d\n", threadIdx.x ? "odd" : "total", total + step_of(steps, 0));
}

int main(int argc, char **)
{
    const int changed[4] = {10, 20, 30, 40};
    int start = 5, scale = 1, seen = 0;
    cudaMemcpyToSymbol(__const_scale, &scale, sizeof scale);
    cudaMemcpyToSymbol(total, &start, sizeof start);
    accumulate<<<1, 32>>>();
    cudaMemcpyToSymbol(steps, changed, sizeof changed);
    accumulate<<<1, 32>>>();
    announce<<<1, 1>>>(argc > 1 ? 0 : 1 << 30);
    cudaError_t status = cudaDeviceSynchronize();
    cudaMemcpyFromSymbol(&seen, total, sizeof seen);
    printf("%s %d %d\n", cudaGetErrorName(status), seen, status == cudaSuccess ? last_thread : 0);
    return 0;
}
